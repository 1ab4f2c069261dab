//! qemu-img and the usual compressors make the images. sfdisk, blkid and mtools read the disks.

mod qcow2;
pub(crate) mod rig;

use std::fs;

use serde_json::{Value, json};

use self::rig::{CONTENT, DISK_SIZE, IMAGE_SIZE, MIB, Rig, USER_DATA};
use crate::{Target, tls_server::TlsServer};

#[test]
fn both_kinds_of_table_are_fitted_to_the_disk_and_gain_a_config_drive() {
    for (label, drive_at) in [("gpt", 11 * MIB), ("dos", 12 * MIB)] {
        let rig = Rig::new(label);
        let boot = rig.install("image", json!({ "format": "raw" })).unwrap();
        assert_eq!((boot.number, boot.first_sector, boot.sectors), (1, 2048, 4096));
        assert!(rig.read("disk")[CONTENT] == rig.read("image")[CONTENT]);

        // sfdisk warns there of a backup or a protective MBR that does not fit the disk.
        let table: Value = serde_json::from_str(&rig.run("sfdisk --json disk 2>&1")).unwrap();
        assert!(rig.run("sfdisk --verify disk").contains("No errors detected"));
        assert_eq!(table["partitiontable"]["partitions"][2]["start"], drive_at / 512);
        let found = rig.run(&format!("blkid --probe --offset {drive_at} disk"));
        assert!(found.contains(r#" LABEL="config-2""#) && found.contains("vfat"), "{found}");
        let read = format!("mtype -i disk@@{drive_at} ::openstack/latest");
        assert_eq!(rig.run(&format!("{read}/user_data")), USER_DATA);
        assert_eq!(rig.run(&format!("{read}/meta_data.json")), "{}");
        assert_ne!(rig.read("disk")[IMAGE_SIZE - 512..][..8], *b"EFI PART");
    }
}

#[test]
fn compressed_files_are_read_whole_even_when_made_in_parts() {
    let rig = Rig::new("gpt");
    for tool in ["gzip -1", "xz -0", "zstd"] {
        rig.run(&format!("(head -c 2M image | {tool}; tail -c 6M image | {tool}) > packed"));
        rig.writes("packed");
        rig.run("truncate --size=-100 packed");
        rig.refuses("packed", json!({}), "the image is damaged");
    }
    rig.run(r"(printf 'P*M\030\002\0\0\0ab'; zstd < image) > skipping");
    rig.writes("skipping");
}

#[test]
fn every_kind_of_checksum_is_checked() {
    let rig = Rig::new("gpt");
    rig.run("zstd image; sha256sum image image.zst > gnu; sha512sum --tag image image.zst > bsd");
    for list in ["gnu", "bsd"] {
        rig.install("image.zst", json!({ "checksum": rig.url(list) })).unwrap();
    }
    for (length, name) in [(32, "md5"), (64, "sha256"), (128, "sha512")] {
        let wrong = json!({ "checksum": "0".repeat(length) });
        rig.refuses("image.zst", wrong, &format!("the image's {name} checksum is"));
    }
    rig.refuses("image", json!({ "checksumType": "sha256" }), "nor an sha256 digest");
    rig.refuses("image", json!({ "checksum": rig.url("absent") }), "checksum file: http://");
}

#[test]
fn a_download_resumes_and_the_disk_cannot_boot_meanwhile() {
    let rig = Rig::new("gpt");
    rig.install("image", json!({})).unwrap();
    *rig.quirks.lock() = Default::default();
    rig.quirks.lock().breaks = vec![MIB + 1, 0, 5 * MIB];
    rig.install("image", json!({})).unwrap();
    assert_eq!(std::mem::take(&mut rig.quirks.lock().asked), [0, MIB + 1, MIB + 1, 6 * MIB + 1]);
    assert!(!rig.quirks.lock().saw_a_table);

    rig.quirks.lock().ignores_range = true;
    rig.quirks.lock().breaks = vec![2 * MIB + 1, MIB];
    assert_eq!(rig.writes("image"), [0, 2 * MIB + 1, 2 * MIB + 1]);

    rig.quirks.lock().breaks = vec![2 * MIB; 20];
    rig.refuses("image", json!({}), "the connection keeps breaking");
}

#[test]
fn a_download_resumes_from_another_mirror_and_after_a_chunked_answer() {
    let rig = Rig::new("gpt");
    rig.quirks.lock().detour = Some(rig.mirror());
    rig.quirks.lock().breaks = vec![3 * MIB];
    assert_eq!(rig.writes("image"), [0, 3 * MIB]);

    rig.quirks.lock().hides_length = true;
    rig.quirks.lock().breaks = vec![3 * MIB];
    assert_eq!(rig.writes("image"), [0, 3 * MIB]);
}

#[test]
fn a_server_under_a_private_authority_is_refused_with_a_remedy_that_exists() {
    let server = TlsServer::start("127.0.0.1", "");
    let image = json!({ "url": format!("https://{}/image", server.address) });
    Rig::new("gpt").refuses("image", image, "serve the file under a public CA");
}

#[test]
fn a_file_that_changes_midway_is_fetched_again_from_its_start() {
    let rig = Rig::new("gpt");
    rig.run("md5sum < image > sum");
    fs::write(rig.path("latest"), vec![1; IMAGE_SIZE]).unwrap();
    rig.quirks.lock().breaks = vec![3 * MIB];
    rig.quirks.lock().successor = Some(rig.read("image"));
    rig.install("latest", json!({ "checksum": rig.run("cut -c-32 sum") })).unwrap();
    assert_eq!(rig.quirks.lock().asked, [0, 3 * MIB, 0]);
    assert!(rig.read("disk")[CONTENT] == rig.read("image")[CONTENT]);
}

#[test]
fn images_that_would_not_boot_are_refused_with_the_reason() {
    let rig = Rig::new("gpt");
    rig.run(
        "cp image large; truncate --size=45M large; zstd large; head -c 1M /dev/zero > blank
         cp image bios; sfdisk --part-type bios 1 L
         truncate --size=20M full; echo ,,U | sfdisk full",
    );
    for (name, fields, words) in [
        ("large.zst", json!({}), &*format!("and the disk has {DISK_SIZE}")),
        ("full", json!({}), "needs at least 56623104 bytes"),
        ("blank", json!({}), "has no partition table"),
        ("bios", json!({}), "has no EFI system partition"),
        ("image", json!({ "format": "qcow2" }), "is not qcow2"),
        ("image", json!({ "format": "vmdk" }), "neither raw nor qcow2"),
        ("image", json!({ "url": rig.url("absent") }), "answered 404 Not Found"),
        ("image", json!({ "url": "oci://registry.test/os" }), "needs an http or https URL"),
    ] {
        rig.refuses(name, fields, words);
    }
}

#[test]
fn a_wipe_leaves_no_signature_for_a_new_table_to_uncover() {
    let rig = Rig::new("gpt");
    rig.run(
        "printf 'label: gpt\n1MiB,15MiB\n16MiB,20MiB\n' | sfdisk disk
         mke2fs -qF -t ext4 -E offset=16777216 disk 20M",
    );
    let probe = "blkid --probe disk || true; blkid --probe --offset 16777216 disk || true";
    assert!(rig.run(probe).contains("gpt") && rig.run(probe).contains("ext4"));
    let partitions = [(1, 16), (16, 36), (100, 200)].map(|(start, end)| start << 20..end << 20);
    Target::open(&rig.path("disk"), 512, partitions.into()).unwrap().wipe().unwrap();
    assert_eq!(rig.run(probe), "");
    let disk = rig.read("disk");
    assert_eq!(disk.len(), DISK_SIZE);
    assert!(disk[35 * MIB..36 * MIB] == [0; MIB] && disk[43 * MIB..] == [0; MIB]);
}
