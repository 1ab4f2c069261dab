//! The states, annotations and conditions of a host that other programs read and write.

use std::fmt;

use kube::ResourceExt;

use super::BareMetalHost;

/// Held on a host until it is wiped and off, and on its BMC's Secret until the host is gone.
pub const FINALIZER: &str = "baremetalhost.metal3.io";
/// Held on a host by the machine that has claimed it, until that machine is drained.
pub const CLAIM_FINALIZER: &str = "hangar.dev/claim";

/// The keys of annotations on a BareMetalHost.
pub mod annotation {
    /// Any value: nothing is done, not even for a deletion.
    pub const PAUSED: &str = "baremetalhost.metal3.io/paused";
    /// Any value, or JSON with `deleteAction` and `force`: the server is left alone.
    pub const DETACHED: &str = "baremetalhost.metal3.io/detached";
    /// Empty, or JSON with `mode` and `force`. With `/<key>` after it, the host stays off until the
    /// annotation is removed.
    pub const REBOOT: &str = "reboot.metal3.io";
    /// Empty to inspect again, or `disabled`.
    pub const INSPECT: &str = "inspect.metal3.io";
    /// An inventory in JSON, in place of an inspection.
    pub const HARDWARE_DETAILS: &str = "inspect.metal3.io/hardwaredetails";
    /// A status in JSON, for a host that has none.
    pub const STATUS: &str = "baremetalhost.metal3.io/status";
    /// `to-clean`, `free` or `in-use`. The controller writes it, since it outlives a lost status.
    pub const DISKS: &str = "hangar.dev/disks";
    /// The disk that images are written to, in JSON. The controller writes it.
    pub const ROOT_DISK: &str = "hangar.dev/root-disk";
    /// A list of disks that other servers use too, and that are never written.
    pub const SHARED_DISKS: &str = "hangar.dev/shared-disks";
    /// A list of disks that look shared, and are the server's own.
    pub const OWN_DISKS: &str = "hangar.dev/own-disks";
    /// The namespace of the cluster whose pool has claimed the host.
    pub const CLAIMED_FOR: &str = "hangar.dev/claimed-for";
    /// A tenant whose data need not be erased before the next tenant gets the host. An empty value
    /// stands for an unknown tenant.
    pub const SKIP_ERASE_AFTER: &str = "hangar.dev/skip-erase-after";
}

/// The types of a BareMetalHost's conditions.
pub mod condition {
    /// True while the host can be controlled through its BMC.
    pub const MANAGEABLE: &str = "Manageable";
    /// True while the host is free to be given an image.
    pub const AVAILABLE_FOR_PROVISIONING: &str = "AvailableForProvisioning";
    /// True while the host has a system installed.
    pub const PROVISIONED: &str = "Provisioned";
    /// True while the host is provisioned, and nothing is wrong with it.
    pub const READY: &str = "Ready";
    /// True while a step such as inspection or provisioning is under way.
    pub const PROGRESSING: &str = "Progressing";
    /// The server's health, as its BMC reports it.
    pub const HEALTHY: &str = "Healthy";
    /// True if inspection found a guest of a hypervisor, which the reason names.
    pub const VIRTUAL_MACHINE: &str = "VirtualMachine";
}

/// A state of Metal3's provisioning state machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// Not yet seen by the controller, or in a state that it does not know.
    #[default]
    None,
    /// The spec names no BMC, so nothing can be done to the server.
    Unmanaged,
    /// The BMC's address and credentials are being checked.
    Registering,
    /// The server's hardware is being listed.
    Inspecting,
    /// The host is being made ready for use.
    Preparing,
    /// The host is free to be given an image.
    Available,
    /// The image is being written.
    Provisioning,
    /// The image has been written.
    Provisioned,
    /// Something else installed the system, and only the power is managed.
    ExternallyProvisioned,
    /// The host is being freed of its image.
    Deprovisioning,
    /// The host is being deleted, and the server is being powered off first.
    PoweringOffBeforeDelete,
    /// The host is being deleted, and only its finalizers remain to be removed.
    Deleting,
}

impl State {
    /// Every state, in the order of declaration.
    pub const ALL: [Self; 12] = [
        Self::None,
        Self::Unmanaged,
        Self::Registering,
        Self::Inspecting,
        Self::Preparing,
        Self::Available,
        Self::Provisioning,
        Self::Provisioned,
        Self::ExternallyProvisioned,
        Self::Deprovisioning,
        Self::PoweringOffBeforeDelete,
        Self::Deleting,
    ];

    /// The state as `status.provisioning.state` spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Unmanaged => "unmanaged",
            Self::Registering => "registering",
            Self::Inspecting => "inspecting",
            Self::Preparing => "preparing",
            Self::Available => "available",
            Self::Provisioning => "provisioning",
            Self::Provisioned => "provisioned",
            Self::ExternallyProvisioned => "externally provisioned",
            Self::Deprovisioning => "deprovisioning",
            Self::PoweringOffBeforeDelete => "powering off before delete",
            Self::Deleting => "deleting",
        }
    }

    /// Parses a state, including the names that older versions of Metal3 wrote.
    pub fn parse(text: &str) -> Self {
        match text {
            "ready" => Self::Available,
            "match profile" => Self::Preparing,
            _ => Self::ALL.into_iter().find(|state| state.as_str() == text).unwrap_or_default(),
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl BareMetalHost {
    /// The state in its status, or [`State::None`] if it has none.
    pub fn state(&self) -> State {
        let provisioning = self.status.as_ref().and_then(|status| status.provisioning.as_ref());
        provisioning.map_or(State::None, |provisioning| State::parse(&provisioning.state))
    }

    /// Whether it has the annotation [`annotation::PAUSED`].
    pub fn is_paused(&self) -> bool {
        self.annotations().contains_key(annotation::PAUSED)
    }

    /// Whether it has the annotation [`annotation::DETACHED`].
    pub fn is_detached(&self) -> bool {
        self.annotations().contains_key(annotation::DETACHED)
    }
}
