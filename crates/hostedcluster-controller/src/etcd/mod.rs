//! Monitors and repairs each cluster's etcd: its members, and its space.
//!
//! ```text
//! status → decide → act → report
//! ```
//!
//! Each etcd has a task of its own, so no reconcile ever waits for one. A reconcile hands the task
//! what Kubernetes knows, and reads its last report.

pub(crate) mod conditions;
mod decide;
mod gateway;
mod monitor;
#[cfg(test)]
mod on_loopback;
mod round;
mod snapshot;
mod target;
#[cfg(test)]
mod tests;
mod voters;

use std::{collections::HashMap, sync::Arc};

use hangar_blueprint::record::{Membership, Recovery};
use hangar_controller_kit::{Context, QueueHandle};
use hangar_crds::{HostedCluster, names::ClusterId};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::monitor::EtcdMonitor;
pub(crate) use self::snapshot::Leader;
pub(crate) use self::target::{EtcdTarget, MemberPod};

/// What the last round found.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Report {
    /// None if no leader with a quorum answered.
    pub(crate) space: Option<Space>,
    /// There has been no quorum for longer than a restart or an election takes.
    pub(crate) is_overdue: bool,
    /// etcd has raised its `CORRUPT` alarm.
    pub(crate) is_corrupt: bool,
    /// Without a quorum, or while votes cannot be checked, it is as last recorded.
    pub(crate) membership: Membership,
    /// Why it cannot be checked which members vote.
    pub(crate) unverified: Option<String>,
    /// The member that is being replaced.
    pub(crate) replacing: Option<String>,
    /// The number of the recovery under way, and its stage, once that stage is complete.
    pub(crate) completed: Option<(u32, Recovery)>,
    /// Why the last step failed.
    pub(crate) failure: Option<String>,
    pub(crate) stats: Option<EtcdStats>,
}

impl Report {
    pub(crate) fn has_quorum(&self) -> bool {
        self.space.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Space {
    Enough,
    Filling,
    Full,
}

/// For metrics. A change triggers no reconcile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EtcdStats {
    /// Of the largest member's database.
    pub(crate) size: u64,
    pub(crate) quota: u64,
    pub(crate) unhealthy_members: usize,
}

#[derive(Default)]
pub(crate) struct EtcdMonitors(Mutex<HashMap<ClusterId, MonitorHandle>>);

struct MonitorHandle {
    target: watch::Sender<Arc<EtcdTarget>>,
    report: watch::Receiver<Option<Report>>,
    _task: AbortOnDropHandle<()>,
}

impl EtcdMonitors {
    /// Starts monitoring an etcd. If it is monitored already and `target` has changed, this
    /// triggers a round.
    pub(crate) fn start(
        &self,
        target: EtcdTarget,
        context: &Context,
        queue: &QueueHandle<HostedCluster>,
    ) {
        let mut monitors = self.0.lock();
        if let Some(handle) = monitors.get(&target.id) {
            if **handle.target.borrow() != target {
                handle.target.send_replace(target.into());
            }
            return;
        }
        let id = target.id.clone();
        let (target, targets) = watch::channel(target.into());
        let (reports, report) = watch::channel(None);
        let monitor =
            EtcdMonitor { context: context.clone(), queue: queue.clone(), targets, reports };
        let _task = AbortOnDropHandle::new(tokio::spawn(monitor.run()));
        monitors.insert(id, MonitorHandle { target, report, _task });
    }

    /// Stops monitoring, and drops the last report. A step may be interrupted at any point, since
    /// each round decides from what it finds.
    pub(crate) fn stop(&self, cluster: &ClusterId) {
        self.0.lock().remove(cluster);
    }

    pub(crate) fn report(&self, cluster: &ClusterId) -> Option<Report> {
        self.0.lock().get(cluster)?.report.borrow().clone()
    }
}
