//! Whether a rotation may move, and what to say of it.

use hangar_blueprint::{
    inputs::{OperationAnnotations, Request},
    record::{Rotation, Rotations, Stage},
    validated::ValidatedCluster,
};
use hangar_controller_kit::ConditionUpdate;
use hangar_crds::names::annotation::COMPLETE_ROTATION;
use jiff::{SignedDuration, Timestamp};

use crate::{add_ons::GuestReport, health, observe::Observed, plan::Plan};

const MIN_RECHECK_INTERVAL: SignedDuration = SignedDuration::from_secs(2);
const MAX_RECHECK_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, PartialEq)]
pub(super) enum NextAction<'a> {
    Begin(&'a Request),
    Continue(&'a Rotation),
}

/// None while nothing is asked for. A new request waits for the rotation under way.
pub(super) fn next_action<'a>(
    operations: &'a OperationAnnotations,
    rotations: &'a Rotations,
) -> Option<NextAction<'a>> {
    match &rotations.current {
        Some(rotation) if awaits_second_request(operations, rotation) => None,
        Some(rotation) => Some(NextAction::Continue(rotation)),
        None => new_request(operations, rotations).map(NextAction::Begin),
    }
}

fn new_request<'a>(
    operations: &'a OperationAnnotations,
    rotations: &Rotations,
) -> Option<&'a Request> {
    let mut used = rotations.earlier_requests.iter().chain(&rotations.last_request);
    operations.rotation.as_ref().filter(|&request| used.all(|earlier| earlier != request))
}

fn awaits_second_request(operations: &OperationAnnotations, rotation: &Rotation) -> bool {
    rotation.stage == Stage::Prepared && operations.completion.as_ref() != Some(&rotation.request)
}

/// What keeps the cluster from running exactly its stored record. That holds up a beginning too:
/// restarting an etcd that lacks a member would cost its quorum.
pub(super) fn unsettled(
    validated: &ValidatedCluster,
    observed: &Observed,
    plan: &Plan,
    guest: &GuestReport,
) -> Option<String> {
    match (plan.rolling_out, guest) {
        _ if validated.maintenance.is_asleep => Some("waiting for the cluster to wake".into()),
        _ if validated.maintenance.rejoin().is_some() => {
            Some("waiting for the restore to end".into())
        }
        (Some(component), _) => {
            Some(health::obstacle(&validated.cluster, &observed.workloads, component))
        }
        (_, GuestReport::Down) => Some("waiting for kube-apiserver to start".into()),
        (_, GuestReport::Unreachable(cause) | GuestReport::Reached { add_ons: Err(cause), .. }) => {
            Some(cause.to_string())
        }
        _ => (observed.record() != Some(&plan.record) || validated.maintenance.recovery.is_some())
            .then(|| "waiting for the control plane to settle".into()),
    }
}

/// When to poll next. The interval grows, since a stage that has taken long is waiting for a
/// person.
pub(super) fn recheck_at(rotations: &Rotations, now: Timestamp) -> Timestamp {
    let age = rotations.current.as_ref().map(|rotation| now.duration_since(rotation.since));
    now + (age.unwrap_or(MAX_RECHECK_INTERVAL * 5) / 60)
        .clamp(MIN_RECHECK_INTERVAL, MAX_RECHECK_INTERVAL)
}

pub(super) fn condition(
    operations: &OperationAnnotations,
    rotations: &Rotations,
    wait: Option<&str>,
) -> Option<ConditionUpdate> {
    let queued = new_request(operations, rotations);
    let Some(rotation) = &rotations.current else {
        let (reason, request, detail) = match queued {
            Some(request) => ("Pending", request, wait.unwrap_or("about to begin")),
            None => ("Completed", rotations.last_request.as_ref()?, "the rotation is complete"),
        };
        return Some(ConditionUpdate::new(false, reason, format!("{request}: {detail}")));
    };
    let request = &rotation.request;
    let doing = match rotation.stage {
        Stage::Trusting => "trusting the new beside the old".into(),
        Stage::Reissuing => "putting the new to use".into(),
        Stage::Prepared if awaits_second_request(operations, rotation) => format!(
            "old and new credentials both work. Hand out the new ones, restart the pods that call \
             the API, and then run `hcp rotate --complete` or set {COMPLETE_ROTATION}={request}"
        ),
        Stage::Prepared => "confirming that nothing needs the old".into(),
        Stage::Switching => "replacing what only the old had signed".into(),
        Stage::Dropping => "dropping the old".into(),
    };
    let parts = [Some(doing), wait.map(String::from), queued.map(|next| format!("{next} is next"))];
    let detail = parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
    Some(ConditionUpdate::new(true, rotation.stage.name(), format!("{request}: {detail}")))
}

#[cfg(test)]
mod tests {
    use hangar_blueprint::component::Component;
    use hangar_crds::names::annotation::ROTATE;
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;
    use crate::{
        plan::plan,
        samples::{NOW, cluster, operator_config, running},
        validate::validate,
    };

    #[test]
    fn each_request_is_used_once_and_only_its_own_completion_drops_anything() {
        let cluster = cluster(json!({}));
        let observed = running(&cluster);
        let mut validated = validate(&cluster, &observed, &operator_config()).unwrap();
        let mut record = observed.record.unwrap().record;
        let [a, b] = ["authorities/a", "encryption-key/b"];
        for (row, (rotation, completion, expected)) in [
            ("", "", None),
            (a, b, Some("Trusting")),
            ("", b, Some("Reissuing")),
            (a, b, Some("Prepared")),
            (a, "", Some("Prepared")),
            (b, b, Some("Prepared")),
            (b, a, Some("Switching")),
            (b, "", Some("Dropping")),
            (b, "", Some("Pending")),
            (a, a, Some("Completed")),
            (b, a, Some("Trusting")),
            (a, b, Some("Reissuing")),
            (a, b, Some("Prepared")),
            (a, b, Some("Switching")),
            (a, b, Some("Dropping")),
            (a, a, Some("Completed")),
            (a, a, Some("Completed")),
        ]
        .into_iter()
        .enumerate()
        {
            validated.inputs.operations.rotation = Request::parse(rotation);
            validated.inputs.operations.completion = Request::parse(completion);
            let operations = &validated.inputs.operations;
            record = match next_action(operations, &record.rotations) {
                Some(NextAction::Begin(request)) => {
                    record.rotating(request, &validated, NOW).unwrap()
                }
                Some(NextAction::Continue(_)) => record.in_next_stage(NOW),
                None => record.clone(),
            };
            let reason =
                condition(operations, &record.rotations, None).map(|condition| condition.reason);
            assert_eq!(reason, expected, "row {row}");
        }
    }

    #[test]
    fn a_cluster_that_is_created_with_a_request_does_not_rotate() {
        let mut cluster = cluster(json!({}));
        cluster.annotations_mut().insert(ROTATE.into(), "authorities/a".into());
        let record = running(&cluster).record.unwrap().record;
        assert_eq!(
            next_action(&OperationAnnotations::of(&cluster).unwrap(), &record.rotations),
            None
        );
    }

    #[test]
    fn nothing_moves_while_a_member_of_etcd_is_down() {
        let cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        let mut observed = running(&cluster);
        let guest = GuestReport::Reached {
            version: None,
            add_ons: Ok(()),
            custom_manifests: Default::default(),
        };
        for (is_complete, expected) in [(true, None), (false, Some("waiting for etcd to start"))] {
            observed.workloads.rollouts.get_mut(&Component::Etcd).unwrap().is_complete =
                is_complete;
            let validated = validate(&cluster, &observed, &operator_config()).unwrap();
            let plan = plan(&validated, &observed, NOW).unwrap();
            assert_eq!(unsettled(&validated, &observed, &plan, &guest).as_deref(), expected);
        }
    }
}
