//! Reads what a machine's reconcile decides on. Nothing here writes.

use std::sync::Arc;

use hangar_controller_kit::{
    Store,
    guest::{self, Guest, listed},
};
use hangar_crds::{Machine, NodePool, conditions::cluster::KUBE_API_SERVER_AVAILABLE};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use tokio::time::timeout;

use super::{
    FIRST_LIST_TIMEOUT,
    join::{BootData, boot_secrets},
    node::is_predecessor,
    plan::{BootSecret, ClusterState, DeletionState, JoinStage, JoinState},
};
use crate::{
    Error, Shared,
    account::CloudSession,
    cluster::PublishedCluster,
    guest::{GuestWatches, NodeState},
};

/// The surroundings of a machine that is not being deleted.
pub(super) struct Observed {
    pub(super) published: PublishedCluster,
    pub(super) guest: Arc<Guest<GuestWatches>>,
    pub(super) account: Arc<CloudSession>,
    pub(super) node: Option<Arc<NodeState>>,
    pub(super) pool: Option<Arc<NodePool>>,
    /// Whether its pool is paused, by itself or with its cluster.
    pub(super) is_paused: bool,
    pub(super) join: JoinState,
    /// Present if the Secret in `join` is readable.
    pub(super) boot_data: Option<BootData>,
    pub(super) now: Timestamp,
}

/// An [`Observed`], or why there is none yet.
pub(super) enum Observation {
    Complete(Box<Observed>),
    ApiUnavailable,
    NodesNotListed,
}

/// For a machine that has joined, all of this comes from caches.
pub(super) async fn observe(
    shared: &Shared,
    machine: &Machine,
    now: Timestamp,
) -> Result<Observation, Error> {
    let id = &machine.spec.cluster;
    let is_usable = |it: &PublishedCluster| {
        it.access.mark == machine.spec.mark && it.is(KUBE_API_SERVER_AVAILABLE)
    };
    let Some(published) = shared.published(id).await?.filter(is_usable) else {
        return Ok(Observation::ApiUnavailable);
    };
    let guest = shared.connect(&published)?;
    let account = shared.account(id).await?;
    if !is_listed("Nodes", &guest.nodes).await? {
        return Ok(Observation::NodesNotListed);
    }
    if !machine.spec.registered {
        // A refused list would keep it from joining, so that is reported. A late one enqueues it.
        is_listed("certificate requests", &guest.requests).await?;
    }
    let is_rejoining = published.cluster.is_rejoining();
    let node = guest.nodes.get("", &machine.node_name());
    let node = node.filter(|node| !(is_rejoining && is_predecessor(node, machine)));

    let secret_name = machine.user_data_secret();
    let has_boot_data =
        shared.watches.secrets.get(&id.control_plane_namespace(), &secret_name).is_some();
    let stage = JoinStage::of(machine, node.is_some(), has_boot_data);
    let secret = if stage.needs_boot_data(machine) {
        boot_secrets(&shared.context, machine).get_opt(&secret_name).await?
    } else {
        None
    };
    let (boot_secret, boot_data) = match secret.map(BootData::from_secret) {
        None => (BootSecret::Absent, None),
        Some(None) => (BootSecret::Unreadable, None),
        Some(data) => (BootSecret::Readable, data),
    };
    let pool = pool_of(shared, machine);
    let is_paused = pool.as_ref().is_some_and(|pool| shared.pause(pool, now).is_some());
    let join = JoinState { stage, boot_secret, has_pool: pool.is_some() };
    let observed =
        Observed { published, guest, account, node, pool, is_paused, join, boot_data, now };
    Ok(Observation::Complete(Box::new(observed)))
}

/// The surroundings of a machine that is being deleted.
pub(super) struct ObservedDeletion {
    pub(super) state: DeletionState,
    /// Present if the cluster is [`ClusterState::Running`].
    pub(super) guest: Option<Arc<Guest<GuestWatches>>>,
}

pub(super) async fn observe_deletion(
    shared: &Shared,
    machine: &Machine,
    now: Timestamp,
) -> Result<ObservedDeletion, Error> {
    let id = &machine.spec.cluster;
    let latest = || shared.watches.clusters.get(&id.namespace, &id.name);
    let (cluster, guest) = if shared.is_owned_elsewhere(id).await? {
        (ClusterState::OwnedElsewhere, None)
    } else if latest().is_some_and(|cluster| cluster.is_cleaning_up()) {
        (ClusterState::CleaningUp, None)
    } else if let Some(guest) = surviving_guest(shared, machine).await? {
        (ClusterState::Running, Some(guest))
    } else {
        (ClusterState::Gone, None)
    };
    let state = DeletionState {
        cluster,
        is_hibernating: shared.is_hibernating(id),
        pool: pool_of(shared, machine),
        now,
    };
    Ok(ObservedDeletion { state, guest })
}

/// The connection to the machine's cluster, unless that is gone or being deleted too.
async fn surviving_guest(
    shared: &Shared,
    machine: &Machine,
) -> Result<Option<Arc<Guest<GuestWatches>>>, Error> {
    let id = &machine.spec.cluster;
    let Some(published) = shared.published(id).await? else {
        let namespaces = Api::<Namespace>::all(shared.context.client.clone());
        let namespace = namespaces.get_metadata(&id.control_plane_namespace()).await?;
        let is_going =
            shared.cluster(id).is_none() || namespace.metadata.deletion_timestamp.is_some();
        return if is_going { Ok(None) } else { Err(Error::NoAccess) };
    };
    // Another mark means another cluster, made since under the same name.
    (published.access.mark == machine.spec.mark).then(|| shared.connect(&published)).transpose()
}

fn pool_of(shared: &Shared, machine: &Machine) -> Option<Arc<NodePool>> {
    shared.watches.pools.get(&machine.spec.cluster.namespace, &machine.spec.pool)
}

/// Whether the cache is filled within [`FIRST_LIST_TIMEOUT`].
async fn is_listed<V>(kind: &'static str, cache: &Store<V>) -> Result<bool, guest::Error> {
    Ok(timeout(FIRST_LIST_TIMEOUT, listed(kind, cache)).await.ok().transpose()?.is_some())
}
