//! Follows the hosted cluster's Nodes, keeping only what routing depends on.

use std::{net::IpAddr, path::Path, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, Config, ResourceExt,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher,
};
use tokio::{sync::watch, time::sleep};

use crate::{
    Node, Nodes,
    node_watch::{LeanNode, READ_TIMEOUT, WATCH_TIMEOUT_SECONDS, summaries},
};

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
    let config = watcher::Config::default().timeout(WATCH_TIMEOUT_SECONDS).page_size(PAGE_SIZE);
    let events = watcher(Api::all(client), config);
    let mut updates = pin!(summaries(events, |node| summary(node, trusts_ranges)));
    while let Some(update) = updates.next().await {
        match update {
            Ok(latest) => {
                nodes.send_if_modified(|nodes| nodes.replace(latest) != *nodes);
            }
            Err(error) => {
                tracing::warn!(%error, "cannot watch Nodes; those last seen stay admitted");
                sleep(RETRY_INTERVAL).await;
            }
        }
    }
}

fn summary(node: &LeanNode, trusts_ranges: bool) -> Node {
    let addresses = node.internal_ips().filter_map(|address| address.parse::<IpAddr>().ok());
    let ranges = if trusts_ranges { node.pod_cidrs() } else { &[] };
    Node {
        addresses: addresses.map(|address| address.to_canonical()).collect(),
        pod_ranges: ranges.iter().filter_map(|range| range.parse().ok()).collect(),
        created: node.creation_timestamp().map_or(i64::MAX, |time| time.0.as_second()),
        is_ready: node.is_ready(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(name: &str) -> LeanNode {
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
        let expected = Node {
            addresses: vec![[192, 0, 2, 1].into()],
            pod_ranges: vec!["10.132.1.0/24".parse().unwrap()],
            created: 60,
            is_ready: true,
        };
        assert_eq!(summary(&node("a"), true), expected);
    }

    #[test]
    fn a_range_that_nothing_allocated_is_nobodys() {
        for (trusts_ranges, expected) in [(true, 1), (false, 0)] {
            assert_eq!(summary(&node("a"), trusts_ranges).pod_ranges.len(), expected);
        }
    }
}
