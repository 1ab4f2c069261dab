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
    control_plane::EtcdMember,
    record::{Joined, Membership},
};

use super::{
    Figures, Report, Space,
    gateway::{Member, Sight, Status},
    target::{Known, Seat},
};

/// Shares of the quota, in percent.
const FILLING: u64 = 80;
const WRITABLE_AGAIN: u64 = 90;
const WORTH_FREEING: u64 = 5;
/// The share of a database that must be free for it to be defragmented, unless it is filling.
const FRAGMENTED: u64 = 45;
/// How long etcd may be without a quorum: while members start, and once the kubelet has spent half
/// a minute on finding one unready.
const TIME_TO_START: Duration = Duration::from_secs(45);
const TIME_TO_ELECT: Duration = Duration::from_secs(5);

pub(super) enum Step<'a> {
    Lock(&'a Member),
    Unlock(&'a Member),
    Remove(&'a Seat, &'a Member),
    AddLearner(&'a Seat),
    Promote(&'a Seat, &'a Member),
    /// Deletes its pod.
    Restart(&'a Seat),
    /// Deletes its volume, which holds nothing of any voter's, and its pod.
    Discard(&'a Seat),
    Defragment(&'a EtcdMember),
    /// Compacts, which API servers cannot while writes are refused, then defragments each in turn.
    Reclaim {
        revision: u64,
        members: Vec<&'a EtcdMember>,
    },
    Disarm,
}

/// What earlier steps have left to remember. Forgetting it costs only a repeated step.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Memory {
    pub(super) reclaimed_at: Option<u64>,
    /// A member was defragmented a moment ago.
    pub(super) is_resting: bool,
}

#[derive(Clone, Copy)]
enum State<'a> {
    Voting,
    /// It runs and is listed as a voter, but raft does not count it.
    Voteless(&'a Member),
    /// It may come back with its data, so it is left alone.
    Down,
    Emptied(&'a Member),
    Vacant,
    Awaited(&'a Member),
    Learning(&'a Member),
}

pub(super) fn decide<'a>(
    known: &'a Known,
    sight: &'a Sight,
    memory: Memory,
) -> (Option<Step<'a>>, Report) {
    let wanted = known.seats.iter().filter(|seat| seat.is_wanted);
    let states: Vec<_> = wanted.map(|seat| (seat, state(seat, sight))).collect();
    let unwell: Vec<_> =
        states.iter().copied().filter(|(_, state)| !matches!(state, State::Voting)).collect();
    let has_strangers = sight.members.iter().any(|m| !states.iter().any(|(s, _)| is_at(m, s)));
    let is_whole = unwell.is_empty() && !has_strangers;

    let repair = match known.recovery {
        _ if has_strangers => None,
        Some((_, recovery)) if recovery.is_copying() => None,
        Some((_, recovery)) if recovery.members == 1 => {
            let mut others = known.seats.iter().filter(|seat| !seat.is_wanted && is_whole);
            others.find(|seat| seat.claim.is_some()).map(Step::Discard)
        }
        _ => door(known, sight, &unwell).or_else(|| replace(&unwell)),
    };
    let size = sight.statuses.values().map(|status| status.db_size).max().unwrap_or(0);
    let space = match sight.is_out_of_space() {
        true => Space::Full,
        false if size >= share(known.quota, FILLING) => Space::Filling,
        false => Space::Enough,
    };
    let replacing = unwell.iter().filter(|(_, state)| match state {
        State::Awaited(member) => member.is_learner,
        other => !matches!(other, State::Down),
    });
    let replacing = replacing.min_by_key(|(_, state)| state.is_voteless());
    let report = Report {
        space: Some(space),
        is_corrupt: sight.is_corrupt(),
        membership: membership(known, sight).unwrap_or_else(|| known.membership.clone()),
        replacing: replacing.map(|(seat, _)| seat.member.name.clone()),
        completed: known.recovery.filter(|_| is_whole && repair.is_none()),
        figures: Some(Figures { size, quota: known.quota, unwell_members: unwell.len() }),
        ..Report::default()
    };
    let step = repair.or_else(|| match space {
        Space::Full => make_room(known, sight, size, memory),
        _ if is_whole && known.is_settled && !memory.is_resting => defragment(known, sight),
        _ => None,
    });
    (step, report)
}

/// Whether an etcd that has had no quorum for `silence` is in an outage.
pub(super) fn is_overdue(known: &Known, silence: Duration) -> bool {
    let mut pods = known.seats.iter().filter_map(|seat| seat.pod.as_ref());
    let is_noticed_late = known.recovery.is_none() && pods.any(|pod| pod.has_turned_unready);
    silence >= if is_noticed_late { TIME_TO_ELECT } else { TIME_TO_START }
}

/// None while some member's vote is unchecked.
fn membership(known: &Known, sight: &Sight) -> Option<Membership> {
    let joined = known.seats.iter().filter_map(|seat| {
        let member = sight.members.iter().find(|m| is_at(m, seat) && !m.is_learner)?;
        let joined = |&votes| (seat.member.name.clone(), Joined { id: member.id.clone(), votes });
        Some(sight.votes.get(&member.id).map(joined))
    });
    joined.collect()
}

impl State<'_> {
    fn is_voteless(&self) -> bool {
        matches!(self, Self::Voteless(_))
    }
}

fn is_at(member: &Member, seat: &Seat) -> bool {
    member.peer_urls.contains(&seat.member.peer_url())
}

fn state<'a>(seat: &Seat, sight: &'a Sight) -> State<'a> {
    let Some(member) = sight.members.iter().find(|member| is_at(member, seat)) else {
        return State::Vacant;
    };
    let is_emptied = seat.pod.as_ref().is_some_and(|pod| pod.is_empty) || has_lost_claim(seat);
    match sight.statuses.get(&member.id) {
        _ if member.client_urls.is_empty() => State::Awaited(member),
        Some(_) if member.is_learner => State::Learning(member),
        // While the members' data differs, its copy may be the right one.
        Some(_) if sight.lacks_vote(member) && !sight.is_corrupt() => State::Voteless(member),
        Some(status) if status.leader.is_some() => State::Voting,
        None if is_emptied => State::Emptied(member),
        _ => State::Down,
    }
}

fn has_lost_claim(seat: &Seat) -> bool {
    seat.claim.as_ref().is_some_and(|claim| claim.is_lost)
}

fn door<'a>(known: &Known, sight: &'a Sight, unwell: &[(&Seat, State)]) -> Option<Step<'a>> {
    let lock = sight.members.iter().find(|member| member.peer_urls.len() > 1);
    let awaited = unwell.iter().find(|(_, state)| matches!(state, State::Awaited(_)));
    match (awaited, lock) {
        (Some((seat, _)), Some(lock)) => seat.pod.as_ref()?.address.map(|_| Step::Unlock(lock)),
        // A lone member has nobody to learn the list from.
        (None, None) if known.seats.len() > 1 => {
            sight.members.iter().find(|member| !member.is_learner).map(Step::Lock)
        }
        _ => None,
    }
}

/// One member at a time, and only while every other one runs. Those without a vote come last: they
/// hold copies of the data, and the quorum does not depend on them.
fn replace<'a>(unwell: &[(&'a Seat, State<'a>)]) -> Option<Step<'a>> {
    let mut others = unwell.iter().filter(|(_, state)| !state.is_voteless());
    let (seat, state) = *others.next().or(unwell.first()).filter(|_| others.next().is_none())?;
    let stuck = seat.pod.as_ref().filter(|pod| pod.is_backing_off);
    match state {
        State::Emptied(member) | State::Voteless(member) => Some(Step::Remove(seat, member)),
        State::Vacant => Some(Step::AddLearner(seat)),
        State::Learning(member) => Some(Step::Promote(seat, member)),
        State::Awaited(_) if stuck.is_some_and(|pod| pod.is_empty) => Some(Step::Restart(seat)),
        // What keeps it from starting is the data of a member that has been removed.
        State::Awaited(member)
            if member.is_learner && (stuck.is_some() || has_lost_claim(seat)) =>
        {
            Some(Step::Discard(seat))
        }
        State::Awaited(_) | State::Down | State::Voting => None,
    }
}

/// The members that answered, with the leader last.
fn answering<'a>(known: &'a Known, sight: &'a Sight) -> Vec<(&'a EtcdMember, &'a Status)> {
    let answer = |seat: &'a Seat| {
        let member = sight.members.iter().find(|member| is_at(member, seat))?;
        Some((&seat.member, sight.statuses.get(&member.id).filter(|_| !member.is_learner)?))
    };
    let mut answers: Vec<_> = known.seats.iter().filter_map(answer).collect();
    answers.sort_by_key(|(member, _)| **member == sight.leader);
    answers
}

fn defragment<'a>(known: &'a Known, sight: &'a Sight) -> Option<Step<'a>> {
    let is_due = |status: &Status| {
        let free = status.db_size.saturating_sub(status.db_size_in_use);
        let is_filling = status.db_size >= share(known.quota, FILLING);
        free >= share(known.quota, WORTH_FREEING)
            && (is_filling || free >= share(status.db_size, FRAGMENTED))
    };
    let due = answering(known, sight).into_iter().find(|(_, status)| is_due(status));
    due.map(|(member, _)| Step::Defragment(member))
}

fn make_room<'a>(known: &'a Known, sight: &'a Sight, size: u64, past: Memory) -> Option<Step<'a>> {
    if size < share(known.quota, WRITABLE_AGAIN) {
        return Some(Step::Disarm);
    }
    let revision = sight.statuses.values().map(|status| status.header.revision).max()?;
    let members = answering(known, sight).into_iter().map(|(member, _)| member).collect();
    let is_due = past.reclaimed_at != Some(revision) && !past.is_resting;
    is_due.then_some(Step::Reclaim { revision, members })
}

fn share(whole: u64, percent: u64) -> u64 {
    whole / 100 * percent
}
