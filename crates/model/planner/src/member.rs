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

/// One Machine of a pool, reduced to what decisions depend on.
#[derive(Clone, Debug, Default)]
pub struct Member {
    /// The Machine's name.
    pub name: String,
    /// Its Node's name, if that differs from the Machine's.
    pub node_name: Option<String>,
    /// What it was made from, or last upgraded to.
    pub template: Arc<MachineTemplate>,
    /// None on a platform that has no failure domains.
    pub failure_domain: Option<String>,
    /// The Machine's creation timestamp.
    pub created: Timestamp,
    /// Whether its server's disks are being erased before it boots.
    pub is_erasing: bool,
    /// When that erasure ended. None if there has been none.
    pub erased_at: Option<Timestamp>,
    /// The phase in the Machine's status.
    pub phase: MachinePhase,
    /// Whether it is a candidate for repair.
    pub health: Health,
    /// What the Machine's status says that it waits for, or what is wrong.
    pub message: Option<String>,
    /// None until its Node has reported one.
    pub kubelet_version: Option<Version>,
    /// Its last in-place upgrade, if that failed.
    pub failed_upgrade: Option<FailedUpgrade>,
    /// Whether its Node has registered and has got past the phase `Joining`.
    pub has_joined: bool,
    /// Whether an in-place upgrade is under way.
    pub is_upgrading: bool,
    /// Whether the Machine has a deletion timestamp.
    pub is_deleting: bool,
    /// Whether it is annotated to be deleted first when the pool shrinks.
    pub is_marked_for_deletion: bool,
}

/// What is known to be wrong with a machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// It is healthy, or it cannot be observed.
    #[default]
    NoKnownFault,
    /// Its Node has been missing or not Ready since this time.
    NotReadySince(Timestamp),
    /// Its cloud has confirmed that its instance no longer exists.
    InstanceGone,
}

impl From<&Machine> for Member {
    fn from(machine: &Machine) -> Self {
        let spec = &machine.spec;
        let status = machine.status.clone().unwrap_or_default();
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
            is_deleting: machine.metadata.deletion_timestamp.is_some(),
            is_marked_for_deletion: machine.annotations().contains_key(DELETE_MACHINE),
        }
    }
}

impl Member {
    /// The name of its Node.
    pub fn node(&self) -> &str {
        self.node_name.as_ref().unwrap_or(&self.name)
    }

    /// Whether both were made from the same settings of the user's.
    pub fn is_like(&self, other: &Self) -> bool {
        let own = &self.template;
        let other = &other.template;
        changes::between(own, other).chain(changes::between(other, own)).next().is_none()
    }

    /// Since when it has had the chance to join. Giving up on a server that is being erased would
    /// only start the erasure again.
    pub fn starting_since(&self, now: Timestamp) -> Timestamp {
        if self.is_erasing { now } else { self.erased_at.unwrap_or(self.created) }
    }

    /// Whether it can be counted on to run pods.
    pub fn is_ready(&self) -> bool {
        self.phase == MachinePhase::Ready && !self.is_deleting && !self.is_upgrading
    }
}
