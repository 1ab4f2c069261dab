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
    repair::{Hold, ObservedSince, Repair, RepairPolicy},
};
use crate::{Health, Member};

/// No more machines are added while this many have yet to join, whatever the size.
const MAX_JOINING: usize = 100;

pub struct Goal<'a> {
    pub size: usize,
    /// None while the pool cannot make machines. It can then only shrink, and not in mid-rollout.
    pub wanted: Option<&'a MachineTemplate>,
    /// None if machines that need replacing stay until the user deletes them.
    pub pace: Option<RollingUpdateLimits>,
    /// How many machines may be unavailable, in a pool that is upgraded in place.
    pub in_place: Option<usize>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    pub create: usize,
    pub delete: Vec<String>,
    pub upgrade: Vec<String>,
}

impl<'a> Goal<'a> {
    pub fn of(pool: &NodePool, size: usize, wanted: Option<&'a MachineTemplate>) -> Self {
        Self {
            size,
            wanted,
            pace: RollingUpdateLimits::of(&pool.spec.management, size),
            in_place: limits::in_place(&pool.spec.management, size),
        }
    }

    pub fn is_outdated(&self, member: &Member) -> bool {
        self.changes(member).next().is_some()
    }

    /// Whether only a newer Hangar would make it differently.
    pub fn has_update_pending(&self, member: &Member) -> bool {
        let is_older =
            |wanted: &MachineTemplate| member.template.setup_version < wanted.setup_version;
        !member.is_leaving && self.wanted.is_some_and(is_older) && !self.is_outdated(member)
    }

    /// Only a Node can be upgraded in place, and not to other hardware or another image.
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

    pub fn is_rolling(&self, members: &[Member]) -> bool {
        let will_change =
            |m| self.is_outdated(m) && (self.pace.is_some() || !self.needs_replacing(m));
        members.iter().any(|member| member.is_upgrading || will_change(member))
    }

    /// The machine whose failure to take on the wanted template has stopped the rollout.
    pub fn failed_upgrade<'m>(&self, members: &'m [Member]) -> Option<&'m Member> {
        let revision = &self.wanted?.revision;
        let failed = |m: &&Member| m.failed_upgrade.iter().any(|f| f.revision == *revision);
        members.iter().filter(|member| !member.is_leaving).find(failed)
    }

    pub fn step(&self, members: &[Member]) -> Step {
        let staying = self.by_expendability(members);
        // Without the template, a rollout's surge cannot be told from a surplus.
        let is_mixed = || staying.iter().zip(staying.iter().skip(1)).any(|(a, b)| !a.is_like(b));
        if self.wanted.is_none() && self.size > 0 && is_mixed() {
            return Step::default();
        }
        // An old machine takes up room until it has gone.
        let is_rolling = members.iter().any(|member| self.needs_replacing(member));
        let mut step = match self.pace.filter(|_| is_rolling) {
            Some(pace) => self.roll(pace, members.len(), &staying),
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
        step
    }

    /// Where each further machine goes: to the domain that has the fewest lasting ones.
    pub fn places<'d>(
        &self,
        domains: impl IntoIterator<Item = &'d str>,
        members: &[Member],
    ) -> impl Iterator<Item = Option<&'d str>> {
        let lasting = || members.iter().filter(|m| !m.is_leaving && !self.needs_replacing(m));
        let count = |name| lasting().filter(|m| m.failure_domain.as_deref() == Some(name)).count();
        let mut counts: Vec<_> = domains.into_iter().map(|name| (count(name), name)).collect();
        std::iter::repeat_with(move || {
            let (count, name) = counts.iter_mut().min()?;
            *count += 1;
            Some(*name)
        })
    }

    /// The machines that are not leaving, in the order in which they would be given up.
    fn by_expendability<'m>(&self, members: &'m [Member]) -> Vec<&'m Member> {
        let worth = |m: &Member| {
            let is_sound = m.health == Health::NoKnownFault;
            (!m.is_marked, m.has_joined, is_sound, m.is_ready(), !self.is_outdated(m))
        };
        let mut staying: Vec<_> = members.iter().filter(|member| !member.is_leaving).collect();
        staying.sort_by_key(|member| (Reverse(worth(member)), member.created));
        // Among equals, the one with the most others to outlast it in its domain goes first.
        let mut counts = BTreeMap::<_, usize>::new();
        let mut ranked = Vec::from_iter(staying.into_iter().map(|member| {
            let outlasting = counts.entry(&member.failure_domain).or_default();
            *outlasting += 1;
            ((worth(member), Reverse(*outlasting), Reverse(member.created)), member)
        }));
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, member)| member).collect()
    }

    /// An old machine goes only when a Ready successor pays for it. So a pool whose nodes cannot
    /// be seen, or whose new image does not boot, loses no more than the pace allows.
    fn roll(&self, pace: RollingUpdateLimits, existing: usize, staying: &[&Member]) -> Step {
        let (old, lasting): (Vec<&Member>, Vec<_>) =
            staying.iter().partition(|member| self.needs_replacing(member));
        let room = (self.size + pace.surge).saturating_sub(existing);
        let create = self.size.saturating_sub(lasting.len()).min(room);

        let (surplus, lasting) = lasting.split_at(lasting.len().saturating_sub(self.size));
        let successors = lasting.iter().filter(|member| member.is_ready()).count();
        let (never_joined, joined): (Vec<&Member>, Vec<_>) =
            old.iter().partition(|m| !m.has_joined);
        let (unready, ready): (Vec<&Member>, Vec<_>) = joined.iter().partition(|m| !m.is_ready());
        let must_stay = self.size.saturating_sub(pace.unavailable);
        let spare = (joined.len() + successors).saturating_sub(must_stay);
        let paid_for = unready.into_iter().chain(ready).take(spare);
        let going = never_joined.into_iter().chain(paid_for).chain(surplus.iter().copied());
        Step { create, delete: names(going), upgrade: Vec::new() }
    }

    /// Whatever else is unavailable counts against the limit too.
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
