//! A machine's status.

use hangar_cloud::{Instance, State};
use hangar_crds::{
    Machine,
    machine::{MachinePhase, MachineStatus},
};

use crate::guest::NodeState;

/// What its cloud says of a machine's instance.
#[derive(Debug, PartialEq)]
pub(super) enum Presence {
    /// Not listed yet.
    Expected,
    Listed(Instance),
    /// It existed, and a direct read confirms that it no longer does.
    Gone,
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

/// The status of a machine that is not being deleted. `refusal` is why one of its requests for a
/// certificate was not approved.
pub(super) fn running(
    machine: &Machine,
    presence: &Presence,
    node: Option<&NodeState>,
    refusal: Option<String>,
) -> MachineStatus {
    use MachinePhase::{Failed, Joining, NotReady, Provisioning, Ready};

    let (state, addresses) = match presence {
        Presence::Listed(instance) => (Some(&instance.state), &instance.addresses[..]),
        Presence::Expected | Presence::Gone => (None, &[][..]),
    };
    let is_new = matches!(machine.phase(), Provisioning | Joining);
    let (phase, message) = match (state, node.map(|node| &node.complaint)) {
        _ if *presence == Presence::Gone => {
            (Failed, Some("its instance is gone: delete the Machine to have it replaced".into()))
        }
        (_, Some(None)) => (Ready, refusal),
        (Some(State::Stuck(cause)), _) => {
            (Failed, Some(format!("its instance cannot run: {cause}")))
        }
        (_, Some(Some(complaint))) => (
            if is_new { Joining } else { NotReady },
            Some(format!("its Node is not Ready: {complaint}")),
        ),
        (_, None) if machine.spec.registered => (
            NotReady,
            Some("its Node was deleted: restart the machine, or delete the Machine".into()),
        ),
        (Some(State::Running), None) => {
            (Joining, refusal.or(Some("waiting for its kubelet to register".into())))
        }
        (Some(State::Starting(word)), None) => {
            (Provisioning, Some(format!("its instance is {word}")))
        }
        (None, None) => (Provisioning, Some("waiting for its instance".into())),
    };
    MachineStatus {
        phase,
        message,
        addresses: addresses.iter().map(ToString::to_string).collect(),
        kubelet_version: node.and_then(|node| node.kubelet_version.clone()),
        drained_at: None,
    }
}
