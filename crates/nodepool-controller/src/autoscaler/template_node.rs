//! What a pool's next Node would look like.

use std::collections::BTreeMap;

use hangar_cloud::{Shape, Topology};
use hangar_crds::{NodePool, names::label};
use hangar_planner::demand::{Node, Resources};
use kube::ResourceExt;

use crate::pool::ResolvedTemplate;

/// The kubelet's default.
const MAX_PODS: i64 = 110;

/// One for each failure domain. `allocatable` is that of a real Node of the pool, if one was seen.
pub(super) fn template_nodes(
    pool: &NodePool,
    resolved: &ResolvedTemplate,
    allocatable: Option<&Resources>,
) -> BTreeMap<Option<String>, Node> {
    let capacity = &resolved.capacity;
    let estimate = estimate(&resolved.capacity.shape);
    let mut allocatable = allocatable.unwrap_or(&estimate).clone();
    // A Node is Ready before its device plugins have registered.
    for (name, amount) in &estimate.other {
        allocatable.other.entry(name.clone()).or_insert(*amount);
    }
    let node = |zone: Option<String>| {
        let mut labels = pool.spec.node_labels.clone();
        labels.extend(Topology { zone, ..capacity.topology.clone() }.node_labels());
        labels.extend([
            (label::NODE_POOL.into(), pool.name_any()),
            ("kubernetes.io/os".into(), "linux".into()),
            ("kubernetes.io/arch".into(), pool.spec.arch.to_string()),
        ]);
        Node {
            labels,
            taints: pool.spec.taints.iter().map(Into::into).collect(),
            allocatable: allocatable.clone(),
            is_ready: true,
            ..Node::default()
        }
    };
    match &capacity.failure_domains[..] {
        [] => [(None, node(capacity.topology.zone.clone()))].into(),
        domains => {
            domains.iter().map(|d| (Some(d.name.clone()), node(Some(d.zone.clone())))).collect()
        }
    }
}

fn estimate(shape: &Shape) -> Resources {
    // The kernel takes a few percent, and the kubelet keeps 100 MiB free.
    let usable_mib = (shape.memory_mib / 100 * 96).saturating_sub(100);
    let devices =
        shape.devices.iter().map(|(name, count)| (name.clone(), i64::from(*count) * 1000));
    Resources {
        cpu: i64::from(shape.cores) * 1000,
        memory: usable_mib.saturating_mul(1000 << 20).try_into().unwrap_or(i64::MAX),
        pods: MAX_PODS * 1000,
        // The disk's room is not known until a Node reports it.
        other: devices.chain([("ephemeral-storage".into(), i64::MAX)]).collect(),
    }
}
