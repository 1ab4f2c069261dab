//! The watches on the management cluster, which all pools share.

use std::sync::Arc;

use hangar_blueprint::{
    accepted_pool,
    access::{self, Access},
    record::Accepted,
};
use hangar_controller_kit::{
    Cache, Cause, Interner, Key, Reconciler, Source, Store, Tap, Waker, fingerprint, owner_of,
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

use crate::machine::Machines;

#[derive(Clone)]
pub(crate) struct Wakers {
    pub(crate) pools: Waker<NodePool>,
    pub(crate) machines: Waker<Machine>,
    pub(crate) autoscalers: Waker<HostedCluster>,
    pub(crate) budgets: Waker<HostedCluster>,
    pub(crate) keepers: Waker<HostedCluster>,
    pub(crate) stewards: Waker<PartialObjectMeta<Secret>>,
    pub(crate) workloads: Waker<HostedCluster>,
}

impl Wakers {
    pub(crate) fn because(&self, cause: Cause) -> Self {
        Self {
            pools: self.pools.because(cause),
            machines: self.machines.because(cause),
            autoscalers: self.autoscalers.because(cause),
            budgets: self.budgets.because(cause),
            keepers: self.keepers.because(cause),
            stewards: self.stewards.because(cause),
            workloads: self.workloads.because(cause),
        }
    }

    /// Its pools and machines.
    pub(crate) fn workers_of(&self, cluster: &ClusterId) {
        self.pools.wake_within(&cluster.namespace, |pool| pool.spec.cluster_name == cluster.name);
        self.machines_of(cluster, |_| true);
    }

    /// A hundred clusters that go down together must not put all their machines before a new one.
    fn machines_of(&self, cluster: &ClusterId, is_affected: impl Fn(&Machine) -> bool) {
        let namespace = cluster.control_plane_namespace();
        self.machines.wake_within(&namespace, |m| is_affected(m) && Machines::is_awaited(m));
        self.machines.remind_within(&namespace, is_affected);
    }

    pub(crate) fn steward_of(&self, cluster: &ClusterId) {
        self.stewards.wake(&cluster.control_plane_namespace(), CLOUD_ACCOUNT);
    }

    /// Whatever calls its cloud with the stored account.
    pub(crate) fn account_users_of(&self, cluster: &ClusterId) {
        self.workloads.wake_cluster(cluster);
        self.steward_of(cluster);
        self.workers_of(cluster);
    }

    fn all_of(&self, cluster: &ClusterId) {
        self.autoscalers.wake_cluster(cluster);
        self.keepers.wake_cluster(cluster);
        self.account_users_of(cluster);
    }

    fn on_cluster(&self, old: Option<&HostedCluster>, new: Option<&HostedCluster>) {
        let Some(id) = new.or(old).map(HostedCluster::id) else { return };
        self.budgets.wake_cluster(&id);
        match Cause::between(old.map(Resource::meta), new.map(Resource::meta)) {
            Cause::Edit => self.because(Cause::Edit).all_of(&id),
            _ if old.map(HostedCluster::holds_machines)
                != new.map(HostedCluster::holds_machines) =>
            {
                self.all_of(&id);
            }
            // Nothing else reads a message. Whoever writes one may have lost a write to this one.
            _ if old.map(without_messages) == new.map(without_messages) => {
                self.workloads.because(Cause::Status).wake_cluster(&id);
            }
            _ => self.all_of(&id),
        }
    }

    fn on_pool(&self, pool: &NodePool) {
        let (cluster, name) = (pool.cluster_id(), pool.name_any());
        self.autoscalers.wake_cluster(&cluster);
        self.workloads.wake_cluster(&cluster);
        // An instance may be waiting for this pool to adopt it.
        self.steward_of(&cluster);
        self.machines_of(&cluster, |machine| machine.spec.pool == name);
    }

    fn on_machine(&self, key: &Key, old: Option<&Machine>, new: Option<&Machine>) {
        let Some(machine @ Machine { spec, .. }) = new.or(old) else { return };
        let deletion = |it: Option<&Machine>| it.map(|it| it.metadata.deletion_timestamp.clone());
        let cause = Cause::between(old.map(Resource::meta), new.map(Resource::meta));
        // Its spec is Hangar's own, and a launch that keeps failing may keep writing to it.
        let cause = if deletion(old) == deletion(new) { cause.min(Cause::Change) } else { cause };
        self.machines.because(cause).wake(&key.namespace, &key.name);
        match machine.metadata.deletion_timestamp {
            Some(_) => self.pools.wake(&spec.cluster.namespace, &spec.pool),
            None => self.pools.remind(&spec.cluster.namespace, &spec.pool),
        }
        self.autoscalers.wake_cluster(&spec.cluster);
        self.steward_of(&spec.cluster);
        if old.is_none() || new.is_none() {
            self.budgets.wake_cluster(&spec.cluster);
        }
    }

    fn on_secret(&self, Key { namespace, name }: &Key) {
        self.keepers.wake_within(namespace, |c| c.spec.platform.credentials_secret() == Some(name));
        self.workloads.wake_within(namespace, |cluster| {
            cluster.spec.storage_driver.iter().any(|driver| driver.credentials_secret.name == *name)
        });
    }

    fn on_config_map(&self, Key { namespace, name }: &Key) {
        self.keepers.wake_within(namespace, |c| c.spec.platform.trust_bundle() == Some(name));
        self.pools.wake_within(namespace, |pool| pool.spec.config.iter().any(|c| c.name == *name));
    }

    /// Any Secret or ConfigMap may have changed.
    fn on_gap(&self) {
        self.keepers.wake_all();
        self.workloads.wake_all();
        self.pools.wake_all();
    }
}

pub(crate) struct Watches {
    /// As they were last edited, which may have been refused. See [`crate::Shared::in_force`].
    pub(crate) clusters: Cache<Arc<HostedCluster>>,
    /// Each cluster's last accepted spec, from the Secret that hostedcluster-controller hands over.
    pub(crate) accepted: Cache<(Arc<ClusterId>, Arc<Accepted>)>,
    /// With the spec that is in force, and without their status, which no machine depends on.
    pub(crate) pools: Cache<Arc<NodePool>>,
    pub(crate) machines: Cache<Arc<Machine>>,
    pub(crate) releases: Cache<Arc<ReleaseSpec>>,
    /// The owner, and the fingerprint of the version, of each Secret that this controller works from.
    pub(crate) secrets: Cache<(Arc<ClusterId>, u64)>,
    /// Tenants' Secrets and ConfigMaps, of which nothing is kept.
    inputs: [Tap; 2],
}

impl Watches {
    /// It fills the two stores, which queues share.
    pub(crate) fn start(
        client: &Client,
        wakers: &Wakers,
        clusters: &Store<Arc<HostedCluster>>,
        machines: &Store<Arc<Machine>>,
    ) -> Self {
        let [on_cluster, on_machine, on_own_secret, on_secrets, on_config_maps] =
            std::array::from_fn(|_| wakers.clone());
        let [on_accepted, on_pool, on_release, on_secret, on_config_map] =
            std::array::from_fn(|_| wakers.because(Cause::Edit));
        let templates = Interner::default();
        let with_shared_template = move |mut machine: Machine| {
            let template = &mut machine.spec.template;
            *template = templates.share(&(&template.revision, &template.image), template);
            // They repeat the spec, for others to select by.
            machine.metadata.labels = None;
            Cache::whole(machine)
        };
        Self {
            inputs: [
                Tap::watch::<Secret>(
                    client,
                    move |key| on_secret.on_secret(key),
                    move || on_secrets.on_gap(),
                ),
                Tap::watch::<ConfigMap>(
                    client,
                    move |key| on_config_map.on_config_map(key),
                    move || on_config_maps.on_gap(),
                ),
            ],
            clusters: clusters.fill_comparing(
                Api::all(client.clone()),
                Cache::whole,
                move |_, old, new| {
                    on_cluster.on_cluster(old.map(Arc::as_ref), new.map(Arc::as_ref));
                },
            ),
            accepted: Cache::watch(
                Source::all(&client.clone().into()).labelled(label::MANAGED).named(access::SECRET),
                accepted,
                move |_, (owner, _)| on_accepted.all_of(owner),
            ),
            pools: Cache::watch(Api::all(client.clone()), without_status, move |_, pool| {
                on_pool.on_pool(pool);
            }),
            machines: machines.fill_comparing(
                Api::all(client.clone()),
                with_shared_template,
                move |key, old, new| {
                    on_machine.on_machine(key, old.map(Arc::as_ref), new.map(Arc::as_ref))
                },
            ),
            releases: Cache::watch(
                Api::all(client.clone()),
                |release: Release| Some(Arc::new(release.spec)),
                move |_, _| on_release.pools.wake_all(),
            ),
            secrets: Cache::watch(
                Source::all(&client.clone().into()).labelled(label::MANAGED),
                stamp,
                move |key, (owner, _)| {
                    if !key.name.starts_with(USER_DATA_PREFIX) {
                        on_own_secret.all_of(owner);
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
            self.machines.synced(),
            self.releases.synced(),
            self.secrets.synced(),
            futures::future::join_all(self.inputs.iter().map(Tap::synced)),
        );
    }
}

fn accepted(secret: Secret) -> Option<(Arc<ClusterId>, Arc<Accepted>)> {
    Some((owner_of(&secret.metadata)?, Access::from_secret(&secret).ok()?.accepted?.into()))
}

fn stamp(secret: PartialObjectMeta<Secret>) -> Option<(Arc<ClusterId>, u64)> {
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
