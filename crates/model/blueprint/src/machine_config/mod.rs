//! A pool's own configuration for its machines, from the ConfigMaps in `spec.config`.
//!
//! Whatever cannot be used is named, never dropped: a node that silently lacks a setting is worse
//! than a pool that waits.

mod cloud_config;
mod document;
mod ignition;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use hangar_crds::{
    NodePool, hosted_cluster::SourceKind, node_pool::UpgradeType, release::UserDataFormat,
};
use hangar_validation::Problems;
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::document::Fields;
use crate::{
    inputs::{Contents, InputError, Reference},
    node_files::{self, File},
    yaml,
};

/// The limit on all files together. They have to fit in a Secret, base64-encoded twice.
const MAX_BYTES: usize = 512 << 10;
/// Hangar's own settings, by which a kubelet joins and is trusted.
const RESERVED_KUBELET_SETTINGS: [&str; 13] = [
    "authentication",
    "authorization",
    "cgroupDriver",
    "clusterDNS",
    "clusterDomain",
    "containerRuntimeEndpoint",
    "port",
    "providerID",
    "registerNode",
    "registerWithTaints",
    "rotateCertificates",
    "serverTLSBootstrap",
    "tlsCertFile",
];

/// The files, units and settings in a pool's ConfigMaps, where a later document overrides an
/// earlier one. Its JSON is part of the pool's revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineConfig {
    pub(crate) files: BTreeMap<String, File>,
    pub(crate) units: BTreeMap<String, UnitState>,
    pub(crate) kubelet: Map<String, Value>,
    pub(crate) ssh_keys: Vec<String>,
    pub(crate) ntp_sources: Vec<String>,
    /// Modules that only cloud-init itself can act on, at first boot.
    pub(crate) cloud_init: Map<String, Value>,
    /// The bytes of every file so far. Past the limit, nothing more is unpacked.
    #[serde(skip)]
    unpacked: usize,
}

/// The state that a systemd unit is to be put in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnitState {
    /// It starts at boot.
    Enabled,
    /// It does not start at boot, unless another unit needs it.
    Disabled,
    /// It cannot be started at all.
    Masked,
}

impl UnitState {
    /// The `systemctl` command that puts a unit in this state.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Enabled => "enable",
            Self::Disabled => "disable",
            Self::Masked => "mask",
        }
    }
}

/// The ConfigMaps in `spec.config`.
pub fn references(pool: &NodePool) -> impl Iterator<Item = Reference> {
    let named = pool.spec.config.iter().filter(|source| !source.name.is_empty());
    named.map(|source| Reference { kind: SourceKind::ConfigMap, name: source.name.clone() })
}

impl MachineConfig {
    /// Merges the pool's ConfigMaps, which are looked up in `contents`.
    pub fn read(pool: &NodePool, contents: &Contents) -> Result<Self, InputError> {
        let ntp_sources = pool.spec.additional_ntp_sources.clone();
        let mut config = Self { ntp_sources, ..Self::default() };
        let mut missing = Problems::default();
        let mut invalid = Problems::default();
        for source in references(pool) {
            let Some(keys) = contents.get(&source) else {
                missing.add("spec.config", format!("waiting for the {source}: create it"));
                continue;
            };
            for (key, bytes) in keys {
                config.add_text(&format!("{source}, {key}"), &yaml::text(bytes), &mut invalid);
            }
        }
        if config.is_full() {
            let limit = MAX_BYTES >> 10;
            invalid
                .add("spec.config", format!("its files exceed {limit} KiB: put them in the image"));
        }
        invalid.or(()).map_err(InputError::Invalid)?;
        missing.or(config).map_err(InputError::Missing)
    }

    /// None if it asks for nothing, so that a pool without one has the revision that it always had.
    pub(crate) fn digest(&self) -> Option<String> {
        let mut parts = json!(self);
        parts.as_object_mut()?.retain(|_, part| ![json!([]), json!({})].contains(part));
        (*self != Self::default()).then(|| crate::digest(&parts))
    }

    /// Refuses cloud-init's own modules where they would not run.
    pub(crate) fn check_for(
        &self,
        pool: &NodePool,
        format: UserDataFormat,
    ) -> Result<(), InputError> {
        let obstacle = match (format, pool.spec.management.upgrade_type) {
            (UserDataFormat::CloudInit, UpgradeType::Replace) => return Ok(()),
            (UserDataFormat::Ignition, _) => "the pool's image reads Ignition",
            (_, UpgradeType::InPlace) => "an upgrade in place could not apply it",
        };
        let mut problems = Problems::default();
        for module in self.cloud_init.keys() {
            let remedy = "use write_files, or a MachineConfig's files and units";
            problems
                .add("spec.config", format!("{module} needs cloud-init, and {obstacle}: {remedy}"));
        }
        problems.or(()).map_err(InputError::Invalid)
    }

    fn is_full(&self) -> bool {
        self.unpacked > MAX_BYTES
    }

    fn add_text(&mut self, place: &str, text: &str, problems: &mut Problems) {
        for (line, text) in yaml::split(text) {
            let place = format!("{place}, line {line}");
            match yaml::parse(&text) {
                Ok(Value::Null) => {}
                Ok(value) => Fields::read(&place, value, problems, |fields| self.add(fields)),
                Err(fault) => problems.add(place, fault),
            }
        }
    }

    fn add(&mut self, document: &mut Fields) {
        let Some(kind) = document.take::<String>("kind") else {
            return self.add_cloud_config(document);
        };
        document.skip(&["apiVersion", "metadata", "status"]);
        match kind.as_str() {
            "MachineConfig" => document.object("spec", |spec| {
                spec.skip_if("kernelType", "default");
                spec.object("config", |config| self.add_ignition(config));
            }),
            "KubeletConfig" => document.object("spec", |spec| {
                // The selector is ignored: a config applies to the pool that names it.
                spec.skip(&["machineConfigPoolSelector"]);
                spec.object("kubeletConfig", |settings| self.add_kubelet(settings));
            }),
            "KubeletConfiguration" => self.add_kubelet(document),
            _ => {
                document.rest();
                let choices = "use a MachineConfig, a KubeletConfig or cloud-config";
                document.refuse("kind", format!("{kind:.63} cannot be used: {choices}"));
            }
        }
    }

    fn add_kubelet(&mut self, settings: &mut Fields) {
        settings.skip(&["apiVersion", "kind"]);
        for (name, value) in settings.rest() {
            if RESERVED_KUBELET_SETTINGS.contains(&&*name) {
                settings.refuse(&name, "is Hangar's to set: remove it");
            }
            self.kubelet.insert(name, value);
        }
    }

    fn add_file(&mut self, entry: &mut Fields, path: Option<String>, content: Vec<u8>, mode: u32) {
        let path = path.unwrap_or_default();
        let is_plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains('\0');
        if !path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_plain)) {
            entry.refuse("path", "must be a plain absolute path, such as /etc/motd");
        } else if node_files::is_reserved(&path) {
            entry.refuse(
                "path",
                format!("{path} is Hangar's to write: choose another, or a drop-in"),
            );
        } else if mode > 0o777 {
            entry.refuse("", "its mode is beyond 0777: write it in octal with a leading 0");
        }
        self.unpacked += content.len();
        self.files.insert(path.clone(), File { path, content: ByteString(content), mode });
    }
}
