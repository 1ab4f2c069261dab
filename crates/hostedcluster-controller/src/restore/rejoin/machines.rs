//! Makes the Machines that came from a backup those of today's instances.

use hangar_blueprint::{
    maintenance::{Rejoin, Restored},
    validated::ValidatedCluster,
};
use hangar_controller_kit::{Context, delete};
use hangar_crds::{
    Machine, NodePool,
    backup::ADOPTED_FOR,
    names::{CLOUD_ACCOUNT, ClusterId},
};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ListParams};

use super::Awaited;

pub(super) async fn list(context: &Context, id: &ClusterId) -> kube::Result<Vec<Machine>> {
    let api = context.api::<Machine>(&id.control_plane_namespace());
    Ok(api.list(&ListParams::default().labels(&id.selector())).await?.items)
}

/// Waits until nodepool-controller, which alone sees the cloud, has given each instance a Machine.
pub(super) async fn await_adoption(
    context: &Context,
    validated: &ValidatedCluster,
    restored: &Restored,
) -> kube::Result<Awaited> {
    if restored.is_released {
        return Ok(None);
    }
    let secrets = context.api::<Secret>(&validated.id.control_plane_namespace());
    let account = secrets.get_metadata_opt(CLOUD_ACCOUNT).await?;
    let adopted_for = account.as_ref().and_then(|account| account.annotations().get(ADOPTED_FOR));
    let awaited = "waiting for each instance to have a Machine: the cluster's Events and its \
                   pools' conditions name any obstacle";
    Ok((adopted_for != Some(&restored.request)).then(|| awaited.into()))
}

/// Deletes the Machines whose instances the cloud confirms to be gone. Each Node is first recorded
/// as a former one, so that its pods are deleted whoever deletes the Node.
pub(super) async fn remove_lost(
    context: &Context,
    id: &ClusterId,
    rejoin: &mut Rejoin,
) -> kube::Result<Awaited> {
    let api = context.api::<Machine>(&id.control_plane_namespace());
    let mut awaited = None;
    for machine in list(context, id).await? {
        if machine.status.as_ref().is_some_and(|status| status.instance_gone) {
            let was_recorded = !rejoin.former_nodes.insert(machine.node_name());
            if was_recorded {
                delete(&api, &machine.name_any()).await?;
            }
            awaited = Some(format!("removing {}, whose instance is gone", machine.name_any()));
        }
    }
    Ok(awaited)
}

/// Whether ending the hold would scale a pool down. Its spec may be that of the backup's time, so
/// only a person can say that the workers added since are to go.
pub(super) async fn has_surplus(context: &Context, id: &ClusterId) -> kube::Result<bool> {
    let pools = context.api::<NodePool>(&id.namespace).list(&ListParams::default()).await?;
    let machines = list(context, id).await?;
    Ok(pools.iter().any(|pool| pool.cluster_id() == *id && is_oversized(pool, &machines)))
}

fn is_oversized(pool: &NodePool, machines: &[Machine]) -> bool {
    let allowed = pool.spec.auto_scaling.map(|bounds| bounds.max).or(pool.spec.replicas);
    let staying = machines.iter().filter(|machine| {
        machine.spec.pool == pool.name_any() && machine.metadata.deletion_timestamp.is_none()
    });
    staying.count() > allowed.and_then(|count| count.try_into().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::restore::samples::machine;

    #[test]
    fn a_pool_is_oversized_with_more_machines_than_its_spec_allows() {
        let machines = [machine("a", &[]), machine("b", &[])];
        for (replicas, auto_scaling, expected) in [
            (json!(1), json!(null), true),
            (json!(2), json!(null), false),
            (json!(null), json!(null), true),
            (json!(null), json!({ "min": 0, "max": 1 }), true),
            (json!(null), json!({ "min": 0, "max": 2 }), false),
        ] {
            let spec = json!({
                "clusterName": "one",
                "replicas": replicas,
                "autoScaling": auto_scaling,
                "release": { "image": "a" },
                "platform": { "type": "None" },
                "management": { "upgradeType": "Replace" },
            });
            let pool = NodePool::new(&machines[0].spec.pool, serde_json::from_value(spec).unwrap());
            assert_eq!(is_oversized(&pool, &machines), expected, "{replicas} {auto_scaling}");
        }
    }
}
