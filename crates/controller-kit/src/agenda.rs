//! Whose turn it is to be reconciled. This takes the time as an argument, and does no I/O.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::key::split;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Failures in a row that a conflict or a restart could explain.
const BAD_LUCK: u32 = 3;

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
pub(crate) enum Outcome {
    Done { again_in: Option<Duration> },
    Failed,
    Gone,
}

#[derive(Default)]
pub(crate) struct Agenda {
    entries: HashMap<Name, Entry>,
    waiting: [VecDeque<Name>; 3],
    timers: BTreeSet<(Instant, Name)>,
    /// With when each stalls.
    running: Vec<(Name, Lane, Instant)>,
}

#[derive(Default)]
struct Entry {
    turn: Turn,
    failures: u32,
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
    pub(crate) fn wake(&mut self, name: &str, lane: Lane) {
        let name = self.entries.get_key_value(name).map_or_else(|| name.into(), |e| e.0.clone());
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
            let is_failing = self.entries.get(&name).is_some_and(|e| e.failures > BAD_LUCK);
            self.wake(&name, if is_failing { Lane::Failing } else { Lane::Routine });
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
        let (turn, is_gone) = (std::mem::take(&mut entry.turn), matches!(outcome, Outcome::Gone));
        let pause;
        (entry.failures, pause) = match outcome {
            Outcome::Done { again_in } => (0, again_in),
            Outcome::Failed => (entry.failures.saturating_add(1), Some(retry(entry.failures))),
            Outcome::Gone => (0, None),
        };
        match (turn, pause.and_then(|pause| now.checked_add(pause))) {
            (Turn::Running { again: Some(lane) }, _) => self.wake(name, lane),
            (_, Some(time)) => {
                entry.turn = Turn::At(time);
                self.timers.insert((time, name.clone()));
            }
            _ if is_gone => drop(self.entries.remove(name)),
            _ => {}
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

fn retry(earlier_failures: u32) -> Duration {
    FIRST_RETRY.saturating_mul(2u32.saturating_pow(earlier_failures)).min(LONGEST_RETRY)
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;

    const ROOM: Room = Room { for_news: 4, per_namespace: 2 };
    const DONE: Outcome = Outcome::Done { again_in: None };

    fn start(agenda: &mut Agenda, now: Instant) -> String {
        Vec::from_iter(from_fn(|| agenda.next(ROOM, now))).join(" ")
    }

    fn waking(lane: Lane, names: &str) -> Agenda {
        let mut agenda = Agenda::default();
        names.split(' ').for_each(|name| agenda.wake(name, lane));
        agenda
    }

    #[test]
    fn retries_double_up_to_a_minute() {
        let delays = [0, 1, 4, 10, u32::MAX].map(|failures| retry(failures).as_millis());
        assert_eq!(delays, [100, 200, 1600, 60_000, 60_000]);
    }

    #[test]
    fn news_overtakes_routine_and_is_reconciled_once() {
        let (mut agenda, now) = (waking(Lane::Routine, "a/1 b/1 c/1"), Instant::now());
        assert_eq!(start(&mut agenda, now), "a/1");
        agenda.wake("c/1", Lane::News);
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
        agenda.wake("a/1", Lane::News);
        assert_eq!(start(&mut agenda, now), "");
        agenda.finish(&"a/1".into(), Outcome::Gone, now);
        assert_eq!(start(&mut agenda, now), "a/1");
        agenda.finish(&"a/1".into(), Outcome::Gone, now);
        assert!(agenda.entries.is_empty());
    }

    #[test]
    fn what_keeps_failing_takes_no_room_from_routine() {
        let (mut agenda, mut now) = (waking(Lane::News, "a/1"), Instant::now());
        for failures in 0..=BAD_LUCK {
            assert_eq!(start(&mut agenda, now), "a/1");
            agenda.finish(&"a/1".into(), Outcome::Failed, now);
            assert_eq!(start(&mut agenda, now), "");
            now += retry(failures);
        }
        assert_eq!(start(&mut agenda, now), "a/1");
        agenda.wake("b/1", Lane::Routine);
        assert_eq!(start(&mut agenda, now), "b/1");
    }

    #[test]
    fn a_namesake_is_told_from_its_predecessor() {
        let mut agenda = waking(Lane::News, "a/1");
        let have_gone =
            [None, Some(1), Some(1), Some(2), None].map(|id| agenda.identify("a/1", id));
        assert_eq!(have_gone, [false, false, false, true, true]);
    }
}
