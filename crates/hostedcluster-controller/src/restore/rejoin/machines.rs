//! Makes the Machines that came from a backup those of today's instances.

use hangar_blueprint::{
    maintenance::{Rejoin, Restored},
    validated::ValidatedCluster,
};
use hangar_controller_kit::{Context, delete};
use hangar_crds::{Machine, backup::ADOPTED_FOR, names::CLOUD_ACCOUNT};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use super::Awaited;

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
    api: &Api<Machine>,
    machines: &[Machine],
    rejoin: &mut Rejoin,
) -> kube::Result<Awaited> {
    let mut awaited = None;
    for machine in machines {
        if machine.status.as_ref().is_some_and(|status| status.instance_gone) {
            let was_recorded = !rejoin.former_nodes.insert(machine.node_name());
            if was_recorded {
                delete(api, &machine.name_any()).await?;
            }
            awaited = Some(format!("removing {}, whose instance is gone", machine.name_any()));
        }
    }
    Ok(awaited)
}
