//! Follows the cluster's Nodes, keeping only their addresses.

use std::{collections::BTreeMap, mem, net::Ipv4Addr, pin::pin, time::Duration};

use futures::StreamExt;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Config, ResourceExt,
    runtime::{WatchStreamExt, watcher, watcher::Event},
};
use tokio::sync::watch;

use crate::{BoxError, Endpoint};

/// Renews a watch before a load balancer drops it as idle, and bounds how long a dead one goes
/// unnoticed, as it would after this node's own address changes.
const WATCH_SECONDS: u32 = 25;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) type Nodes = BTreeMap<String, Addressing>;

/// A Node's first IPv4 podCIDR and InternalIP.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Addressing {
    pub subnet: Option<Ipv4Net>,
    pub address: Option<Ipv4Addr>,
}

impl Addressing {
    fn of(node: &Node) -> Self {
        let subnet = (node.spec.iter())
            .flat_map(|spec| spec.pod_cidrs.iter().flatten().chain(&spec.pod_cidr))
            .find_map(|cidr| cidr.parse::<Ipv4Net>().ok());
        let address = (node.status.iter())
            .flat_map(|status| status.addresses.iter().flatten())
            .filter(|address| address.type_ == "InternalIP")
            .find_map(|address| address.address.parse().ok());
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
    let config = watcher::Config::default().timeout(WATCH_SECONDS);
    let mut events = pin!(watcher(Api::all(client), config).default_backoff());
    let mut listing = Nodes::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                nodes.send_if_modified(|nodes| record(event, nodes, &mut listing));
            }
            Err(error) => tracing::warn!(%error, "cannot watch Nodes; routes stay as they are"),
        }
    }
}

/// Returns whether `nodes` changed. A list gathers in `listing` until it is complete, because
/// acting on part of one would cut off the remaining peers.
fn record(event: Event<Node>, nodes: &mut Nodes, listing: &mut Nodes) -> bool {
    match event {
        Event::Init => {
            listing.clear();
            false
        }
        Event::InitApply(node) => {
            listing.insert(node.name_any(), Addressing::of(&node));
            false
        }
        Event::InitDone => mem::replace(nodes, mem::take(listing)) != *nodes,
        Event::Apply(node) => {
            let addressing = Addressing::of(&node);
            nodes.insert(node.name_any(), addressing) != Some(addressing)
        }
        Event::Delete(node) => nodes.remove(&node.name_any()).is_some(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(name: &str, address: &str) -> Node {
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

    #[test]
    fn only_relevant_updates_are_changes() {
        let (mut nodes, mut listing) = Default::default();
        let mut changes = |event| record(event, &mut nodes, &mut listing);
        let mut labelled = node("a", "192.0.2.1");
        labelled.labels_mut().insert("zone".into(), "east".into());

        assert!(changes(Event::Apply(node("a", "192.0.2.1"))));
        assert!(!changes(Event::Apply(labelled)));
        assert!(changes(Event::Apply(node("a", "192.0.2.2"))));
        assert!(changes(Event::Delete(node("a", "192.0.2.2"))));
    }

    #[test]
    fn a_list_takes_effect_only_when_complete() {
        let (mut nodes, mut listing) = Default::default();
        record(Event::Apply(node("old", "192.0.2.1")), &mut nodes, &mut listing);

        let listed = |name| Event::InitApply(node(name, "192.0.2.2"));
        for event in [Event::Init, listed("interrupted"), Event::Init, listed("new")] {
            assert!(!record(event, &mut nodes, &mut listing));
            assert!(nodes.keys().eq(["old"]));
        }
        assert!(record(Event::InitDone, &mut nodes, &mut listing));
        assert!(nodes.keys().eq(["new"]));
    }
}
