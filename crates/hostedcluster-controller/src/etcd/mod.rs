//! Monitors and repairs each cluster's etcd: its members, and its space.
//!
//! ```text
//! status → decide → act → report
//! ```
//!
//! The rounds run on a queue of their own, so no reconcile of a HostedCluster waits for an etcd.
//! That reconcile gives the monitor what Kubernetes knows, and reads the monitor's last report.

pub(crate) mod conditions;
mod decide;
mod gateway;
mod monitor;
#[cfg(test)]
mod on_loopback;
mod resources;
mod round;
mod snapshot;
mod target;
#[cfg(test)]
mod tests;
mod voters;

use hangar_blueprint::maintenance::{Membership, Recovery};

pub(crate) use self::{
    monitor::{EtcdMonitors, EtcdReconciler},
    snapshot::Leader,
    target::{EtcdTarget, MemberPod},
};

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
