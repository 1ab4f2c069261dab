//! A machine's way out: its pods, then its instance, then its Node.

use std::sync::Arc;

use hangar_cloud::Deletion;
use hangar_controller_kit::delete;
use hangar_controller_kit::guest::{Guest, with_deadline};
use hangar_crds::{
    Machine,
    machine::{MachinePhase, MachineStatus},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{Namespace, Node},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, Resource, ResourceExt};

use super::{
    MachineReconciler, POLL_INTERVAL, Progress,
    drain::{self, Drain, has_run_out},
    status::phase,
    upgrade::remove_job,
};
use crate::{
    Error,
    guest::{GuestWatches, NodeState},
};

/// When a whole cluster stops, no disruption budget can ever be met.
const HIBERNATION_DRAIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);

impl MachineReconciler {
    /// Deletes a machine whose instance is wanted back, unless its pool is paused.
    pub(super) async fn give_up(&self, machine: &Machine, now: Timestamp) -> Result<(), Error> {
        if self.pool(machine).is_none_or(|pool| self.0.pause(&pool, now).is_none()) {
            delete(&self.api(machine), &machine.name_any()).await?;
            let note = "its host is being deleted, so it is drained and replaced";
            self.0.context.event(&machine.object_ref(&()), "HostWithdrawn", note).await;
        }
        Ok(())
    }

    /// Takes the next step. None means that nothing is left.
    pub(super) async fn retire(
        &self,
        machine: &Machine,
        now: Timestamp,
    ) -> Result<Option<Progress>, Error> {
        let id = &machine.spec.cluster;
        if self.0.is_owned_elsewhere(id).await? {
            return self.delete_boot_data(machine).await.map(|()| None);
        }
        // Its pool was deleted together with its cluster, whose storage driver still needs a node.
        if self.0.watches.clusters.get(&id.namespace, &id.name).is_some_and(|c| c.is_cleaning_up())
        {
            let status = phase(machine, machine.phase(), "waiting for its cluster's clean-up");
            return Ok(Some(Progress { status, requeue_after: POLL_INTERVAL * 2 }));
        }
        let guest = self.surviving_guest(machine).await?;
        if let Some(guest) = guest.as_ref().filter(|_| machine.phase() != MachinePhase::Deleting)
            && let Some(status) = self.evacuate(machine, guest, now).await
        {
            return Ok(Some(Progress { status, requeue_after: POLL_INTERVAL }));
        }
        let account = self.0.account(&machine.spec.cluster).await?;
        if let Deletion::WaitingFor(what) = account.instance_cache.delete(machine, now).await? {
            let status =
                phase(machine, MachinePhase::Deleting, format!("waiting for {what} to go"));
            return Ok(Some(Progress { status, requeue_after: POLL_INTERVAL * 2 }));
        }
        if let Some(guest) = guest
            && let Err(error) = self.leave_cluster(machine, &guest).await
        {
            if machine.spec.registered && !self.is_drain_overdue(machine, now) {
                return Err(error);
            }
            let note =
                format!("delete any Node of this name by hand, since Hangar could not: {error}");
            self.0.context.warning(&machine.object_ref(&()), "NodeNotDeleted", &note).await;
        }
        self.delete_boot_data(machine).await?;
        Ok(None)
    }

    async fn leave_cluster(
        &self,
        machine: &Machine,
        guest: &Guest<GuestWatches>,
    ) -> Result<(), Error> {
        self.revoke_token(machine, guest).await?;
        if machine.spec.upgrade.is_some() {
            with_deadline(remove_job(machine, guest)).await??;
        }
        with_deadline(delete(&Api::<Node>::all(guest.client()), &machine.node_name())).await??;
        Ok(())
    }

    fn is_drain_overdue(&self, machine: &Machine, now: Timestamp) -> bool {
        let started = self.pool(machine).zip(machine.metadata.deletion_timestamp.as_ref());
        started.is_some_and(|(pool, since)| {
            has_run_out(&pool.spec.node_drain_timeout, since, now)
                || (self.0.is_hibernating(&machine.spec.cluster)
                    && now.duration_since(since.0) >= HIBERNATION_DRAIN_TIMEOUT)
        })
    }

    /// The machine's cluster, unless that is going too. Then its pods have nowhere to move to.
    async fn surviving_guest(
        &self,
        machine: &Machine,
    ) -> Result<Option<Arc<Guest<GuestWatches>>>, Error> {
        let id = &machine.spec.cluster;
        let Some(published) = self.0.published(id).await? else {
            let namespaces = Api::<Namespace>::all(self.0.context.client.clone());
            let namespace = namespaces.get_metadata(&id.control_plane_namespace()).await?;
            let is_going =
                self.0.cluster(id).is_none() || namespace.metadata.deletion_timestamp.is_some();
            return if is_going { Ok(None) } else { Err(Error::NoAccess) };
        };
        // Another mark means another cluster, made since under the same name.
        (published.access.mark == machine.spec.mark).then(|| self.0.connect(&published)).transpose()
    }

    /// The status to report while pods or volumes are still to leave.
    async fn evacuate(
        &self,
        machine: &Machine,
        guest: &Guest<GuestWatches>,
        now: Timestamp,
    ) -> Option<MachineStatus> {
        let drained_at = machine.status.as_ref().and_then(|status| status.drained_at.clone());
        let is_overdue = match &drained_at {
            None => self.is_drain_overdue(machine, now),
            Some(since) => self
                .pool(machine)
                .is_some_and(|pool| has_run_out(&pool.spec.node_volume_detach_timeout, since, now)),
        };
        if is_overdue {
            tracing::warn!("time is up for the drain");
            return None;
        }

        let draining = |message| phase(machine, MachinePhase::Draining, message);
        match drain_once(guest, machine, now).await {
            Ok(None) => None,
            Ok(Some((Drain::Waiting(pods), _))) => {
                Some(MachineStatus { drained_at: None, ..draining(pods) })
            }
            Ok(Some((Drain::Finished { frees_volumes }, node))) => {
                (frees_volumes && node.has_volumes).then(|| MachineStatus {
                    drained_at: drained_at.or(Some(Time(now))),
                    ..draining("waiting for its volumes to detach".into())
                })
            }
            // It has never had a pod.
            Err(_) if !machine.spec.registered => None,
            Err(error) => Some(draining(format!(
                "cannot drain, so waiting for nodeDrainTimeout if set: {error}"
            ))),
        }
    }
}

/// None if there is no Node.
async fn drain_once(
    guest: &Guest<GuestWatches>,
    machine: &Machine,
    now: Timestamp,
) -> Result<Option<(Drain, Arc<NodeState>)>, Error> {
    let Some(node) =
        with_deadline(drain::fresh_node(&guest.client(), &machine.node_name())).await??
    else {
        return Ok(None);
    };
    let drain = with_deadline(drain::pass(&guest.client(), machine, &node, now)).await??;
    Ok(Some((drain, node)))
}
