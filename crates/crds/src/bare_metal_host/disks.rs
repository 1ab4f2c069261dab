use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A disk matches when everything that is set does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskHints {
    /// Its path, such as `/dev/sda` or one under `/dev/disk/by-path`.
    pub device_name: Option<String>,
    /// Its SCSI address, such as `0:0:1:0`.
    pub hctl: Option<String>,
    /// Its minimum size in gigabytes.
    #[schemars(range(min = 0))]
    pub min_size_gigabytes: Option<i64>,
    /// Part of its model's name.
    pub model: Option<String>,
    /// Part of its maker's name.
    pub vendor: Option<String>,
    /// Whether it spins.
    pub rotational: Option<bool>,
    /// Its serial number.
    pub serial_number: Option<String>,
    /// Its World Wide Name.
    pub wwn: Option<String>,
    /// The maker's extension of that name.
    pub wwn_vendor_extension: Option<String>,
    /// The name and its extension together.
    pub wwn_with_extension: Option<String>,
}

/// An empty list asks for no volumes. An absent one leaves them as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Raid {
    /// Volumes of a RAID controller.
    #[serde(rename = "hardwareRAIDVolumes")]
    pub hardware_volumes: Option<Vec<HardwareVolume>>,
    /// Software RAID volumes.
    #[serde(rename = "softwareRAIDVolumes")]
    #[schemars(length(max = 2))]
    pub software_volumes: Option<Vec<SoftwareVolume>>,
}

/// A volume for the server's RAID controller to build.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HardwareVolume {
    /// The RAID level.
    #[schemars(extend("enum" = ["0", "1", "2", "5", "6", "1+0", "5+0", "6+0"]))]
    pub level: String,
    /// The volume's name.
    #[schemars(length(max = 64))]
    pub name: Option<String>,
    /// The controller that builds it.
    pub controller: Option<String>,
    /// How many disks it takes.
    #[schemars(range(min = 1))]
    pub number_of_physical_disks: Option<i64>,
    /// The disks that it takes, as the controller names them.
    #[serde(default)]
    pub physical_disks: Vec<String>,
    /// Whether it takes only disks that spin, or only others.
    pub rotational: Option<bool>,
    /// Its size. Without one, as large as can be.
    #[schemars(range(min = 0))]
    pub size_gibibytes: Option<i64>,
}

/// A software RAID volume for the kernel to build.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SoftwareVolume {
    /// The RAID level.
    #[schemars(extend("enum" = ["0", "1", "1+0"]))]
    pub level: String,
    /// The disks that it takes.
    #[schemars(length(min = 2))]
    pub physical_disks: Option<Vec<DiskHints>>,
    /// Whether the image is written to it.
    #[serde(default)]
    pub root_volume: bool,
    /// Its size. Without one, as large as can be.
    #[schemars(range(min = 0))]
    pub size_gibibytes: Option<i64>,
}
