//! What the conditions say about a restore, and about a cluster that is no longer this one's.

use hangar_blueprint::maintenance::Restored;
use hangar_controller_kit::{ConditionUpdate, Conditions};
use hangar_crds::{
    HostedCluster,
    backup::{
        ADOPTING, MACHINES_HELD, OWNED_ELSEWHERE, RESTORE_FROM, RESTORE_STARTING, RESTORED, STOPPED,
    },
    conditions::ConditionStatus,
};
use kube::ResourceExt;

use super::Outcome;
use crate::add_ons::GuestReport;

pub(super) fn owned_elsewhere(cluster: &HostedCluster) -> Option<ConditionUpdate> {
    let why = cluster.annotations().get(OWNED_ELSEWHERE)?;
    let message = format!(
        "stopped by {OWNED_ELSEWHERE} ({why}): deleting it here leaves its machines running"
    );
    Some(ConditionUpdate::new(false, STOPPED, message))
}

/// Why a cluster whose control plane has settled is not yet ready.
pub(super) fn progressing(outcome: &Outcome) -> Option<ConditionUpdate> {
    let Outcome::Applied(applied) = outcome else { return None };
    let restored = applied.maintenance.restored.as_ref().filter(|last| last.rejoin.is_some());
    Some(applied.rejoining.clone().or(restored.map(starting))?.with_status(true))
}

fn starting(restored: &Restored) -> ConditionUpdate {
    let message = format!("{}: starting on the restored data", restored.request);
    ConditionUpdate::new(false, RESTORE_STARTING, message)
}

pub(super) fn describe(conditions: &mut Conditions, cluster: &HostedCluster, outcome: &Outcome) {
    describe_hold(conditions, cluster, outcome);
    let applied = match (outcome.restoring(), outcome) {
        (Some(open), _) => {
            conditions.set(RESTORED, open.condition.clone());
            return;
        }
        (None, Outcome::Applied(applied)) => applied,
        (None, _) => return conditions.keep(RESTORED),
    };
    let Some(restored) = &applied.maintenance.restored else { return };
    if let Some(condition) = &applied.rejoining {
        conditions.set(RESTORED, condition.clone());
        return;
    }
    let start = format!("{}: ", restored.request);
    let reported =
        cluster.condition(RESTORED).filter(|reported| reported.message.starts_with(&start));
    let serves = applied.rolling_out.is_none()
        && applied.maintenance.recovery.is_none()
        && matches!(applied.guest, GuestReport::Reached { .. });
    let is_complete = restored.rejoin.is_none()
        && (serves || reported.is_some_and(|reported| reported.status == ConditionStatus::True));
    let condition = if is_complete {
        ConditionUpdate::as_expected(true, format!("{start}restored"))
    } else {
        starting(restored)
    };
    conditions.set(RESTORED, condition);
}

/// Whether the request to restore, if there is one, keeps every machine.
fn describe_hold(conditions: &mut Conditions, cluster: &HostedCluster, outcome: &Outcome) {
    let Some(request) = cluster.annotations().get(RESTORE_FROM) else { return };
    let maintenance = match (outcome, outcome.restoring()) {
        (Outcome::Applied(applied), None) => Some(&applied.maintenance),
        (Outcome::Applied(applied), Some(open)) if open.is_refused() => Some(&applied.maintenance),
        (_, Some(_)) => None,
        (_, None) => return conditions.keep(MACHINES_HELD),
    };
    let held = |reason, until| {
        let detail =
            format!("{request}: no machine is swept, repaired or scaled away until {until}");
        ConditionUpdate::new(true, reason, detail)
    };
    let condition = match maintenance.map(|maintenance| &maintenance.restored) {
        Some(Some(Restored { is_released: false, rejoin: Some(_), .. })) => {
            held(ADOPTING, "every instance has a Machine, and the workers are back")
        }
        None | Some(Some(Restored { rejoin: Some(_), .. })) => {
            held("Restoring", "the restore ends")
        }
        Some(Some(Restored { is_released: false, .. })) => held(
            "NotReleased",
            "you have scaled each NodePool to the machines that it is to keep, and run `hcp restore --release`",
        ),
        Some(_) => ConditionUpdate::as_expected(false, format!("{request}: no machine is held")),
    };
    conditions.set(MACHINES_HELD, condition);
}
