//! The sizes of pools, where the autoscaler and the pools' reconciler meet.
//!
//! No size is written to a spec. After a restart each is found again from the pool's machines.

use std::{collections::HashMap, sync::Arc};

use hangar_controller_kit::Key;
use hangar_crds::NodePool;
use hangar_planner::{Member, pool::Goal};
use parking_lot::Mutex;

use crate::pool::ResolvedTemplate;

#[derive(Default)]
pub(crate) struct Sizes(Mutex<HashMap<Key, Sizing>>);

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Sizing {
    pub(crate) size: usize,
    /// The failure domains that pending pods need the next machines in.
    pub(crate) asked: Vec<Option<String>>,
    /// None while the pool cannot make machines.
    pub(crate) resolved: Option<Arc<ResolvedTemplate>>,
}

/// The least and the most machines that the spec allows.
pub(crate) fn bounds(pool: &NodePool) -> (usize, usize) {
    let count = |count: i32| count.try_into().unwrap_or(0);
    let fixed = count(pool.spec.replicas.unwrap_or(0));
    pool.spec.auto_scaling.map_or((fixed, fixed), |b| (count(b.min), count(b.max.max(b.min))))
}

impl Sizes {
    /// The pool's size now, and whether the autoscaler has anything new to consider.
    pub(crate) fn settle(
        &self,
        pool: &NodePool,
        members: &[Member],
        resolved: Option<&Arc<ResolvedTemplate>>,
        is_accepted: bool,
    ) -> (usize, bool) {
        let (min, max) = bounds(pool);
        let mut sizes = self.0.lock();
        let before = sizes.get(&Key::of(pool)).cloned();
        let size =
            before.as_ref().map_or_else(|| found(pool, members, resolved), |known| known.size);
        let sizing = sizes.entry(Key::of(pool)).or_default();
        // A pool with no accepted spec has no recipe either, so it neither shrinks nor grows.
        sizing.size = if is_accepted { size.clamp(min, max) } else { size.max(min) };
        sizing.resolved = resolved.cloned();
        (sizing.size, before.as_ref() != Some(sizing))
    }

    pub(crate) fn get(&self, pool: &Key) -> Option<Sizing> {
        self.0.lock().get(pool).cloned()
    }

    pub(crate) fn edit<T>(&self, pool: &Key, edit: impl FnOnce(&mut Sizing) -> T) -> Option<T> {
        self.0.lock().get_mut(pool).map(edit)
    }

    pub(crate) fn forget(&self, pool: &Key) {
        self.0.lock().remove(pool);
    }
}

/// In a rollout the machines say nothing of the size, so the last report has to.
fn found(pool: &NodePool, members: &[Member], resolved: Option<&Arc<ResolvedTemplate>>) -> usize {
    let staying = || members.iter().filter(|member| !member.is_leaving);
    let goal = Goal::of(pool, 0, resolved.map(|resolved| &resolved.template));
    let first = staying().next();
    let is_rolling = staying().any(|m| goal.is_outdated(m) || first.is_some_and(|f| !f.is_like(m)));
    let reported = pool.status.as_ref().and_then(|status| status.target_replicas?.try_into().ok());
    reported.filter(|_| is_rolling).unwrap_or(staying().count())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(replicas: i32) -> NodePool {
        let mut pool = crate::samples::pool("workers");
        pool.spec.replicas = Some(replicas);
        pool
    }

    #[test]
    fn a_spec_that_was_never_accepted_removes_no_machine() {
        let sizes = Sizes::default();
        let members = vec![Member::default(); 3];
        assert_eq!(sizes.settle(&pool(3), &members, None, true).0, 3);
        assert_eq!(sizes.settle(&pool(1), &members, None, false).0, 3);
        assert_eq!(Sizes::default().settle(&pool(1), &members, None, false).0, 3);
        assert_eq!(sizes.settle(&pool(1), &members, None, true).0, 1);
    }
}
