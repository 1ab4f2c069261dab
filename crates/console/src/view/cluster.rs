//! A cluster's state in one line, as lists show it.

use std::collections::BTreeMap;

use hangar_crds::{
    HostedCluster, NodePool,
    conditions::{
        RECONCILIATION_ACTIVE, UPDATE_PENDING,
        cluster::{AVAILABLE, DEGRADED, HIBERNATING, PROGRESSING},
    },
    platform::PlatformType,
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::view::{Cause, Conditions, NOT_OBSERVED, PoolView, State, first_cause};

/// The state of a HostedCluster together with its pools.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The HostedCluster's namespace.
    pub namespace: String,
    /// The HostedCluster's name.
    pub name: String,
    /// The worst of the control plane's and the pools'.
    pub state: State,
    /// Why it is not Ready. The cause to act on comes first.
    pub causes: Vec<Cause>,
    /// The state of the control plane alone.
    pub control_plane: State,
    /// Which changes to the control plane wait for a restart. They do not keep it from being Ready.
    pub update_pending: Option<String>,
    /// Where its workers run.
    pub platform: PlatformType,
    /// The release that its spec asks for.
    pub release: String,
    /// The version that runs. None until the first rollout has completed.
    pub version: Option<String>,
    /// The API server's URL. None until it is published.
    pub endpoint: Option<String>,
    /// Ready nodes, over all pools.
    pub ready_nodes: i64,
    /// The nodes that all pools together should have.
    pub desired_nodes: i64,
    /// The HostedCluster's creation timestamp.
    pub created: Option<Timestamp>,
}

impl Summary {
    /// One for each cluster, with those of `pools` that are its own.
    pub fn of_each<'a>(
        clusters: impl IntoIterator<Item = &'a HostedCluster>,
        pools: impl IntoIterator<Item = &'a NodePool>,
    ) -> Vec<Self> {
        let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
        for pool in pools {
            by_cluster.entry(pool.cluster_id()).or_default().push(pool);
        }
        let summary = |cluster: &HostedCluster| {
            let own = by_cluster.get(&cluster.id()).into_iter().flatten();
            let own = own.map(|pool| PoolView::of(pool, None).in_cluster(cluster));
            Self::of(cluster, &own.collect::<Vec<_>>())
        };
        clusters.into_iter().map(summary).collect()
    }

    /// The summary of one cluster, given its own pools.
    pub fn of(cluster: &HostedCluster, pools: &[PoolView]) -> Self {
        let own = cause(cluster);
        let control_plane = own.as_ref().map_or(State::Ready, |cause| cause.state);
        // Pools wait for their control plane, so its cause comes first among equal states.
        let of_pools = pools.iter().filter_map(|pool| pool.cause.clone());
        let mut causes: Vec<_> = own.into_iter().chain(of_pools).collect();
        let effect_on_cluster = |cause: &Cause| match cause.state {
            State::Deleting if control_plane != State::Deleting => State::Progressing,
            state => state,
        };
        causes.sort_by_key(|cause| std::cmp::Reverse(effect_on_cluster(cause)));
        let status = cluster.status.as_ref();
        Self {
            namespace: cluster.namespace().unwrap_or_default(),
            name: cluster.name_any(),
            state: causes.first().map_or(State::Ready, effect_on_cluster),
            control_plane,
            causes,
            update_pending: Conditions::of_cluster(cluster)
                .message_if(UPDATE_PENDING, true)
                .map(String::from),
            platform: cluster.spec.platform.kind,
            release: cluster.spec.release.image.clone(),
            version: cluster.completed_version().map(String::from),
            endpoint: status.and_then(|s| s.control_plane_endpoint.as_ref()).map(|e| e.url()),
            ready_nodes: pools.iter().map(|pool| i64::from(pool.ready)).sum(),
            desired_nodes: pools.iter().map(|pool| i64::from(pool.desired)).sum(),
            created: cluster.creation_timestamp().map(|time| time.0),
        }
    }
}

fn cause(cluster: &HostedCluster) -> Option<Cause> {
    let conditions = Conditions::of_cluster(cluster);
    let unavailable = conditions.message_if(AVAILABLE, false);
    let stopping = conditions.message_if(HIBERNATING, false).filter(|message| !message.is_empty());
    let is_deleted = cluster.metadata.deletion_timestamp.is_some();
    first_cause(
        format!("HostedCluster {}", cluster.name_any()),
        [
            (State::Deleting, is_deleted.then(|| unavailable.unwrap_or("deleting"))),
            (State::Paused, conditions.message_if(RECONCILIATION_ACTIVE, false)),
            (State::Failing, conditions.validation_error()),
            (State::Hibernating, conditions.message_if(HIBERNATING, true)),
            (State::Failing, conditions.message_if(DEGRADED, true)),
            (State::Progressing, stopping),
            (State::Progressing, unavailable),
            (State::Progressing, conditions.message_if(PROGRESSING, true)),
            (
                State::Progressing,
                conditions.message_if(AVAILABLE, true).is_none().then_some(NOT_OBSERVED),
            ),
        ],
    )
}
