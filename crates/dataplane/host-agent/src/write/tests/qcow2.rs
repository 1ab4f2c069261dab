use std::fs;

use serde_json::json;

use super::rig::{MIB, Rig};
use crate::{Target, write::qcow2::Qcow2};

#[test]
fn what_qemu_img_makes_is_written_in_one_pass() {
    let rig = Rig::new("gpt");
    for options in [
        "",
        "-o compat=0.10,cluster_size=512",
        "-o cluster_size=2M",
        "-o preallocation=metadata",
        "-c -o cluster_size=4096",
        "-c -o compression_type=zstd",
    ] {
        rig.run(&format!("qemu-img convert -f raw -O qcow2 {options} image made"));
        assert_eq!(rig.writes("made"), [0], "{options}");
    }
    rig.run("gzip made");
    assert_eq!(rig.writes("made.gz"), [0]);
    rig.refuses("made.gz", json!({ "format": "raw" }), "is qcow2, not raw");
}

#[test]
fn an_image_whose_tables_follow_its_data_takes_more_passes() {
    let rig = Rig::new("gpt");
    // Growing moves the L1 table to the end, and writing after a snapshot does so with L2 tables.
    rig.run(
        "qemu-img convert -f raw -O qcow2 -o cluster_size=512 image used
         qemu-img snapshot -c before used
         qemu-io used -c 'write -P 7 2M 512' -c 'write -z 1M 8k' -c 'discard 6M 64k'
         qemu-img resize used 11M
         qemu-img convert -O raw used image",
    );
    assert_eq!(rig.writes("used"), [0, 0, 0]);
}

#[test]
fn images_that_are_not_whole_in_themselves_are_refused() {
    let rig = Rig::new("gpt");
    for (options, words) in [
        ("-b image -F raw made", "has a backing file"),
        ("-o data_file=data made 1M", "has an external data file"),
        ("-o extended_l2=on made 1M", "has extended L2 entries"),
        (
            "--object secret,id=s,data=x -o encrypt.format=aes,encrypt.key-secret=s made 1M",
            "is encrypted",
        ),
        ("made 1T", "needs at least 1099511627776 bytes"),
    ] {
        rig.run(&format!("qemu-img create -f qcow2 {options}"));
        rig.refuses("made", json!({}), words);
    }
    rig.run("qemu-img convert -f raw -O qcow2 image made; truncate --size=-70000 made");
    rig.refuses("made", json!({}), "it ends too soon");
}

#[test]
fn no_bytes_make_the_reader_panic_hoard_memory_or_go_on_for_ever() {
    let rig = Rig::new("gpt");
    let seeds = ["", "-c", "-c -o compression_type=zstd"].map(|options| {
        rig.run(&format!(
            "seq 3000 > small; truncate --size=100k small
             qemu-img convert -f raw -O qcow2 -o cluster_size=512 {options} small made"
        ));
        rig.read("made")
    });
    let path = rig.path("small");
    fs::write(&path, vec![0; MIB]).unwrap();
    for seed in seeds {
        hangar_generators::bytes(&seed, 48 << 20, |file| {
            let mut target = Target::open(&path, 512, Vec::new()).unwrap();
            let mut image = Qcow2::new(file, MIB as u64).map(Some);
            for _ in 0..3 {
                image = image.and_then(|image| {
                    image.map_or(Ok(None), |image| image.pass(&mut &*file, &mut target))
                });
            }
            image.inspect(|image| assert!(image.is_none())).is_ok()
        });
        // The header is too small a part of the file to be hit often.
        let (header, rest) = seed.split_at(112);
        hangar_generators::bytes(header, 48 << 20, |header| {
            let file = [header, rest].concat();
            let target = Target::open(&path, 512, Vec::new());
            let image = Qcow2::new(&file, MIB as u64);
            image.and_then(|image| image.pass(&mut &*file, &mut target.unwrap())).is_ok()
        });
    }
}
