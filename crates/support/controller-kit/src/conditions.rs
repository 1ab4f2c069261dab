//! Building a status's conditions.

use std::fmt::Display;

use hangar_crds::{
    common::Pause,
    conditions::{Condition, ConditionStatus, reason},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// Waiting is not failing, but Argo CD shows whatever is neither healthy nor failed as progressing
/// for ever. After this long, a wait counts as a fault.
pub const DEGRADED_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// Messages quote tenants' input and peers' errors, neither of which has a limit.
const MAX_MESSAGE: usize = 8000;

/// A condition's new status, reason and message. [`Conditions`] adds its type and times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionUpdate {
    /// Whether the condition is true, false or unknown.
    pub status: ConditionStatus,
    /// A word in CamelCase, for programs to match on.
    pub reason: &'static str,
    /// The cause and the remedy, for people.
    pub message: String,
}

impl ConditionUpdate {
    /// A message that is too long for a status is cut.
    pub fn new(
        status: impl Into<ConditionStatus>,
        reason: &'static str,
        message: impl Display,
    ) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        Self { status: status.into(), reason, message }
    }

    /// It is as it should be, whether that is true (`Available`) or false (`Degraded`).
    pub fn as_expected(status: bool, message: impl Display) -> Self {
        Self::new(status, reason::AS_EXPECTED, message)
    }

    /// For something that could not be observed.
    pub fn unknown(message: impl Display) -> Self {
        Self::new(ConditionStatus::Unknown, reason::STATUS_UNKNOWN, message)
    }

    /// The condition `ReconciliationActive`, which is false during a pause.
    pub fn reconciliation_active(pause: Option<Pause>) -> Self {
        let paused = |message: String| Self::new(false, reason::RECONCILIATION_PAUSED, message);
        match pause {
            None => Self::as_expected(true, ""),
            Some(Pause::Indefinitely) => paused("paused until spec.pausedUntil is removed".into()),
            Some(Pause::Until(end)) => paused(format!("paused until {end}")),
        }
    }

    /// The condition that lists the fields of a spec that Hangar ignores, if there are any.
    pub fn all_fields_honored(ignored: &impl ToString) -> Self {
        let ignored = ignored.to_string();
        if ignored.is_empty() {
            Self::as_expected(true, "")
        } else {
            Self::new(false, "FieldsIgnored", ignored)
        }
    }

    /// The same cause, as an answer to another question.
    pub fn with_status(&self, status: impl Into<ConditionStatus>) -> Self {
        Self { status: status.into(), ..self.clone() }
    }

    /// False also when the status is unknown.
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

/// Conditions computed afresh. Only their transition times carry over from the previous ones.
pub struct Conditions<'a> {
    previous: &'a [Condition],
    generation: Option<i64>,
    now: Timestamp,
    current: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    /// Starts from the conditions in the object's status. `generation` is the object's.
    pub fn new(previous: &'a [Condition], generation: Option<i64>, now: Timestamp) -> Self {
        // The API stores whole seconds, and a settled status must compare equal to itself.
        let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
        Self { previous, generation, now, current: Vec::new() }
    }

    /// Sets a condition, and says for how long it has had this status.
    pub fn set(&mut self, kind: &str, update: ConditionUpdate) -> SignedDuration {
        let same = self.previous.iter().find(|old| old.kind == kind && old.status == update.status);
        let since =
            same.and_then(|old| old.last_transition_time.as_ref()).map_or(self.now, |t| t.0);
        self.current.push(Condition {
            kind: kind.into(),
            status: update.status,
            reason: update.reason.into(),
            message: update.message,
            observed_generation: self.generation,
            last_transition_time: Some(Time(since)),
        });
        self.now.duration_since(since)
    }

    /// Keeps the previous condition, for something that was not looked at this time.
    pub fn keep(&mut self, kind: &str) {
        self.current.extend(self.previous.iter().find(|old| old.kind == kind).cloned());
    }

    /// The time of this reconcile, in whole seconds.
    pub fn now(&self) -> Time {
        Time(self.now)
    }

    /// They stay in their previous order, or two writers of one status would reorder it for ever.
    pub fn finish(mut self) -> Vec<Condition> {
        let place = |kind: &str| self.previous.iter().take_while(|old| old.kind != kind).count();
        self.current.sort_by_key(|condition| place(&condition.kind));
        self.current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let set = |previous: &[Condition], second, status, message| {
            let mut conditions = Conditions::new(previous, None, Timestamp::constant(second, 500));
            let age =
                conditions.set("Ready", ConditionUpdate::as_expected(status, message)).as_secs();
            (conditions.finish(), age)
        };
        let (first, _) = set(&[], 10, false, "a");
        assert_eq!(set(&first, 20, false, "a"), (first.clone(), 10));
        assert_eq!(set(&first, 20, false, "b").1, 10);
        assert_eq!(set(&first, 20, true, "a").1, 0);
    }

    #[test]
    fn the_order_in_which_they_are_set_changes_no_status() {
        let set = |previous: &[Condition], kinds: &[&str]| {
            let mut conditions = Conditions::new(previous, None, Timestamp::UNIX_EPOCH);
            for kind in kinds {
                conditions.set(kind, ConditionUpdate::unknown(""));
            }
            conditions.finish()
        };
        let first = set(&[], &["A", "B"]);
        assert_eq!(set(&first, &["B", "A"]), first);
        assert_eq!(set(&first, &["C", "B", "A"]), set(&[], &["A", "B", "C"]));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(ConditionUpdate::unknown("€".repeat(3000)).message.len(), 7998);
    }
}
