//! Nutanix, through Prism Central.

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use super::{
    MIN_DISK_GIB, MIN_MEMORY_MIB,
    vips::{LoadBalancer, Vips},
};
use crate::{
    common::LocalRef,
    schema::{rule, rule_for_edits},
};

/// A cluster's settings for workers on Nutanix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// The Prism Central that manages the VMs.
    pub prism_central: PrismCentral,
    /// The places where VMs can run.
    #[schemars(length(min = 1, max = 32))]
    pub failure_domains: Vec<FailureDomain>,
    /// The virtual IPs of the API and of ingress.
    #[serde(flatten)]
    pub vips: Vips,
    /// Who serves the VIPs.
    pub load_balancer: Option<LoadBalancer>,
}

/// The address and credentials of a Prism Central.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrismCentral {
    /// Its name or address.
    #[schemars(length(min = 1, max = 253), pattern(r"^[-a-zA-Z0-9.:]+$"))]
    pub address: String,
    /// Its HTTPS port.
    #[serde(default = "prism_port")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// A Secret whose `credentials` holds a password or an API key, as Nutanix's tools write it.
    pub credentials_secret: LocalRef,
    /// A ConfigMap whose `ca-bundle.crt` verifies it. Without one, the system's roots.
    pub trust_bundle: Option<LocalRef>,
}

fn prism_port() -> i32 {
    9440
}

/// A Prism Element cluster, with the subnets and storage that VMs use there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomain {
    /// What pools call it, and the zone of its Nodes.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The Prism Element cluster.
    pub prism_element: Identifier,
    /// Each VM gets an interface on each of these.
    #[schemars(length(min = 1, max = 32))]
    pub subnets: Vec<Identifier>,
    /// Where data disks are stored. Without one, the Prism Element's default.
    pub storage_container: Option<Identifier>,
}

/// Something in Prism Central.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule("has(self.name) != has(self.uuid)", "set either name or uuid"))]
pub struct Identifier {
    /// Its name, which must be unique.
    #[schemars(length(min = 1, max = 256))]
    pub name: Option<String>,
    /// Its UUID.
    #[schemars(pattern(r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"))]
    pub uuid: Option<String>,
}

/// A pool's settings for Nutanix VMs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// The node image. Without one, the release's.
    pub image: Option<Image>,
    /// Processor sockets.
    #[schemars(range(min = 1))]
    pub sockets: i32,
    /// Cores in each socket. The default is 1.
    #[schemars(range(min = 1))]
    pub cores_per_socket: Option<i32>,
    /// Memory in MiB.
    #[serde(rename = "memoryMiB")]
    #[schemars(range(min = 1), transform = enough_memory)]
    pub memory_mib: i32,
    /// The disk that the image is copied to.
    #[schemars(transform = enough_disk)]
    pub os_disk: Disk,
    /// Further, empty disks.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub data_disks: Vec<Disk>,
    /// The VMs' firmware. The default is `Legacy`.
    pub boot_type: Option<BootType>,
    /// The project that the VMs belong to.
    pub project: Option<Identifier>,
    /// Categories for the VMs, which must exist.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub categories: Vec<Category>,
    /// The names of the GPUs to give each VM.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub gpus: Vec<String>,
    /// The cluster's failure domains to spread over. Without any, all of them.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub failure_domains: Vec<String>,
}

fn enough_memory(schema: &mut Schema) {
    let remedy =
        format!("is too small to boot: write at least {MIN_MEMORY_MIB}, or 16384 for 16 GiB");
    rule_for_edits(&format!("self >= {MIN_MEMORY_MIB}"), &remedy)(schema);
}

fn enough_disk(schema: &mut Schema) {
    let remedy = format!("is too small to boot: set diskSizeGiB to at least {MIN_DISK_GIB}");
    rule_for_edits(&format!("self.diskSizeGiB >= {MIN_DISK_GIB}"), &remedy)(schema);
}

/// A node image: one that Prism Central has, or one for it to download.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(
    transform = rule(
        "[has(self.name), has(self.uuid), has(self.url)].exists_one(given, given)",
        "set one of name, uuid and url",
    ),
    transform = rule("has(self.url) == has(self.sha256)", "url and sha256 go together"),
)]
pub struct Image {
    /// The name of an image in Prism Central.
    pub name: Option<String>,
    /// The UUID of an image in Prism Central.
    pub uuid: Option<String>,
    /// Where Prism Central downloads the image, once.
    #[schemars(pattern(r"^https?://\S+$"))]
    pub url: Option<String>,
    /// The download's SHA-256, in hex.
    #[schemars(pattern(r"^[0-9a-f]{64}$"))]
    pub sha256: Option<String>,
}

/// A virtual disk of each VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Disk {
    /// The size in GiB.
    #[serde(rename = "diskSizeGiB")]
    #[schemars(range(min = 1))]
    pub size_gib: i32,
}

/// The firmware that a VM boots with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum BootType {
    /// BIOS boot.
    Legacy,
    /// UEFI, with Secure Boot off.
    UEFI,
    /// UEFI, with Secure Boot on.
    SecureBoot,
}

/// A Prism Central category to put on each VM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Category {
    /// The category's key.
    #[schemars(length(min = 1, max = 64))]
    pub key: String,
    /// The category's value.
    #[schemars(length(min = 1, max = 64))]
    pub value: String,
}
