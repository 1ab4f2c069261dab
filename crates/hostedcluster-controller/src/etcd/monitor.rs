//! Runs each etcd's rounds, as the reconciles of the controller `etcd`.
//!
//! The reconcile of a HostedCluster starts and stops its monitor in [`EtcdMonitors`].
//! [`EtcdReconciler`] is called for every HostedCluster, and runs one round for one that has a
//! monitor.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use hangar_controller_kit::{
    Action, Context, QueueHandle, Reconciler, Trigger, release_slot_if_slow,
};
use hangar_crds::{HostedCluster, names::ClusterId};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    EtcdTarget, Report,
    resources::ControlPlaneResources,
    round::{MIN_INTERVAL, MonitorState},
};

/// The etcds that are being monitored, and the last report of each.
pub(crate) struct EtcdMonitors {
    monitors: Mutex<HashMap<ClusterId, Arc<Monitor>>>,
    queue: QueueHandle<HostedCluster>,
}

/// One etcd's monitor, from its start to its stop. A restarted one shares nothing with the last.
struct Monitor {
    target: Mutex<Arc<EtcdTarget>>,
    report: Mutex<Option<Report>>,
    /// Locked for the whole of a round.
    rounds: tokio::sync::Mutex<Rounds>,
    stopped: CancellationToken,
}

#[derive(Default)]
struct Rounds {
    state: MonitorState,
    last: Option<LastRound>,
}

struct LastRound {
    target: Arc<EtcdTarget>,
    ended: Instant,
    /// The time to the next round, unless the target changes.
    interval: Duration,
}

impl EtcdMonitors {
    /// `queue` is the one that runs [`EtcdReconciler`].
    pub(crate) fn new(queue: &QueueHandle<HostedCluster>) -> Self {
        // Any other trigger can be throttled, which would delay the report of an outage.
        Self { monitors: Mutex::default(), queue: queue.with_trigger(Trigger::Edit) }
    }

    /// Starts monitoring an etcd. If it is monitored already and `target` has changed, this
    /// triggers a round.
    pub(crate) fn start(&self, target: EtcdTarget) {
        let id = target.id.clone();
        match self.get(&id) {
            Some(monitor) if **monitor.target.lock() == target => return,
            Some(monitor) => *monitor.target.lock() = target.into(),
            None => {
                let monitor = Monitor {
                    target: Mutex::new(target.into()),
                    report: Mutex::default(),
                    rounds: tokio::sync::Mutex::default(),
                    stopped: CancellationToken::new(),
                };
                self.monitors.lock().insert(id.clone(), monitor.into());
            }
        }
        self.queue.enqueue_cluster(&id);
    }

    /// Stops monitoring, and drops the last report. A step may be interrupted at any point, since
    /// each round decides from what it finds.
    pub(crate) fn stop(&self, cluster: &ClusterId) {
        if let Some(monitor) = self.monitors.lock().remove(cluster) {
            monitor.stopped.cancel();
        }
    }

    pub(crate) fn report(&self, cluster: &ClusterId) -> Option<Report> {
        self.get(cluster)?.report.lock().clone()
    }

    fn get(&self, cluster: &ClusterId) -> Option<Arc<Monitor>> {
        self.monitors.lock().get(cluster).cloned()
    }
}

pub(crate) struct EtcdReconciler {
    pub(crate) context: Context,
    pub(crate) monitors: Arc<EtcdMonitors>,
    /// The HostedCluster controller's queue, which is told when a report changes.
    pub(crate) clusters: QueueHandle<HostedCluster>,
}

impl Reconciler for EtcdReconciler {
    type Object = HostedCluster;
    /// A failed step is part of the report, and the monitor paces its own retries.
    type Error = Infallible;
    /// Rounds that a timer brings get a quarter of this, so a thousand need not wait for each other.
    const CONCURRENCY: usize = 4096;
    /// Every call has a timeout of its own. This is longer than those of a search for voters, a
    /// compaction and three defragmentations together.
    const TIMEOUT: Duration = Duration::from_mins(30);

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Infallible> {
        let Some(monitor) = self.monitors.get(&cluster.id()) else {
            return Ok(Action::await_change());
        };
        // Biased, so that a round is never polled again once its monitor has been stopped.
        Ok(tokio::select! {
            biased;
            () = monitor.stopped.cancelled() => Action::await_change(),
            // The queue waits for its reconciles at shutdown, and a round can take minutes.
            () = self.context.shutdown.cancelled() => Action::await_change(),
            next = release_slot_if_slow(self.run_round_if_due(&monitor)) => Action::requeue(next),
        })
    }

    /// Only the HostedCluster controller writes the status.
    async fn report_timeout(&self, _: &HostedCluster) -> Result<(), Infallible> {
        Ok(())
    }
}

impl EtcdReconciler {
    /// Returns the time until the next round is due.
    async fn run_round_if_due(&self, monitor: &Monitor) -> Duration {
        let Rounds { state, last } = &mut *monitor.rounds.lock().await;
        let target = Arc::clone(&monitor.target.lock());
        if let Some(last) = last {
            let has_changed = !Arc::ptr_eq(&last.target, &target);
            let interval = if has_changed { MIN_INTERVAL } else { last.interval };
            let remaining = interval.saturating_sub(last.ended.elapsed());
            if !remaining.is_zero() {
                return remaining;
            }
            if has_changed {
                state.idle_rounds = 0;
            }
        }

        let resources = ControlPlaneResources::new(&self.context, &target);
        // Boxed, so that a reconcile with no round to run stays small.
        if let Some(report) = Box::pin(state.round(&target, &resources)).await {
            self.publish(monitor, &target.id, report);
        }
        let interval = MIN_INTERVAL + state.pause();
        *last = Some(LastRound { target, ended: Instant::now(), interval });
        interval
    }

    /// Stores `report`, and enqueues the cluster if more than the stats has changed.
    fn publish(&self, monitor: &Monitor, cluster: &ClusterId, report: Report) {
        let without_stats = |report| Report { stats: None, ..report };
        let new = without_stats(report.clone());
        let old = monitor.report.lock().replace(report).map(without_stats);
        if old.as_ref() != Some(&new) {
            if let Some(error) = &new.failure {
                tracing::warn!(%cluster, error, "a step for etcd failed");
            }
            self.clusters.with_trigger(Trigger::Progress).enqueue_cluster(cluster);
        }
    }
}

#[cfg(test)]
mod tests {
    use hangar_controller_kit::Queue;
    use serde_json::json;

    use super::*;
    use crate::samples::{cluster, running};

    #[test]
    fn stopping_cancels_the_round_and_drops_its_report() {
        let cluster = cluster(json!({}));
        let id = cluster.id();
        let observed = running(&cluster);
        let target =
            EtcdTarget::new(&cluster, observed.record().unwrap(), &observed.workloads).unwrap();
        let (_queue, handle) = Queue::new();
        let monitors = EtcdMonitors::new(&handle);

        monitors.start(target.clone());
        let first = monitors.get(&id).unwrap();
        *first.report.lock() = Some(Report::default());
        monitors.start(target.clone());
        assert!(monitors.report(&id).is_some() && !first.stopped.is_cancelled());

        monitors.stop(&id);
        monitors.start(target);
        assert!(monitors.report(&id).is_none() && first.stopped.is_cancelled());
    }
}
