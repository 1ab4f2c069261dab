//! Where a host starts when it has no status: it may be new, or moved, or restored from a backup.

use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{BareMetalHostStatus, FINALIZER, State, annotation},
};
use kube::ResourceExt;

use super::{StateMachine, annotations, spec};
use crate::host::inventory;

/// What may be done to a host's disks. It is kept in an annotation, which backups and moves carry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::host) enum DiskState {
    ToClean,
    Free,
    InUse,
}

impl DiskState {
    pub(in crate::host) fn as_str(self) -> &'static str {
        match self {
            Self::ToClean => "to-clean",
            Self::Free => "free",
            Self::InUse => "in-use",
        }
    }

    pub(in crate::host) fn of(host: &BareMetalHost) -> Option<Self> {
        let recorded = host.annotations().get(annotation::DISKS)?;
        [Self::ToClean, Self::Free, Self::InUse].into_iter().find(|it| it.as_str() == recorded)
    }

    pub(super) fn after(before: Option<Self>, host: &BareMetalHost, state: State) -> Self {
        match state {
            _ if spec::is_external(host) => Self::InUse,
            State::Provisioning | State::Provisioned | State::ExternallyProvisioned => Self::InUse,
            State::Deprovisioning => Self::ToClean,
            State::Available => Self::Free,
            _ => before.unwrap_or(Self::ToClean),
        }
    }
}

impl StateMachine<'_> {
    pub(super) fn begin(&mut self) {
        if let Some(Ok(status)) = annotations::status(self.host) {
            self.handled_annotations.push(annotation::STATUS);
            self.restore(status);
        }
        // A status that was made for another object vouches for no agent, server or tenant.
        let uid = self.host.uid().unwrap_or_default();
        if self.builder.provisioned().id != uid {
            self.builder.provisioned().id = uid;
            self.distrust_status();
        }
        match self.builder.state() {
            State::None if self.host.metadata.deletion_timestamp.is_some() => {
                self.builder.enter(State::Deleting);
            }
            State::None if is_adopted(self.host, self.disks) => self.adopt(),
            State::None => self.builder.enter(State::Unmanaged),
            _ => {}
        }
    }

    /// Applies the status annotation. It may be years old, as in a Git repository, so the disks
    /// annotation takes precedence.
    fn restore(&mut self, status: BareMetalHostStatus) {
        self.disks = self.disks.or(runs_unknown_system(&status).then_some(DiskState::InUse));
        match (self.builder.state(), self.disks) {
            (State::None, Some(_)) => self.builder.status.hardware = status.hardware,
            (State::None, None) => {
                self.builder.status = BareMetalHostStatus { conditions: Vec::new(), ..status };
                self.distrust_status();
            }
            _ => {}
        }
    }

    /// Clears the fields that are valid only if this controller wrote them for this object.
    fn distrust_status(&mut self) {
        let status = &mut self.builder.status;
        status.operation = None;
        status.system = None;
        status.tenant = None;
    }

    /// Assumes that the server runs what its spec says.
    pub(super) fn adopt(&mut self) {
        self.builder.enter(State::Provisioned);
        let provisioned = self.builder.provisioned();
        provisioned.image = spec::image(self.host).cloned();
        provisioned.custom_deploy = spec::custom_deploy(self.host).cloned();
    }

    pub(super) fn take_hardware_details(&mut self) {
        if let Some(Ok(hardware)) = annotations::hardware_details(self.host) {
            self.handled_annotations.push(annotation::HARDWARE_DETAILS);
            if self.builder.status.hardware.is_none() || !annotations::is_inspected(self.host) {
                self.builder.status.hardware = Some(inventory::bounded(hardware));
            }
        }
    }
}

/// Whether the server may be running someone's system.
pub(in crate::host) fn is_in_use(host: &BareMetalHost) -> bool {
    let disks = DiskState::of(host);
    DiskState::after(disks, host, host.state()) == DiskState::InUse
        || disks == Some(DiskState::InUse)
        || host.state() == State::None && is_adopted(host, disks)
}

/// Whether a host without a past of its own is taken to be provisioned.
///
/// A new host gets its first status before its finalizer and its record, so one that has either of
/// those has had a status. A record may be older than the last thing done to the server, so an
/// image outweighs it.
pub(super) fn is_adopted(host: &BareMetalHost, disks: Option<DiskState>) -> bool {
    let is_claimed = host.spec.consumer_ref.is_some();
    let has_past = host.annotations().contains_key(annotation::DISKS)
        || host.annotations().contains_key(annotation::STATUS)
        || host.finalizers().iter().any(|name| name == FINALIZER);
    let has_system = spec::image(host).is_some() || spec::custom_deploy(host).is_some();
    match disks {
        // With none of these, it would be wiped as soon as it was adopted.
        Some(DiskState::InUse) => has_system || is_claimed || spec::is_external(host),
        Some(DiskState::Free) => has_system && host.spec.online,
        Some(DiskState::ToClean) => has_system,
        None => is_claimed || has_system && has_past,
    }
}

/// Whether `status` says that the server is provisioned, and not with what.
fn runs_unknown_system(status: &BareMetalHostStatus) -> bool {
    status.provisioning.as_ref().is_some_and(|it| {
        matches!(State::parse(&it.state), State::Provisioned | State::ExternallyProvisioned)
            && it.image.as_ref().is_none_or(|image| image.url.is_empty())
            && it.custom_deploy.as_ref().is_none_or(|deploy| deploy.method.is_empty())
    })
}
