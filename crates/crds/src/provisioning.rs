//! Provisioning: whether and how a hub provisions bare metal.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{conditions::Condition, schema::keyed_by};

/// The name of the only Provisioning.
pub const NAME: &str = "provisioning-configuration";
/// While a Provisioning has this annotation, what was deployed for it is left as it is.
pub const PAUSED: &str = "provisioning.metal3.io/paused";

/// Which hosts the hub manages, and how they reach it.
#[derive(
    CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema,
)]
#[kube(
    group = "metal3.io",
    version = "v1alpha1",
    kind = "Provisioning",
    status = "ProvisioningStatus",
    doc = "Turns on the provisioning of BareMetalHosts. There is one, named \
           provisioning-configuration.",
    derive = "PartialEq",
    printcolumn(name = "Network", type_ = "string", json_path = ".spec.provisioningNetwork"),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Available")].status"#
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Available")].message"#
    )
)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("default" = {}))]
pub struct ProvisioningSpec {
    /// Who runs the network that hosts boot from. `Disabled` means virtual media only. The default
    /// is `Managed`, which only a bare metal hub admits.
    pub provisioning_network: Option<NetworkMode>,
    /// Whether hosts in every namespace are managed, and not only those in Hangar's own and in
    /// `openshift-machine-api`.
    pub watch_all_namespaces: Option<bool>,
    /// The addresses at which BMCs and hosts reach the hub. Without any, it gets a load balancer.
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    /// Whether BMCs download boot media over plain HTTP, as some must.
    #[serde(rename = "disableVirtualMediaTLS")]
    pub disable_virtual_media_tls: Option<bool>,
    /// Whether boot media is served outside the provisioning network. It always is.
    pub virtual_media_via_external_network: Option<bool>,
    /// The hub's interface on the provisioning network.
    pub provisioning_interface: Option<String>,
    /// That interface on each node, by MAC address.
    pub provisioning_mac_addresses: Vec<String>,
    /// The hub's address on the provisioning network.
    #[serde(rename = "provisioningIP")]
    pub provisioning_ip: Option<String>,
    /// The provisioning network's addresses.
    #[serde(rename = "provisioningNetworkCIDR")]
    pub provisioning_network_cidr: Option<String>,
    /// The first and last address that DHCP hands out, with a comma between.
    #[serde(rename = "provisioningDHCPRange")]
    pub provisioning_dhcp_range: Option<String>,
    /// The router that DHCP names.
    pub provisioning_network_gateway: Option<String>,
    /// Whether DHCP names a DNS server.
    #[serde(rename = "provisioningDNS")]
    pub provisioning_dns: Option<bool>,
    /// The older form of `provisioningNetwork: Unmanaged`.
    #[serde(rename = "provisioningDHCPExternal")]
    pub provisioning_dhcp_external: Option<bool>,
    /// More time servers for hosts that are being provisioned.
    #[serde(rename = "additionalNTPServers")]
    pub additional_ntp_servers: Vec<String>,
    /// An operating system image for the hub to cache.
    #[serde(rename = "provisioningOSDownloadURL")]
    pub provisioning_os_download_url: Option<String>,
    /// A live system to boot in place of the hub's own.
    #[serde(rename = "preProvisioningOSDownloadURLs")]
    pub pre_provisioning_os_download_urls: Option<LiveSystem>,
    /// Where that system's ISO comes from.
    #[schemars(extend("enum" = ["local", "http"]))]
    pub boot_iso_source: Option<String>,
    /// Metrics from the BMCs' sensors.
    pub prometheus_exporter: Option<SensorExporter>,
    /// Settings for developers of Ironic.
    pub unsupported_config_overrides: Option<Overrides>,
}

impl ProvisioningSpec {
    /// The mode, with its default.
    pub fn network_mode(&self) -> NetworkMode {
        match (self.provisioning_network, self.provisioning_dhcp_external) {
            (Some(mode), _) => mode,
            (None, Some(true)) => NetworkMode::Unmanaged,
            (None, _) => NetworkMode::Managed,
        }
    }
}

/// Who runs the provisioning network, from which hosts boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum NetworkMode {
    /// The hub runs it, including its DHCP.
    Managed,
    /// The network exists, and the site runs its DHCP.
    Unmanaged,
    /// There is no such network, and hosts boot from virtual media.
    Disabled,
}

/// The download URLs of a live system for hosts to boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LiveSystem {
    /// Its ISO.
    #[serde(rename = "isoURL")]
    pub iso_url: Option<String>,
    /// Its kernel.
    #[serde(rename = "kernelURL")]
    pub kernel_url: Option<String>,
    /// Its initramfs.
    #[serde(rename = "initramfsURL")]
    pub initramfs_url: Option<String>,
    /// Its root file system.
    #[serde(rename = "rootfsURL")]
    pub rootfs_url: Option<String>,
}

/// Settings for exporting the BMCs' sensor readings to Prometheus.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SensorExporter {
    /// Whether sensors are read.
    pub enabled: bool,
    /// The seconds between readings.
    #[schemars(range(min = 60), extend("default" = 60))]
    pub sensor_collection_interval: Option<i64>,
    /// Whether the usual alerts are left out.
    pub disable_default_prometheus_rules: Option<bool>,
}

/// OpenShift's unsupported settings for Ironic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overrides {
    /// The image of Ironic's agent.
    pub ironic_agent_image: Option<String>,
}

/// How far the host controller is deployed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisioningStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
    /// The version of Hangar that reports this.
    pub version: Option<String>,
    /// How many host controllers are ready.
    pub ready_replicas: Option<i32>,
    /// OpenShift's number for the newest rollout. Hangar does not set it.
    pub latest_available_revision: Option<i32>,
    /// OpenShift's list of the workloads that it applied. Hangar does not set it.
    pub generations: Vec<AppliedWorkload>,
    /// Aspects of the deployment's state.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
}

/// A workload that OpenShift's operator applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppliedWorkload {
    /// Its API group.
    pub group: String,
    /// Its kind, in the plural.
    pub resource: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its generation when it was applied.
    pub last_generation: Option<i64>,
    /// A digest of what it reads.
    pub hash: Option<String>,
}
