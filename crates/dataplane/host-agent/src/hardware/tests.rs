//! The kinds of device that the lab's server lacks, laid out as sysfs does.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::*;

const PCI: &str = "sys/devices/pci0000:00";

/// `files` are `NAME=VALUE`, relative to the block device.
pub(crate) fn add_disk(root: &Path, name: &str, device: &str, files: &[&str]) {
    let block = root.join("sys/block").join(name);
    let device = root.join(PCI).join(device);
    fs::create_dir_all(&block).unwrap();
    fs::create_dir_all(&device).unwrap();
    symlink(device, block.join("device")).unwrap();
    for (path, value) in ["size=2097152"].iter().chain(files).filter_map(|f| f.split_once('=')) {
        fs::create_dir_all(block.join(path).with_file_name("")).unwrap();
        fs::write(block.join(path), format!("{value}\n")).unwrap();
    }
}

#[test]
fn disks_get_udevs_names_and_media_that_are_not_the_servers_own_are_left_out() {
    let root = tempfile::tempdir().unwrap();
    let add = |name, device, files: &[&str]| add_disk(root.path(), name, device, files);
    let raid = [
        "device/wwid=naa.6f4ee0806b2c3d002a1b2c3d4e5f6071",
        "device/vpd_pg80=\0\x01\0\x06  R2D2",
        "queue/rotational=1",
        "sda1/start=2048",
        "sda1/size=4096",
    ];
    add("sda", "0000:00:02.0/0000:18:00.0/host3/target3:2:1/3:2:1:0", &raid);
    let port = ["device/../../../ata_port/ata6/port_no=2", "queue/rotational=0"];
    add("sdb", "0000:00:17.0/ata6/host5/target5:0:0/5:0:0:0", &port);
    add("nvme0n1", "0000:00:1d.0/nvme/nvme0", &["nsid=1", "wwid=eui.0025", "device/serial=N1  "]);
    add("sdc", "0000:00:14.0/usb1/1-1/1-1:1.0/host6/target6:0:0/6:0:0:0", &[]);
    add("sdd", "0000:00:03.0/host7/target7:0:0/7:0:0:0", &["ro=1"]);
    add("sde", "0000:00:03.0/host7/target7:0:1/7:0:1:0", &["size=0"]);
    add("sr0", "0000:00:03.0/host7/target7:0:2/7:0:2:0", &["device/type=5"]);
    add("sdf", "0000:00:04.0/host8/rport-8:0-0/target8:0:0/8:0:0:0", &[]);
    add("sdg", "0000:00:05.0/host9/session1/target9:0:0/9:0:0:0", &[]);
    add("nvme1n1", "0000:00:06.0/nvme/nvme1", &["device/transport=fc"]);
    fs::create_dir_all(root.path().join("sys/block/ram0")).unwrap();
    fs::write(root.path().join("sys/block/ram0/size"), "8192").unwrap();

    let found = drives(&SysfsDir::new(root.path()));
    let facts = found.iter().map(|Drive { disk, .. }| {
        let path = disk.alternate_names[0].trim_start_matches("/dev/disk/by-path/");
        json!([disk.name, path, disk.kind, disk.hctl, disk.serial_number, disk.wwn])
    });
    assert_eq!(
        facts.collect::<Vec<_>>(),
        [
            json!([
                "/dev/sda",
                "pci-0000:18:00.0-scsi-0:2:1:0",
                "HDD",
                "3:2:1:0",
                "R2D2",
                "0x6f4ee0806b2c3d00"
            ]),
            json!(["/dev/sdb", "pci-0000:00:17.0-ata-2.0", "SSD", "5:0:0:0", null, null]),
            json!(["/dev/nvme0n1", "pci-0000:00:1d.0-nvme-1", "NVME", null, "N1", "eui.0025"]),
        ]
    );
    assert_eq!(found[0].disk.wwn_vendor_extension.as_deref(), Some("0x2a1b2c3d4e5f6071"));
    let partitions = disks::partitions(&SysfsDir::new(root.path().join("sys/block/sda")));
    assert_eq!(partitions, vec![1 << 20..3 << 20; 1]);
}

#[test]
fn memory_is_the_sum_of_the_modules_however_large() {
    let root = tempfile::tempdir().unwrap();
    for (slot, size, extended) in [(0, 16384_u16, 0_u32), (1, 0, 0), (2, 0x7fff, 65536)] {
        let entry = root.path().join(format!("sys/firmware/dmi/entries/17-{slot}"));
        fs::create_dir_all(&entry).unwrap();
        let raw = [&[0; 12][..], &size.to_le_bytes(), &[0; 14], &extended.to_le_bytes()].concat();
        fs::write(entry.join("raw"), raw).unwrap();
    }
    assert_eq!(inventory(&SysfsDir::new(root.path()), "").ram_mebibytes, Some(81920));
}
