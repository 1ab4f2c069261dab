//! Takes the steps of [`plan::deletion`]: a machine's pods, then its instance, then its Node.

use hangar_cloud::Deletion;
use hangar_controller_kit::{
    delete,
    guest::{Guest, with_deadline},
};
use hangar_crds::{
    Machine,
    machine::{MachinePhase, MachineStatus},
};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time};
use kube::{Api, Client, Resource};

use super::{
    DELETION_POLL_INTERVAL, POLL_INTERVAL, Progress,
    drain::{self, Drain},
    join::{delete_boot_data, revoke_token},
    observe::ObservedDeletion,
    plan::{self, DeletionStep},
    status::phase,
    upgrade::remove_job,
};
use crate::{Error, Shared, guest::GuestWatches};

/// Takes steps until one has to wait. None means that only the finalizer is left to remove.
///
/// The cloud account is opened only at its step, so that a drain works without one.
pub(super) async fn apply(
    shared: &Shared,
    machine: &Machine,
    observed: &ObservedDeletion,
) -> Result<Option<Progress>, Error> {
    let ObservedDeletion { state, guest } = observed;
    let wait = |status, requeue_after| Ok(Some(Progress { status, requeue_after }));
    let mut has_volumes = false;
    let mut last = None;
    loop {
        let step = plan::deletion(machine, state, last);
        match (step, guest) {
            (DeletionStep::WaitForCleanUp, _) => {
                let status = phase(machine, machine.phase(), "waiting for its cluster's clean-up");
                return wait(status, DELETION_POLL_INTERVAL);
            }
            (DeletionStep::Drain, Some(guest)) => {
                match drain_node(&guest.client(), machine, state.now).await {
                    Drained::NotYet(status) => return wait(*status, POLL_INTERVAL),
                    Drained::WithVolumes => has_volumes = true,
                    Drained::Empty => {}
                }
            }
            (DeletionStep::WaitForVolumes, _) if has_volumes => {
                let mut status =
                    phase(machine, MachinePhase::Draining, "waiting for its volumes to detach");
                status.drained_at.get_or_insert(Time(state.now));
                return wait(status, POLL_INTERVAL);
            }
            (DeletionStep::SkipDrain, _) => tracing::warn!("time is up for the drain"),
            (DeletionStep::DeleteInstance, _) => {
                let account = shared.account(&machine.spec.cluster).await?;
                if let Deletion::WaitingFor(what) =
                    account.instance_cache.delete(machine, state.now).await?
                {
                    let status =
                        phase(machine, MachinePhase::Deleting, format!("waiting for {what} to go"));
                    return wait(status, DELETION_POLL_INTERVAL);
                }
            }
            (DeletionStep::DeleteNode, Some(guest)) => {
                if let Err(error) = delete_node(guest, machine).await {
                    if machine.spec.registered && !state.is_drain_overdue(machine) {
                        return Err(error);
                    }
                    let note = format!(
                        "delete any Node of this name by hand, since Hangar could not: {error}"
                    );
                    shared.context.warning(&machine.object_ref(&()), "NodeNotDeleted", &note).await;
                }
            }
            // There is no volume to wait for, or no cluster to call.
            (DeletionStep::WaitForVolumes | DeletionStep::Drain | DeletionStep::DeleteNode, _) => {}
            (DeletionStep::DeleteBootData, _) => delete_boot_data(&shared.context, machine).await?,
            (DeletionStep::RemoveFinalizer, _) => return Ok(None),
        }
        last = Some(step);
    }
}

/// What one pass of a drain has left on a Node.
enum Drained {
    /// Pods may be left, as this status says.
    NotYet(Box<MachineStatus>),
    /// Only volumes are left, and they can be expected to detach.
    WithVolumes,
    Empty,
}

async fn drain_node(client: &Client, machine: &Machine, now: Timestamp) -> Drained {
    match try_drain_node(client, machine, now).await {
        Ok(drained) => drained,
        // It has never had a pod.
        Err(_) if !machine.spec.registered => Drained::Empty,
        Err(error) => {
            let message = format!("cannot drain, so waiting for nodeDrainTimeout if set: {error}");
            Drained::NotYet(phase(machine, MachinePhase::Draining, message).into())
        }
    }
}

async fn try_drain_node(
    client: &Client,
    machine: &Machine,
    now: Timestamp,
) -> Result<Drained, Error> {
    let node = with_deadline(drain::fresh_node(client, &machine.node_name())).await??;
    let Some(node) = node else { return Ok(Drained::Empty) };
    Ok(match with_deadline(drain::pass(client, machine, &node, now)).await?? {
        Drain::Waiting(pods) => {
            let status = phase(machine, MachinePhase::Draining, pods);
            Drained::NotYet(MachineStatus { drained_at: None, ..status }.into())
        }
        Drain::Finished { frees_volumes: true } if node.has_volumes => Drained::WithVolumes,
        Drain::Finished { .. } => Drained::Empty,
    })
}

async fn delete_node(guest: &Guest<GuestWatches>, machine: &Machine) -> Result<(), Error> {
    revoke_token(guest, machine).await?;
    if machine.spec.upgrade.is_some() {
        with_deadline(remove_job(machine, guest)).await??;
    }
    with_deadline(delete(&Api::<Node>::all(guest.client()), &machine.node_name())).await??;
    Ok(())
}
