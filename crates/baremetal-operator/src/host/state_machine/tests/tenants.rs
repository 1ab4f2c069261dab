//! No tenant gets another's data.

use super::*;

/// As a pool of a cluster in `namespace` does.
fn claim(rig: &mut Rig, namespace: &str) -> String {
    let consumer = json!({ "namespace": format!("{namespace}-cluster"), "name": "machine" });
    rig.annotate(annotation::CLAIMED_FOR, namespace).edit(spec(json!({ "consumerRef": consumer })));
    rig.edit(with_image()).settle()
}

fn release(rig: &mut Rig) -> &mut Rig {
    rig.edit(spec(json!({ "image": null, "online": false }))).settle();
    rig.annotate(annotation::CLAIMED_FOR, Value::Null).edit(spec(json!({ "consumerRef": null })));
    rig.settle();
    rig
}

fn used_by(namespace: &str) -> Rig {
    let mut rig = Rig::settled(json!({}));
    assert_eq!(claim(&mut rig, namespace), FIRST_INSTALL);
    rig
}

fn cleaning(mode: &str) -> Value {
    spec(json!({ "automatedCleaningMode": mode }))
}

#[test]
fn a_server_is_erased_for_another_tenant_and_not_for_the_same() {
    let mut rig = used_by("a");
    for (tenant, done) in
        [("a", INSTALL), ("b", FIRST_INSTALL), ("b", INSTALL), ("a", FIRST_INSTALL)]
    {
        assert_eq!(claim(release(&mut rig), tenant), done);
        assert_eq!(rig.status().tenant.as_deref(), Some(tenant));
    }
    // The host's own namespace is a tenant like any other.
    assert_eq!(release(&mut rig).edit(with_image()).settle(), FIRST_INSTALL);
    assert_eq!(rig.status().tenant.as_deref(), Some("rack"));
}

#[test]
fn whatever_leaves_the_last_tenant_in_doubt_has_the_server_erased() {
    type Mishap = fn(&mut Rig);
    let mishaps: [Mishap; 6] = [
        |rig| drop(rig.edit(json!({ "status": null })).settle()),
        |rig| drop(rig.edit(json!({ "metadata": { "uid": "restored" } })).settle()),
        |rig| {
            rig.annotate(annotation::DETACHED, "").settle();
            rig.annotate(annotation::DETACHED, Value::Null);
        },
        |rig| drop(rig.annotate(annotation::CLAIMED_FOR, "b").settle()),
        |rig| {
            rig.observed.duplicate = Some("a duplicate".into());
            rig.settle();
            rig.observed.duplicate = None;
        },
        |rig| {
            let status = json!(rig.status()).to_string();
            rig.edit(json!({ "status": null })).annotate(annotation::DISKS, Value::Null);
            rig.annotate(annotation::STATUS, status).settle();
        },
    ];
    for (index, mishap) in mishaps.into_iter().enumerate() {
        for first_waiver in [Value::Null, json!("")] {
            let mut rig = used_by("a");
            rig.annotate(annotation::SKIP_ERASE_AFTER, first_waiver);
            rig.observed.last_tenant = Some("a".into());
            mishap(&mut rig);
            assert_eq!(claim(release(&mut rig), "a"), FIRST_INSTALL, "{index}");
        }
    }
}

#[test]
fn nothing_is_written_until_an_erasure_has_succeeded() {
    let mut rig = used_by("a");
    release(&mut rig).broken = "erase";
    claim(&mut rig, "b");
    let done = rig.run(DAY);
    assert!(done.matches("erase").count() > 5 && !done.contains("write"), "{done}");
    assert_eq!((rig.status().tenant.as_deref(), rig.error()), (Some("a"), "cannot erase"));
    rig.broken = "nothing";
    assert_eq!(claim(release(&mut rig), "b"), FIRST_INSTALL);
}

#[test]
fn an_erasure_that_misses_a_disk_goes_on_after_a_new_inspection() {
    let mut rig = used_by("a");
    release(&mut rig).broken = "erase";
    claim(&mut rig, "b");
    rig.broken = "nothing";
    assert_eq!(rig.annotate(annotation::INSPECT, "").settle(), format!("{ENROL} {FIRST_INSTALL}"));
    assert_eq!(rig.status().tenant.as_deref(), Some("b"));
}

#[test]
fn an_erasure_that_succeeds_ends_the_error_of_the_last() {
    let mut rig = used_by("a");
    release(&mut rig).broken = "erase";
    claim(&mut rig, "b");
    rig.broken = "nothing";
    rig.now += DAY;
    rig.observed.agent.quiet_since = rig.now;
    while rig.status().tenant.as_deref() != Some("b") {
        assert_eq!(rig.error(), "cannot erase");
        assert_eq!(rig.step(), None);
    }
    assert_eq!((rig.host.state(), rig.error()), (State::Provisioning, ""));
}

#[test]
fn hosts_with_no_tenant_and_no_pin_on_record_are_left_as_they_are() {
    for is_claimed in [true, false] {
        let mut rig = used_by("a");
        if !is_claimed {
            release(&mut rig);
        }
        // As the last release leaves them.
        rig.annotate(annotation::CLAIMED_FOR, Value::Null)
            .annotate(annotation::ROOT_DISK, Value::Null);
        rig.edit(json!({ "status": { "tenant": null } })).restart();
        let before = (rig.host.state(), rig.host.spec.clone(), rig.is_on);
        assert_eq!(rig.run(DAY), "");
        assert_eq!(
            ((rig.host.state(), rig.host.spec.clone(), rig.is_on), rig.error()),
            (before, "")
        );
        assert_eq!(claim(release(&mut rig), "a"), FIRST_INSTALL);
    }
}

#[test]
fn an_erasure_takes_as_long_as_it_goes_on() {
    let mut rig = used_by("a");
    release(&mut rig).is_agent_silent = true;
    assert_eq!(claim(&mut rig, "b"), "BootAgent");
    for _ in 0..100 {
        rig.now += Duration::from_mins(20);
        rig.observed.agent.quiet_since = rig.now;
        assert_eq!(rig.settle(), "");
    }
    assert_eq!(rig.run(Duration::from_mins(30)), "EjectMedia");
}

#[test]
fn data_that_is_kept_is_neither_erased_nor_handed_to_another_tenant_unasked() {
    let waiver =
        |tenant| json!({ "metadata": { "annotations": { annotation::SKIP_ERASE_AFTER: tenant } } });
    for (answer, done) in [
        (cleaning("metadata"), FIRST_INSTALL),
        (waiver("a"), INSTALL),
        (waiver("c"), ""),
        (waiver(""), ""),
    ] {
        let mut rig = used_by("a");
        assert_eq!(claim(release(rig.edit(cleaning("disabled"))), "a"), INSTALL);
        let powered = claim(release(&mut rig), "b");
        assert!(!powered.contains("BootAgent") && rig.error().contains("skip-erase-after=a"));
        assert_eq!(rig.edit(answer.clone()).settle(), done, "{answer}");
    }
}

#[test]
fn a_new_host_that_keeps_its_data_goes_by_the_servers_record() {
    for (on_record, consumer, is_installed) in [
        (None, None, true),
        (Some("rack"), None, true),
        (Some("other"), None, false),
        (None, Some("other"), false),
        (Some("other"), Some("other"), true),
    ] {
        let mut rig = Rig::settled(cleaning("disabled"));
        rig.observed.last_tenant = on_record.map(String::from);
        rig.edit(spec(json!({ "consumerRef": { "namespace": consumer } })));
        let done = rig.edit(with_image()).settle();
        assert_eq!((done == INSTALL, rig.error().is_empty()), (is_installed, is_installed));
        assert!(!done.contains("erase"), "{on_record:?} {consumer:?}");
    }
}

#[test]
fn turning_cleaning_off_stops_an_erasure() {
    let mut rig = Rig::settled(json!({}));
    rig.is_agent_silent = true;
    rig.edit(with_image()).settle();
    assert_eq!(agent::task(&rig.host), Some(agent::AgentTask::Erase));
    assert_eq!(agent::task(&rig.edit(cleaning("disabled")).host), None);
    rig.is_agent_silent = false;
    assert_eq!(rig.settle(), format!("EjectMedia {INSTALL}"));
}

#[test]
fn a_server_that_is_new_can_be_spared_its_first_erasure() {
    let mut rig = Rig::settled(json!({}));
    assert_eq!(claim(rig.annotate(annotation::SKIP_ERASE_AFTER, ""), "a"), INSTALL);
    assert_eq!(claim(release(&mut rig), "b"), FIRST_INSTALL);
}
