//! Gives a Machine to each instance that was made after a backup, once that backup has been
//! restored on another management cluster.

use std::{collections::BTreeSet, sync::Arc};

use hangar_blueprint::machine::{is_named_after, machine};
use hangar_cloud::Instance;
use hangar_crds::{
    Machine, NodePool,
    backup::ADOPTED_FOR,
    machine::MachineTemplate,
    names::{CLOUD_ACCOUNT, ClusterId},
    release::Version,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Resource,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::CloudSession;
use crate::{Error, Shared};

/// What to do about an instance that carries the cluster's mark and has no Machine.
#[derive(Debug, PartialEq)]
enum Adoption<'a> {
    /// Its Machine gets this name, in this pool.
    Into { pool: &'a NodePool, name: &'a str },
    /// Its name matches no single pool, so a person has to decide.
    UnknownPool,
}

/// Adopts what the last poll listed, and tells hostedcluster-controller once nothing is left.
pub(super) async fn adopt_instances(
    shared: &Shared,
    id: &ClusterId,
    account: &CloudSession,
) -> Result<(), Error> {
    let Some(cluster) = shared.cluster(id) else { return Ok(()) };
    let Some(request) = cluster.restore_awaiting_adoption() else { return Ok(()) };
    let access = shared.access(id).await?.ok_or(Error::NoAccess)?;
    let instances = account.instance_cache.instances();
    // A Machine is stored before its instance is made, so this list must follow the poll.
    let machines = shared.machines(id).fresh().await?;
    let pools = shared.pools_of(id);
    let context = &shared.context;
    let object = cluster.object_ref(&());
    let namespace = id.control_plane_namespace();

    // Through another account's credentials, every machine would seem lost.
    let cloud = account.instance_cache.cloud();
    if instances.is_empty() && machines.iter().any(|machine| cloud.presumed(machine).is_none()) {
        let note = "the cloud lists none of the cluster's instances: check that its credentials \
                    lead to the account that had them. If all are lost, run `hcp restore --release`";
        context.warning(&object, "InstancesNotFound", note).await;
        return Ok(());
    }

    let mut is_complete = true;
    for (instance, adoption) in plan(&instances, &machines, &pools) {
        let Adoption::Into { pool, name } = adoption else {
            is_complete = false;
            let note = format!(
                "the instance {} was made after the backup, and its name tells no NodePool: apply \
                 its NodePool if that is missing, or else run `hcp restore --release` to have it deleted",
                instance.provider_id
            );
            context.warning(&object, "InstanceNotAdopted", &note).await;
            continue;
        };
        let machine = adopted(instance, name, pool, account.mark(), access.release.spec.version)?;
        context.api(&namespace).create(&PostParams::default(), &machine).await?;
        let note = format!(
            "adopted {name}, which was made after the backup. What it was made from is unknown, \
             so its pool will update it"
        );
        context.event(&object, "InstanceAdopted", &note).await;
    }
    if is_complete {
        let patch = json!({ "metadata": { "annotations": { ADOPTED_FOR: request } } });
        let secrets = context.api::<Secret>(&namespace);
        secrets
            .patch_metadata(CLOUD_ACCOUNT, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
    }
    Ok(())
}

/// Of two instances with one key only the first is adopted, and the sweep takes the other.
fn plan<'a>(
    instances: &'a [Instance],
    machines: &[Arc<Machine>],
    pools: &'a [Arc<NodePool>],
) -> Vec<(&'a Instance, Adoption<'a>)> {
    let mut keys: BTreeSet<&str> = machines.iter().map(|machine| &*machine.spec.key).collect();
    let mut names: BTreeSet<String> = machines.iter().map(|machine| machine.node_name()).collect();
    let mut adoption = |instance: &'a Instance| {
        let name = instance.machine_name.as_deref()?;
        let mut candidates = pools.iter().filter(|pool| is_named_after(name, pool));
        let pool = candidates.next().filter(|_| candidates.next().is_none())?;
        names.insert(name.into()).then_some(Adoption::Into { pool, name })
    };
    let unowned = instances.iter().filter(|instance| keys.insert(&instance.key));
    unowned.map(|found| (found, adoption(found).unwrap_or(Adoption::UnknownPool))).collect()
}

/// The template has no digests, so the pool takes the machine for outdated.
fn adopted(
    instance: &Instance,
    name: &str,
    pool: &NodePool,
    mark: &str,
    version: Version,
) -> Result<Machine, Error> {
    let template = MachineTemplate {
        version,
        arch: pool.spec.arch,
        platform: pool.spec.platform.clone(),
        ..MachineTemplate::default()
    };
    let mut machine = machine(pool, mark, &template)?;
    machine.metadata.name = Some(name.into());
    machine.spec.key.clone_from(&instance.key);
    machine.spec.provider_id = Some(instance.provider_id.clone());
    machine.spec.registered = true;
    Ok(machine)
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;
    use crate::samples;

    fn instance(key: &str, name: Option<&str>) -> Instance {
        Instance { machine_name: name.map(Into::into), ..samples::instance(key) }
    }

    #[test]
    fn an_instance_is_adopted_only_by_the_one_pool_that_its_name_tells() {
        let pools = ["workers", "workers-gpu", "a.b", "a-b"].map(|name| samples::pool(name).into());
        let mut saved = samples::machine("workers-saved");
        saved.spec.key = "saved".into();
        let machines = [Arc::new(saved)];
        for (name, expected) in [
            (Some("workers-abcde"), Some("workers")),
            (Some("workers-gpu-abcde"), Some("workers-gpu")),
            (Some("workers-gpu"), None),
            (Some("workers-AB/DE"), None),
            (Some("later-abcde"), None),
            (Some("a-b-abcde"), None),
            (Some("workers-saved"), None),
            (None, None),
        ] {
            let listed = [instance("saved", None), instance("new", name), instance("new", name)];
            let pool_of = |(instance, adoption): (&Instance, Adoption)| match adoption {
                Adoption::Into { pool, .. } => (instance.key.clone(), Some(pool.name_any())),
                Adoption::UnknownPool => (instance.key.clone(), None),
            };
            let found: Vec<_> = plan(&listed, &machines, &pools).into_iter().map(pool_of).collect();
            assert_eq!(found, [("new".into(), expected.map(Into::into))], "{name:?}");
        }
    }
}
