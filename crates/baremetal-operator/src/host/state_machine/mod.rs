//! A host's state machine, as pure functions of the host, of what was observed, and of the time.
//!
//! [`plan`] gives a status to record and one thing to do after that. Its outcome is an input of the
//! next plan, so the process may die between any two.

mod adoption;
pub(super) mod agent;
mod annotations;
mod conditions;
mod detachment;
pub(super) mod handover;
mod operation;
mod power;
mod registration;
pub(super) mod spec;
mod states;
mod status_builder;
#[cfg(test)]
mod tests;

use std::{ops::ControlFlow, time::Duration};

use hangar_controller_kit::ConditionUpdate;
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{BareMetalHostStatus, Credentials, Hardware, State, annotation},
};
use hangar_host_protocol::pin::Pin;
use jiff::Timestamp;
use kube::ResourceExt;

pub(super) use self::adoption::{DiskState, is_in_use};
use self::status_builder::StatusBuilder;
use crate::host::registry::System;

/// How long to wait, and how often to try.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct Policy {
    /// How long an agent may be silent, from the boot on.
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = hangar_validation::parse_duration)]
    pub agent_timeout: Duration,
    /// How long a system gets to shut down before its power is cut.
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = hangar_validation::parse_duration)]
    pub shutdown_timeout: Duration,
    /// The least wait after a host's first failure. It doubles with each of the next eight.
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = hangar_validation::parse_duration)]
    pub first_retry: Duration,
    /// How often writing one image to one host may fail. With 0, there is no limit.
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    pub max_provisioning_retries: u32,
    /// The processor architecture that the agent's ISO boots on.
    #[arg(long, value_name = "NAME", default_value = "x86_64")]
    pub iso_architecture: String,
}

/// The inputs that every change to a status needs.
#[derive(Clone)]
pub(super) struct PlanContext<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    /// A digest of the spec's generation, its data Secrets' versions, and the annotations on its
    /// disks. When it changes, a failure is retried at once.
    pub inputs: String,
}

/// What is known of a host beyond its object.
#[derive(Clone)]
pub(super) struct Observed {
    /// The name and version of the BMC's Secret, or why no login can be attempted.
    pub login: Result<Credentials, LoginError>,
    /// What the BMC last answered to that login.
    pub contact: Option<Contact>,
    /// A message that names the other host which has this one's server, if there is one.
    pub duplicate: Option<String>,
    /// Who last had the server under any host, if that matters and is on record.
    pub last_tenant: Option<String>,
    pub agent: Heartbeat,
    /// When the system was asked to shut down.
    pub shutdown_requested_at: Option<Timestamp>,
    /// The result of the last action, until a plan has recorded it.
    pub outcome: Option<Outcome>,
}

/// Why a login to the BMC cannot be attempted.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum LoginError {
    #[error("spec.bmc.address is not set: give the BMC's Redfish address")]
    NoAddress,
    #[error("spec.bmc.address {0}")]
    BadAddress(String),
    #[error(
        "spec.bmc.address needs IPMI and network boot, which Hangar does not do: give an address \
         that starts with redfish-virtualmedia://"
    )]
    Ipmi,
    #[error("the Secret {0:?} in spec.bmc.credentialsName does not exist: create it")]
    NoSecret(String),
    #[error("the Secret {secret} has no {key}: add one")]
    MissingKey { secret: String, key: &'static str },
}

/// What was last read from the BMC.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Contact {
    pub system: System,
    pub is_on: bool,
    pub health: ConditionUpdate,
    /// Whether it was read just now.
    pub is_fresh: bool,
}

/// An agent's last sign of life. It is kept in memory, so that time for which the controller was
/// down does not count against the agent.
#[derive(Clone, Copy)]
pub(super) struct Heartbeat {
    pub quiet_since: Timestamp,
    pub has_called: bool,
}

/// Something to ask of the BMC. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum BmcAction {
    /// Log in if need be, and read the power.
    Contact,
    ReadInventory,
    BootAgent,
    BootLive(String),
    /// Eject the media, boot from the disk from now on, and then change the power if asked.
    EjectMedia(Option<PowerChange>),
    Power(PowerChange),
}

/// A change of a server's power. `ShutDown` and `RestartSoftly` let its system stop first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PowerChange {
    On,
    ShutDown,
    Off,
    Restart,
    RestartSoftly,
}

/// An action that was performed, and its result.
#[derive(Clone)]
pub(super) struct Outcome {
    pub action: BmcAction,
    /// Where the host was when the action was planned.
    pub position: Position,
    pub result: Result<Option<Box<Hardware>>, Failure>,
}

/// A state, and the id of the operation under way.
pub(super) type Position = (State, Option<String>);

/// Why an action failed, with the message for the status.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// The login to the BMC failed, or the BMC rejected it later.
    Login(String),
    /// A Secret is missing or malformed, and the server was not touched.
    Data(String),
    /// The BMC failed or refused the action.
    Bmc(String),
}

/// What to do once the plan is recorded.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Next {
    Perform(BmcAction),
    /// Wait for a change, or until that time.
    Wait(Option<Timestamp>, Poll),
    /// Remove the finalizer.
    Release,
}

/// How often to read the power from the BMC while waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Poll {
    Never,
    Slowly,
    Closely,
}

/// What to write and do, in the order of these fields.
pub(super) struct Plan {
    pub status: BareMetalHostStatus,
    pub disks: DiskState,
    /// The annotation that pins the root disk.
    pub root_disk: Option<String>,
    /// Annotations to remove, since their request has been met.
    pub handled_annotations: Vec<&'static str>,
    /// A message for each step that the host's deletion skips.
    pub skipped_steps: Vec<String>,
    pub next: Next,
}

/// `Break` ends the plan with what to do next, so `?` returns as soon as that is decided.
/// `Continue` from a step means that the state changed, and that another step follows.
type Flow<T = ()> = ControlFlow<Next, T>;

/// The state of one call to [`plan`].
struct StateMachine<'a> {
    host: &'a BareMetalHost,
    observed: &'a Observed,
    builder: StatusBuilder<'a>,
    /// The record of the disks, with what this plan has learnt.
    disks: Option<DiskState>,
    /// Whether the host now points at another server, which does not have its root disk.
    is_unpinned: bool,
    handled_annotations: Vec<&'static str>,
    skipped_steps: Vec<String>,
}

/// Steps the state machine until it needs the BMC, or has to wait.
pub(super) fn plan(host: &BareMetalHost, observed: &Observed, context: &PlanContext) -> Plan {
    let mut machine = StateMachine {
        host,
        observed,
        builder: StatusBuilder::new(host, context),
        disks: DiskState::of(host),
        is_unpinned: false,
        handled_annotations: Vec::new(),
        skipped_steps: Vec::new(),
    };
    machine.begin();
    machine.take_hardware_details();
    let standing = machine.builder.take_standing_fault();
    machine.record_outcome();
    let next = loop {
        match machine.step() {
            Flow::Break(Next::Wait(..)) if machine.skip_failed_deletion_step() => {}
            Flow::Break(next) => break next,
            Flow::Continue(()) => {}
        }
    };
    // Until the BMC has answered, nothing shows that the fault is gone.
    if let (Next::Perform(BmcAction::Contact), Some((kind, message))) = (&next, standing) {
        machine.builder.note_fault(kind, message);
    }
    machine.forget_uncertain_tenant();
    let StateMachine { builder, disks, is_unpinned, handled_annotations, skipped_steps, .. } =
        machine;
    let pinned = Pin::of(host, &builder.status).map(|pin| pin.to_annotation());
    let stored = || host.annotations().get(annotation::ROOT_DISK).cloned();
    let root_disk = pinned.or_else(stored).filter(|_| !is_unpinned);
    let disks = DiskState::after(disks, host, builder.state());
    let status = builder.finish(observed.contact.as_ref().map(|contact| contact.health.clone()));
    Plan { status, disks, root_disk, handled_annotations, skipped_steps, next }
}

/// A number that differs from host to host, to keep them from acting all at once.
pub(super) fn jitter(uid: &str) -> u8 {
    uid.bytes().fold(0, u8::wrapping_add)
}

pub(super) fn position(host: &BareMetalHost) -> Position {
    (host.state(), agent::operation(host).map(|operation| operation.id.clone()))
}
