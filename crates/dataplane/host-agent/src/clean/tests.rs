//! A server whose `/sys` and `/dev` are in a temporary directory, and whose disks are files.

use std::{
    fs::{self, File},
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use hangar_host_protocol::ConfigDrive;
use serde_json::{Value, from_value, json};
use tempfile::TempDir;

use super::*;
use crate::{
    hardware::{self, SysfsDir, tests::add_disk},
    write::tests::rig::run_in,
};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const SIZE: u64 = 24 * MIB;
const SAS: &str = "0000:00:02.0/host0/port-0:0/end_device-0:0/target0:0:0";

struct Server(TempDir);

impl Server {
    fn new() -> Self {
        let server = Self(TempDir::new().unwrap());
        fs::create_dir(server.path("")).unwrap();
        server
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("dev").join(name)
    }

    /// A disk full of old data, whose serial number is its name unless `files` has another.
    fn add(&self, name: &str, files: &[&str]) -> File {
        fs::write(self.path(name), vec![0xa5; SIZE as usize]).unwrap();
        self.attach(name, "0000:00:03.0", files)
    }

    fn attach(&self, name: &str, bus: &str, files: &[&str]) -> File {
        let serial = format!("serial={name}");
        add_disk(self.0.path(), name, &format!("{bus}/{name}"), &[&[&*serial], files].concat());
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).open(self.path(name)).unwrap()
    }

    fn drives(&self) -> Vec<Drive> {
        hardware::drives(&SysfsDir::new(self.0.path()))
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn is_blank(&self, name: &str) -> bool {
        self.read(name) == vec![0; SIZE as usize]
    }

    fn wipe(&self, job: &Cleaning) -> Result<()> {
        wipe(&self.drives(), job, |_| {})
    }

    fn erase(&self, job: &Cleaning) -> Result<()> {
        Erasure::open(&self.drives(), job)?.run(|_| {})
    }
}

fn job(sharing: Value) -> Cleaning {
    Cleaning { sharing: from_value(sharing).unwrap(), ..Cleaning::default() }
}

/// The disk `suspect` is neither wiped nor erased until the host says that it is its own.
fn is_protected(server: &Server, sign: &str) {
    server.add("local", &[]);
    let before = server.read("suspect");
    let plain = Cleaning::default();
    for outcome in [server.erase(&plain), server.wipe(&plain)] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(sign) && message.contains("list suspect in"), "{message}");
    }
    assert_eq!(server.read("local")[..512], [0; 512]);
    let shared = job(json!({ "shared": ["SUSPECT"], "own": ["suspect"] }));
    server.wipe(&shared).and_then(|()| server.erase(&shared)).unwrap();
    assert!(server.read("suspect") == before && server.is_blank("local"), "{sign}");

    server.erase(&job(json!({ "shared": [], "own": ["suspect"] }))).unwrap();
    assert!(server.is_blank("suspect"), "{sign}");
}

#[test]
fn a_cluster_file_system_is_never_cleaned_unasked() {
    let group = [&b"LABELONE"[..], &[0; 4000], b"vg {\nlock_type = \"dlm\"\n"].concat();
    for (offset, magic, sign) in [
        (64 << 10, &b"\x01\x16\x19\x70"[..], "GFS2"),
        (8 * MIB + (64 << 10), b"\x01\x16\x19\x70", "GFS2"),
        (9 * MIB, b"\x0d\xd0\x01\xc0", "VMFS"),
        (8 * MIB + 8192, b"OCFSV2", "OCFS2"),
        (32, b"ORCLDISK", "ASM"),
        (512, &group, "shared LVM"),
    ] {
        let server = Server::new();
        let disk = server.add("suspect", &["p1/start=16384", "p1/size=16384"]);
        disk.write_all_at(magic, offset).unwrap();
        is_protected(&server, sign);
    }
}

#[test]
fn a_partition_of_a_shared_type_is_never_cleaned_unasked() {
    for (label, kind, sign) in [
        ("gpt", "37AFFC90-EF7D-4E96-91C3-2D7AE055B174", "GPFS"),
        ("gpt", "AA31E02A-400F-11DB-9590-000C2911D1B8", "VMFS"),
        ("dos", "fb", "VMFS"),
    ] {
        let server = Server::new();
        server.add("suspect", &[]);
        let table = format!("label: {label}\n1MiB,1MiB,L\n2MiB,8MiB,{kind}\n");
        run_in(&server.path(""), &format!("printf '{table}' | sfdisk ./suspect"));
        is_protected(&server, sign);
    }
}

#[test]
fn a_volume_of_a_sas_array_is_never_cleaned_unasked() {
    let server = Server::new();
    fs::write(server.path("suspect"), vec![0xa5; SIZE as usize]).unwrap();
    server.attach("suspect", SAS, &["device/inquiry=\0\0\x06\x12\x45\x10"]);
    is_protected(&server, "SAS array");
}

#[test]
fn a_plain_disk_that_another_host_has_too_is_never_cleaned_unasked() {
    let server = Server::new();
    server.add("plain", &["device/wwid=naa.5000c50015ea71ad"]);
    let other_hosts = [(identity(&server.drives()[0].disk).unwrap(), "neighbour".into())].into();
    let sharing = Sharing { other_hosts, ..Sharing::default() };
    let mut job = Cleaning { sharing, ..Cleaning::default() };
    for outcome in [server.wipe(&job), server.erase(&job)] {
        assert!(outcome.unwrap_err().to_string().contains("also a disk of the host neighbour"));
    }
    assert!(server.read("plain") == vec![0xa5; SIZE as usize]);
    job.sharing.own.push("plain".into());
    server.erase(&job).unwrap();
    assert!(server.is_blank("plain"));
}

#[test]
fn nothing_is_cleaned_while_a_shared_disks_name_is_mistyped() {
    let server = Server::new();
    let job = job(json!({ "shared": ["plane"] }));
    server.add("plain", &[]);
    for outcome in [server.wipe(&job), server.erase(&job)] {
        assert!(outcome.unwrap_err().to_string().contains("none is the plane"));
    }
    assert!(server.read("plain") == vec![0xa5; SIZE as usize]);
}

#[test]
fn a_disk_with_two_paths_is_one_disk_and_is_erased_through_the_one_that_works() {
    let server = Server::new();
    let files =
        ["serial=S", "device/wwid=naa.5000c50015ea71ad", "device/inquiry=\0\0\x06\x12\x45\0"];
    fs::write(server.path("sdb"), vec![0xa5; SIZE as usize]).unwrap();
    for name in ["sda", "sdb"] {
        server.attach(name, SAS, &files);
    }
    let inspected = hardware::inventory(&SysfsDir::new(server.0.path()), "").storage;
    assert_eq!(json!([inspected.len(), inspected[0].alternate_names]), json!([1, ["/dev/sdb"]]));
    server.erase(&Cleaning { inspected, ..Cleaning::default() }).unwrap();
    assert!(server.is_blank("sdb"));
}

#[test]
fn cleaning_removes_cephs_later_labels_from_the_disk_and_each_partition() {
    const LABEL: &[u8] = b"bluestore block device\n";
    let server = Server::new();
    let start = 20 * GIB;
    let sectors = 1001 * GIB / 512;
    let extent = [format!("p1/start={}", start / 512), format!("p1/size={sectors}")];
    let disk = server.attach("osd", "0000:00:03.0", &[&extent[0], &extent[1]]);
    disk.set_len(1100 * GIB).unwrap();
    // The second is a logical volume's.
    let starts = [0, MIB, start];
    let labels = starts.map(|start| [1, 10, 100, 1000].map(|gib| start + gib * GIB)).concat();
    for offset in labels.iter().chain(&[2 * GIB]) {
        disk.write_all_at(LABEL, *offset).unwrap();
    }
    server.wipe(&Cleaning::default()).unwrap();
    let has_label = |offset: &u64| {
        let mut found = [0; LABEL.len()];
        disk.read_exact_at(&mut found, *offset).unwrap();
        found == LABEL
    };
    assert!(!labels.iter().any(has_label) && has_label(&(2 * GIB)));
    assert_eq!(disk.metadata().unwrap().len(), 1100 * GIB);
}

#[test]
fn erasing_leaves_nothing_of_what_cleaning_leaves() {
    let server = Server::new();
    server.add("vda", &[]);
    // A file takes no NVMe command, like a drive that has no Sanitize.
    server.add("nvme0n1", &["device/nvme0n1/nsid=1"]);
    assert_eq!(
        server.drives().iter().map(Drive::is_whole_nvme_drive).collect::<Vec<_>>(),
        [false, true]
    );
    server.wipe(&Cleaning::default()).unwrap();
    assert!(!server.is_blank("vda"));

    let erasure = Erasure::open(&server.drives(), &Cleaning::default()).unwrap();
    erasure.run(|_| {}).unwrap();
    assert!(server.is_blank("vda") && server.is_blank("nvme0n1"));
    assert_eq!(erasure.progress(), (2 * SIZE, 2 * SIZE));
    erasure.stop();
    assert!(erasure.run(|_| {}).is_err());
}

#[test]
fn nothing_counts_as_erased_while_an_inspected_disk_is_missing() {
    let server = Server::new();
    server.add("vda", &[]);
    let inspected = from_value(json!([{ "serialNumber": "vda" }, { "serialNumber": "gone" }]));
    let mut job = Cleaning { inspected: inspected.unwrap(), ..Cleaning::default() };
    assert!(server.erase(&job).unwrap_err().to_string().contains("serialNumber gone"));
    job.sharing.shared.push("gone".into());
    server.erase(&job).unwrap();
}

#[test]
fn a_disk_is_overwritten_if_its_discard_fails_or_keeps_data() {
    type Discard = fn(&Target, Range<u64>) -> std::io::Result<()>;
    let habits: [(Discard, _); 5] = [
        (|disk, range| disk.write_zeros(range), "discarding"),
        (|_, _| Err(std::io::ErrorKind::Unsupported.into()), "overwriting"),
        (|_, _| Ok(()), "overwriting"),
        (|disk, range| disk.write_zeros(range.start..range.end - 4096), "overwriting"),
        (|disk, range| disk.write_zeros(range.start..range.end.min(14 * MIB)), "overwriting"),
    ];
    for (discard, expected) in habits {
        let server = Server::new();
        server.add("vda", &[]);
        let disk = server.drives()[0].open().unwrap();
        let way = erase::zero(&disk, 7 * MIB, |range| discard(&disk, range), &|_| Ok(()));
        assert_eq!(way.unwrap(), expected);
        assert!(server.is_blank("vda"));
    }
}

#[test]
fn the_image_goes_to_no_shared_disk_and_to_no_guess_among_disks_that_are_kept() {
    let server = Server::new();
    server.attach("small", "0000:00:03.0", &["size=16777216"]);
    server.attach("large", "0000:00:04.0", &["size=33554432"]);
    for (serial, keeps_data, shared, expected) in [
        ("", false, "", Ok("small")),
        ("", true, "small", Ok("large")),
        ("large", true, "", Ok("large")),
        ("", true, "", Err("more than one disk")),
        ("gone", false, "", Err("no disk matches")),
        ("small", false, "small", Err("no disk matches")),
    ] {
        let job = Installation {
            image: from_value(json!({ "url": "" })).unwrap(),
            hints: from_value(json!({ "serialNumber": serial })).unwrap(),
            keeps_data,
            sharing: Sharing { shared: vec![shared.into()], ..Sharing::default() },
            config_drive: ConfigDrive { meta_data: "".into(), network_data: None, user_data: None },
        };
        let chosen = root_drive(&server.drives(), &job).map(|(_, hints)| hints);
        match (chosen, expected) {
            (Ok(Some(hints)), Ok(name)) => assert_eq!(hints.serial_number.unwrap(), name),
            (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
            (chosen, _) => panic!("{chosen:?} is not {expected:?}"),
        }
    }
}
