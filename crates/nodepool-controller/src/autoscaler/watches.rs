//! The watches on a hosted cluster that has an autoscaled pool. No other cluster costs them.

use std::sync::Arc;

use hangar_controller_kit::guest::listed;
use hangar_controller_kit::{Cache, ClientFactory, Excess, ListWatch};
use hangar_crds::names::label;
use hangar_planner::demand::{DisruptionBudget, HeapSize, Node, Pod, Snapshot};
use k8s_openapi::{
    api::core::v1::{NodeSelector, PersistentVolume},
    serde::de::DeserializeOwned,
};
use kube::Resource;
use tokio::{sync::Mutex, time::Instant};

/// A PVC's namespace and name, and the nodes that can reach its volume.
type VolumeAffinity = ((String, String), Arc<NodeSelector>);

pub(super) struct AutoscalerWatches {
    nodes: Cache<Arc<Node>>,
    pods: Cache<Arc<Pod>>,
    daemons: Cache<Arc<Pod>>,
    budgets: Cache<Arc<DisruptionBudget>>,
    volumes: Cache<VolumeAffinity>,
    /// Held while a plan is made, which may outlast a reconcile that times out.
    pub(super) planner: Arc<Mutex<Planner>>,
}

/// The limits on one cluster's planning.
pub(super) struct Planner {
    pub(super) next_plan_at: Instant,
    /// Set while the cluster's memory budget has no room for a plan.
    pub(super) excess: Option<Excess>,
}

impl AutoscalerWatches {
    pub(super) fn start(
        clients: &ClientFactory,
        changed: impl Fn() + Clone + Send + 'static,
    ) -> Self {
        fn watch<K, V>(
            clients: &ClientFactory,
            what: &'static str,
            summarize: fn(K) -> Option<V>,
            changed: impl Fn() + Send + 'static,
        ) -> Cache<V>
        where
            K: Resource<DynamicType = ()> + DeserializeOwned + 'static,
            V: HeapSize + Clone + PartialEq + Send + Sync + 'static,
        {
            Cache::within_budget(
                ListWatch::all(clients),
                what,
                summarize,
                V::heap_size,
                move |_, _| changed(),
            )
        }
        Self {
            nodes: watch(clients, "Nodes", Node::of, changed.clone()),
            pods: watch(clients, "pods", Pod::of, changed.clone()),
            daemons: watch(clients, "DaemonSets", Pod::of_daemon_set, changed.clone()),
            budgets: watch(clients, "PodDisruptionBudgets", DisruptionBudget::of, changed.clone()),
            volumes: watch(clients, "PersistentVolumes", volume_affinity, changed),
            planner: Arc::new(Planner { next_plan_at: Instant::now(), excess: None }.into()),
        }
    }

    pub(super) async fn snapshot(&self) -> Result<Snapshot, hangar_controller_kit::guest::Error> {
        self.listed().await?;
        let snapshot = Snapshot {
            nodes: self.nodes.values(),
            pods: self.pods.values(),
            daemons: self.daemons.values(),
            budgets: self.budgets.values(),
            volumes: self.volumes.values().into_iter().collect(),
        };
        // One may have been emptied meanwhile, and a node whose pods are missing looks unneeded.
        self.listed().await.map(|()| snapshot)
    }

    async fn listed(&self) -> Result<(), hangar_controller_kit::guest::Error> {
        futures::try_join!(
            listed("Nodes", &self.nodes),
            listed("pods", &self.pods),
            listed("DaemonSets", &self.daemons),
            listed("PodDisruptionBudgets", &self.budgets),
            listed("PersistentVolumes", &self.volumes),
        )
        .map(drop)
    }
}

fn volume_affinity(volume: PersistentVolume) -> Option<VolumeAffinity> {
    let spec = volume.spec?;
    let claim = spec.claim_ref?;
    let mut nodes = spec.node_affinity?.required?;
    // Storage drivers have zone labels of their own, which a Node gets only once it exists.
    let terms = nodes.node_selector_terms.iter_mut();
    for requirement in terms.flat_map(|term| term.match_expressions.iter_mut().flatten()) {
        if requirement.key.starts_with("topology.") && requirement.key.ends_with("/zone") {
            requirement.key = label::ZONE.into();
        }
    }
    Some(((claim.namespace?, claim.name?), nodes.into()))
}

#[cfg(test)]
mod tests {
    use hangar_planner::demand::planning_size;
    use serde_json::{Map, Value, json};

    use super::*;

    /// What a cache adds to a summary whose key is a long name.
    const ENTRY: usize = 256;

    fn parse<T: DeserializeOwned>(value: Value) -> T {
        serde_json::from_str(&value.to_string()).unwrap()
    }

    #[test]
    fn the_largest_clusters_that_kubernetes_supports_fit() {
        let labels = |count| -> Map<_, _> {
            (0..count)
                .map(|n| (format!("app.kubernetes.io/{n}"), json!("a-typical-value")))
                .collect()
        };
        let metadata = json!({ "name": "database-0", "namespace": "team", "labels": labels(8) });
        let toleration = json!({ "key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute" });
        let apart = json!({ "labelSelector": { "matchLabels": labels(2) }, "topologyKey": label::HOSTNAME });
        let spec = json!({
            "nodeName": "workers-abcde", "tolerations": [toleration, toleration],
            "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data-database-0" } }],
            "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [apart] } },
        });
        let pod =
            Pod::of(parse(json!({ "metadata": metadata, "spec": spec, "status": {} }))).unwrap();
        let node =
            Node::of(parse(json!({ "metadata": { "name": "a", "labels": labels(40) } }))).unwrap();
        let zone = json!([{ "key": label::ZONE, "operator": "In", "values": ["us-east-1a"] }]);
        let volume = volume_affinity(parse(json!({ "spec": {
            "claimRef": { "namespace": "team", "name": "data-database-0" },
            "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": zone }] } },
        } })))
        .unwrap();

        for (machines, pods) in
            [(5000, 150_000), (960, 150_000), (300, 60_000), (100, 25_000), (0, 10_000)]
        {
            let claim = |n| ((volume.0.0.clone(), format!("data-{n}")), Arc::clone(&volume.1));
            let snapshot = Snapshot {
                nodes: vec![Arc::clone(&node); machines],
                pods: vec![Arc::clone(&pod); pods],
                volumes: (0..pods).map(claim).collect(),
                ..Snapshot::default()
            };
            // Nodes are cached twice, here and for their Machines.
            let cached = pods * (pod.heap_size() + volume.heap_size() + 2 * ENTRY)
                + machines * 2 * (node.heap_size() + ENTRY);
            let budget = hangar_controller_kit::Budget::new(|| {});
            budget.allow_for(machines);
            let total = 2 * cached + planning_size(&snapshot, &[]);
            let fits = budget.lease("pods").resize(total);
            assert_eq!(fits, Ok(()), "{machines} machines and {pods} pods take {total}");
        }
    }
}
