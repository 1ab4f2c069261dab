//! An image goes to the disk that was chosen, or to none.

use super::*;

const GIB: i64 = 1 << 30;

fn disk(name: &str, serial: &str, gib: i64) -> Value {
    json!({ "name": format!("/dev/{name}"), "serialNumber": serial, "sizeBytes": gib * GIB })
}

fn boot_and_data() -> Value {
    json!([disk("sda", "BOOT", 200), disk("sdb", "DATA", 900)])
}

fn enrolled(fields: Value, storage: Value) -> Rig {
    let mut rig = Rig::new(spec(fields));
    find(&mut rig, storage).settle();
    rig
}

fn find(rig: &mut Rig, storage: Value) -> &mut Rig {
    rig.hardware.storage = serde_json::from_value(storage).unwrap();
    rig
}

/// The hints that the agent is given for the spec's image, or the error in their place.
fn install(rig: &mut Rig) -> Result<Value, String> {
    rig.edit(with_image()).settle();
    let mut hints = rig.given.take().ok_or_else(|| rig.error().to_owned())?;
    hints.as_object_mut().into_iter().for_each(|set| set.retain(|_, hint| !hint.is_null()));
    Ok(hints)
}

fn withdraw(rig: &mut Rig) -> &mut Rig {
    rig.edit(spec(json!({ "image": null, "online": false }))).settle();
    rig
}

fn serial(number: &str) -> Result<Value, String> {
    Ok(json!({ "serialNumber": number }))
}

fn kept(hints: Value) -> Value {
    json!({ "automatedCleaningMode": "disabled", "rootDeviceHints": hints })
}

#[test]
fn the_disk_that_was_chosen_is_named_by_the_surest_name_that_it_has() {
    let storage = json!([
        { "name": "/dev/sda", "wwn": "0x1", "wwnWithExtension": "0x1a", "serialNumber": "RAID" },
        { "name": "/dev/sdb", "wwn": "0x1", "serialNumber": "RAID" },
        { "name": "/dev/sdc", "wwn": "w".repeat(200), "serialNumber": "S", "sizeBytes": 5 * GIB },
        { "name": "/dev/vda", "alternateNames": ["/dev/disk/by-path/a"], "sizeBytes": 9 * GIB },
        { "name": "/dev/sdd", "wwnWithExtension": "0x2", "serialNumber": "T" },
        { "name": "/dev/sde", "wwnWithExtension": "0x2", "serialNumber": "T" },
    ]);
    let named = |name| json!({ "deviceName": name });
    for (hints, expected) in [
        (named("/dev/sda"), json!({ "wwnWithExtension": "0x1a" })),
        (json!(null), json!({ "serialNumber": "S" })),
        (
            json!({ "minSizeGigabytes": 6 }),
            json!({ "deviceName": "/dev/disk/by-path/a", "minSizeGigabytes": 9 }),
        ),
        (named("/dev/sde"), json!({ "wwnWithExtension": "0x2" })),
        // Every disk has been wiped, so these need no pin.
        (named("/dev/sdb"), named("/dev/sdb")),
        (named("/dev/sdz"), named("/dev/sdz")),
    ] {
        let mut rig = enrolled(json!({ "rootDeviceHints": hints }), storage.clone());
        assert_eq!(install(&mut rig), Ok(expected), "{hints}");
    }
}

#[test]
fn no_inspection_and_no_lost_status_moves_the_image_to_a_data_disk() {
    let inspect = json!({ "metadata": { "annotations": { annotation::INSPECT: "" } } });
    let restore = json!({ "metadata": { "uid": "restored" }, "status": null });
    for fields in [json!({}), kept(json!({ "deviceName": "/dev/sda" }))] {
        for mishap in [&inspect, &restore] {
            let mut rig = enrolled(fields.clone(), boot_and_data());
            let done =
                find(&mut rig, json!([disk("sda", "DATA", 900)])).edit(mishap.clone()).settle();
            assert!(done.contains("inspect"), "{done}");
            let refusal = install(&mut rig).unwrap_err();
            assert!(refusal.contains("BOOT") && refusal.contains("was not found"), "{refusal}");

            find(&mut rig, json!([disk("sda", "DATA", 900), disk("sdb", "BOOT", 200)]));
            rig.edit(inspect.clone());
            assert_eq!(install(&mut rig), serial("BOOT"));
        }
    }
}

#[test]
fn a_replaced_disk_is_taken_once_a_person_says_so() {
    for answer in [
        json!({ "metadata": { "annotations": { annotation::ROOT_DISK: null } } }),
        spec(json!({ "rootDeviceHints": { "serialNumber": "NEW" } })),
    ] {
        let mut rig = enrolled(json!({}), boot_and_data());
        find(&mut rig, json!([disk("sda", "NEW", 200), disk("sdb", "DATA", 900)]));
        rig.annotate(annotation::INSPECT, "").settle();
        assert!(install(&mut rig).is_err());
        assert_eq!(install(rig.edit(answer)), serial("NEW"));
    }
}

#[test]
fn among_disks_that_are_kept_nothing_is_guessed() {
    let nameless = json!([disk("sda", "", 9), disk("sdb", "", 9)]);
    let sda = json!({ "deviceName": "/dev/sda" });
    for (hints, storage, expected) in [
        (json!(null), boot_and_data(), Err("more than one disk")),
        (json!({ "minSizeGigabytes": 100 }), boot_and_data(), Err("more than one disk")),
        (json!({ "deviceName": "/dev/sdc" }), boot_and_data(), Err("no disk matches")),
        (sda.clone(), nameless, Err("no WWN")),
        (
            json!({ "serialNumber": "ADDED" }),
            boot_and_data(),
            Ok(json!({ "serialNumber": "ADDED" })),
        ),
        (json!(null), json!([disk("sda", "ONLY", 9)]), Ok(json!({ "serialNumber": "ONLY" }))),
        (sda.clone(), json!([disk("sda", "", 9)]), Ok(sda)),
    ] {
        match (install(&mut enrolled(kept(hints), storage)), expected) {
            (Err(error), Err(words)) => assert!(error.contains(words), "{error}"),
            (given, expected) => assert_eq!(given, expected.map_err(String::from)),
        }
    }
}

#[test]
fn a_host_that_was_installed_with_no_pin_keeps_its_disk() {
    // As the last release leaves it, and as Metal3 does.
    for (recorded, expected) in
        [(json!(null), "BOOT"), (json!({ "deviceName": "/dev/sdb" }), "DATA")]
    {
        let mut rig = enrolled(json!({}), boot_and_data());
        install(&mut rig).unwrap();
        let provisioning = json!({ "rootDeviceHints": null });
        rig.edit(json!({ "status": { "tenant": null, "provisioning": provisioning } }));
        rig.edit(json!({ "status": { "provisioning": { "rootDeviceHints": recorded } } }));
        rig.annotate(annotation::ROOT_DISK, Value::Null).edit(spec(kept(json!(null))));
        assert_eq!(rig.run(DAY), "");
        assert_eq!(install(withdraw(&mut rig)), serial(expected));
    }
}

#[test]
fn a_host_that_is_not_inspected_is_pinned_to_the_disk_that_was_written() {
    let mut rig = enrolled(json!({ "inspectionMode": "disabled" }), json!([]));
    rig.written = serde_json::from_value(json!({ "serialNumber": "BOOT" })).unwrap();
    assert_eq!(install(&mut rig), Ok(json!(null)));
    assert_eq!(install(withdraw(&mut rig)), serial("BOOT"));
}

#[test]
fn a_disk_that_turns_out_to_be_shared_is_no_root_disk() {
    let mut rig = enrolled(json!({}), boot_and_data());
    assert_eq!(install(rig.annotate(annotation::SHARED_DISKS, "other, boot")), serial("DATA"));
}

#[test]
fn a_host_that_is_pointed_at_another_server_chooses_again() {
    let mut rig = enrolled(json!({}), boot_and_data());
    rig.system = "another";
    rig.restart();
    find(&mut rig, json!([disk("sda", "OTHER", 200)])).settle();
    assert_eq!(install(&mut rig), serial("OTHER"));
}
