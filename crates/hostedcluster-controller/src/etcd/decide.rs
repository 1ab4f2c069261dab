//! Decides the next step for an etcd that has a quorum. Without one, nothing is ever done.
//!
//! An empty member whose flags match the list of members would take its predecessor's id, and vote
//! with no memory of what that one had promised. So the list is kept **locked**, by giving one
//! member its peer URL twice, except while a new member is awaited.
//!
//! That member is never a learner. Before 3.5.31 and 3.6.12, updating one lists it as a voter while
//! raft keeps it a learner, and then only replacing it helps.

use std::time::Duration;

use hangar_blueprint::{
    component::EtcdMember,
    maintenance::{Joined, Membership},
};

use super::{
    EtcdStats, Report, Space,
    gateway::{EtcdStatus, Member, Status},
    target::{ExpectedMembers, MemberSlot},
};

/// From this share of its quota, a database is reported as filling.
const FILLING_PERCENT: u64 = 80;
/// Below this share of its quota, a full database may take writes again.
const DISARM_BELOW_PERCENT: u64 = 90;
/// A defragmentation must free at least this share of the quota.
const MIN_FREED_PERCENT: u64 = 5;
/// The share of a database that must be free for it to be defragmented, unless it is filling.
const FRAGMENTED_PERCENT: u64 = 45;
/// How long etcd may be without a quorum: while members start, and once the kubelet has spent half
/// a minute on finding one unready.
const START_TIMEOUT: Duration = Duration::from_secs(45);
const ELECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// One change to an etcd. A round makes at most one.
pub(super) enum Step<'a> {
    /// Gives this member its peer URL twice, so that no empty member can join.
    Lock(&'a Member),
    Unlock(&'a Member),
    Remove(&'a MemberSlot, &'a Member),
    AddLearner(&'a MemberSlot),
    Promote(&'a MemberSlot, &'a Member),
    /// Deletes its pod.
    Restart(&'a MemberSlot),
    /// Deletes its pod and its PVC, which holds no voter's data.
    Discard(&'a MemberSlot),
    Defragment(&'a EtcdMember),
    /// Compacts, which API servers cannot while writes are refused, then defragments each in turn.
    Reclaim {
        revision: u64,
        members: Vec<&'a EtcdMember>,
    },
    /// Clears the NOSPACE alarm.
    Disarm,
}

/// What is remembered of earlier defragmentations. Forgetting it costs only a repeated step.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DefragHistory {
    /// The revision at which space was last reclaimed.
    pub(super) reclaimed_at: Option<u64>,
    /// A member was defragmented a moment ago.
    pub(super) is_cooling_down: bool,
}

#[derive(Clone, Copy)]
enum State<'a> {
    Voting,
    /// It runs and is listed as a voter, but raft does not count it.
    NotVoting(&'a Member),
    /// It may come back with its data, so it is left alone.
    Down,
    /// It is listed, and has lost its data.
    Emptied(&'a Member),
    /// etcd lists no member for the slot.
    Vacant,
    /// It has been added, and has not yet started.
    Awaited(&'a Member),
    Learning(&'a Member),
}

pub(super) fn decide<'a>(
    expected: &'a ExpectedMembers,
    etcd: &'a EtcdStatus,
    history: DefragHistory,
) -> (Option<Step<'a>>, Report) {
    let wanted = expected.slots.iter().filter(|slot| slot.is_wanted);
    let states: Vec<_> = wanted.map(|slot| (slot, state(slot, etcd))).collect();
    let unhealthy: Vec<_> =
        states.iter().copied().filter(|(_, state)| !matches!(state, State::Voting)).collect();
    let has_unknown_members = etcd.members.iter().any(|m| !states.iter().any(|(s, _)| is_at(m, s)));
    let is_healthy = unhealthy.is_empty() && !has_unknown_members;

    let repair = match expected.recovery {
        _ if has_unknown_members => None,
        Some((_, recovery)) if recovery.is_copying() => None,
        Some((_, recovery)) if recovery.members == 1 => {
            let mut others = expected.slots.iter().filter(|slot| !slot.is_wanted && is_healthy);
            others.find(|slot| slot.pvc.is_some()).map(Step::Discard)
        }
        _ => membership_lock_step(expected, etcd, &unhealthy).or_else(|| replace(&unhealthy)),
    };
    let size = etcd.statuses.values().map(|status| status.db_size).max().unwrap_or(0);
    let space = if etcd.is_out_of_space() {
        Space::Full
    } else if size >= share(expected.quota, FILLING_PERCENT) {
        Space::Filling
    } else {
        Space::Enough
    };
    let replacing = unhealthy.iter().filter(|(_, state)| match state {
        State::Awaited(member) => member.is_learner,
        other => !matches!(other, State::Down),
    });
    let replacing = replacing.min_by_key(|(_, state)| state.is_not_voting());
    let report = Report {
        space: Some(space),
        is_corrupt: etcd.is_corrupt(),
        membership: membership(expected, etcd).unwrap_or_else(|| expected.membership.clone()),
        replacing: replacing.map(|(slot, _)| slot.member.name.clone()),
        completed: expected.recovery.filter(|_| is_healthy && repair.is_none()),
        stats: Some(EtcdStats { size, quota: expected.quota, unhealthy_members: unhealthy.len() }),
        ..Report::default()
    };
    let step = repair.or_else(|| match space {
        Space::Full => reclaim_space(expected, etcd, size, history),
        _ if is_healthy && expected.is_settled && !history.is_cooling_down => {
            defragment(expected, etcd)
        }
        _ => None,
    });
    (step, report)
}

/// Whether an etcd that has had no quorum for `silence` is in an outage.
pub(super) fn is_overdue(expected: &ExpectedMembers, silence: Duration) -> bool {
    let mut pods = expected.slots.iter().filter_map(|slot| slot.pod.as_ref());
    let is_noticed_late = expected.recovery.is_none() && pods.any(|pod| pod.has_turned_unready);
    silence >= if is_noticed_late { ELECTION_TIMEOUT } else { START_TIMEOUT }
}

/// None while some member's vote is unchecked.
fn membership(expected: &ExpectedMembers, etcd: &EtcdStatus) -> Option<Membership> {
    let joined = expected.slots.iter().filter_map(|slot| {
        let member = etcd.members.iter().find(|m| is_at(m, slot) && !m.is_learner)?;
        let joined = |&votes| (slot.member.name.clone(), Joined { id: member.id.clone(), votes });
        Some(etcd.votes.get(&member.id).map(joined))
    });
    joined.collect()
}

impl State<'_> {
    fn is_not_voting(&self) -> bool {
        matches!(self, Self::NotVoting(_))
    }
}

fn is_at(member: &Member, slot: &MemberSlot) -> bool {
    member.peer_urls.contains(&slot.member.peer_url())
}

fn state<'a>(slot: &MemberSlot, etcd: &'a EtcdStatus) -> State<'a> {
    let Some(member) = etcd.members.iter().find(|member| is_at(member, slot)) else {
        return State::Vacant;
    };
    let is_emptied = slot.pod.as_ref().is_some_and(|pod| pod.is_empty) || has_lost_pvc(slot);
    match etcd.statuses.get(&member.id) {
        _ if member.client_urls.is_empty() => State::Awaited(member),
        Some(_) if member.is_learner => State::Learning(member),
        // While the members' data differs, its copy may be the right one.
        Some(_) if etcd.lacks_vote(member) && !etcd.is_corrupt() => State::NotVoting(member),
        Some(status) if status.leader.is_some() => State::Voting,
        None if is_emptied => State::Emptied(member),
        _ => State::Down,
    }
}

fn has_lost_pvc(slot: &MemberSlot) -> bool {
    slot.pvc.as_ref().is_some_and(|pvc| pvc.is_lost)
}

/// Unlocks the member list while a new member is awaited, and locks it again afterwards.
fn membership_lock_step<'a>(
    expected: &ExpectedMembers,
    etcd: &'a EtcdStatus,
    unhealthy: &[(&MemberSlot, State)],
) -> Option<Step<'a>> {
    let lock = etcd.members.iter().find(|member| member.peer_urls.len() > 1);
    let awaited = unhealthy.iter().find(|(_, state)| matches!(state, State::Awaited(_)));
    match (awaited, lock) {
        (Some((slot, _)), Some(lock)) => slot.pod.as_ref()?.address.map(|_| Step::Unlock(lock)),
        // A lone member has nobody to learn the list from.
        (None, None) if expected.slots.len() > 1 => {
            etcd.members.iter().find(|member| !member.is_learner).map(Step::Lock)
        }
        _ => None,
    }
}

/// One member at a time, and only while every other one runs. Those without a vote come last: they
/// hold copies of the data, and the quorum does not depend on them.
fn replace<'a>(unhealthy: &[(&'a MemberSlot, State<'a>)]) -> Option<Step<'a>> {
    let mut others = unhealthy.iter().filter(|(_, state)| !state.is_not_voting());
    let (slot, state) = *others.next().or(unhealthy.first()).filter(|_| others.next().is_none())?;
    let stuck = slot.pod.as_ref().filter(|pod| pod.is_backing_off);
    match state {
        State::Emptied(member) | State::NotVoting(member) => Some(Step::Remove(slot, member)),
        State::Vacant => Some(Step::AddLearner(slot)),
        State::Learning(member) => Some(Step::Promote(slot, member)),
        State::Awaited(_) if stuck.is_some_and(|pod| pod.is_empty) => Some(Step::Restart(slot)),
        // What keeps it from starting is the data of a member that has been removed.
        State::Awaited(member) if member.is_learner && (stuck.is_some() || has_lost_pvc(slot)) => {
            Some(Step::Discard(slot))
        }
        State::Awaited(_) | State::Down | State::Voting => None,
    }
}

/// The members that answered, with the leader last.
fn answering<'a>(
    expected: &'a ExpectedMembers,
    etcd: &'a EtcdStatus,
) -> Vec<(&'a EtcdMember, &'a Status)> {
    let answer = |slot: &'a MemberSlot| {
        let member = etcd.members.iter().find(|member| is_at(member, slot))?;
        Some((&slot.member, etcd.statuses.get(&member.id).filter(|_| !member.is_learner)?))
    };
    let mut answers: Vec<_> = expected.slots.iter().filter_map(answer).collect();
    answers.sort_by_key(|(member, _)| **member == etcd.leader);
    answers
}

fn defragment<'a>(expected: &'a ExpectedMembers, etcd: &'a EtcdStatus) -> Option<Step<'a>> {
    let is_due = |status: &Status| {
        let free = status.db_size.saturating_sub(status.db_size_in_use);
        let is_filling = status.db_size >= share(expected.quota, FILLING_PERCENT);
        free >= share(expected.quota, MIN_FREED_PERCENT)
            && (is_filling || free >= share(status.db_size, FRAGMENTED_PERCENT))
    };
    let due = answering(expected, etcd).into_iter().find(|(_, status)| is_due(status));
    due.map(|(member, _)| Step::Defragment(member))
}

fn reclaim_space<'a>(
    expected: &'a ExpectedMembers,
    etcd: &'a EtcdStatus,
    size: u64,
    history: DefragHistory,
) -> Option<Step<'a>> {
    if size < share(expected.quota, DISARM_BELOW_PERCENT) {
        return Some(Step::Disarm);
    }
    let revision = etcd.statuses.values().map(|status| status.header.revision).max()?;
    let members = answering(expected, etcd).into_iter().map(|(member, _)| member).collect();
    let is_due = history.reclaimed_at != Some(revision) && !history.is_cooling_down;
    is_due.then_some(Step::Reclaim { revision, members })
}

fn share(whole: u64, percent: u64) -> u64 {
    whole / 100 * percent
}
