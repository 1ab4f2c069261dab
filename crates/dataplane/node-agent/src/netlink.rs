//! The netlink look-ups that the pod network and the ingress VIP share.

use std::net::Ipv4Addr;

use futures::TryStreamExt;
use rtnetlink::{
    Handle,
    packet_route::{address::AddressMessage, link::LinkAttribute},
};

use crate::Error;

/// One message for each interface that has `address`.
pub(crate) async fn find_address(
    netlink: &Handle,
    address: Ipv4Addr,
) -> Result<Vec<AddressMessage>, Error> {
    let matches = netlink.address().get().set_address_filter(address.into()).execute();
    matches.try_collect().await.map_err(Error::kernel("list addresses"))
}

/// The attributes of the interface with this index, or none if it is gone.
pub(crate) async fn uplink_attributes(
    netlink: &Handle,
    index: u32,
) -> Result<Vec<LinkAttribute>, Error> {
    let link = netlink.link().get().match_index(index).execute().try_next().await;
    let link = link.map_err(Error::kernel("look up the uplink"))?;
    Ok(link.map(|link| link.attributes).unwrap_or_default())
}
