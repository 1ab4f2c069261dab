use std::{sync::LazyLock, time::Duration};

use hangar_crds::machine::{
    FailedUpgrade,
    MachinePhase::{self, *},
};
use hangar_crds::release::UserDataFormat;
use hangar_validation::Amount;
use jiff::Timestamp;

use super::*;

static NEW: LazyLock<MachineTemplate> = LazyLock::new(|| template("new"));

fn template(revision: &str) -> MachineTemplate {
    let sources = [(Source::Config, revision.into())].into();
    MachineTemplate { revision: revision.into(), sources, ..MachineTemplate::default() }
}

fn at(minute: i64) -> Timestamp {
    Timestamp::constant(minute * 60, 0)
}

fn member(name: &str, revision: &str, phase: MachinePhase) -> Member {
    Member {
        name: name.into(),
        template: template(revision).into(),
        phase,
        has_joined: !matches!(phase, Provisioning | Joining),
        health: if phase == NotReady { Health::NotReadySince(at(0)) } else { Health::NoKnownFault },
        ..Member::default()
    }
}

fn goal(size: usize) -> Goal<'static> {
    let wanted = Some(&*NEW);
    Goal {
        size,
        wanted,
        rolling_update: Some(RollingUpdateLimits { surge: 1, unavailable: 0 }),
        in_place: None,
        holds: Holds::default(),
    }
}

fn in_zone(name: &str, zone: &str, minute: i64) -> Member {
    Member { failure_domain: Some(zone.into()), created: at(minute), ..member(name, "new", Ready) }
}

#[test]
fn shrinking_takes_the_marked_then_the_unjoined_and_unhealthy_then_evens_the_zones() {
    let members = [
        in_zone("a-old", "a", 1),
        in_zone("a-middle", "a", 2),
        in_zone("a-young", "a", 3),
        in_zone("b-youngest", "b", 9),
        member("unhealthy", "new", NotReady),
        member("joining", "new", Joining),
        Member { is_marked_for_deletion: true, ..member("marked", "new", Ready) },
    ];
    assert_eq!(
        goal(2).step(&members).delete,
        ["marked", "joining", "unhealthy", "a-young", "a-middle"]
    );
}

#[test]
fn new_machines_fill_the_emptiest_domains_first() {
    let members = [in_zone("1", "a", 0), in_zone("2", "a", 0), in_zone("3", "b", 0)];
    let goal = goal(7);
    let failure_domains: Vec<_> =
        goal.failure_domains(["a", "b", "c"], &members).take(4).flatten().collect();
    assert_eq!(failure_domains, ["c", "b", "c", "a"]);
    assert_eq!(goal.failure_domains([], &members).next(), Some(None));
}

#[test]
fn a_draining_machine_is_replaced_at_once_and_not_deleted_twice() {
    let members = [Member { is_deleting: true, ..member("a", "new", Draining) }];
    assert_eq!(goal(1).step(&members), Step { create: 1, ..Step::default() });
}

#[test]
fn outdated_machines_that_cannot_be_seen_are_not_removed() {
    let members = ["a", "b", "c"].map(|name| member(name, "old", Unknown));
    assert_eq!(goal(3).step(&members), Step { create: 1, ..Step::default() });
}

#[test]
fn a_pool_that_cannot_make_machines_can_still_shrink() {
    let members = ["a", "b"].map(|name| member(name, "old", Ready));
    let blocked = |size| Goal { wanted: None, ..goal(size) }.step(&members);
    assert_eq!((blocked(5), blocked(1).delete.len()), (Step::default(), 1));
}

#[test]
fn an_outage_in_mid_rollout_deletes_no_machine() {
    for phase in [Provisioning, Unknown, Ready] {
        let members = [member("old", "old", Unknown), member("surge", "new", phase)];
        let during_outage = |size| Goal { wanted: None, ..goal(size) }.step(&members);
        assert_eq!((during_outage(1), during_outage(0).delete.len()), (Step::default(), 2));
    }
}

#[test]
fn a_newer_hangar_replaces_no_machine_until_a_restart_is_asked_for() {
    let members = [member("a", "new", Ready)];
    let mut wanted = template("new");
    let outcome = |wanted: &MachineTemplate| {
        let goal = Goal { wanted: Some(wanted), ..goal(1) };
        (goal.has_update_pending(&members[0]), goal.step(&members).create)
    };
    assert_eq!(outcome(&wanted), (false, 0));
    wanted.setup_version += 1;
    assert_eq!(outcome(&wanted), (true, 0));
    wanted.sources.insert(Source::Restart, "today".into());
    assert_eq!(outcome(&wanted), (false, 1));
}

#[test]
fn a_hold_rules_out_only_its_own_kind_of_step() {
    let members = [member("old", "old", Joining)];
    let step = |deletions, additions| {
        Goal { holds: Holds { deletions, additions }, ..goal(1) }.step(&members)
    };
    assert_eq!(step(false, false), Step { create: 1, ..step(false, true) });
    assert_eq!(step(true, false), Step::default(), "a surge waits for deletions too");
    assert_eq!(step(false, true), Step { delete: vec!["old".into()], ..Step::default() });
    let growing = |deletions, additions| {
        Goal { holds: Holds { deletions, additions }, ..goal(2) }.step(&members).create
    };
    assert_eq!([growing(true, false), growing(true, true)], [1, 0]);
}

#[test]
fn nothing_is_repaired_while_a_restore_holds_the_machines() {
    let restored = RepairPolicy { is_restored: true, ..POLICY };
    assert_eq!(repair(restored, &pool(&[NotReady, Ready])), Repair::Held(RepairHold::Restored));
}

#[test]
fn a_huge_pool_grows_in_bounded_steps() {
    assert_eq!(goal(2_000_000_000).step(&[]).create, MAX_JOINING);
}

#[test]
fn an_upgrade_in_place_counts_every_unavailable_machine_and_stops_at_a_failure() {
    let goal = Goal { in_place: Some(2), ..goal(3) };
    let mut members = ["a", "b", "c"].map(|name| member(name, "old", Ready));
    assert_eq!(goal.step(&members).upgrade.len(), 2);
    members[0].phase = NotReady;
    assert_eq!(goal.step(&members).upgrade.len(), 1);
    members[1].failed_upgrade = Some(FailedUpgrade { revision: "new".into(), message: "".into() });
    assert_eq!(goal.step(&members), Step::default());
}

#[test]
fn other_hardware_takes_a_new_machine_even_in_place() {
    let sources = [(Source::Platform, "larger".into())].into();
    let larger =
        MachineTemplate { sources, user_data: UserDataFormat::Ignition, ..template("new") };
    let wanted = Some(&larger);
    let step = Goal { wanted, in_place: Some(1), ..goal(1) }.step(&[member("a", "old", Ready)]);
    assert_eq!(step, Step { create: 1, ..Step::default() });
}

const POLICY: RepairPolicy = RepairPolicy {
    not_ready_timeout: Duration::from_secs(8 * 60),
    startup_timeout: Duration::from_secs(20 * 60),
    max_unhealthy: None,
    has_ready_peer: false,
    is_restored: false,
};

fn pool(phases: &[MachinePhase]) -> Vec<Member> {
    phases.iter().zip(0..).map(|(phase, n)| member(&format!("m{n}"), "new", *phase)).collect()
}

/// What is decided after an hour's watch.
fn repair(policy: RepairPolicy, members: &[Member]) -> Repair {
    let goal = goal(members.len());
    let mut observed_since = ObservedSince::default();
    policy.plan(&goal, members, &mut observed_since, at(0));
    policy.plan(&goal, members, &mut observed_since, at(60))
}

#[test]
fn each_kind_of_fault_is_repaired() {
    let gone = Member { health: Health::InstanceGone, ..member("m0", "new", Failed) };
    for (members, cause) in [
        (pool(&[NotReady, Ready]), "its Node stays NotReady"),
        (pool(&[Joining]), "it never joined"),
        (vec![gone], "its instance is gone"),
    ] {
        assert_eq!(repair(POLICY, &members), Repair::Replace { name: "m0".into(), cause });
    }
}

#[test]
fn nothing_is_repaired_while_many_are_unhealthy_or_any_is_unseen() {
    let many = pool(&[NotReady, NotReady, NotReady, Ready, Ready, Ready, Ready]);
    assert_eq!(repair(POLICY, &many), Repair::Held(RepairHold::TooMany { unhealthy: 3 }));
    assert_eq!(
        repair(POLICY, &pool(&[NotReady, Ready, Unknown])),
        Repair::Held(RepairHold::Unobservable)
    );
    let with_peer = RepairPolicy { has_ready_peer: true, ..POLICY };
    assert_eq!(repair(with_peer, &pool(&[NotReady; 2])), Repair::Held(RepairHold::MaybeCutOff));
    assert_eq!(repair(POLICY, &pool(&[NotReady])), Repair::Held(RepairHold::MaybeCutOff));

    assert!(matches!(repair(with_peer, &pool(&[NotReady])), Repair::Replace { .. }));
    let bold = RepairPolicy { max_unhealthy: Some(Amount::Percent(100)), ..POLICY };
    assert!(matches!(repair(bold, &pool(&[NotReady; 3])), Repair::Replace { .. }));
}

#[test]
fn the_last_node_back_from_an_outage_gets_a_whole_timeout() {
    let goal = goal(3);
    let mut observed_since = ObservedSince::default();
    POLICY.plan(&goal, &pool(&[Ready; 3]), &mut observed_since, at(0));
    POLICY.plan(&goal, &pool(&[NotReady; 3]), &mut observed_since, at(1));
    let last = pool(&[Ready, Ready, NotReady]);
    assert_eq!(POLICY.plan(&goal, &last, &mut observed_since, at(60)), Repair::At(at(68)));
}

#[test]
fn a_second_repair_waits_for_the_first_ones_successor() {
    let mut members = pool(&[NotReady, Ready, Ready, Joining]);
    members[3].created = at(59);
    assert_eq!(repair(POLICY, &members), Repair::At(at(79)));
}

#[test]
fn a_machine_is_not_replaced_for_the_time_that_its_server_is_erased() {
    let mut members = pool(&[Ready, Ready, Provisioning]);
    assert!(matches!(repair(POLICY, &members), Repair::Replace { .. }));
    members[2].is_erasing = true;
    assert_eq!(repair(POLICY, &members), Repair::At(at(80)));
    (members[2].is_erasing, members[2].erased_at) = (false, Some(at(50)));
    assert_eq!(repair(POLICY, &members), Repair::At(at(70)));
}
