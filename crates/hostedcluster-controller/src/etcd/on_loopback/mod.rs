//! Repairs, recoveries and restores of real etcd processes, which run with the blueprint's flags.
//!
//! Each case mostly waits for etcd, so a test runs its cases side by side.

mod plane;

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
    thread,
};

use hangar_crds::names::annotation::RECOVER_ETCD;
use kube::ResourceExt;
use serde_json::Value;

use self::plane::{Order, Plane};
use super::{Leader, conditions, tests::ORDERS};
use crate::maintenance::must_delay_etcd_rollout;

const ANY: Order = [0, 1, 2];

impl Plane {
    /// Hangar has seen it whole, and it holds a key.
    fn healthy(order: Order) -> Self {
        let mut plane = Self::start(order);
        plane.retry_etcdctl(0, "put kept honest");
        plane.until_whole();
        plane
    }

    fn until_whole(&mut self) {
        self.until("three voters", |plane| {
            let report = plane.report();
            let maintenance = &plane.validated.maintenance;
            report.stats.is_some_and(|stats| stats.unhealthy_members == 0)
                && report.membership.values().filter(|member| member.votes).count() == 3
                && maintenance.recovery.is_none()
        });
    }

    /// Gives the write's revision.
    fn write(&mut self, through: i32, key: &str) -> u64 {
        let answer = self.retry_etcdctl(through, &format!("put {key} value --write-out=json"));
        serde_json::from_str::<Value>(&answer).unwrap()["header"]["revision"].as_u64().unwrap()
    }

    /// The member list is only a claim. The compactions and restarts also try etcd's checks for
    /// corruption, which must find none.
    fn assert_any_member_can_stop(&mut self) {
        for ordinal in 0..3 {
            let other = (ordinal + 1) % 3;
            let revision = self.write(ordinal, "before");
            self.retry_etcdctl(other, &format!("compaction {revision}"));
            self.stop(ordinal);
            self.write(other, "meanwhile");
            self.resume(ordinal);
            self.until_ready();
            assert_eq!(self.retry_etcdctl(ordinal, "get kept --print-value-only").trim(), "honest");
        }
    }

    fn until_lost(&mut self, survivor: i32) {
        self.until("the quorum's loss to be told", |plane| {
            let loss = conditions::loss(&plane.validated.cluster, &plane.observed.workloads);
            loss.is_some_and(|loss| loss.message.contains(&format!("=etcd-{survivor}/")))
        });
    }

    fn ask_to_recover(&mut self, survivor: i32) {
        let request = format!("etcd-{survivor}/now");
        let before = self.validated.maintenance.recoveries;
        self.validated.cluster.annotations_mut().insert(RECOVER_ETCD.into(), request);
        self.validated.inputs.operations.survivor = Some(survivor);
        self.until("the recovery to begin", |plane| {
            plane.validated.maintenance.recoveries > before
        });
    }

    /// The key is spoilt once the snapshot is taken, so only the restore can bring it back.
    fn go_back_to_a_snapshot(&mut self) {
        self.retry_etcdctl(0, "snapshot save snapshot.db");
        self.retry_etcdctl(0, "put kept spoilt");
        self.restore();
    }

    /// Replaces a member by hand, and locks the list through it while it is a learner.
    fn take_vote_from(&mut self, ordinal: i32) {
        let update = |plane: &mut Self, ordinal, times| {
            let urls = vec![plane.member(ordinal).peer_url(); times].join(",");
            let (id, _) = plane.listed(0)[&ordinal];
            plane.retry_etcdctl(0, &format!("member update {id:x} --peer-urls={urls}"));
        };
        let url = self.member(ordinal).peer_url();
        self.retry_etcdctl(0, &format!("member remove {:x}", self.listed(0)[&ordinal].0));
        self.lose_volume(ordinal);
        self.listed(0).into_keys().for_each(|other| update(self, other, 1));
        self.retry_etcdctl(0, &format!("member add any --learner --peer-urls={url}"));
        self.until_ready();
        update(self, ordinal, 2);
        assert!(self.listed(0).values().all(|(_, is_learner)| !is_learner));
    }

    fn database(&self, ordinal: i32) -> PathBuf {
        self.volume(ordinal).join("data/member/snap/db")
    }

    /// Waits until a member's database has `word`, and gives where.
    fn until_stored(&mut self, ordinal: i32, word: &str) -> Vec<u64> {
        let mut places = Vec::new();
        self.until("the value to reach the disk", |plane| {
            let bytes = fs::read(plane.database(ordinal)).unwrap();
            let found =
                (0..).zip(bytes.windows(word.len())).filter(|(_, it)| *it == word.as_bytes());
            places.extend(found.map(|(at, _)| at));
            !places.is_empty()
        });
        places
    }

    fn without_votes(voteless: &[i32]) -> Self {
        let mut plane = Self::start(ANY);
        plane.retry_etcdctl(0, "put kept honest");
        voteless.iter().for_each(|&ordinal| plane.take_vote_from(ordinal));
        plane.until("a first report", |plane| plane.report().has_quorum());
        plane
    }

    fn events_with(&self, words: &str) -> Vec<&str> {
        self.events.iter().map(String::as_str).filter(|event| event.contains(words)).collect()
    }
}

#[test]
fn every_member_votes_after_a_repair_a_recovery_and_a_restore_in_every_order_of_ids() {
    thread::scope(|scope| {
        for order in ORDERS {
            scope.spawn(move || {
                let mut plane = Plane::healthy(order);
                plane.lose_volume(1);
                plane.until("a promotion", |plane| !plane.events_with("caught up").is_empty());
                plane.until_whole();
                plane.assert_in_order();
                assert_eq!(
                    plane.events_with("replaced"),
                    ["etcd-1 has lost its data, and is replaced"]
                );
                plane.assert_any_member_can_stop();
            });
            scope.spawn(move || {
                let mut plane = Plane::healthy(order);
                [0, 2].into_iter().for_each(|ordinal| plane.lose_volume(ordinal));
                plane.until_lost(1);
                plane.ask_to_recover(1);
                plane.until_whole();
                plane.assert_in_order();
                assert_eq!(plane.events_with("does not vote"), [""; 0]);
                plane.assert_any_member_can_stop();
            });
            scope.spawn(move || {
                let mut plane = Plane::healthy(order);
                plane.go_back_to_a_snapshot();
                plane.until_whole();
                plane.assert_in_order();
                assert_eq!(plane.events_with("does not vote"), [""; 0]);
                plane.assert_any_member_can_stop();
            });
        }
    });
}

#[test]
fn members_that_are_listed_as_voters_and_do_not_vote_are_found_and_replaced_in_turn() {
    let replace = |voteless: &[i32]| {
        let mut plane = Plane::without_votes(voteless);
        let names: Vec<_> = voteless.iter().map(|&n| plane.member(n).name).collect();
        let workloads = &plane.observed.workloads;
        assert!(
            conditions::missing_votes(workloads).unwrap().message.contains(&names.join(" or "))
        );
        assert!(conditions::readiness(workloads, 3).ends_with("etcd-2 does not vote"));

        plane.until("every promotion", |plane| {
            let is_done = plane.events_with("caught up").len() == names.len();
            assert!(is_done || plane.validated.maintenance.lacks_voter(3));
            is_done
        });
        let each = |n| {
            [format!("{n} does not vote, and is replaced"), format!("{n} has caught up, and votes")]
        };
        assert_eq!(plane.events_with("vote"), Vec::from_iter(names.iter().flat_map(each)));
        plane.until_whole();
        assert!(!must_delay_etcd_rollout(&plane.validated, &plane.observed.workloads));
        plane.assert_any_member_can_stop();
    };
    thread::scope(|scope| {
        scope.spawn(|| replace(&[2]));
        scope.spawn(|| replace(&[1, 2]));
        scope.spawn(|| {
            let mut plane = Plane::start(ANY);
            plane.retry_etcdctl(0, "put kept honest");
            plane.take_vote_from(2);
            plane.stop(1);
            assert!(plane.etcdctl(0, "put meanwhile value").is_err(), "etcd-2 votes after all");

            // It still holds the data, though it could never lead.
            plane.lose_volume(0);
            plane.lose_volume(1);
            plane.until_lost(2);
            plane.ask_to_recover(2);
            plane.until_whole();
            plane.assert_any_member_can_stop();
        });
    });
}

#[test]
fn a_recovery_deletes_nothing_for_an_empty_member_and_ends_every_watch_that_was_ahead() {
    let mut plane = Plane::healthy(ANY);
    plane.until_stored(2, "honest");
    plane.stop(2);
    let ahead = (0..5).map(|_| plane.write(0, "lost")).max().unwrap();
    [0, 1].into_iter().for_each(|ordinal| plane.lose_volume(ordinal));
    plane.until_lost(2);

    plane.ask_to_recover(0);
    plane.until("the copy to fail", |plane| {
        let recovery = plane.validated.maintenance.recovery;
        let workloads = &plane.observed.workloads;
        conditions::recovery_active(recovery, &plane.report(), workloads)
            .message
            .contains("cannot be")
    });
    plane.ask_to_recover(2);
    plane.until("the survivor to serve", |plane| plane.report().has_quorum());
    assert_eq!(plane.retry_etcdctl(2, "get kept --print-value-only").trim(), "honest");
    assert_eq!(plane.retry_etcdctl(2, "get lost").trim(), "");
    assert!(plane.write(2, "after") > ahead);
    let refusal = plane.etcdctl(2, &format!("get kept --rev={ahead}")).unwrap_err();
    assert!(refusal.contains("has been compacted"), "{refusal}");
}

#[test]
fn a_member_whose_data_differs_is_found_and_the_stated_remedy_works() {
    let mut plane = Plane::healthy(ANY);
    let file = File::options().write(true).open(plane.database(2)).unwrap();
    plane
        .until_stored(2, "honest")
        .into_iter()
        .for_each(|at| file.write_all_at(b"rotten", at).unwrap());
    let says = |plane: &Plane, words| {
        conditions::corruption(&plane.observed.workloads)
            .is_some_and(|it| it.message.contains(words))
    };

    // The check at start compares nothing at the very revision that was compacted.
    let [revision, _] = ["compacted", "later"].map(|key| plane.write(0, key));
    plane.retry_etcdctl(0, &format!("compaction {revision}"));
    plane.until("the alarm", |plane| says(plane, "CORRUPT alarm"));
    assert!(plane.block_on(Leader::find(plane.target())).is_none(), "it could be backed up");
    let hashes = plane.retry_etcdctl(0, "endpoint hashkv --cluster");
    let [first, second, third] = [0, 1, 2].map(|ordinal| {
        let url = plane.member(ordinal).client_url();
        hashes.lines().find_map(|line| line.strip_prefix(&url)).unwrap()
    });
    assert!(first == second && first != third, "{hashes}");

    plane.until_stored(2, "later");
    plane.stop(2);
    plane.resume(2);
    plane.until("the check at start", |plane| {
        plane.target().expected.slots[2].pod.as_ref().is_some_and(|pod| pod.has_diverged)
    });

    plane.lose_volume(2);
    plane.until("a promotion", |plane| !plane.events_with("caught up").is_empty());
    plane.retry_etcdctl(0, "alarm disarm");
    plane.until_whole();
    assert_eq!(conditions::corruption(&plane.observed.workloads), None);
    assert_eq!(plane.retry_etcdctl(2, "get kept --print-value-only").trim(), "honest");
}
