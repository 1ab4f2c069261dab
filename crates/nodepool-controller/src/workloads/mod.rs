//! What a cluster's workloads need from its cloud: load balancers, and a storage driver's settings.
//!
//! Each part has a condition on the HostedCluster for as long as it has anything there, so that a
//! part which is no longer asked for is undone, and a cluster that never asked is not even called.

mod balancers;
mod requests;
mod storage;

use std::sync::{Arc, OnceLock};

use hangar_controller_kit::guest::{Guest, Guests};
use hangar_controller_kit::{
    Action, Applier, Cache, ConditionUpdate, Conditions, Key, Reconciler, TimedOut, write_status,
};
use hangar_crds::{
    HostedCluster,
    conditions::{
        cluster::{KUBE_API_SERVER_AVAILABLE, LOAD_BALANCERS_READY, STORAGE_DRIVER_CONFIGURED},
        reason,
    },
    names::ClusterId,
};
use jiff::Timestamp;
use serde_json::json;

use self::requests::Request;
use crate::{Error, Shared, cluster::PublishedCluster};

const PARTS: [&str; 2] = [LOAD_BALANCERS_READY, STORAGE_DRIVER_CONFIGURED];

pub(crate) struct WorkloadReconciler {
    shared: Arc<Shared>,
    guests: Guests<Watches>,
}

/// Each starts when it is first used.
struct Watches {
    services: OnceLock<Cache<Arc<Request>>>,
    applier: Applier,
}

/// The result of one part. Without a condition, it has nothing in the cluster or its cloud.
#[derive(Default)]
struct PartStatus {
    update: Option<ConditionUpdate>,
    next: Option<Action>,
}

impl Reconciler for WorkloadReconciler {
    type Object = HostedCluster;
    type Error = Error;

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let key = Key::of(cluster);
        let now = Timestamp::now();
        let Some(published) =
            self.published(&ClusterId::new(&key.namespace, &key.name), now).await?
        else {
            self.forget(&key);
            return Ok(Action::await_change());
        };
        let cluster = &*published.cluster;
        let guest = self.connect(&published)?;
        let (balancers, storage) = futures::join!(
            self.sync_balancers(cluster, &guest),
            self.configure_storage(cluster, &guest)
        );

        let failed = |error: &Error| ConditionUpdate::new(false, reason::RECONCILE_ERROR, error);
        let updates = [&balancers, &storage].map(|part| {
            part.as_ref().map_or_else(|error| Some(failed(error)), |p| p.update.clone())
        });
        self.report(cluster, updates, now).await?;
        match storage.and(balancers) {
            Ok(part) => Ok(part.next.unwrap_or(Action::await_change())),
            Err(error) => error.retry(),
        }
    }

    async fn report_timeout(&self, cluster: &HostedCluster) -> Result<(), Error> {
        let Some(cluster) = self.shared.cluster(&cluster.id()) else { return Ok(()) };
        let parts = [self.has_balancers(&cluster), has_storage(&cluster)];
        let updates = parts.map(|has_part| has_part.then(|| TimedOut.condition()));
        Ok(self.report(&cluster, updates, Timestamp::now()).await?)
    }

    fn forget(&self, key: &Key) {
        self.guests.disconnect(&ClusterId::new(&key.namespace, &key.name));
    }
}

impl WorkloadReconciler {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { guests: Guests::beside(&shared.guests), shared }
    }

    /// The cluster, if there is anything to do for it now.
    async fn published(
        &self,
        id: &ClusterId,
        now: Timestamp,
    ) -> Result<Option<PublishedCluster>, Error> {
        let is_due = self.shared.cluster(id).is_some_and(|cluster| {
            let is_paused = cluster.spec.paused_until.iter().any(|until| until.at(now).is_some());
            !is_paused && (self.has_balancers(&cluster) || has_storage(&cluster))
        });
        let published = if is_due { self.shared.published(id).await? } else { None };
        Ok(published.filter(|published| published.is(KUBE_API_SERVER_AVAILABLE)))
    }

    fn has_balancers(&self, cluster: &HostedCluster) -> bool {
        let may_have = self.limit(cluster) > 0 || cluster.spec.platform.passes_ingress_through();
        may_have && !self.shared.pools_of(&cluster.id()).is_empty()
            || cluster.condition(LOAD_BALANCERS_READY).is_some()
    }

    fn limit(&self, cluster: &HostedCluster) -> usize {
        let platform = &cluster.spec.platform;
        self.shared
            .provider(platform.kind)
            .map_or(0, |provider| provider.load_balancer_limit(platform))
    }

    fn connect(&self, published: &PublishedCluster) -> Result<Arc<Guest<Watches>>, Error> {
        let id = published.cluster.id();
        let queue = self.shared.queues.workloads.clone();
        let cluster_id = id.clone();
        Ok(self.guests.connect(
            &id,
            &published.access.login(&id, published.network.api_port),
            |clients| Watches {
                services: OnceLock::new(),
                applier: Applier::new(clients.clone(), move |_| queue.enqueue_cluster(&cluster_id)),
            },
        )?)
    }

    /// The other conditions are other reconcilers', and stay as they are.
    async fn report(
        &self,
        cluster: &HostedCluster,
        updates: [Option<ConditionUpdate>; 2],
        now: Timestamp,
    ) -> kube::Result<()> {
        let old = cluster.status.as_ref().map(|status| &*status.conditions).unwrap_or_default();
        let mut conditions = Conditions::new(old, cluster.metadata.generation, now);
        for other in old.iter().filter(|condition| !PARTS.contains(&&*condition.kind)) {
            conditions.keep(&other.kind);
        }
        for (kind, update) in PARTS.into_iter().zip(updates) {
            if let Some(update) = update {
                conditions.set(kind, update);
            }
        }
        let [old, new] = [old, &conditions.finish()].map(|list| json!({ "conditions": list }));
        let api = self.shared.context.api(&cluster.id().namespace);
        write_status(&api, cluster, Some(&old), &new).await.map(drop)
    }
}

fn has_storage(cluster: &HostedCluster) -> bool {
    cluster.spec.storage_driver.is_some() || cluster.condition(STORAGE_DRIVER_CONFIGURED).is_some()
}
