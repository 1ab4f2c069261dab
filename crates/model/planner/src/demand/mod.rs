//! How large a cluster's autoscaled pools should be, for the pods that it has.

mod grow;
mod heap_size;
mod objects;
mod resources;
mod rules;
mod scheduler;
mod settings;
mod shrink;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use hangar_crds::{machine::MachinePhase, names::label};
use jiff::{SignedDuration, Timestamp};

use self::scheduler::Scheduler;
pub use self::{
    heap_size::{HeapSize, planning_size},
    objects::{DisruptionBudget, Node, Pod, Snapshot},
    resources::Resources,
    settings::Settings,
};
use crate::Member;

/// How long a pool that failed to get a machine is left out of scale-ups.
const POOL_BACKOFF_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

/// One of the cluster's pools. A pool of fixed size has that size as both bounds.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// The NodePool's name.
    pub name: String,
    /// The fewest machines that it may have.
    pub min: usize,
    /// The most machines that it may have.
    pub max: usize,
    /// How many machines it should have now. Some may not exist yet.
    pub size: usize,
    /// For the expander `Priority`, which grows the pool with the highest.
    pub priority: i32,
    /// Its Machines, with those that are being deleted.
    pub members: Vec<Member>,
    /// The failure domains of machines that were asked for and do not exist yet.
    pub pending_domains: Vec<Option<String>>,
    /// A template of a new Node for each failure domain. Empty while the pool cannot make any.
    pub template_nodes: BTreeMap<Option<String>, Node>,
    /// Whether machines are being replaced or upgraded.
    pub is_rolling: bool,
}

/// The timers that carry over from one [`plan`] to the next. Losing them only delays a removal.
#[derive(Clone, Debug)]
pub struct Memory {
    last_add: Timestamp,
    last_delete: Option<Timestamp>,
    unneeded_since: HashMap<String, Timestamp>,
    backoff_until: HashMap<String, Timestamp>,
}

/// The result of a [`plan`].
#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    /// By pool name. A pool that keeps its size has no entry.
    pub changes: BTreeMap<String, Change>,
    /// When the next timer runs out, if any is running.
    pub requeue_at: Option<Timestamp>,
}

/// How one pool's size is to change.
#[derive(Debug, PartialEq)]
pub enum Change {
    /// One machine in each of these failure domains.
    Grow(Vec<Option<String>>),
    /// Remove these machines, which are underused.
    Shrink(Vec<String>),
    /// Remove these machines, which failed to come up, so that another pool can be tried.
    RemoveFailed(Vec<String>),
}

impl Memory {
    /// Counts `now` as the last scale-up, so that nothing is removed right after a restart.
    pub fn new(now: Timestamp) -> Self {
        Self {
            last_add: now,
            last_delete: None,
            unneeded_since: HashMap::new(),
            backoff_until: HashMap::new(),
        }
    }

    /// Call this when the cluster could not be observed: a node counts as unneeded only for as long
    /// as it was seen to be.
    pub fn reset_unneeded(&mut self) {
        self.unneeded_since.clear();
    }
}

impl Decision {
    fn requeue_by(&mut self, start: Timestamp, wait: SignedDuration) {
        let at = start.checked_add(wait).unwrap_or(Timestamp::MAX);
        self.requeue_at = Some(self.requeue_at.map_or(at, |earlier| earlier.min(at)));
    }
}

struct Planning<'a> {
    snapshot: &'a Snapshot,
    pools: &'a [Pool],
    settings: &'a Settings,
    memory: &'a mut Memory,
    now: Timestamp,
    scheduler: Scheduler<'a>,
    decision: Decision,
}

/// Grows pools for the pods that are pending. If none grows and no node is on its way, it removes
/// underused nodes.
pub fn plan(
    snapshot: &Snapshot,
    pools: &[Pool],
    settings: &Settings,
    memory: &mut Memory,
    now: Timestamp,
) -> Decision {
    let scheduler = Scheduler::new(snapshot);
    let decision = Decision::default();
    let mut planning = Planning { snapshot, pools, settings, memory, now, scheduler, decision };
    planning.give_up_on_failures();
    let (is_arriving, pending) = planning.simulate_cluster();
    planning.grow(pending);
    if is_arriving || !planning.decision.changes.is_empty() {
        planning.memory.unneeded_since.clear();
    } else {
        planning.shrink();
    }
    planning.decision
}

impl<'a> Planning<'a> {
    fn is_overdue(&self, member: &Member) -> bool {
        self.now.duration_since(member.starting_since(self.now)) >= self.settings.provision_timeout
    }

    fn has_failed(&self, member: &Member) -> bool {
        !member.has_joined && (member.phase == MachinePhase::Failed || self.is_overdue(member))
    }

    fn give_up_on_failures(&mut self) {
        self.memory.backoff_until.retain(|_, until| *until > self.now);
        for pool in self.pools {
            let staying = || pool.members.iter().filter(|member| !member.is_deleting);
            let failed = || staying().filter(|member| self.has_failed(member));
            let has_failed = failed().next().is_some();
            // A rollout's surge is not part of the size, and an earlier removal may be under way.
            let is_settled = !pool.is_rolling && staying().count() <= pool.size;
            let spare = if is_settled { pool.size.saturating_sub(pool.min) } else { 0 };
            let names: Vec<_> = failed().take(spare).map(|member| member.name.clone()).collect();
            if has_failed {
                self.memory
                    .backoff_until
                    .insert(pool.name.clone(), self.now + POOL_BACKOFF_INTERVAL);
            }
            if !names.is_empty() {
                self.decision.changes.insert(pool.name.clone(), Change::RemoveFailed(names));
            }
        }
        for until in self.memory.backoff_until.values() {
            self.decision.requeue_by(*until, SignedDuration::ZERO);
        }
    }

    /// Gives the scheduler every node, existing or upcoming, and each pod that has room on one.
    /// Returns whether any node is upcoming, and the pods that are still pending.
    fn simulate_cluster(&mut self) -> (bool, Vec<&'a Pod>) {
        let nodes: HashMap<_, _> = self.snapshot.nodes.iter().map(|n| (&*n.name, n)).collect();
        let mut indices = HashMap::new();
        for pool in self.pools {
            self.add_upcoming_nodes(pool, &nodes, &mut indices);
        }
        let is_arriving = !self.scheduler.nodes.is_empty();
        let members = self.pools.iter().flat_map(|pool| &pool.members);
        let leaving: Vec<_> = members.filter(|m| m.is_deleting).map(Member::node).collect();
        for node in self.snapshot.nodes.iter().filter(|node| !leaving.contains(&&*node.name)) {
            indices.entry(&node.name).or_insert_with(|| self.scheduler.add(node.clone()));
        }

        let mut pending = Vec::new();
        let least = self.settings.min_priority;
        for pod in self.snapshot.pods.iter().filter(|pod| pod.priority >= least) {
            match pod.node.as_deref().map(|node| indices.get(node)) {
                Some(Some(&index)) => self.scheduler.place(pod, index),
                Some(None) => {}
                None => pending.push(&**pod),
            }
        }
        // Largest first packs best.
        pending.sort_by_key(|pod| {
            std::cmp::Reverse((pod.priority, pod.requests.cpu, pod.requests.memory))
        });
        let count = self.scheduler.nodes.len();
        pending.retain(|pod| !self.scheduler.place_on_any(pod, 0..count));
        (is_arriving, pending)
    }

    fn add_upcoming_nodes(
        &mut self,
        pool: &'a Pool,
        nodes: &HashMap<&str, &std::sync::Arc<Node>>,
        indices: &mut HashMap<&'a str, usize>,
    ) {
        let staying = || pool.members.iter().filter(|member| !member.is_deleting);
        for member in staying() {
            let Some(template_node) = pool.template_nodes.get(&member.failure_domain) else {
                continue;
            };
            // Its labels, and a device plugin's resources, come a little after it is Ready.
            let has_arrived = nodes.get(member.node()).is_some_and(|node| {
                let mut devices =
                    template_node.allocatable.other.keys().filter(|name| name.contains('/'));
                (node.is_ready || member.phase == MachinePhase::NotReady)
                    && node.labels.contains_key(label::NODE_POOL)
                    && devices.all(|device| node.allocatable.other.contains_key(device))
            });
            if !has_arrived && !self.has_failed(member) && !self.is_overdue(member) {
                let node = named(template_node, member.node());
                // A Node that exists has its DaemonSets' pods already.
                let index = if nodes.contains_key(member.node()) {
                    self.scheduler.add(node.into())
                } else {
                    self.scheduler.add_upcoming(node)
                };
                indices.insert(member.node(), index);
                self.decision
                    .requeue_by(member.starting_since(self.now), self.settings.provision_timeout);
            }
        }
        let missing = pool.size.saturating_sub(staying().count()).min(grow::MAX_STEP);
        let domains =
            pool.pending_domains.iter().chain(pool.template_nodes.keys().cycle()).take(missing);
        for template_node in domains.filter_map(|domain| pool.template_nodes.get(domain)) {
            self.scheduler
                .add_upcoming(named(template_node, &format!("#{}", self.scheduler.nodes.len())));
        }
    }
}

/// A node with this name, made from a pool's template.
fn named(template_node: &Node, name: &str) -> Node {
    let mut node = Node { name: name.into(), ..template_node.clone() };
    node.labels.insert(label::HOSTNAME.into(), name.into());
    node
}
