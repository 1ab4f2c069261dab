//! Reports what a reconcile found.

mod conditions;
mod maintenance;
mod outcome;
mod restore;
mod summary;
#[cfg(test)]
mod tests;

use std::time::Duration;

use hangar_controller_kit::{Conditions, Context, write_status};
use hangar_crds::{
    HostedCluster,
    common::{LocalRef, Pause},
    conditions::{
        cluster::{AVAILABLE, DEGRADED, WRITTEN_BY_NODEPOOL_CONTROLLER},
        is_true,
    },
    hosted_cluster::{HostedClusterStatus, Running},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;

use self::conditions::{describe_parts, describe_spec};
pub(crate) use self::outcome::{Applied, Operations, Outcome};
use crate::{
    add_ons::GuestReport, history, metrics::Metrics, validate::Blocked, workloads::Workloads,
};

/// Some deadlines pass without any event.
const RESYNC_INTERVAL: SignedDuration = SignedDuration::from_hours(1);
/// After a restore etcd waits for the API servers, and no event says that one cannot start.
const API_SERVER_POLL_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

/// Puts `outcome` in the status and the metrics, and returns the time until the next reconcile.
pub(crate) async fn report(
    context: &Context,
    metrics: &Metrics,
    cluster: &HostedCluster,
    outcome: &Outcome,
    workloads: &Workloads,
    now: Timestamp,
) -> kube::Result<Duration> {
    let (status, requeue_after) = status(cluster, outcome, workloads, now);
    metrics.observe_conditions(cluster.id(), &status.conditions);
    publish(context, cluster, &status).await?;
    Ok(requeue_after)
}

/// Writes `status`, with an Event if the cluster has become available or degraded.
pub(crate) async fn publish(
    context: &Context,
    cluster: &HostedCluster,
    status: &HostedClusterStatus,
) -> kube::Result<()> {
    let api = context.api(&cluster.id().namespace);
    let old = cluster.status.as_ref();
    if !write_status(&api, cluster, old, status).await? {
        return Ok(());
    }
    let was = |kind: &str| old.is_some_and(|old| is_true(&old.conditions, kind));
    let object = cluster.object_ref(&());
    for new in &status.conditions {
        match (&*new.kind, was(&new.kind), is_true(&status.conditions, &new.kind)) {
            (AVAILABLE, false, true) => context.event(&object, AVAILABLE, &new.message).await,
            (AVAILABLE, true, false) | (DEGRADED, false, true) => {
                context.warning(&object, &new.reason, &new.message).await;
            }
            _ => {}
        }
    }
    Ok(())
}

/// The status, and how long until it must be computed again if nothing changes.
fn status(
    latest: &HostedCluster,
    outcome: &Outcome,
    workloads: &Workloads,
    now: Timestamp,
) -> (HostedClusterStatus, Duration) {
    let cluster = outcome.in_force(latest);
    let old = cluster.status.clone().unwrap_or_default();
    let generation = cluster.metadata.generation;

    let mut conditions = Conditions::new(&old.conditions, generation, now);
    let degraded_in = summary::describe(&mut conditions, latest, outcome, workloads);
    maintenance::describe(&mut conditions, outcome, workloads);
    restore::describe(&mut conditions, cluster, outcome);
    describe_spec(&mut conditions, latest, outcome);
    describe_parts(&mut conditions, cluster, outcome, workloads);
    WRITTEN_BY_NODEPOOL_CONTROLLER.iter().for_each(|kind| conditions.keep(kind));

    let mut status = HostedClusterStatus { observed_generation: generation, ..old.clone() };
    match outcome {
        Outcome::Applied(applied) => {
            status.running = Some(applied.running);
            describe_access(&mut status, cluster, applied);
            describe_versions(&mut status, applied, outcome.blocked().is_some(), &conditions.now());
        }
        // The versions that ran were lost with the record, and the Backup that brings a record
        // back may be of an older release.
        Outcome::Blocked(Blocked::LostRecord(_)) => status.running = Some(Running::default()),
        _ => {}
    }
    status.conditions = conditions.finish();
    (status, requeue_after(outcome, degraded_in, now))
}

/// The time to the first deadline that no event will announce.
fn requeue_after(
    outcome: &Outcome,
    degraded_in: Option<SignedDuration>,
    now: Timestamp,
) -> Duration {
    let mut deadlines = Vec::new();
    match outcome {
        Outcome::Paused(Pause::Until(end)) => deadlines.push(end.duration_since(now)),
        Outcome::Applied(applied) => {
            if applied.maintenance.restored_alone_since().is_some() {
                deadlines.push(API_SERVER_POLL_INTERVAL);
            }
            deadlines.extend(applied.reconsider_at.map(|time| time.duration_since(now)));
        }
        _ => {}
    }
    deadlines.into_iter().fold(degraded_in.unwrap_or(RESYNC_INTERVAL), Ord::min).unsigned_abs()
}

/// Advances both version histories. `is_refused` means that an earlier spec was applied in place of
/// the latest, so that the histories keep that spec's generation.
fn describe_versions(
    status: &mut HostedClusterStatus,
    applied: &Applied,
    is_refused: bool,
    now: &Time,
) {
    let Applied { release, control_plane_release, .. } = applied;
    let control_plane_version = match (&applied.guest, applied.rolling_out) {
        (GuestReport::Reached { version, add_ons: Ok(()), .. }, None) => *version,
        _ => None,
    };
    let add_on_version = if release == control_plane_release {
        control_plane_version
    } else {
        control_plane_version.and(Some(release.spec.version))
    };
    let generation = if is_refused {
        status.version.as_ref().and_then(|version| version.observed_generation)
    } else {
        status.observed_generation
    };
    for (versions, release, running) in [
        (&mut status.version, release, add_on_version),
        (&mut status.control_plane_version, control_plane_release, control_plane_version),
    ] {
        *versions = Some(history::advance(versions.as_ref(), release, running, generation, now));
    }
}

fn describe_access(status: &mut HostedClusterStatus, cluster: &HostedCluster, applied: &Applied) {
    let id = cluster.id();
    let is_published = applied.endpoint.is_some();
    status.control_plane_endpoint.clone_from(&applied.endpoint);
    status.load_balancer.clone_from(&applied.load_balancer);
    status.kubeconfig = is_published.then(|| LocalRef { name: id.admin_kubeconfig_secret() });
    status.custom_kubeconfig = (is_published && applied.has_custom_kubeconfig)
        .then(|| LocalRef { name: id.custom_kubeconfig_secret() });
}
