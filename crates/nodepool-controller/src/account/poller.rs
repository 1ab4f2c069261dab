//! Polls a stored account with one list for all of a cluster's machines, sweeps stray instances,
//! and cleans up once the account is deleted.

use std::{sync::Arc, time::Duration};

use hangar_cloud::{Deletion, Exposure};
use hangar_controller_kit::guest::{listed, with_deadline};
use hangar_controller_kit::{
    Action, Key, ListWatch, Reconciler, TimedOut, add_finalizer, delete, remove_finalizer,
};
use hangar_crds::{
    Machine,
    machine::MachinePhase::{Deleting, Draining, Joining, Provisioning},
    names::{CLOUD_ACCOUNT, ClusterId, annotation::WAITING_FOR, label},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::{
    Api, Resource, ResourceExt,
    api::{PartialObjectMeta, Patch, PatchParams},
};
use serde_json::json;

use super::{CloudSession, FAILURE_THRESHOLD, adoption::adopt_instances};
use crate::{Error, Shared, watches::Queues};

const SETTLED_INTERVAL: Duration = Duration::from_secs(60);
const RELEASE_INTERVAL: Duration = Duration::from_secs(3);
/// A machine that has not joined by then is no reason to keep polling fast.
const FAST_POLL_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);

type AccountSecret = PartialObjectMeta<Secret>;

pub(crate) struct InstancePoller {
    pub(crate) shared: Arc<Shared>,
}

impl Reconciler for InstancePoller {
    type Object = AccountSecret;
    type Error = Error;

    fn select(all: ListWatch<AccountSecret>) -> ListWatch<AccountSecret> {
        all.labelled(label::MANAGED).named(CLOUD_ACCOUNT)
    }

    async fn reconcile(&self, secret: &AccountSecret) -> Result<Action, Error> {
        let Some(id) = owner(secret) else { return Ok(Action::await_change()) };
        let api = self.shared.context.api(&id.control_plane_namespace());
        if secret.metadata.deletion_timestamp.is_none() {
            add_finalizer(&api, secret).await?;
        } else if self.shared.machines(&id).fresh().await?.is_empty() {
            return self.release(&api, secret, &id).await;
        }
        let cluster = self.shared.watches.clusters.get(&id.namespace, &id.name);
        if cluster.is_some_and(|cluster| cluster.is_owned_elsewhere()) {
            return Ok(Action::await_change());
        }
        match self.sync_instances(&id).await {
            Ok(pause) => Ok(Action::requeue(pause)),
            Err(error) => error.retry(),
        }
    }

    /// The cluster's pools report the error in their conditions.
    async fn report_timeout(&self, secret: &AccountSecret) -> Result<(), Error> {
        let Some(id) = owner(secret) else { return Ok(()) };
        if let Some((_, account)) = self.shared.accounts.sessions.lock().get(&id) {
            let mut health = account.health.lock();
            health.failures = health.failures.max(FAILURE_THRESHOLD);
            health.poll_error = Some(hangar_cloud::Error::transient(TimedOut.to_string()));
        }
        self.shared.queues.enqueue_workers(&id);
        if secret.metadata.deletion_timestamp.is_some() {
            let api = self.shared.context.api(&id.control_plane_namespace());
            note_wait(&api, secret, format!("its cloud: {TimedOut}")).await?;
        }
        Ok(())
    }

    fn forget(&self, key: &Key) {
        self.shared
            .accounts
            .sessions
            .lock()
            .retain(|id, _| id.control_plane_namespace() != key.namespace);
    }
}

impl InstancePoller {
    /// Polls, adopts and sweeps instances. Returns the time until the next poll.
    async fn sync_instances(&self, id: &ClusterId) -> Result<Duration, Error> {
        let account = &*self.shared.account(id).await?;
        let now = Timestamp::now();
        let min_interval = account.instance_cache.cloud().poll_interval();
        let last_poll = account.health.lock().last_poll;
        let since_last = last_poll.map(|last| now.duration_since(last).unsigned_abs());
        if let Some(early) = since_last.and_then(|since| min_interval.checked_sub(since)) {
            return Ok(early);
        }
        poll(account, &self.shared.queues, id, now).await?;
        adopt_instances(&self.shared, id, account).await?;
        let machines = self.shared.machines(id).cached();
        account.instance_cache.forget_all_but(&machines);
        for key in account.overdue_evictions(now) {
            if let Some(machine) = machines.iter().find(|machine| machine.spec.key == key) {
                account.instance_cache.cloud().restart(machine).await?;
            }
        }
        if account.instance_cache.needs_sweep(&machines) {
            self.sweep(id, account, now).await?;
        }
        let is_busy = !min_interval.is_zero() && machines.iter().any(|m| is_changing(m, now));
        Ok(if is_busy {
            min_interval
        } else {
            SETTLED_INTERVAL.min(self.shared.options.sweep_after / 2)
        })
    }

    async fn sweep(
        &self,
        id: &ClusterId,
        account: &CloudSession,
        now: Timestamp,
    ) -> Result<(), Error> {
        // With its cluster vanished or paused, nobody has asked for anything to be deleted.
        let Some(cluster) = self.shared.cluster(id) else { return Ok(()) };
        if cluster.pause(now).is_some() || cluster.holds_machines() {
            return Ok(());
        }
        let machines = self.shared.machines(id).fresh().await?;
        let (strays, outcome) =
            account.instance_cache.sweep(&machines, self.shared.options.sweep_after, now).await;
        for stray in strays {
            let note = format!("deleting {stray}, which has the cluster's mark and no Machine");
            self.shared.context.warning(&cluster.object_ref(&()), "StrayInstance", &note).await;
            if let Err(error) = self.delete_node_of(&stray, id, &machines).await {
                tracing::warn!(stray, %error, "any Node of this instance is left behind");
            }
        }
        if let Err(error) = outcome {
            let note = format!("cannot delete a stray instance: {error}");
            self.shared.context.warning(&cluster.object_ref(&()), "SweepFailed", &note).await;
        }
        Ok(())
    }

    /// A kubelet can claim any provider ID, but then loses only its own Node, and no Machine's.
    async fn delete_node_of(
        &self,
        stray: &str,
        id: &ClusterId,
        machines: &[Arc<Machine>],
    ) -> Result<(), Error> {
        let Some(published) = self.shared.published(id).await? else { return Ok(()) };
        let guest = self.shared.connect(&published)?;
        listed("Nodes", &guest.nodes).await?;
        for (name, node) in guest.nodes.within("") {
            if node.provider_id.as_deref() == Some(stray)
                && machines.iter().all(|m| m.node_name() != name)
            {
                with_deadline(delete(&Api::<Node>::all(guest.client()), &name)).await??;
            }
        }
        Ok(())
    }

    async fn delete_cloud_resources(&self, id: &ClusterId) -> Result<Deletion, Error> {
        if self.shared.is_owned_elsewhere(id).await? {
            return Ok(Deletion::Finished);
        }
        let account = self.shared.account(id).await?;
        // Unlike `release`, this does not excuse credentials that may not see load balancers.
        if account.usage().has_exposed {
            account.instance_cache.cloud().expose(&Exposure::default()).await?;
        }
        Ok(account.instance_cache.release().await?)
    }

    async fn release(
        &self,
        api: &Api<AccountSecret>,
        secret: &AccountSecret,
        id: &ClusterId,
    ) -> Result<Action, Error> {
        let step = self.delete_cloud_resources(id).await;
        let waiting_for = match &step {
            Ok(Deletion::Finished) => {
                remove_finalizer(api, secret).await?;
                return Ok(Action::await_change());
            }
            Ok(Deletion::WaitingFor(what)) => what.clone(),
            Err(error) => format!("its cloud: {error}"),
        };
        note_wait(api, secret, waiting_for).await?;
        match step {
            Ok(_) => Ok(Action::requeue(RELEASE_INTERVAL)),
            Err(error) => error.retry(),
        }
    }
}

/// Lists the instances, records the account's health, and enqueues what either change affects.
async fn poll(
    account: &CloudSession,
    queues: &Queues,
    id: &ClusterId,
    now: Timestamp,
) -> Result<(), hangar_cloud::Error> {
    let before = (account.has_listed(), account.poll_error());
    let mut health = account.health.lock().clone();
    let mut outcome = account.instance_cache.poll().await.map(|changed| {
        let has_changed = |machine: &Machine| changed.contains(&machine.spec.key);
        queues.machines.enqueue_within(&id.control_plane_namespace(), has_changed);
    });
    health.has_listed |= outcome.is_ok();
    if outcome.is_ok() && !health.is_established {
        outcome = account.instance_cache.cloud().establish().await;
        health.is_established = outcome.is_ok();
    }
    health.last_poll = Some(now);
    health.failures = if outcome.is_ok() { 0 } else { health.failures.saturating_add(1) };
    health.poll_error = outcome.as_ref().err().cloned();
    *account.health.lock() = health;
    if before != (account.has_listed(), account.poll_error()) {
        queues.enqueue_workers(id);
    }
    outcome
}

fn owner(secret: &AccountSecret) -> Option<ClusterId> {
    let owner = ClusterId::owner_of(&secret.metadata);
    owner.filter(|id| secret.namespace() == Some(id.control_plane_namespace()))
}

/// The HostedCluster's conditions repeat what its account's deletion waits for.
async fn note_wait(
    api: &Api<AccountSecret>,
    secret: &AccountSecret,
    waiting_for: String,
) -> kube::Result<()> {
    if secret.annotations().get(WAITING_FOR) != Some(&waiting_for) {
        let patch = json!({ "metadata": { "annotations": { WAITING_FOR: waiting_for } } });
        api.patch(CLOUD_ACCOUNT, &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    Ok(())
}

fn is_changing(machine: &Machine, now: Timestamp) -> bool {
    let metadata = &machine.metadata;
    let since = metadata.deletion_timestamp.as_ref().or(metadata.creation_timestamp.as_ref());
    match machine.phase() {
        // It has not been reconciled yet, so it has no instance to poll for.
        Provisioning if machine.status.is_none() && machine.spec.provider_id.is_none() => false,
        Provisioning | Joining | Deleting => {
            since.is_some_and(|t| now.duration_since(t.0) < FAST_POLL_TIMEOUT)
        }
        // Its instance may be waiting to be restarted.
        Draining => metadata.deletion_timestamp.is_none(),
        _ => false,
    }
}
