//! BareMetalHost: a server, and the BMC that controls it.

mod disks;
mod hardware;
mod names;
mod status;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{disks::*, hardware::*, names::*, status::*};

const MAC_ADDRESS: &str = r"^[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}$";

/// How to reach the server, and what it should run.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "metal3.io",
    version = "v1alpha1",
    kind = "BareMetalHost",
    namespaced,
    status = "BareMetalHostStatus",
    shortname = "bmh",
    shortname = "bmhost",
    doc = "A server, and the BMC that controls it.",
    derive = "PartialEq",
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.operationalStatus",
        priority = "1"
    ),
    printcolumn(name = "State", type_ = "string", json_path = ".status.provisioning.state"),
    printcolumn(name = "Consumer", type_ = "string", json_path = ".spec.consumerRef.name"),
    printcolumn(name = "BMC", type_ = "string", json_path = ".spec.bmc.address", priority = "1"),
    printcolumn(name = "Online", type_ = "string", json_path = ".spec.online"),
    printcolumn(name = "Error", type_ = "string", json_path = ".status.errorType"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
// Manifests often name a host and leave its spec to a patch.
#[schemars(extend("default" = { "online": false }))]
pub struct BareMetalHostSpec {
    /// Whether the server should be powered on.
    pub online: bool,
    /// The server's management controller. Without one, the host is only a record.
    pub bmc: Option<Bmc>,
    /// The MAC address of the interface that it boots through.
    #[serde(rename = "bootMACAddress")]
    #[schemars(pattern(MAC_ADDRESS))]
    pub boot_mac_address: Option<String>,
    /// The firmware's way of booting. The default is `UEFI`.
    pub boot_mode: Option<BootMode>,
    /// The processor architecture as `uname -m` prints it, such as `x86_64`.
    pub architecture: Option<String>,
    /// A note for people.
    pub description: Option<String>,
    /// Who has claimed the host.
    pub consumer_ref: Option<Consumer>,
    /// The image to write to the root disk. Removing it frees the host.
    pub image: Option<Image>,
    /// Which disk is the root disk.
    pub root_device_hints: Option<DiskHints>,
    /// A Secret with the user data for the image's first boot.
    pub user_data: Option<NamespacedRef>,
    /// A Secret with the image's network configuration.
    pub network_data: Option<NamespacedRef>,
    /// A Secret with the image's metadata.
    pub meta_data: Option<NamespacedRef>,
    /// A Secret with the network configuration for the time before there is an image.
    pub preprovisioning_network_data_name: Option<String>,
    /// Whether partition tables are wiped between users.
    #[serde(default)]
    pub automated_cleaning_mode: CleaningMode,
    /// `agent` boots the server to list its hardware, and `fast` only asks the BMC.
    pub inspection_mode: Option<InspectionMode>,
    /// Whether something else installed the system, so that only power is managed.
    pub externally_provisioned: Option<bool>,
    /// Whether the server must be restarted where it would otherwise be powered off.
    pub disable_power_off: Option<bool>,
    /// A way to install other than writing an image.
    pub custom_deploy: Option<CustomDeploy>,
    /// Firmware settings.
    pub firmware: Option<FirmwareSettings>,
    /// RAID volumes to build.
    pub raid: Option<Raid>,
    /// How the server's interfaces are cabled.
    #[serde(default)]
    pub network_interfaces: Vec<Interface>,
    /// The older form of `rootDeviceHints` and `architecture`.
    pub hardware_profile: Option<String>,
    /// Taints for the Node that the host becomes.
    #[serde(default)]
    pub taints: Vec<HostTaint>,
}

/// The address and credentials of a server's baseboard management controller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bmc {
    /// A URL whose scheme names the protocol, such as
    /// `redfish-virtualmedia://bmc.example.com/redfish/v1/Systems/1`.
    pub address: String,
    /// A Secret beside the host, with `username` and `password`.
    pub credentials_name: String,
    /// Whether any certificate is accepted from the BMC.
    pub disable_certificate_verification: Option<bool>,
}

/// How a server's firmware boots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum BootMode {
    /// UEFI, with Secure Boot off.
    UEFI,
    /// UEFI, with Secure Boot on.
    UEFISecureBoot,
    /// BIOS boot.
    #[serde(rename = "legacy")]
    Legacy,
}

/// What is wiped from a host's disks between two uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CleaningMode {
    /// The partition tables are wiped.
    #[default]
    Metadata,
    /// No routine wipe is done.
    Disabled,
}

/// How a host's hardware is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(transform = crate::schema::plain_enum)]
pub enum InspectionMode {
    /// The host is not inspected.
    Disabled,
    /// The server boots the host agent, which reports the hardware.
    Agent,
    /// The hardware is read from the BMC, with no boot.
    Fast,
}

/// A reference to the object that has claimed a host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Consumer {
    /// The claimant's group and version.
    pub api_version: Option<String>,
    /// The claimant's kind.
    pub kind: Option<String>,
    /// The claimant's namespace.
    pub namespace: Option<String>,
    /// The claimant's name.
    pub name: Option<String>,
    /// The claimant's UID.
    pub uid: Option<String>,
    /// The claimant's version when it claimed.
    pub resource_version: Option<String>,
    /// The part of the claimant that is meant.
    pub field_path: Option<String>,
}

/// A reference to an object by name, with an optional namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct NamespacedRef {
    /// The object's name.
    pub name: Option<String>,
    /// The object's namespace. The default is the host's.
    pub namespace: Option<String>,
}

/// A disk image for a host, and how to verify it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// Where the server downloads it.
    pub url: String,
    /// Its checksum in hex, or the URL of a file of checksums.
    pub checksum: Option<String>,
    /// The checksum's algorithm. `auto` tells it from the length.
    pub checksum_type: Option<ChecksumType>,
    /// Its format. A `live-iso` is booted, not written.
    pub format: Option<ImageFormat>,
    /// A pull secret beside the host, for an `oci://` URL.
    pub oci_auth_secret_name: Option<String>,
}

/// The hash algorithm of an image's checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(transform = crate::schema::plain_enum)]
pub enum ChecksumType {
    /// MD5: 32 hex digits.
    Md5,
    /// SHA-256: 64 hex digits.
    Sha256,
    /// SHA-512: 128 hex digits.
    Sha512,
    /// Whichever of the others has the checksum's length.
    Auto,
}

/// The file format of a host's image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(transform = crate::schema::plain_enum)]
pub enum ImageFormat {
    /// A byte-for-byte copy of a disk.
    Raw,
    /// QEMU's copy-on-write format.
    Qcow2,
    /// VirtualBox's disk format.
    Vdi,
    /// VMware's disk format.
    Vmdk,
    /// An ISO that is booted as virtual media, and not written to a disk.
    LiveIso,
}

/// An installer to run in place of writing an image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CustomDeploy {
    /// The installer's name.
    pub method: String,
}

/// BIOS settings to make on a server. A setting that is absent is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FirmwareSettings {
    /// Whether each core runs several threads.
    pub simultaneous_multithreading_enabled: Option<bool>,
    /// Whether devices may offer virtual functions.
    pub sriov_enabled: Option<bool>,
    /// Whether the processors can run VMs.
    pub virtualization_enabled: Option<bool>,
}

/// One of a server's network interfaces, and the switch port that it is cabled to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    /// The interface, by name.
    #[schemars(pattern(r"^[a-zA-Z0-9._-]+$"))]
    pub name: Option<String>,
    /// The interface, by MAC address.
    #[schemars(pattern(MAC_ADDRESS))]
    pub mac_address: Option<String>,
    /// The HostNetworkAttachment that configures its switch port.
    pub host_network_attachment: Option<NamespacedRef>,
    /// Where it is plugged in.
    pub switch_port: Option<SwitchPort>,
}

/// A port of a network switch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SwitchPort {
    /// The switch's MAC address.
    #[serde(rename = "switchID")]
    #[schemars(pattern(MAC_ADDRESS))]
    pub switch_id: String,
    /// The port, as the switch names it.
    #[serde(rename = "portID")]
    pub port_id: String,
}

/// A taint for the Node that a host becomes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostTaint {
    /// A name with an optional DNS prefix, as for a label.
    pub key: String,
    /// A value, as for a label.
    pub value: Option<String>,
    /// What happens to pods that do not tolerate it.
    pub effect: String,
    /// When it was put on, as an RFC 3339 time.
    pub time_added: Option<String>,
}
