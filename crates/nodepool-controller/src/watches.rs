//! The watches on the management cluster, which all pools share.

use std::sync::Arc;

use hangar_blueprint::access;
use hangar_controller_kit::{Cache, Waker};
use hangar_crds::{
    HostedCluster, Machine, NodePool, Release,
    names::{ClusterId, label},
    release::ReleaseSpec,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, PartialObjectMeta},
    runtime::watcher::Config,
};

pub(crate) struct Watches {
    pub(crate) clusters: Cache<Arc<HostedCluster>>,
    /// Without their status, which no machine depends on.
    pub(crate) pools: Cache<Arc<NodePool>>,
    pub(crate) machines: Cache<Arc<Machine>>,
    pub(crate) releases: Cache<Arc<ReleaseSpec>>,
    /// The owner and version of each Secret that Hangar made.
    pub(crate) secrets: Cache<(ClusterId, Option<String>)>,
}

impl Watches {
    pub(crate) fn start(
        client: &Client,
        pools: &Waker<NodePool>,
        machines: &Waker<Machine>,
    ) -> Self {
        let wake_all_of = {
            let (pools, machines) = (pools.clone(), machines.clone());
            move |cluster: &ClusterId| {
                pools.wake_where(|pool| pool.cluster_id() == *cluster);
                machines.wake_where(|machine| machine.spec.cluster == *cluster);
            }
        };
        let (on_access, on_release, on_machine, on_pool) =
            (wake_all_of.clone(), pools.clone(), pools.clone(), machines.clone());
        Self {
            clusters: Cache::watch_tolerantly(
                Api::all(client.clone()),
                Cache::whole,
                move |_, cluster: &Arc<HostedCluster>| {
                    wake_all_of(&cluster.id());
                },
            ),
            pools: Cache::watch_tolerantly(
                Api::all(client.clone()),
                without_status,
                move |key, _| {
                    on_pool.wake_where(|m| {
                        (&m.spec.cluster.namespace, &m.spec.pool) == (&key.namespace, &key.name)
                    });
                },
            ),
            machines: Cache::watch_tolerantly(
                Api::all(client.clone()),
                Cache::whole,
                move |_, machine: &Arc<Machine>| {
                    on_machine.wake(&machine.spec.cluster.namespace, &machine.spec.pool);
                },
            ),
            releases: Cache::watch_tolerantly(
                Api::all(client.clone()),
                |release: Release| Some(Arc::new(release.spec)),
                move |_, _| on_release.wake_where(|_| true),
            ),
            secrets: Cache::watch(
                Api::<PartialObjectMeta<Secret>>::all(client.clone()),
                Config::default().labels(label::MANAGED),
                |secret| Some((ClusterId::owner_of(&secret.metadata)?, secret.resource_version())),
                move |key, (owner, _)| {
                    if key.name == access::SECRET {
                        on_access(owner);
                    }
                },
            ),
        }
    }

    pub(crate) async fn synced(&self) {
        futures::join!(
            self.clusters.synced(),
            self.pools.synced(),
            self.machines.synced(),
            self.releases.synced(),
            self.secrets.synced(),
        );
    }
}

fn without_status(pool: NodePool) -> Option<Arc<NodePool>> {
    let metadata = ObjectMeta {
        name: pool.metadata.name,
        namespace: pool.metadata.namespace,
        ..Default::default()
    };
    Some(Arc::new(NodePool { metadata, spec: pool.spec, status: None }))
}
