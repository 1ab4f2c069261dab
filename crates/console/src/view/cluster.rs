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

use crate::view::{Cause, Conditions, PoolView, State, UNSEEN, first_cause};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    /// The worst of the control plane's and the pools'.
    pub state: State,
    /// The one to act on comes first.
    pub causes: Vec<Cause>,
    pub control_plane: State,
    /// What of the control plane waits for a restart. It is Ready all the same.
    pub update_pending: Option<String>,
    pub platform: PlatformType,
    pub release: String,
    /// The one that runs.
    pub version: Option<String>,
    pub endpoint: Option<String>,
    pub ready_nodes: i64,
    pub desired_nodes: i64,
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
            let own = own.map(|pool| PoolView::of(pool, None).within(cluster));
            Self::of(cluster, &Vec::from_iter(own))
        };
        clusters.into_iter().map(summary).collect()
    }

    pub fn of(cluster: &HostedCluster, pools: &[PoolView]) -> Self {
        let own = cause(cluster);
        let control_plane = own.as_ref().map_or(State::Ready, |cause| cause.state);
        // Pools wait for their control plane, so among equals its cause leads.
        let mut causes =
            Vec::from_iter(own.into_iter().chain(pools.iter().filter_map(|p| p.cause.clone())));
        let as_part = |cause: &Cause| match cause.state {
            State::Deleting if control_plane != State::Deleting => State::Progressing,
            state => state,
        };
        causes.sort_by_key(|cause| std::cmp::Reverse(as_part(cause)));
        let status = cluster.status.as_ref();
        Self {
            namespace: cluster.namespace().unwrap_or_default(),
            name: cluster.name_any(),
            state: causes.first().map_or(State::Ready, as_part),
            control_plane,
            causes,
            update_pending: Conditions::of_cluster(cluster)
                .saying(UPDATE_PENDING, true)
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
    let unavailable = conditions.saying(AVAILABLE, false);
    let stopping = conditions.saying(HIBERNATING, false).filter(|words| !words.is_empty());
    let is_deleted = cluster.metadata.deletion_timestamp.is_some();
    first_cause(
        format!("HostedCluster {}", cluster.name_any()),
        [
            (State::Deleting, is_deleted.then(|| unavailable.unwrap_or("deleting"))),
            (State::Paused, conditions.saying(RECONCILIATION_ACTIVE, false)),
            (State::Failing, conditions.invalidity()),
            (State::Hibernating, conditions.saying(HIBERNATING, true)),
            (State::Failing, conditions.saying(DEGRADED, true)),
            (State::Progressing, stopping),
            (State::Progressing, unavailable),
            (State::Progressing, conditions.saying(PROGRESSING, true)),
            (State::Progressing, conditions.saying(AVAILABLE, true).is_none().then_some(UNSEEN)),
        ],
    )
}
