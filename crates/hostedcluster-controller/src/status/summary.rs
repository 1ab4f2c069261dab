//! The conditions that sum a cluster up, from which Argo CD computes its health.

use hangar_controller_kit::{ConditionUpdate, Conditions, DEGRADED_AFTER};
use hangar_crds::{
    HostedCluster,
    conditions::{
        RECONCILIATION_ACTIVE, RECONCILIATION_SUCCEEDED,
        cluster::{AVAILABLE, DEGRADED, HIBERNATING, PROGRESSING},
        is_true,
    },
};
use jiff::SignedDuration;

use super::{
    Outcome,
    conditions::{available, progressing, succeeded},
    maintenance, restore,
};
use crate::workloads::Workloads;

/// Something that a cluster is waiting for.
struct Wait {
    age: SignedDuration,
    condition: ConditionUpdate,
}

/// Sets the summary conditions. For a cluster that is waiting, it returns the time until that wait
/// makes it Degraded.
pub(super) fn describe(
    conditions: &mut Conditions,
    latest: &HostedCluster,
    outcome: &Outcome,
    workloads: &Workloads,
) -> Option<SignedDuration> {
    let longest_wait = describe_progress(conditions, latest, outcome, workloads);
    let (degraded, degraded_in) = degraded(outcome, longest_wait);
    let emergency = maintenance::emergency(outcome.in_force(latest), workloads);
    conditions.set(DEGRADED, emergency.map_or(degraded, |cause| cause.with_status(true)));
    degraded_in
}

/// Sets every summary condition but Degraded, and returns the longest wait among them.
fn describe_progress(
    conditions: &mut Conditions,
    latest: &HostedCluster,
    outcome: &Outcome,
    workloads: &Workloads,
) -> Option<Wait> {
    let cluster = outcome.in_force(latest);
    let hibernating = maintenance::hibernating(latest, outcome);
    let stopped = restore::owned_elsewhere(cluster)
        .or_else(|| hibernating.is_true().then(|| hibernating.with_status(false)));
    let was_available =
        cluster.status.as_ref().is_some_and(|old| is_true(&old.conditions, AVAILABLE));
    let available = available(cluster, outcome, workloads, was_available);
    let progressing = progressing(cluster, outcome, workloads, &available);
    let [available, progressing] = [available, progressing].map(|it| stopped.clone().unwrap_or(it));
    let succeeded = succeeded(outcome);

    // Time spent hibernating or paused is not time spent waiting.
    let pause = if let Outcome::Paused(pause) = outcome { Some(*pause) } else { None };
    let awake_for = conditions.set(HIBERNATING, hibernating);
    let active_for =
        conditions.set(RECONCILIATION_ACTIVE, ConditionUpdate::reconciliation_active(pause));
    let mut waits = Vec::new();
    for (kind, is_waiting, condition) in [
        (RECONCILIATION_SUCCEEDED, !succeeded.is_true(), succeeded),
        (AVAILABLE, !available.is_true() && stopped.is_none(), available),
        (PROGRESSING, progressing.is_true(), progressing),
    ] {
        let age = conditions.set(kind, condition.clone()).min(active_for).min(awake_for);
        if is_waiting {
            waits.push(Wait { age, condition });
        }
    }
    waits.into_iter().max_by_key(|wait| wait.age)
}

/// The Degraded condition, and the time until `wait` would make it true.
fn degraded(outcome: &Outcome, wait: Option<Wait>) -> (ConditionUpdate, Option<SignedDuration>) {
    if outcome.blocked().is_some_and(|blocked| !blocked.is_transient()) {
        return (succeeded(outcome).with_status(true), None);
    }
    let not_degraded = ConditionUpdate::as_expected(false, "");
    match (outcome, wait) {
        (Outcome::Paused(_), _) | (_, None) => (not_degraded, None),
        (_, Some(wait)) if wait.age >= DEGRADED_AFTER => (wait.condition.with_status(true), None),
        (_, Some(wait)) => (not_degraded, Some(DEGRADED_AFTER - wait.age)),
    }
}
