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

use self::scheduler::Board;
pub use self::{
    heap_size::{HeapSize, planning_size},
    objects::{Budget, Node, Pod, Snapshot},
    resources::Resources,
    settings::Settings,
};
use crate::Member;

/// How long a pool that could not get a machine is passed over.
const BACK_OFF: SignedDuration = SignedDuration::from_mins(5);

/// One of the cluster's pools. One of fixed size has that as both bounds.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub name: String,
    pub min: usize,
    pub max: usize,
    pub size: usize,
    pub priority: i32,
    pub members: Vec<Member>,
    /// The failure domains of machines that were asked for and do not exist yet.
    pub asked: Vec<Option<String>>,
    /// What a new node would be in each failure domain. None while the pool cannot make any.
    pub prospects: BTreeMap<Option<String>, Node>,
    /// Whether machines are being replaced or upgraded.
    pub is_rolling: bool,
}

/// The timers. Losing them only delays a removal.
#[derive(Clone, Debug)]
pub struct Memory {
    last_add: Timestamp,
    last_delete: Option<Timestamp>,
    unneeded_since: HashMap<String, Timestamp>,
    passed_over_until: HashMap<String, Timestamp>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    /// By pool.
    pub changes: BTreeMap<String, Change>,
    /// When a timer runs out.
    pub look_again: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    /// One machine in each of these failure domains.
    Grow(Vec<Option<String>>),
    /// These machines are underused.
    Shrink(Vec<String>),
    /// These machines could not be had, so another pool gets the chance.
    Yield(Vec<String>),
}

impl Memory {
    pub fn new(now: Timestamp) -> Self {
        let (unneeded_since, passed_over_until) = Default::default();
        Self { last_add: now, last_delete: None, unneeded_since, passed_over_until }
    }

    /// A node has been unneeded only for as long as it was seen to be.
    pub fn lose_sight(&mut self) {
        self.unneeded_since.clear();
    }
}

impl Decision {
    fn look_at(&mut self, start: Timestamp, wait: SignedDuration) {
        let at = start.checked_add(wait).unwrap_or(Timestamp::MAX);
        self.look_again = Some(self.look_again.map_or(at, |earlier| earlier.min(at)));
    }
}

struct Planning<'a> {
    snapshot: &'a Snapshot,
    pools: &'a [Pool],
    settings: &'a Settings,
    memory: &'a mut Memory,
    now: Timestamp,
    board: Board<'a>,
    decision: Decision,
}

pub fn plan(
    snapshot: &Snapshot,
    pools: &[Pool],
    settings: &Settings,
    memory: &mut Memory,
    now: Timestamp,
) -> Decision {
    let (board, decision) = (Board::new(snapshot), Decision::default());
    let mut planning = Planning { snapshot, pools, settings, memory, now, board, decision };
    planning.give_up_on_failures();
    let (is_arriving, pending) = planning.lay_out();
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
        self.now.duration_since(member.starting_since(self.now)) >= self.settings.provision_time
    }

    fn has_failed(&self, member: &Member) -> bool {
        !member.has_joined && (member.phase == MachinePhase::Failed || self.is_overdue(member))
    }

    fn give_up_on_failures(&mut self) {
        self.memory.passed_over_until.retain(|_, until| *until > self.now);
        for pool in self.pools {
            let staying = || pool.members.iter().filter(|member| !member.is_leaving);
            let failed = || staying().filter(|member| self.has_failed(member));
            let has_failed = failed().next().is_some();
            // A rollout's successors are not part of the size, and an earlier yield may be under way.
            let is_settled = !pool.is_rolling && staying().count() <= pool.size;
            let spare = if is_settled { pool.size.saturating_sub(pool.min) } else { 0 };
            let names: Vec<_> = failed().take(spare).map(|member| member.name.clone()).collect();
            if has_failed {
                self.memory.passed_over_until.insert(pool.name.clone(), self.now + BACK_OFF);
            }
            if !names.is_empty() {
                self.decision.changes.insert(pool.name.clone(), Change::Yield(names));
            }
        }
        for until in self.memory.passed_over_until.values() {
            self.decision.look_at(*until, SignedDuration::ZERO);
        }
    }

    /// Puts on the board every node, those on their way, and each pod that has room on one. Says
    /// whether any node is on its way, and gives the pods that are left.
    fn lay_out(&mut self) -> (bool, Vec<&'a Pod>) {
        let nodes: HashMap<_, _> = self.snapshot.nodes.iter().map(|n| (&*n.name, n)).collect();
        let mut seats = HashMap::new();
        for pool in self.pools {
            self.lay_out_arrivals(pool, &nodes, &mut seats);
        }
        let is_arriving = !self.board.seats.is_empty();
        let members = self.pools.iter().flat_map(|pool| &pool.members);
        let leaving: Vec<_> = members.filter(|m| m.is_leaving).map(Member::node).collect();
        for node in self.snapshot.nodes.iter().filter(|node| !leaving.contains(&&*node.name)) {
            seats.entry(&node.name).or_insert_with(|| self.board.add(node.clone()));
        }

        let (mut pending, least) = (Vec::new(), self.settings.least_priority);
        for pod in self.snapshot.pods.iter().filter(|pod| pod.priority >= least) {
            match pod.node.as_deref().map(|node| seats.get(node)) {
                Some(Some(&seat)) => self.board.place(pod, seat),
                Some(None) => {}
                None => pending.push(&**pod),
            }
        }
        // Largest first packs best.
        pending.sort_by_key(|pod| {
            std::cmp::Reverse((pod.priority, pod.requests.cpu, pod.requests.memory))
        });
        let count = self.board.seats.len();
        pending.retain(|pod| !self.board.place_on_any(pod, 0..count));
        (is_arriving, pending)
    }

    fn lay_out_arrivals(
        &mut self,
        pool: &'a Pool,
        nodes: &HashMap<&str, &std::sync::Arc<Node>>,
        seats: &mut HashMap<&'a str, usize>,
    ) {
        let staying = || pool.members.iter().filter(|member| !member.is_leaving);
        for member in staying() {
            let Some(prospect) = pool.prospects.get(&member.failure_domain) else { continue };
            // Its labels, and a device plugin's resources, come a little after it is Ready.
            let has_arrived = nodes.get(member.node()).is_some_and(|node| {
                let mut devices =
                    prospect.allocatable.other.keys().filter(|name| name.contains('/'));
                (node.is_ready || member.phase == MachinePhase::NotReady)
                    && node.labels.contains_key(label::NODE_POOL)
                    && devices.all(|device| node.allocatable.other.contains_key(device))
            });
            if !has_arrived && !self.has_failed(member) && !self.is_overdue(member) {
                let node = named(prospect, member.node());
                // A Node that exists has its DaemonSets' pods already.
                let seat = match nodes.contains_key(member.node()) {
                    true => self.board.add(node.into()),
                    false => self.board.imagine(node),
                };
                seats.insert(member.node(), seat);
                self.decision
                    .look_at(member.starting_since(self.now), self.settings.provision_time);
            }
        }
        let missing = pool.size.saturating_sub(staying().count()).min(grow::MAX_STEP);
        let domains = pool.asked.iter().chain(pool.prospects.keys().cycle()).take(missing);
        for prospect in domains.filter_map(|domain| pool.prospects.get(domain)) {
            self.board.imagine(named(prospect, &format!("#{}", self.board.seats.len())));
        }
    }
}

fn named(prospect: &Node, name: &str) -> Node {
    let mut node = Node { name: name.into(), ..prospect.clone() };
    node.labels.insert(label::HOSTNAME.into(), name.into());
    node
}
