//! VMs as Prism Central reports them, and the names by which Hangar finds its own.
//!
//! v4.0 filters VMs by name but not by category or description, so a name begins with the
//! cluster's mark and the machine's key.

use std::{net::IpAddr, time::Duration};

use hangar_cloud::{Addresses, Error, Instance, State, Topology};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    Cluster,
    prism::{
        Reference, Versioned,
        operation::{GET_VM, LIST_VMS},
        quoted,
    },
    task::since,
};

const SCHEME: &str = "nutanix://";
const MAX_NAME: usize = 80;
const BEFORE_NODE: &str = "The Node ";
const BEFORE_ZONE: &str = ", in the failure domain ";
/// A VM is created powered off, so it counts as stuck only if it is still off after this long.
const POWER_ON_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Vm {
    pub(crate) ext_id: String,
    name: String,
    description: Option<String>,
    create_time: Option<Timestamp>,
    power_state: Option<String>,
    num_sockets: Option<u32>,
    num_cores_per_socket: Option<u32>,
    memory_size_bytes: Option<u64>,
    #[serde(default)]
    pub(crate) categories: Vec<Reference>,
    #[serde(default)]
    nics: Vec<Nic>,
    #[serde(default)]
    disks: Vec<Disk>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Nic {
    network_info: NetworkInfo,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkInfo {
    ipv4_config: Assigned,
    ipv4_info: Learned,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Assigned {
    ip_address: Option<Address>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Learned {
    learned_ip_addresses: Vec<Address>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Address {
    value: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Disk {
    backing_info: Backing,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Backing {
    volume_group_ext_id: Option<String>,
}

impl Cluster {
    /// The cluster's VMs, or those of one machine.
    pub(crate) async fn vms(&self, key: Option<&str>) -> Result<Vec<Vm>, Error> {
        let prefix = prefix(&self.mark, key);
        let mut call = LIST_VMS.filtered(format!("startswith(name, {})", quoted(&prefix)));
        call.query.push(("$orderby", "name".into()));
        let mut vms: Vec<Vm> = self.prism.list(call).await?;
        vms.retain(|vm| vm.name.starts_with(&prefix));
        self.retain_owned(vms).await
    }

    pub(crate) async fn vm(&self, id: &str) -> Result<Option<Versioned<Vm>>, Error> {
        self.prism.get(GET_VM.on(id)).await
    }
}

impl Vm {
    pub(crate) fn is_on(&self) -> bool {
        self.power_state.as_deref() == Some("ON")
    }

    pub(crate) fn provider_id(&self) -> String {
        format!("{SCHEME}{}", self.ext_id.to_lowercase())
    }

    /// Any one of the volume groups that a storage driver has attached.
    pub(crate) fn volume_group(&self) -> Option<&str> {
        self.disks.iter().find_map(|disk| disk.backing_info.volume_group_ext_id.as_deref())
    }

    pub(crate) fn instance(&self, mark: &str, region: &str, now: Timestamp) -> Option<Instance> {
        let (key, _) = self.name.strip_prefix(&prefix(mark, None))?.split_once('-')?;
        let zone = self.description.as_deref().and_then(|text| text.split_once(BEFORE_ZONE));
        let cores =
            self.num_sockets.map(|n| n.saturating_mul(self.num_cores_per_socket.unwrap_or(1)));
        let size = cores.zip(self.memory_size_bytes);
        Some(Instance {
            key: key.into(),
            machine_name: self.description.as_deref().and_then(node_in).map(Into::into),
            provider_id: self.provider_id(),
            state: self.state(now),
            addresses: Addresses::Reported(self.nics.iter().flat_map(Nic::addresses).collect()),
            topology: Topology {
                region: Some(region.into()),
                zone: zone
                    .and_then(|(_, rest)| rest.split(['.', ' ', '\n']).next())
                    .map(Into::into),
                instance_type: size.map(|(cores, bytes)| instance_type(cores, bytes >> 20)),
            },
        })
    }

    fn state(&self, now: Timestamp) -> State {
        let is_new = self.create_time.is_none_or(|made| since(made, now) < POWER_ON_TIMEOUT);
        match self.power_state.as_deref() {
            Some("ON") => State::Running,
            Some("OFF") if is_new => State::Changing("powered off".into()),
            Some(state @ ("OFF" | "PAUSED")) => State::Stuck(format!(
                "the VM is {state}: power it on in Prism Central, or delete the Machine"
            )),
            other => State::Changing(other.unwrap_or("in no known state").into()),
        }
    }
}

impl Nic {
    /// Learned addresses come from the VM's own packets, so they count only where none is assigned.
    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let NetworkInfo { ipv4_config, ipv4_info } = &self.network_info;
        let addresses = match ipv4_config.ip_address.as_slice() {
            [] => &ipv4_info.learned_ip_addresses,
            assigned => assigned,
        };
        addresses.iter().filter_map(|address| address.value.parse().ok())
    }
}

fn prefix(mark: &str, key: Option<&str>) -> String {
    key.map_or(format!("hangar-{mark}-"), |key| format!("hangar-{mark}-{key}-"))
}

/// It ends with as much of the Node's name as fits, since that is where Nodes differ.
pub(crate) fn name(mark: &str, key: &str, node: &str) -> String {
    let prefix = prefix(mark, Some(key));
    let excess = (prefix.len() + node.len()).saturating_sub(MAX_NAME);
    prefix.chars().chain(node.chars().skip(excess)).collect()
}

/// Failure domains may share a Prism Element, so only this says which one a VM was put in.
pub(crate) fn description(node: &str, cluster: &impl std::fmt::Display, zone: &str) -> String {
    format!("{BEFORE_NODE}{node} of the hosted cluster {cluster}{BEFORE_ZONE}{zone}.")
}

/// The VM's own name may hold only the end of its Node's.
fn node_in(description: &str) -> Option<&str> {
    let (_, rest) = description.split_once(BEFORE_NODE)?;
    rest.split(' ').next()
}

pub(crate) fn instance_type(cores: u32, memory_mib: u64) -> String {
    format!("ahv-{cores}cpu-{memory_mib}mib")
}

pub(crate) fn id_in(provider_id: &str) -> Result<&str, Error> {
    let id = provider_id.strip_prefix(SCHEME).filter(|id| is_uuid(id));
    id.ok_or_else(|| Error::invalid(format!("the provider ID {provider_id:?} names no Nutanix VM")))
}

/// Whether `text` has the form of a UUID, in either case.
pub fn is_uuid(text: &str) -> bool {
    let is_hex = text.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    is_hex && text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn instance(mut vm: Value, now: &str) -> Instance {
        vm["extId"] = json!("AB-12");
        vm["name"] = json!(name("mark", "key", "workers-x7k2p"));
        vm["createTime"] = json!("2026-01-01T10:00:00.123456Z");
        let vm: Vm = serde_json::from_value(vm).unwrap();
        vm.instance("mark", "pc", now.parse().unwrap()).unwrap()
    }

    #[test]
    fn a_vm_that_is_off_is_stuck_only_once_it_has_had_time_to_start() {
        let state = |now| instance(json!({ "powerState": "OFF" }), now).state;
        assert!(matches!(state("2026-01-01T10:09:00Z"), State::Changing(_)));
        assert!(matches!(state("2026-01-01T10:11:00Z"), State::Stuck(_)));
    }

    #[test]
    fn an_assigned_address_displaces_learned_ones_and_notes_may_follow_the_zone() {
        let nic = |assigned: Value, learned: &str| {
            let learned = json!({ "learnedIpAddresses": [{ "value": learned }] });
            json!({ "networkInfo": { "ipv4Config": assigned, "ipv4Info": learned } })
        };
        let managed = nic(json!({ "ipAddress": { "value": "10.0.0.5" } }), "10.0.0.66");
        let vm = json!({
            "nics": [managed, nic(json!({}), "10.1.0.7"), {}],
            "description": description("n", &"a/b", "rack-1") + " Ask Ann first.",
        });
        let found = instance(vm, "2026-01-01T10:00:00Z");
        let expected = ["10.0.0.5", "10.1.0.7"].map(|address| address.parse().unwrap());
        assert_eq!(found.addresses, Addresses::Reported(expected.into()));
        assert_eq!((&*found.key, &*found.provider_id), ("key", "nutanix://ab-12"));
        assert_eq!(found.topology.zone.as_deref(), Some("rack-1"));
    }

    #[test]
    fn a_long_name_keeps_the_nodes_own_end() {
        let name = name(&"m".repeat(20), &"k".repeat(20), &format!("{}-x7k2p", "w".repeat(46)));
        assert!(name.len() == MAX_NAME && name.ends_with("ww-x7k2p"), "{name}");
    }

    #[test]
    fn a_corrupt_vm_does_no_harm() {
        let sample = json!({
            "extId": "a", "name": name("mark", "key", "n"), "description": description("n", &"a/b", "z"),
            "createTime": "2026-01-01T10:00:00Z", "powerState": "OFF", "memorySizeBytes": 1,
            "numSockets": 2, "numCoresPerSocket": 2, "disks": [{ "backingInfo": {} }],
            "nics": [{ "networkInfo": { "ipv4Config": { "ipAddress": { "value": "10.0.0.5" } } } }],
        });
        hangar_generators::json(&sample, 1 << 20, |vm| {
            serde_json::from_value(vm)
                .is_ok_and(|vm: Vm| vm.instance("mark", "pc", Timestamp::UNIX_EPOCH).is_some())
        });
    }
}
