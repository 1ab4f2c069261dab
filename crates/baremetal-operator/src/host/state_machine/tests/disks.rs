//! Disks are other people's data.

use hangar_crds::bare_metal_host::{BareMetalHostSpec, OperationalStatus};

use super::*;

#[test]
fn a_restart_at_any_step_repeats_no_task() {
    for steps in 0..22 {
        let mut rig = Rig::new(with_image());
        (0..steps).for_each(|_| drop(rig.step()));
        rig.restart();
        let done = rig.settle();
        let tasks: Vec<_> =
            done.split(' ').filter(|it| it.starts_with(char::is_lowercase)).collect();
        assert_eq!(tasks, ["inspect", "clean", "erase", "write"], "after {steps} steps");
        assert_eq!((rig.host.state(), rig.is_on), (State::Provisioned, true));
    }
}

#[test]
fn an_edit_withdraws_a_task_before_the_status_follows() {
    let annotated = |key: &str| json!({ "metadata": { "annotations": { key: "" } } });
    for edit in [
        annotated(annotation::DETACHED),
        annotated(annotation::PAUSED),
        spec(json!({ "externallyProvisioned": true })),
        spec(json!({ "automatedCleaningMode": "disabled" })),
        json!({ "metadata": { "uid": "another" } }),
    ] {
        let mut rig = Rig::settled(with_image());
        rig.is_agent_silent = true;
        rig.edit(spec(json!({ "image": null }))).settle();
        assert_eq!(agent::task(&rig.host), Some(agent::AgentTask::Clean));
        assert_eq!(agent::task(&rig.edit(edit.clone()).host), None, "{edit}");
    }
}

#[test]
fn a_detached_host_finishes_its_installation_unless_forced() {
    for (value, done, state) in [
        ("", "erase write EjectMedia On", State::Provisioned),
        (r#"{"force":true}"#, "", State::Provisioning),
    ] {
        let mut rig = Rig::settled(json!({}));
        rig.is_agent_silent = true;
        rig.edit(with_image()).settle();
        rig.is_agent_silent = false;
        assert_eq!(rig.annotate(annotation::DETACHED, value).run(DAY), done);
        assert_eq!(rig.edit(spec(json!({ "image": null }))).run(DAY), "");
        assert_eq!(rig.host.state(), state);
    }
    assert_eq!(Rig::new(with_image()).annotate(annotation::DETACHED, "").run(DAY), "");
}

#[test]
fn a_detached_host_is_not_left_booting_from_its_cd() {
    for (mode, done) in [("agent", "inspect EjectMedia"), ("disabled", "EjectMedia")] {
        let mut rig = Rig::new(spec(json!({ "inspectionMode": mode })));
        rig.is_agent_silent = true;
        assert_eq!(rig.settle(), "BootAgent");
        rig.is_agent_silent = false;
        assert_eq!(rig.annotate(annotation::DETACHED, "").run(DAY), done);
        assert_eq!(rig.status().operational_status, Some(OperationalStatus::Detached));
        assert_eq!(rig.annotate(annotation::DETACHED, Value::Null).settle(), WIPE);
    }
}

#[test]
fn a_host_can_be_detached_from_a_bmc_that_is_lost() {
    let mut rig = Rig::settled(with_image());
    rig.is_agent_silent = true;
    rig.edit(spec(json!({ "image": null }))).settle();
    rig.broken = "Contact";
    rig.restart();
    rig.annotate(annotation::DETACHED, "").settle();
    assert_eq!(rig.status().operational_status, Some(OperationalStatus::Detached));
}

#[test]
fn a_correction_reaches_an_installation_that_has_begun() {
    for correction in
        [json!({ "rootDeviceHints": { "wwn": "w" } }), json!({ "image": { "checksum": "d" } })]
    {
        let mut rig = Rig::settled(json!({}));
        rig.is_agent_silent = true;
        rig.edit(json!({ "status": { "tenant": "rack" } })).edit(with_image()).settle();
        assert_eq!(agent::task(&rig.edit(spec(correction)).host), None);
        assert_eq!(rig.settle(), "EjectMedia BootAgent");
        let BareMetalHostSpec { image, root_device_hints: hints, .. } = &rig.host.spec;
        let write = agent::AgentTask::Write(image.as_ref().unwrap(), hints.as_ref());
        assert_eq!((agent::task(&rig.host), rig.error()), (Some(write), ""));
    }
}

#[test]
fn a_host_that_cannot_be_cleaned_is_never_available() {
    let mut rig = Rig::settled(with_image());
    rig.broken = "clean";
    rig.edit(spec(json!({ "image": null }))).run(DAY);
    assert_eq!((rig.host.state(), rig.is_on), (State::Deprovisioning, false));
    assert_eq!(rig.error(), "cannot clean");
}

#[test]
fn cleaning_expects_the_disks_that_an_agent_inspected() {
    let storage = json!([{ "name": "/dev/sda" }, { "name": "Disk.Bay.0" }]);
    let mut rig = Rig::settled(json!({}));
    rig.edit(json!({ "status": { "hardware": { "storage": storage } } }));
    let names = agent::inspected_disks(&rig.host).into_iter().filter_map(|disk| disk.name);
    assert_eq!(Vec::from_iter(names), ["/dev/sda"]);
    rig.edit(spec(json!({ "inspectionMode": "disabled" })));
    assert_eq!(agent::inspected_disks(&rig.host), []);
}

/// As after a disk was taken out, while `preparing` and while `deprovisioning`.
fn hosts_whose_cleaning_fails() -> [Rig; 2] {
    [Rig::new(json!({})), Rig::settled(with_image())].map(|mut rig| {
        rig.broken = "clean";
        rig.edit(spec(json!({ "image": null, "online": false }))).run(DAY);
        rig
    })
}

#[test]
fn a_host_whose_cleaning_fails_can_be_inspected_again_and_is_then_cleaned() {
    for mut rig in hosts_whose_cleaning_fails() {
        assert_eq!(rig.annotate(annotation::INSPECT, "").settle(), ENROL);
        assert_eq!((rig.host.state(), rig.error()), (State::Preparing, "cannot clean"));
        rig.broken = "nothing";
        assert_eq!(rig.annotate(annotation::INSPECT, "").settle(), ENROL);
        assert_eq!((rig.host.state(), rig.error()), (State::Available, ""));
    }
}

#[test]
fn a_used_host_that_is_deleted_during_that_inspection_is_still_wiped() {
    let [_, mut rig] = hosts_whose_cleaning_fails();
    rig.broken = "nothing";
    rig.is_agent_silent = true;
    assert_eq!(rig.annotate(annotation::INSPECT, "").settle(), "BootAgent");
    rig.is_agent_silent = false;
    assert_eq!(rig.delete().settle(), format!("EjectMedia {WIPE}"));
    assert!(rig.is_released());
}

#[test]
fn hints_come_from_the_spec_or_its_profile_and_from_nowhere_else() {
    for (fields, expected) in [
        (json!({}), None),
        (json!({ "rootDeviceHints": {}, "hardwareProfile": "unknown" }), None),
        (json!({ "hardwareProfile": "libvirt" }), Some("/dev/vda")),
        (json!({ "hardwareProfile": "dell", "rootDeviceHints": { "deviceName": "a" } }), Some("a")),
    ] {
        let mut rig = Rig::new(with_image());
        rig.edit(spec(fields)).settle();
        let hints = rig.status().provisioning.clone().unwrap().root_device_hints;
        assert_eq!(hints.map(|hints| hints.device_name.unwrap()).as_deref(), expected);
    }
}
