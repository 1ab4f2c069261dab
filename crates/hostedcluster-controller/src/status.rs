//! Reports what a reconcile found.

use std::time::Duration;

use hangar_blueprint::{
    control_plane::{Component, Design},
    release::Pinned,
};
use hangar_controller_kit::{Conditions, Verdict, write_status};
use hangar_crds::{
    HostedCluster,
    common::{LocalRef, Pause},
    conditions::{
        ALL_FIELDS_HONORED, RECONCILIATION_ACTIVE, RECONCILIATION_SUCCEEDED, VALID_RELEASE_IMAGE,
        cluster::*, is_true, reason,
    },
    hosted_cluster::{Endpoint, HostedClusterStatus, NetworkType},
};
use hangar_platforms::ignored_in_cluster;
use jiff::{SignedDuration, Timestamp};
use kube::{Resource, runtime::controller::Action};

use crate::{
    Controller, Error, add_ons::GuestReport, health, history, plan::Plan, validate::Blocked,
    workloads::Workloads,
};

/// Waiting is not failing, but Argo CD shows a cluster that is neither available nor degraded as
/// progressing for ever. After this long, a wait counts as a fault.
const PATIENCE: SignedDuration = SignedDuration::from_mins(10);
/// Certificates come due without any event.
const RESYNC: SignedDuration = SignedDuration::from_hours(1);

pub(crate) enum Outcome {
    Paused(Pause),
    Blocked(Blocked),
    Failed(String),
    Applied(Box<Applied>),
}

pub(crate) struct Applied {
    release: Pinned,
    control_plane_release: Pinned,
    endpoint: Option<Endpoint>,
    has_custom_kubeconfig: bool,
    rolling_out: Option<Component>,
    guest: GuestReport,
}

impl Applied {
    pub(crate) fn new(design: &Design, plan: Plan, guest: GuestReport) -> Self {
        Self {
            release: plan.record.release,
            control_plane_release: plan.record.control_plane_release,
            endpoint: plan.record.endpoint,
            has_custom_kubeconfig: design.custom_dns_name().is_some(),
            rolling_out: plan.rolling_out,
            guest,
        }
    }
}

impl Outcome {
    /// What failed, if trying again could help.
    fn retry(&self) -> Option<String> {
        let Self::Applied(applied) = self else {
            return if let Self::Failed(cause) = self { Some(cause.clone()) } else { None };
        };
        match &applied.guest {
            GuestReport::Unreachable(cause) | GuestReport::Reached { add_ons: Err(cause), .. } => {
                Some(cause.clone())
            }
            GuestReport::Reached { custom_manifests: faults, .. } if faults.is_worth_retrying => {
                Some(faults.messages.join("; "))
            }
            _ => None,
        }
    }
}

impl Controller {
    pub(crate) async fn report(
        &self,
        cluster: &HostedCluster,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Result<Action, Error> {
        let (status, look_again) =
            status(cluster, outcome, &self.watches.workloads(&cluster.id()), now);
        self.publish(cluster, &status).await?;
        match outcome.retry() {
            Some(cause) => Err(Error::Unfinished(cause)),
            None => Ok(Action::requeue(look_again)),
        }
    }

    /// Writes `status`, with an Event if the cluster has become available or degraded.
    pub(crate) async fn publish(
        &self,
        cluster: &HostedCluster,
        status: &HostedClusterStatus,
    ) -> kube::Result<()> {
        let (api, old) = (self.context.api(&cluster.id().namespace), cluster.status.as_ref());
        if !write_status(&api, cluster, old, status).await? {
            return Ok(());
        }
        let was = |kind: &str| old.is_some_and(|old| is_true(&old.conditions, kind));
        let object = cluster.object_ref(&());
        for new in &status.conditions {
            match (&*new.kind, was(&new.kind), is_true(&status.conditions, &new.kind)) {
                (AVAILABLE, false, true) => {
                    self.context.event(&object, AVAILABLE, &new.message).await
                }
                (AVAILABLE, true, false) | (DEGRADED, false, true) => {
                    self.context.warning(&object, &new.reason, &new.message).await;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The status, and how long it holds if nothing happens.
fn status(
    cluster: &HostedCluster,
    outcome: &Outcome,
    seen: &Workloads,
    now: Timestamp,
) -> (HostedClusterStatus, Duration) {
    let old = cluster.status.clone().unwrap_or_default();
    let generation = cluster.metadata.generation;
    let mut conditions = Conditions::new(&old.conditions, generation, now);

    let available = available(cluster, outcome, seen, is_true(&old.conditions, AVAILABLE));
    let succeeded = succeeded(outcome);
    let progressing = progressing(cluster, outcome, seen, &available);
    let ages = [
        (
            conditions.set(RECONCILIATION_SUCCEEDED, succeeded.clone()),
            !succeeded.holds(),
            &succeeded,
        ),
        (conditions.set(AVAILABLE, available.clone()), !available.holds(), &available),
        (conditions.set(PROGRESSING, progressing.clone()), progressing.holds(), &progressing),
    ];
    let waits =
        ages.into_iter().filter(|(_, is_waiting, _)| *is_waiting).map(|(age, _, why)| (age, why));
    let (degraded, mut look_again) = match (outcome, waits.max_by_key(|(age, _)| *age)) {
        (Outcome::Blocked(blocked), _) if !blocked.may_pass() => (succeeded.as_truth(true), RESYNC),
        (Outcome::Paused(_), _) | (_, None) => (Verdict::as_expected(false, ""), RESYNC),
        (_, Some((age, why))) if age >= PATIENCE => (why.as_truth(true), RESYNC),
        (_, Some((age, _))) => (Verdict::as_expected(false, ""), PATIENCE - age),
    };
    conditions.set(DEGRADED, degraded);
    if let Outcome::Paused(Pause::Until(end)) = outcome {
        look_again = look_again.min(end.duration_since(now));
    }
    describe_spec(&mut conditions, cluster, outcome);
    describe_parts(&mut conditions, cluster, outcome, seen);

    let mut status = HostedClusterStatus { observed_generation: generation, ..old.clone() };
    if let Outcome::Applied(applied) = outcome {
        describe_access(&mut status, cluster, applied);
        let running = match (&applied.guest, applied.rolling_out) {
            (GuestReport::Reached { version, add_ons: Ok(()), .. }, None) => *version,
            _ => None,
        };
        let (release, control_plane, now) =
            (&applied.release, &applied.control_plane_release, conditions.now());
        let add_ons = if release == control_plane {
            running
        } else {
            running.and(Some(release.spec.version))
        };
        status.version =
            Some(history::advance(old.version.as_ref(), release, add_ons, generation, &now));
        status.control_plane_version = Some(history::advance(
            old.control_plane_version.as_ref(),
            control_plane,
            running,
            generation,
            &now,
        ));
    }
    status.conditions = conditions.finish();
    (status, look_again.unsigned_abs())
}

fn succeeded(outcome: &Outcome) -> Verdict {
    match outcome {
        Outcome::Blocked(blocked) => Verdict::new(false, blocked.reason(), blocked),
        Outcome::Failed(cause) => Verdict::new(false, reason::RECONCILE_ERROR, cause),
        Outcome::Paused(_) | Outcome::Applied(_) => Verdict::as_expected(true, ""),
    }
}

/// A cluster becomes available only once its API has answered, but does not stop being so because
/// Hangar cannot reach it, or cannot act on its latest spec.
fn available(
    cluster: &HostedCluster,
    outcome: &Outcome,
    seen: &Workloads,
    was_available: bool,
) -> Verdict {
    let published = (!was_available).then(|| health::infrastructure(cluster, seen));
    let parts = Component::ALL.map(|component| health::component(cluster, seen, component));
    let fault = published.into_iter().chain(parts).find(|part| !part.holds());
    let waiting = |message: &str| Verdict::new(false, reason::WAITING_FOR_AVAILABLE, message);
    let available = |note: &str| {
        Verdict::as_expected(true, format!("The hosted control plane is available{note}"))
    };
    match (outcome, fault) {
        (Outcome::Blocked(blocked), None) if was_available => {
            available(&format!(", but its spec is not applied: {blocked}"))
        }
        (_, None) if was_available => available(""),
        (Outcome::Blocked(_) | Outcome::Failed(_), _) => succeeded(outcome),
        (Outcome::Paused(_), _) => {
            Verdict::new(false, reason::RECONCILIATION_PAUSED, "paused by spec.pausedUntil")
        }
        (Outcome::Applied(_), Some(fault)) => fault,
        (Outcome::Applied(applied), None) => match &applied.guest {
            GuestReport::Down => waiting("waiting for kube-apiserver to start"),
            GuestReport::Unreachable(cause) => {
                waiting(&format!("waiting for the API to answer: {cause}"))
            }
            GuestReport::Reached { .. } => available(""),
        },
    }
}

fn progressing(
    cluster: &HostedCluster,
    outcome: &Outcome,
    seen: &Workloads,
    available: &Verdict,
) -> Verdict {
    match outcome {
        Outcome::Blocked(blocked) => Verdict::new(blocked.may_pass(), blocked.reason(), blocked),
        Outcome::Failed(_) => succeeded(outcome).as_truth(true),
        Outcome::Paused(_) => Verdict::new(false, reason::RECONCILIATION_PAUSED, ""),
        Outcome::Applied(_) if !available.holds() => available.as_truth(true),
        Outcome::Applied(applied) => match applied.rolling_out {
            Some(component) => {
                Verdict::new(true, "RollingOut", health::obstacle(cluster, seen, component))
            }
            None => Verdict::as_expected(false, "every component is up to date"),
        },
    }
}

/// The conditions that are about the manifest.
fn describe_spec(conditions: &mut Conditions, cluster: &HostedCluster, outcome: &Outcome) {
    let (valid, unchecked) = (Verdict::as_expected(true, ""), Verdict::unknown("not checked yet"));
    let verdicts = match outcome {
        Outcome::Applied(_) => Some([valid.clone(), valid]),
        Outcome::Blocked(Blocked::Release(_)) => Some([valid, succeeded(outcome)]),
        Outcome::Blocked(Blocked::Invalid(_) | Blocked::ForeignNamespace(_)) => {
            Some([succeeded(outcome), unchecked])
        }
        Outcome::Blocked(Blocked::MissingInput(_)) => {
            Some([succeeded(outcome).as_truth(hangar_crds::conditions::Truth::Unknown), valid])
        }
        _ => None,
    };
    match verdicts {
        Some([configuration, release]) => {
            conditions.set(VALID_CONFIGURATION, configuration);
            conditions.set(VALID_RELEASE_IMAGE, release);
        }
        None => {
            [VALID_CONFIGURATION, VALID_RELEASE_IMAGE].iter().for_each(|kind| conditions.keep(kind))
        }
    }
    let pause = if let Outcome::Paused(pause) = outcome { Some(*pause) } else { None };
    conditions.set(RECONCILIATION_ACTIVE, Verdict::reconciliation_active(pause));
    conditions.set(ALL_FIELDS_HONORED, Verdict::all_fields_honored(&ignored_in_cluster(cluster)));
    conditions.set(DEFAULT_POD_NETWORK, pod_network(cluster));
}

fn pod_network(cluster: &HostedCluster) -> Verdict {
    match cluster.spec.networking.network_type {
        NetworkType::Other => Verdict::new(
            false,
            "NetworkTypeOther",
            "Nodes become Ready once you install a pod network",
        ),
        _ => Verdict::new(
            true,
            "NetworkPolicyNotEnforced",
            "The pod network is Hangar's own VXLAN network. It is not OVN and does not enforce \
             NetworkPolicy. For one that does, create the cluster with networkType: Other and \
             list that network's manifests in spec.customManifests",
        ),
    }
}

/// The conditions that are about what runs.
fn describe_parts(
    conditions: &mut Conditions,
    cluster: &HostedCluster,
    outcome: &Outcome,
    seen: &Workloads,
) {
    conditions.set(INFRASTRUCTURE_READY, health::infrastructure(cluster, seen));
    conditions.set(ETCD_AVAILABLE, health::component(cluster, seen, Component::Etcd));
    conditions
        .set(KUBE_API_SERVER_AVAILABLE, health::component(cluster, seen, Component::ApiServer));
    if let Some(spread) = health::spread(cluster, seen) {
        conditions.set(CONTROL_PLANE_SPREAD, spread);
    }

    let Outcome::Applied(applied) = outcome else {
        return [ADD_ONS_APPLIED, CUSTOM_MANIFESTS_APPLIED]
            .iter()
            .for_each(|kind| conditions.keep(kind));
    };
    let applied_unless = |faults: &[String]| match faults {
        [] => Verdict::as_expected(true, ""),
        _ => Verdict::new(false, "ApplyFailed", faults.join("; ")),
    };
    let [add_ons, custom] = match &applied.guest {
        GuestReport::Down => [(); 2].map(|()| Verdict::unknown("no API server is ready")),
        GuestReport::Unreachable(cause) => [(); 2].map(|()| Verdict::unknown(cause)),
        GuestReport::Reached { add_ons, custom_manifests, .. } => [
            applied_unless(add_ons.clone().err().as_slice()),
            applied_unless(&custom_manifests.messages),
        ],
    };
    conditions.set(ADD_ONS_APPLIED, add_ons);
    if !cluster.spec.custom_manifests.is_empty() || custom.reason == "ApplyFailed" {
        conditions.set(CUSTOM_MANIFESTS_APPLIED, custom);
    }
}

fn describe_access(status: &mut HostedClusterStatus, cluster: &HostedCluster, applied: &Applied) {
    let (id, is_published) = (cluster.id(), applied.endpoint.is_some());
    status.control_plane_endpoint.clone_from(&applied.endpoint);
    status.kubeconfig = is_published.then(|| LocalRef { name: id.admin_kubeconfig_secret() });
    status.custom_kubeconfig = (is_published && applied.has_custom_kubeconfig)
        .then(|| LocalRef { name: id.custom_kubeconfig_secret() });
}

#[cfg(test)]
mod tests {
    use hangar_platforms::Problems;
    use serde_json::json;

    use super::*;
    use crate::{
        plan::plan,
        samples::{NOW, cluster, running, site},
        validate::validate,
    };

    /// Reports `outcome`, and gives the health that Argo CD would show.
    fn report(
        cluster: &mut HostedCluster,
        outcome: &Outcome,
        seen: &Workloads,
        minute: i64,
    ) -> &'static str {
        let (status, _) = status(cluster, outcome, seen, NOW + SignedDuration::from_mins(minute));
        let conditions = &cluster.status.insert(status).conditions;
        match (is_true(conditions, DEGRADED), is_true(conditions, AVAILABLE)) {
            (true, _) => "Degraded",
            (_, true) => "Healthy",
            _ => "Progressing",
        }
    }

    fn applied(cluster: &HostedCluster, guest: GuestReport) -> Outcome {
        let observed = running(cluster);
        let design = validate(cluster, &observed, &site()).unwrap();
        Outcome::Applied(Box::new(Applied::new(
            &design,
            plan(&design, &observed, NOW).unwrap(),
            guest,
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
        let (problem, nothing) = (Problems::one("spec.pullSecret", "cause"), Workloads::default());
        let invalid = Outcome::Blocked(Blocked::Invalid(problem.clone()));
        assert_eq!(report(&mut cluster(json!({})), &invalid, &nothing, 0), "Degraded");

        let (mut cluster, waiting) =
            (cluster(json!({})), Outcome::Blocked(Blocked::MissingInput(problem)));
        let health = [0, 9, 10].map(|minute| report(&mut cluster, &waiting, &nothing, minute));
        assert_eq!(health, ["Progressing", "Progressing", "Degraded"]);

        let (seen, outcome) = (running(&cluster).workloads, applied(&cluster, reached()));
        assert_eq!(report(&mut cluster, &outcome, &seen, 11), "Healthy");
    }

    #[test]
    fn the_api_must_answer_once_but_losing_sight_of_it_is_not_an_outage() {
        let mut cluster = cluster(json!({}));
        let seen = running(&cluster).workloads;
        let (lost, found) = (
            applied(&cluster, GuestReport::Unreachable("refused".into())),
            applied(&cluster, reached()),
        );
        let health = [&lost, &found, &lost].map(|outcome| report(&mut cluster, outcome, &seen, 0));
        assert_eq!(health, ["Progressing", "Healthy", "Healthy"]);
        assert_eq!(report(&mut cluster, &lost, &Workloads::default(), 0), "Progressing");
    }

    #[test]
    fn a_settled_status_does_not_change_with_time() {
        let mut cluster = cluster(json!({}));
        let (seen, outcome) = (running(&cluster).workloads, applied(&cluster, reached()));
        report(&mut cluster, &outcome, &seen, 0);
        let first = cluster.status.clone();
        report(&mut cluster, &outcome, &seen, 600);
        assert_eq!(cluster.status, first);
    }
}
