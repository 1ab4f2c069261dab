//! How far the deployment is, and the conditions that say so. The reasons are OpenShift's.

use hangar_controller_kit::{ConditionUpdate, Conditions, DEGRADED_AFTER};
use hangar_crds::{
    Provisioning,
    conditions::{
        ALL_FIELDS_HONORED, Condition, ConditionStatus, RECONCILIATION_ACTIVE,
        cluster::{AVAILABLE, DEGRADED, PROGRESSING},
        reason,
    },
    provisioning::{self, ProvisioningStatus},
};
use hangar_validation::{
    Problems,
    bare_metal::{HubPlatform, ignored_in_provisioning},
};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};

use crate::provisioning::Error;

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");
const DISABLED: &str = "Disabled";
const UPGRADEABLE: &str = "Upgradeable";

/// How far the host controller's deployment is.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum State {
    Unsupported(HubPlatform),
    /// There is no Provisioning.
    NoProvisioning,
    Invalid(Problems),
    /// Holds what it waits for.
    Syncing(String),
    /// It has been syncing for too long.
    Overdue(String),
    CrashLooping(String),
    /// Kubernetes refused something.
    Failed(String),
    /// Holds the media hosts.
    Complete(String),
}

impl From<&Error> for State {
    fn from(error: &Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl State {
    pub(super) fn or_overdue(self, provisioning: &Provisioning, now: Timestamp) -> Self {
        let mut conditions = Conditions::new(previous(provisioning), None, now);
        let waited = conditions.set(PROGRESSING, self.condition(true));
        match self {
            Self::Syncing(what) if waited >= DEGRADED_AFTER => Self::Overdue(what),
            state => state,
        }
    }

    /// As OpenShift expects of a ClusterOperator: one that has nothing to do is available, and one
    /// that is misconfigured is progressing.
    pub(super) fn operator_conditions(
        &self,
        previous: &[Condition],
        now: Timestamp,
    ) -> Vec<Condition> {
        let mut conditions = Conditions::new(previous, None, now);
        let is_available = !matches!(self, Self::CrashLooping(_));
        let is_progressing = self.is_waiting() || matches!(self, Self::Invalid(_));
        self.set(&mut conditions, is_available, is_progressing);
        conditions.finish()
    }

    fn set(&self, conditions: &mut Conditions, is_available: bool, is_progressing: bool) {
        let is_degraded = matches!(
            self,
            Self::Invalid(_) | Self::Overdue(_) | Self::CrashLooping(_) | Self::Failed(_)
        );
        let if_so = |holds| {
            if holds { self.condition(true) } else { ConditionUpdate::as_expected(false, "") }
        };
        conditions.set(AVAILABLE, self.condition(is_available));
        conditions.set(PROGRESSING, if_so(is_progressing));
        conditions.set(DEGRADED, if_so(is_degraded));
        conditions.set(DISABLED, if_so(matches!(self, Self::Unsupported(_))));
        conditions.set(UPGRADEABLE, ConditionUpdate::as_expected(true, ""));
    }

    fn is_waiting(&self) -> bool {
        matches!(self, Self::Syncing(_) | Self::Overdue(_))
    }

    fn condition(&self, status: impl Into<ConditionStatus>) -> ConditionUpdate {
        let (reason, message) = match self {
            Self::Unsupported(hub) => (
                "UnsupportedPlatform",
                format!(
                    "a hub on platform {hub} provisions no bare metal: use a hub on BareMetal, AWS, \
                     OpenStack, VSphere or None"
                ),
            ),
            Self::NoProvisioning => (
                "WaitingForProvisioningCR",
                format!("there is no Provisioning {}", provisioning::NAME),
            ),
            Self::Invalid(problems) => (reason::INVALID_CONFIGURATION, problems.to_string()),
            Self::Syncing(what) => ("SyncingResources", what.clone()),
            Self::Overdue(what) => ("DeployTimedOut", what.clone()),
            Self::CrashLooping(why) => ("DeploymentCrashLooping", why.clone()),
            Self::Failed(why) => (reason::RECONCILE_ERROR, why.clone()),
            Self::Complete(hosts) => ("DeployComplete", format!("hosts reach the hub at {hosts}")),
        };
        ConditionUpdate::new(status, reason, message)
    }
}

pub(super) fn of_rollout(deployment: &Deployment, pods: &[Pod], hosts: &[String]) -> State {
    let status = deployment.status.clone().unwrap_or_default();
    let counts = [status.replicas, status.updated_replicas, status.ready_replicas];
    if status.observed_generation >= deployment.metadata.generation && counts == [Some(1); 3] {
        return State::Complete(hosts.join(", "));
    }
    let statuses = || pods.iter().filter_map(|pod| pod.status.as_ref());
    let containers = statuses().flat_map(|status| status.container_statuses.iter().flatten());
    let waiting = containers.filter_map(|it| it.state.as_ref()?.waiting.as_ref()).next();
    if waiting.is_some_and(|waiting| waiting.reason.as_deref() == Some("CrashLoopBackOff")) {
        return State::CrashLooping("the host controller keeps failing: see its pod's log".into());
    }
    let refused = status.conditions.iter().flatten().find(|it| it.type_ == "ReplicaFailure");
    let unplaced = (statuses().flat_map(|status| status.conditions.iter().flatten()))
        .find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let cause = (refused.and_then(|it| it.message.as_ref()))
        .or(unplaced.and_then(|it| it.message.as_ref()))
        .or(waiting.and_then(|it| it.message.as_ref()));
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    State::Syncing(format!("the host controller's pod is not ready{cause}"))
}

pub(super) fn report(
    provisioning: &Provisioning,
    state: &State,
    ready_replicas: i32,
    now: Timestamp,
) -> ProvisioningStatus {
    let generation = provisioning.metadata.generation;
    let mut conditions = Conditions::new(previous(provisioning), generation, now);
    state.set(&mut conditions, ready_replicas > 0, state.is_waiting());
    let ignored = ignored_in_provisioning(provisioning);
    conditions.set(ALL_FIELDS_HONORED, ConditionUpdate::all_fields_honored(&ignored));
    conditions.set(RECONCILIATION_ACTIVE, ConditionUpdate::as_expected(true, ""));
    ProvisioningStatus {
        observed_generation: generation,
        version: Some(VERSION.into()),
        ready_replicas: Some(ready_replicas),
        conditions: conditions.finish(),
        ..ProvisioningStatus::default()
    }
}

/// The status as it was, with `ReconciliationActive` set to false.
pub(super) fn paused(provisioning: &Provisioning, now: Timestamp) -> ProvisioningStatus {
    let previous = previous(provisioning);
    let mut conditions = Conditions::new(previous, provisioning.metadata.generation, now);
    for kept in previous.iter().filter(|it| it.kind != RECONCILIATION_ACTIVE) {
        conditions.keep(&kept.kind);
    }
    let until = format!("paused until the annotation {} is removed", provisioning::PAUSED);
    conditions.set(
        RECONCILIATION_ACTIVE,
        ConditionUpdate::new(false, reason::RECONCILIATION_PAUSED, until),
    );
    let status = provisioning.status.clone().unwrap_or_default();
    ProvisioningStatus { conditions: conditions.finish(), ..status }
}

fn previous(provisioning: &Provisioning) -> &[Condition] {
    provisioning.status.as_ref().map_or(&[], |status| &status.conditions)
}

#[cfg(test)]
mod tests {
    use hangar_crds::conditions::is_true;
    use jiff::SignedDuration;
    use serde_json::{from_value, json};

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

    #[test]
    fn the_cluster_operator_reads_as_openshift_expects() {
        for (state, expected) in [
            (State::Unsupported(HubPlatform::named("GCP")), [true, false, false, true]),
            (State::NoProvisioning, [true, false, false, false]),
            (State::Syncing(String::new()), [true, true, false, false]),
            (State::Complete(String::new()), [true, false, false, false]),
            (State::Invalid(Problems::default()), [true, true, true, false]),
            (State::Overdue(String::new()), [true, true, true, false]),
            (State::CrashLooping(String::new()), [false, false, true, false]),
        ] {
            let conditions = state.operator_conditions(&[], NOW);
            let truths =
                [AVAILABLE, PROGRESSING, DEGRADED, DISABLED].map(|it| is_true(&conditions, it));
            assert_eq!(truths, expected, "{state:?}");
        }
    }

    #[test]
    fn only_time_spent_waiting_makes_a_wait_overdue() {
        let syncing = || State::Syncing("an address".into());
        for (before, minutes, expected) in [
            (syncing(), 9, syncing()),
            (syncing(), 10, State::Overdue("an address".into())),
            (State::Invalid(Problems::default()), 60, syncing()),
        ] {
            let mut provisioning = Provisioning::new(provisioning::NAME, Default::default());
            provisioning.status = Some(report(&provisioning, &before, 0, NOW));
            let later = NOW + SignedDuration::from_mins(minutes);
            assert_eq!(syncing().or_overdue(&provisioning, later), expected);
        }
    }

    #[test]
    fn a_pod_that_does_not_start_says_why() {
        let of_pod = |reason: &str| {
            let state = json!({ "waiting": { "reason": reason, "message": "no such image" } });
            let pod =
                from_value(json!({ "status": { "containerStatuses": [{ "state": state }] } }));
            of_rollout(&Deployment::default(), &[pod.unwrap()], &[])
        };
        assert!(matches!(of_pod("CrashLoopBackOff"), State::CrashLooping(_)));
        assert!(
            matches!(of_pod("ErrImagePull"), State::Syncing(why) if why.ends_with("no such image"))
        );
    }
}
