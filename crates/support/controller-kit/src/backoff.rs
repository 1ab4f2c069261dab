//! How soon one object may be reconciled again. This takes the time as an argument, and does no I/O.
//!
//! A reconcile that fails writes its error somewhere, and that write triggers reconcilers, itself
//! among them. So a retry is held back according to what asks for it, and not only by a timer.

use std::time::Duration;

use kube::api::ObjectMeta;
use tokio::time::Instant;

use crate::throttle::Throttle;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// How many retries other objects' changes may bring forward. Each that is due earns one back.
const EARLY_RETRIES: u8 = 5;
/// How many reconciles may follow changes at once, before the rest are spaced out.
const BURST: u32 = 50;
/// A watch reports a write within this time.
const WATCH_LAG: Duration = Duration::from_secs(5);
/// Failures that a conflict or a restart could explain are over by then.
const TRANSIENT_FAILURE_WINDOW: Duration = Duration::from_secs(1);

/// Why an object is to be reconciled, from the least urgent to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    /// Its own status changed. This never brings a retry forward.
    Status,
    /// Something else changed, which a failure or a hosted cluster may be behind. This is
    /// throttled, and brings only a few retries forward.
    Change,
    /// One of its workloads on the management cluster moved on. This is throttled, and always
    /// brings a retry forward, so that one lasting failure does not slow a rollout.
    Progress,
    /// A user changed it, or one of its inputs. This is never held back, and ends the back-off.
    Edit,
}

impl Trigger {
    /// Of a change to the object itself. None stands for an object that does not exist.
    pub fn between(old: Option<&ObjectMeta>, new: Option<&ObjectMeta>) -> Self {
        let (Some(old), Some(new)) = (old, new) else { return Self::Edit };
        if (&old.uid, &old.deletion_timestamp) != (&new.uid, &new.deletion_timestamp) {
            return Self::Edit;
        }
        let is_same = (old.generation, &old.labels, &old.annotations, &old.finalizers)
            == (new.generation, &new.labels, &new.annotations, &new.finalizers);
        match (new.generation, is_same) {
            // A kind with no generation has no status either, and is reported on in annotations.
            (None, _) => Self::Change,
            (Some(_), true) => Self::Status,
            (Some(_), false) => Self::Edit,
        }
    }
}

#[derive(Default)]
pub(crate) struct Backoff {
    streak: Option<Streak>,
    throttle: Throttle,
    early_retries: u8,
    /// Whether nothing but its status asked for the latest reconcile.
    follows_status: bool,
}

/// Reconciles in a row that failed, or that each did nothing but follow the last one's status.
#[derive(Clone, Copy)]
struct Streak {
    is_failing: bool,
    since: Instant,
    held_until: Instant,
}

impl Backoff {
    /// When `trigger` may bring a reconcile. A throttled object has one in each `interval`.
    pub(crate) fn earliest(&self, trigger: Trigger, interval: Duration, now: Instant) -> Instant {
        let throttled = now + self.throttle.wait(interval * BURST, now);
        let held = self.streak.filter(|streak| match trigger {
            Trigger::Status => true,
            Trigger::Change => streak.is_failing && self.early_retries >= EARLY_RETRIES,
            Trigger::Progress | Trigger::Edit => false,
        });
        match trigger {
            Trigger::Edit => now,
            _ => held.map_or(throttled, |streak| streak.held_until.max(throttled)),
        }
    }

    /// A reconcile starts, for the most urgent cause since the last, or else for a timer.
    pub(crate) fn start(&mut self, trigger: Option<Trigger>, interval: Duration, now: Instant) {
        if trigger == Some(Trigger::Edit) {
            *self = Self::default();
            return;
        }
        // One that a timer brought while it was throttled costs nothing, or the debt would grow.
        if trigger.is_some() && self.throttle.wait(interval * BURST, now).is_zero() {
            self.throttle.charge(interval, now);
        }
        self.follows_status = trigger == Some(Trigger::Status);
        self.streak.take_if(|streak| !streak.is_failing && now > streak.held_until + WATCH_LAG);
        self.early_retries = match self.streak.filter(|streak| streak.is_failing) {
            None => 0,
            Some(streak) if now >= streak.held_until => self.early_retries.saturating_sub(1),
            Some(_) => self.early_retries + u8::from(trigger == Some(Trigger::Change)),
        }
        .min(EARLY_RETRIES);
    }

    pub(crate) fn succeed(&mut self, now: Instant) {
        if self.follows_status {
            self.extend(false, FIRST_RETRY, now);
        } else {
            self.streak = None;
        }
    }

    /// Says when to retry, which is after about `least` or more.
    pub(crate) fn fail(&mut self, least: Duration, now: Instant) -> Instant {
        self.extend(true, least.max(FIRST_RETRY), now)
    }

    pub(crate) fn keeps_failing(&self, now: Instant) -> bool {
        self.streak.is_some_and(|streak| {
            streak.is_failing && now > streak.since + TRANSIENT_FAILURE_WINDOW
        })
    }

    /// Each pause is about as long as the streak so far. They double like that, and a burst of
    /// early retries does not lengthen them.
    fn extend(&mut self, is_failing: bool, least: Duration, now: Instant) -> Instant {
        let same = self.streak.filter(|streak| streak.is_failing == is_failing);
        let since = same.map_or(now, |streak| streak.since);
        let pause = now.duration_since(since).min(LONGEST_RETRY).max(least);
        let held_until = now + jittered(pause);
        self.streak = Some(Streak { is_failing, since, held_until });
        held_until
    }
}

/// Between half of `pause` and all of it, so that what failed together is not retried together.
pub(crate) fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const SPAN: Duration = Duration::from_secs(600);

    /// Reconciles an object for ten minutes, and wakes it for `trigger` after each reconcile.
    fn run(fails: bool, trigger: Option<Trigger>) -> (Backoff, Vec<Instant>) {
        let mut backoff = Backoff::default();
        let mut now = Instant::now();
        let mut starts = Vec::new();
        let end = now + SPAN;
        while now < end {
            backoff.start(trigger, SECOND, now);
            starts.push(now);
            now += Duration::from_millis(10);
            let retry = fails.then(|| backoff.fail(Duration::ZERO, now));
            if !fails {
                backoff.succeed(now);
            }
            let woken = trigger.map(|trigger| backoff.earliest(trigger, SECOND, now));
            now = retry.into_iter().chain(woken).min().unwrap();
        }
        (backoff, starts)
    }

    #[test]
    fn no_loop_of_reconciles_runs_freely() {
        for (fails, trigger, expected) in [
            (true, None, 19..40),
            (true, Some(Trigger::Status), 19..40),
            (false, Some(Trigger::Status), 19..40),
            (true, Some(Trigger::Change), 35..85),
            (false, Some(Trigger::Change), 640..660),
            (true, Some(Trigger::Progress), 640..665),
        ] {
            let count = run(fails, trigger).1.len();
            assert!(expected.contains(&count), "{count} reconciles for {fails} and {trigger:?}");
        }
    }

    #[test]
    fn pauses_grow_to_a_minute_and_differ() {
        let (_, starts) = run(true, None);
        let pauses = Vec::from_iter(starts.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(pauses[0] < FIRST_RETRY * 2);
        let last = BTreeSet::from_iter(pauses.iter().rev().take(5));
        assert_eq!(last.len(), 5);
        assert!(last.iter().all(|pause| (30..=60).contains(&pause.as_secs())), "{last:?}");
    }

    #[test]
    fn an_edit_is_taken_up_at_once_and_ends_the_back_off() {
        let (mut backoff, starts) = run(true, Some(Trigger::Status));
        let now = *starts.last().unwrap() + SECOND;
        let is_held = |trigger| backoff.earliest(trigger, SECOND, now) > now;
        assert_eq!(
            [Trigger::Status, Trigger::Change, Trigger::Edit].map(is_held),
            [true, false, false]
        );
        backoff.start(Some(Trigger::Edit), SECOND, now);
        assert!(backoff.fail(Duration::ZERO, now) <= now + FIRST_RETRY);
    }

    #[test]
    fn a_status_that_changes_now_and_then_is_never_held_for_long() {
        let mut backoff = Backoff::default();
        let mut now = Instant::now();
        for _ in 0..20 {
            now += SECOND * 10;
            backoff.start(Some(Trigger::Status), SECOND, now);
            backoff.succeed(now);
            assert!(backoff.earliest(Trigger::Status, SECOND, now) <= now + FIRST_RETRY);
        }
    }

    #[test]
    fn an_edit_is_told_from_a_report() {
        let deleted = "2030-01-01T00:00:00Z";
        for (old, new, expected) in [
            (
                json!({ "generation": 1 }),
                json!({ "generation": 1, "resourceVersion": "2" }),
                Trigger::Status,
            ),
            (json!({ "generation": 1 }), json!({ "generation": 2 }), Trigger::Edit),
            (
                json!({ "generation": 1 }),
                json!({ "generation": 1, "annotations": { "a": "b" } }),
                Trigger::Edit,
            ),
            (json!({ "generation": 1 }), json!({ "generation": 1, "uid": "other" }), Trigger::Edit),
            (json!({}), json!({ "annotations": { "a": "b" } }), Trigger::Change),
            (json!({}), json!({ "deletionTimestamp": deleted }), Trigger::Edit),
            (json!({}), json!(null), Trigger::Edit),
        ] {
            let [old, new] = [old, new].map(|it| serde_json::from_value::<ObjectMeta>(it).ok());
            assert_eq!(Trigger::between(old.as_ref(), new.as_ref()), expected, "{new:?}");
        }
    }
}
