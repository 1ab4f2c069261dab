//! Tables of etcds, and the step that each gets.
//!
//! A row has a word for each seat: how etcd lists it, and then what else is true of it.

use std::time::Duration;

use hangar_blueprint::component::EtcdMember;
use hangar_crds::names::ClusterId;
use serde_json::json;

use super::{
    decide::{DefragHistory, Step, decide, is_overdue},
    gateway::{EtcdStatus, Header, Member, Status},
    target::{ExpectedMembers, MemberSlot},
    *,
};
use crate::workloads::Pvc;

const QUOTA: u64 = 1000;
/// The place of each seat's member in a list that is sorted by id, as etcd's is.
pub(super) const ORDERS: [[u64; 3]; 6] =
    [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

/// The first seat leads, and holds the lock unless the row says `open`.
fn parse(row: &str) -> (ExpectedMembers, EtcdStatus) {
    let id = ClusterId::new("clusters", "one");
    let mut expected = ExpectedMembers {
        slots: vec![],
        recovery: None,
        membership: [].into(),
        quota: QUOTA,
        is_settled: true,
    };
    let mut etcd = EtcdStatus {
        leader: EtcdMember::new(&id, 0),
        members: vec![],
        statuses: [].into(),
        votes: [].into(),
    };
    for (ordinal, word) in row.split_whitespace().enumerate() {
        let is = |fact| word.split(',').any(|it| it == fact);
        let member = EtcdMember::new(&id, ordinal);
        let id = ordinal.to_string();
        if !is("vacant") {
            let times = if ordinal == 0 && !is("open") { 2 } else { 1 };
            etcd.members.push(Member {
                id: id.clone(),
                peer_urls: vec![member.peer_url(); times],
                client_urls: Vec::from_iter((!is("new")).then(|| member.client_url())),
                is_learner: is("learner"),
            });
        }
        if !["vacant", "learner", "unchecked"].into_iter().any(is) {
            etcd.votes.insert(id.clone(), !is("voteless"));
        }
        if !["vacant", "new", "silent"].into_iter().any(is) {
            let sizes = word.split(',').find_map(|fact| fact.split_once('/')).unwrap_or(("9", "9"));
            let alarms = [("alarm", "NOSPACE"), ("corrupt", "CORRUPT")];
            let alarms = alarms.into_iter().filter(|(fact, _)| is(fact));
            let status = Status {
                header: Header { member_id: id.clone(), revision: 7 },
                leader: Some("0".into()),
                db_size_in_use: sizes.0.parse().unwrap(),
                db_size: sizes.1.parse().unwrap(),
                errors: alarms.map(|(_, alarm)| format!("memberID:1 alarm:{alarm} ")).collect(),
            };
            etcd.statuses.insert(id, status);
        }
        let pod = MemberPod {
            address: (!is("pending")).then(|| [10, 0, 0, 1].into()),
            has_turned_unready: is("unready"),
            is_empty: is("empty"),
            is_backing_off: is("stuck"),
            ..MemberPod::default()
        };
        let pvc = (!is("bare")).then(|| Pvc { is_lost: is("lost"), ..Pvc::default() });
        expected.slots.push(MemberSlot { member, is_wanted: !is("later"), pod: Some(pod), pvc });
    }
    (expected, etcd)
}

fn describe(step: Option<Step>) -> String {
    match step {
        None => "nothing".into(),
        Some(Step::Lock(member)) if member.is_learner => "lock a learner".into(),
        Some(Step::Lock(_)) => "lock".into(),
        Some(Step::Unlock(member)) => format!("unlock {}", member.id),
        Some(Step::Remove(_, member)) => format!("remove {}", member.id),
        Some(Step::Promote(_, member)) => format!("promote {}", member.id),
        Some(Step::AddLearner(slot)) => format!("add {}", slot.member.name),
        Some(Step::Restart(slot)) => format!("restart {}", slot.member.name),
        Some(Step::Discard(slot)) => format!("discard {}", slot.member.name),
        Some(Step::Defragment(member)) => format!("defragment {}", member.name),
        Some(Step::Reclaim { revision, members }) => {
            let names: Vec<_> = members.iter().map(|member| &*member.name).collect();
            format!("reclaim {revision} {}", names.join(" "))
        }
        Some(Step::Disarm) => "disarm".into(),
    }
}

/// Each row must hold in every order of ids.
fn check(change: impl Fn(&mut ExpectedMembers, &mut DefragHistory), table: &str) {
    for row in table.lines().skip(1) {
        let (slots, wanted) = row.split_once("=> ").unwrap();
        let (mut expected, mut etcd) = parse(slots);
        let mut history = DefragHistory::default();
        change(&mut expected, &mut history);
        for order in ORDERS {
            etcd.members.sort_by_key(|member| order[member.id.parse::<usize>().unwrap()]);
            assert_eq!(describe(decide(&expected, &etcd, history).0), wanted, "{slots} {order:?}");
        }
    }
}

#[test]
fn an_emptied_member_is_removed_added_as_a_learner_and_promoted() {
    let table = "
        voter       voter  voter                    => nothing
        voter       voter  silent,empty             => remove 2
        voter       voter  silent,lost              => remove 2
        voter       voter  vacant,empty             => add etcd-2
        voter       voter  learner,new,pending      => nothing
        voter       voter  learner,new,empty        => unlock 0
        voter,open  voter  learner,new,empty        => nothing
        voter,open  voter  learner,new,empty,stuck  => restart etcd-2
        voter,open  voter  learner,new,stuck        => discard etcd-2
        voter,open  voter  learner,new,lost         => discard etcd-2
        voter,open  voter  learner                  => lock
        voter,open  learner  vacant,later           => lock
        voter       voter  learner,empty            => promote 2
        voter       voter  learner,silent,empty     => remove 2
        voter,open                                  => nothing";
    check(|_, _| (), table);
}

#[test]
fn nothing_is_done_to_a_member_that_may_have_data_or_beside_another_that_is_unwell() {
    let table = "
        voter       voter         silent        => nothing
        voter       voter         silent,stuck  => nothing
        voter       voter         voter,empty   => nothing
        voter       voter         voter,lost    => nothing
        voter,open  voter         new,stuck     => nothing
        voter       silent        silent,empty  => nothing
        voter       silent,empty  silent,empty  => nothing
        voter       silent        vacant        => nothing
        voter       silent        learner       => nothing";
    check(|_, _| (), table);
}

#[test]
fn members_without_a_vote_are_replaced_one_at_a_time_and_only_while_all_others_run() {
    let table = "
        voter  voter            voteless               => remove 2
        voter  voteless         voteless               => remove 1
        voter  vacant           voteless               => add etcd-1
        voter  voteless         learner                => promote 2
        voter  voteless         learner,new            => unlock 0
        voter  voteless         silent,empty           => remove 2
        voter  voter            voteless,silent,empty  => remove 2
        voter  voter            voteless,silent        => nothing
        voter  voteless,silent  voteless               => nothing
        voter  silent           voteless               => nothing
        voter  voter,corrupt    voteless               => nothing
        voter  unchecked        unchecked              => nothing";
    check(|_, _| (), table);
}

#[test]
fn only_members_that_raft_counts_are_reported_as_voters() {
    let votes = |row| {
        let (expected, etcd) = parse(row);
        let report = decide(&expected, &etcd, DefragHistory::default()).1;
        Vec::from_iter(report.membership.values().map(|member| member.votes))
    };
    assert_eq!(votes("voter silent voteless"), [true, true, false]);
    assert_eq!(votes("voter voter learner"), [true, true]);
    assert_eq!(votes("voter voter unchecked"), [true; 0]);
}

#[test]
fn a_missing_quorum_is_an_outage_within_a_minute_of_its_loss_and_a_restart_is_none() {
    for (row, seconds, wanted) in [
        ("silent", 30, false),
        ("silent", 45, true),
        ("unready silent silent", 2, false),
        // The kubelet has taken half a minute to tell.
        ("unready silent silent", 5, true),
    ] {
        assert_eq!(is_overdue(&parse(row).0, Duration::from_secs(seconds)), wanted, "{row}");
    }
}

#[test]
fn a_recovery_discards_volumes_only_once_the_survivor_leads_alone() {
    let stage = |members| Some((1, Recovery { survivor: 0, members }));
    let table = "
        voter         later              later              => nothing
        silent        vacant,later       vacant,later       => nothing
        voter         vacant,later       vacant,later       => discard etcd-1
        voter         vacant,later,bare  vacant,later       => discard etcd-2
        voter         vacant,later,bare  vacant,later,bare  => nothing";
    check(|expected, _| expected.recovery = stage(1), table);
    check(
        |expected, _| expected.recovery = stage(0),
        "\nvoter vacant,later vacant,later => nothing",
    );
    check(
        |expected, _| expected.recovery = stage(2),
        "\nvoter vacant vacant,later,bare => add etcd-1",
    );

    for (row, members, is_complete) in [
        ("voter later later", 1, false),
        ("voter vacant,later vacant,later,bare", 1, false),
        ("voter vacant,later,bare vacant,later,bare", 1, true),
        ("voter learner vacant,later,bare", 2, false),
        ("voter voter vacant,later,bare", 2, true),
    ] {
        let (expected, etcd) = parse(row);
        let expected = ExpectedMembers { recovery: stage(members), ..expected };
        let (_, report) = decide(&expected, &etcd, DefragHistory::default());
        assert_eq!(report.completed.is_some(), is_complete, "{row}");
    }
}

#[test]
fn followers_are_defragmented_before_the_leader_and_only_while_all_is_well() {
    let table = "
        100/300  100/300  100/300  => defragment etcd-1
        100/300  100/100  100/100  => defragment etcd-0
        200/300  200/300  200/300  => nothing
        10/50    10/50    10/50    => nothing
        700/800  700/700  700/700  => defragment etcd-0
        100/300  100/300  silent   => nothing";
    check(|_, _| (), table);
    let held = "\n100/300 100/300 100/300 => nothing";
    check(|expected, _| expected.is_settled = false, held);
    check(|_, history| history.is_cooling_down = true, held);
}

#[test]
fn a_full_etcd_is_reclaimed_once_for_each_revision_and_disarmed_when_it_has_room() {
    let table = "
        990/999,alarm  990/999  990/999  => reclaim 7 etcd-1 etcd-2 etcd-0
        500/500,alarm  500/999  silent   => reclaim 7 etcd-1 etcd-0
        500/500,alarm  500/500  500/500  => disarm";
    check(|_, _| (), table);
    check(|_, history| history.reclaimed_at = Some(7), "\n990/999,alarm => nothing");

    let space = |row| {
        let (expected, etcd) = parse(row);
        decide(&expected, &etcd, DefragHistory::default()).1.space.unwrap()
    };
    assert_eq!(
        ["799/799", "800/800", "9/9,alarm"].map(space),
        [Space::Enough, Space::Filling, Space::Full]
    );
}

#[test]
fn a_pod_is_empty_only_by_its_last_words_and_while_it_does_not_run() {
    let is_empty = |message: &str, state: &str| {
        let last = json!({ "terminated": { "exitCode": 1, "message": message } });
        let container = json!({ "started": false, "state": { state: {} }, "lastState": last });
        let pod = json!({ "status": { "containerStatuses": [container] } });
        MemberPod::of(&serde_json::from_value(pod).unwrap()).is_empty
    };
    let unequal =
        r#"{"level":"fatal","error":"error validating peerURLs: member count is unequal"}"#;
    assert!(is_empty(unequal, "waiting"));
    assert!(!is_empty(unequal, "running"));
    assert!(!is_empty("open /var/lib/etcd/data: permission denied", "waiting"));
}

#[test]
fn a_spoilt_answer_does_no_harm() {
    let (expected, sound) = parse("voter voter voter");
    let member = |n: usize| {
        let Member { id, peer_urls, client_urls, .. } = &sound.members[n];
        json!({ "ID": id, "peerURLs": peer_urls, "clientURLs": client_urls, "isLearner": false })
    };
    let status = json!({
        "header": { "member_id": "0", "revision": "7" },
        "leader": "0", "dbSize": "990", "dbSizeInUse": "9", "errors": ["alarm:NOSPACE"],
    });
    let sample = json!([[member(0), member(1), member(2)], status]).to_string();
    hangar_generators::text(&sample, 1 << 20, |answers| {
        serde_json::from_str(answers).is_ok_and(|(members, status): (_, Status)| {
            let mut etcd = EtcdStatus { members, ..sound.clone() };
            etcd.statuses.insert(status.header.member_id.clone(), status);
            let history = DefragHistory { reclaimed_at: None, is_cooling_down: false };
            decide(&expected, &etcd, history).1.space == Some(Space::Full)
        })
    });
}
