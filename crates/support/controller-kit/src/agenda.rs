//! Whose turn it is to be reconciled. This takes the time as an argument, and does no I/O.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{Trigger, backoff::Backoff, key::split};

/// A reconcile that has taken this long is waiting for someone, and makes way for another.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// How many times its room a lane may have under way, with those that have stalled.
const OVERFLOW: usize = 8;

/// A packed key.
pub(crate) type Name = Arc<str>;

/// Each has room of its own, so a change waits neither for a restart's thousand reconciles nor for
/// objects whose cloud or cluster hangs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    News,
    Routine,
    Failing,
}

#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// The other lanes have a quarter as much.
    pub(crate) for_news: usize,
    pub(crate) per_namespace: usize,
}

/// How a reconcile ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done { again_in: Option<Duration> },
    Failed { least_pause: Duration },
    Gone,
}

pub(crate) struct Agenda {
    /// Between the reconciles of an object that is throttled.
    interval: Duration,
    entries: HashMap<Name, Entry>,
    waiting: [VecDeque<Name>; 3],
    timers: BTreeSet<(Instant, Name)>,
    /// With when each stalls.
    running: Vec<(Name, Lane, Instant)>,
}

#[derive(Default)]
struct Entry {
    turn: Turn,
    /// The most urgent since its last reconcile started.
    cause: Option<Trigger>,
    backoff: Backoff,
    /// Tells the object that was last reconciled from a later one of its name.
    identity: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Turn {
    #[default]
    None,
    At(Instant),
    Waiting(Lane),
    Running {
        again: Option<Lane>,
    },
}

impl Agenda {
    pub(crate) fn new(interval: Duration) -> Self {
        let (entries, waiting, timers, running) = Default::default();
        Self { interval, entries, waiting, timers, running }
    }

    pub(crate) fn enqueue(&mut self, name: &str, lane: Lane, cause: Trigger, now: Instant) {
        let name = self.entries.get_key_value(name).map_or_else(|| name.into(), |e| e.0.clone());
        let entry = self.entries.entry(name.clone()).or_default();
        entry.cause = entry.cause.max(Some(cause));
        let earliest = entry.backoff.earliest(cause, self.interval, now);
        match entry.turn {
            Turn::Running { .. } => self.push(name, lane),
            _ if earliest <= now => self.push(name, lane),
            Turn::None | Turn::At(_) => self.set_timer(name, earliest),
            Turn::Waiting(_) => {}
        }
    }

    /// Of two timers, the earlier stays.
    fn set_timer(&mut self, name: Name, time: Instant) {
        let Some(entry) = self.entries.get_mut(&name) else { return };
        if let Turn::At(other) = entry.turn {
            if other <= time {
                return;
            }
            self.timers.remove(&(other, name.clone()));
        }
        entry.turn = Turn::At(time);
        self.timers.insert((time, name));
    }

    fn push(&mut self, name: Name, lane: Lane) {
        let entry = self.entries.entry(name.clone()).or_default();
        match entry.turn {
            Turn::Running { again } => {
                entry.turn = Turn::Running { again: Some(again.map_or(lane, |a| a.min(lane))) };
                return;
            }
            Turn::Waiting(earlier) if earlier <= lane => return,
            Turn::At(time) => drop(self.timers.remove(&(time, name.clone()))),
            // Its place in the slower lane is skipped when it comes up.
            Turn::Waiting(_) | Turn::None => {}
        }
        entry.turn = Turn::Waiting(lane);
        self.lane(lane).push_back(name);
    }

    /// One that may start now. It counts as running until [`Agenda::finish`].
    pub(crate) fn next(&mut self, room: Room, now: Instant) -> Option<Name> {
        while let Some((_, name)) = self.timers.first().filter(|(time, _)| *time <= now).cloned() {
            let is_failing = self.entries.get(&name).is_some_and(|e| e.backoff.keeps_failing(now));
            self.push(name, if is_failing { Lane::Failing } else { Lane::Routine });
        }
        [Lane::News, Lane::Routine, Lane::Failing]
            .into_iter()
            .find_map(|l| self.next_in(l, room, now))
    }

    fn next_in(&mut self, lane: Lane, room: Room, now: Instant) -> Option<Name> {
        if self.lane(lane).is_empty() {
            return None;
        }
        let most = if lane == Lane::News { room.for_news } else { room.for_news.div_ceil(4) };
        let own = self.running.iter().filter(|(_, other, _)| *other == lane);
        if own.clone().count() >= most * OVERFLOW || own.filter(|it| now < it.2).count() >= most {
            return None;
        }
        let mut busy = HashMap::<_, usize>::new();
        let running = self.running.clone();
        running.iter().for_each(|(name, ..)| *busy.entry(split(name).0).or_default() += 1);
        let has_room =
            |name: &Name| busy.get(split(name).0).is_none_or(|n| *n < room.per_namespace);
        loop {
            let place = self.lane(lane).iter().position(has_room)?;
            let name = self.lane(lane).remove(place)?;
            if let Some(entry) = self.entries.get_mut(&name)
                && entry.turn == Turn::Waiting(lane)
            {
                entry.turn = Turn::Running { again: None };
                entry.backoff.start(entry.cause.take(), self.interval, now);
                self.running.push((name.clone(), lane, now + STALLED_AFTER));
                return Some(name);
            }
        }
    }

    /// Counts a running one as stalled from now on.
    pub(crate) fn stall(&mut self, name: &str, now: Instant) {
        let own = self.running.iter_mut().filter(|(other, ..)| **other == *name);
        own.for_each(|(.., stalls)| *stalls = now);
    }

    /// Notes which object has the name now, if any. Says whether an earlier one has gone.
    pub(crate) fn identify(&mut self, name: &str, identity: Option<u64>) -> bool {
        let Some(entry) = self.entries.get_mut(name) else { return false };
        let earlier = std::mem::replace(&mut entry.identity, identity);
        earlier.is_some() && earlier != identity
    }

    pub(crate) fn finish(&mut self, name: &Name, outcome: Outcome, now: Instant) {
        self.running.retain(|(other, ..)| other != name);
        let Some(entry) = self.entries.get_mut(name) else { return };
        let again = match std::mem::take(&mut entry.turn) {
            Turn::Running { again } => again.zip(entry.cause),
            _ => None,
        };
        let timer = match outcome {
            Outcome::Done { again_in } => {
                entry.backoff.succeed(now);
                again_in.and_then(|pause| now.checked_add(pause))
            }
            Outcome::Failed { least_pause } => Some(entry.backoff.fail(least_pause, now)),
            Outcome::Gone => {
                self.entries.remove(name);
                None
            }
        };
        if let Some(time) = timer {
            self.set_timer(name.clone(), time);
        }
        if let Some((lane, cause)) = again {
            self.enqueue(name, lane, cause, now);
        }
    }

    /// When one may next start, if none is woken or finishes before.
    pub(crate) fn next_chance(&self, now: Instant) -> Option<Instant> {
        let stall = self.running.iter().map(|(.., stalls)| *stalls).find(|stalls| now < *stalls);
        self.timers.first().map(|(time, _)| *time).into_iter().chain(stall).min()
    }

    fn lane(&mut self, lane: Lane) -> &mut VecDeque<Name> {
        let [news, routine, failing] = &mut self.waiting;
        match lane {
            Lane::News => news,
            Lane::Routine => routine,
            Lane::Failing => failing,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;

    const ROOM: Room = Room { for_news: 4, per_namespace: 2 };
    const DONE: Outcome = Outcome::Done { again_in: None };
    const FAILED: Outcome = Outcome::Failed { least_pause: Duration::ZERO };

    fn start(agenda: &mut Agenda, now: Instant) -> String {
        Vec::from_iter(from_fn(|| agenda.next(ROOM, now))).join(" ")
    }

    fn waking(lane: Lane, names: &str) -> Agenda {
        let (mut agenda, now) = (Agenda::new(Duration::from_secs(1)), Instant::now());
        names.split(' ').for_each(|name| agenda.enqueue(name, lane, Trigger::Change, now));
        agenda
    }

    #[test]
    fn news_overtakes_routine_and_is_reconciled_once() {
        let (mut agenda, now) = (waking(Lane::Routine, "a/1 b/1 c/1"), Instant::now());
        assert_eq!(start(&mut agenda, now), "a/1");
        agenda.enqueue("c/1", Lane::News, Trigger::Change, now);
        assert_eq!(start(&mut agenda, now), "c/1");
        ["a/1", "c/1"].iter().for_each(|&name| agenda.finish(&name.into(), DONE, now));
        assert_eq!(start(&mut agenda, now), "b/1");
        agenda.finish(&"b/1".into(), DONE, now);
        assert_eq!(start(&mut agenda, now), "");
    }

    #[test]
    fn a_crowded_namespace_holds_up_no_other() {
        let (mut agenda, now) = (waking(Lane::News, "a/1 a/2 a/3 b/1"), Instant::now());
        assert_eq!(start(&mut agenda, now), "a/1 a/2 b/1");
        agenda.finish(&"a/1".into(), DONE, now);
        assert_eq!(start(&mut agenda, now), "a/3");
    }

    #[test]
    fn those_that_stall_make_way_up_to_a_limit() {
        let names = Vec::from_iter((0..20).map(|n| format!("{n}/1"))).join(" ");
        let (mut agenda, mut now) = (waking(Lane::Routine, &names), Instant::now());
        for n in 0..OVERFLOW {
            assert_eq!(start(&mut agenda, now), format!("{n}/1"));
            now = agenda.next_chance(now).unwrap();
        }
        assert_eq!((start(&mut agenda, now), agenda.next_chance(now)), (String::new(), None));
    }

    #[test]
    fn one_that_is_known_to_wait_makes_way_at_once() {
        let (mut agenda, now) = (waking(Lane::Routine, "a/1 b/1 c/1"), Instant::now());
        assert_eq!(start(&mut agenda, now), "a/1");
        agenda.stall("a/1", now);
        assert_eq!(start(&mut agenda, now), "b/1");
    }

    #[test]
    fn a_change_during_a_reconcile_brings_another_after_it() {
        let (mut agenda, now) = (waking(Lane::News, "a/1"), Instant::now());
        assert_eq!(start(&mut agenda, now), "a/1");
        agenda.enqueue("a/1", Lane::News, Trigger::Change, now);
        assert_eq!(start(&mut agenda, now), "");
        agenda.finish(&"a/1".into(), Outcome::Gone, now);
        assert_eq!(start(&mut agenda, now), "a/1");
        agenda.finish(&"a/1".into(), Outcome::Gone, now);
        assert!(agenda.entries.is_empty());
    }

    #[test]
    fn what_keeps_failing_takes_no_room_from_routine() {
        let (mut agenda, mut now) = (waking(Lane::News, "a/1"), Instant::now());
        for _ in 0..2 {
            assert_eq!(start(&mut agenda, now), "a/1");
            agenda.finish(&"a/1".into(), FAILED, now);
            assert_eq!(start(&mut agenda, now), "");
            now += Duration::from_secs(2);
        }
        assert_eq!(start(&mut agenda, now), "a/1");
        agenda.enqueue("b/1", Lane::Routine, Trigger::Change, now);
        assert_eq!(start(&mut agenda, now), "b/1");
    }

    #[test]
    fn a_status_write_leaves_the_retry_where_it_was_and_an_edit_does_not() {
        let (mut agenda, now) = (waking(Lane::News, "a/1"), Instant::now());
        assert_eq!(start(&mut agenda, now), "a/1");
        // The watch may report the write before the reconcile ends, or after.
        agenda.enqueue("a/1", Lane::News, Trigger::Status, now);
        agenda.finish(&"a/1".into(), FAILED, now);
        let retry = agenda.next_chance(now);
        agenda.enqueue("a/1", Lane::News, Trigger::Status, now);
        assert_eq!((start(&mut agenda, now), agenda.next_chance(now)), (String::new(), retry));

        agenda.enqueue("a/1", Lane::News, Trigger::Edit, now);
        assert_eq!(start(&mut agenda, now), "a/1");
        assert!(agenda.timers.is_empty());
    }

    #[test]
    fn a_change_that_is_throttled_is_put_off_and_not_lost() {
        let (mut agenda, now) = (waking(Lane::News, "a/1"), Instant::now());
        let is_put_off = |_| {
            let is_put_off = start(&mut agenda, now).is_empty();
            if !is_put_off {
                agenda.finish(&"a/1".into(), DONE, now);
                agenda.enqueue("a/1", Lane::News, Trigger::Change, now);
            }
            is_put_off
        };
        assert!((0..100).any(is_put_off));
        assert_eq!(start(&mut agenda, now + Duration::from_secs(1)), "a/1");
    }

    #[test]
    fn a_namesake_is_told_from_its_predecessor() {
        let mut agenda = waking(Lane::News, "a/1");
        let have_gone =
            [None, Some(1), Some(1), Some(2), None].map(|id| agenda.identify("a/1", id));
        assert_eq!(have_gone, [false, false, false, true, true]);
    }
}
