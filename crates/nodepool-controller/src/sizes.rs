//! A pool's size, which is kept in its status because no controller writes to its spec.
//!
//! The autoscaler changes it, and the pool's reconciler keeps it within the spec's bounds. Both
//! write against the pool's resource version, so neither can undo the other's change.

use hangar_controller_kit::patch_status;
use hangar_crds::{NodePool, machine::MachineTemplate};
use hangar_planner::{Member, pool::Goal};
use kube::{Api, api::ListParams};
use serde_json::json;

/// The least and the most machines that the spec allows.
pub(crate) fn bounds(pool: &NodePool) -> (usize, usize) {
    let count = |count: i32| count.try_into().unwrap_or(0);
    let fixed = count(pool.spec.replicas.unwrap_or(0));
    pool.spec.auto_scaling.map_or((fixed, fixed), |b| (count(b.min), count(b.max.max(b.min))))
}

/// None if the pool is new, has lost its status, or was last reconciled by an earlier Hangar.
pub(crate) fn stored_size(pool: &NodePool) -> Option<usize> {
    pool.status.as_ref()?.size?.try_into().ok()
}

/// The failure domains that the autoscaler has asked for, and that no machine was made in yet.
pub(crate) fn pending_domains(pool: &NodePool) -> &[String] {
    pool.status.as_ref().map_or(&[][..], |status| &status.pending_failure_domains)
}

/// What a pool's size follows from.
pub(crate) struct SizeInputs<'a> {
    /// With its status, and the spec that is in force.
    pub(crate) pool: &'a NodePool,
    pub(crate) members: &'a [Member],
    pub(crate) template: Option<&'a MachineTemplate>,
    /// Whether any spec of the pool has been accepted.
    pub(crate) is_accepted: bool,
    /// Whether a restore holds the cluster's machines.
    pub(crate) is_restored: bool,
}

impl SizeInputs<'_> {
    /// How many machines the pool should have while its cluster is awake.
    pub(crate) fn size(&self) -> usize {
        let (min, max) = bounds(self.pool);
        let mut size = stored_size(self.pool).unwrap_or_else(|| self.inferred());
        if self.is_restored {
            // The size may have been stored before the restore brought the machines.
            size = size.max(self.staying().count());
        }
        // A pool with no accepted spec has no template either, so it neither shrinks nor grows.
        if self.is_accepted { size.clamp(min, max) } else { size.max(min) }
    }

    /// The number of machines. A rollout's surge distorts that, so the last report counts then.
    fn inferred(&self) -> usize {
        let goal = Goal::of(self.pool, 0, self.template);
        let first = self.staying().next();
        let is_rolling =
            self.staying().any(|m| goal.is_outdated(m) || first.is_some_and(|f| !f.is_like(m)));
        let reported =
            self.pool.status.as_ref().and_then(|status| status.target_replicas?.try_into().ok());
        reported.filter(|_| is_rolling).unwrap_or(self.staying().count())
    }

    fn staying(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_deleting)
    }
}

/// Reads a pool from the API server. The controller may list pools, but not get them.
pub(crate) async fn fresh_pool(
    pools: &Api<NodePool>,
    name: &str,
) -> kube::Result<Option<NodePool>> {
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    Ok(pools.list(&named).await?.items.pop())
}

/// Changes a pool's stored size from `old` to `new`, and asks for machines in `domains`. Returns
/// false, and writes nothing, if the stored size is not `old`.
pub(crate) async fn resize(
    pools: &Api<NodePool>,
    name: &str,
    old: usize,
    new: usize,
    domains: &[String],
) -> kube::Result<bool> {
    // A write that conflicts with a change to anything but the size is repeated.
    while let Some(pool) = fresh_pool(pools, name).await?
        && stored_size(&pool) == Some(old)
    {
        let pending = [pending_domains(&pool), domains].concat();
        let status = json!({ "size": new, "pendingFailureDomains": pending });
        if patch_status(pools, &pool, &status).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes up to `count` pending failure domains from the status, and returns them. `pool` becomes
/// the result of the write. None if it has changed since it was read, which brings another
/// reconcile.
pub(crate) async fn take_pending_domains(
    pools: &Api<NodePool>,
    pool: &mut NodePool,
    count: usize,
) -> kube::Result<Option<Vec<String>>> {
    let mut taken = pending_domains(pool).to_vec();
    let rest = taken.split_off(count.min(taken.len()));
    if !taken.is_empty() {
        let status = json!({ "pendingFailureDomains": rest });
        let Some(written) = patch_status(pools, &*pool, &status).await? else { return Ok(None) };
        *pool = written;
    }
    Ok(Some(taken))
}

#[cfg(test)]
mod tests {
    use hangar_crds::machine::Source;
    use serde_json::Value;

    use super::*;

    fn pool(status: Value) -> NodePool {
        let mut pool = crate::samples::pool("workers");
        pool.spec.replicas = None;
        pool.spec.auto_scaling = serde_json::from_value(json!({ "min": 1, "max": 5 })).unwrap();
        pool.status = serde_json::from_value(status).unwrap();
        pool
    }

    fn inputs<'a>(pool: &'a NodePool, members: &'a [Member]) -> SizeInputs<'a> {
        SizeInputs { pool, members, template: None, is_accepted: true, is_restored: false }
    }

    #[test]
    fn the_stored_size_holds_within_the_bounds() {
        let members = vec![Member::default(); 3];
        for (stored, expected) in [(0, 1), (2, 2), (4, 4), (9, 5)] {
            // While its cluster hibernates, a pool's target is 0.
            let pool = pool(json!({ "size": stored, "targetReplicas": 0 }));
            assert_eq!(inputs(&pool, &members).size(), expected, "{stored}");
        }
    }

    #[test]
    fn a_pool_with_no_stored_size_keeps_its_machines_but_not_a_surge() {
        let members = vec![Member::default(); 3];
        assert_eq!(inputs(&pool(Value::Null), &members).size(), 3);

        let reported = pool(json!({ "targetReplicas": 2 }));
        assert_eq!(inputs(&reported, &members).size(), 3);
        let sources = [(Source::Config, "new".into())].into();
        let edited = MachineTemplate { sources, ..MachineTemplate::default() };
        assert_eq!(SizeInputs { template: Some(&edited), ..inputs(&reported, &members) }.size(), 2);
    }

    #[test]
    fn a_restore_keeps_the_machines_that_it_brings() {
        let pool = pool(json!({ "size": 1 }));
        let members = vec![Member::default(); 3];
        assert_eq!(SizeInputs { is_restored: true, ..inputs(&pool, &members) }.size(), 3);
    }

    #[test]
    fn a_spec_that_was_never_accepted_removes_no_machine() {
        let members = vec![Member::default(); 3];
        for status in [Value::Null, json!({ "size": 3 })] {
            let mut pool = pool(status);
            pool.spec.auto_scaling = None;
            pool.spec.replicas = Some(1);
            assert_eq!(SizeInputs { is_accepted: false, ..inputs(&pool, &members) }.size(), 3);
            assert_eq!(inputs(&pool, &members).size(), 1);
        }
    }
}
