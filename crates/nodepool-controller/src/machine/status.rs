//! A machine's status.

use std::net::IpAddr;

use hangar_cloud::{Addresses, Presence, State};
use hangar_crds::{
    Machine,
    machine::{KnownNode, MachinePhase, MachineStatus},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::guest::NodeState;

/// Work that takes several reconciles, and the step that it has reached.
pub(super) enum PendingOperation {
    Launch(String),
    Eviction(String),
    Upgrade(String),
}

pub(super) fn with_operation(
    status: MachineStatus,
    operation: Option<PendingOperation>,
) -> MachineStatus {
    use MachinePhase::{Draining, Provisioning, Ready, Upgrading};

    let (phase, message) = match (operation, status.phase) {
        (Some(PendingOperation::Eviction(step)), _) => {
            (Draining, format!("its host is being emptied: {step}"))
        }
        (Some(PendingOperation::Upgrade(step)), Ready) => (Upgrading, format!("upgrading: {step}")),
        (Some(PendingOperation::Launch(what)), Provisioning) => {
            (Provisioning, format!("waiting for {what}"))
        }
        _ => return status,
    };
    MachineStatus { phase, message: Some(message), ..status }
}

/// The last status, with another phase and message.
pub(super) fn phase(
    machine: &Machine,
    phase: MachinePhase,
    message: impl ToString,
) -> MachineStatus {
    MachineStatus {
        phase,
        message: Some(message.to_string()),
        ..machine.status.clone().unwrap_or_default()
    }
}

/// The status of a machine that is not being deleted. `problem` is why one of its requests for a
/// certificate was not approved, or why its instance is gone.
pub(super) fn running(
    machine: &Machine,
    presence: &Presence,
    node: Option<&NodeState>,
    problem: Option<String>,
    now: Timestamp,
) -> MachineStatus {
    use MachinePhase::{Failed, Joining, NotReady, Provisioning, Ready};

    let texts = |addresses: &[IpAddr]| addresses.iter().map(ToString::to_string).collect();
    let (state, addresses) = match presence {
        Presence::Listed(instance) => match &instance.addresses {
            Addresses::Reported(reported) => (Some(&instance.state), texts(reported)),
            Addresses::Unknown => (Some(&instance.state), texts(&machine.spec.pinned_addresses)),
        },
        Presence::Expected => (None, machine.status.clone().unwrap_or_default().addresses),
        Presence::Gone => (None, Vec::new()),
    };
    // One whose status was lost may have served for months.
    let is_new = matches!(machine.phase(), Provisioning | Joining)
        && (machine.status.is_some() || !machine.spec.registered);
    let (phase, message) = match (state, node.map(|node| &node.not_ready_reason)) {
        _ if *presence == Presence::Gone => {
            let cause = problem.map(|cause| format!(" ({cause:.256})")).unwrap_or_default();
            (
                Failed,
                Some(format!(
                    "its instance is gone{cause}: delete the Machine to have it replaced"
                )),
            )
        }
        (_, Some(None)) => (Ready, problem),
        (Some(State::Stuck(cause)), _) => {
            (Failed, Some(format!("its instance cannot run: {cause}")))
        }
        (_, Some(Some(not_ready_reason))) => (
            if is_new { Joining } else { NotReady },
            Some(format!("its Node is not Ready: {not_ready_reason}")),
        ),
        (_, None) if machine.spec.registered => (
            NotReady,
            Some("its Node was deleted: restart the machine, or delete the Machine".into()),
        ),
        (Some(State::Running | State::Evicting | State::Withdrawn), None) => {
            (Joining, problem.or(Some("waiting for its kubelet to register".into())))
        }
        (Some(State::Changing(word)), None) => {
            (Provisioning, Some(format!("its instance is {word}")))
        }
        (Some(State::Erasing(word)), None) => {
            (Provisioning, Some(format!("waiting for the disks of {word} to be erased")))
        }
        (None, None) => (Provisioning, Some("waiting for its instance".into())),
    };
    let since = machine.status.as_ref().and_then(|status| status.not_ready_since.clone());
    let is_unhealthy = machine.spec.registered && matches!(phase, NotReady | Failed);
    let was_erasing = machine.status.as_ref().is_some_and(|last| last.erasing);
    let erasing = match presence {
        Presence::Expected => was_erasing,
        _ => matches!(state, Some(State::Erasing(_))),
    };
    let erased_at = if was_erasing && !erasing {
        Some(Time(now))
    } else {
        machine.status.as_ref().and_then(|last| last.erased_at.clone())
    };
    MachineStatus {
        phase,
        message,
        erasing,
        erased_at,
        not_ready_since: is_unhealthy.then(|| since.unwrap_or(Time(now))),
        instance_gone: *presence == Presence::Gone,
        addresses,
        kubelet_version: node.and_then(|node| node.kubelet_version.clone()),
        drained_at: None,
        node: node.and_then(identity).or_else(|| machine.status.as_ref()?.node.clone()),
    }
}

fn identity(node: &NodeState) -> Option<KnownNode> {
    Some(KnownNode { uid: node.uid.clone()?, pod_cidrs: node.pod_cidrs.clone() })
}

/// `status`, for a cluster whose Nodes may still be those of a backup. They prove nothing about a
/// machine, and must not displace what was known of its own.
pub(super) fn during_restore(machine: &Machine, status: MachineStatus) -> MachineStatus {
    let known = machine.status.as_ref().and_then(|last| last.node.clone());
    let status = MachineStatus { node: known.or(status.node), ..status };
    match status.phase {
        MachinePhase::Ready | MachinePhase::NotReady => MachineStatus {
            phase: MachinePhase::Unknown,
            message: Some("waiting for its cluster's restore to end".into()),
            not_ready_since: None,
            ..status
        },
        _ => status,
    }
}

#[cfg(test)]
mod tests {
    use hangar_cloud::Instance;
    use hangar_planner::Member;

    use super::*;

    #[test]
    fn the_time_to_join_starts_when_the_erasure_ends() {
        let listed =
            |state| Presence::Listed(Instance { state, ..crate::samples::instance("one") });
        let hour = |count: i64| Timestamp::constant(count * 3600, 0);
        let mut machine = crate::samples::machine("one");
        for (presence, now, start) in [
            (listed(State::Erasing("the host".into())), 1, 1),
            (Presence::Expected, 20, 20),
            (listed(State::Changing("the host".into())), 30, 30),
            (listed(State::Running), 31, 30),
        ] {
            machine.status = Some(running(&machine, &presence, None, None, hour(now)));
            assert_eq!(Member::from(&machine).starting_since(hour(now)), hour(start));
        }
    }

    #[test]
    fn a_restored_node_neither_makes_a_machine_ready_nor_displaces_its_own() {
        let node = |uid: &str| NodeState {
            uid: Some(uid.into()),
            pod_cidrs: vec![format!("range of {uid}")],
            ..NodeState::default()
        };
        let report = |machine: &Machine, node: Option<&NodeState>| {
            running(machine, &Presence::Expected, node, None, Timestamp::UNIX_EPOCH)
        };
        let mut machine = crate::samples::machine("one");
        machine.spec.registered = true;
        machine.status = Some(report(&machine, Some(&node("own"))));
        assert_eq!(machine.phase(), MachinePhase::Ready);
        for restored in [None, Some(&node("restored"))] {
            let status = during_restore(&machine, report(&machine, restored));
            assert_eq!((status.phase, status.not_ready_since), (MachinePhase::Unknown, None));
            assert_eq!(status.node, identity(&node("own")));
        }
    }
}
