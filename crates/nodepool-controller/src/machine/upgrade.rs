//! Upgrades a machine in place. Each step is found again from what exists.
//!
//! ```text
//! cordon → drain → a pod upgrades the node, or puts it back → uncordon → the outcome is recorded
//! ```

use hangar_blueprint::{
    add_ons::upgrade::{self as job, NAMESPACE, NODE_AGENT},
    machine::revision,
    user_data::{Joining, UPGRADED},
};
use hangar_controller_kit::delete;
use hangar_controller_kit::guest::Guest;
use hangar_crds::{
    Machine,
    machine::{FailedUpgrade, MachineTemplate, Upgrade},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Pod, Secret},
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::{
    MachineReconciler,
    drain::{self, Drain},
};
use crate::{
    Error,
    cluster::PublishedCluster,
    guest::{GuestWatches, NodeState},
};

/// Until its pod has started, a node is untouched and its upgrade can be given up.
const POD_START_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

impl MachineReconciler {
    /// Says what the upgrade waits for, if one is under way.
    pub(super) async fn follow_upgrade(
        &self,
        machine: &mut Machine,
        published: &PublishedCluster,
        guest: &Guest<GuestWatches>,
    ) -> Result<Option<String>, Error> {
        let Some(Upgrade { template, since }) = machine.spec.upgrade.as_deref().cloned() else {
            return Ok(None);
        };
        let pods = Api::<Pod>::namespaced(guest.client(), NAMESPACE);
        let Some(pod) = pods.get_opt(&job::name(machine)).await? else {
            return self.start_upgrade(machine, template, &since, published, guest).await;
        };
        let outcome = match verdict(&pod, Timestamp::now()) {
            // It is the last upgrade's.
            _ if pod.metadata.deletion_timestamp.is_some() => return Ok(Some("starting".into())),
            Err(progress) => return Ok(Some(progress)),
            Ok(UPGRADED) => json!({ "template": template, "failedUpgrade": null }),
            Ok(cause) => {
                let message = format!("{cause:.600}");
                self.0.context.warning(&machine.object_ref(&()), "UpgradeFailed", &message).await;
                json!({ "failedUpgrade": FailedUpgrade { revision: template.revision, message } })
            }
        };
        self.end_upgrade(machine, outcome, guest).await.map(|()| None)
    }

    async fn start_upgrade(
        &self,
        machine: &mut Machine,
        template: MachineTemplate,
        since: &Time,
        published: &PublishedCluster,
        guest: &Guest<GuestWatches>,
    ) -> Result<Option<String>, Error> {
        let name = machine.node_name();
        let PublishedCluster { network, access, .. } = published;
        let Some(pool) = self.pool(machine) else { return Ok(Some("waiting for its pool".into())) };
        let config = self.0.machine_config(&pool).await?.ok();
        // Until the node is touched, another edit of the pool calls this upgrade off.
        let Some(config) = config.filter(|c| revision(&pool, &access.node, c) == template.revision)
        else {
            return self.end_upgrade(machine, json!({}), guest).await.map(|()| None);
        };
        let Some(node) = drain::fresh_node(&guest.client(), &name).await? else { return Ok(None) };
        if !node.is_cordoned {
            drain::set_own_cordon(&guest.client(), &name, true).await?;
        }
        let now = Timestamp::now();
        if !drain::has_run_out(&pool.spec.node_drain_timeout, since, now)
            && let Drain::Waiting(pods) = drain::pass(&guest.client(), machine, &node, now).await?
        {
            return Ok(Some(pods));
        }

        let mut upgraded = machine.clone();
        upgraded.spec.template = template.into();
        let upgrade =
            Joining { machine: &upgraded, config: &config, network, access }.upgrade(machine);
        let agent = Api::<DaemonSet>::namespaced(guest.client(), NAMESPACE).get(NODE_AGENT).await?;
        let secret = job::secret(machine, &upgrade);
        let params = PatchParams::apply("hangar").force();
        let secrets = Api::<Secret>::namespaced(guest.client(), NAMESPACE);
        secrets.patch(&job::name(machine), &params, &Patch::Apply(secret)).await?;
        let pods = Api::<Pod>::namespaced(guest.client(), NAMESPACE);
        pods.create(&PostParams::default(), &job::pod(machine, agent)).await?;
        Ok(Some("starting".into()))
    }

    /// The verdict is stored before its pod goes, and the machine counts as unavailable until the
    /// last step. A crash in between only repeats an upgrade that changes nothing.
    async fn end_upgrade(
        &self,
        machine: &mut Machine,
        outcome: Value,
        guest: &Guest<GuestWatches>,
    ) -> Result<(), Error> {
        self.record(machine, outcome).await?;
        let name = machine.node_name();
        if drain::fresh_node(&guest.client(), &name)
            .await?
            .is_some_and(|node| node.is_cordoned_by_hangar)
        {
            drain::set_own_cordon(&guest.client(), &name, false).await?;
        }
        remove_job(machine, guest).await?;
        Ok(self.record(machine, json!({ "upgrade": null })).await?)
    }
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

/// The node's own word on how the upgrade ended, or else how far the pod has got.
fn verdict(pod: &Pod, now: Timestamp) -> Result<&str, String> {
    let status = pod.status.as_ref();
    let container = status.and_then(|status| status.container_statuses.as_ref()?.first());
    let state = container.and_then(|container| container.state.as_ref());
    match status.and_then(|status| status.phase.as_deref()) {
        Some("Succeeded") => Ok(state
            .and_then(|s| s.terminated.as_ref()?.message.as_deref())
            .unwrap_or("it gave no verdict")),
        Some("Pending")
            if pod
                .creation_timestamp()
                .is_some_and(|at| now.duration_since(at.0) > POD_START_TIMEOUT) =>
        {
            Ok("its pod did not start: see that pod's events")
        }
        // The kubelet turned the pod away.
        Some("Failed") => {
            Ok(status.and_then(|status| status.message.as_deref()).unwrap_or("its pod failed"))
        }
        _ => {
            let waiting = state.and_then(|state| state.waiting.as_ref()?.reason.as_deref());
            Err(format!(
                "the pod {NAMESPACE}/{} is {:.63}",
                pod.name_any(),
                waiting.unwrap_or("at work")
            ))
        }
    }
}
