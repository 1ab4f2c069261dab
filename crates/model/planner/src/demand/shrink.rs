//! Removes underused nodes whose pods fit elsewhere.

use std::collections::{BTreeMap, HashMap};

use super::{
    Change, Planning, Pool, objects::Mobility, scheduler::SimulatedNode, settings::ScaleDownRules,
};

/// Nodes with nothing to evict go this many at a time. Others go one by one.
const MAX_EMPTY_BULK_DELETE: usize = 10;
/// Nodes are removed far more slowly than they are found, so only the least loaded are tracked.
const MAX_UNNEEDED: usize = 100;

struct Unneeded<'a> {
    pool: &'a Pool,
    name: &'a str,
    is_empty: bool,
}

impl<'a> Planning<'a> {
    pub(super) fn shrink(&mut self) {
        let Some(rules) = self.settings.scale_down else { return };
        let unneeded = self.unneeded(rules);
        let earlier = std::mem::take(&mut self.memory.unneeded_since);
        let since = |name| earlier.get(name).copied().unwrap_or(self.now);
        self.memory.unneeded_since =
            unneeded.iter().map(|u| (u.name.into(), since(u.name))).collect();

        // The last removal's pods have to have moved before the next is judged.
        let is_busy = |pool: &Pool| pool.min < pool.max && pool.members.len() > pool.size;
        if self.pools.iter().any(is_busy) {
            return;
        }
        let mut due = Vec::new();
        for node in unneeded {
            let timers = [
                Some((since(node.name), rules.unneeded)),
                Some((self.memory.last_add, rules.after_add)),
                self.memory.last_delete.map(|at| (at, rules.after_delete)),
            ];
            match timers
                .into_iter()
                .flatten()
                .find(|(at, wait)| self.now.duration_since(*at) < *wait)
            {
                Some((at, wait)) => self.decision.requeue_by(at, wait),
                None => due.push(node),
            }
        }
        let empty = due.iter().filter(|node| node.is_empty).count();
        due.sort_by_key(|node| !node.is_empty);
        let mut going = BTreeMap::<_, Vec<_>>::new();
        for node in due.iter().take(empty.clamp(1, MAX_EMPTY_BULK_DELETE)) {
            going.entry(node.pool.name.clone()).or_default().push(node.name.into());
            self.memory.last_delete = Some(self.now);
        }
        self.decision
            .changes
            .extend(going.into_iter().map(|(pool, names)| (pool, Change::Shrink(names))));
    }

    /// Nodes that could all go together, since each one's pods are moved before the next is tried.
    fn unneeded(&mut self, rules: ScaleDownRules) -> Vec<Unneeded<'a>> {
        let pools = self.pools.iter().filter(|pool| !pool.is_rolling);
        let ready = |pool: &'a Pool| {
            pool.members.iter().filter(|m| m.is_ready()).map(move |m| (m.node(), (&*m.name, pool)))
        };
        let owners: HashMap<_, _> = pools.clone().flat_map(ready).collect();
        let mut spare: HashMap<_, _> =
            pools.map(|p| (&p.name, p.size.saturating_sub(p.min))).collect();
        let mut by_load: Vec<_> = self.scheduler.nodes.iter().map(load).zip(0..).collect();
        by_load.sort_unstable();

        let mut unneeded = Vec::new();
        for &(_, index) in by_load.iter().take_while(|(load, _)| *load < rules.threshold_percent) {
            let Some(simulated) = self
                .scheduler
                .nodes
                .get(index)
                .filter(|simulated| !simulated.node.is_scale_down_disabled)
            else {
                continue;
            };
            let Some(&(name, pool)) = owners.get(&*simulated.node.name) else { continue };
            let Some(spare) = spare.get_mut(&pool.name).filter(|spare| **spare > 0) else {
                continue;
            };
            let is_empty = simulated.pods.iter().all(|pod| pod.mobility == Mobility::Bound);
            if self.vacate(index, by_load.iter().rev().map(|(_, index)| *index)) {
                *spare -= 1;
                unneeded.push(Unneeded { pool, name, is_empty });
            }
            if unneeded.len() == MAX_UNNEEDED {
                break;
            }
        }
        unneeded
    }

    /// Moves a node's pods to `others`. If any cannot move, the simulation is left as it was.
    fn vacate(&mut self, index: usize, others: impl Iterator<Item = usize> + Clone) -> bool {
        let Some(simulated) = self.scheduler.nodes.get_mut(index) else { return false };
        let pods: Vec<_> =
            simulated.pods.iter().copied().filter(|p| p.mobility != Mobility::Bound).collect();
        let is_protected = |pod| self.snapshot.budgets.iter().any(|budget| budget.protects(pod));
        if pods.iter().any(|pod| pod.mobility == Mobility::Pinned || is_protected(pod)) {
            return false;
        }
        simulated.is_removed = true;
        let before = self.scheduler.checkpoint();
        let has_moved =
            pods.into_iter().all(|pod| self.scheduler.place_on_any(pod, others.clone()));
        if !has_moved {
            self.scheduler.rewind(before);
            if let Some(simulated) = self.scheduler.nodes.get_mut(index) {
                simulated.is_removed = false;
            }
        }
        has_moved
    }
}

/// The percentage of its processor or its memory that is requested, whichever is greater.
fn load(simulated: &SimulatedNode) -> i64 {
    let mut used = simulated.node.allocatable.clone();
    used.subtract(&simulated.free);
    used.share_of(&simulated.node.allocatable).into_iter().max().unwrap_or(0)
}
