//! What a host's annotations ask for.

use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{BareMetalHostStatus, Hardware, InspectionMode, annotation},
};
use kube::ResourceExt;
use serde::{Deserialize, de::DeserializeOwned};

/// The value of Metal3's `detached` annotation.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Detachment {
    delete_action: String,
    pub force: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reboot {
    mode: String,
    force: bool,
}

/// All of a host's reboot annotations together.
#[derive(Default)]
pub(super) struct Reboots {
    /// The annotation without a suffix asks for one reboot.
    pub once: bool,
    /// An annotation with a suffix keeps the host off until it is removed.
    pub is_held: bool,
    pub is_hard: bool,
}

fn json<T: DeserializeOwned>(host: &BareMetalHost, key: &str) -> Option<serde_json::Result<T>> {
    host.annotations().get(key).map(|text| serde_json::from_str(text))
}

pub(super) fn status(host: &BareMetalHost) -> Option<serde_json::Result<BareMetalHostStatus>> {
    json(host, annotation::STATUS)
}

pub(super) fn hardware_details(host: &BareMetalHost) -> Option<serde_json::Result<Hardware>> {
    json(host, annotation::HARDWARE_DETAILS)
}

pub(super) fn is_inspected(host: &BareMetalHost) -> bool {
    host.spec.inspection_mode != Some(InspectionMode::Disabled)
        && host.annotations().get(annotation::INSPECT).is_none_or(|value| value != "disabled")
}

pub(super) fn asks_for_inspection(host: &BareMetalHost) -> bool {
    is_inspected(host) && host.annotations().contains_key(annotation::INSPECT)
}

impl Detachment {
    pub(super) fn of(host: &BareMetalHost) -> Option<Self> {
        json(host, annotation::DETACHED).map(Result::unwrap_or_default)
    }

    pub(super) fn delays_deletion(&self) -> bool {
        self.delete_action == "delay"
    }
}

impl Reboots {
    pub(super) fn all(host: &BareMetalHost) -> Self {
        Self::those(host, |_| true)
    }

    pub(super) fn forced(host: &BareMetalHost) -> Self {
        Self::those(host, |reboot| reboot.force)
    }

    fn those(host: &BareMetalHost, counts: impl Fn(&Reboot) -> bool) -> Self {
        let mut all = Self::default();
        for (key, value) in host.annotations() {
            let Some(suffix) = key.strip_prefix(annotation::REBOOT) else { continue };
            let reboot: Reboot = serde_json::from_str(value).unwrap_or_default();
            if counts(&reboot) && (suffix.is_empty() || suffix.starts_with('/')) {
                all.once |= suffix.is_empty();
                all.is_held |= !suffix.is_empty();
                all.is_hard |= reboot.mode == "hard";
            }
        }
        all
    }
}
