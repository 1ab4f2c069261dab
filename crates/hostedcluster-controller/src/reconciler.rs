//! The reconcile of a HostedCluster. It owns the clients and caches, and lends each step those
//! that the step needs.

use std::{sync::Arc, time::Duration};

use hangar_blueprint::{
    record::Record,
    validated::{OperatorConfig, ValidatedCluster},
};
use hangar_controller_kit::{
    Action, Applier, Context, Key, Process, QueueHandle, Reconciler, TimedOut, add_finalizer,
};
use hangar_crds::{HostedCluster, names::ClusterId};
use jiff::Timestamp;

use crate::{
    Error,
    add_ons::sync_guest,
    apply::apply,
    backups::Storage,
    clean_up,
    etcd::{EtcdMonitors, EtcdTarget},
    guests::GuestConnections,
    maintenance,
    metrics::Metrics,
    network::check_destinations,
    observe::{Observed, Observer},
    plan::{Plan, plan},
    refusal::{Refusal, fall_back},
    restore::{RestoreJobs, rejoin, restore, stop_api_if_owned_elsewhere},
    rotation::rotate,
    status::{self, Applied, Operations, Outcome},
    teardown::{self, Teardown},
    updates::Live,
    validate::{Blocked, validate},
};

pub(crate) struct ClusterReconciler {
    context: Context,
    config: OperatorConfig,
    observer: Observer,
    /// Applies manifests to the management cluster.
    applier: Applier,
    guests: GuestConnections,
    storage: Storage,
    etcd: Arc<EtcdMonitors>,
    metrics: Metrics,
}

impl Reconciler for ClusterReconciler {
    type Object = HostedCluster;
    type Error = Error;
    /// Each reconcile holds a whole control plane's manifests in memory.
    const CONCURRENCY: usize = 12;

    fn is_urgent_at_startup(cluster: &HostedCluster) -> bool {
        cluster.status.as_ref().and_then(|s| s.observed_generation) != cluster.metadata.generation
    }

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let now = Timestamp::now();
        if cluster.metadata.deletion_timestamp.is_some() {
            return self.finalize(cluster, now).await;
        }
        let cluster = add_finalizer(&self.context.api(&cluster.id().namespace), cluster).await?;
        let outcome = self.converge(&cluster, now).await;
        let outcome = outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string()));
        let requeue_after = self.report(&cluster, &outcome, now).await?;
        match outcome.retry() {
            Some(cause) => Err(Error::Unfinished(cause)),
            None => Ok(Action::requeue(requeue_after)),
        }
    }

    async fn report_timeout(&self, cluster: &HostedCluster) -> Result<(), Error> {
        let now = Timestamp::now();
        if cluster.metadata.deletion_timestamp.is_some() {
            let status = teardown::deleting(cluster, &format!("deleting: {TimedOut}"), None, now);
            return Ok(status::publish(&self.context, cluster, &status).await?);
        }
        self.report(cluster, &Outcome::Failed(TimedOut.to_string()), now).await?;
        Ok(())
    }

    fn forget(&self, key: &Key) {
        let id = ClusterId::new(&key.namespace, &key.name);
        self.guests.disconnect(&id);
        self.etcd.stop(&id);
        self.metrics.forget(&id);
    }
}

impl ClusterReconciler {
    /// Starts the watches, and registers the clusters' metrics with `process`.
    pub(crate) fn new(
        process: &Process,
        config: OperatorConfig,
        storage: Storage,
        queue: QueueHandle<HostedCluster>,
        etcd: Arc<EtcdMonitors>,
    ) -> Self {
        let context = process.context();
        let observer =
            Observer::start(context.clone(), &queue, &config.publishing, Arc::clone(&etcd));
        let guests = GuestConnections::new(queue.clone(), &observer.watches);

        let applier =
            Applier::new(context.client.clone().into(), move |owner| queue.enqueue_cluster(owner));

        let metrics = Metrics::new(Arc::clone(&etcd));
        process.collect(metrics.clone());
        Self { context, config, observer, applier, guests, storage, etcd, metrics }
    }

    /// Waits until the caches have had their first lists.
    pub(crate) async fn synced(&self) {
        self.observer.synced().await;
    }

    /// Observes and validates, and then acts on the latest spec or else on the last accepted one.
    async fn converge(&self, cluster: &HostedCluster, now: Timestamp) -> Result<Outcome, Error> {
        let Self { config, observer, applier, .. } = self;
        if let Some(pause) = cluster.pause(now) {
            self.etcd.stop(&cluster.id());
            self.observe_certificates(&cluster.id()).await;
            stop_api_if_owned_elsewhere(observer, cluster).await?;
            return Ok(Outcome::Paused(pause));
        }
        let observed = observer.observe(applier, cluster).await?;
        self.sync_monitoring(cluster, &observed);

        let checked = async {
            check_destinations(&observer.network, validate(cluster, &observed, config)?).await
        };
        let (validated, observed, cause) = match Box::pin(checked).await {
            Ok(validated) => (validated, observed, None),
            Err(cause) => {
                let accepted = Box::pin(fall_back(observer, applier, config, cluster, &observed));
                let Some((validated, observed)) = accepted.await? else {
                    stop_api_if_owned_elsewhere(observer, cluster).await?;
                    return Ok(Outcome::Blocked(cause));
                };
                (validated, observed, Some(cause))
            }
        };
        let refusal = cause.map(|cause| Refusal { cause, in_force: validated.cluster.clone() });
        let outcome = self.act(validated, observed, now).await;
        Ok(outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string())).with_refusal(refusal))
    }

    /// The steps that follow validation.
    async fn act(
        &self,
        mut validated: ValidatedCluster,
        mut observed: Observed,
        now: Timestamp,
    ) -> Result<Outcome, Error> {
        let Self { context, observer, applier, guests, storage, .. } = self;
        validated.maintenance = maintenance::advance(&validated, &observed, now);

        let jobs =
            RestoreJobs { context, applier, watches: &observer.restores, egress: &storage.egress };
        let restoring = match restore(storage, &jobs, &validated, &observed, now).await? {
            Some(open) if open.is_blocking => {
                return Ok(Outcome::Blocked(Blocked::Restoring(open)));
            }
            other => other,
        };
        let plan = read_and_plan(context, applier, &validated, &mut observed, now).await?;
        apply(context, applier, &observer.network, &validated, &observed, &plan).await?;

        let guest = sync_guest(guests, &validated, &observed, &plan).await;
        let rotation = rotate(context, guests, &validated, &observed, &plan, &guest, now).await;
        let rejoining =
            Box::pin(rejoin(context, guests, &validated, &observed, &plan, &guest, now)).await?;
        let operations = Operations { restoring, rejoining, rotation };
        Ok(Outcome::Applied(Box::new(Applied::new(&validated, plan, guest, operations))))
    }

    async fn report(
        &self,
        cluster: &HostedCluster,
        outcome: &Outcome,
        now: Timestamp,
    ) -> kube::Result<Duration> {
        let workloads = self.observer.watches.workloads(&cluster.id());
        status::report(&self.context, &self.metrics, cluster, outcome, &workloads, now).await
    }

    /// Takes the next step in deleting a cluster.
    async fn finalize(&self, cluster: &HostedCluster, now: Timestamp) -> Result<Action, Error> {
        let Self { context, config, observer, applier, guests, .. } = self;
        let id = cluster.id();
        self.etcd.stop(&id);
        self.metrics.forget(&id);
        if cluster.is_cleaning_up() {
            // Nothing else is deleted until the status says that the clean-up is over.
            let condition = clean_up::clean_up(observer, guests, cluster, now).await;
            let message = format!("deleting: {}", clean_up::describe(&condition));
            let status = teardown::deleting(cluster, &message, Some(condition), now);
            status::publish(context, cluster, &status).await?;
            return Ok(Action::requeue(clean_up::POLL_INTERVAL));
        }
        guests.disconnect(&id);
        Teardown { context, applier, publishing: &config.publishing }.run(cluster, now).await
    }

    /// Updates the certificate metrics and the etcd monitor. This comes before validation, since
    /// both must go on while the spec cannot be applied.
    fn sync_monitoring(&self, cluster: &HostedCluster, observed: &Observed) {
        let record = observed.record();
        if let Some(record) = record {
            self.metrics.observe_record(cluster.id(), record);
        }
        let target = |record: &Record| {
            EtcdTarget::new(&record.in_force(cluster), record, &observed.workloads)
        };
        match record.and_then(target) {
            Some(target) => self.etcd.start(target),
            None => self.etcd.stop(&cluster.id()),
        }
    }

    /// A paused cluster renews nothing, so it is the likeliest to need the alerts on expiry.
    async fn observe_certificates(&self, id: &ClusterId) {
        if self.observer.has_own_namespace(id)
            && let Ok(Some(stored)) = self.observer.record(id).await
        {
            self.metrics.observe_record(id.clone(), &stored.record);
        }
    }
}

/// Plans. If the plan asks to see workloads that the caches hold only in part, this reads them into
/// `observed` and plans again.
async fn read_and_plan(
    context: &Context,
    applier: &Applier,
    validated: &ValidatedCluster,
    observed: &mut Observed,
    now: Timestamp,
) -> Result<Plan, Error> {
    let first = plan(validated, observed, now)?;
    if first.updates.unread.is_empty() {
        return Ok(first);
    }
    for &component in &first.updates.unread {
        let live = Box::pin(Live::read(context, applier, &validated.id, component)).await?;
        observed.live.insert(component, live);
    }
    Ok(plan(validated, observed, now)?)
}
