//! The watches on the management cluster, which all pools share.

use std::sync::Arc;

use hangar_blueprint::{
    accepted::Accepted,
    accepted_pool,
    access::{self, Access},
};
use hangar_controller_kit::{
    Cache, ChangeWatcher, Interner, Key, ListWatch, QueueHandle, Reconciler, Reflected, Trigger,
    fingerprint, owner_of,
};
use hangar_crds::{
    HostedCluster, Machine, NodePool, Release,
    hosted_cluster::HostedClusterStatus,
    machine::USER_DATA_PREFIX,
    names::{CLOUD_ACCOUNT, ClusterId, label},
    release::ReleaseSpec,
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, PartialObjectMeta},
};

use crate::{machine::MachineReconciler, sizes::stored_size};

/// A handle on the queue of each reconciler.
#[derive(Clone)]
pub(crate) struct Queues {
    pub(crate) pools: QueueHandle<NodePool>,
    pub(crate) machines: QueueHandle<Machine>,
    pub(crate) autoscalers: QueueHandle<HostedCluster>,
    pub(crate) budgets: QueueHandle<HostedCluster>,
    pub(crate) credentials: QueueHandle<HostedCluster>,
    pub(crate) pollers: QueueHandle<PartialObjectMeta<Secret>>,
    pub(crate) workloads: QueueHandle<HostedCluster>,
}

impl Queues {
    pub(crate) fn with_trigger(&self, trigger: Trigger) -> Self {
        Self {
            pools: self.pools.with_trigger(trigger),
            machines: self.machines.with_trigger(trigger),
            autoscalers: self.autoscalers.with_trigger(trigger),
            budgets: self.budgets.with_trigger(trigger),
            credentials: self.credentials.with_trigger(trigger),
            pollers: self.pollers.with_trigger(trigger),
            workloads: self.workloads.with_trigger(trigger),
        }
    }

    /// Enqueues the cluster's pools and machines.
    pub(crate) fn enqueue_workers(&self, cluster: &ClusterId) {
        self.pools
            .enqueue_within(&cluster.namespace, |pool| pool.spec.cluster_name == cluster.name);
        self.enqueue_machines(cluster, |_| true);
    }

    /// Settled machines get low priority, so that an outage of many clusters does not delay a new
    /// one.
    fn enqueue_machines(&self, cluster: &ClusterId, is_affected: impl Fn(&Machine) -> bool) {
        let namespace = cluster.control_plane_namespace();
        self.machines.enqueue_within(&namespace, |m| {
            is_affected(m) && MachineReconciler::is_urgent_at_startup(m)
        });
        self.machines.enqueue_low_priority_within(&namespace, is_affected);
    }

    pub(crate) fn enqueue_poller(&self, cluster: &ClusterId) {
        self.pollers.enqueue(&cluster.control_plane_namespace(), CLOUD_ACCOUNT);
    }

    /// Enqueues every reconciler that calls the cluster's cloud with the stored account.
    pub(crate) fn enqueue_account_users(&self, cluster: &ClusterId) {
        self.workloads.enqueue_cluster(cluster);
        self.enqueue_poller(cluster);
        self.enqueue_workers(cluster);
    }

    fn enqueue_all(&self, cluster: &ClusterId) {
        self.autoscalers.enqueue_cluster(cluster);
        self.credentials.enqueue_cluster(cluster);
        self.enqueue_account_users(cluster);
    }

    fn on_cluster(&self, old: Option<&HostedCluster>, new: Option<&HostedCluster>) {
        let Some(id) = new.or(old).map(HostedCluster::id) else { return };
        self.budgets.enqueue_cluster(&id);
        match Trigger::between(old.map(Resource::meta), new.map(Resource::meta)) {
            Trigger::Edit => self.with_trigger(Trigger::Edit).enqueue_all(&id),
            _ if old.map(HostedCluster::holds_machines)
                != new.map(HostedCluster::holds_machines) =>
            {
                self.enqueue_all(&id);
            }
            // Only condition messages changed, which no reconciler reads. But the workload
            // reconciler's own status write may have conflicted with this one.
            _ if old.map(without_messages) == new.map(without_messages) => {
                self.workloads.with_trigger(Trigger::Status).enqueue_cluster(&id);
            }
            _ => self.enqueue_all(&id),
        }
    }

    fn on_pool(&self, pool: &NodePool) {
        let cluster = pool.cluster_id();
        let name = pool.name_any();
        self.autoscalers.enqueue_cluster(&cluster);
        self.workloads.enqueue_cluster(&cluster);
        // An instance may be waiting for this pool to adopt it.
        self.enqueue_poller(&cluster);
        self.enqueue_machines(&cluster, |machine| machine.spec.pool == name);
    }

    fn on_stored_pool(&self, key: &Key, old: Option<&NodePool>, new: Option<&NodePool>) {
        let mut trigger = Trigger::between(old.map(Resource::meta), new.map(Resource::meta));
        if let Some(pool) = new
            && old.and_then(stored_size) != stored_size(pool)
        {
            // A new size is more than a report, and must not be held back like one.
            trigger = trigger.max(Trigger::Change);
            self.autoscalers.enqueue_cluster(&pool.cluster_id());
        }
        self.pools.with_trigger(trigger).enqueue(&key.namespace, &key.name);
    }

    fn on_machine(&self, key: &Key, old: Option<&Machine>, new: Option<&Machine>) {
        let Some(machine @ Machine { spec, .. }) = new.or(old) else { return };
        let deletion = |it: Option<&Machine>| it.map(|it| it.metadata.deletion_timestamp.clone());
        let trigger = Trigger::between(old.map(Resource::meta), new.map(Resource::meta));
        // Its spec is Hangar's own, and a launch that keeps failing may keep writing to it.
        let trigger =
            if deletion(old) == deletion(new) { trigger.min(Trigger::Change) } else { trigger };
        self.machines.with_trigger(trigger).enqueue(&key.namespace, &key.name);
        match machine.metadata.deletion_timestamp {
            Some(_) => self.pools.enqueue(&spec.cluster.namespace, &spec.pool),
            None => self.pools.enqueue_low_priority(&spec.cluster.namespace, &spec.pool),
        }
        self.autoscalers.enqueue_cluster(&spec.cluster);
        self.enqueue_poller(&spec.cluster);
        if old.is_none() || new.is_none() {
            self.budgets.enqueue_cluster(&spec.cluster);
        }
    }

    fn on_secret(&self, Key { namespace, name }: &Key) {
        self.credentials
            .enqueue_within(namespace, |c| c.spec.platform.credentials_secret() == Some(name));
        self.workloads.enqueue_within(namespace, |cluster| {
            cluster.spec.storage_driver.iter().any(|driver| driver.credentials_secret.name == *name)
        });
    }

    fn on_config_map(&self, Key { namespace, name }: &Key) {
        self.credentials
            .enqueue_within(namespace, |c| c.spec.platform.trust_bundle() == Some(name));
        self.pools
            .enqueue_within(namespace, |pool| pool.spec.config.iter().any(|c| c.name == *name));
    }

    /// After a gap in a watch, any Secret or ConfigMap may have changed.
    fn on_gap(&self) {
        self.credentials.enqueue_all();
        self.workloads.enqueue_all();
        self.pools.enqueue_all();
    }
}

pub(crate) struct Watches {
    /// As they were last edited, which may have been refused. See [`crate::Shared::in_force`].
    pub(crate) clusters: Cache<Arc<HostedCluster>>,
    /// Each cluster's last accepted spec, from the Secret that hostedcluster-controller hands over.
    pub(crate) accepted: Cache<(Arc<ClusterId>, Arc<Accepted>)>,
    /// With the spec that is in force, and without their status, which no machine depends on.
    pub(crate) pools: Cache<Arc<NodePool>>,
    /// As they are stored, with the status that holds their size.
    pub(crate) stored_pools: Cache<Arc<NodePool>>,
    pub(crate) machines: Cache<Arc<Machine>>,
    pub(crate) releases: Cache<Arc<ReleaseSpec>>,
    /// The owner, and the fingerprint of the version, of each Secret that this controller works from.
    pub(crate) secrets: Cache<(Arc<ClusterId>, u64)>,
    /// Tenants' Secrets and ConfigMaps, of which nothing is kept.
    inputs: [ChangeWatcher; 2],
}

impl Watches {
    /// Starts every watch. It also fills the three stores that queues run over.
    pub(crate) fn start(
        client: &Client,
        queues: &Queues,
        clusters: &Reflected<HostedCluster>,
        pools: &Reflected<NodePool>,
        machines: &Reflected<Machine>,
    ) -> Self {
        let [on_cluster, on_stored_pool, on_machine, on_own_secret, on_secrets, on_config_maps] =
            std::array::from_fn(|_| queues.clone());
        let [on_accepted, on_pool, on_release, on_secret, on_config_map] =
            std::array::from_fn(|_| queues.with_trigger(Trigger::Edit));
        let templates = Interner::default();
        let with_shared_template = move |machine: &mut Machine| {
            let template = &mut machine.spec.template;
            *template = templates.share(&(&template.revision, &template.image), template);
            // The labels only repeat the spec, for others to select by.
            machine.metadata.labels = None;
        };
        Self {
            inputs: [
                ChangeWatcher::watch::<Secret>(
                    client,
                    move |key| on_secret.on_secret(key),
                    move || on_secrets.on_gap(),
                ),
                ChangeWatcher::watch::<ConfigMap>(
                    client,
                    move |key| on_config_map.on_config_map(key),
                    move || on_config_maps.on_gap(),
                ),
            ],
            clusters: clusters.fill(
                Api::all(client.clone()),
                |_| {},
                move |_, old, new| {
                    on_cluster.on_cluster(old, new);
                },
            ),
            accepted: Cache::watch(
                ListWatch::all(&client.clone().into())
                    .labelled(label::MANAGED)
                    .named(access::SECRET),
                accepted,
                move |_, (owner, _)| on_accepted.enqueue_all(owner),
            ),
            pools: Cache::watch(Api::all(client.clone()), without_status, move |_, pool| {
                on_pool.on_pool(pool);
            }),
            stored_pools: pools.fill(
                Api::all(client.clone()),
                |_| {},
                move |key, old, new| on_stored_pool.on_stored_pool(key, old, new),
            ),
            machines: machines.fill(
                Api::all(client.clone()),
                with_shared_template,
                move |key, old, new| on_machine.on_machine(key, old, new),
            ),
            releases: Cache::watch(
                Api::all(client.clone()),
                |release: Release| Some(Arc::new(release.spec)),
                move |_, _| on_release.pools.enqueue_all(),
            ),
            secrets: Cache::watch(
                ListWatch::all(&client.clone().into()).labelled(label::MANAGED),
                secret_version,
                move |key, (owner, _)| {
                    if !key.name.starts_with(USER_DATA_PREFIX) {
                        on_own_secret.enqueue_all(owner);
                    }
                },
            ),
        }
    }

    pub(crate) async fn synced(&self) {
        futures::join!(
            self.clusters.synced(),
            self.accepted.synced(),
            self.pools.synced(),
            self.stored_pools.synced(),
            self.machines.synced(),
            self.releases.synced(),
            self.secrets.synced(),
            futures::future::join_all(self.inputs.iter().map(ChangeWatcher::synced)),
        );
    }
}

fn accepted(secret: Secret) -> Option<(Arc<ClusterId>, Arc<Accepted>)> {
    Some((owner_of(&secret.metadata)?, Access::from_secret(&secret).ok()?.accepted?.into()))
}

fn secret_version(secret: PartialObjectMeta<Secret>) -> Option<(Arc<ClusterId>, u64)> {
    let name = secret.metadata.name.as_deref()?;
    let is_used =
        [access::SECRET, CLOUD_ACCOUNT].contains(&name) || name.starts_with(USER_DATA_PREFIX);
    let owner = owner_of(&secret.metadata).filter(|_| is_used)?;
    Some((owner, fingerprint(&secret.metadata.resource_version)))
}

fn without_messages(cluster: &HostedCluster) -> Option<HostedClusterStatus> {
    let mut status = cluster.status.clone()?;
    status.conditions.iter_mut().for_each(|condition| condition.message.clear());
    Some(status)
}

fn without_status(pool: NodePool) -> Option<Arc<NodePool>> {
    let pool = accepted_pool::in_force(pool);
    let metadata = ObjectMeta {
        name: pool.metadata.name,
        namespace: pool.metadata.namespace,
        uid: pool.metadata.uid,
        annotations: pool.metadata.annotations,
        ..Default::default()
    };
    Cache::whole(NodePool { metadata, spec: pool.spec, status: None })
}
