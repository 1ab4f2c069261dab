//! What the planner knows of a machine.

use std::sync::Arc;

use hangar_crds::{
    Machine,
    machine::{FailedUpgrade, MachinePhase, MachineTemplate},
    names::annotation::DELETE_MACHINE,
    release::Version,
};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::pool::changes;

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: String,
    /// Its Node's name, where that is another.
    pub node_name: Option<String>,
    pub template: Arc<MachineTemplate>,
    pub failure_domain: Option<String>,
    pub created: Timestamp,
    pub is_erasing: bool,
    pub erased_at: Option<Timestamp>,
    pub phase: MachinePhase,
    pub health: Health,
    pub message: Option<String>,
    pub kubelet_version: Option<Version>,
    pub failed_upgrade: Option<FailedUpgrade>,
    pub has_joined: bool,
    pub is_upgrading: bool,
    pub is_leaving: bool,
    /// It goes first when the pool shrinks.
    pub is_marked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// Also a machine that cannot be seen.
    #[default]
    NoKnownFault,
    NotReadySince(Timestamp),
    InstanceGone,
}

impl From<&Machine> for Member {
    fn from(machine: &Machine) -> Self {
        let (spec, status) = (&machine.spec, machine.status.clone().unwrap_or_default());
        Self {
            name: machine.name_any(),
            node_name: spec.node_name.clone(),
            template: Arc::clone(&spec.template),
            failure_domain: spec.failure_domain.clone(),
            created: machine.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            is_erasing: status.erasing,
            erased_at: status.erased_at.map(|time| time.0),
            phase: status.phase,
            health: match (status.phase, status.not_ready_since) {
                (MachinePhase::Unknown, _) => Health::NoKnownFault,
                _ if status.instance_gone => Health::InstanceGone,
                (_, Some(since)) => Health::NotReadySince(since.0),
                (_, None) => Health::NoKnownFault,
            },
            message: status.message,
            kubelet_version: status.kubelet_version.and_then(|version| version.parse().ok()),
            failed_upgrade: spec.failed_upgrade.clone(),
            // One whose Node registers and never becomes Ready has not joined either.
            has_joined: spec.registered && status.phase != MachinePhase::Joining,
            is_upgrading: spec.upgrade.is_some(),
            is_leaving: machine.metadata.deletion_timestamp.is_some(),
            is_marked: machine.annotations().contains_key(DELETE_MACHINE),
        }
    }
}

impl Member {
    pub fn node(&self) -> &str {
        self.node_name.as_ref().unwrap_or(&self.name)
    }

    /// Whether the user would have to change nothing to get `other` in its place.
    pub fn is_like(&self, other: &Self) -> bool {
        let (own, other) = (&self.template, &other.template);
        changes::between(own, other).chain(changes::between(other, own)).next().is_none()
    }

    /// Since when it has had the chance to join. Giving up on a server that is being erased would
    /// only start the erasure again.
    pub fn starting_since(&self, now: Timestamp) -> Timestamp {
        if self.is_erasing { now } else { self.erased_at.unwrap_or(self.created) }
    }

    /// Whether it can be counted on to run pods.
    pub fn is_ready(&self) -> bool {
        self.phase == MachinePhase::Ready && !self.is_leaving && !self.is_upgrading
    }
}
