//! The server's own disks, under the names that udev would give them.

use std::{fs, io, ops::Range, os::unix::fs::FileExt, path::PathBuf};

use hangar_crds::bare_metal_host::{Disk, DiskType};
use hangar_host_protocol::disks::merge_path;

use super::Node;
use crate::Target;

/// sysfs counts in these, whatever the disk does.
const UNIT: u64 = 512;
/// BMCs attach their media through USB, and SCSI calls optical drives type 5.
const OPTICAL: &str = "5";
/// In byte 5 of a SCSI INQUIRY: an array controller (SCCS), and target port groups (TPGS).
const ARRAY_FLAGS: u8 = 0b1011_0000;

pub(crate) struct Drive {
    pub disk: Disk,
    /// One for each path to the disk.
    nodes: Vec<Node>,
    /// Where the device files are.
    devices: PathBuf,
}

/// Loop, RAM, RAID and mapped devices have no `device`.
pub(crate) fn drives(root: &Node) -> Vec<Drive> {
    let is_own = |node: &Node| {
        node.has("device")
            && node.number::<u64>("size").is_some_and(|size| size > 0)
            && ["ro", "hidden"].iter().all(|flag| node.text(flag).as_deref() != Some("1"))
            && node.text("device/type").as_deref() != Some(OPTICAL)
            && !["fd", "pmem"].iter().any(|prefix| node.name().starts_with(prefix))
            && !node.lineage().iter().any(|parent| numbered(parent, "usb").is_some())
            && !is_on_a_fabric(node)
    };
    let mut drives: Vec<Drive> = Vec::new();
    for node in root.children("sys/block").into_iter().filter(is_own) {
        let disk = describe(&node);
        let known = drives.iter_mut().find_map(|it| merge_path(&mut it.disk, &disk).then_some(it));
        match known {
            Some(drive) => drive.nodes.push(node),
            None => drives.push(Drive { disk, nodes: vec![node], devices: root.at("dev").0 }),
        }
    }
    drives
}

/// Fibre Channel, iSCSI and NVMe over fabrics lead to volumes that are not in the server.
fn is_on_a_fabric(node: &Node) -> bool {
    is_behind(node, "rport-")
        || is_behind(node, "session")
        || node.text("device/transport").is_some_and(|transport| transport != "pcie")
}

fn is_behind(node: &Node, kind: &str) -> bool {
    let is_that = |name: &str| {
        name.strip_prefix(kind).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    node.lineage().iter().any(|part| is_that(&part.name()))
}

impl Drive {
    pub(crate) fn path(&self) -> &str {
        self.disk.name.as_deref().unwrap_or_default()
    }

    /// Through the first path that can be read, since an array may keep one on standby.
    pub(crate) fn open(&self) -> io::Result<Target> {
        let open = |node: &Node| {
            let sector_size = node.number("queue/logical_block_size").unwrap_or(UNIT);
            let path = self.devices.join(node.name());
            let target = Target::open(&path, sector_size, partitions(node))?;
            target.file().read_exact_at(&mut [0], 0).map(|()| target)
        };
        let none = Err(io::ErrorKind::NotFound.into());
        self.nodes.iter().fold(none, |opened, node| opened.or_else(|_| open(node)))
    }

    /// Whether it is a volume of an array at the end of a SAS cable, where other servers may be too.
    pub(crate) fn is_on_an_array(&self) -> bool {
        self.nodes.iter().any(|node| {
            let inquiry = fs::read(node.at("device/inquiry").0).unwrap_or_default();
            is_behind(node, "end_device-") && inquiry.get(5).is_some_and(|it| it & ARRAY_FLAGS != 0)
        })
    }

    /// Whether it is the only namespace of an NVMe controller.
    pub(crate) fn is_whole_nvme_drive(&self) -> bool {
        let is_namespace = |node: &&Node| node.has("nsid");
        let is_alone =
            |node: &Node| node.children("device").iter().filter(is_namespace).count() == 1;
        matches!(&self.nodes[..], [node] if is_alone(node))
    }
}

/// In bytes, as the kernel last read them.
pub(super) fn partitions(node: &Node) -> Vec<Range<u64>> {
    let extent = |part: &Node| {
        let (start, size): (u64, u64) = (part.number("start")?, part.number("size")?);
        Some(start * UNIT..(start + size) * UNIT)
    };
    node.children("").iter().filter_map(extent).collect()
}

fn describe(node: &Node) -> Disk {
    let name = node.name();
    let rotational = node.text("queue/rotational").map(|flag| flag == "1");
    let hctl = node.lineage().first().map(Node::name).filter(|own| own.matches(':').count() == 3);
    let (wwn, extension) = world_wide_name(node).unzip();
    let extension = extension.flatten();
    Disk {
        name: Some(format!("/dev/{name}")),
        alternate_names: Vec::from_iter(by_path(node, hctl.as_deref())),
        kind: Some(match rotational {
            _ if name.starts_with("nvme") => DiskType::Nvme,
            Some(false) => DiskType::Ssd,
            _ => DiskType::Hdd,
        }),
        rotational,
        size_bytes: node.number("size").map(|size: u64| (size * UNIT) as i64),
        hctl,
        model: node.text("device/model"),
        vendor: node.text("device/vendor"),
        // As a host's status will have it.
        serial_number: (node.text("serial").or_else(|| node.text("device/serial")))
            .or_else(|| node.text_from("device/vpd_pg80", 4))
            .map(|serial| serial.replace(char::is_control, "")),
        wwn_with_extension: wwn.clone().map(|wwn| wwn + extension.as_deref().unwrap_or_default()),
        wwn_vendor_extension: extension.map(|extension| format!("0x{extension}")),
        wwn,
    }
}

fn world_wide_name(node: &Node) -> Option<(String, Option<String>)> {
    if let Some(nvme) = node.text("wwid") {
        return Some((nvme, None));
    }
    let id = node.text("device/wwid")?;
    let (name, extension) = id.strip_prefix("naa.")?.split_at_checked(16)?;
    Some((format!("0x{name}"), (!extension.is_empty()).then(|| extension.into())))
}

/// None behind SAS, whose paths are made of ports and addresses.
fn by_path(node: &Node, hctl: Option<&str>) -> Option<String> {
    let lineage = node.lineage();
    let find = |prefix| lineage.iter().find_map(|part| Some((part, numbered(part, prefix)?)));
    let tail = match (hctl, find("ata")) {
        _ if is_behind(node, "end_device-") => return None,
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
        (None, _) => node.text("nsid").map(|id| format!("-nvme-{id}")).unwrap_or_default(),
    };
    Some(format!("/dev/disk/by-path/pci-{}{tail}", node.pci_address()?))
}

/// The number of a device such as `host3`.
fn numbered(node: &Node, prefix: &str) -> Option<u32> {
    node.name().strip_prefix(prefix)?.parse().ok()
}
