//! Holds the node-local API address on the loopback device.

use std::{convert::Infallible, io::ErrorKind, net::Ipv4Addr};

use rtnetlink::{Handle, packet_route::address::AddressScope};

use crate::{Error, REPAIR_INTERVAL};

/// `lo` has this index in every network namespace.
const LOOPBACK: u32 = 1;

pub(crate) async fn assign(netlink: &Handle, address: Ipv4Addr) -> Result<(), Error> {
    let mut request = netlink.address().add(LOOPBACK, address.into(), 32);
    // Scope only governs the choice of a source address. Every node has this address, so it must
    // never be chosen; packets from pods are still delivered to it.
    request.message_mut().header.scope = AddressScope::Host;
    match request.execute().await.map_err(Error::kernel(format!("add {address} to lo"))) {
        Err(Error::Kernel { cause, .. }) if cause.kind() == ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}

/// Puts the address back if it is removed, as network managers do with addresses not their own.
pub(crate) async fn maintain(netlink: &Handle, address: Ipv4Addr) -> Infallible {
    loop {
        tokio::time::sleep(REPAIR_INTERVAL).await;
        if let Err(error) = assign(netlink, address).await {
            tracing::warn!(%error, "cannot restore the API address");
        }
    }
}
