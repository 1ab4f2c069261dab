//! KubeVirt.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MIN_DISK_GIB, MIN_MEMORY_MIB};
use crate::{
    common::Opaque,
    schema::{at_least, immutable, quantity},
};

/// A cluster's settings for workers that are KubeVirt VMs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// Another cluster to run the VMs on. Without one, they run beside the control plane.
    pub credentials: Option<Credentials>,
    /// Whether the management cluster's router passes TLS for `*.apps.<name>.<baseDomain>` to the
    /// Service in the cluster that has the label `hangar.dev/ingress`.
    #[schemars(transform = immutable)]
    pub base_domain_passthrough: Option<bool>,
    /// How many of the cluster's Services get a load balancer, where that is fewer than the
    /// installation allows. 0 leaves them all to a load balancer of your own.
    #[schemars(range(min = 0))]
    pub max_load_balancers: Option<i32>,
    /// A suffix for the names of resources on the infrastructure cluster.
    #[serde(rename = "generateID")]
    #[schemars(length(max = 11), transform = immutable)]
    pub generate_id: Option<String>,
    /// Settings of KubeVirt's CSI driver. Stored, not acted on.
    #[schemars(transform = immutable)]
    pub storage_driver: Option<Opaque>,
}

/// Access to an external infrastructure cluster that runs the VMs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// The infrastructure cluster's kubeconfig.
    #[schemars(transform = immutable)]
    pub infra_kube_config_secret: Option<SecretKey>,
    /// The namespace there that holds the VMs.
    #[schemars(length(max = 255), transform = immutable)]
    pub infra_namespace: String,
}

/// One key of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// A Secret in the cluster's namespace.
    #[schemars(length(max = 255))]
    pub name: String,
    /// The key in it.
    #[schemars(length(max = 255))]
    pub key: String,
}

/// A pool's settings for KubeVirt VMs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    /// Each VM's processors and memory.
    pub compute: Compute,
    /// Each VM's disk.
    pub root_volume: RootVolume,
    /// Whether the VMs are on the infrastructure cluster's pod network.
    pub attach_default_network: bool,
    /// Further networks, through Multus.
    #[schemars(length(max = 20))]
    pub additional_networks: Vec<Network>,
    /// Whether each interface gets a queue per processor.
    pub network_interface_multiqueue: Multiqueue,
    /// Labels that infrastructure nodes must have to run the VMs.
    pub node_selector: BTreeMap<String, String>,
    /// Devices of the host to pass to each VM.
    #[schemars(length(max = 10))]
    pub host_devices: Vec<HostDevice>,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            compute: Compute::default(),
            root_volume: RootVolume::default(),
            attach_default_network: true,
            additional_networks: Vec::new(),
            network_interface_multiqueue: Multiqueue::Enable,
            node_selector: BTreeMap::new(),
            host_devices: Vec::new(),
        }
    }
}

/// The processors and memory of a VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Compute {
    /// Processor cores.
    #[schemars(range(min = 1))]
    pub cores: i32,
    /// Memory, as the guest sees it.
    #[schemars(transform = quantity, transform = at_least(MIN_MEMORY_MIB, "to boot"))]
    pub memory: Quantity,
    /// `Guaranteed` reserves all of both on the host.
    pub qos_class: QosClass,
}

impl Default for Compute {
    fn default() -> Self {
        Self { cores: 2, memory: Quantity("8Gi".into()), qos_class: QosClass::Burstable }
    }
}

/// The quality of service class of a VM's pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QosClass {
    /// The VM's processors and memory may be overcommitted.
    Burstable,
    /// The VM's processors and memory are reserved in full.
    Guaranteed,
}

/// The disk that a VM boots from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RootVolume {
    /// `Persistent`.
    #[serde(rename = "type")]
    pub kind: RootVolumeType,
    /// Each VM's PVC.
    pub persistent: PersistentVolume,
    /// The node image. Without one, the release's.
    pub disk_image: Option<DiskImage>,
    /// Whether the image is imported once and cloned.
    pub cache_strategy: Option<CacheStrategy>,
}

/// The kind of storage behind a VM's root disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RootVolumeType {
    /// A PVC for each VM.
    #[default]
    Persistent,
}

/// The PVC behind a VM's root disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolume {
    /// The volume's size.
    #[schemars(transform = quantity, transform = at_least(MIN_DISK_GIB * 1024, "to boot"))]
    pub size: Quantity,
    /// The volume's StorageClass. Without one, the infrastructure cluster's default.
    #[schemars(length(max = 255))]
    pub storage_class: Option<String>,
    /// Without any, those of the class's storage profile.
    #[schemars(length(max = 10))]
    pub access_modes: Vec<AccessMode>,
    /// Without one, that of the class's storage profile.
    pub volume_mode: Option<VolumeMode>,
}

impl Default for PersistentVolume {
    fn default() -> Self {
        Self {
            size: Quantity("32Gi".into()),
            storage_class: None,
            access_modes: Vec::new(),
            volume_mode: None,
        }
    }
}

/// An access mode of a VM's PVC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AccessMode {
    /// One node may mount it for writing.
    ReadWriteOnce,
    /// Several nodes may mount it for writing, as live migration needs.
    ReadWriteMany,
    /// It may be mounted only for reading.
    ReadOnly,
    /// One pod may mount it for writing.
    ReadWriteOncePod,
}

/// How a PVC is presented to a VM's pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum VolumeMode {
    /// As a file system that holds the disk as a file.
    Filesystem,
    /// As a raw block device.
    Block,
}

/// The node image that a VM's root disk is filled from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskImage {
    /// A container disk. If it reads Ignition and no Release lists it, annotate the pool with
    /// `hangar.dev/user-data-format: Ignition`.
    #[schemars(length(max = 2048))]
    pub container_disk_image: Option<String>,
}

/// Whether a node image is cached on the infrastructure cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CacheStrategy {
    /// `None` or `PVC`.
    #[serde(rename = "type")]
    pub kind: CacheType,
}

/// Where a node image is cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CacheType {
    /// Nowhere: each VM imports the image.
    #[default]
    None,
    /// In a PVC, which each VM's disk is cloned from.
    PVC,
}

/// A Multus network that each VM is attached to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// A NetworkAttachmentDefinition, as `namespace/name`.
    #[schemars(length(max = 255))]
    pub name: String,
}

/// Whether a VM's network interfaces use virtio multiqueue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Multiqueue {
    /// One queue for each processor.
    Enable,
    /// A single queue.
    Disable,
}

/// A device of the infrastructure node, such as a GPU, to pass to each VM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostDevice {
    /// The device's resource name, as KubeVirt's permitted host devices list it.
    #[schemars(length(max = 255))]
    pub device_name: String,
    /// How many of it.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub count: i32,
}

fn one() -> i32 {
    1
}
