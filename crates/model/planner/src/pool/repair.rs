//! Which unhealthy machine to replace, and when it is safer to replace none.

use std::{fmt, time::Duration};

use hangar_crds::{HostedCluster, NodePool, machine::MachinePhase};
use hangar_validation::{Amount, PoolTuning};
use jiff::Timestamp;

use super::Goal;
use crate::{Health, Member};

/// Upstream's default.
const MAX_UNHEALTHY: usize = 2;

/// When a pool's machines count as unhealthy, as in Cluster API's MachineHealthCheck.
#[derive(Clone, Copy, Debug)]
pub struct RepairPolicy {
    /// How long a Node that has joined may be not Ready.
    pub not_ready_timeout: Duration,
    /// How long a machine may take to join.
    pub startup_timeout: Duration,
    /// Nothing is repaired while more are unhealthy. If the user sets it, it is the only limit.
    pub max_unhealthy: Option<Amount>,
    /// Whether a Node of another pool is Ready, which shows that workers can reach the API.
    pub has_ready_peer: bool,
    /// Whether a restore holds the cluster's machines.
    pub is_restored: bool,
}

/// Since when a pool has been observed with no [`RepairHold`]. Timeouts count from then, because
/// nodes come back one by one after an outage, and the last must not be replaced for being last.
#[derive(Clone, Copy, Debug, Default)]
pub struct ObservedSince(Option<Timestamp>);

/// What to do about a pool's unhealthy machines.
#[derive(Debug, PartialEq)]
pub enum Repair {
    /// Nothing is to be done until a machine changes.
    Idle,
    /// Nothing is due before then.
    At(Timestamp),
    /// No machine may be replaced for now.
    Held(RepairHold),
    /// One machine is to be deleted, so that the pool replaces it.
    Replace {
        /// The Machine's name.
        name: String,
        /// Its fault, in words for an Event.
        cause: &'static str,
    },
}

/// Why a pool's repairs are suspended.
#[derive(Debug, PartialEq)]
pub enum RepairHold {
    /// The cluster's API or its cloud cannot be seen, or no machine could be made.
    Unobservable,
    /// More machines are unhealthy than the policy allows.
    TooMany {
        /// How many are.
        unhealthy: usize,
    },
    /// Too few Nodes are Ready to rule out that the workers have only lost their way to the API.
    MaybeCutOff,
    /// The cluster has been restored, here or elsewhere, so its Nodes and Machines may not agree.
    Restored,
}

impl RepairPolicy {
    /// None if `autoRepair` is off, or the pool's annotations are invalid.
    pub fn of(pool: &NodePool, cluster: &HostedCluster, has_ready_peer: bool) -> Option<Self> {
        let tuning = PoolTuning::of(pool, Some(cluster)).ok()?;
        pool.spec.management.auto_repair.then_some(Self {
            not_ready_timeout: tuning.not_ready_timeout,
            startup_timeout: tuning.startup_timeout,
            max_unhealthy: tuning.max_unhealthy,
            has_ready_peer,
            is_restored: cluster.holds_machines(),
        })
    }

    /// Picks at most one machine to replace. The caller keeps `observed_since` between calls.
    pub fn plan(
        &self,
        goal: &Goal,
        members: &[Member],
        observed_since: &mut ObservedSince,
        now: Timestamp,
    ) -> Repair {
        let staying: Vec<_> = members.iter().filter(|member| !member.is_deleting).collect();
        let is_late =
            |m: &Member| !m.has_joined && after(m.starting_since(now), self.startup_timeout) <= now;
        let unhealthy: Vec<&Member> = staying
            .iter()
            .copied()
            .filter(|m| m.health != Health::NoKnownFault || is_late(m))
            .collect();
        if let Some(hold) = self.hold(goal, &staying, &unhealthy) {
            observed_since.0 = None;
            return Repair::Held(hold);
        }
        let watched = *observed_since.0.get_or_insert(now);
        let due = |member: &Member| match member.health {
            Health::InstanceGone => Some((watched, "its instance is gone")),
            _ if !member.has_joined => {
                let start = member.starting_since(now).max(watched);
                Some((after(start, self.startup_timeout), "it never joined"))
            }
            Health::NotReadySince(since) => {
                Some((after(since.max(watched), self.not_ready_timeout), "its Node stays NotReady"))
            }
            Health::NoKnownFault => None,
        };
        // One at a time: the last one has to have gone, and its successor to have joined.
        let is_arriving =
            |m: &&Member| !m.has_joined && !unhealthy.iter().any(|u| u.name == m.name);
        let is_busy =
            staying.len() < members.len().max(goal.size) || staying.iter().any(is_arriving);
        let deadlines = staying.iter().filter_map(|member| Some((due(member)?, &member.name)));
        match deadlines.filter(|((at, _), _)| !is_busy || *at > now).min() {
            Some(((at, cause), name)) if at <= now => Repair::Replace { name: name.clone(), cause },
            Some(((at, _), _)) => Repair::At(at),
            None => Repair::Idle,
        }
    }

    fn hold(&self, goal: &Goal, staying: &[&Member], unhealthy: &[&Member]) -> Option<RepairHold> {
        if self.is_restored {
            return Some(RepairHold::Restored);
        }
        if goal.wanted.is_none() || staying.iter().any(|m| m.phase == MachinePhase::Unknown) {
            return Some(RepairHold::Unobservable);
        }
        let limit = self.max_unhealthy.map_or(MAX_UNHEALTHY, |limit| limit.floor(staying.len()));
        if unhealthy.len() > limit {
            return Some(RepairHold::TooMany { unhealthy: unhealthy.len() });
        }
        // Only NotReady Nodes count: the cloud has confirmed the other faults, or those machines
        // have never run a pod.
        let is_silent = |m: &&&Member| m.has_joined && m.phase == MachinePhase::NotReady;
        let silent = unhealthy.iter().filter(is_silent).count();
        let ready = staying.iter().filter(|member| member.is_ready()).count();
        let ready_peers = ready + usize::from(staying.len() == 1 && self.has_ready_peer);
        (self.max_unhealthy.is_none() && silent > ready_peers).then_some(RepairHold::MaybeCutOff)
    }
}

fn after(start: Timestamp, timeout: Duration) -> Timestamp {
    start.checked_add(timeout).unwrap_or(Timestamp::MAX)
}

impl fmt::Display for RepairHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let annotation = hangar_crds::names::annotation::MAX_UNHEALTHY;
        match self {
            Self::Unobservable => {
                f.write_str("the cluster or its cloud cannot be seen, or the pool cannot grow")
            }
            Self::TooMany { unhealthy } => write!(
                f,
                "{unhealthy} machines are unhealthy, which points to a common cause: fix that, \
                 delete their Machines, or raise the annotation {annotation}"
            ),
            Self::MaybeCutOff => write!(
                f,
                "most of the pool's Nodes are NotReady, so they may only be cut off from the API: \
                 check that, delete their Machines, or set the annotation {annotation}"
            ),
            Self::Restored => f.write_str(
                "a restore holds the cluster's machines: its condition MachinesHeld says until when",
            ),
        }
    }
}
