//! Hosts that were restored, moved, or pointed elsewhere.

use super::*;
use crate::host::state_machine::DiskState;

#[test]
fn a_lost_status_wipes_nothing() {
    let claimed = spec(json!({ "consumerRef": { "name": "someone" } }));
    for (edit, done, state) in [
        (with_image(), "", State::Provisioned),
        (spec(json!({ "externallyProvisioned": true })), "", State::ExternallyProvisioned),
        (json!({}), "BootAgent inspect EjectMedia", State::Available),
        (claimed, "BootAgent inspect EjectMedia", State::Available),
    ] {
        let mut rig = Rig::settled(json!({}));
        rig.edit(edit.clone()).settle();
        rig.edit(json!({ "metadata": { "uid": "restored" }, "status": null })).restart();
        assert_eq!((&*rig.run(DAY), rig.host.state()), (done, state), "{edit}");
    }
}

#[test]
fn a_host_that_comes_from_elsewhere_is_adopted() {
    for sign in [
        json!({ "metadata": { "finalizers": ["baremetalhost.metal3.io"] } }),
        json!({ "metadata": { "annotations": { annotation::DISKS: "to-clean" } } }),
        json!({ "metadata": { "annotations": { annotation::STATUS: "{ not JSON" } } }),
        spec(json!({ "consumerRef": { "name": "someone" } })),
        spec(json!({ "consumerRef": { "name": "someone" }, "image": null })),
    ] {
        let mut rig = Rig::new(with_image());
        rig.is_on = true;
        assert_eq!(rig.edit(sign.clone()).run(DAY), "", "{sign}");
        assert_eq!(rig.host.state(), State::Provisioned);
        let released = spec(json!({ "consumerRef": null, "image": null, "online": false }));
        assert_eq!(rig.edit(released).settle(), WIPE, "{sign}");
    }
}

#[test]
fn the_status_annotation_restores_only_an_empty_status() {
    let old = Rig::settled(with_image());
    let mut moved = Rig::new(with_image());
    moved.is_on = true;
    assert_eq!(moved.annotate(annotation::STATUS, json!(old.status()).to_string()).settle(), "");
    assert_eq!(moved.status().operation_history, old.status().operation_history);

    let stale = json!({ "provisioning": { "state": "available", "ID": "" } }).to_string();
    assert_eq!(moved.annotate(annotation::STATUS, stale).settle(), "");
    assert!(!moved.host.annotations().contains_key(annotation::STATUS));
}

#[test]
fn disks_in_use_that_nothing_accounts_for_wait_for_a_person() {
    let annotated =
        |key: &str, value: &str| json!({ "metadata": { "annotations": { key: value } } });
    let image = json!({ "url": "https://a/b" });
    let stale = json!({ "provisioning": { "state": "provisioned", "ID": "", "image": image } });
    let bare = json!({ "provisioning": { "state": "provisioned", "ID": "" } });
    for marks in [
        json!({ annotation::DISKS: "in-use" }),
        json!({ annotation::DISKS: "in-use", annotation::STATUS: stale.to_string() }),
        json!({ annotation::STATUS: bare.to_string() }),
    ] {
        for (answer, done, state) in [
            (annotated(annotation::DISKS, "to-clean"), ENROL, State::Available),
            (with_image(), "", State::Provisioned),
            (
                json!({ "metadata": { "deletionTimestamp": "1970-01-01T00:00:00Z" } }),
                "",
                State::Deleting,
            ),
        ] {
            let mut rig = Rig::new(json!({ "metadata": { "annotations": marks } }));
            rig.is_on = true;
            assert_eq!(rig.run(Duration::from_hours(1)), "", "{marks}");
            assert!(rig.error().contains("hangar.dev/disks=to-clean"), "{marks}");
            let found = rig.edit(answer).settle();
            assert_eq!((&*found, rig.host.state(), rig.error()), (done, state, ""), "{marks}");
        }
    }
}

#[test]
fn the_record_outweighs_the_status_annotation() {
    let stale = |state| {
        let provisioning = json!({ "state": state, "ID": "", "image": { "url": "https://a/old" } });
        json!({ "provisioning": provisioning, "hardware": { "ramMebibytes": 7 } }).to_string()
    };
    for state in
        ["available", "ready", "preparing", "provisioning", "provisioned", "deprovisioning"]
    {
        let mut rig = Rig::settled(with_image());
        rig.edit(json!({ "status": null })).annotate(annotation::STATUS, stale(state));
        assert_eq!((&*rig.run(DAY), rig.host.state()), ("", State::Provisioned), "{state}");
        assert_eq!(rig.status().hardware.as_ref().unwrap().ram_mebibytes, Some(7));
    }
    let mut dirty = Rig::new(json!({}));
    dirty.annotate(annotation::DISKS, "to-clean").annotate(annotation::STATUS, stale("available"));
    assert_eq!(dirty.settle(), WIPE);
}

#[test]
fn a_status_annotation_need_not_name_the_image() {
    let mut rig = Rig::new(with_image());
    rig.is_on = true;
    let status = json!({ "provisioning": { "state": "provisioned", "ID": "" } }).to_string();
    assert_eq!(rig.annotate(annotation::STATUS, status).run(DAY), "");
    assert_eq!(rig.host.state(), State::Provisioned);
}

#[test]
fn a_status_annotation_claims_no_server() {
    let status =
        json!({ "provisioning": { "state": "available", "ID": "uid" }, "system": "theirs" });
    let mut rig = Rig::new(json!({}));
    rig.broken = "Contact";
    rig.annotate(annotation::STATUS, status.to_string()).settle();
    assert_eq!((rig.host.state(), &rig.status().system), (State::Available, &None));
}

#[test]
fn a_host_that_is_pointed_at_another_server_starts_afresh() {
    for broken in ["nothing", "clean"] {
        let mut rig = Rig::new(json!({}));
        rig.broken = broken;
        rig.settle();
        rig.annotate(annotation::DETACHED, "").settle();
        rig.broken = "nothing";
        rig.system = "another";
        rig.hardware.ram_mebibytes = Some(7);
        rig.restart();
        assert_eq!(rig.annotate(annotation::DETACHED, Value::Null).settle(), ENROL, "{broken}");
        assert_eq!(rig.status().hardware.as_ref(), Some(&rig.hardware));
    }
}

#[test]
fn another_server_is_cleaned_even_if_the_write_of_its_record_is_lost() {
    let mut rig = Rig::settled(json!({}));
    rig.system = "another";
    rig.restart();
    (0..2).for_each(|_| drop(rig.step()));
    assert_eq!(DiskState::of(&rig.host), Some(DiskState::ToClean));
    assert_eq!(rig.annotate(annotation::DISKS, "free").settle(), ENROL);
}

#[test]
fn a_host_that_loses_its_server_stops_its_agent_and_forgets_what_it_knew() {
    let mut rig = Rig::settled(json!({}));
    rig.is_agent_silent = true;
    assert_eq!(rig.annotate(annotation::INSPECT, "").settle(), "BootAgent");
    rig.is_agent_silent = false;
    rig.observed.duplicate = Some("a duplicate".into());
    assert_eq!((&*rig.settle(), rig.error(), &rig.status().system), ("", "a duplicate", &None));
    rig.observed.duplicate = None;
    assert_eq!(rig.settle(), ENROL);
}
