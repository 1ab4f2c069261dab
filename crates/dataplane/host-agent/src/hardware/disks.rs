//! The server's own disks, under the names that udev would give them.

use std::{fs, io, ops::Range, os::unix::fs::FileExt, path::PathBuf};

use hangar_crds::bare_metal_host::{Disk, DiskType};
use hangar_host_protocol::disks::merge_path;

use super::SysfsDir;
use crate::Target;

/// sysfs counts in sectors of this size, whatever the disk's own is.
const SYSFS_SECTOR_SIZE: u64 = 512;
/// The SCSI device type of an optical drive.
const OPTICAL: &str = "5";
/// In byte 5 of a SCSI INQUIRY: an array controller (SCCS), and target port groups (TPGS).
const ARRAY_FLAGS: u8 = 0b1011_0000;

pub(crate) struct Drive {
    pub disk: Disk,
    /// One for each path to the disk.
    dirs: Vec<SysfsDir>,
    /// Where the device files are.
    devices: PathBuf,
}

/// Leaves out USB disks, since BMCs attach their media that way, and loop, RAM, RAID and mapped
/// devices, which have no `device`.
pub(crate) fn drives(root: &SysfsDir) -> Vec<Drive> {
    let is_own = |dir: &SysfsDir| {
        dir.has("device")
            && dir.number::<u64>("size").is_some_and(|size| size > 0)
            && ["ro", "hidden"].iter().all(|flag| dir.text(flag).as_deref() != Some("1"))
            && dir.text("device/type").as_deref() != Some(OPTICAL)
            && !["fd", "pmem"].iter().any(|prefix| dir.name().starts_with(prefix))
            && !dir.device_ancestors().iter().any(|parent| numbered(parent, "usb").is_some())
            && !is_on_a_fabric(dir)
    };
    let mut drives: Vec<Drive> = Vec::new();
    for dir in root.children("sys/block").into_iter().filter(is_own) {
        let disk = describe(&dir);
        let known = drives.iter_mut().find_map(|it| merge_path(&mut it.disk, &disk).then_some(it));
        match known {
            Some(drive) => drive.dirs.push(dir),
            None => drives.push(Drive { disk, dirs: vec![dir], devices: root.at("dev").0 }),
        }
    }
    drives
}

/// Fibre Channel, iSCSI and NVMe over fabrics lead to volumes that are not in the server.
fn is_on_a_fabric(dir: &SysfsDir) -> bool {
    is_behind(dir, "rport-")
        || is_behind(dir, "session")
        || dir.text("device/transport").is_some_and(|transport| transport != "pcie")
}

fn is_behind(dir: &SysfsDir, kind: &str) -> bool {
    let is_that = |name: &str| {
        name.strip_prefix(kind).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    dir.device_ancestors().iter().any(|part| is_that(&part.name()))
}

impl Drive {
    pub(crate) fn path(&self) -> &str {
        self.disk.name.as_deref().unwrap_or_default()
    }

    /// Through the first path that can be read, since an array may keep one on standby.
    pub(crate) fn open(&self) -> io::Result<Target> {
        let open = |dir: &SysfsDir| {
            let sector_size = dir.number("queue/logical_block_size").unwrap_or(SYSFS_SECTOR_SIZE);
            let path = self.devices.join(dir.name());
            let target = Target::open(&path, sector_size, partitions(dir))?;
            target.file().read_exact_at(&mut [0], 0).map(|()| target)
        };
        let none = Err(io::ErrorKind::NotFound.into());
        self.dirs.iter().fold(none, |opened, dir| opened.or_else(|_| open(dir)))
    }

    /// Whether it is a volume of an array at the end of a SAS cable, where other servers may be too.
    pub(crate) fn is_on_an_array(&self) -> bool {
        self.dirs.iter().any(|dir| {
            let inquiry = fs::read(dir.at("device/inquiry").0).unwrap_or_default();
            is_behind(dir, "end_device-") && inquiry.get(5).is_some_and(|it| it & ARRAY_FLAGS != 0)
        })
    }

    /// Whether it is the only namespace of an NVMe controller.
    pub(crate) fn is_whole_nvme_drive(&self) -> bool {
        let is_namespace = |dir: &&SysfsDir| dir.has("nsid");
        let is_alone =
            |dir: &SysfsDir| dir.children("device").iter().filter(is_namespace).count() == 1;
        matches!(&self.dirs[..], [dir] if is_alone(dir))
    }
}

/// In bytes, as the kernel last read them.
pub(super) fn partitions(dir: &SysfsDir) -> Vec<Range<u64>> {
    let extent = |part: &SysfsDir| {
        let start: u64 = part.number("start")?;
        let size: u64 = part.number("size")?;
        Some(start * SYSFS_SECTOR_SIZE..(start + size) * SYSFS_SECTOR_SIZE)
    };
    dir.children("").iter().filter_map(extent).collect()
}

fn describe(dir: &SysfsDir) -> Disk {
    let name = dir.name();
    let rotational = dir.text("queue/rotational").map(|flag| flag == "1");
    let hctl = dir
        .device_ancestors()
        .first()
        .map(SysfsDir::name)
        .filter(|own| own.matches(':').count() == 3);
    let (wwn, extension) = world_wide_name(dir).unzip();
    let extension = extension.flatten();
    Disk {
        name: Some(format!("/dev/{name}")),
        alternate_names: by_path(dir, hctl.as_deref()).into_iter().collect(),
        kind: Some(match rotational {
            _ if name.starts_with("nvme") => DiskType::Nvme,
            Some(false) => DiskType::Ssd,
            _ => DiskType::Hdd,
        }),
        rotational,
        size_bytes: dir.number("size").map(|size: u64| (size * SYSFS_SECTOR_SIZE) as i64),
        hctl,
        model: dir.text("device/model"),
        vendor: dir.text("device/vendor"),
        // As a host's status will have it.
        serial_number: (dir.text("serial").or_else(|| dir.text("device/serial")))
            .or_else(|| dir.text_from("device/vpd_pg80", 4))
            .map(|serial| serial.replace(char::is_control, "")),
        wwn_with_extension: wwn.clone().map(|wwn| wwn + extension.as_deref().unwrap_or_default()),
        wwn_vendor_extension: extension.map(|extension| format!("0x{extension}")),
        wwn,
    }
}

fn world_wide_name(dir: &SysfsDir) -> Option<(String, Option<String>)> {
    if let Some(nvme) = dir.text("wwid") {
        return Some((nvme, None));
    }
    let id = dir.text("device/wwid")?;
    let (name, extension) = id.strip_prefix("naa.")?.split_at_checked(16)?;
    Some((format!("0x{name}"), (!extension.is_empty()).then(|| extension.into())))
}

/// None behind SAS, whose paths are made of ports and addresses.
fn by_path(dir: &SysfsDir, hctl: Option<&str>) -> Option<String> {
    let device_ancestors = dir.device_ancestors();
    let find =
        |prefix| device_ancestors.iter().find_map(|part| Some((part, numbered(part, prefix)?)));
    let tail = match (hctl, find("ata")) {
        _ if is_behind(dir, "end_device-") => return None,
        (Some(hctl), Some((port, _))) => {
            let number = port.text(&format!("ata_port/{}/port_no", port.name()))?;
            format!("-ata-{number}.{}", hctl.split(':').nth(2)?)
        }
        (Some(hctl), None) => {
            // Counted within the controller, so that it does not depend on which driver loads first.
            let (host, number) = find("host")?;
            let first =
                host.children("..").iter().filter_map(|host| numbered(host, "host")).min()?;
            format!("-scsi-{}:{}", number - first, hctl.split_once(':')?.1)
        }
        (None, _) => dir.text("nsid").map(|id| format!("-nvme-{id}")).unwrap_or_default(),
    };
    Some(format!("/dev/disk/by-path/pci-{}{tail}", dir.pci_address()?))
}

/// The number of a device such as `host3`.
fn numbered(dir: &SysfsDir, prefix: &str) -> Option<u32> {
    dir.name().strip_prefix(prefix)?.parse().ok()
}
