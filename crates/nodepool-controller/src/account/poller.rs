//! Watches over a stored account: one list for all of a cluster's machines, the sweep, and the
//! clean-up once the account is deleted.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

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

use super::{Open, POLLS_OF_GRACE, adoption::adopt_instances};
use crate::{Error, Shared};

const SETTLED_INTERVAL: Duration = Duration::from_secs(60);
const RELEASE_INTERVAL: Duration = Duration::from_secs(3);
/// A machine that has not joined by then is no reason to keep polling fast.
const EAGERNESS: SignedDuration = SignedDuration::from_mins(30);

type AccountSecret = PartialObjectMeta<Secret>;

pub(crate) struct Steward(pub(crate) Arc<Shared>);

impl Reconciler for Steward {
    type Object = AccountSecret;
    type Error = Error;

    fn select(all: ListWatch<AccountSecret>) -> ListWatch<AccountSecret> {
        all.labelled(label::MANAGED).named(CLOUD_ACCOUNT)
    }

    async fn reconcile(&self, secret: &AccountSecret) -> Result<Action, Error> {
        let Some(id) = owner(secret) else { return Ok(Action::await_change()) };
        let api = self.0.context.api(&id.control_plane_namespace());
        if secret.metadata.deletion_timestamp.is_none() {
            add_finalizer(&api, secret).await?;
        } else if self.0.fresh_machines_of(&id).await?.is_empty() {
            return self.release(&api, secret, &id).await;
        }
        let cluster = self.0.watches.clusters.get(&id.namespace, &id.name);
        if cluster.is_some_and(|cluster| cluster.is_owned_elsewhere()) {
            return Ok(Action::await_change());
        }
        match async { self.tend(&id, &*self.0.account(&id).await?).await }.await {
            Ok(pause) => Ok(Action::requeue(pause)),
            Err(error) => error.retry(),
        }
    }

    /// The cluster's pools repeat its cloud's trouble in their conditions.
    async fn report_timeout(&self, secret: &AccountSecret) -> Result<(), Error> {
        let Some(id) = owner(secret) else { return Ok(()) };
        if let Some((_, account)) = self.0.accounts.open.lock().get(&id) {
            let mut health = account.health.lock();
            health.failures = health.failures.max(POLLS_OF_GRACE);
            health.trouble = Some(hangar_cloud::Error::transient(TimedOut.to_string()));
        }
        self.0.queues.workers_of(&id);
        if secret.metadata.deletion_timestamp.is_some() {
            let api = self.0.context.api(&id.control_plane_namespace());
            note_wait(&api, secret, format!("its cloud: {TimedOut}")).await?;
        }
        Ok(())
    }

    fn forget(&self, key: &Key) {
        self.0.accounts.open.lock().retain(|id, _| id.control_plane_namespace() != key.namespace);
    }
}

impl Steward {
    /// Says how soon to look again.
    async fn tend(&self, id: &ClusterId, account: &Open) -> Result<Duration, Error> {
        let (now, least) = (Timestamp::now(), account.instance_cache.cloud().poll_interval());
        let last_poll = account.health.lock().last_poll;
        let since_last = last_poll.map(|last| now.duration_since(last).unsigned_abs());
        if let Some(early) = since_last.and_then(|since| least.checked_sub(since)) {
            return Ok(early);
        }
        self.poll(id, account, now).await?;
        adopt_instances(&self.0, id, account).await?;
        let machines = self.0.machines_of(id);
        account.instance_cache.forget_all_but(&machines);
        for key in account.overdue_evictions(now) {
            if let Some(machine) = machines.iter().find(|machine| machine.spec.key == key) {
                account.instance_cache.cloud().restart(machine).await?;
            }
        }
        if account.instance_cache.needs_sweep(&machines) {
            self.sweep(id, account, now).await?;
        }
        let is_busy = !least.is_zero() && machines.iter().any(|m| is_changing(m, now));
        Ok(if is_busy { least } else { SETTLED_INTERVAL.min(self.0.options.sweep_after / 2) })
    }

    async fn poll(
        &self,
        id: &ClusterId,
        account: &Open,
        now: Timestamp,
    ) -> Result<(), hangar_cloud::Error> {
        let before = (account.has_listed(), account.trouble());
        let mut health = account.health.lock().clone();
        let mut outcome =
            account.instance_cache.poll().await.map(|changed| self.enqueue(id, &changed));
        health.has_listed |= outcome.is_ok();
        if outcome.is_ok() && !health.is_established {
            outcome = account.instance_cache.cloud().establish().await;
            health.is_established = outcome.is_ok();
        }
        health.last_poll = Some(now);
        health.failures = if outcome.is_ok() { 0 } else { health.failures.saturating_add(1) };
        health.trouble = outcome.as_ref().err().cloned();
        *account.health.lock() = health;
        if before != (account.has_listed(), account.trouble()) {
            self.0.queues.workers_of(id);
        }
        outcome
    }

    fn enqueue(&self, id: &ClusterId, keys: &BTreeSet<String>) {
        let has_changed = |machine: &Machine| keys.contains(&machine.spec.key);
        self.0.queues.machines.enqueue_within(&id.control_plane_namespace(), has_changed);
    }

    async fn sweep(&self, id: &ClusterId, account: &Open, now: Timestamp) -> Result<(), Error> {
        // With its cluster vanished or paused, nobody has asked for anything to be deleted.
        let Some(cluster) = self.0.cluster(id) else { return Ok(()) };
        if cluster.pause(now).is_some() || cluster.holds_machines() {
            return Ok(());
        }
        let machines = self.0.fresh_machines_of(id).await?;
        let (strays, outcome) =
            account.instance_cache.sweep(&machines, self.0.options.sweep_after, now).await;
        for stray in strays {
            let note = format!("deleting {stray}, which has the cluster's mark and no Machine");
            self.0.context.warning(&cluster.object_ref(&()), "StrayInstance", &note).await;
            if let Err(error) = self.delete_node_of(&stray, id, &machines).await {
                tracing::warn!(stray, %error, "any Node of this instance is left behind");
            }
        }
        if let Err(error) = outcome {
            let note = format!("cannot delete a stray instance: {error}");
            self.0.context.warning(&cluster.object_ref(&()), "SweepFailed", &note).await;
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
        let Some(target) = self.0.target(id).await? else { return Ok(()) };
        let guest = self.0.connect(&target)?;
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

    async fn take_down(&self, id: &ClusterId) -> Result<Deletion, Error> {
        if self.0.is_owned_elsewhere(id).await? {
            return Ok(Deletion::Finished);
        }
        let account = self.0.account(id).await?;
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
        let step = self.take_down(id).await;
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
        // It is still waiting for its turn, so its cloud has nothing to tell.
        Provisioning if machine.status.is_none() && machine.spec.provider_id.is_none() => false,
        Provisioning | Joining | Deleting => {
            since.is_some_and(|t| now.duration_since(t.0) < EAGERNESS)
        }
        // Its instance may be waiting to be restarted.
        Draining => metadata.deletion_timestamp.is_none(),
        _ => false,
    }
}
