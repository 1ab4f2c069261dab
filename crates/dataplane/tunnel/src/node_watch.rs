//! A reflector of a cluster's Nodes that keeps little of each, for the daemon and the node agent.

use std::{collections::BTreeMap, future::ready, time::Duration};

use futures::{Stream, TryStreamExt};
use k8s_openapi::api::core::v1::{Node, NodeAddress};
use kube::{
    Resource, ResourceExt,
    api::ObjectMeta,
    runtime::{WatchStreamExt, reflector, watcher, watcher::Event},
};
use serde::Deserialize;

/// Renews a watch before a load balancer drops it as idle. It also bounds how long a dead watch
/// goes unnoticed, and so how long a deleted Node keeps its access and its routes.
pub const WATCH_TIMEOUT_SECONDS: u32 = 25;
/// The read timeout for the client, which must outlast one quiet watch.
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The parts of a Node that routing depends on. The rest, such as its images, is never decoded.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = Node)]
#[serde(default)]
pub struct LeanNode {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Spec {
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Option<Vec<String>>,
    #[serde(rename = "podCIDR")]
    pod_cidr: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Status {
    addresses: Option<Vec<NodeAddress>>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

impl LeanNode {
    /// Its `spec.podCIDRs`, or else its `spec.podCIDR`, unparsed.
    pub fn pod_cidrs(&self) -> &[String] {
        self.spec.pod_cidrs.as_deref().unwrap_or(self.spec.pod_cidr.as_slice())
    }

    /// Its addresses of the type InternalIP, unparsed.
    pub fn internal_ips(&self) -> impl Iterator<Item = &str> {
        let addresses = self.status.addresses.iter().flatten();
        addresses.filter(|entry| entry.type_ == "InternalIP").map(|entry| entry.address.as_str())
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.status.conditions.iter().flatten().any(|c| c.kind == "Ready" && c.status == "True")
    }

    /// Drops what was decoded and is not read, before the reflector stores it.
    fn trim(&mut self) {
        let ObjectMeta { name, creation_timestamp, .. } = std::mem::take(&mut self.metadata);
        self.metadata = ObjectMeta { name, creation_timestamp, ..ObjectMeta::default() };
        if let Some(conditions) = &mut self.status.conditions {
            conditions.retain(|condition| condition.kind == "Ready");
        }
    }
}

/// After each change, yields what `summarize` makes of every Node, by name.
///
/// A list takes effect only once it is complete, because acting on part of one would cut off the
/// remaining Nodes.
pub fn summaries<T>(
    events: impl Stream<Item = watcher::Result<Event<LeanNode>>>,
    summarize: impl Fn(&LeanNode) -> T,
) -> impl Stream<Item = watcher::Result<BTreeMap<String, T>>> {
    let (store, writer) = reflector::store();
    events
        .modify(LeanNode::trim)
        .reflect(writer)
        .try_filter(|event| ready(!matches!(event, Event::Init | Event::InitApply(_))))
        .map_ok(move |_| {
            store.state().iter().map(|node| (node.name_any(), summarize(node))).collect()
        })
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use serde_json::json;

    use super::*;

    fn node(name: &str) -> LeanNode {
        serde_json::from_value(json!({
            "metadata": { "name": name, "creationTimestamp": "1970-01-01T00:01:00Z" },
            "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
        }))
        .unwrap()
    }

    #[tokio::test]
    async fn a_list_takes_effect_only_when_complete_and_drops_what_went_meanwhile() {
        let events = [
            Event::Apply(node("old")),
            Event::Init,
            Event::InitApply(node("interrupted")),
            Event::Init,
            Event::InitApply(node("new")),
            Event::InitDone,
            Event::Delete(node("new")),
        ];
        let survives_trimming =
            |node: &LeanNode| node.is_ready() && node.creation_timestamp().is_some();
        let seen = summaries(stream::iter(events).map(Ok), survives_trimming);
        let seen: Vec<_> = seen.try_collect().await.unwrap();
        assert_eq!(json!(seen), json!([{ "old": true }, { "new": true }, {}]));
    }
}
