//! The kernel entries that carry a packet to another node's pods.

use std::{collections::BTreeSet, net::Ipv4Addr};

use futures::{StreamExt, TryStreamExt};
use ipnet::Ipv4Net;
use rtnetlink::{
    Handle, NeighbourAddRequest, RouteMessageBuilder,
    packet_route::{
        AddressFamily,
        neighbour::{
            NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
        },
        route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol},
    },
};

use super::topology::{Mac, Member};
use crate::Error;

/// Each variant relies on those above it, so entries are added in sorted order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Entry {
    Fdb { mac: Mac, node: Ipv4Addr },
    LldpNeighbor { gateway: Ipv4Addr, mac: Mac },
    Route { subnet: Ipv4Net, gateway: Ipv4Addr },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Remove(Entry),
    Add(Entry),
}

/// Makes the entries on `device` those of `peers`. One that fails does not hold up the rest.
pub(super) async fn sync(netlink: &Handle, device: u32, peers: &[Member]) -> Result<(), Error> {
    let actual = observe(netlink, device).await.map_err(Error::kernel("list routes"))?;
    let changes = diff(&actual, &wanted(peers));
    if !changes.is_empty() {
        tracing::info!(peers = peers.len(), changes = changes.len(), "updating routes");
    }
    let mut outcome = Ok(());
    for change in changes {
        let applied = apply(netlink, device, change).await;
        outcome = outcome.and(applied.map_err(Error::kernel(format!("apply {change:?}"))));
    }
    outcome
}

fn wanted(peers: &[Member]) -> BTreeSet<Entry> {
    let entries = |peer: &Member| {
        let gateway = peer.gateway();
        let mac = peer.mac();
        [
            Entry::Fdb { mac, node: peer.address },
            Entry::LldpNeighbor { gateway, mac },
            Entry::Route { subnet: peer.subnet, gateway },
        ]
    };
    peers.iter().flat_map(entries).collect()
}

/// Removals come first: the kernel finds a stale entry by a key that its successor may share.
fn diff(actual: &BTreeSet<Entry>, wanted: &BTreeSet<Entry>) -> Vec<Change> {
    let stale = actual.iter().rev().filter(|entry| !wanted.contains(entry));
    let missing = wanted.difference(actual);
    stale.copied().map(Change::Remove).chain(missing.copied().map(Change::Add)).collect()
}

async fn observe(netlink: &Handle, device: u32) -> Result<BTreeSet<Entry>, rtnetlink::Error> {
    let neighbours = |family| netlink.neighbours().get().set_address_family(family).execute();
    let routes = || netlink.route().get(RouteMessageBuilder::<Ipv4Addr>::new().build()).execute();

    // A socket runs one dump at a time, and `execute` starts one.
    let mut entries = BTreeSet::new();
    for family in [AddressFamily::Bridge, AddressFamily::Inet] {
        let mut dump = neighbours(family).boxed();
        while let Some(message) = dump.try_next().await? {
            entries.extend(read_neighbour(&message, device));
        }
    }
    let mut dump = routes().boxed();
    while let Some(message) = dump.try_next().await? {
        entries.extend(read_route(&message, device));
    }
    Ok(entries)
}

fn read_neighbour(message: &NeighbourMessage, device: u32) -> Option<Entry> {
    let mut mac = None;
    let mut address = None;
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.as_slice().try_into().ok(),
            NeighbourAttribute::Destination(NeighbourAddress::Inet(ip)) => address = Some(*ip),
            NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => {
                address = <[u8; 4]>::try_from(bytes.as_slice()).ok().map(Ipv4Addr::from);
            }
            _ => {}
        }
    }
    let header = &message.header;
    match header.family {
        _ if header.ifindex != device => None,
        AddressFamily::Bridge => Some(Entry::Fdb { mac: mac?, node: address? }),
        _ if header.state != NeighbourState::Permanent => None,
        _ => Some(Entry::LldpNeighbor { gateway: address?, mac: mac? }),
    }
}

fn read_route(message: &RouteMessage, device: u32) -> Option<Entry> {
    if message.header.table != RouteHeader::RT_TABLE_MAIN
        || !message.attributes.contains(&RouteAttribute::Oif(device))
    {
        return None;
    }
    let mut network = None;
    let mut gateway = None;
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(ip)) => network = Some(*ip),
            RouteAttribute::Gateway(RouteAddress::Inet(ip)) => gateway = Some(*ip),
            _ => {}
        }
    }
    let subnet = Ipv4Net::new(network?, message.header.destination_prefix_length).ok()?;
    Some(Entry::Route { subnet, gateway: gateway? })
}

async fn apply(netlink: &Handle, device: u32, change: Change) -> Result<(), rtnetlink::Error> {
    let (Change::Add(entry) | Change::Remove(entry)) = change;
    let adding = matches!(change, Change::Add(_));
    let neighbours = netlink.neighbours();
    let routes = netlink.route();
    let submit = async |mut request: NeighbourAddRequest| {
        if adding {
            request.replace().execute().await
        } else {
            neighbours.del(request.message_mut().clone()).execute().await
        }
    };
    match entry {
        Entry::Fdb { mac, node } => {
            let request = neighbours.add_bridge(device, &mac).flags(NeighbourFlags::Own);
            submit(request.destination(node.into())).await
        }
        Entry::LldpNeighbor { gateway, mac } => {
            submit(neighbours.add(device, gateway.into()).link_layer_address(&mac)).await
        }
        Entry::Route { subnet, gateway } => {
            let route = RouteMessageBuilder::<Ipv4Addr>::new()
                .destination_prefix(subnet.network(), subnet.prefix_len())
                .gateway(gateway)
                .output_interface(device);
            if adding {
                routes.add(route.onlink().build()).replace().execute().await
            } else {
                // An unspecified protocol matches the route whoever added it.
                routes.del(route.protocol(RouteProtocol::Unspec).build()).execute().await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Change::*, Entry::*, *};

    fn peer(address: &str) -> Member {
        Member { subnet: "10.132.2.0/24".parse().unwrap(), address: address.parse().unwrap() }
    }

    fn changes(from: &[Member], to: &[Member]) -> Vec<Change> {
        diff(&wanted(from), &wanted(to))
    }

    #[test]
    fn a_settled_peer_needs_nothing() {
        assert_eq!(changes(&[peer("192.0.2.2")], &[peer("192.0.2.2")]), []);
    }

    #[test]
    fn the_route_comes_last_and_goes_first() {
        let peers = [peer("192.0.2.2")];
        assert!(matches!(
            changes(&[], &peers)[..],
            [Add(Fdb { .. }), Add(LldpNeighbor { .. }), Add(Route { .. })]
        ));
        assert!(matches!(
            changes(&peers, &[])[..],
            [Remove(Route { .. }), Remove(LldpNeighbor { .. }), Remove(Fdb { .. })]
        ));
    }

    #[test]
    fn a_peer_that_moves_keeps_its_route() {
        let old = peer("192.0.2.2");
        let new = peer("192.0.2.9");
        let fdb = |peer: Member| Fdb { mac: peer.mac(), node: peer.address };
        assert_eq!(changes(&[old], &[new]), [Remove(fdb(old)), Add(fdb(new))]);
    }
}
