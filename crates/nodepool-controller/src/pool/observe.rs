//! Gathers what a pool's reconcile decides on. Nothing here writes.

use std::sync::Arc;

use hangar_blueprint::accepted_pool::{AcceptedPool, in_force};
use hangar_crds::{NodePool, common::Pause};
use hangar_planner::{Member, pool::Goal};
use jiff::Timestamp;

use super::{
    members,
    template::{PreparedCache, Resolution, ResolvedTemplate, resolve},
    validate::Blocked,
};
use crate::{Error, Shared, sizes::SizeInputs};

/// A pool and its surroundings, once its latest spec has been accepted or not.
pub(super) struct Observed {
    /// The pool with the spec that is in force.
    pub(super) pool: NodePool,
    /// None if no spec of the pool has ever been accepted.
    pub(super) accepted: Option<AcceptedPool>,
    /// Of the latest spec.
    pub(super) resolution: Resolution,
    /// Of the spec in force, if that is an earlier one.
    earlier_resolution: Option<Resolution>,
    /// Its machines, from the cache.
    pub(super) members: Vec<Member>,
    pub(super) pause: Option<Pause>,
    pub(super) is_hibernating: bool,
    /// Whether a restore holds the cluster's machines.
    is_restored: bool,
    pub(super) now: Timestamp,
}

pub(super) async fn observe(
    shared: &Shared,
    prepared: &PreparedCache,
    latest: &NodePool,
    accepted: Option<AcceptedPool>,
    resolution: Resolution,
    now: Timestamp,
) -> Result<Observed, Error> {
    let id = latest.cluster_id();
    let pool = in_force(latest.clone());
    let earlier_resolution = if AcceptedPool::of(&pool) == AcceptedPool::of(latest) {
        None
    } else {
        Some(resolve(shared, prepared, &pool).await?)
    };
    Ok(Observed {
        members: members(&pool, &shared.machines(&id).cached()),
        pause: shared.pause(&pool, now),
        is_hibernating: shared.is_hibernating(&id),
        is_restored: shared.cluster(&id).is_some_and(|cluster| cluster.holds_machines()),
        pool,
        accepted,
        resolution,
        earlier_resolution,
        now,
    })
}

impl Observed {
    fn is_deleted(&self) -> bool {
        self.pool.metadata.deletion_timestamp.is_some()
    }

    /// Whether machines may be added, upgraded, removed or repaired.
    pub(super) fn is_active(&self) -> bool {
        !self.is_deleted() && self.pause.is_none()
    }

    /// What new machines are made from. None while the pool cannot make any.
    pub(super) fn template(&self) -> Option<&Arc<ResolvedTemplate>> {
        let in_force = self.earlier_resolution.as_ref().unwrap_or(&self.resolution);
        in_force.template().filter(|_| !self.is_deleted() && !self.is_hibernating)
    }

    /// How many machines the pool should have while its cluster is awake.
    pub(super) fn size(&self) -> usize {
        let inputs = SizeInputs {
            pool: &self.pool,
            members: &self.members,
            template: self.template().map(|resolved| &resolved.template),
            is_accepted: self.accepted.is_some(),
            is_restored: self.is_restored,
        };
        inputs.size()
    }

    pub(super) fn goal(&self) -> Goal<'_> {
        let size = if self.is_hibernating { 0 } else { self.size() };
        Goal::of(&self.pool, size, self.template().map(|resolved| &resolved.template))
    }

    /// What to retry for. The spec in force comes first, if it is waiting for its cloud.
    pub(super) fn most_urgent_block(&self) -> Option<&Blocked> {
        let earlier = self.earlier_resolution.as_ref().and_then(Resolution::blocked);
        let awaits_cloud = |it: &&Blocked| matches!(it, Blocked::Cloud(_) | Blocked::Preparing(_));
        earlier.filter(awaits_cloud).or(self.resolution.blocked())
    }
}
