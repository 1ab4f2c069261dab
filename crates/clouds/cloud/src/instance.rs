//! Machines as their platform sees them.

use std::{collections::BTreeMap, net::IpAddr};

use hangar_crds::names::label;

/// The VM or server behind a Machine, as its platform lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The key of its `Machine`.
    pub key: String,
    /// The name of that Machine and of its Node, where the platform keeps it.
    pub machine_name: Option<String>,
    /// What the Node gets as its `spec.providerID`. It is unique within the cloud account.
    pub provider_id: String,
    /// Whether it is running, and if not, why.
    pub state: State,
    /// Its IP addresses, according to the platform.
    pub addresses: Addresses,
    /// Where it runs, and its size.
    pub topology: Topology,
}

/// The state of an instance. Each string describes it in the platform's own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// On its way up or down, or in a state that Hangar does not know.
    Changing(String),
    /// Its disks are being erased for it, which may take days, and which the platform times itself.
    Erasing(String),
    /// It is powered on. This says nothing of its Node.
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
    /// The addresses that the platform assigned. The list is empty until the platform knows them.
    Reported(Vec<IpAddr>),
    /// The platform may never know, so the first that the kubelet claims are pinned.
    Unknown,
}

/// The values of a Node's topology labels. Each is None where the platform has no such thing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// For `topology.kubernetes.io/region`.
    pub region: Option<String>,
    /// For `topology.kubernetes.io/zone`.
    pub zone: Option<String>,
    /// For `node.kubernetes.io/instance-type`.
    pub instance_type: Option<String>,
}

/// The size and placement of a pool's machines, known before any of them exists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineCapacity {
    /// The resources of each machine.
    pub shape: Shape,
    /// Each new machine is given one. Without any, the platform places it.
    pub failure_domains: Vec<FailureDomain>,
    /// What their Nodes will have in common.
    pub topology: Topology,
}

/// The resources of one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The number of virtual CPUs.
    pub cores: u32,
    /// The memory in MiB, before the kubelet reserves any.
    pub memory_mib: u64,
    /// Extended resources, such as `nvidia.com/gpu`.
    pub devices: BTreeMap<String, u32>,
}

/// A place that a pool spreads its machines over, such as a subnet or a host group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailureDomain {
    /// What [`crate::Cloud::create`] finds in the Machine's `failureDomain`.
    pub name: String,
    /// The zone of the instances there.
    pub zone: String,
}

impl Topology {
    /// The topology labels for a Node, with each value made legal. Unknown ones are left out.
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

/// Turns a platform's name, which may hold any character, into a legal label value.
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
