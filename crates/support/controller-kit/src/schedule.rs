//! When one object is next due, and how urgently. This takes the time as an argument, and does no I/O.
//!
//! kube-runtime's scheduler keeps only the earliest request for an object, and not why it was made.
//! So each call from the `Controller` asks here whether to reconcile, or to ask for a later call.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Trigger, backoff::Backoff, gate::Priority};

/// How a reconcile ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done { again_in: Option<Duration> },
    Failed { least_pause: Duration },
}

/// What to do when the `Controller` calls for an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Due {
    Now(Priority),
    At(Instant),
    /// The last reconcile has seen everything that asked for this call.
    Never,
}

/// One object's requests and back-off.
#[derive(Default)]
pub(crate) struct Schedule {
    /// The most urgent since its last reconcile started.
    request: Option<(Trigger, Priority)>,
    /// When its last reconcile asked to be repeated or retried.
    timer: Option<Instant>,
    backoff: Backoff,
}

impl Schedule {
    pub(crate) fn request(&mut self, trigger: Trigger, priority: Priority) {
        let merged = match self.request {
            Some((earlier, urgency)) => (earlier.max(trigger), urgency.min(priority)),
            None => (trigger, priority),
        };
        self.request = Some(merged);
    }

    /// A throttled object has one reconcile in each `interval`.
    pub(crate) fn due(&self, interval: Duration, now: Instant) -> Due {
        let mut next = self.timer;
        if let Some((trigger, priority)) = self.request {
            let earliest = self.backoff.earliest(trigger, interval, now);
            if earliest <= now {
                let is_retry = trigger == Trigger::Status && self.backoff.keeps_failing(now);
                return Due::Now(if is_retry { Priority::Failing } else { priority });
            }
            next = Some(next.map_or(earliest, |timer| timer.min(earliest)));
        }
        match next {
            None => Due::Never,
            Some(time) if time > now => Due::At(time),
            Some(_) if self.backoff.keeps_failing(now) => Due::Now(Priority::Failing),
            Some(_) => Due::Now(Priority::Low),
        }
    }

    /// A reconcile starts, which answers every request so far.
    pub(crate) fn start(&mut self, interval: Duration, now: Instant) {
        let trigger = self.request.take().map(|(trigger, _)| trigger);
        self.timer = None;
        self.backoff.start(trigger, interval, now);
    }

    /// Says when the timer is due.
    pub(crate) fn finish(&mut self, outcome: Outcome, now: Instant) -> Option<Instant> {
        self.timer = match outcome {
            Outcome::Done { again_in } => {
                self.backoff.succeed(now);
                again_in.and_then(|pause| now.checked_add(pause))
            }
            Outcome::Failed { least_pause } => Some(self.backoff.fail(least_pause, now)),
        };
        self.timer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const DONE: Outcome = Outcome::Done { again_in: None };
    const FAILED: Outcome = Outcome::Failed { least_pause: Duration::ZERO };

    #[test]
    fn a_change_overtakes_a_resync_and_both_are_reconciled_once() {
        let mut schedule = Schedule::default();
        let now = Instant::now();
        schedule.request(Trigger::Change, Priority::Low);
        schedule.request(Trigger::Change, Priority::High);
        schedule.request(Trigger::Status, Priority::Low);
        assert_eq!(schedule.due(SECOND, now), Due::Now(Priority::High));
        schedule.start(SECOND, now);
        schedule.finish(DONE, now);
        assert_eq!(schedule.due(SECOND, now), Due::Never);
    }

    #[test]
    fn a_change_during_a_reconcile_brings_another_after_it() {
        let mut schedule = Schedule::default();
        let now = Instant::now();
        schedule.request(Trigger::Change, Priority::High);
        schedule.start(SECOND, now);
        schedule.request(Trigger::Change, Priority::High);
        schedule.finish(DONE, now);
        assert_eq!(schedule.due(SECOND, now), Due::Now(Priority::High));
    }

    #[test]
    fn an_object_that_keeps_failing_has_the_lowest_priority() {
        let mut schedule = Schedule::default();
        let mut now = Instant::now();
        for expected in [Priority::Low, Priority::Failing] {
            schedule.start(SECOND, now);
            let retry = schedule.finish(FAILED, now).unwrap();
            now = if expected == Priority::Low { retry } else { now + SECOND * 2 };
            assert_eq!(schedule.due(SECOND, now), Due::Now(expected));
        }
    }

    #[test]
    fn a_status_write_leaves_the_retry_where_it_was_and_an_edit_does_not() {
        let mut schedule = Schedule::default();
        let now = Instant::now();
        schedule.start(SECOND, now);
        let retry = schedule.finish(FAILED, now).unwrap();
        schedule.request(Trigger::Status, Priority::High);
        assert_eq!(schedule.due(SECOND, now), Due::At(retry));
        schedule.request(Trigger::Edit, Priority::High);
        assert_eq!(schedule.due(SECOND, now), Due::Now(Priority::High));
    }

    #[test]
    fn a_change_that_is_throttled_is_put_off_and_not_lost() {
        let mut schedule = Schedule::default();
        let now = Instant::now();
        let is_put_off = |_| {
            schedule.start(SECOND, now);
            schedule.finish(DONE, now);
            schedule.request(Trigger::Change, Priority::High);
            matches!(schedule.due(SECOND, now), Due::At(_))
        };
        assert!((0..100).any(is_put_off));
        assert_eq!(schedule.due(SECOND, now + SECOND), Due::Now(Priority::High));
    }
}
