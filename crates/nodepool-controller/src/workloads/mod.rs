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
use crate::{Error, Shared, cluster::Target};

const PARTS: [&str; 2] = [LOAD_BALANCERS_READY, STORAGE_DRIVER_CONFIGURED];

pub(crate) struct Workloads {
    shared: Arc<Shared>,
    guests: Guests<Watches>,
}

/// Each starts when it is first used.
struct Watches {
    services: OnceLock<Cache<Arc<Request>>>,
    managed: Applier,
}

/// How one part stands. Without a verdict, it has nothing in the cluster or its cloud.
#[derive(Default)]
struct Standing {
    verdict: Option<ConditionUpdate>,
    next: Option<Action>,
}

impl Reconciler for Workloads {
    type Object = HostedCluster;
    type Error = Error;

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let (key, now) = (Key::of(cluster), Timestamp::now());
        let Some(target) = self.target(&ClusterId::new(&key.namespace, &key.name), now).await?
        else {
            self.forget(&key);
            return Ok(Action::await_change());
        };
        let (cluster, guest) = (&*target.cluster, self.connect(&target)?);
        let (balancers, storage) =
            futures::join!(self.balance(cluster, &guest), self.configure_storage(cluster, &guest));

        let failed = |error: &Error| ConditionUpdate::new(false, reason::RECONCILE_ERROR, error);
        let verdicts = [&balancers, &storage].map(|part| {
            part.as_ref().map_or_else(|error| Some(failed(error)), |p| p.verdict.clone())
        });
        self.report(cluster, verdicts, now).await?;
        match storage.and(balancers) {
            Ok(standing) => Ok(standing.next.unwrap_or(Action::await_change())),
            Err(error) => error.retry(),
        }
    }

    async fn report_timeout(&self, cluster: &HostedCluster) -> Result<(), Error> {
        let Some(cluster) = self.shared.cluster(&cluster.id()) else { return Ok(()) };
        let parts = [self.has_balancers(&cluster), has_storage(&cluster)];
        let verdicts = parts.map(|has_part| has_part.then(|| TimedOut.verdict()));
        Ok(self.report(&cluster, verdicts, Timestamp::now()).await?)
    }

    fn forget(&self, key: &Key) {
        self.guests.disconnect(&ClusterId::new(&key.namespace, &key.name));
    }
}

impl Workloads {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { guests: Guests::beside(&shared.guests), shared }
    }

    /// The cluster, if there is anything to do for it now.
    async fn target(&self, id: &ClusterId, now: Timestamp) -> Result<Option<Target>, Error> {
        let is_due = self.shared.cluster(id).is_some_and(|cluster| {
            let is_paused = cluster.spec.paused_until.iter().any(|until| until.at(now).is_some());
            !is_paused && (self.has_balancers(&cluster) || has_storage(&cluster))
        });
        let target = if is_due { self.shared.target(id).await? } else { None };
        Ok(target.filter(|target| target.is(KUBE_API_SERVER_AVAILABLE)))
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

    fn connect(&self, target: &Target) -> Result<Arc<Guest<Watches>>, Error> {
        let id = target.cluster.id();
        let (waker, woken) = (self.shared.queues.workloads.clone(), id.clone());
        Ok(self.guests.connect(
            &id,
            &target.access.login(&id, target.network.api_port),
            |server| Watches {
                services: OnceLock::new(),
                managed: Applier::new(server.clone(), move |_| waker.enqueue_cluster(&woken)),
            },
        )?)
    }

    /// The other conditions are other reconcilers', and stay as they are.
    async fn report(
        &self,
        cluster: &HostedCluster,
        verdicts: [Option<ConditionUpdate>; 2],
        now: Timestamp,
    ) -> kube::Result<()> {
        let old = cluster.status.as_ref().map(|status| &*status.conditions).unwrap_or_default();
        let mut conditions = Conditions::new(old, cluster.metadata.generation, now);
        for other in old.iter().filter(|condition| !PARTS.contains(&&*condition.kind)) {
            conditions.keep(&other.kind);
        }
        for (kind, verdict) in PARTS.into_iter().zip(verdicts) {
            verdict.map(|verdict| conditions.set(kind, verdict));
        }
        let [old, new] = [old, &conditions.finish()].map(|list| json!({ "conditions": list }));
        let api = self.shared.context.api(&cluster.id().namespace);
        write_status(&api, cluster, Some(&old), &new).await.map(drop)
    }
}

fn has_storage(cluster: &HostedCluster) -> bool {
    cluster.spec.storage_driver.is_some() || cluster.condition(STORAGE_DRIVER_CONFIGURED).is_some()
}
