//! Decides which Nodes take part in the network, and under which addresses. No I/O.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::Ipv4Net;

use crate::nodes::{Addressing, Nodes};

pub(super) type Mac = [u8; 6];

/// The smallest subnet with room for a gateway and a pod.
const LONGEST_PREFIX: u8 = 30;

/// A Node that takes part in the network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Member {
    pub subnet: Ipv4Net,
    pub address: Ipv4Addr,
}

/// Why a Node cannot take part.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum InvalidNode {
    #[error("it is not registered")]
    Unregistered,
    #[error("it has no IPv4 podCIDR yet")]
    NoSubnet,
    #[error("it has no IPv4 InternalIP yet")]
    NoAddress,
    #[error("its podCIDR {0} is outside the cluster CIDR")]
    ForeignSubnet(Ipv4Net),
    #[error("its podCIDR {0} has no room for a pod")]
    TinySubnet(Ipv4Net),
    #[error("its podCIDR {0} collides with another Node's")]
    TakenSubnet(Ipv4Net),
    #[error("its InternalIP {0} cannot be the end of a tunnel")]
    Address(Ipv4Addr),
}

/// The network as one node sees it.
#[derive(Debug)]
pub(super) struct Topology {
    pub cluster: Ipv4Net,
    pub local: Member,
    pub peers: Vec<Member>,
    pub ignored: Vec<(String, InvalidNode)>,
}

impl Topology {
    /// Fails if the Node called `local_name` cannot take part itself.
    pub(super) fn new(
        cluster: Ipv4Net,
        local_name: &str,
        nodes: &Nodes,
    ) -> Result<Self, InvalidNode> {
        let local = Member::new(cluster, nodes.get(local_name).ok_or(InvalidNode::Unregistered)?)?;
        let mut gateways = BTreeSet::new();
        let mut admit = |peer: Member| {
            if peer.address == local.address {
                Err(InvalidNode::Address(peer.address))
            } else if overlap(peer.subnet, local.subnet) || !gateways.insert(peer.gateway()) {
                Err(InvalidNode::TakenSubnet(peer.subnet))
            } else {
                Ok(peer)
            }
        };

        let mut peers = Vec::new();
        let mut ignored = Vec::new();
        for (name, node) in nodes.iter().filter(|(name, _)| *name != local_name) {
            match Member::new(cluster, node).and_then(&mut admit) {
                Ok(peer) => peers.push(peer),
                Err(reason) => ignored.push((name.clone(), reason)),
            }
        }
        Ok(Self { cluster, local, peers, ignored })
    }
}

impl Member {
    fn new(cluster: Ipv4Net, node: &Addressing) -> Result<Self, InvalidNode> {
        let subnet = node.subnet.ok_or(InvalidNode::NoSubnet)?;
        let address = node.address.ok_or(InvalidNode::NoAddress)?;
        if !cluster.contains(&subnet) {
            Err(InvalidNode::ForeignSubnet(subnet))
        } else if subnet.prefix_len() > LONGEST_PREFIX {
            Err(InvalidNode::TinySubnet(subnet))
        } else if !is_routable(address) || cluster.contains(&address) {
            Err(InvalidNode::Address(address))
        } else {
            Ok(Self { subnet, address })
        }
    }

    /// The node's own address in its subnet: its pods' gateway, and its end of the tunnel.
    pub(super) fn gateway(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.subnet.network().to_bits() + 1)
    }

    /// The first and last address for pods.
    pub(super) fn pod_range(self) -> (Ipv4Addr, Ipv4Addr) {
        let first = self.gateway().to_bits() + 1;
        let last = self.subnet.broadcast().to_bits() - 1;
        (first.into(), last.into())
    }

    /// The tunnel device's address: locally administered, and known to peers without being told.
    pub(super) fn mac(self) -> Mac {
        let [a, b, c, d] = self.gateway().octets();
        [0x02, 0x68, a, b, c, d]
    }
}

fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

fn is_routable(address: Ipv4Addr) -> bool {
    !(address.is_unspecified()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_multicast()
        || address.is_broadcast())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: (&str, &str, &str) = ("local", "10.132.1.0/24", "192.0.2.1");

    fn topology(nodes: &[(&str, &str, &str)]) -> Result<Topology, InvalidNode> {
        let nodes = nodes.iter().map(|&(name, subnet, address)| {
            (name.into(), Addressing { subnet: subnet.parse().ok(), address: address.parse().ok() })
        });
        Topology::new("10.132.0.0/14".parse().unwrap(), "local", &nodes.collect())
    }

    #[test]
    fn there_is_no_network_until_the_local_node_is_usable() {
        assert_eq!(topology(&[]).unwrap_err(), InvalidNode::Unregistered);
        assert_eq!(topology(&[("local", "", "192.0.2.1")]).unwrap_err(), InvalidNode::NoSubnet);
    }

    #[test]
    fn an_unusable_peer_does_not_affect_the_others() {
        let good = ("good", "10.132.2.0/24", "192.0.2.2");
        let expected = Member { subnet: good.1.parse().unwrap(), address: good.2.parse().unwrap() };
        for (subnet, address, reason) in [
            ("", "192.0.2.3", "no IPv4 podCIDR"),
            ("10.132.3.0/24", "", "no IPv4 InternalIP"),
            ("10.0.0.0/24", "192.0.2.3", "outside the cluster CIDR"),
            ("0.0.0.0/0", "192.0.2.3", "outside the cluster CIDR"),
            ("10.132.3.0/31", "192.0.2.3", "no room"),
            ("10.132.0.0/16", "192.0.2.3", "collides"),
            ("10.132.1.128/25", "192.0.2.3", "collides"),
            ("10.132.2.0/24", "192.0.2.3", "collides"),
            ("10.132.3.0/24", "192.0.2.1", "end of a tunnel"),
            ("10.132.3.0/24", "10.132.2.9", "end of a tunnel"),
            ("10.132.3.0/24", "127.0.0.1", "end of a tunnel"),
            ("10.132.3.0/24", "169.254.0.1", "end of a tunnel"),
            ("10.132.3.0/24", "224.0.0.1", "end of a tunnel"),
        ] {
            let topology = topology(&[LOCAL, good, ("odd", subnet, address)]).unwrap();
            assert_eq!(topology.peers, [expected], "{subnet} {address}");
            let (name, actual) = &topology.ignored[0];
            assert_eq!(name, "odd");
            assert!(actual.to_string().contains(reason), "{subnet} {address}: {actual}");
        }
    }

    /// Old and new agents meet during an upgrade, and must agree on these.
    #[test]
    fn tunnel_addresses_derive_from_the_subnet() {
        let local = topology(&[LOCAL]).unwrap().local;
        assert_eq!(local.gateway(), Ipv4Addr::new(10, 132, 1, 1));
        assert_eq!(local.mac(), [0x02, 0x68, 10, 132, 1, 1]);
    }
}
