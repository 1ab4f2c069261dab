//! Takes one pool a step towards its size and its template.
//!
//! A step follows from the machines as they are, so any part of one may be lost to a crash.

pub mod changes;
mod limits;
mod repair;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BTreeMap};

use hangar_crds::{
    NodePool,
    machine::{MachineTemplate, Source},
};

pub use self::{
    limits::RollingUpdateLimits,
    repair::{ObservedSince, Repair, RepairHold, RepairPolicy},
};
use crate::{Health, Member};

/// No more machines are added while this many have yet to join, whatever the size.
const MAX_JOINING: usize = 100;

/// The desired state of a pool, and the limits on how it gets there.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    /// How many machines it should have.
    pub size: usize,
    /// The template of new machines. None while the pool cannot make any: it can then only shrink,
    /// and not during a rollout.
    pub wanted: Option<&'a MachineTemplate>,
    /// None if machines that need replacing stay until the user deletes them.
    pub rolling_update: Option<RollingUpdateLimits>,
    /// How many machines may be unavailable, in a pool that is upgraded in place.
    pub in_place: Option<usize>,
    /// What the state of its cluster rules out for now.
    pub holds: Holds,
}

/// The kinds of step that a pool may not take. By default it may take all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holds {
    /// No machine is deleted, and none is added beyond the size, as while a restore holds the cluster's machines.
    pub deletions: bool,
    /// No machine is created or upgraded, as while the cluster is being deleted.
    pub additions: bool,
}

/// The writes that take a pool closer to its [`Goal`].
#[derive(Debug, Default, PartialEq)]
pub struct Step {
    /// How many Machines to create.
    pub create: usize,
    /// The names of the Machines to delete.
    pub delete: Vec<String>,
    /// The names of the Machines to upgrade in place.
    pub upgrade: Vec<String>,
}

impl<'a> Goal<'a> {
    /// Reads the rollout's limits from the pool's spec. Percentages are of `size`.
    pub fn of(pool: &NodePool, size: usize, wanted: Option<&'a MachineTemplate>) -> Self {
        Self {
            size,
            wanted,
            rolling_update: RollingUpdateLimits::of(&pool.spec.management, size),
            in_place: limits::in_place(&pool.spec.management, size),
            holds: Holds::default(),
        }
    }

    /// Whether the user has changed anything that `member` was made from.
    pub fn is_outdated(&self, member: &Member) -> bool {
        self.changes(member).next().is_some()
    }

    /// Whether only a newer Hangar would make it differently.
    pub fn has_update_pending(&self, member: &Member) -> bool {
        let is_older =
            |wanted: &MachineTemplate| member.template.setup_version < wanted.setup_version;
        !member.is_deleting && self.wanted.is_some_and(is_older) && !self.is_outdated(member)
    }

    /// Whether it is outdated and cannot be upgraded in place. That takes a Node that has joined,
    /// and cannot change the hardware or the image.
    pub fn needs_replacing(&self, member: &Member) -> bool {
        let can_stay = self.in_place.is_some()
            && member.has_joined
            && !self.changes(member).any(|source| source == Source::Platform);
        self.is_outdated(member) && !can_stay
    }

    /// What the user has changed since `member` was made or last upgraded.
    pub fn changes(&self, member: &Member) -> impl Iterator<Item = Source> {
        self.wanted.into_iter().flat_map(|wanted| changes::between(&member.template, wanted))
    }

    /// Whether any machine is being upgraded, or is due to be upgraded or replaced.
    pub fn is_rolling(&self, members: &[Member]) -> bool {
        let will_change =
            |m| self.is_outdated(m) && (self.rolling_update.is_some() || !self.needs_replacing(m));
        members.iter().any(|member| member.is_upgrading || will_change(member))
    }

    /// The machine whose failure to take on the wanted template has stopped the rollout.
    pub fn failed_upgrade<'m>(&self, members: &'m [Member]) -> Option<&'m Member> {
        let revision = &self.wanted?.revision;
        let failed = |m: &&Member| m.failed_upgrade.iter().any(|f| f.revision == *revision);
        members.iter().filter(|member| !member.is_deleting).find(failed)
    }

    /// What to do next, given the pool's machines as they are now.
    pub fn step(&self, members: &[Member]) -> Step {
        let staying = self.in_deletion_order(members);
        // Without the template, a rollout's surge cannot be told from a surplus.
        let is_mixed = || staying.iter().zip(staying.iter().skip(1)).any(|(a, b)| !a.is_like(b));
        if self.wanted.is_none() && self.size > 0 && is_mixed() {
            return Step::default();
        }
        // An old machine counts against the surge until it has gone.
        let is_rolling = members.iter().any(|member| self.needs_replacing(member));
        let mut step = match self.rolling_update.filter(|_| is_rolling) {
            Some(rolling_update) => self.roll(rolling_update, members.len(), &staying),
            None => {
                let (surplus, kept) = staying.split_at(staying.len().saturating_sub(self.size));
                let is_stopped = self.failed_upgrade(members).is_some();
                let upgrade = if is_stopped { Vec::new() } else { self.upgrade(kept) };
                Step {
                    create: self.size - kept.len(),
                    delete: names(surplus.iter().copied()),
                    upgrade,
                }
            }
        };
        let joining = staying.iter().filter(|member| !member.has_joined).count();
        let room = if self.wanted.is_some() { MAX_JOINING.saturating_sub(joining) } else { 0 };
        step.create = step.create.min(room);
        if self.holds.deletions {
            step.delete.clear();
            // A surge is of no use until an old machine may go.
            step.create = step.create.min(self.size.saturating_sub(staying.len()));
        }
        if self.holds.additions {
            step.create = 0;
            step.upgrade.clear();
        }
        step
    }

    /// The failure domain of each further machine: the one with the fewest machines that will stay.
    pub fn failure_domains<'d>(
        &self,
        domains: impl IntoIterator<Item = &'d str>,
        members: &[Member],
    ) -> impl Iterator<Item = Option<&'d str>> {
        let lasting = || members.iter().filter(|m| !m.is_deleting && !self.needs_replacing(m));
        let count = |name| lasting().filter(|m| m.failure_domain.as_deref() == Some(name)).count();
        let mut counts: Vec<_> = domains.into_iter().map(|name| (count(name), name)).collect();
        std::iter::repeat_with(move || {
            let (count, name) = counts.iter_mut().min()?;
            *count += 1;
            Some(*name)
        })
    }

    /// The machines that are not being deleted, with the first to delete first.
    fn in_deletion_order<'m>(&self, members: &'m [Member]) -> Vec<&'m Member> {
        let worth = |m: &Member| {
            let is_healthy = m.health == Health::NoKnownFault;
            (
                !m.is_marked_for_deletion,
                m.has_joined,
                is_healthy,
                m.is_ready(),
                !self.is_outdated(m),
            )
        };
        let mut staying: Vec<_> = members.iter().filter(|member| !member.is_deleting).collect();
        staying.sort_by_key(|member| (Reverse(worth(member)), member.created));
        // Among equals, the youngest machine of the fullest failure domain goes first.
        let mut counts = BTreeMap::<_, usize>::new();
        let mut ranked = Vec::new();
        for member in staying {
            let outlasting = counts.entry(&member.failure_domain).or_default();
            *outlasting += 1;
            ranked.push(((worth(member), Reverse(*outlasting), Reverse(member.created)), member));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, member)| member).collect()
    }

    /// An old machine is deleted only once a Ready new one makes up for it. So a pool whose nodes
    /// cannot be observed, or whose new image does not boot, loses at most `maxUnavailable`.
    fn roll(
        &self,
        rolling_update: RollingUpdateLimits,
        existing: usize,
        staying: &[&Member],
    ) -> Step {
        let (old, lasting): (Vec<&Member>, Vec<_>) =
            staying.iter().partition(|member| self.needs_replacing(member));
        let room = (self.size + rolling_update.surge).saturating_sub(existing);
        let create = self.size.saturating_sub(lasting.len()).min(room);

        let (surplus, lasting) = lasting.split_at(lasting.len().saturating_sub(self.size));
        let successors = lasting.iter().filter(|member| member.is_ready()).count();
        let (never_joined, joined): (Vec<&Member>, Vec<_>) =
            old.iter().partition(|m| !m.has_joined);
        let (unready, ready): (Vec<&Member>, Vec<_>) = joined.iter().partition(|m| !m.is_ready());
        let must_stay = self.size.saturating_sub(rolling_update.unavailable);
        let spare = (joined.len() + successors).saturating_sub(must_stay);
        let replaced = unready.into_iter().chain(ready).take(spare);
        let going = never_joined.into_iter().chain(replaced).chain(surplus.iter().copied());
        Step { create, delete: names(going), upgrade: Vec::new() }
    }

    /// The machines to upgrade in place. Any that is unavailable for another reason counts against
    /// the limit too.
    fn upgrade(&self, kept: &[&Member]) -> Vec<String> {
        let Some(limit) = self.in_place else { return Vec::new() };
        let ready = || kept.iter().copied().filter(|member| member.is_ready());
        let spare = ready().count().saturating_sub(self.size.saturating_sub(limit));
        names(ready().filter(|m| self.is_outdated(m) && !self.needs_replacing(m)).take(spare))
    }
}

fn names<'a>(members: impl Iterator<Item = &'a Member>) -> Vec<String> {
    members.map(|member| member.name.clone()).collect()
}
