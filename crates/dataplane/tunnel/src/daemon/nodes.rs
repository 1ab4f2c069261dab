//! Follows the hosted cluster's Nodes, keeping only what routing depends on.

use std::{mem, net::IpAddr, path::Path, pin::pin, time::Duration};

use crate::Nodes;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Config, ResourceExt,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::{WatchStreamExt, watcher, watcher::Event},
};
use tokio::{sync::watch, time::sleep};

/// Bounds how long a dead watch goes unnoticed, and so how long a deleted Node keeps its access.
const WATCH_SECONDS: u32 = 25;
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// It does not grow: the API server starts after the tunnel, and no agent is admitted before it.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Whole Nodes are large, and a page of them is held at once.
const PAGE_SIZE: u32 = 100;

pub(crate) async fn client(
    kubeconfig: &Path,
) -> Result<Client, Box<dyn std::error::Error + Send + Sync>> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.read_timeout = Some(READ_TIMEOUT);
    config.default_retry = false;
    Ok(config.try_into()?)
}

/// Publishes the Nodes whenever they change in a way that matters.
pub(crate) async fn follow(
    client: Client,
    nodes: watch::Sender<Option<Nodes>>,
    trusts_ranges: bool,
) {
    let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
    let drop_untrusted_ranges = move |node: &mut Node| drop_untrusted_ranges(node, trusts_ranges);
    let mut events = pin!(watcher(Api::all(client), config).modify(drop_untrusted_ranges));
    let mut listing = Nodes::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                nodes.send_if_modified(|nodes| record(event, nodes, &mut listing));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot watch Nodes; those last seen stay admitted");
                sleep(RETRY_INTERVAL).await;
            }
        }
    }
}

fn drop_untrusted_ranges(node: &mut Node, trusts_ranges: bool) {
    if let Some(spec) = node.spec.as_mut().filter(|_| !trusts_ranges) {
        spec.pod_cidrs = None;
    }
}

/// Returns whether `nodes` changed. A list gathers in `listing` until it is complete, because
/// acting on part of one would cut off the remaining agents.
fn record(event: Event<Node>, nodes: &mut Option<Nodes>, listing: &mut Nodes) -> bool {
    match (event, nodes) {
        (Event::Init, _) => {
            listing.clear();
            false
        }
        (Event::InitApply(node), _) => {
            listing.insert(node.name_any(), summary(&node));
            false
        }
        (Event::InitDone, nodes) => nodes.replace(mem::take(listing)) != *nodes,
        (Event::Apply(node), Some(nodes)) => {
            let summary = summary(&node);
            nodes.insert(node.name_any(), summary.clone()) != Some(summary)
        }
        (Event::Delete(node), Some(nodes)) => nodes.remove(&node.name_any()).is_some(),
        (_, None) => false,
    }
}

fn summary(node: &Node) -> crate::Node {
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let ranges = node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten());
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    crate::Node {
        addresses: (addresses.filter(|address| address.type_ == "InternalIP"))
            .filter_map(|address| address.address.parse().ok())
            .map(|address: IpAddr| address.to_canonical())
            .collect(),
        pod_ranges: ranges.filter_map(|range| range.parse().ok()).collect(),
        created: node.creation_timestamp().map_or(i64::MAX, |time| time.0.as_second()),
        is_ready: conditions.any(|c| c.type_ == "Ready" && c.status == "True"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(name: &str) -> Node {
        serde_json::from_value(json!({
            "metadata": { "name": name, "creationTimestamp": "1970-01-01T00:01:00Z" },
            "spec": { "podCIDRs": ["10.132.1.0/24"] },
            "status": {
                "addresses": [
                    { "type": "ExternalIP", "address": "203.0.113.1" },
                    { "type": "InternalIP", "address": "not an address" },
                    { "type": "InternalIP", "address": "::ffff:192.0.2.1" },
                ],
                "conditions": [{ "type": "Ready", "status": "True" }],
            },
        }))
        .unwrap()
    }

    #[test]
    fn a_node_is_read_for_its_internal_addresses() {
        let expected = crate::Node {
            addresses: vec![[192, 0, 2, 1].into()],
            pod_ranges: vec!["10.132.1.0/24".parse().unwrap()],
            created: 60,
            is_ready: true,
        };
        assert_eq!(summary(&node("a")), expected);
    }

    #[test]
    fn a_range_that_nothing_allocated_is_nobodys() {
        for (trusts_ranges, expected) in [(true, 1), (false, 0)] {
            let mut node = node("a");
            drop_untrusted_ranges(&mut node, trusts_ranges);
            assert_eq!(summary(&node).pod_ranges.len(), expected);
        }
    }

    #[test]
    fn a_list_takes_effect_only_when_complete_and_drops_what_went_meanwhile() {
        let (mut nodes, mut listing) = Default::default();
        let mut changes = |event| record(event, &mut nodes, &mut listing);
        for name in ["old", "new"] {
            assert!(!changes(Event::Init) && !changes(Event::InitApply(node(name))));
            assert!(changes(Event::InitDone));
        }
        assert!(!changes(Event::Apply(node("new"))) && !changes(Event::Delete(node("old"))));
        assert!(changes(Event::Delete(node("new"))));
    }
}
