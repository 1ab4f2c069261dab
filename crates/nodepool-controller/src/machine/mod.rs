//! Takes one machine from nothing to a Ready Node, and back.
//!
//! ```text
//! user data → token → instance → certificates → Node → token revoked
//! drain → instance deleted → Node deleted
//! ```

mod approval;
mod deletion;
mod drain;
mod eviction;
mod join;
mod node;
mod pinning;
mod status;
mod taints;
mod upgrade;

use std::{sync::Arc, time::Duration};

use hangar_cloud::{Presence, State};
use hangar_controller_kit::guest::{listed, with_deadline};
use hangar_controller_kit::{
    Action, Key, Reconciler, Store, TimedOut, add_finalizer, remove_finalizer, write_status,
};
use hangar_crds::{
    Machine, NodePool,
    conditions::cluster::KUBE_API_SERVER_AVAILABLE,
    machine::{MachinePhase, MachineStatus},
};
use jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use tokio::time::{sleep, timeout};

pub(crate) use self::drain::fresh_node;
use self::status::{PendingOperation, during_restore, phase, running, with_operation};
use crate::{Error, Shared};

/// Keeps a waiting machine's token alive, and makes up for any hint that a cloud did not give.
const RESYNC_INTERVAL: Duration = Duration::from_secs(4 * 60);

/// Every change to a Ready machine, its Node or its instance wakes it.
const SETTLED_INTERVAL: Duration = Duration::from_hours(1);

/// For a cluster's first list of Nodes. One that is down must not take up the room of others.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_millis(500);

/// For what no event announces: a cloud's next step, or an eviction that would now be allowed.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct MachineReconciler(pub(crate) Arc<Shared>);

/// Where a machine has got to, and how soon to look again.
struct Progress {
    status: MachineStatus,
    requeue_after: Duration,
}

impl Reconciler for MachineReconciler {
    type Object = Machine;
    type Error = Error;
    /// A machine's namespace is its cluster's, whose API may hang.
    const PER_NAMESPACE: Option<usize> = Some(8);

    fn is_awaited(machine: &Machine) -> bool {
        !machine.spec.registered || machine.metadata.deletion_timestamp.is_some()
    }

    async fn reconcile(&self, cached: &Machine) -> Result<Action, Error> {
        let api = self.api(cached);
        let now = Timestamp::now();
        // Whoever can write a Machine in some other namespace gets no say over this cluster.
        if cached.namespace() != Some(cached.spec.cluster.control_plane_namespace()) {
            remove_finalizer(&api, cached).await?;
            return Ok(Action::await_change());
        }
        // A stale copy could bring back a revoked token, make a second instance, or upgrade twice.
        let fresh = if cached.spec.registered && cached.spec.upgrade.is_none() {
            Some(cached.clone())
        } else {
            api.get_opt(&cached.name_any()).await?
        };
        let Some(mut machine) = fresh else { return Ok(Action::await_change()) };

        let progress = if machine.metadata.deletion_timestamp.is_none() {
            machine = add_finalizer(&api, &machine).await?;
            self.advance(&mut machine, now).await
        } else if let Some(progress) = self.retire(&machine, now).await.transpose() {
            progress
        } else {
            remove_finalizer(&api, &machine).await?;
            return Ok(Action::await_change());
        };
        // While two leaders overlap, the other may have seen it off in the midst of our launch.
        if progress.is_err()
            && !machine.spec.registered
            && api.get_opt(&machine.name_any()).await?.is_none()
        {
            // Nothing will bring us back to it.
            while self.retire(&machine, Timestamp::now()).await?.is_some() {
                sleep(POLL_INTERVAL).await;
            }
            return Ok(Action::await_change());
        }
        self.report(&machine, progress).await
    }

    /// A Machine has no conditions. Its pool's repeat its message.
    async fn report_timeout(&self, machine: &Machine) -> Result<(), Error> {
        let status = phase(machine, machine.phase(), TimedOut);
        write_status(&self.api(machine), machine, machine.status.as_ref(), &status).await?;
        Ok(())
    }

    fn forget(&self, key: &Key) {
        let others = self.0.watches.machines.within(&key.namespace);
        if others.iter().all(|(name, _)| *name == key.name) {
            self.0
                .guests
                .disconnect_where(|cluster| cluster.control_plane_namespace() == key.namespace);
        }
    }
}

impl MachineReconciler {
    fn api(&self, machine: &Machine) -> Api<Machine> {
        self.0.context.api(&machine.namespace().unwrap_or_default())
    }

    fn pool(&self, machine: &Machine) -> Option<Arc<NodePool>> {
        self.0.watches.pools.get(&machine.spec.cluster.namespace, &machine.spec.pool)
    }

    async fn advance(&self, machine: &mut Machine, now: Timestamp) -> Result<Progress, Error> {
        let published = self.0.published(&machine.spec.cluster).await?;
        let published = published.filter(|published| published.access.mark == machine.spec.mark);
        let Some(published) = published.filter(|published| published.is(KUBE_API_SERVER_AVAILABLE))
        else {
            let status = phase(machine, MachinePhase::Unknown, "waiting for its cluster's API");
            return Ok(Progress { status, requeue_after: RESYNC_INTERVAL });
        };
        let guest = self.0.connect(&published)?;
        let account = self.0.account(&machine.spec.cluster).await?;
        let unchanged = |machine: &Machine, requeue_after| {
            Ok(Progress { status: machine.status.clone().unwrap_or_default(), requeue_after })
        };
        if !is_listed("Nodes", &guest.nodes).await? {
            return unchanged(machine, POLL_INTERVAL);
        }
        if !machine.spec.registered {
            // A list that is refused would keep it from joining, where a late one wakes it.
            is_listed("certificate requests", &guest.requests).await?;
        }
        let node = guest.nodes.get("", &machine.node_name());
        let instance_cache = &account.instance_cache;
        let is_rejoining = published.cluster.is_rejoining();
        let node = node.filter(|node| !(is_rejoining && node::is_predecessor(node, machine)));

        let launching = match node {
            None if !machine.spec.registered => {
                self.launch(machine, &published, &guest, instance_cache, now).await?
            }
            _ => self.complete_join(machine, &guest, instance_cache, now).await?,
        };
        let presence = match account.poll_error() {
            _ if account.has_listed() => instance_cache.presence(machine, now).await?,
            Some(_) => Presence::Expected,
            // The first list wakes every machine.
            None => return unchanged(machine, RESYNC_INTERVAL),
        };
        let node = node.as_deref();
        let mut refusal = None;
        let mut operation = None;
        if let Presence::Listed(instance) = &presence {
            if instance.state == State::Withdrawn {
                self.give_up(machine, now).await?;
            }
            refusal = with_deadline(self.approve_requests(machine, instance, &published, &guest))
                .await??;
            if let Some(node) = node {
                with_deadline(self.adopt(machine, instance, node, &guest, instance_cache.cloud()))
                    .await??;
                with_deadline(upgrade::lift_stale_cordon(machine, node, &guest)).await??;
            }
            operation = match self
                .follow_eviction(machine, instance, node, &guest, instance_cache.cloud())
                .await?
            {
                Some(step) => Some(PendingOperation::Eviction(step)),
                None => with_deadline(self.follow_upgrade(machine, &published, &guest))
                    .await??
                    .map(PendingOperation::Upgrade),
            };
        }
        if presence == Presence::Gone {
            refusal = instance_cache.cloud().cause_of_loss(machine).await?;
        }
        let is_unseen = presence == Presence::Expected && !machine.spec.registered;
        let operation = operation.or(launching.map(PendingOperation::Launch));
        let mut status = running(machine, &presence, node, refusal, now);
        if is_rejoining {
            status = during_restore(machine, status);
        }
        let is_settled = status.phase == MachinePhase::Ready
            && matches!(presence, Presence::Listed(_))
            && self.pool(machine).is_none_or(|pool| self.0.pause(&pool, now).is_none());
        let requeue_after = match (operation.is_some() || is_unseen, is_settled) {
            (true, _) => POLL_INTERVAL,
            (false, false) => RESYNC_INTERVAL,
            (false, true) => SETTLED_INTERVAL,
        };
        Ok(Progress { status: with_operation(status, operation), requeue_after })
    }

    async fn report(
        &self,
        machine: &Machine,
        progress: Result<Progress, Error>,
    ) -> Result<Action, Error> {
        let status = match &progress {
            Ok(progress) => progress.status.clone(),
            Err(error)
                if error.needs_a_person() && machine.phase() == MachinePhase::Provisioning =>
            {
                phase(machine, MachinePhase::Failed, error)
            }
            Err(error) => phase(machine, machine.phase(), error),
        };
        let is_written =
            write_status(&self.api(machine), machine, machine.status.as_ref(), &status).await?;
        if is_written && status.phase != machine.phase() {
            let context = &self.0.context;
            let object = machine.object_ref(&());
            let reason = format!("{:?}", status.phase);
            let note = status.message.as_deref().unwrap_or("its Node is Ready");
            match status.phase {
                MachinePhase::Failed | MachinePhase::NotReady => {
                    context.warning(&object, &reason, note).await
                }
                // Its cluster's own Event says so, once for all of its machines.
                MachinePhase::Unknown => {}
                _ => context.event(&object, &reason, note).await,
            }
        }
        match progress {
            Ok(progress) => Ok(Action::requeue(progress.requeue_after)),
            Err(error) => error.retry(),
        }
    }
}

/// Whether the cache is filled, after no more than a [`FIRST_LIST_TIMEOUT`].
async fn is_listed<V>(
    kind: &'static str,
    cache: &Store<V>,
) -> Result<bool, hangar_controller_kit::guest::Error> {
    Ok(timeout(FIRST_LIST_TIMEOUT, listed(kind, cache)).await.ok().transpose()?.is_some())
}
