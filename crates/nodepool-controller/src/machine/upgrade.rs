//! Upgrades a machine in place. Each step is found again from what exists.
//!
//! ```text
//! cordon → drain → a pod upgrades the node, or puts it back → uncordon → the outcome is recorded
//! ```

use hangar_blueprint::{
    add_ons::upgrade::{self as job, NAMESPACE, NODE_AGENT},
    machine::revision,
    machine_config::MachineConfig,
    user_data::{Joining, UPGRADED},
};
use hangar_controller_kit::guest::Guest;
use hangar_controller_kit::{Context, delete};
use hangar_crds::{
    Machine, NodePool,
    machine::{FailedUpgrade, Upgrade},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Pod, Secret},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::drain::{self, Drain};
use crate::{
    Error,
    cluster::{PublishedCluster, read_pool_config},
    guest::{GuestWatches, NodeState},
    machine_api::MachineApi,
};

/// Until its pod has started, a node is untouched and its upgrade can be given up.
const POD_START_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

/// Says what the upgrade waits for, if one is under way.
pub(super) async fn follow_upgrade(
    context: &Context,
    machines: &MachineApi<'_>,
    machine: &mut Machine,
    pool: Option<&NodePool>,
    published: &PublishedCluster,
    guest: &Guest<GuestWatches>,
) -> Result<Option<String>, Error> {
    let Some(upgrade) = machine.spec.upgrade.as_deref().cloned() else {
        return Ok(None);
    };
    let pods = Api::<Pod>::namespaced(guest.client(), NAMESPACE);
    let Some(pod) = pods.get_opt(&job::name(machine)).await? else {
        let Some(pool) = pool else { return Ok(Some("waiting for its pool".into())) };
        return start_upgrade(context, machines, machine, upgrade, pool, published, guest).await;
    };
    let template = upgrade.template;
    let outcome = match pod_state(&pod, Timestamp::now()) {
        // The pod is the previous upgrade's.
        _ if pod.metadata.deletion_timestamp.is_some() => return Ok(Some("starting".into())),
        PodState::Running(progress) => return Ok(Some(progress)),
        PodState::Ended(UPGRADED) => json!({ "template": template, "failedUpgrade": null }),
        PodState::Ended(cause) => {
            let message = format!("{cause:.600}");
            context.warning(&machine.object_ref(&()), "UpgradeFailed", &message).await;
            json!({ "failedUpgrade": FailedUpgrade { revision: template.revision, message } })
        }
    };
    end_upgrade(machines, machine, outcome, guest).await.map(|()| None)
}

async fn start_upgrade(
    context: &Context,
    machines: &MachineApi<'_>,
    machine: &mut Machine,
    Upgrade { template, since }: Upgrade,
    pool: &NodePool,
    published: &PublishedCluster,
    guest: &Guest<GuestWatches>,
) -> Result<Option<String>, Error> {
    let name = machine.node_name();
    let PublishedCluster { network, access, .. } = published;
    let config = MachineConfig::read(pool, &read_pool_config(context, pool).await?).ok();
    // Until the node is touched, another edit of the pool calls this upgrade off.
    let Some(config) = config.filter(|c| revision(pool, &access.node, c) == template.revision)
    else {
        return end_upgrade(machines, machine, json!({}), guest).await.map(|()| None);
    };
    let Some(node) = drain::fresh_node(&guest.client(), &name).await? else { return Ok(None) };
    if !node.is_cordoned {
        drain::set_own_cordon(&guest.client(), &name, true).await?;
    }
    let now = Timestamp::now();
    if !drain::has_run_out(&pool.spec.node_drain_timeout, &since, now)
        && let Drain::Waiting(pods) = drain::pass(&guest.client(), machine, &node, now).await?
    {
        return Ok(Some(pods));
    }

    let mut upgraded = machine.clone();
    upgraded.spec.template = template.into();
    let upgrade = Joining { machine: &upgraded, config: &config, network, access }.upgrade(machine);
    let agent = Api::<DaemonSet>::namespaced(guest.client(), NAMESPACE).get(NODE_AGENT).await?;
    let secret = job::secret(machine, &upgrade);
    let params = PatchParams::apply("hangar").force();
    let secrets = Api::<Secret>::namespaced(guest.client(), NAMESPACE);
    secrets.patch(&job::name(machine), &params, &Patch::Apply(secret)).await?;
    let pods = Api::<Pod>::namespaced(guest.client(), NAMESPACE);
    pods.create(&PostParams::default(), &job::pod(machine, agent)).await?;
    Ok(Some("starting".into()))
}

/// The outcome is stored before its pod goes, and the machine counts as unavailable until the
/// last step. A crash in between only repeats an upgrade that changes nothing.
async fn end_upgrade(
    machines: &MachineApi<'_>,
    machine: &mut Machine,
    outcome: Value,
    guest: &Guest<GuestWatches>,
) -> Result<(), Error> {
    machines.record(machine, outcome).await?;
    let name = machine.node_name();
    if drain::fresh_node(&guest.client(), &name)
        .await?
        .is_some_and(|node| node.is_cordoned_by_hangar)
    {
        drain::set_own_cordon(&guest.client(), &name, false).await?;
    }
    remove_job(machine, guest).await?;
    Ok(machines.record(machine, json!({ "upgrade": null })).await?)
}

/// A restore can bring back the cordon of an upgrade that has ended since.
pub(super) async fn lift_stale_cordon(
    machine: &Machine,
    cached: &NodeState,
    guest: &Guest<GuestWatches>,
) -> kube::Result<()> {
    let client = guest.client();
    let name = machine.node_name();
    let is_stale = |node: &NodeState| node.is_cordoned_by_hangar && node.evicted_since.is_none();
    if machine.spec.upgrade.is_none()
        && is_stale(cached)
        && drain::fresh_node(&client, &name).await?.is_some_and(|node| is_stale(&node))
    {
        remove_job(machine, guest).await?;
        drain::set_own_cordon(&client, &name, false).await?;
    }
    Ok(())
}

pub(super) async fn remove_job(machine: &Machine, guest: &Guest<GuestWatches>) -> kube::Result<()> {
    delete(&Api::<Pod>::namespaced(guest.client(), NAMESPACE), &job::name(machine)).await?;
    delete(&Api::<Secret>::namespaced(guest.client(), NAMESPACE), &job::name(machine))
        .await
        .map(drop)
}

/// How far an upgrade's pod has got.
enum PodState<'a> {
    /// With what it is doing, for the Machine's status.
    Running(String),
    /// With [`UPGRADED`], or why the upgrade failed.
    Ended(&'a str),
}

fn pod_state(pod: &Pod, now: Timestamp) -> PodState<'_> {
    let status = pod.status.as_ref();
    let container = status.and_then(|status| status.container_statuses.as_ref()?.first());
    let state = container.and_then(|container| container.state.as_ref());
    match status.and_then(|status| status.phase.as_deref()) {
        Some("Succeeded") => PodState::Ended(
            state
                .and_then(|s| s.terminated.as_ref()?.message.as_deref())
                .unwrap_or("it reported no result"),
        ),
        Some("Pending")
            if pod
                .creation_timestamp()
                .is_some_and(|at| now.duration_since(at.0) > POD_START_TIMEOUT) =>
        {
            PodState::Ended("its pod did not start: see that pod's events")
        }
        // The kubelet turned the pod away.
        Some("Failed") => PodState::Ended(
            status.and_then(|status| status.message.as_deref()).unwrap_or("its pod failed"),
        ),
        _ => {
            let waiting = state.and_then(|state| state.waiting.as_ref()?.reason.as_deref());
            PodState::Running(format!(
                "the pod {NAMESPACE}/{} is {:.63}",
                pod.name_any(),
                waiting.unwrap_or("at work")
            ))
        }
    }
}
