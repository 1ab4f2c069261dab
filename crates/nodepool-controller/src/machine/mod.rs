//! Takes one machine from nothing to a Ready Node, and back.
//!
//! ```text
//! observe → plan a step ⇄ apply it → report
//!
//! user data → token → instance → certificates → Node → token revoked
//! drain → instance deleted → Node deleted
//! ```

mod apply;
mod approval;
mod deletion;
mod drain;
mod eviction;
mod join;
mod node;
mod observe;
mod pinning;
mod plan;
mod status;
mod taints;
mod upgrade;

use std::{sync::Arc, time::Duration};

use hangar_controller_kit::{
    Action, Context, Key, Reconciler, TimedOut, add_finalizer, remove_finalizer, write_status,
};
use hangar_crds::{
    Machine,
    machine::{MachinePhase, MachineStatus},
};
use jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use tokio::time::sleep;

pub(crate) use self::drain::fresh_node;
use self::{
    observe::{Observation, observe, observe_deletion},
    status::phase,
};
use crate::{Error, Shared};

/// Keeps a waiting machine's token alive, and makes up for any change that a cloud did not signal.
const RESYNC_INTERVAL: Duration = Duration::from_mins(4);

/// For a Ready machine, which every change to it, its Node or its instance enqueues anyway.
const SETTLED_INTERVAL: Duration = Duration::from_hours(1);

/// For what no event announces: a cloud's next step, or an eviction that would now be allowed.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// While a deletion waits for the cloud, or for the cluster's clean-up.
const DELETION_POLL_INTERVAL: Duration = Duration::from_secs(4);

/// For a cluster's first list of Nodes. It is short, so that one that is down delays no other.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct MachineReconciler {
    pub(crate) shared: Arc<Shared>,
}

/// The status that a machine has reached, and how soon to reconcile it again.
struct Progress {
    status: MachineStatus,
    requeue_after: Duration,
}

impl Progress {
    fn unchanged(machine: &Machine, requeue_after: Duration) -> Self {
        Self { status: machine.status.clone().unwrap_or_default(), requeue_after }
    }
}

impl Reconciler for MachineReconciler {
    type Object = Machine;
    type Error = Error;
    /// A machine's namespace is its cluster's, whose API may hang.
    const PER_NAMESPACE: Option<usize> = Some(8);

    fn is_urgent_at_startup(machine: &Machine) -> bool {
        !machine.spec.registered || machine.metadata.deletion_timestamp.is_some()
    }

    async fn reconcile(&self, cached: &Machine) -> Result<Action, Error> {
        let shared = &*self.shared;
        let api = api(&shared.context, cached);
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
            reconcile_normal(shared, &mut machine, now).await
        } else if let Some(progress) = reconcile_delete(shared, &machine, now).await.transpose() {
            progress
        } else {
            remove_finalizer(&api, &machine).await?;
            return Ok(Action::await_change());
        };
        if progress.is_err()
            && !machine.spec.registered
            && api.get_opt(&machine.name_any()).await?.is_none()
        {
            clean_up_vanished(shared, &machine).await?;
            return Ok(Action::await_change());
        }
        report(&shared.context, &machine, progress).await
    }

    /// A Machine has no conditions. Its pool's repeat its message.
    async fn report_timeout(&self, machine: &Machine) -> Result<(), Error> {
        let status = phase(machine, machine.phase(), TimedOut);
        write_status(
            &api(&self.shared.context, machine),
            machine,
            machine.status.as_ref(),
            &status,
        )
        .await?;
        Ok(())
    }

    fn forget(&self, key: &Key) {
        let Shared { watches, guests, .. } = &*self.shared;
        if watches.machines.within(&key.namespace).iter().all(|(name, _)| *name == key.name) {
            guests.disconnect_where(|cluster| cluster.control_plane_namespace() == key.namespace);
        }
    }
}

fn api(context: &Context, machine: &Machine) -> Api<Machine> {
    context.api(&machine.namespace().unwrap_or_default())
}

async fn reconcile_normal(
    shared: &Shared,
    machine: &mut Machine,
    now: Timestamp,
) -> Result<Progress, Error> {
    match observe(shared, machine, now).await? {
        Observation::Complete(observed) => {
            let machines = shared.machines(&machine.spec.cluster);
            apply::apply(&shared.context, &machines, machine, &observed).await
        }
        Observation::ApiUnavailable => {
            let status = phase(machine, MachinePhase::Unknown, "waiting for its cluster's API");
            Ok(Progress { status, requeue_after: RESYNC_INTERVAL })
        }
        Observation::NodesNotListed => Ok(Progress::unchanged(machine, POLL_INTERVAL)),
    }
}

/// None once nothing is left of the machine but its finalizer.
async fn reconcile_delete(
    shared: &Shared,
    machine: &Machine,
    now: Timestamp,
) -> Result<Option<Progress>, Error> {
    let observed = observe_deletion(shared, machine, now).await?;
    deletion::apply(shared, machine, &observed).await
}

/// While two leaders overlap, the other can finish deleting a Machine that this one is launching.
///
/// This waits inside the reconcile, up to its timeout, because an object that is gone cannot be
/// requeued. The sweep would find a stray instance, but not a port or a disk that has none.
async fn clean_up_vanished(shared: &Shared, machine: &Machine) -> Result<(), Error> {
    while reconcile_delete(shared, machine, Timestamp::now()).await?.is_some() {
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Writes the status, with an Event if the phase has changed.
async fn report(
    context: &Context,
    machine: &Machine,
    progress: Result<Progress, Error>,
) -> Result<Action, Error> {
    let status = match &progress {
        Ok(progress) => progress.status.clone(),
        Err(error)
            if error.needs_user_action() && machine.phase() == MachinePhase::Provisioning =>
        {
            phase(machine, MachinePhase::Failed, error)
        }
        Err(error) => phase(machine, machine.phase(), error),
    };
    let is_written =
        write_status(&api(context, machine), machine, machine.status.as_ref(), &status).await?;
    if is_written && status.phase != machine.phase() {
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
