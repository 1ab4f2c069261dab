//! Runs a control plane for each HostedCluster.
//!
//! ```text
//! observe → validate → restore → plan → apply → add-ons → rotate → report
//! ```
//!
//! If the latest spec does not validate, the later steps run on the last one that did.

mod add_ons;
mod apply;
mod backups;
mod clean_up;
mod custom_manifests;
mod etcd;
mod health;
mod history;
mod images;
mod maintenance;
mod metrics;
mod namespace;
mod network;
mod observe;
mod plan;
mod refusal;
mod restore;
mod rotation;
#[cfg(test)]
mod samples;
mod status;
mod teardown;
mod updates;
mod validate;
mod watches;
mod workloads;

use std::sync::Arc;

use hangar_blueprint::{
    control_plane::{OperatorConfig, ValidatedCluster},
    record::Record,
};
use hangar_controller_kit::guest::Guests;
use hangar_controller_kit::{
    Action, Applier, ApplyError, Context, Key, Process, Queue, QueueHandle, Reconciler, TimedOut,
    add_finalizer, explain,
};
use hangar_crds::{HostedCluster, hosting_crds, names::ClusterId};
use jiff::Timestamp;

use crate::{
    backups::Storage, etcd::EtcdTarget, metrics::Metrics, network::NetworkWatches,
    observe::Observed, refusal::Refusal, restore::RestoreWatches, status::Outcome,
    validate::Blocked, watches::Watches,
};
pub use crate::{images::ImageOptions, network::NetworkOptions};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}", explain(.0))]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Apply(#[from] ApplyError),
    #[error(transparent)]
    Backup(#[from] hangar_backup::Error),
    #[error(transparent)]
    Blueprint(#[from] hangar_blueprint::Error),
    #[error(transparent)]
    Guest(#[from] hangar_controller_kit::guest::Error),
    #[error("another cluster holds a hostname that this one needs, by the ConfigMap {0}")]
    Claimed(String),
    #[error("{0}")]
    Unfinished(String),
}

/// Runs until shutdown.
pub async fn run(
    process: &Process,
    images: ImageOptions,
    network: NetworkOptions,
) -> Result<(), hangar_controller_kit::Error> {
    let context = process.context();
    let groups = context.client.list_api_groups().await?.groups;
    let serves = |name| groups.iter().any(|group| group.name == name);
    let operator_config = OperatorConfig {
        agent_image: images.agent_image,
        registry_image: images.registry_image,
        control_plane_mirrors: images.control_plane_mirrors,
        assigns_user_ids: serves("security.openshift.io"),
        publishing: network
            .publishing(context.client.default_namespace(), serves("route.openshift.io")),
        isolation: network.isolation(),
    };

    let controller = async {
        let (clusters, queue) = Queue::new();
        let storage = Storage { context: context.clone(), egress: network.egress };
        let backups = backups::run(process, storage.clone(), queue.clone());
        let controller = Controller::new(context.clone(), operator_config, storage, queue);
        process.collect(controller.metrics.clone());
        let synced =
            futures::future::join(controller.watches.synced(), controller.network.synced());
        if context.shutdown.run_until_cancelled(synced).await.is_some() {
            futures::join!(clusters.run("hostedcluster", controller, context.clone()), backups);
        }
    };
    process.run_controller(hosting_crds(), controller).await
}

struct Controller {
    context: Context,
    operator_config: OperatorConfig,
    queue: QueueHandle<HostedCluster>,
    watches: Watches,
    network: NetworkWatches,
    restores: RestoreWatches,
    storage: Storage,
    managed: Applier,
    guests: Guests<Applier>,
    metrics: Metrics,
}

impl Controller {
    fn new(
        context: Context,
        operator_config: OperatorConfig,
        storage: Storage,
        queue: QueueHandle<HostedCluster>,
    ) -> Self {
        let watches = Watches::start(&context.client, &queue);
        let network = NetworkWatches::start(&context.client, &queue, &operator_config.publishing);
        let restores = RestoreWatches::start(&context.client, &queue);
        let enqueue = queue.clone();
        let managed = Applier::new(context.client.clone().into(), move |owner| {
            enqueue.enqueue_cluster(owner)
        });
        let metrics = Metrics::new(Arc::clone(&watches.etcd));
        let guests = Guests::default();
        Self {
            context,
            operator_config,
            queue,
            watches,
            network,
            restores,
            storage,
            managed,
            guests,
            metrics,
        }
    }

    async fn converge(&self, cluster: &HostedCluster, now: Timestamp) -> Result<Outcome, Error> {
        if let Some(pause) = cluster.pause(now) {
            self.watches.etcd.stop(&cluster.id());
            self.observe_certificates(&cluster.id()).await;
            self.stop_api_if_owned_elsewhere(cluster).await?;
            return Ok(Outcome::Paused(pause));
        }
        let observed = self.observe(cluster).await?;
        self.sync_etcd_monitor(cluster, &observed);
        let checked = async {
            self.check_destinations(validate::validate(cluster, &observed, &self.operator_config)?)
                .await
        };
        let (validated, observed, cause) = match Box::pin(checked).await {
            Ok(validated) => (validated, observed, None),
            Err(cause) => match Box::pin(self.fall_back(cluster, &observed)).await? {
                Some((validated, observed)) => (validated, observed, Some(cause)),
                None => {
                    return self
                        .stop_api_if_owned_elsewhere(cluster)
                        .await
                        .map(|()| Outcome::Blocked(cause));
                }
            },
        };
        let refusal = cause.map(|cause| Refusal { cause, in_force: validated.cluster.clone() });
        let outcome = self.act(validated, observed, now).await;
        Ok(outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string())).with_refusal(refusal))
    }

    async fn act(
        &self,
        validated: ValidatedCluster,
        mut observed: Observed,
        now: Timestamp,
    ) -> Result<Outcome, Error> {
        let validated = ValidatedCluster {
            maintenance: maintenance::advance(&validated, &observed, now),
            ..validated
        };
        let restoring = match self.restore(&validated, &observed, now).await? {
            Some(open) if open.is_blocking => {
                return Ok(Outcome::Blocked(Blocked::Restoring(open)));
            }
            other => other,
        };
        let mut plan = plan::plan(&validated, &observed, now)?;
        if !plan.updates.unread.is_empty() {
            for &component in &plan.updates.unread {
                let live = Box::pin(self.live(&validated.id, component)).await?;
                observed.live.insert(component, live);
            }
            plan = plan::plan(&validated, &observed, now)?;
        }
        self.apply(&validated, &observed, &plan).await?;
        let guest = self.sync_guest(&validated, &observed, &plan).await;
        let rotation = self.rotate(&validated, &observed, &plan, &guest, now).await;
        let rejoining = Box::pin(self.rejoin(&validated, &observed, &plan, &guest, now)).await?;
        let applied = status::Applied::new(&validated, plan, guest).with(rotation);
        let applied = applied.beside(restoring, rejoining);
        Ok(Outcome::Applied(Box::new(applied)))
    }

    /// These go on while the spec cannot be applied.
    fn sync_etcd_monitor(&self, cluster: &HostedCluster, observed: &Observed) {
        let record = observed.record();
        if let Some(record) = record {
            self.metrics.observe_record(cluster.id(), record);
        }
        let target = |record: &Record| {
            EtcdTarget::new(&record.in_force(cluster), record, &observed.workloads)
        };
        match record.and_then(target) {
            Some(target) => self.watches.etcd.start(target, &self.context, &self.queue),
            None => self.watches.etcd.stop(&cluster.id()),
        }
    }

    /// A paused cluster is the likeliest to let its certificates expire.
    async fn observe_certificates(&self, id: &ClusterId) {
        let namespace = self.watches.namespaces.get("", &id.control_plane_namespace());
        if namespace.is_some_and(|namespace| namespace.is_for(id))
            && let Ok(Some(stored)) = self.record(id).await
        {
            self.metrics.observe_record(id.clone(), &stored.record);
        }
    }
}

impl Reconciler for Controller {
    type Object = HostedCluster;
    type Error = Error;
    /// Each holds a whole control plane's manifests.
    const CONCURRENCY: usize = 12;

    fn is_awaited(cluster: &HostedCluster) -> bool {
        cluster.status.as_ref().and_then(|s| s.observed_generation) != cluster.metadata.generation
    }

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let now = Timestamp::now();
        if cluster.metadata.deletion_timestamp.is_some() {
            self.watches.etcd.stop(&cluster.id());
            self.metrics.forget(&cluster.id());
            return self.tear_down(cluster, now).await;
        }
        let cluster = add_finalizer(&self.context.api(&cluster.id().namespace), cluster).await?;
        let outcome = self.converge(&cluster, now).await;
        let outcome = outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string()));
        self.report(&cluster, &outcome, now).await
    }

    async fn report_timeout(&self, cluster: &HostedCluster) -> Result<(), Error> {
        let now = Timestamp::now();
        if cluster.metadata.deletion_timestamp.is_some() {
            let status = teardown::deleting(cluster, &format!("deleting: {TimedOut}"), None, now);
            return Ok(self.publish(cluster, &status).await?);
        }
        self.describe(cluster, &Outcome::Failed(TimedOut.to_string()), now).await?;
        Ok(())
    }

    fn forget(&self, key: &Key) {
        let id = ClusterId::new(&key.namespace, &key.name);
        self.guests.disconnect(&id);
        self.watches.etcd.stop(&id);
        self.metrics.forget(&id);
    }
}
