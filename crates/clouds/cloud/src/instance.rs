//! Machines as their platform sees them.

use std::{collections::BTreeMap, net::IpAddr};

use hangar_crds::names::label;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The key of its `Machine`.
    pub key: String,
    /// The name of that Machine and of its Node, where the platform keeps it.
    pub machine_name: Option<String>,
    pub provider_id: String,
    pub state: State,
    pub addresses: Addresses,
    pub topology: Topology,
}

/// Each text is the platform's own word for what is happening.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// On its way up or down, or in a state that Hangar does not know.
    Changing(String),
    /// Its disks are being erased for it, which may take days, and which the platform times itself.
    Erasing(String),
    Running,
    /// Running, but its host must be emptied: it waits for a drain and [`crate::Cloud::restart`].
    Evicting,
    /// Its owner wants it back, so its Machine is to be drained and deleted.
    Withdrawn,
    /// It will not run until someone acts.
    Stuck(String),
}

/// The only addresses that a machine's kubelet gets a certificate for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Addresses {
    /// Empty until the platform knows.
    Reported(Vec<IpAddr>),
    /// The platform may never know, so the first that the kubelet claims are pinned.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub region: Option<String>,
    pub zone: Option<String>,
    pub instance_type: Option<String>,
}

/// What a pool's machines will be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineCapacity {
    pub shape: Shape,
    /// Each new machine is given one. Without any, the platform places it.
    pub failure_domains: Vec<FailureDomain>,
    /// What their Nodes will have in common.
    pub topology: Topology,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub cores: u32,
    pub memory_mib: u64,
    /// Extended resources, such as `nvidia.com/gpu`.
    pub devices: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailureDomain {
    /// What [`crate::Cloud::create`] finds in the Machine's `failureDomain`.
    pub name: String,
    /// The zone of the instances there.
    pub zone: String,
}

impl Topology {
    pub fn node_labels(&self) -> BTreeMap<String, String> {
        let known = [
            (label::REGION, &self.region),
            (label::ZONE, &self.zone),
            (label::INSTANCE_TYPE, &self.instance_type),
        ];
        let label = |(key, name): (&str, &Option<String>)| {
            Some((key.to_owned(), label_value(name.as_deref()?)?))
        };
        known.into_iter().filter_map(label).collect()
    }
}

/// A platform's names may hold anything, and a label's value may not.
fn label_value(name: &str) -> Option<String> {
    let legal = |c: char| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' };
    let value: String = name.chars().map(legal).take(63).collect();
    let value = value.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    (!value.is_empty()).then(|| value.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_a_legal_label_value_or_none() {
        let values = ["m6a.large", "Default Group", ":host (1)", "日本"].map(label_value);
        let expected = [Some("m6a.large"), Some("Default-Group"), Some("host--1"), None];
        assert_eq!(values.each_ref().map(Option::as_deref), expected);
        assert_eq!(label_value(&"x".repeat(99)), Some("x".repeat(63)));
    }
}
