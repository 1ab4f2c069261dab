//! What goes wrong is shown, and tried again ever more slowly.

use hangar_crds::bare_metal_host::ErrorType;

use super::{rig::login, *};
use crate::host::state_machine::LoginError;

#[test]
fn a_wrong_password_is_tried_slowly_and_a_new_one_at_once() {
    let mut rig = Rig::new(json!({}));
    rig.broken = "Contact";
    for failures in 1..=12 {
        assert_eq!(rig.settle(), "Contact");
        rig.restart();
        assert_eq!(rig.settle(), "");
        let at = rig.status().retry.clone().unwrap().at.0;
        let least = 1 << (failures - 1).min(8);
        assert!((least..2 * least).contains(&at.duration_since(rig.now).as_mins()), "{failures}");
        rig.now = if failures < 12 { at } else { rig.now };
    }
    assert_eq!(rig.status().error_type, Some(ErrorType::Registration));
    rig.broken = "nothing";
    rig.observed.login = Ok(login("2"));
    assert_eq!(rig.settle(), ENROL);
    assert_eq!((rig.error(), rig.status().error_count), ("", 0));
    assert_eq!(rig.status().good_credentials, Some(login("2")));
}

#[test]
fn a_user_who_may_only_read_is_tried_ever_more_slowly() {
    let mut rig = Rig::new(json!({}));
    rig.is_read_only = true;
    assert!(rig.run(Duration::from_hours(1)).matches("BootAgent").count() <= 6);
    assert_eq!(rig.status().error_type, Some(ErrorType::Inspection));
    rig.is_read_only = false;
    rig.observed.login = Ok(login("2"));
    assert_eq!(rig.settle(), ENROL);
}

#[test]
fn a_provisioned_host_keeps_its_state_while_its_bmc_is_lost() {
    let mut rig = Rig::settled(with_image());
    rig.broken = "Contact";
    rig.restart();
    rig.run(DAY);
    assert_eq!(rig.status().error_type, Some(ErrorType::ProvisionedRegistration));
    rig.broken = "nothing";
    assert_eq!((&*rig.run(DAY), rig.error(), rig.host.state()), ("", "", State::Provisioned));
}

#[test]
fn one_image_is_tried_five_times() {
    for correction in
        [json!({ "image": { "checksum": "d" } }), json!({ "rootDeviceHints": { "wwn": "w" } })]
    {
        let mut rig = Rig::new(with_image());
        rig.broken = "write";
        assert_eq!(rig.run(DAY).matches("write").count(), 5);
        assert!(rig.error().starts_with("cannot write; writing this image failed 5 times"));
        rig.broken = "nothing";
        assert_eq!(rig.edit(spec(json!({ "description": "other" }))).run(DAY), "");
        assert_eq!(rig.edit(spec(correction)).settle(), INSTALL);
        assert_eq!((rig.error(), rig.status().provisioning_fail_count), ("", 0));
    }
}

#[test]
fn an_agent_that_never_calls_is_given_up_on() {
    let mut rig = Rig::new(json!({}));
    rig.is_agent_silent = true;
    assert_eq!(rig.run(Duration::from_mins(30)), "BootAgent EjectMedia");
    assert_eq!(rig.status().error_type, Some(ErrorType::Inspection));
    assert!(rig.error().contains("never called"));
}

#[test]
fn a_written_image_is_not_written_again_because_its_cd_would_not_eject() {
    let mut rig = Rig::settled(json!({}));
    rig.broken = "EjectMedia";
    assert_eq!(rig.edit(with_image()).settle(), "BootAgent erase write EjectMedia");
    rig.broken = "nothing";
    assert_eq!(rig.run(DAY), "EjectMedia On");
}

#[test]
fn what_cannot_be_done_is_said_and_not_tried() {
    let image = |fields| json!({ "image": fields });
    for (fields, state, words) in [
        (json!({ "bmc": { "address": "redfish://bmc" } }), State::Registering, "network boot"),
        (json!({ "bootMode": "legacy" }), State::Inspecting, "legacy"),
        (json!({ "architecture": "s390x" }), State::Inspecting, "only on x86_64"),
        (json!({ "customDeploy": { "method": "a" } }), State::Available, "customDeploy"),
        (json!({ "hardwareProfile": "mine" }), State::Available, "not known"),
        (image(json!({ "format": "vmdk" })), State::Available, "raw or qcow2"),
        (image(json!({ "url": "oci://a/b" })), State::Available, "http or https"),
        (image(json!({ "checksum": null })), State::Available, "checksum"),
    ] {
        let mut rig = Rig::new(with_image());
        assert!(!rig.edit(spec(fields.clone())).settle().contains("write"));
        assert!(rig.host.state() == state && rig.error().contains(words), "{fields}");
        let settled = rig.host.clone();
        rig.restart();
        rig.run(Duration::from_hours(1));
        assert_eq!(rig.host, settled, "{fields}");
    }
}

#[test]
fn a_deletion_that_cannot_go_on_ends_and_says_what_it_left() {
    type Mishap = fn(&mut Rig);
    let mishaps: [(Mishap, _, _); 6] = [
        (|rig| rig.broken = "Contact", 2, 15),
        (|rig| rig.observed.login = Err(LoginError::NoSecret("login".into())), 2, 10),
        (|rig| rig.observed.duplicate = Some("a duplicate".into()), 2, 10),
        (|rig| rig.is_read_only = true, 2, 30),
        (|rig| rig.broken = "clean", 1, 15),
        (|rig| rig.is_agent_silent = true, 1, 135),
    ];
    for (index, (mishap, steps_left, minutes)) in mishaps.into_iter().enumerate() {
        let mut rig = Rig::settled(with_image());
        mishap(&mut rig);
        rig.restart();
        rig.delete().run(Duration::from_mins(5));
        assert!(json!(rig.status().conditions).to_string().contains("deletion waits for"));
        assert!(!rig.is_released());
        rig.run(Duration::from_mins(minutes));
        assert_eq!((rig.is_released(), rig.skipped_steps.len()), (true, steps_left), "{index}");
        assert!(rig.skipped_steps[0].contains("without being wiped"));
    }
}
