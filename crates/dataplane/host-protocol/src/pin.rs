//! Ties a host to one root disk, so that no other takes its place while it is missing.

use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{
        BareMetalHostStatus, CleaningMode, Disk, DiskHints, ImageFormat, Stage, State,
        annotation::ROOT_DISK,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    disks::{self, MAX_TEXT, Sharing},
    root_disk::{self, NoDisk, UnknownProfile},
};

/// The disk that was chosen as a host's root disk. It is kept in an annotation, so it outlasts both
/// a new inspection and a lost status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// Matches the disk, and no other.
    disk: DiskHints,
    /// The spec's hints when the disk was chosen. If they change, a disk is chosen again.
    hints: Option<DiskHints>,
}

/// Why a host has no usable root disk.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The spec has no hints, and names a hardware profile that is not known.
    #[error(transparent)]
    Profile(UnknownProfile),
    /// The annotation does not hold the JSON of a [`Pin`].
    #[error(
        "the annotation {ROOT_DISK} cannot be read: remove it to have a root disk chosen again"
    )]
    Malformed,
    /// The pinned disk, given as JSON hints, is not in the inventory.
    #[error(
        "the root disk {0} was not found at the last inspection: fix it and inspect the host \
         again, or if it was replaced, remove the annotation {ROOT_DISK} or name the new disk in \
         rootDeviceHints"
    )]
    Missing(String),
    /// The hints match no disk or several, on a host that keeps its data.
    #[error(transparent)]
    NoDisk(#[from] NoDisk),
    /// The chosen disk has no unique stable name, on a host that keeps its data.
    #[error(
        "the root disk has no WWN, serial number or by-path name of its own, so a data disk could \
         be taken for it: give it one, or turn cleaning on"
    )]
    Nameless,
}

impl Pin {
    /// The pin that the host should have, given `status`.
    pub fn of(host: &BareMetalHost, status: &BareMetalHostStatus) -> Option<Self> {
        choose(host, status).ok()?
    }

    /// The annotation's value: JSON without the fields that are null.
    pub fn to_annotation(&self) -> String {
        compact(json!(self)).to_string()
    }
}

/// The root device hints to give an agent: the pinned disk's, or else the spec's.
pub fn hints(
    host: &BareMetalHost,
    status: &BareMetalHostStatus,
) -> Result<Option<DiskHints>, Error> {
    let Some(Pin { disk: pinned, .. }) = choose(host, status)? else {
        return root_disk::hints(&host.spec).map_err(Error::Profile);
    };
    let inspected = inventory(status);
    if inspected.is_empty() || inspected.iter().any(|disk| root_disk::matches(disk, &pinned)) {
        return Ok(Some(pinned));
    }
    Err(Error::Missing(compact(json!(pinned)).to_string()))
}

/// Whether the disks other than the root disk may hold something that is wanted.
pub fn keeps_data(host: &BareMetalHost) -> bool {
    host.spec.automated_cleaning_mode == CleaningMode::Disabled
}

/// Keeps the stored pin or makes a new one. With None, the agent chooses by the spec's hints.
fn choose(host: &BareMetalHost, status: &BareMetalHostStatus) -> Result<Option<Pin>, Error> {
    let asked = root_disk::hints(&host.spec).map_err(Error::Profile)?;
    let stored = host.metadata.annotations.as_ref().and_then(|all| all.get(ROOT_DISK));
    let stored: Option<Pin> =
        stored.map(|text| serde_json::from_str(text)).transpose().map_err(|_| Error::Malformed)?;
    let inspected = inventory(status);
    let sharing = Sharing::of(host);
    let (shared, own): (Vec<_>, Vec<_>) = inspected.iter().partition(|it| sharing.is_shared(it));
    if let Some(pin) = stored.as_ref().filter(|pin| pin.hints == asked)
        && !shared.iter().any(|disk| root_disk::matches(disk, &pin.disk))
    {
        return Ok(Some(pin.clone()));
    }

    let attempt = status.provisioning.as_ref();
    let state = attempt.map_or(State::None, |it| State::parse(&it.state));
    let written = attempt.and_then(|it| it.root_device_hints.clone());
    if inspected.is_empty() {
        // An agent that has just written a disk has said which.
        let is_done = status.operation.as_ref().is_some_and(|it| it.stage == Stage::Succeeded);
        let disk = written.filter(|it| is_done && state == State::Provisioning && names_a_disk(it));
        return Ok(disk.map(|disk| Pin { disk, hints: asked }));
    }

    // A system that was installed with no pin is on the disk that its hints led to.
    let is_installed = stored.is_none()
        && state == State::Provisioned
        && attempt.and_then(|it| it.image.as_ref()?.format) != Some(ImageFormat::LiveIso)
        && status.operation_history.as_ref().is_some_and(|history| history.provision.is_some());
    let wanted = asked.clone().or(written.filter(|_| is_installed));
    let is_careful = keeps_data(host) && !is_installed;
    let disk = match root_disk::choose(&own, wanted.as_ref(), is_careful) {
        Ok(index) => own.get(index),
        Err(error) if keeps_data(host) && !asked.as_ref().is_some_and(names_a_disk) => {
            return Err(error.into());
        }
        // It may have been put in since the inspection.
        Err(_) => return Ok(None),
    };
    match disk.and_then(|disk| identify(disk, &inspected)) {
        Some(disk) => Ok(Some(Pin { disk, hints: asked })),
        None if keeps_data(host) && inspected.len() > 1 => Err(Error::Nameless),
        None => Ok(None),
    }
}

/// Hints that match `disk` at every boot, and no other of `all`.
pub fn identify(disk: &Disk, all: &[Disk]) -> Option<DiskHints> {
    // The inventory truncates long names, and a truncated name would not match the disk.
    let whole =
        |fact: Option<&String>| fact.filter(|it| (1..MAX_TEXT).contains(&it.len())).cloned();
    let none = DiskHints::default;
    let pins = [
        whole(disk.wwn_with_extension.as_ref())
            .map(|it| DiskHints { wwn_with_extension: Some(it), ..none() }),
        whole(disk.wwn.as_ref()).map(|it| DiskHints { wwn: Some(it), ..none() }),
        whole(disk.serial_number.as_ref())
            .map(|it| DiskHints { serial_number: Some(it), ..none() }),
        // A path names only a slot, so the model and size of the disk in it must match too.
        whole(disks::by_path(disk)).map(|it| DiskHints {
            device_name: Some(it),
            model: disk.model.clone(),
            min_size_gigabytes: disk.size_bytes.map(|bytes| bytes.max(0) >> 30),
            ..none()
        }),
    ];
    // The volumes of one controller may share a serial number.
    let is_unique =
        |pin: &DiskHints| all.iter().filter(|it| root_disk::matches(it, pin)).count() == 1;
    pins.into_iter().flatten().find(is_unique)
}

/// Whether `hints` name one specific disk, so that no other matches them when it is missing.
fn names_a_disk(hints: &DiskHints) -> bool {
    let path = hints.device_name.as_ref().filter(|name| name.starts_with("/dev/disk/by-path/"));
    let names = [&hints.wwn_with_extension, &hints.wwn, &hints.serial_number];
    names.into_iter().flatten().chain(path).any(|name| !name.is_empty())
}

fn inventory(status: &BareMetalHostStatus) -> Vec<Disk> {
    status.hardware.as_ref().map(|it| disks::distinct(&it.storage)).unwrap_or_default()
}

fn compact(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let set = fields.into_iter().filter(|(_, field)| !field.is_null());
    set.map(|(name, field)| (name, compact(field))).collect()
}
