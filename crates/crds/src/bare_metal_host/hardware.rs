use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The inventory of a server, from its inspection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hardware {
    /// The name that the network gave the server.
    pub hostname: Option<String>,
    /// Who made the server.
    pub system_vendor: Option<SystemVendor>,
    /// Its firmware.
    pub firmware: Option<Firmware>,
    /// Its processors.
    pub cpu: Option<Cpu>,
    /// Its memory in MiB.
    pub ram_mebibytes: Option<i64>,
    /// Its network interfaces, once for each address.
    pub nics: Vec<Nic>,
    /// Its disks.
    pub storage: Vec<Disk>,
}

/// The make, model and serial number of a server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SystemVendor {
    /// The maker's name.
    pub manufacturer: Option<String>,
    /// The model's name.
    pub product_name: Option<String>,
    /// The server's serial number.
    pub serial_number: Option<String>,
}

/// The firmware that inspection found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Firmware {
    /// The firmware that boots the server.
    pub bios: Option<Bios>,
}

/// The server's BIOS or UEFI firmware.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bios {
    /// Who made it.
    pub vendor: Option<String>,
    /// Its version.
    pub version: Option<String>,
    /// When it was released.
    pub date: Option<String>,
}

/// All of a server's processors, taken together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cpu {
    /// Their architecture, such as `x86_64`.
    pub arch: Option<String>,
    /// Their model's name.
    pub model: Option<String>,
    /// How many threads they run together.
    pub count: Option<i64>,
    /// Their clock speed in MHz.
    pub clock_megahertz: Option<f64>,
    /// Their features, as Linux names them.
    pub flags: Vec<String>,
}

/// A network interface, with one of its addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Nic {
    /// Its name during inspection.
    pub name: Option<String>,
    /// Its PCI vendor and device ids.
    pub model: Option<String>,
    /// Its MAC address.
    pub mac: Option<String>,
    /// The address that it was given.
    pub ip: Option<String>,
    /// Its place on the PCI bus.
    pub pci_address: Option<String>,
    /// Whether the server can boot through it.
    pub pxe: Option<bool>,
    /// Its link's speed in Gbit/s.
    pub speed_gbps: Option<i64>,
    /// The VLAN of its untagged frames.
    #[schemars(range(min = 0, max = 4094))]
    pub vlan_id: Option<i32>,
    /// The VLANs that it can reach.
    pub vlans: Vec<Vlan>,
    /// What the switch says about itself.
    pub lldp: Option<LldpNeighbor>,
}

/// A VLAN that a network interface can reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Vlan {
    /// Its tag.
    #[schemars(range(min = 0, max = 4094))]
    pub id: Option<i32>,
    /// Its name on the switch.
    pub name: Option<String>,
}

/// The switch port that an interface is cabled to, as LLDP announces it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LldpNeighbor {
    /// The switch's chassis id.
    #[serde(rename = "switchID")]
    pub switch_id: Option<String>,
    /// The switch's name.
    pub switch_system_name: Option<String>,
    /// The port, as the switch names it.
    #[serde(rename = "portID")]
    pub port_id: Option<String>,
}

/// A block device that inspection found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    /// Its path.
    pub name: Option<String>,
    /// Its other paths.
    pub alternate_names: Vec<String>,
    /// Its technology.
    #[serde(rename = "type")]
    pub kind: Option<DiskType>,
    /// Whether it spins.
    pub rotational: Option<bool>,
    /// Its size in bytes.
    pub size_bytes: Option<i64>,
    /// Its SCSI address.
    pub hctl: Option<String>,
    /// Its model's name.
    pub model: Option<String>,
    /// Its maker's name.
    pub vendor: Option<String>,
    /// Its serial number.
    pub serial_number: Option<String>,
    /// Its World Wide Name.
    pub wwn: Option<String>,
    /// The maker's extension of that name.
    pub wwn_vendor_extension: Option<String>,
    /// The name and its extension together.
    pub wwn_with_extension: Option<String>,
}

/// The storage technology of a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[schemars(transform = crate::schema::plain_enum)]
pub enum DiskType {
    /// A spinning disk.
    Hdd,
    /// A solid-state disk that is not attached by NVMe.
    Ssd,
    /// A solid-state disk that is attached by NVMe.
    Nvme,
}
