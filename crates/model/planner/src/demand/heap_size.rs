//! How much memory a cluster's objects take as they are kept, and how much planning adds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration,
};
use kube::core::{Expression, Selector};

use super::{Node, Pod, Pool, Resources, Snapshot, grow::MAX_STEP, scheduler::SimulatedNode};

/// The bytes that a value owns outside itself, with the allocator's overhead.
pub trait HeapSize {
    /// An estimate in bytes, which errs on the high side.
    fn heap_size(&self) -> usize;
}

/// Implements [`HeapSize`] for a struct. Every field has to be named, so that a new one is not
/// forgotten: those after the semicolon own nothing.
#[macro_export]
macro_rules! heap_size {
    ($type:ty: $($field:ident),+ $(; $($plain:ident),+)?) => {
        impl $crate::demand::HeapSize for $type {
            fn heap_size(&self) -> usize {
                let Self { $($field,)+ $($($plain: _,)+)? } = self;
                0 $(+ $crate::demand::HeapSize::heap_size($field))+
            }
        }
    };
}

heap_size!(Node: name, labels, taints, allocatable; is_ready, is_cordoned, is_scale_down_disabled);
heap_size!(Pod: namespace, labels, node, requests, rules, claims; priority, mobility);
heap_size!(Resources: other; cpu, memory, pods);
heap_size!(NodeSelector: node_selector_terms);
heap_size!(NodeSelectorTerm: match_expressions, match_fields);
heap_size!(NodeSelectorRequirement: key, operator, values);
heap_size!(Taint: effect, key, value; time_added);
heap_size!(Toleration: effect, key, operator, value; toleration_seconds);
heap_size!(hangar_crds::node_pool::Taint: key, value; effect);

macro_rules! owning_nothing {
    ($($type:ty),+) => {
        $(impl HeapSize for $type {
            fn heap_size(&self) -> usize {
                0
            }
        })+
    };
}

owning_nothing!(i32, i64, u64, usize);

/// As glibc rounds it.
fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}

/// A node of a B-tree has room for eleven entries. Of several nodes, each holds at least five.
fn tree<Entry>(entries: usize) -> usize {
    let node = allocation(16 + 11 * size_of::<Entry>());
    match entries {
        0 => 0,
        1..=10 => node,
        _ => (entries / 5 + 1) * (node + 16),
    }
}

fn sum<'a, T: HeapSize + 'a>(items: impl IntoIterator<Item = &'a T>) -> usize {
    items.into_iter().map(T::heap_size).sum()
}

impl HeapSize for String {
    fn heap_size(&self) -> usize {
        allocation(self.capacity())
    }
}

impl<T: HeapSize> HeapSize for Option<T> {
    fn heap_size(&self) -> usize {
        sum(self)
    }
}

impl<T: HeapSize> HeapSize for Vec<T> {
    fn heap_size(&self) -> usize {
        allocation(self.capacity() * size_of::<T>()) + sum(self)
    }
}

impl<T: HeapSize> HeapSize for Box<[T]> {
    fn heap_size(&self) -> usize {
        allocation(size_of_val::<[T]>(self)) + sum(self.iter())
    }
}

impl<T: HeapSize> HeapSize for Arc<T> {
    fn heap_size(&self) -> usize {
        allocation(size_of::<(usize, usize, T)>()) + T::heap_size(self)
    }
}

impl<A: HeapSize, B: HeapSize> HeapSize for (A, B) {
    fn heap_size(&self) -> usize {
        self.0.heap_size() + self.1.heap_size()
    }
}

impl<V: HeapSize> HeapSize for BTreeMap<String, V> {
    fn heap_size(&self) -> usize {
        tree::<(String, V)>(self.len()) + sum(self.keys()) + sum(self.values())
    }
}

impl HeapSize for BTreeSet<String> {
    fn heap_size(&self) -> usize {
        tree::<String>(self.len()) + sum(self)
    }
}

impl HeapSize for Selector {
    fn heap_size(&self) -> usize {
        let size = |expression: Expression| match expression {
            Expression::In(key, values) | Expression::NotIn(key, values) => {
                (key, values).heap_size()
            }
            Expression::Equal(key, value) | Expression::NotEqual(key, value) => {
                (key, value).heap_size()
            }
            Expression::Exists(key) | Expression::DoesNotExist(key) => key.heap_size(),
        };
        // Only a copy can be looked into, and that does not show its list's spare room.
        let room = 2 * size_of::<Expression>();
        self.clone().into_iter().map(|expression| room + size(expression)).sum::<usize>() + room
    }
}

/// A placed pod: in the lists of all pods, of its node's, and of those that are pending.
const PLACEMENT_BYTES: usize = 96;
/// A key that is new to one of the scheduler's indices, or to the snapshot's volumes.
const NEW_KEY_BYTES: usize = 176;
/// One more pod under a key that an index has.
const REPEATED_KEY_BYTES: usize = 16;
/// A member of one of the sets in which nodes and their domains are looked up.
const SET_MEMBER_BYTES: usize = 48;

/// An upper estimate of what [`plan`](super::plan) takes beside the objects themselves. It can be far
/// more than they do, since each new node gets a copy of a real one's resources and every DaemonSet.
pub fn planning_size(snapshot: &Snapshot, pools: &[Pool]) -> usize {
    let Snapshot { nodes, pods, daemons, budgets: _, volumes } = snapshot;
    let placed = |pod: &Arc<Pod>, per_key| {
        let keys = pod.labels.len() + pod.rules.anti_affinity.len();
        PLACEMENT_BYTES + keys * per_key + pod.requests.heap_size()
    };
    let node_size = |node: &Node| {
        2 * size_of::<SimulatedNode>()
            + node.allocatable.heap_size()
            + (node.labels.len() + 4) * SET_MEMBER_BYTES
    };
    let of_daemons: usize = daemons.iter().map(|daemon| placed(daemon, REPEATED_KEY_BYTES)).sum();
    let pending = pods.iter().filter(|pod| pod.node.is_none()).count();

    let mut node_count = nodes.len();
    let mut size = nodes.iter().map(|node| node_size(node)).sum::<usize>();
    for pool in pools {
        let each =
            pool.template_nodes.values().map(|node| 2 * node.heap_size() + node_size(node)).max();
        let arriving = pool.members.iter().filter(|member| !member.is_ready()).count()
            + pool.size.saturating_sub(pool.members.len());
        let added = pool.max.saturating_sub(pool.size).min(pending).min(MAX_STEP);
        // A Ready machine whose Node is not in the snapshot is simulated as upcoming too.
        let upcoming = arriving + added + pool.members.len();
        node_count += upcoming;
        size += each.map_or(0, |each| upcoming * (each + of_daemons));
    }
    let terms = pods.iter().map(|pod| pod.rules.affinity.len()).max().unwrap_or(0);
    size + terms * node_count * SET_MEMBER_BYTES
        + pods.iter().chain(daemons).map(|pod| placed(pod, NEW_KEY_BYTES)).sum::<usize>()
        + volumes.keys().map(|claim| NEW_KEY_BYTES + claim.heap_size()).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use allocation_counter::measure;
    use hangar_crds::hosted_cluster::Autoscaling;
    use jiff::Timestamp;
    use serde_json::{Map, Value, json};

    use super::{
        super::{Change, Memory, plan},
        *,
    };

    fn names(count: usize, value: &str) -> Map<String, Value> {
        (0..count).map(|n| (format!("example.com/name-{n}"), value.into())).collect()
    }

    fn pending(labels: usize, spec: &Value) -> Arc<Pod> {
        let waiting =
            json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
        let pod = json!({
            "metadata": { "namespace": "a", "labels": names(labels, "b") },
            "spec": spec,
            "status": { "conditions": [waiting] },
        });
        Pod::of(serde_json::from_str(&pod.to_string()).unwrap()).unwrap()
    }

    #[test]
    fn a_pods_size_is_what_the_allocator_holds_for_it_or_a_little_more() {
        let values: Vec<_> = names(1000, "").into_iter().map(|(name, _)| name).collect();
        let expressions = json!([{ "key": "a", "operator": "In", "values": values }]);
        let required = |rules| json!({ "requiredDuringSchedulingIgnoredDuringExecution": rules });
        let nodes = required(json!({ "nodeSelectorTerms": [{ "matchExpressions": expressions }] }));
        let term = |selector| json!({ "labelSelector": selector, "topologyKey": "zone" });
        let few = vec![term(json!({ "matchLabels": { "a": "b" } })); 100];
        let large = [term(json!({ "matchExpressions": expressions }))];
        for (labels, spec) in [
            (3, json!({})),
            (1000, json!({})),
            (0, json!({ "affinity": { "nodeAffinity": nodes } })),
            (0, json!({ "affinity": { "podAffinity": required(json!(few)) } })),
            (0, json!({ "affinity": { "podAntiAffinity": required(json!(large)) } })),
            (0, json!({ "tolerations": vec![json!({ "key": "example.com/a" }); 1000] })),
            (0, json!({ "containers": [{ "resources": { "requests": names(1000, "1") } }] })),
        ] {
            let mut pod = None;
            let held = measure(|| pod = Some(pending(labels, &spec)));
            let [bytes, blocks] = [held.bytes_current, held.count_current].map(|n| n as usize);
            let size = pod.heap_size();
            let spec = spec.to_string();
            let most = (bytes + 32 * blocks) * 3 / 2;
            assert!((bytes..most).contains(&size), "{size} for {bytes} of {spec:.99}");
        }
    }

    #[test]
    fn planning_takes_no_more_than_its_estimate() {
        let whole_node = json!({ "containers": [{ "resources": { "requests": { "cpu": "1" } } }] });
        let devices = json!({ "containers": [{ "resources": { "requests": names(300, "1") } }] });
        for (resources, daemon) in [
            (0, pending(0, &json!({}))),
            (300, pending(300, &json!({}))),
            (0, pending(0, &devices)),
        ] {
            let other = names(resources, "").into_iter().map(|(name, _)| (name, 1)).collect();
            let allocatable = Resources { cpu: 1000, memory: 1, pods: 110_000, other };
            let node = Node { allocatable, is_ready: true, ..Node::default() };
            let pools =
                [Pool { max: 200, template_nodes: [(None, node)].into(), ..Pool::default() }];
            let pods = vec![pending(3, &whole_node); 200];
            let snapshot = Snapshot { pods, daemons: vec![daemon; 3], ..Snapshot::default() };

            let settings = (&Autoscaling::default()).into();
            let now = Timestamp::UNIX_EPOCH;
            let taken = measure(|| {
                let decision = plan(&snapshot, &pools, &settings, &mut Memory::new(now), now);
                assert!(matches!(&decision.changes[""], Change::Grow(new) if new.len() == 200));
            });
            let estimate = planning_size(&snapshot, &pools);
            assert!(estimate as u64 >= taken.bytes_max, "{estimate} is under {taken:?}");
        }
    }
}
