//! The order in which a machine's instance is made and destroyed. Nothing here does I/O.
//!
//! Each function gives the step that follows `last`, the one that this reconcile has just finished.
//! A step that waits or fails ends the reconcile. The next one starts with no `last`, from what it
//! observes, so every step is safe to repeat.

use std::sync::Arc;

use hangar_crds::{Machine, NodePool, machine::MachinePhase};
use jiff::{SignedDuration, Timestamp};

use super::drain::has_run_out;

/// When a whole cluster stops, no disruption budget can ever be met.
const HIBERNATION_DRAIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);

/// How far a machine has got with joining its cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum JoinStage {
    /// Its Node has never registered.
    Launching,
    /// Its Node has registered, and what it needed for that is still to be removed.
    Registered,
    Complete,
}

impl JoinStage {
    /// The boot data is deleted last, so while that is stored there is more to do.
    pub(super) fn of(machine: &Machine, has_node: bool, has_boot_data: bool) -> Self {
        if !machine.spec.registered && !has_node {
            Self::Launching
        } else if machine.spec.registered && !has_boot_data {
            Self::Complete
        } else {
            Self::Registered
        }
    }

    /// Whether a step could need the contents of the boot data's Secret.
    pub(super) fn needs_boot_data(self, machine: &Machine) -> bool {
        self == Self::Launching || (self == Self::Registered && machine.spec.provider_id.is_none())
    }
}

/// What was found of the Secret that holds a machine's user data and token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BootSecret {
    /// It does not exist, or was not read because no step needs it.
    Absent,
    Unreadable,
    Readable,
}

/// What [`join`] decides on, beside the Machine.
#[derive(Clone, Copy, Debug)]
pub(super) struct JoinState {
    pub(super) stage: JoinStage,
    pub(super) boot_secret: BootSecret,
    pub(super) has_pool: bool,
}

/// One step from a new Machine to a registered Node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum JoinStep {
    /// Has the cloud set hardware aside, and records the Node name that comes with it, if any.
    ReserveHost,
    /// Generates a token and user data, and stores both in a Secret.
    StoreBootData,
    /// Creates the bootstrap token in the hosted cluster, or extends its life.
    ApplyToken,
    CreateInstance,
    RecordProviderId,
    RecordRegistered,
    RevokeToken,
    /// Has the cloud drop its own copy of the user data.
    DetachBootData,
    DeleteBootData,
}

/// The next step of a machine that is not being deleted. None if there is no more to do for now.
pub(super) fn join(
    machine: &Machine,
    state: JoinState,
    last: Option<JoinStep>,
) -> Option<JoinStep> {
    use JoinStep::*;

    let has_instance = machine.spec.provider_id.is_some();
    let Some(last) = last else {
        return match (state.stage, state.boot_secret) {
            (JoinStage::Launching, BootSecret::Readable) => Some(ApplyToken),
            // A new token would only displace the one that an existing instance holds.
            (JoinStage::Launching, BootSecret::Absent) if state.has_pool && !has_instance => {
                Some(ReserveHost)
            }
            (JoinStage::Launching | JoinStage::Complete, _) => None,
            // A Node can register before its cloud has confirmed the instance.
            (JoinStage::Registered, BootSecret::Readable) if !has_instance => Some(CreateInstance),
            (JoinStage::Registered, _) => Some(RecordRegistered),
        };
    };
    match last {
        ReserveHost => Some(StoreBootData),
        StoreBootData => Some(ApplyToken),
        ApplyToken => (!has_instance).then_some(CreateInstance),
        CreateInstance => Some(RecordProviderId),
        RecordProviderId => (state.stage == JoinStage::Registered).then_some(RecordRegistered),
        RecordRegistered => Some(RevokeToken),
        RevokeToken => Some(DetachBootData),
        DetachBootData => Some(DeleteBootData),
        DeleteBootData => None,
    }
}

/// What has become of the cluster of a machine that is being deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ClusterState {
    Running,
    /// It is being deleted, and its storage driver still needs a node to remove its volumes.
    CleaningUp,
    /// It is gone or going, so the machine's pods have nowhere to move to.
    Gone,
    /// Another management cluster has taken it over, with its instances and Nodes.
    OwnedElsewhere,
}

/// What [`deletion`] decides on, beside the Machine.
pub(super) struct DeletionState {
    pub(super) cluster: ClusterState,
    pub(super) is_hibernating: bool,
    /// It holds the timeouts. Without it, none runs out.
    pub(super) pool: Option<Arc<NodePool>>,
    pub(super) now: Timestamp,
}

impl DeletionState {
    pub(super) fn is_drain_overdue(&self, machine: &Machine) -> bool {
        let Some(pool) = &self.pool else { return false };
        let Some(since) = &machine.metadata.deletion_timestamp else { return false };
        has_run_out(&pool.spec.node_drain_timeout, since, self.now)
            || (self.is_hibernating
                && self.now.duration_since(since.0) >= HIBERNATION_DRAIN_TIMEOUT)
    }

    /// Once the pods have left, the timeout for volumes takes over from the drain's.
    fn has_timed_out(&self, machine: &Machine) -> bool {
        match machine.status.as_ref().and_then(|status| status.drained_at.as_ref()) {
            None => self.is_drain_overdue(machine),
            Some(since) => self.pool.as_ref().is_some_and(|pool| {
                has_run_out(&pool.spec.node_volume_detach_timeout, since, self.now)
            }),
        }
    }
}

/// One step from a deleted Machine to nothing left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DeletionStep {
    WaitForCleanUp,
    Drain,
    WaitForVolumes,
    /// Gives up on pods or volumes whose timeout has run out.
    SkipDrain,
    DeleteInstance,
    /// Also removes the machine's token and upgrade pod from the hosted cluster.
    DeleteNode,
    DeleteBootData,
    RemoveFinalizer,
}

/// The next step of a machine that is being deleted.
pub(super) fn deletion(
    machine: &Machine,
    state: &DeletionState,
    last: Option<DeletionStep>,
) -> DeletionStep {
    use DeletionStep::*;

    match last {
        None | Some(WaitForCleanUp) => match state.cluster {
            ClusterState::OwnedElsewhere => DeleteBootData,
            ClusterState::CleaningUp => WaitForCleanUp,
            ClusterState::Gone => DeleteInstance,
            // This phase is reported only once the drain is over.
            ClusterState::Running if machine.phase() == MachinePhase::Deleting => DeleteInstance,
            ClusterState::Running if state.has_timed_out(machine) => SkipDrain,
            ClusterState::Running => Drain,
        },
        Some(Drain) => WaitForVolumes,
        Some(WaitForVolumes | SkipDrain) => DeleteInstance,
        Some(DeleteInstance) if state.cluster == ClusterState::Running => DeleteNode,
        Some(DeleteInstance | DeleteNode) => DeleteBootData,
        Some(DeleteBootData | RemoveFinalizer) => RemoveFinalizer,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::{BootSecret::*, ClusterState::*, DeletionStep as Delete, JoinStep::*, *};
    use crate::samples;

    fn machine(has_instance: bool, registered: bool) -> Machine {
        let mut machine = samples::machine("one");
        machine.spec.provider_id = has_instance.then(|| "id".into());
        machine.spec.registered = registered;
        machine
    }

    /// The steps of one reconcile, if none has to wait.
    fn join_steps(machine: &Machine, has_node: bool, boot_secret: BootSecret) -> Vec<JoinStep> {
        let stage = JoinStage::of(machine, has_node, boot_secret != Absent);
        let state = JoinState { stage, boot_secret, has_pool: true };
        std::iter::successors(join(machine, state, None), |last| join(machine, state, Some(*last)))
            .collect()
    }

    #[test]
    fn an_instance_is_made_once_and_only_from_stored_boot_data() {
        let launch = [ReserveHost, StoreBootData, ApplyToken, CreateInstance, RecordProviderId];
        for (has_instance, boot_secret, expected) in [
            (false, Absent, &launch[..]),
            (false, Readable, &launch[2..]),
            (false, Unreadable, &[]),
            (true, Readable, &[ApplyToken]),
            (true, Absent, &[]),
        ] {
            let steps = join_steps(&machine(has_instance, false), false, boot_secret);
            assert_eq!(steps, expected, "{has_instance} {boot_secret:?}");
        }
    }

    #[test]
    fn a_machine_without_a_pool_is_not_launched() {
        let state = JoinState { stage: JoinStage::Launching, boot_secret: Absent, has_pool: false };
        assert_eq!(join(&machine(false, false), state, None), None);
    }

    #[test]
    fn registration_is_recorded_before_the_token_and_the_boot_data_go() {
        let all = [
            CreateInstance,
            RecordProviderId,
            RecordRegistered,
            RevokeToken,
            DetachBootData,
            DeleteBootData,
        ];
        for (has_instance, registered, has_node, boot_secret, expected) in [
            (false, false, true, Readable, &all[..]),
            (false, false, true, Absent, &all[2..]),
            (true, false, true, Readable, &all[2..]),
            (true, true, true, Readable, &all[2..]),
            // A Node that was deleted gets no new token.
            (true, true, false, Readable, &all[2..]),
            (true, true, false, Absent, &[]),
            (true, true, true, Absent, &[]),
        ] {
            let steps = join_steps(&machine(has_instance, registered), has_node, boot_secret);
            assert_eq!(steps, expected, "{has_instance} {registered} {has_node} {boot_secret:?}");
        }
    }

    #[test]
    fn a_settled_machine_reads_no_secret() {
        let settled = machine(true, true);
        assert!(!JoinStage::of(&settled, true, false).needs_boot_data(&settled));
    }

    fn at(minute: i64) -> Timestamp {
        Timestamp::constant(minute * 60, 0)
    }

    fn deleted(phase: MachinePhase, drained_at: Option<i64>) -> Machine {
        let mut machine = machine(true, true);
        machine.metadata.deletion_timestamp = Some(Time(at(0)));
        let status = machine.status.get_or_insert_default();
        status.phase = phase;
        status.drained_at = drained_at.map(|minute| Time(at(minute)));
        machine
    }

    /// With ten minutes for a drain, and five more for volumes.
    fn state(cluster: ClusterState, minute: i64) -> DeletionState {
        let mut pool = samples::pool("workers");
        pool.spec.node_drain_timeout = Some("10m".into());
        pool.spec.node_volume_detach_timeout = Some("5m".into());
        DeletionState { cluster, is_hibernating: false, pool: Some(pool.into()), now: at(minute) }
    }

    #[test]
    fn pods_go_before_the_instance_and_the_finalizer_goes_last() {
        let all = [
            Delete::Drain,
            Delete::WaitForVolumes,
            Delete::DeleteInstance,
            Delete::DeleteNode,
            Delete::DeleteBootData,
            Delete::RemoveFinalizer,
        ];
        let skipped = [&[Delete::SkipDrain][..], &all[2..]].concat();
        let without_cluster =
            [Delete::DeleteInstance, Delete::DeleteBootData, Delete::RemoveFinalizer];
        for (cluster, phase, minute, expected) in [
            (Running, MachinePhase::Ready, 0, &all[..]),
            (Running, MachinePhase::Draining, 10, &skipped[..]),
            (Running, MachinePhase::Deleting, 0, &all[2..]),
            (Gone, MachinePhase::Ready, 0, &without_cluster[..]),
            (OwnedElsewhere, MachinePhase::Ready, 0, &all[4..]),
            (CleaningUp, MachinePhase::Ready, 60, &[Delete::WaitForCleanUp][..]),
        ] {
            let machine = deleted(phase, None);
            let state = state(cluster, minute);
            let next = |last: &Delete| {
                Some(deletion(&machine, &state, Some(*last))).filter(|next| next != last)
            };
            let steps: Vec<_> =
                std::iter::successors(Some(deletion(&machine, &state, None)), next).collect();
            assert_eq!(steps, expected, "{cluster:?} {phase:?}");
        }
    }

    #[test]
    fn a_drain_is_skipped_only_once_its_timeout_has_run_out() {
        for (drained_at, is_hibernating, minute, expected) in [
            (None, false, 9, Delete::Drain),
            (None, false, 10, Delete::SkipDrain),
            (None, true, 1, Delete::Drain),
            (None, true, 2, Delete::SkipDrain),
            (Some(8), false, 12, Delete::Drain),
            (Some(8), false, 13, Delete::SkipDrain),
        ] {
            let machine = deleted(MachinePhase::Draining, drained_at);
            let state = DeletionState { is_hibernating, ..state(Running, minute) };
            assert_eq!(deletion(&machine, &state, None), expected, "{drained_at:?} at {minute}");
        }
    }
}
