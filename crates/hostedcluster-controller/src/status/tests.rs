use hangar_blueprint::component::Component;
use hangar_crds::conditions::cluster::{PROGRESSING, TUNNEL_AVAILABLE, VALID_CONFIGURATION};
use hangar_validation::Problems;
use serde_json::json;

use super::*;
use crate::{
    plan::plan,
    refusal::Refusal,
    samples::{NOW, cluster, operator_config, running},
    validate::{Blocked, validate},
};

/// Reports `outcome`, and gives the health that Argo CD would show.
fn report(
    cluster: &mut HostedCluster,
    outcome: &Outcome,
    workloads: &Workloads,
    minute: i64,
) -> &'static str {
    let (status, _) = status(cluster, outcome, workloads, NOW + SignedDuration::from_mins(minute));
    let conditions = &cluster.status.insert(status).conditions;
    match (is_true(conditions, DEGRADED), is_true(conditions, AVAILABLE)) {
        (true, _) => "Degraded",
        (_, true) => "Healthy",
        _ => "Progressing",
    }
}

fn applied(cluster: &HostedCluster, guest: GuestReport) -> Outcome {
    let observed = running(cluster);
    let validated = validate(cluster, &observed, &operator_config()).unwrap();
    Outcome::Applied(Box::new(Applied::new(
        &validated,
        plan(&validated, &observed, NOW).unwrap(),
        guest,
        Operations::default(),
    )))
}

fn reached() -> GuestReport {
    GuestReport::Reached {
        version: "1.34.3".parse().ok(),
        add_ons: Ok(()),
        custom_manifests: Default::default(),
    }
}

#[test]
fn an_invalid_cluster_is_degraded_at_once_and_a_waiting_one_after_ten_minutes() {
    let problem = Problems::one("spec.pullSecret", "cause");
    let nothing = Workloads::default();
    let invalid = Outcome::Blocked(Blocked::Invalid(problem.clone()));
    assert_eq!(report(&mut cluster(json!({})), &invalid, &nothing, 0), "Degraded");

    let mut cluster = cluster(json!({}));
    let waiting = Outcome::Blocked(Blocked::MissingInput(problem));
    let health = [0, 9, 10].map(|minute| report(&mut cluster, &waiting, &nothing, minute));
    assert_eq!(health, ["Progressing", "Progressing", "Degraded"]);

    let workloads = running(&cluster).workloads;
    let outcome = applied(&cluster, reached());
    assert_eq!(report(&mut cluster, &outcome, &workloads, 11), "Healthy");
}

#[test]
fn a_refusal_is_reported_beside_the_truth_about_what_runs() {
    let mut cluster = cluster(json!({}));
    let mut workloads = running(&cluster).workloads;
    let cause = Blocked::Invalid(Problems::one("spec.fips", "cause"));
    let refusal = Refusal { cause, in_force: cluster.clone() };
    let outcome = applied(&cluster, reached()).with_refusal(Some(refusal));
    let mut available = |workloads: &Workloads| {
        assert_eq!(report(&mut cluster, &outcome, workloads, 0), "Degraded");
        assert_eq!(cluster.condition(VALID_CONFIGURATION).unwrap().message, "spec.fips: cause");
        cluster.condition(AVAILABLE).unwrap().message.clone()
    };
    assert_eq!(
        available(&workloads),
        "The hosted control plane is available, but its spec is not applied: spec.fips: cause"
    );
    workloads.rollouts.remove(&Component::Scheduler);
    assert_eq!(
        available(&workloads),
        "waiting for kube-scheduler to start; and its spec is not applied: spec.fips: cause"
    );
}

#[test]
fn time_spent_paused_is_not_time_spent_waiting() {
    let mut cluster = cluster(json!({}));
    let nothing = Workloads::default();
    report(&mut cluster, &Outcome::Paused(Pause::Indefinitely), &nothing, 0);
    let starting = applied(&cluster, GuestReport::Down);
    assert_eq!(report(&mut cluster, &starting, &nothing, 60), "Progressing");
}

#[test]
fn a_paused_or_blocked_cluster_is_available_again_once_its_pods_are_back() {
    let blocked = Blocked::MissingInput(Problems::one("spec.pullSecret", "cause"));
    for outcome in [Outcome::Paused(Pause::Indefinitely), Outcome::Blocked(blocked)] {
        let mut cluster = cluster(json!({}));
        let up = running(&cluster).workloads;
        let down = Workloads::default();
        assert_eq!(report(&mut cluster, &outcome, &up, 0), "Progressing");
        let serving = applied(&cluster, reached());
        report(&mut cluster, &serving, &up, 1);
        let health = [&down, &up].map(|workloads| report(&mut cluster, &outcome, workloads, 2));
        assert_eq!(health, ["Progressing", "Healthy"]);
    }
}

#[test]
fn time_spent_hibernating_is_not_time_spent_waiting() {
    let mut cluster = cluster(json!({}));
    let nothing = Workloads::default();
    let [mut asleep, waking] = [(); 2].map(|()| applied(&cluster, GuestReport::Down));
    if let Outcome::Applied(applied) = &mut asleep {
        applied.maintenance.is_asleep = true;
    }
    let health = [(&asleep, 0), (&asleep, 60), (&waking, 61), (&waking, 71)]
        .map(|(outcome, minute)| report(&mut cluster, outcome, &nothing, minute));
    assert_eq!(health, ["Progressing", "Progressing", "Progressing", "Degraded"]);
}

#[test]
fn the_api_must_answer_once_but_losing_sight_of_it_is_not_an_outage() {
    let mut cluster = cluster(json!({}));
    let workloads = running(&cluster).workloads;
    let lost =
        applied(&cluster, GuestReport::Unreachable(crate::Error::Unfinished("refused".into())));
    let found = applied(&cluster, reached());
    let health = [&lost, &found, &lost].map(|outcome| report(&mut cluster, outcome, &workloads, 0));
    assert_eq!(health, ["Progressing", "Healthy", "Healthy"]);
    assert_eq!(report(&mut cluster, &lost, &Workloads::default(), 0), "Progressing");
}

#[test]
fn a_cluster_is_available_without_its_tunnel_and_says_so() {
    let mut cluster = cluster(json!({}));
    let mut workloads = running(&cluster).workloads;
    let outcome = applied(&cluster, reached());
    workloads.rollouts.remove(&Component::Tunnel);
    assert_eq!(report(&mut cluster, &outcome, &workloads, 0), "Healthy");
    assert!(!is_true(&cluster.status.unwrap().conditions, TUNNEL_AVAILABLE));
}

#[test]
fn a_settled_status_does_not_change_with_time() {
    let mut cluster = cluster(json!({}));
    let workloads = running(&cluster).workloads;
    let outcome = applied(&cluster, reached());
    report(&mut cluster, &outcome, &workloads, 0);
    let first = cluster.status.clone();
    report(&mut cluster, &outcome, &workloads, 600);
    assert_eq!(cluster.status, first);
}

#[test]
fn a_restore_progresses_and_holds_machines_until_it_ends_or_is_released() {
    use hangar_blueprint::maintenance::{Rejoin, Restored};
    use kube::ResourceExt;

    for (rejoin, is_released, expected) in [
        (Some(Rejoin::new(NOW)), true, [true, true, false]),
        (Some(Rejoin::new(NOW)), false, [true, true, true]),
        (None, false, [false, true, false]),
        (None, true, [false, false, false]),
    ] {
        let mut cluster = cluster(json!({}));
        let Outcome::Applied(mut applied) = applied(&cluster, reached()) else { unreachable!() };
        applied.maintenance.restored =
            Some(Restored { request: "a".into(), rejoin, is_released, ..Restored::default() });
        let workloads = running(&cluster).workloads;
        cluster.annotations_mut().insert(hangar_crds::backup::RESTORE_FROM.into(), "a".into());
        report(&mut cluster, &Outcome::Applied(applied), &workloads, 0);
        let is_progressing = is_true(&cluster.status.as_ref().unwrap().conditions, PROGRESSING);
        let is_adopting = cluster.restore_awaiting_adoption().is_some();
        assert_eq!([is_progressing, cluster.holds_machines(), is_adopting], expected);
    }
}
