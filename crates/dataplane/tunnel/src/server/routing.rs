//! Chooses the agent that carries a connection.
//!
//! An agent is known by its node's name, which its certificate proves. An API server asks for an
//! address, and a kubelet can write any address into its own Node. So a claim counts only where it
//! takes nothing from another node.

use std::{collections::BTreeMap, net::IpAddr, sync::atomic::Ordering, time::Duration};

use futures::future::{join_all, select_ok};
use ipnet::IpNet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Server, agents::Link, refusal::Refusal};
use crate::{Endpoint, splice::Stream};

/// How long a dial waits for an agent, which may be restarting or looking for this replica.
const AGENT_WAIT_TIMEOUT: Duration = Duration::from_secs(3);
const CERTIFICATE_TIMEOUT: Duration = Duration::from_secs(2);

/// Where any node will do, one whose network is broken must not fail the dial. So this many are
/// tried, each [`CANDIDATE_DELAY`] after the last.
const MAX_CANDIDATES: usize = 3;
const CANDIDATE_DELAY: Duration = Duration::from_millis(300);

/// A cluster's Nodes, by name.
pub type Nodes = BTreeMap<String, Node>;

/// What routing needs of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Its InternalIPs.
    pub addresses: Vec<IpAddr>,
    /// Its podCIDRs, or none where they are not trusted.
    pub pod_ranges: Vec<IpNet>,
    /// Its creation time, in seconds since the epoch.
    pub created: i64,
    /// Whether its Ready condition is True.
    pub is_ready: bool,
}

#[derive(Debug, PartialEq)]
enum Route {
    Through(String),
    /// Through the one of these that can prove the address to be its own.
    Contested(IpAddr, Vec<String>),
    /// A Service, a name, or an address outside the cluster.
    Anywhere,
}

fn route(address: Option<IpAddr>, pod_ranges: &[IpNet], nodes: &Nodes) -> Route {
    let Some(address) = address else { return Route::Anywhere };
    let holds = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
    if holds(pod_ranges) {
        // A Node's ranges never change, so an older one's were given out first.
        let holders = nodes.iter().filter(|(_, node)| holds(&node.pod_ranges));
        let oldest = holders.min_by_key(|(_, node)| node.created);
        return oldest.map_or(Route::Anywhere, |(name, _)| Route::Through(name.clone()));
    }
    let claimants = nodes.iter().filter(|(_, node)| node.addresses.contains(&address));
    let claimants: Vec<_> = claimants.map(|(name, _)| name.clone()).collect();
    match &*claimants {
        [] => Route::Anywhere,
        [only] => Route::Through(only.clone()),
        _ => Route::Contested(address, claimants),
    }
}

impl Server {
    pub(super) async fn dial(&self, target: &Endpoint) -> Result<Stream, Refusal> {
        let mut changes = self.links.subscribe();
        let deadline = Instant::now() + AGENT_WAIT_TIMEOUT;
        let candidates = loop {
            match self.candidates(target).await {
                Err(refusal) if refusal.is_transient() && Instant::now() < deadline => {
                    timeout_at(deadline, changes.changed()).await.ok();
                }
                decided => break decided?,
            }
        };
        let dials = candidates.iter().zip(0..).map(|(link, index)| {
            Box::pin(async move {
                if index > 0 {
                    sleep(CANDIDATE_DELAY * index).await;
                }
                link.dial(target).await
            })
        });
        select_ok(dials).await.map(|(stream, _)| stream)
    }

    /// At least one link, in the order to try them.
    async fn candidates(&self, target: &Endpoint) -> Result<Vec<Link>, Refusal> {
        let route = match &*self.nodes.borrow() {
            None => return Err(Refusal::Starting),
            Some(nodes) if nodes.is_empty() => return Err(Refusal::NoWorkers),
            Some(nodes) => route(target.address(), &self.settings.pod_ranges, nodes),
        };
        match route {
            Route::Through(node) => Ok(vec![self.link(&node).ok_or(Refusal::Detached(node))?]),
            Route::Contested(address, claimants) => {
                let checks = claimants.iter().map(|node| self.verified_link(node, address));
                let verified: Vec<_> = join_all(checks).await.into_iter().flatten().collect();
                if verified.len() == 1 {
                    Ok(verified)
                } else {
                    Err(Refusal::Contested { address, claimants })
                }
            }
            Route::Anywhere => self.any_links(),
        }
    }

    fn link(&self, node: &str) -> Option<Link> {
        self.links.borrow().get(node).cloned()
    }

    /// The link to `node`, if its kubelet has been given a certificate for `address`.
    async fn verified_link(&self, node: &str, address: IpAddr) -> Option<Link> {
        let link = self.link(node)?;
        let certificate = timeout(CERTIFICATE_TIMEOUT, link.certificate()).await.ok()??;
        self.addresses.verify(&certificate, node, address).then_some(link)
    }

    /// The next few links in round-robin order, those of Ready nodes first.
    fn any_links(&self) -> Result<Vec<Link>, Refusal> {
        let nodes = self.nodes.borrow();
        let links = self.links.borrow();
        let mut links: Vec<_> = links.values().collect();
        let next_link = self.next_link.fetch_add(1, Ordering::Relaxed).checked_rem(links.len());
        links.rotate_left(next_link.ok_or(Refusal::NoAgents)?);
        let is_ready = |name| nodes.as_ref().and_then(|n| n.get(name)).is_some_and(|n| n.is_ready);
        links.sort_by_key(|link| !is_ready(&link.node));
        Ok(links.into_iter().take(MAX_CANDIDATES).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(created: i64, addresses: &[&str], pods: &str) -> Node {
        Node {
            addresses: addresses.iter().map(|address| address.parse().unwrap()).collect(),
            pod_ranges: vec![pods.parse().unwrap()],
            created,
            is_ready: true,
        }
    }

    #[test]
    fn a_node_gets_its_own_addresses_and_no_others() {
        let nodes = Nodes::from([
            ("honest".into(), node(1, &["192.0.2.1", "2001:db8::1"], "10.132.0.0/24")),
            ("greedy".into(), node(2, &["192.0.2.2", "192.0.2.1", "10.132.0.7"], "0.0.0.0/0")),
        ]);
        let to = |address: &str| {
            route(address.parse().ok(), &["10.132.0.0/14".parse().unwrap()], &nodes)
        };
        let through = |name: &str| Route::Through(name.into());
        let both = vec!["greedy".into(), "honest".into()];
        assert_eq!(to("2001:db8::1"), through("honest"));
        assert_eq!(to("192.0.2.2"), through("greedy"));
        assert_eq!(to("10.132.0.7"), through("honest"));
        assert_eq!(to("192.0.2.1"), Route::Contested([192, 0, 2, 1].into(), both));
        assert_eq!(to("172.31.0.10"), Route::Anywhere);
        assert_eq!(to("webhook.example.com"), Route::Anywhere);
    }
}
