//! What a running node is given in place of new user data.

use std::collections::{BTreeMap, BTreeSet};

use hangar_crds::{
    Machine,
    release::{KubeletDownload, Version},
};
use serde::{Deserialize, Serialize};

use super::Joining;
use crate::{machine_config::UnitState, node_files::File};

/// Where each node keeps its [`Inventory`].
pub const INVENTORY: &str = "/etc/kubernetes/hangar/inventory.json";
/// The result that a successful upgrade reports. Any other text says why it failed.
pub const UPGRADED: &str = "upgraded";

/// The instructions for upgrading one node in place.
#[derive(Serialize, Deserialize)]
pub struct Upgrade {
    /// The Node's name.
    pub node: String,
    /// The Kubernetes version that it is to run.
    pub version: Version,
    /// The kubelet to download. None if the version does not change.
    pub kubelet: Option<KubeletDownload>,
    /// Every file that Hangar manages on the node, changed or not.
    pub files: Vec<File>,
    /// What the node is to have afterwards.
    pub inventory: Inventory,
}

/// What Hangar has put on a node, so that an upgrade can take away what is no longer wanted.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    /// The paths of the files.
    pub files: BTreeSet<String>,
    /// The systemd units whose state was set, by name.
    pub units: BTreeMap<String, UnitState>,
    /// The authorized SSH keys.
    pub ssh_keys: Vec<String>,
}

impl Joining<'_> {
    /// The upgrade from `current` to what the machine would be if it were created now.
    pub fn upgrade(&self, current: &Machine) -> Upgrade {
        let template = &self.machine.spec.template;
        let (files, inventory) = self.managed_files();
        let is_new = template.version != current.spec.template.version;
        Upgrade {
            node: self.machine.node_name(),
            version: template.version,
            kubelet: template.kubelet.clone().filter(|_| is_new),
            files,
            inventory,
        }
    }
}
