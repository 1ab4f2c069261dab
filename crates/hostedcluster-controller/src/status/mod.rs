//! Reports what a reconcile found.

mod conditions;
mod maintenance;
mod outcome;
mod restore;
#[cfg(test)]
mod tests;

use std::time::Duration;

use hangar_controller_kit::{Action, ConditionUpdate, Conditions, PATIENCE, write_status};
use hangar_crds::{
    HostedCluster,
    common::{LocalRef, Pause},
    conditions::{
        RECONCILIATION_ACTIVE, RECONCILIATION_SUCCEEDED,
        cluster::{AVAILABLE, DEGRADED, HIBERNATING, OF_THE_CLOUD, PROGRESSING},
        is_true,
    },
    hosted_cluster::{HostedClusterStatus, Running},
};
use jiff::{SignedDuration, Timestamp};
use kube::Resource;

use self::conditions::{available, describe_parts, describe_spec, progressing, succeeded};
pub(crate) use self::outcome::{Applied, Outcome};
use crate::{
    Controller, Error, add_ons::GuestReport, history, validate::Blocked, workloads::Workloads,
};

/// Some things come due without any event.
const RESYNC_INTERVAL: SignedDuration = SignedDuration::from_hours(1);

impl Controller {
    pub(crate) async fn report(
        &self,
        cluster: &HostedCluster,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Result<Action, Error> {
        let look_again = self.describe(cluster, outcome, now).await?;
        match outcome.retry() {
            Some(cause) => Err(Error::Unfinished(cause)),
            None => Ok(Action::requeue(look_again)),
        }
    }

    /// Puts `outcome` in the status and the metrics, and says how long that holds.
    pub(crate) async fn describe(
        &self,
        cluster: &HostedCluster,
        outcome: &Outcome,
        now: Timestamp,
    ) -> kube::Result<Duration> {
        let (status, look_again) =
            status(cluster, outcome, &self.watches.workloads(&cluster.id()), now);
        self.metrics.observe_conditions(cluster.id(), &status.conditions);
        self.publish(cluster, &status).await.map(|()| look_again)
    }

    /// Writes `status`, with an Event if the cluster has become available or degraded.
    pub(crate) async fn publish(
        &self,
        cluster: &HostedCluster,
        status: &HostedClusterStatus,
    ) -> kube::Result<()> {
        let api = self.context.api(&cluster.id().namespace);
        let old = cluster.status.as_ref();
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
    latest: &HostedCluster,
    outcome: &Outcome,
    workloads: &Workloads,
    now: Timestamp,
) -> (HostedClusterStatus, Duration) {
    let cluster = outcome.in_force(latest);
    let old = cluster.status.clone().unwrap_or_default();
    let generation = cluster.metadata.generation;
    let mut conditions = Conditions::new(&old.conditions, generation, now);

    let hibernating = maintenance::hibernating(latest, outcome);
    let asleep = hibernating.is_true().then(|| hibernating.with_status(false));
    let asleep = restore::owned_elsewhere(cluster).or(asleep);
    let available = available(cluster, outcome, workloads, is_true(&old.conditions, AVAILABLE));
    let succeeded = succeeded(outcome);
    let progressing = progressing(cluster, outcome, workloads, &available);
    let [available, progressing] = [available, progressing].map(|v| asleep.clone().unwrap_or(v));
    let awake_for = conditions.set(HIBERNATING, hibernating);
    let pause = if let Outcome::Paused(pause) = outcome { Some(*pause) } else { None };
    let active_for =
        conditions.set(RECONCILIATION_ACTIVE, ConditionUpdate::reconciliation_active(pause));
    let ages = [
        (
            conditions.set(RECONCILIATION_SUCCEEDED, succeeded.clone()),
            !succeeded.is_true(),
            &succeeded,
        ),
        (
            conditions.set(AVAILABLE, available.clone()),
            !available.is_true() && asleep.is_none(),
            &available,
        ),
        (conditions.set(PROGRESSING, progressing.clone()), progressing.is_true(), &progressing),
    ];
    let waits = ages
        .into_iter()
        .filter(|(_, is_waiting, _)| *is_waiting)
        .map(|(age, _, why)| (age.min(active_for).min(awake_for), why));
    let (degraded, mut look_again) = match (outcome, waits.max_by_key(|(age, _)| *age)) {
        _ if outcome.blocked().is_some_and(|blocked| !blocked.is_transient()) => {
            (succeeded.with_status(true), RESYNC_INTERVAL)
        }
        (Outcome::Paused(_), _) | (_, None) => {
            (ConditionUpdate::as_expected(false, ""), RESYNC_INTERVAL)
        }
        (_, Some((age, why))) if age >= PATIENCE => (why.with_status(true), RESYNC_INTERVAL),
        (_, Some((age, _))) => (ConditionUpdate::as_expected(false, ""), PATIENCE - age),
    };
    let emergency = maintenance::emergency(cluster, workloads).map(|cause| cause.with_status(true));
    conditions.set(DEGRADED, emergency.unwrap_or(degraded));
    if let Some(Pause::Until(end)) = pause {
        look_again = look_again.min(end.duration_since(now));
    }
    maintenance::describe(&mut conditions, outcome, workloads);
    restore::describe(&mut conditions, cluster, outcome);
    describe_spec(&mut conditions, latest, outcome);
    describe_parts(&mut conditions, cluster, outcome, workloads);
    OF_THE_CLOUD.iter().for_each(|kind| conditions.keep(kind));

    let mut status = HostedClusterStatus { observed_generation: generation, ..old.clone() };
    if let Outcome::Applied(applied) = outcome {
        describe_access(&mut status, cluster, applied);
        status.running = Some(applied.running);
        if applied.maintenance.restored_alone_since().is_some() {
            // No event ends the wait for an API server that cannot start.
            look_again = look_again.min(SignedDuration::from_secs(10));
        }
        if let Some(deadline) = applied.reconsider_at {
            look_again = look_again.min(deadline.duration_since(now));
        }
        let running = match (&applied.guest, applied.rolling_out) {
            (GuestReport::Reached { version, add_ons: Ok(()), .. }, None) => *version,
            _ => None,
        };
        let release = &applied.release;
        let control_plane = &applied.control_plane_release;
        let now = conditions.now();
        let add_ons = if release == control_plane {
            running
        } else {
            running.and(Some(release.spec.version))
        };
        // The versions are those of the last spec that was applied.
        let generation = match outcome.blocked() {
            Some(_) => old.version.as_ref().and_then(|version| version.observed_generation),
            None => generation,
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
    if let Outcome::Blocked(Blocked::LostRecord(_)) = outcome {
        // What ran went with the record, and the Backup that brings one back may be of an older release.
        status.running = Some(Running::default());
    }
    status.conditions = conditions.finish();
    (status, look_again.unsigned_abs())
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
