//! A model of kube-scheduler's filters, in which placements can be tried and undone.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::NodeSelector;

use super::{
    Node, Pod, Resources, Snapshot,
    rules::{Term, selects},
};

pub(super) struct Scheduler<'a> {
    snapshot: &'a Snapshot,
    pub(super) nodes: Vec<SimulatedNode<'a>>,
    /// Every pod placed so far, with the index of its node. Those on a removed node do not count.
    placed: Vec<(&'a Pod, usize)>,
    /// Indices of `placed`, by each of the pod's labels.
    by_label: Index<'a>,
    /// The same, by the index label of each of the pod's anti-affinity terms.
    by_anti_affinity: Index<'a>,
}

/// Placements by label. The key None holds those that every search must look at.
type Index<'a> = HashMap<Option<(&'a str, &'a str)>, Vec<usize>>;

/// A node that exists or would be added, with the pods that are placed on it.
pub(super) struct SimulatedNode<'a> {
    pub(super) node: Arc<Node>,
    pub(super) free: Resources,
    pub(super) pods: Vec<&'a Pod>,
    /// Whether it takes more pods.
    pub(super) is_schedulable: bool,
    /// Whether the simulation has removed it, with its pods.
    pub(super) is_removed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    nodes: usize,
    placed: usize,
}

/// The constraints that other pods put on one pod. They are valid until the next placement.
pub(super) struct Fit<'b> {
    pod: &'b Pod,
    volumes: Vec<&'b NodeSelector>,
    /// For each topology label, the values that are required or forbidden.
    required: Vec<(&'b str, HashSet<&'b str>)>,
    forbidden: HashMap<&'b str, HashSet<&'b str>>,
    spread_over: Vec<&'b str>,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            nodes: Vec::new(),
            placed: Vec::new(),
            by_label: Index::new(),
            by_anti_affinity: Index::new(),
        }
    }

    pub(super) fn add(&mut self, node: Arc<Node>) -> usize {
        let free = node.allocatable.clone();
        let is_schedulable = node.is_ready && !node.is_cordoned;
        self.nodes.push(SimulatedNode {
            node,
            free,
            pods: Vec::new(),
            is_schedulable,
            is_removed: false,
        });
        self.nodes.len() - 1
    }

    /// Adds a node that does not exist yet, with the pods that DaemonSets would give it.
    pub(super) fn add_upcoming(&mut self, node: Node) -> usize {
        let node = Arc::new(node);
        let index = self.add(Arc::clone(&node));
        let daemons = self.snapshot.daemons.iter();
        for daemon in daemons.filter(|d| d.rules.selects(&node) && d.rules.tolerates(&node)) {
            self.place(daemon, index);
        }
        index
    }

    pub(super) fn place(&mut self, pod: &'a Pod, index: usize) {
        let Some(simulated) = self.nodes.get_mut(index) else { return };
        simulated.free.subtract(&pod.requests);
        simulated.pods.push(pod);
        let entry = self.placed.len();
        self.placed.push((pod, index));
        labels(pod).for_each(|key| self.by_label.entry(key).or_default().push(entry));
        anti_affinity_keys(pod)
            .for_each(|key| self.by_anti_affinity.entry(key).or_default().push(entry));
    }

    /// Puts `pod` on the first of `candidates` that takes it.
    pub(super) fn place_on_any(
        &mut self,
        pod: &'a Pod,
        mut candidates: impl Iterator<Item = usize>,
    ) -> bool {
        let fit = self.fit(pod);
        let found = candidates.find(|&index| self.nodes.get(index).is_some_and(|s| fit.admits(s)));
        found.inspect(|&index| self.place(pod, index)).is_some()
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint { nodes: self.nodes.len(), placed: self.placed.len() }
    }

    pub(super) fn rewind(&mut self, to: Checkpoint) {
        for (pod, index) in self.placed.split_off(to.placed.min(self.placed.len())) {
            if let Some(simulated) = self.nodes.get_mut(index) {
                simulated.free.add(&pod.requests);
                simulated.pods.pop();
            }
            labels(pod).for_each(|key| _ = self.by_label.entry(key).or_default().pop());
            anti_affinity_keys(pod)
                .for_each(|key| _ = self.by_anti_affinity.entry(key).or_default().pop());
        }
        self.nodes.truncate(to.nodes);
    }

    fn fit<'b>(&'b self, pod: &'b Pod) -> Fit<'b> {
        let volume =
            |claim: &String| self.snapshot.volumes.get(&(pod.namespace.clone(), claim.clone()));
        let mut fit = Fit {
            pod,
            volumes: pod.claims.iter().filter_map(volume).map(|selector| &**selector).collect(),
            required: Vec::new(),
            forbidden: HashMap::new(),
            spread_over: Vec::new(),
        };
        let mut forbid = |term: &'b Term, domain| {
            fit.forbidden.entry(&term.topology).or_default().insert(domain)
        };
        for term in &pod.rules.anti_affinity {
            self.domains(term).for_each(|(domain, _)| _ = forbid(term, domain));
        }
        for (other, node) in labels(pod).flat_map(|key| self.lookup(&self.by_anti_affinity, key)) {
            for term in
                other.rules.anti_affinity.iter().filter(|t| t.selects(&pod.namespace, &pod.labels))
            {
                if let Some(domain) = node.labels.get(&term.topology) {
                    forbid(term, domain);
                }
            }
        }
        for (term, max_skew) in &pod.rules.spread {
            self.crowded(pod, term, *max_skew).for_each(|domain| _ = forbid(term, domain));
            fit.spread_over.push(&term.topology);
        }
        for term in &pod.rules.affinity {
            let domains: HashSet<_> = self.domains(term).map(|(domain, _)| domain).collect();
            // The first pod of a group with affinity to itself may go anywhere.
            if !domains.is_empty() || !term.selects(&pod.namespace, &pod.labels) {
                fit.required.push((&term.topology, domains));
            }
        }
        fit
    }

    /// The domains in which one more pod would exceed the skew.
    fn crowded<'b>(
        &'b self,
        pod: &Pod,
        term: &'b Term,
        max_skew: usize,
    ) -> impl Iterator<Item = &'b str> {
        let mut counts = HashMap::<_, usize>::new();
        for (domain, _) in self.domains(term).filter(|(_, node)| pod.rules.selects(node)) {
            *counts.entry(domain).or_default() += 1;
        }
        let eligible = self
            .nodes
            .iter()
            .filter(|simulated| !simulated.is_removed && pod.rules.selects(&simulated.node));
        let mut domains =
            eligible.filter_map(|simulated| simulated.node.labels.get(&term.topology));
        let has_empty = domains.any(|domain| !counts.contains_key(&**domain));
        let least = counts.values().copied().min().filter(|_| !has_empty).unwrap_or(0);
        let own = usize::from(term.selects(&pod.namespace, &pod.labels));
        counts
            .into_iter()
            .filter(move |(_, count)| count + own > least + max_skew)
            .map(|(domain, _)| domain)
    }

    /// The domain and node of each pod that `term` selects.
    fn domains<'b>(&'b self, term: &'b Term) -> impl Iterator<Item = (&'b str, &'b Node)> {
        let candidates = self.lookup(&self.by_label, index_label(term));
        let selected = candidates.filter(|(pod, _)| term.selects(&pod.namespace, &pod.labels));
        selected.filter_map(|(_, node)| Some((&**node.labels.get(&term.topology)?, node)))
    }

    fn lookup<'b>(
        &'b self,
        index: &'b Index<'b>,
        key: Option<(&'b str, &'b str)>,
    ) -> impl Iterator<Item = (&'b Pod, &'b Node)> {
        index.get(&key).into_iter().flatten().filter_map(|&entry| {
            let &(pod, position) = self.placed.get(entry)?;
            self.nodes
                .get(position)
                .filter(|simulated| !simulated.is_removed)
                .map(|simulated| (pod, &*simulated.node))
        })
    }
}

impl Fit<'_> {
    fn admits(&self, simulated: &SimulatedNode) -> bool {
        let Self { pod, .. } = self;
        let node = &*simulated.node;
        let is_in = |topology: &str, domains: &HashSet<&str>| {
            node.labels.get(topology).is_some_and(|domain| domains.contains(&**domain))
        };
        let is_taken =
            |port| simulated.pods.iter().any(|other| other.rules.host_ports.contains(port));
        simulated.free.covers(&pod.requests)
            && simulated.is_schedulable
            && !simulated.is_removed
            && pod.rules.selects(node)
            && pod.rules.tolerates(node)
            && self.volumes.iter().all(|volume| selects(volume, node))
            && !pod.rules.host_ports.iter().any(is_taken)
            && self.spread_over.iter().all(|topology| node.labels.contains_key(*topology))
            && self.required.iter().all(|(topology, domains)| is_in(topology, domains))
            && !self.forbidden.iter().any(|(topology, domains)| is_in(topology, domains))
    }
}

fn labels(pod: &Pod) -> impl Iterator<Item = Option<(&str, &str)>> {
    pod.labels.iter().map(|(key, value)| Some((&**key, &**value))).chain([None])
}

fn anti_affinity_keys(pod: &Pod) -> impl Iterator<Item = Option<(&str, &str)>> {
    pod.rules.anti_affinity.iter().map(index_label)
}

fn index_label(term: &Term) -> Option<(&str, &str)> {
    term.index_label.as_ref().map(|(key, value)| (&**key, &**value))
}
