//! Follows the cluster's Nodes, keeping only their addresses.

use std::{collections::BTreeMap, mem, net::Ipv4Addr, pin::pin};

use futures::StreamExt;
use hangar_tunnel::node_watch::{LeanNode, READ_TIMEOUT, WATCH_TIMEOUT_SECONDS, summaries};
use ipnet::Ipv4Net;
use kube::{
    Api, Client, Config,
    runtime::{WatchStreamExt, watcher},
};
use tokio::sync::watch;

use crate::{BoxError, Endpoint};

pub(crate) type Nodes = BTreeMap<String, Addressing>;

/// A Node's first IPv4 podCIDR and InternalIP.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Addressing {
    pub subnet: Option<Ipv4Net>,
    pub address: Option<Ipv4Addr>,
}

impl Addressing {
    fn of(node: &LeanNode) -> Self {
        let subnet = node.pod_cidrs().iter().find_map(|cidr| cidr.parse::<Ipv4Net>().ok());
        let address = node.internal_ips().find_map(|address| address.parse().ok());
        Self { subnet: subnet.map(|subnet| subnet.trunc()), address }
    }
}

/// Dials the control plane itself: the `kubernetes` Service works only once kube-proxy does.
pub(crate) fn client(server: &Endpoint) -> Result<Client, BoxError> {
    let mut config = Config::incluster_dns()?;
    config.cluster_url = format!("https://{server}").parse()?;
    config.read_timeout = Some(READ_TIMEOUT);
    config.default_retry = false;
    Ok(config.try_into()?)
}

/// Publishes the Nodes whenever they change in a way that matters.
pub(crate) async fn follow(client: Client, nodes: watch::Sender<Nodes>) {
    let config = watcher::Config::default().timeout(WATCH_TIMEOUT_SECONDS);
    let events = watcher(Api::all(client), config).default_backoff();
    let mut updates = pin!(summaries(events, Addressing::of));
    while let Some(update) = updates.next().await {
        match update {
            Ok(latest) => {
                nodes.send_if_modified(|nodes| mem::replace(nodes, latest) != *nodes);
            }
            Err(error) => tracing::warn!(%error, "cannot watch Nodes; routes stay as they are"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(name: &str, address: &str) -> LeanNode {
        serde_json::from_value(json!({
            "metadata": { "name": name },
            "spec": { "podCIDR": "fd00::/64", "podCIDRs": ["fd00::/64", "10.132.1.0/24"] },
            "status": { "addresses": [
                { "type": "ExternalIP", "address": "203.0.113.1" },
                { "type": "InternalIP", "address": "2001:db8::1" },
                { "type": "InternalIP", "address": address },
            ] },
        }))
        .unwrap()
    }

    #[test]
    fn a_dual_stack_node_is_read_for_its_internal_ipv4() {
        assert_eq!(
            Addressing::of(&node("a", "192.0.2.1")),
            Addressing { subnet: "10.132.1.0/24".parse().ok(), address: "192.0.2.1".parse().ok() }
        );
    }
}
