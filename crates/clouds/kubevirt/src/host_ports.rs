//! Keeps a guest's load balancers off the ports of the infrastructure cluster's nodes.
//!
//! Some load balancers, such as k3s's ServiceLB, answer on the nodes' own addresses. A guest's
//! Service on port 22 or 6443 would take that port from every node.

use std::{collections::BTreeSet, ops::RangeInclusive, str::FromStr, time::Duration};

use hangar_cloud::{Balancer, Error};
use kube::api::DynamicObject;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    api::{Api, NODE, SERVICE},
    json::{items, text},
    services::addresses,
};

const SNAPSHOT_TTL: Duration = Duration::from_secs(60);

/// A port, or a range such as `8000-8999`.
#[derive(Clone, Debug)]
pub struct PortRange(RangeInclusive<u16>);

impl FromStr for PortRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
        let range = range.filter(|range: &RangeInclusive<u16>| !range.is_empty());
        range.map(Self).ok_or("give a port, or a range such as 8000-8999")
    }
}

/// The error for a load balancer on the nodes' addresses, if it has a port that is not `allowed`.
pub(crate) fn refusal(balancer: &Balancer, allowed: &[PortRange]) -> Option<Error> {
    let mut ports = balancer.ports.iter().map(|port| port.port);
    let port = ports.find(|port| !allowed.iter().any(|range| range.0.contains(port)))?;
    Some(Error::invalid(format!(
        "load balancers here answer on the nodes' own addresses, so this one would take their port \
         {port}: use a port in the chart value clouds.allowedHostPorts, or have it added there"
    )))
}

/// What is known of one infrastructure cluster's load balancers. Its hosted clusters share it.
#[derive(Default)]
pub(crate) struct Balancers(Mutex<BalancersState>);

#[derive(Default)]
struct BalancersState {
    snapshot: Option<(Instant, Snapshot)>,
    /// Set once a load balancer had a node's address. It is never cleared: that Service may be
    /// deleted for this reason, and must not then be created again.
    has_seen_node_address: bool,
}

/// The infrastructure cluster's node addresses and load balancers at one time.
#[derive(Default)]
struct Snapshot {
    nodes: BTreeSet<String>,
    is_k3s: bool,
    /// The addresses of the load balancers nearest to Hangar, such as its router's.
    samples: Vec<String>,
}

#[derive(Debug, PartialEq)]
enum Placement {
    OnNodes,
    /// k3s runs ServiceLB unless it is told not to.
    PresumedOnNodes,
    Elsewhere,
}

impl Balancers {
    /// Whether they answer on the nodes' addresses. `own` are the Services of one hosted cluster.
    pub(crate) async fn are_on_nodes(
        &self,
        api: &Api,
        own: &[DynamicObject],
    ) -> Result<bool, Error> {
        let mut known = self.0.lock().await;
        let (taken, snapshot) = match known.snapshot.take() {
            Some((taken, last)) if taken.elapsed() < SNAPSHOT_TTL => (taken, last),
            _ => (Instant::now(), Snapshot::take(api).await?),
        };
        let placement = snapshot.placement(&published(own));
        known.snapshot = Some((taken, snapshot));
        known.has_seen_node_address |= placement == Placement::OnNodes;
        Ok(known.has_seen_node_address || placement == Placement::PresumedOnNodes)
    }
}

impl Snapshot {
    async fn take(api: &Api) -> Result<Self, Error> {
        let nodes = api.try_list(NODE, None, "").await?.unwrap_or_default();
        let services =
            api.try_list(SERVICE, Some(api.home_namespace()), "").await?.unwrap_or_default();
        let entries = nodes.iter().flat_map(|node| items(&node.data, "/status/addresses"));
        let mut providers = nodes.iter().filter_map(|node| text(&node.data, "/spec/providerID"));
        Ok(Self {
            nodes: entries.filter_map(|entry| text(entry, "/address")).map(String::from).collect(),
            is_k3s: providers.any(|id| id.starts_with("k3s://")),
            samples: published(&services),
        })
    }

    fn placement(&self, own: &[String]) -> Placement {
        let mut samples = self.samples.iter().chain(own).peekable();
        if samples.peek().is_none() && self.is_k3s {
            Placement::PresumedOnNodes
        } else if samples.any(|address| self.nodes.contains(address)) {
            Placement::OnNodes
        } else {
            Placement::Elsewhere
        }
    }
}

/// The addresses of the Services that have no `loadBalancerClass`. The others use a different load
/// balancer than a guest's Service would.
fn published(services: &[DynamicObject]) -> Vec<String> {
    let plain = services.iter().filter(|it| text(&it.data, "/spec/loadBalancerClass").is_none());
    plain.flat_map(addresses).flat_map(|at| at.ip.into_iter().chain(at.hostname)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_decides_and_without_one_k3s_is_presumed_to_use_its_nodes() {
        let list = |address: Option<&str>| Vec::from_iter(address.map(String::from));
        for (is_k3s, router, own, expected) in [
            (false, None, None, Placement::Elsewhere),
            (true, None, None, Placement::PresumedOnNodes),
            (true, Some("192.0.2.9"), None, Placement::Elsewhere),
            (false, Some("10.0.0.1"), None, Placement::OnNodes),
            (false, Some("192.0.2.9"), Some("10.0.0.1"), Placement::OnNodes),
        ] {
            let snapshot =
                Snapshot { nodes: ["10.0.0.1".into()].into(), is_k3s, samples: list(router) };
            assert_eq!(snapshot.placement(&list(own)), expected, "{is_k3s} {router:?} {own:?}");
        }
    }

    #[test]
    fn ranges_are_read_and_anything_else_is_refused() {
        let read = |text: &str| text.parse().ok().map(|PortRange(range)| range);
        assert_eq!(["443", "80-81"].map(read), [Some(443..=443), Some(80..=81)]);
        assert_eq!(["", "81-80", "80-", "65536", "1-2-3"].map(read), [const { None }; 5]);
    }
}
