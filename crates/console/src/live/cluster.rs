//! One cluster's page.

use std::cmp::Reverse;

use hangar_crds::{HostedCluster, Machine, NodePool, names::ClusterId};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::Event,
};
use kube::{Resource, ResourceExt, runtime::watcher::Config};
use serde::Serialize;
use serde_json::json;

use super::{
    backups::{Backup, Backups},
    cache::{Cache, CacheFactory, Kind, Unavailable},
    feed::{Page, Rows},
};
use crate::view::Detail;

const MAX_EVENTS: usize = 30;

pub(super) struct Cluster {
    id: ClusterId,
    cluster: Cache<HostedCluster>,
    pools: Cache<NodePool>,
    machines: Cache<Machine>,
    deployments: Cache<Deployment>,
    stateful_sets: Cache<StatefulSet>,
    backups: Cache<Backup>,
    cluster_events: Cache<Event>,
    control_plane_events: Cache<Event>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    detail: Detail,
    control_plane_namespace: String,
    backups: Backups,
    /// None if the user may read none.
    events: Option<Vec<EventView>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EventView {
    time: Option<Timestamp>,
    is_warning: bool,
    object: String,
    reason: Option<String>,
    message: Option<String>,
}

impl Cluster {
    pub(super) fn new(caches: &CacheFactory, id: ClusterId) -> Self {
        let namespace = Some(id.namespace.as_str());
        let control_plane = id.control_plane_namespace();
        let control_plane = Some(control_plane.as_str());
        let any = Config::default;
        let labelled = || Config::default().labels(&id.selector());
        let of_own_kinds = format!("involvedObject.apiVersion={}", NodePool::api_version(&()));
        Self {
            cluster: caches.cache(namespace, any().fields(&format!("metadata.name={}", id.name))),
            pools: caches.cache(namespace, any()),
            machines: caches.cache(control_plane, labelled()),
            deployments: caches.cache(control_plane, labelled()),
            stateful_sets: caches.cache(control_plane, labelled()),
            backups: caches.cache(namespace, any()),
            cluster_events: caches.cache(namespace, any().fields(&of_own_kinds)),
            control_plane_events: caches.cache(control_plane, any()),
            id: id.clone(),
        }
    }

    /// Those about the cluster and its pools, and all in the control plane's namespace.
    fn events(&self, pools: &[NodePool]) -> Result<Option<Vec<EventView>>, Unavailable> {
        let of_cluster = optional(&self.cluster_events)?;
        let of_control_plane = optional(&self.control_plane_events)?;
        let is_own = |event: &&Event| {
            let name = event.involved_object.name.as_deref().unwrap_or_default();
            match event.involved_object.kind.as_deref() {
                Some("HostedCluster") => name == self.id.name,
                Some("NodePool") => pools.iter().any(|pool| pool.name_any() == name),
                _ => false,
            }
        };
        let all =
            of_cluster.iter().flatten().filter(is_own).chain(of_control_plane.iter().flatten());
        let mut all: Vec<_> = all.map(EventView::of).collect();
        all.sort_by_key(|event| Reverse(event.time));
        all.truncate(MAX_EVENTS);
        Ok((of_cluster.is_some() || of_control_plane.is_some()).then_some(all))
    }
}

impl Page for Cluster {
    /// One row, or none if there is no such cluster.
    fn rows(&self) -> Result<Rows, Unavailable> {
        let Some(cluster) = self.cluster.read()?.pop() else { return Ok(Rows::new()) };
        let own = self.pools.read()?.into_iter().filter(|pool| pool.cluster_id() == self.id);
        let pools: Vec<_> = own.collect();
        let deployments = optional(&self.deployments)?;
        let stateful_sets = optional(&self.stateful_sets)?;
        let workloads = deployments.as_deref().zip(stateful_sets.as_deref());
        let row = Row {
            detail: Detail::of(&cluster, &pools, optional(&self.machines)?.as_deref(), workloads),
            control_plane_namespace: self.id.control_plane_namespace(),
            backups: Backups::of(&self.id.name, self.backups.read()),
            events: self.events(&pools)?,
        };
        Ok([(self.id.to_string(), json!(row))].into())
    }
}

/// None for what the user may not read. A tenant often has no rights outside its own namespace.
fn optional<K: Kind>(cache: &Cache<K>) -> Result<Option<Vec<K>>, Unavailable> {
    match cache.read() {
        Err(Unavailable::Forbidden(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl EventView {
    fn of(event: &Event) -> Self {
        let about = &event.involved_object;
        let repeated = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
        let times = [
            repeated.map(|time| time.0),
            event.last_timestamp.as_ref().map(|time| time.0),
            event.creation_timestamp().map(|time| time.0),
        ];
        let kind = about.kind.as_deref().unwrap_or_default();
        let name = about.name.as_deref().unwrap_or_default();
        Self {
            time: times.into_iter().flatten().next(),
            is_warning: event.type_.as_deref() == Some("Warning"),
            object: format!("{kind} {name}"),
            reason: event.reason.clone(),
            message: event.message.clone(),
        }
    }
}
