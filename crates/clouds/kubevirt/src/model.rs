//! The fields that Hangar reads of a VM and its instance. A poll skips the rest without building it.

use std::collections::BTreeMap;

use kube::api::DynamicObject;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

pub(crate) type VmObject = PartialObject<VmSpec, VmStatus>;
pub(crate) type VmiObject = PartialObject<VmiSpec, VmiStatus>;

#[derive(Deserialize)]
pub(crate) struct PartialObject<Spec, Status> {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Option<Spec>,
    pub(crate) status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: Option<String>,
    pub(crate) labels: Option<Marks>,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(crate) struct Marks {
    #[serde(rename = "hangar.dev/mark")]
    pub(crate) mark: Option<String>,
    #[serde(rename = "hangar.dev/machine-key")]
    pub(crate) key: Option<String>,
}

#[derive(Default, Deserialize)]
pub(crate) struct VmSpec {
    template: Option<Template>,
}

#[derive(Deserialize)]
struct Template {
    spec: Option<Hardware>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Hardware {
    pub(crate) node_selector: Option<BTreeMap<String, String>>,
    pub(crate) domain: Option<Domain>,
}

#[derive(Deserialize)]
pub(crate) struct Domain {
    pub(crate) cpu: Option<Cpu>,
    pub(crate) memory: Option<Memory>,
    pub(crate) devices: Option<Devices>,
}

#[derive(Deserialize)]
pub(crate) struct Cpu {
    pub(crate) cores: Option<u32>,
}

#[derive(Deserialize)]
pub(crate) struct Memory {
    /// A quantity, which may be written as a number.
    pub(crate) guest: Option<serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Devices {
    pub(crate) host_devices: Option<Vec<HostDevice>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HostDevice {
    pub(crate) device_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VmStatus {
    pub(crate) printable_status: Option<String>,
    pub(crate) conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) status: String,
    pub(crate) message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VmiSpec {
    pub(crate) eviction_strategy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VmiStatus {
    pub(crate) phase: Option<String>,
    pub(crate) node_name: Option<String>,
    pub(crate) evacuation_node_name: Option<String>,
    pub(crate) interfaces: Option<Vec<Interface>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Interface {
    pub(crate) name: Option<String>,
    pub(crate) ip_address: Option<String>,
    pub(crate) ip_addresses: Option<Vec<String>>,
}

impl<Spec: DeserializeOwned, Status: DeserializeOwned> PartialObject<Spec, Status> {
    pub(crate) fn of(object: &DynamicObject) -> Option<Self> {
        serde_json::from_value(json!(object)).ok()
    }
}

impl VmSpec {
    pub(crate) fn hardware(self) -> Hardware {
        self.template.and_then(|template| template.spec).unwrap_or_default()
    }
}
