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
/// The verdict of an upgrade that worked. Any other is the cause of its failure.
pub const UPGRADED: &str = "upgraded";

#[derive(Serialize, Deserialize)]
pub struct Upgrade {
    pub node: String,
    pub version: Version,
    /// None if the version stays.
    pub kubelet: Option<KubeletDownload>,
    pub files: Vec<File>,
    pub inventory: Inventory,
}

/// What Hangar has put on a node, so that an upgrade can take away what is no longer wanted.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    pub files: BTreeSet<String>,
    pub units: BTreeMap<String, UnitState>,
    pub ssh_keys: Vec<String>,
}

impl Joining<'_> {
    /// Takes a node from what it is as `current` to what it would be if it were made now.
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
