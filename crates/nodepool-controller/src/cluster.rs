//! A cluster, and what belongs to it, as the reconcilers look them up.

use std::{collections::VecDeque, sync::Arc};

use hangar_blueprint::{
    accepted::Accepted,
    access::{self, Access},
    inputs::Contents,
    machine_config,
};
use hangar_controller_kit::guest::Guest;
use hangar_controller_kit::{Context, fingerprint};
use hangar_crds::{
    HostedCluster, NodePool,
    backup::{RESTORE_FROM, is_owned_elsewhere},
    common::Pause,
    conditions::{cluster::HIBERNATING, is_true},
    names::{ClusterId, annotation::HIBERNATE},
};
use hangar_validation::Network;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{Error, Shared, guest::GuestWatches};

/// A cluster whose API has been published.
pub(crate) struct PublishedCluster {
    pub(crate) cluster: Arc<HostedCluster>,
    pub(crate) network: Network,
    pub(crate) access: Arc<Access>,
}

/// The credentials that were last read, by the fingerprint of the cluster and its Secret's version.
/// A cluster's machines are mostly reconciled together, so a small cache is enough.
#[derive(Default)]
pub(crate) struct AccessCache(Mutex<VecDeque<(u64, Arc<Access>)>>);

impl AccessCache {
    const CAPACITY: usize = 48;

    fn get(&self, key: u64) -> Option<Arc<Access>> {
        self.0.lock().iter().find(|(known, _)| *known == key).map(|(_, access)| Arc::clone(access))
    }

    fn keep(&self, key: u64, access: &Arc<Access>) {
        let mut access_cache = self.0.lock();
        access_cache.retain(|(known, _)| *known != key);
        access_cache.truncate(Self::CAPACITY - 1);
        access_cache.push_front((key, Arc::clone(access)));
    }
}

impl PublishedCluster {
    /// Whether the cluster's condition of this type is true.
    pub(crate) fn is(&self, kind: &str) -> bool {
        self.cluster.status.as_ref().is_some_and(|status| is_true(&status.conditions, kind))
    }
}

/// `latest`, with the last accepted spec in place of its own.
fn in_force(latest: &HostedCluster, accepted: Option<&Accepted>) -> HostedCluster {
    let Some(accepted) = accepted else {
        // Nothing was handed over yet, so only the status can say that a hibernation was accepted.
        let mut cluster = latest.clone();
        if !latest.status.as_ref().is_some_and(|status| is_true(&status.conditions, HIBERNATING)) {
            cluster.annotations_mut().remove(HIBERNATE);
        }
        return cluster;
    };
    let mut cluster = accepted.in_place_of(latest);
    // These only make pools wait: for their control plane's upgrade, and for its restore.
    cluster.spec.release.clone_from(&latest.spec.release);
    cluster.spec.control_plane_release.clone_from(&latest.spec.control_plane_release);
    let restore = latest.annotations().get(RESTORE_FROM);
    cluster.annotations_mut().extend(restore.map(|text| (RESTORE_FROM.into(), text.clone())));
    cluster
}

/// Reads the ConfigMaps that a pool's `spec.config` names.
pub(crate) async fn read_pool_config(context: &Context, pool: &NodePool) -> kube::Result<Contents> {
    let references: Vec<_> = machine_config::references(pool).collect();
    context.read(&pool.cluster_id().namespace, references).await
}

impl Shared {
    /// The cluster with the spec to act on. Once it is being deleted that is its latest, since no
    /// spec is accepted any more and new credentials may be needed to finish.
    pub(crate) fn in_force(&self, latest: &HostedCluster) -> HostedCluster {
        let id = latest.id();
        let accepted = self.watches.accepted.get(&id.control_plane_namespace(), access::SECRET);
        let accepted = accepted
            .filter(|(owner, _)| **owner == id && latest.metadata.deletion_timestamp.is_none());
        in_force(latest, accepted.as_ref().map(|(_, accepted)| &**accepted))
    }

    /// The cluster with the spec that is in force, unless it is gone or going.
    pub(crate) fn cluster(&self, id: &ClusterId) -> Option<Arc<HostedCluster>> {
        let latest = self.watches.clusters.get(&id.namespace, &id.name)?;
        latest.metadata.deletion_timestamp.is_none().then(|| self.in_force(&latest).into())
    }

    pub(crate) fn is_hibernating(&self, id: &ClusterId) -> bool {
        self.cluster(id).is_some_and(|cluster| cluster.is_hibernating())
    }

    /// Whether another management cluster has taken it over. The read is uncached, because deleting
    /// such a cluster must leave its cloud resources alone.
    pub(crate) async fn is_owned_elsewhere(&self, id: &ClusterId) -> kube::Result<bool> {
        let clusters = self.context.api::<HostedCluster>(&id.namespace);
        let cluster = clusters.get_metadata_opt(&id.name).await?;
        Ok(cluster.is_some_and(|cluster| is_owned_elsewhere(&cluster.metadata)))
    }

    /// None if the cluster is gone, being deleted or owned elsewhere, or has no credentials yet.
    pub(crate) async fn published(
        &self,
        id: &ClusterId,
    ) -> Result<Option<PublishedCluster>, Error> {
        let cluster = self.cluster(id).filter(|cluster| !cluster.is_owned_elsewhere());
        let Some(cluster) = cluster else { return Ok(None) };
        let Ok(network) = Network::parse(&cluster.spec.networking) else { return Ok(None) };
        Ok(self.access(id).await?.map(|access| PublishedCluster { cluster, network, access }))
    }

    /// What hostedcluster-controller hands over in the cluster's access Secret, once that exists.
    pub(crate) async fn access(&self, id: &ClusterId) -> Result<Option<Arc<Access>>, Error> {
        let namespace = id.control_plane_namespace();
        let key = |version| fingerprint(&(id, version));
        // The Secret's creation enqueues everything that belongs to the cluster.
        let Some((_, version)) = self.watches.secrets.get(&namespace, access::SECRET) else {
            return Ok(None);
        };
        if let Some(access) = self.access_cache.get(key(version)) {
            return Ok(Some(access));
        }
        let secret = self.context.api::<Secret>(&namespace).get_opt(access::SECRET).await?;
        // Another cluster may hold the namespace that this one's name gives.
        let is_own = |secret: &Secret| ClusterId::owner_of(&secret.metadata).as_ref() == Some(id);
        let Some(secret) = secret.filter(is_own) else { return Ok(None) };
        let access = Arc::new(Access::from_secret(&secret)?);
        self.access_cache.keep(key(fingerprint(&secret.metadata.resource_version)), &access);
        Ok(Some(access))
    }

    /// A pool pauses with its cluster.
    pub(crate) fn pause(&self, pool: &NodePool, now: Timestamp) -> Option<Pause> {
        let own = pool.spec.paused_until.as_ref().and_then(|until| until.at(now));
        own.or_else(|| self.cluster(&pool.cluster_id())?.pause(now))
    }

    pub(crate) fn pools_of(&self, id: &ClusterId) -> Vec<Arc<NodePool>> {
        let pools = self.watches.pools.within(&id.namespace).into_iter().map(|(_, pool)| pool);
        pools.filter(|pool| pool.spec.cluster_name == id.name).collect()
    }

    pub(crate) fn connect(
        &self,
        published: &PublishedCluster,
    ) -> Result<Arc<Guest<GuestWatches>>, Error> {
        let id = published.cluster.id();
        let watch = |clients: &_| GuestWatches::start(clients, &id, &self.queues.machines);
        Ok(self.guests.connect(
            &id,
            &published.access.login(&id, published.network.api_port),
            watch,
        )?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cluster(annotations: Value, hibernating: &str) -> HostedCluster {
        let spec = json!({ "release": { "image": "a" }, "platform": { "type": "KubeVirt" } });
        let status = json!({ "conditions": [{ "type": HIBERNATING, "status": hibernating }] });
        let metadata = json!({ "annotations": annotations });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status }))
            .unwrap()
    }

    #[test]
    fn a_cluster_hibernates_and_wakes_only_once_that_is_accepted() {
        let [awake, asleep] = [json!({}), json!({ HIBERNATE: "true" })];
        for (asked, accepted, reported, expected) in [
            (&asleep, Some(&awake), "False", false),
            (&asleep, Some(&asleep), "False", true),
            (&awake, Some(&asleep), "True", true),
            (&asleep, None, "False", false),
            (&asleep, None, "True", true),
        ] {
            let accepted = accepted.map(|spec| Accepted::of(&cluster(spec.clone(), reported)));
            let in_force = in_force(&cluster(asked.clone(), reported), accepted.as_ref());
            assert_eq!(in_force.is_hibernating(), expected, "{asked} after {accepted:?}");
        }
    }
}
