//! Says which change is being rolled out, how, and what holds it up.

use std::collections::BTreeSet;

use hangar_controller_kit::ConditionUpdate;
use hangar_crds::{machine::MachinePhase, names::annotation::RESTART_DATE, release::Version};
use hangar_planner::{Member, pool::Goal};

/// The conditions `UpdatingVersion`, for machines of another version than `wanted`, and
/// `UpdatingConfig`, for the other outdated ones.
pub(super) fn conditions(
    goal: &Goal,
    wanted: Option<Version>,
    members: &[Member],
) -> [ConditionUpdate; 2] {
    let outdated = members.iter().filter(|member| goal.is_outdated(member));
    let (by_config, by_version): (Vec<_>, Vec<_>) =
        outdated.partition(|m| Some(m.template.version) == wanted);
    [by_version, by_config].map(|old| condition(goal, &old, members))
}

/// Whether any machines run on as an earlier Hangar set them up.
pub(super) fn update_pending(goal: &Goal, members: &[Member]) -> ConditionUpdate {
    match members.iter().filter(|member| goal.has_update_pending(member)).count() {
        _ if goal.wanted.is_none() => ConditionUpdate::unknown("not checked yet"),
        0 => ConditionUpdate::as_expected(false, ""),
        count => ConditionUpdate::new(
            true,
            "HangarUpgraded",
            format!(
                "machines that an earlier Hangar set up: {count}. They are updated at the pool's \
                 next rollout, or when you set its annotation {RESTART_DATE}"
            ),
        ),
    }
}

fn condition(goal: &Goal, old: &[&Member], members: &[Member]) -> ConditionUpdate {
    if old.is_empty() {
        return ConditionUpdate::as_expected(false, "");
    }
    let changes: BTreeSet<_> = old.iter().flat_map(|member| goal.changes(member)).collect();
    let changes = changes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", and to ");
    let (reason, detail) = method(goal, old, members);
    let message =
        format!("rolling out the change to {changes}; old machines: {}{detail}", old.len());
    ConditionUpdate::new(true, reason, message)
}

fn method(goal: &Goal, old: &[&Member], members: &[Member]) -> (&'static str, String) {
    if let Some(Member { name, failed_upgrade: Some(failure), .. }) = goal.failed_upgrade(members) {
        let remedy =
            "correct or revert the change, or remove the Machine's spec.failedUpgrade to retry";
        return (
            "UpgradeFailed",
            format!("; stopped, as {name} was put back: {}; {remedy}", failure.message),
        );
    }
    if !old.iter().any(|member| goal.needs_replacing(member)) {
        return ("InPlace", String::new());
    }
    let Some(limits) = goal.rolling_update else {
        return ("OnDelete", "; delete their Machines".into());
    };
    let is_refused =
        |m: &&Member| !m.has_joined && !m.is_deleting && m.phase == MachinePhase::Failed;
    let detail = match members.iter().filter(|member| !goal.is_outdated(member)).find(is_refused) {
        None => String::new(),
        Some(Member { name, .. }) if limits.unavailable > 0 => format!("; waiting for {name}"),
        Some(Member { name, .. }) => format!(
            "; {name} has to come up first. If there is no room for it, free a host, or set \
             maxSurge to 0 and maxUnavailable to 1"
        ),
    };
    ("RollingUpdate", detail)
}
