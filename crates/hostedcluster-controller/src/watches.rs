//! The watches on the management cluster, which all clusters share.

use std::{net::IpAddr, sync::Arc};

use futures::future::join_all;
use hangar_blueprint::validation::PoolVersions;
use hangar_blueprint::{
    component::Component,
    inputs::{Reference, references},
    record,
};
use hangar_controller_kit::{
    Cache, ChangeWatcher, Key, ListWatch, QueueHandle, Store, Trigger, lean_metadata, owner_of,
};
use hangar_crds::{
    HostedCluster, Machine, NodePool, Release,
    conditions::{ConditionStatus, RECONCILIATION_SUCCEEDED, reason},
    hosted_cluster::SourceKind,
    machine::MachineStatus,
    names::{ClusterId, label},
    release::ReleaseSpec,
};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Namespace, Node, PersistentVolumeClaim, Pod, Secret},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, PartialObjectMeta},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    etcd::EtcdMonitors,
    namespace::NamespaceState,
    workloads::{PodState, Pvc, Rollout, Workloads},
};

/// A summary of something that was made for a cluster.
pub(crate) type Owned<V> = (Arc<ClusterId>, V);

pub(crate) struct Watches {
    pub(crate) namespaces: Cache<NamespaceState>,
    /// Secrets and ConfigMaps, of which nothing is kept.
    inputs: [ChangeWatcher; 2],
    pub(crate) releases: Cache<Arc<ReleaseSpec>>,
    pools: Cache<PoolState>,
    etcd: Arc<EtcdMonitors>,
    zones: Cache<String>,
    deployments: Cache<Owned<Rollout>>,
    stateful_sets: Cache<Owned<Rollout>>,
    pods: Cache<Owned<PodState>>,
    pvcs: Cache<Owned<Pvc>>,
    pub(crate) machines: Cache<Owned<Option<IpAddr>>>,
}

#[derive(Clone, PartialEq)]
struct PoolState {
    cluster: String,
    versions: PoolVersions,
}

impl PoolState {
    fn of(pool: NodePool) -> Option<Self> {
        Some(Self { versions: (&pool).into(), cluster: pool.spec.cluster_name })
    }
}

impl Watches {
    pub(crate) fn start(
        client: &Client,
        queue: &QueueHandle<HostedCluster>,
        etcd: Arc<EtcdMonitors>,
    ) -> Self {
        let sources = Sources { client, queue };
        let on_namespace = queue.clone();
        let on_release = queue.clone();
        let on_zone = queue.clone();
        let on_pool = queue.clone();
        Self {
            namespaces: Cache::watch(
                Api::<PartialObjectMeta<Namespace>>::all(client.clone()),
                |namespace| Some(NamespaceState::of(&namespace.metadata)),
                move |key, _| enqueue_namespace_claimants(&on_namespace, &key.name),
            ),
            inputs: [
                sources.referenced::<Secret>(SourceKind::Secret),
                sources.referenced::<ConfigMap>(SourceKind::ConfigMap),
            ],
            releases: Cache::watch(
                Api::all(client.clone()),
                |release: Release| Some(Arc::new(release.spec)),
                move |_, _| on_release.enqueue_all(),
            ),
            pools: Cache::watch(Api::all(client.clone()), PoolState::of, move |key, pool| {
                on_pool.enqueue(&key.namespace, &pool.cluster)
            }),
            etcd,
            zones: Cache::watch(
                Api::<PartialObjectMeta<Node>>::all(client.clone()),
                |node| node.labels().get(label::ZONE).cloned(),
                move |_, _| on_zone.enqueue_all(),
            ),
            deployments: sources.owned::<Deployment, _>(Rollout::of_deployment),
            stateful_sets: sources.owned::<StatefulSet, _>(Rollout::of_stateful_set),
            pods: sources.owned::<Pod, _>(PodState::of),
            pvcs: sources.owned::<PersistentVolumeClaim, _>(Pvc::of),
            machines: sources.owned(|machine| Some(address(machine))),
        }
    }

    pub(crate) async fn synced(&self) {
        futures::join!(
            self.namespaces.synced(),
            join_all(self.inputs.iter().map(ChangeWatcher::synced)),
            self.releases.synced(),
            self.pools.synced(),
            self.zones.synced(),
            self.deployments.synced(),
            self.stateful_sets.synced(),
            self.pods.synced(),
            self.pvcs.synced(),
            self.machines.synced(),
        );
    }

    pub(crate) fn workers(&self, cluster: &ClusterId) -> Vec<IpAddr> {
        of(cluster, &self.machines).filter_map(|(_, address)| address).collect()
    }

    /// Only what was made for `cluster`: another's may be in the namespace that its name gives.
    pub(crate) fn workloads(&self, cluster: &ClusterId) -> Workloads {
        let rollouts = of(cluster, &self.deployments).chain(of(cluster, &self.stateful_sets));
        let rollouts =
            rollouts.filter_map(|(name, rollout)| Some((Component::named(&name)?, rollout)));
        let pods: Vec<_> = of(cluster, &self.pods).collect();
        let nodes = pods.iter().filter_map(|(_, pod)| pod.node.clone());
        Workloads {
            rollouts: rollouts.collect(),
            zones: nodes
                .filter_map(|node| Some((node.clone(), self.zones.get("", &node)?)))
                .collect(),
            pods,
            pvcs: of(cluster, &self.pvcs).collect(),
            etcd: self.etcd.report(cluster),
        }
    }

    pub(crate) fn pools(&self, cluster: &ClusterId) -> Vec<PoolVersions> {
        let pools = self.pools.within(&cluster.namespace).into_iter();
        pools
            .filter(|(_, pool)| pool.cluster == cluster.name)
            .map(|(_, pool)| pool.versions)
            .collect()
    }

    pub(crate) fn machine_count(&self, cluster: &ClusterId) -> usize {
        of(cluster, &self.machines).count()
    }
}

/// A Machine without its spec.
#[derive(Deserialize, Resource)]
#[resource(inherit = Machine)]
struct MachineReport {
    #[serde(deserialize_with = "lean_metadata")]
    metadata: ObjectMeta,
    status: Option<MachineStatus>,
}

fn address(machine: MachineReport) -> Option<IpAddr> {
    let addresses = machine.status?.addresses;
    addresses.iter().filter_map(|address| address.parse().ok()).min_by_key(IpAddr::is_ipv6)
}

pub(crate) fn of<V>(
    cluster: &ClusterId,
    cache: &Store<Owned<V>>,
) -> impl Iterator<Item = (String, V)>
where
    V: Clone + PartialEq + Send + Sync + 'static,
{
    let within = cache.within(&cluster.control_plane_namespace()).into_iter();
    within
        .filter_map(move |(name, (owner, summary))| (*owner == *cluster).then_some((name, summary)))
}

pub(crate) struct Sources<'a> {
    pub(crate) client: &'a Client,
    pub(crate) queue: &'a QueueHandle<HostedCluster>,
}

impl Sources<'_> {
    /// Objects made for a cluster. A change enqueues that cluster.
    pub(crate) fn owned<K, V>(&self, summarize: fn(K) -> Option<V>) -> Cache<Owned<V>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + 'static,
        V: Clone + PartialEq + Send + Sync + 'static,
    {
        let queue = self.queue.with_trigger(Trigger::Progress);
        Cache::watch(
            ListWatch::all(&self.client.clone().into()).labelled(label::MANAGED),
            move |object: K| Some((owner_of(object.meta())?, summarize(object)?)),
            move |_, (owner, _)| queue.enqueue_cluster(owner),
        )
    }

    /// Every Secret or ConfigMap. A change enqueues the clusters that name it.
    fn referenced<K: Resource<DynamicType = ()> + 'static>(
        &self,
        kind: SourceKind,
    ) -> ChangeWatcher {
        let queue = self.queue.clone();
        let on_gap = self.queue.clone();
        let on_edit = queue.with_trigger(Trigger::Edit);
        let touched = move |key: &Key| {
            if key.name == record::SECRET {
                enqueue_namespace_claimants(&queue, &key.namespace);
            }
            queue.enqueue_within(&key.namespace, |cluster| {
                // What is in force may then be an earlier spec, which names other objects.
                let succeeded = cluster.condition(RECONCILIATION_SUCCEEDED);
                succeeded.is_some_and(|reported| {
                    reported.status == ConditionStatus::False
                        && reported.reason != reason::RECONCILE_ERROR
                }) || cluster.id().kubeconfig_secrets().contains(&key.name)
            });
            on_edit.enqueue_within(&key.namespace, |cluster| {
                references(cluster).contains(&Reference { kind, name: key.name.clone() })
            });
        };
        ChangeWatcher::watch::<K>(self.client, touched, move || on_gap.enqueue_all())
    }
}

/// Enqueues the clusters whose control plane namespace has this name.
fn enqueue_namespace_claimants(queue: &QueueHandle<HostedCluster>, namespace: &str) {
    for home in namespace.match_indices('-').filter_map(|(dash, _)| namespace.get(..dash)) {
        queue.enqueue_within(home, |cluster| cluster.id().control_plane_namespace() == namespace);
    }
}
