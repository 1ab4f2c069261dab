//! A real API server with the chart, and simulated pods, guests and clouds around it.

use std::net::SocketAddr;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hangar_crds::{HostedCluster, Machine, NodePool, names::ClusterId};
use hangar_stand_ins::fleet::Fleet;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Namespace, PersistentVolumeClaim, Secret, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, Resource,
    api::{
        ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
    },
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    Environment, Management, Object, Role,
    manifests::{hosted_cluster, merged, namespace, node_pool, object, secret, services},
};

/// The roles of `hangar` that a fleet of hosted clusters needs.
pub const CONTROLLERS: [&str; 2] = ["hostedcluster-controller", "nodepool-controller"];
/// How many calls are made at once, which is as many as the two controllers make.
pub const AT_ONCE: usize = 64;
/// They share a namespace, and the credentials of their cloud.
const CLUSTERS_PER_TENANT: usize = 20;

/// A management API server, and the simulated fleet around it.
pub struct Site {
    /// Those that it has room for. Each may have one pool, of the same name.
    pub clusters: Vec<ClusterId>,
    /// The simulated pods, guests and infrastructure cluster.
    pub fleet: Fleet,
    /// An admin's client of the management API server.
    pub api: AdminClient,
    /// The runtime that the simulation runs on.
    pub runtime: Runtime,
    /// The real API server, with the chart installed.
    pub management: Management,
}

/// An admin's calls, without the cost of starting kubectl.
pub struct AdminClient(pub Client);

/// The API resource of the type `K`, for calls with dynamic objects.
pub fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// Every kind that a cluster has objects of, pods and Events aside.
pub fn kinds() -> [ApiResource; 12] {
    [
        kind::<Namespace>(),
        kind::<HostedCluster>(),
        kind::<NodePool>(),
        kind::<Machine>(),
        kind::<Secret>(),
        kind::<ConfigMap>(),
        kind::<Service>(),
        kind::<NetworkPolicy>(),
        kind::<PodDisruptionBudget>(),
        kind::<PersistentVolumeClaim>(),
        kind::<StatefulSet>(),
        kind::<Deployment>(),
    ]
}

/// Does `work` for each item, [`AT_ONCE`].
pub async fn for_each<T>(
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    stream::iter(items).map(|item| work(item)).buffer_unordered(AT_ONCE).try_collect().await
}

impl Site {
    /// Starts the API server, and a fleet with room for this many `clusters`.
    pub fn start(clusters: usize) -> Result<Self> {
        // An error means that another test came first.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let (management, runtime) = (Management::with_chart()?, Runtime::new()?);
        let id = |n| ClusterId::new(format!("tenant-{}", n / CLUSTERS_PER_TENANT), format!("c{n}"));
        let clusters = Vec::from_iter((0..clusters).map(id));
        let planes = Vec::from_iter(clusters.iter().map(ClusterId::control_plane_namespace));
        let (api, fleet) = runtime.block_on(async {
            let api = AdminClient::to(&management).await?;
            let fleet = Fleet::start(api.0.clone(), &planes).await?;
            // NetworkPolicies name the management API's addresses.
            let endpoints = json!({
                "addressType": "IPv4",
                "endpoints": [{ "addresses": ["10.200.0.1"] }],
                "ports": [{ "port": 6443 }],
            });
            let slice = object("discovery.k8s.io/v1", "EndpointSlice", "kubernetes", endpoints);
            api.create("default", slice).await?;
            for ClusterId { namespace: tenant, .. } in clusters.iter().step_by(CLUSTERS_PER_TENANT)
            {
                let login = json!({ "kubeconfig": fleet.infrastructure.kubeconfig(tenant) });
                api.create("", namespace(tenant)).await?;
                api.create(tenant, secret("infra", login)).await?;
            }
            anyhow::Ok((api, fleet))
        })?;
        Ok(Self { clusters, fleet, api, runtime, management })
    }

    /// One of [`CONTROLLERS`].
    pub fn start_controller(&self, role: &str, proxy: Option<SocketAddr>) -> Result<Role> {
        let exempt = ["--exempt-network=127.0.0.1/32".into()];
        let environment = Environment { etc: Some(self.fleet.etc()), proxy, front: None };
        Role::start_in(&self.management, role, &exempt, environment)
    }

    /// Makes the cluster and its pool, whose VMs are on the infrastructure cluster.
    pub async fn create(&self, id: &ClusterId, release: &str, machines: usize) -> Result<()> {
        let credentials = json!({
            "infraKubeConfigSecret": { "name": "infra", "key": "kubeconfig" },
            "infraNamespace": id.control_plane_namespace(),
        });
        let published = json!({ "type": "NodePort", "nodePort": { "address": "127.0.0.1" } });
        let cluster = json!({
            "release": { "image": release },
            "platform": { "kubevirt": { "credentials": credentials } },
        });
        let cluster = merged(cluster, services(published, Value::Null));
        let pool = json!({ "release": { "image": release }, "replicas": machines });
        self.api.create(&id.namespace, hosted_cluster(&id.name, cluster)).await?;
        self.api.create(&id.namespace, node_pool(&id.name, &id.name, pool)).await
    }
}

/// Whether a pool has exactly the machines that it asks for, all Ready and up to date.
pub fn is_full(pool: &Object) -> bool {
    pool.is("Ready")
        && !["UpdatingVersion", "UpdatingConfig"].iter().any(|kind| pool.is(kind))
        && pool.at("/status/replicas") == pool.at("/spec/replicas")
}

impl AdminClient {
    /// Connects to `management` as its admin.
    pub async fn to(management: &Management) -> Result<Self> {
        Ok(Self(management.admin.client_config().await?.try_into()?))
    }

    /// An empty namespace stands for all, or none.
    pub fn of(&self, kind: &ApiResource, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.0.clone(), kind),
            _ => Api::namespaced_with(self.0.clone(), namespace, kind),
        }
    }

    /// Creates the object in `manifest`, of whatever kind.
    pub async fn create(&self, namespace: &str, manifest: Value) -> Result<()> {
        let object: DynamicObject = serde_json::from_value(manifest)?;
        let kind = GroupVersionKind::try_from(object.types.clone().unwrap_or_default())?;
        let api = self.of(&ApiResource::from_gvk(&kind), namespace);
        Ok(api.create(&PostParams::default(), &object).await.map(drop)?)
    }

    /// Merges `spec` into that of the object with the namespace and name in `at`.
    pub async fn edit(&self, kind: &ApiResource, at: &ClusterId, spec: Value) -> Result<()> {
        let (api, patch) = (self.of(kind, &at.namespace), Patch::Merge(json!({ "spec": spec })));
        Ok(api.patch(&at.name, &PatchParams::default(), &patch).await.map(drop)?)
    }

    /// What `keep` makes of each object of the kind.
    pub async fn list<T>(
        &self,
        kind: &ApiResource,
        keep: impl Fn(Object) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (api, mut params, mut kept) =
            (self.of(kind, ""), ListParams::default().limit(500), vec![]);
        loop {
            let page = api.list(&params).await?;
            kept.extend(page.items.iter().filter_map(|object| keep(Object(json!(object)))));
            params.continue_token = page.metadata.continue_.filter(|next| !next.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }
}
