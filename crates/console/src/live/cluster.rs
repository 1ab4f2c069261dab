//! One cluster's page.

use std::{cmp::Reverse, sync::Arc};

use crate::view::Detail;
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
    cache::{Gap, Mirror, Watches},
    feed::{Page, Rows},
};

const MOST_EVENTS: usize = 30;

pub(super) struct Cluster {
    id: ClusterId,
    itself: Mirror<HostedCluster>,
    pools: Mirror<NodePool>,
    machines: Mirror<Machine>,
    deployments: Mirror<Deployment>,
    sets: Mirror<StatefulSet>,
    backups: Mirror<Backup>,
    events_beside: Mirror<Event>,
    events_within: Mirror<Event>,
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
    pub(super) fn new(watches: &Watches, id: ClusterId) -> Self {
        let plane = id.control_plane_namespace();
        let (home, plane) = (Some(id.namespace.as_str()), Some(plane.as_str()));
        let (any, parts) = (Config::default, || Config::default().labels(&id.selector()));
        let of_own_kinds = format!("involvedObject.apiVersion={}", NodePool::api_version(&()));
        Self {
            itself: watches.mirror(home, any().fields(&format!("metadata.name={}", id.name))),
            pools: watches.mirror(home, any()),
            machines: watches.mirror(plane, parts()),
            deployments: watches.mirror(plane, parts()),
            sets: watches.mirror(plane, parts()),
            backups: watches.mirror(home, any()),
            events_beside: watches.mirror(home, any().fields(&of_own_kinds)),
            events_within: watches.mirror(plane, any()),
            id: id.clone(),
        }
    }

    /// Those about the cluster and its pools, and all in the control plane's namespace.
    fn events(&self, pools: &[NodePool]) -> Result<Option<Vec<EventView>>, Gap> {
        let (beside, within) = (optional(&self.events_beside)?, optional(&self.events_within)?);
        let is_own = |event: &&Event| {
            let name = event.involved_object.name.as_deref().unwrap_or_default();
            match event.involved_object.kind.as_deref() {
                Some("HostedCluster") => name == self.id.name,
                Some("NodePool") => pools.iter().any(|pool| pool.name_any() == name),
                _ => false,
            }
        };
        let all = beside.iter().flatten().filter(is_own).chain(within.iter().flatten());
        let mut all = Vec::from_iter(all.map(EventView::of));
        all.sort_by_key(|event| Reverse(event.time));
        all.truncate(MOST_EVENTS);
        Ok((beside.is_some() || within.is_some()).then_some(all))
    }
}

impl Page for Cluster {
    /// One row, or none if there is no such cluster.
    fn rows(&self) -> Result<Rows, Gap> {
        let Some(cluster) = self.itself.read()?.pop() else { return Ok(Rows::new()) };
        let own = self.pools.read()?.into_iter().filter(|pool| pool.cluster_id() == self.id);
        let pools = Vec::from_iter(own.map(Arc::unwrap_or_clone));
        let (deployments, sets) = (optional(&self.deployments)?, optional(&self.sets)?);
        let workloads = deployments.as_deref().zip(sets.as_deref());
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
fn optional<K: Clone>(mirror: &Mirror<K>) -> Result<Option<Vec<K>>, Gap> {
    match mirror.read() {
        Err(Gap::Forbidden(_)) => Ok(None),
        other => Ok(Some(other?.into_iter().map(Arc::unwrap_or_clone).collect())),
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
        let [kind, name] =
            [&about.kind, &about.name].map(|part| part.as_deref().unwrap_or_default());
        Self {
            time: times.into_iter().flatten().next(),
            is_warning: event.type_.as_deref() == Some("Warning"),
            object: format!("{kind} {name}"),
            reason: event.reason.clone(),
            message: event.message.clone(),
        }
    }
}
