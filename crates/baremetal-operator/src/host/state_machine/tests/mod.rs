mod adoption;
mod disks;
mod failures;
mod rig;
mod root_disks;
mod tenants;

use std::time::Duration;

use hangar_crds::bare_metal_host::{State, annotation};
use kube::ResourceExt;
use serde_json::{Value, json};

use self::rig::Rig;
use crate::host::state_machine::agent;

const ENROL: &str = "BootAgent inspect clean EjectMedia";
const INSTALL: &str = "BootAgent write EjectMedia On";
const FIRST_INSTALL: &str = "BootAgent erase write EjectMedia On";
const WIPE: &str = "BootAgent clean EjectMedia";
const DAY: Duration = Duration::from_hours(24);

fn spec(fields: Value) -> Value {
    json!({ "spec": fields })
}

fn with_image() -> Value {
    spec(json!({ "online": true, "image": { "url": "https://a/b", "checksum": "c" } }))
}

#[test]
fn a_new_host_goes_where_its_spec_says() {
    use State::*;
    let live = json!({ "url": "https://a/b", "format": "live-iso" });
    let hardware = json!({ annotation::HARDWARE_DETAILS: r#"{"ramMebibytes": 1}"# });
    for (patch, done, state) in [
        (json!({}), ENROL, Available),
        (spec(json!({ "online": true })), &*format!("{ENROL} On"), Available),
        (with_image(), &format!("{ENROL} {FIRST_INSTALL}"), Provisioned),
        (
            spec(json!({ "online": true, "image": live })),
            &format!("{ENROL} BootAgent erase EjectMedia BootLive"),
            Provisioned,
        ),
        (spec(json!({ "image": { "url": "https://a/b", "checksum": "c" } })), ENROL, Available),
        (spec(json!({ "bmc": null })), "", Unmanaged),
        (spec(json!({ "inspectionMode": "disabled" })), WIPE, Available),
        (spec(json!({ "inspectionMode": "fast" })), &format!("ReadInventory {WIPE}"), Available),
        (json!({ "metadata": { "annotations": hardware } }), WIPE, Available),
        (
            spec(json!({ "automatedCleaningMode": "disabled" })),
            "BootAgent inspect EjectMedia",
            Available,
        ),
        (spec(json!({ "externallyProvisioned": true })), "", ExternallyProvisioned),
    ] {
        let mut rig = Rig::new(patch.clone());
        assert_eq!((&*rig.settle(), rig.host.state(), rig.error()), (done, state, ""), "{patch}");
        let settled = rig.host.clone();
        rig.now += DAY;
        rig.restart();
        assert_eq!((&*rig.run(DAY), &rig.host), ("", &settled), "{patch}");
    }
}

#[test]
fn a_provisioned_host_follows_edits() {
    use State::*;
    let annotated = |key: &str, value| json!({ "metadata": { "annotations": { key: value } } });
    for (patch, done, state) in [
        (spec(json!({ "image": null, "online": false })), WIPE, Available),
        (
            spec(json!({ "image": { "url": "https://a/c" } })),
            &*format!("{WIPE} {INSTALL}"),
            Provisioned,
        ),
        (
            spec(json!({ "image": { "checksum": "d" }, "userData": { "name": "u" } })),
            "",
            Provisioned,
        ),
        (spec(json!({ "customDeploy": { "method": "other" } })), "", Provisioned),
        (
            spec(json!({ "image": null, "automatedCleaningMode": "disabled" })),
            "EjectMedia On",
            Available,
        ),
        (spec(json!({ "online": false })), "ShutDown", Provisioned),
        (spec(json!({ "online": false, "disablePowerOff": true })), "", Provisioned),
        (annotated(annotation::REBOOT, ""), "ShutDown On", Provisioned),
        (annotated(annotation::REBOOT, r#"{"mode":"hard"}"#), "Off On", Provisioned),
        (annotated("reboot.metal3.io/fence", ""), "ShutDown", Provisioned),
        (annotated("reboot.metal3.iox", ""), "", Provisioned),
        (annotated(annotation::INSPECT, ""), "", Provisioned),
    ] {
        let mut rig = Rig::settled(with_image());
        let found = rig.edit(patch.clone()).settle();
        assert_eq!((&*found, rig.host.state()), (done, state), "{patch}");
        assert!(!rig.host.annotations().contains_key(annotation::REBOOT));
    }
}

#[test]
fn a_system_that_does_not_shut_down_loses_its_power() {
    let mut rig = Rig::settled(with_image());
    rig.ignores_shutdown = true;
    assert_eq!(rig.edit(spec(json!({ "online": false }))).run(Duration::from_mins(2)), "ShutDown");
    assert_eq!(rig.run(Duration::from_mins(3)), "Off");
}

#[test]
fn a_host_that_may_not_be_powered_off_is_restarted() {
    let mut rig = Rig::new(with_image());
    let done = rig.edit(spec(json!({ "disablePowerOff": true }))).settle();
    assert_eq!(done, format!("{ENROL} BootAgent erase write EjectMedia Restart"));
    assert_eq!(rig.annotate(annotation::REBOOT, "").settle(), "RestartSoftly");
    assert_eq!(rig.delete().settle(), WIPE);
    assert!(rig.is_on && rig.is_released());

    let mut rig = Rig::settled(with_image());
    let unwiped = json!({ "disablePowerOff": true, "automatedCleaningMode": "disabled" });
    assert_eq!(
        rig.edit(spec(unwiped)).edit(spec(json!({ "image": null }))).settle(),
        "EjectMedia Restart"
    );
}

#[test]
fn only_a_forced_reboot_counts_before_provisioning() {
    let mut rig = Rig::settled(spec(json!({ "online": true })));
    assert_eq!(rig.annotate(annotation::REBOOT, "").settle(), "");
    assert_eq!(rig.annotate(annotation::REBOOT, r#"{"force":true}"#).settle(), "Off On");

    rig.is_agent_silent = true;
    assert_eq!(rig.edit(with_image()).settle(), "BootAgent");
    let first = rig.status().operation.clone().unwrap().id;
    assert_eq!(rig.annotate(annotation::REBOOT, r#"{"force":true}"#).settle(), "BootAgent");
    assert_ne!(rig.status().operation.clone().unwrap().id, first);
}

#[test]
fn a_second_inspection_wipes_nothing() {
    let mut rig = Rig::settled(json!({}));
    assert_eq!(rig.annotate(annotation::INSPECT, "").settle(), "BootAgent inspect EjectMedia");
    assert!(!rig.host.annotations().contains_key(annotation::INSPECT));
    assert_eq!(rig.host.state(), State::Available);
}

#[test]
fn deletion_wipes_only_what_hangar_manages() {
    let external = spec(json!({ "externallyProvisioned": true, "online": true }));
    for (start, detachment, done, is_released) in [
        (with_image(), None, WIPE, true),
        (with_image(), Some(""), "", true),
        (with_image(), Some(r#"{"deleteAction":"delay"}"#), "", false),
        (external, None, "ShutDown", true),
        (spec(json!({ "online": true })), None, "Off", true),
        (spec(json!({ "bmc": null })), None, "", true),
    ] {
        let mut rig = Rig::settled(start.clone());
        let found = rig.annotate(annotation::DETACHED, detachment).delete().run(DAY);
        assert_eq!((&*found, rig.is_released()), (done, is_released), "{start} {detachment:?}");
    }
}

#[test]
fn a_claimed_host_is_wiped_only_once_its_pool_lets_go() {
    let mut rig = Rig::settled(with_image());
    rig.host.finalizers_mut().push("hangar.dev/claim".into());
    assert_eq!(rig.delete().run(DAY), "");
    assert!(json!(rig.status().conditions).to_string().contains("waits for the host's pool"));
    rig.host.finalizers_mut().retain(|name| name != "hangar.dev/claim");
    assert_eq!(rig.settle(), WIPE);
}
