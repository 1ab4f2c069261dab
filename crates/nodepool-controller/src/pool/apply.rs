//! Creates, upgrades and deletes a pool's Machines, as the planner says.

use futures::future::join_all;
use hangar_blueprint::machine::machine;
use hangar_controller_kit::{Context, delete};
use hangar_crds::{HostedCluster, Machine, NodePool, machine::Upgrade};
use hangar_planner::{
    Member,
    pool::{Goal, Holds, Step},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{ResolvedTemplate, members, observe::Observed};
use crate::{Error, machine_api::MachineApi, sizes::take_pending_domains};

/// Takes the pool one step towards `goal`. A pool that has reached it makes no call.
///
/// `latest` is the pool as it is stored, and follows any write to its status.
pub(super) async fn take_step(
    context: &Context,
    machines: &MachineApi<'_>,
    latest: &mut NodePool,
    observed: &Observed,
    goal: &Goal<'_>,
) -> Result<(), Error> {
    if goal.step(&observed.members) == Step::default() {
        return Ok(());
    }
    // The caches may lack our own last step, or the cluster's deletion.
    let pool = &observed.pool;
    let id = pool.cluster_id();
    let clusters = context.api::<HostedCluster>(&id.namespace);
    let (fresh, cluster) = futures::try_join!(machines.fresh(), clusters.get_opt(&id.name))?;
    let members = members(pool, &fresh);
    let goal = Goal { holds: holds(cluster.as_ref(), observed.is_hibernating), ..*goal };
    let step = goal.step(&members);

    let object = pool.object_ref(&());
    for name in &step.delete {
        delete(&machines.api, name).await?;
        context.event(&object, "MachineRemoved", &format!("removing the machine {name}")).await;
    }
    // Without a template, the planner neither upgrades nor creates.
    let Some(resolved) = observed.template() else { return Ok(()) };
    for name in &step.upgrade {
        let upgrade = Upgrade { template: resolved.template.clone(), since: Time(observed.now) };
        let patch = Patch::Merge(json!({ "spec": { "upgrade": upgrade } }));
        machines.api.patch(name, &PatchParams::default(), &patch).await?;
        context.event(&object, "MachineUpgrading", &format!("upgrading the machine {name}")).await;
    }
    let pools = context.api(&id.namespace);
    let Some(requested) = take_pending_domains(&pools, latest, step.create).await? else {
        return Ok(());
    };
    let domains = failure_domains(&goal, resolved, &members, requested, step.create);
    let creating: Vec<_> = domains
        .into_iter()
        .map(|domain| create_machine(context, &machines.api, pool, resolved, domain))
        .collect();
    // Every creation is awaited, since one that was abandoned could land after the retry has counted.
    join_all(creating).await.into_iter().collect()
}

/// What the cluster, as it was just read, rules out.
fn holds(cluster: Option<&HostedCluster>, is_hibernating: bool) -> Holds {
    Holds {
        // Hibernation is asked for explicitly, so it overrides the hold of a restore.
        deletions: cluster.is_some_and(|cluster| {
            if is_hibernating { cluster.is_owned_elsewhere() } else { cluster.holds_machines() }
        }),
        additions: cluster.is_none_or(|cluster| cluster.metadata.deletion_timestamp.is_some()),
    }
}

/// The failure domains of `count` new machines: those `requested` for pending pods, then evenly.
fn failure_domains(
    goal: &Goal,
    resolved: &ResolvedTemplate,
    members: &[Member],
    requested: Vec<String>,
    count: usize,
) -> Vec<Option<String>> {
    let known = || resolved.capacity.failure_domains.iter().map(|domain| &*domain.name);
    let requested =
        requested.into_iter().filter(|name| known().any(|known| known == name.as_str()));
    let even = goal.failure_domains(known(), members).map(|name| name.map(String::from));
    requested.map(Some).chain(even).take(count).collect()
}

async fn create_machine(
    context: &Context,
    machines: &Api<Machine>,
    pool: &NodePool,
    resolved: &ResolvedTemplate,
    failure_domain: Option<String>,
) -> Result<(), Error> {
    let mut machine = machine(pool, &resolved.mark, &resolved.template)?;
    machine.spec.failure_domain = failure_domain;
    machines.create(&PostParams::default(), &machine).await?;
    let note = format!("adding the machine {}", machine.name_any());
    context.event(&pool.object_ref(&()), "MachineAdded", &note).await;
    Ok(())
}

/// Deletes every Machine of a pool that is being deleted, and returns whether none is left.
pub(super) async fn delete_machines(
    machines: &MachineApi<'_>,
    pool: &NodePool,
) -> kube::Result<bool> {
    let members = members(pool, &machines.fresh().await?);
    for member in members.iter().filter(|member| !member.is_deleting) {
        delete(&machines.api, &member.name).await?;
    }
    Ok(members.is_empty())
}
