//! Removes underused nodes whose pods fit elsewhere.

use std::collections::{BTreeMap, HashMap};

use super::{Change, Planning, Pool, objects::Mobility, scheduler::Seat, settings::Shrinking};

/// Nodes with nothing to evict go this many at a time. Others go one by one.
const EMPTY_AT_A_TIME: usize = 10;
/// Nodes go far more slowly than they are found, so the least loaded are enough to follow.
const MAX_UNNEEDED: usize = 100;

struct Unneeded<'a> {
    pool: &'a Pool,
    name: &'a str,
    is_empty: bool,
}

impl<'a> Planning<'a> {
    pub(super) fn shrink(&mut self) {
        let Some(rules) = self.settings.shrinking else { return };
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
        let mut ripe = Vec::new();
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
                Some((at, wait)) => self.decision.look_at(at, wait),
                None => ripe.push(node),
            }
        }
        let empty = ripe.iter().filter(|node| node.is_empty).count();
        ripe.sort_by_key(|node| !node.is_empty);
        let mut going = BTreeMap::<_, Vec<_>>::new();
        for node in ripe.iter().take(empty.clamp(1, EMPTY_AT_A_TIME)) {
            going.entry(node.pool.name.clone()).or_default().push(node.name.into());
            self.memory.last_delete = Some(self.now);
        }
        self.decision
            .changes
            .extend(going.into_iter().map(|(pool, names)| (pool, Change::Shrink(names))));
    }

    /// Nodes that could all go together, since each one's pods are moved before the next is tried.
    fn unneeded(&mut self, rules: Shrinking) -> Vec<Unneeded<'a>> {
        let pools = self.pools.iter().filter(|pool| !pool.is_rolling);
        let ready = |pool: &'a Pool| {
            pool.members.iter().filter(|m| m.is_ready()).map(move |m| (m.node(), (&*m.name, pool)))
        };
        let owners: HashMap<_, _> = pools.clone().flat_map(ready).collect();
        let mut spare: HashMap<_, _> =
            pools.map(|p| (&p.name, p.size.saturating_sub(p.min))).collect();
        let mut by_load: Vec<_> = self.board.seats.iter().map(load).zip(0..).collect();
        by_load.sort_unstable();

        let mut unneeded = Vec::new();
        for &(_, index) in by_load.iter().take_while(|(load, _)| *load < rules.threshold_percent) {
            let Some(seat) = self.board.seats.get(index).filter(|seat| !seat.node.is_pinned) else {
                continue;
            };
            let Some(&(name, pool)) = owners.get(&*seat.node.name) else { continue };
            let Some(spare) = spare.get_mut(&pool.name).filter(|spare| **spare > 0) else {
                continue;
            };
            let is_empty = seat.pods.iter().all(|pod| pod.mobility == Mobility::Bound);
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

    /// Moves a node's pods to `others`, or leaves the board as it was.
    fn vacate(&mut self, index: usize, others: impl Iterator<Item = usize> + Clone) -> bool {
        let Some(seat) = self.board.seats.get_mut(index) else { return false };
        let pods: Vec<_> =
            seat.pods.iter().copied().filter(|p| p.mobility != Mobility::Bound).collect();
        let is_protected = |pod| self.snapshot.budgets.iter().any(|budget| budget.protects(pod));
        if pods.iter().any(|pod| pod.mobility == Mobility::Pinned || is_protected(pod)) {
            return false;
        }
        seat.is_closed = true;
        let before = self.board.checkpoint();
        let has_moved = pods.into_iter().all(|pod| self.board.place_on_any(pod, others.clone()));
        if !has_moved {
            self.board.rewind(before);
            self.board.seats.get_mut(index).into_iter().for_each(|seat| seat.is_closed = false);
        }
        has_moved
    }
}

/// The percentage of its processor or its memory that is requested, whichever is greater.
fn load(seat: &Seat) -> i64 {
    let mut used = seat.node.allocatable.clone();
    used.subtract(&seat.free);
    used.share_of(&seat.node.allocatable).into_iter().max().unwrap_or(0)
}
