//! The VXLAN device.

use std::net::Ipv4Addr;

use futures::TryStreamExt;
use rtnetlink::{
    Handle, LinkVxlan,
    packet_route::link::{InfoData, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
};

use super::topology::Member;
use crate::{
    Error,
    netlink::{find_address, uplink_attributes},
};

const NAME: &str = "hangar-vxlan";
const VNI: u32 = 1;

/// Neither 4789 nor 8472, which an overlay underneath the workers may claim for itself.
const PORT: u16 = 9789;

/// The outer IPv4, UDP and VXLAN headers, and the inner Ethernet header.
const OVERHEAD: u32 = 50;

const ENODEV: i32 = 19;

#[derive(Clone, Copy)]
pub(super) struct Device {
    pub index: u32,
    pub mtu: u32,
}

/// Keeps a device that is right in every respect, and replaces any other.
pub(super) async fn ensure(netlink: &Handle, local: Member) -> Result<Device, Error> {
    let uplink = uplink(netlink, local.address).await?;
    let mtu = uplink.mtu.saturating_sub(OVERHEAD);
    let wanted = LinkVxlan::new(NAME, VNI)
        .dev(uplink.index)
        .local(local.address)
        .port(PORT)
        .learning(false)
        .mtu(mtu)
        // Set at creation, or udev's MACAddressPolicy may overwrite it.
        .address(local.mac().to_vec())
        .up()
        .build();

    if let Some(link) = find(netlink).await?
        && satisfies(&link, &wanted)
        && let gateways = find_address(netlink, local.gateway()).await?
        && gateways.iter().any(|gateway| gateway.header.index == link.header.index)
    {
        return Ok(Device { index: link.header.index, mtu });
    }

    remove(netlink).await?;
    let failed = || Error::kernel(format!("create {NAME} on UDP port {PORT}"));
    netlink.link().add(wanted).execute().await.map_err(failed())?;
    let created = find(netlink).await?.ok_or(rtnetlink::Error::RequestFailed).map_err(failed())?;
    let index = created.header.index;
    // As the source of the host's traffic to remote pods, this brings replies back by the tunnel.
    netlink.address().add(index, local.gateway().into(), 32).execute().await.map_err(failed())?;
    tracing::info!(device = NAME, address = %local.address, mtu, "created the tunnel");
    Ok(Device { index, mtu })
}

/// Deletes the device, and with it every route and neighbour that uses it.
pub(super) async fn remove(netlink: &Handle) -> Result<(), Error> {
    let Some(link) = find(netlink).await? else { return Ok(()) };
    let deletion = netlink.link().del(link.header.index);
    deletion.execute().await.map_err(Error::kernel(format!("delete {NAME}")))
}

async fn find(netlink: &Handle) -> Result<Option<LinkMessage>, Error> {
    match netlink.link().get().match_name(NAME).execute().try_next().await {
        Err(rtnetlink::Error::NetlinkError(error)) if error.raw_code() == -ENODEV => Ok(None),
        outcome => outcome.map_err(Error::kernel(format!("look up {NAME}"))),
    }
}

async fn uplink(netlink: &Handle, address: Ipv4Addr) -> Result<Device, Error> {
    let assigned = find_address(netlink, address).await?;
    let index = assigned.first().ok_or(Error::NoUplink(address))?.header.index;
    let attributes = uplink_attributes(netlink, index).await?;
    let device = attributes.iter().find_map(|attribute| match *attribute {
        LinkAttribute::Mtu(mtu) => Some(Device { index, mtu }),
        _ => None,
    });
    device.ok_or(Error::NoUplink(address))
}

/// Whether `link` has all that `wanted` asks for. The kernel reports much else besides.
fn satisfies(link: &LinkMessage, wanted: &LinkMessage) -> bool {
    link.header.flags.contains(LinkFlags::Up)
        && wanted.attributes.iter().all(|attribute| match attribute {
            LinkAttribute::LinkInfo(_) => vxlan_settings(wanted)
                .all(|setting| vxlan_settings(link).any(|actual| actual == setting)),
            plain => link.attributes.contains(plain),
        })
}

fn vxlan_settings(link: &LinkMessage) -> impl Iterator<Item = &InfoVxlan> {
    let infos = link.attributes.iter().flat_map(|attribute| match attribute {
        LinkAttribute::LinkInfo(infos) => infos.as_slice(),
        _ => &[],
    });
    infos.flat_map(|info| match info {
        LinkInfo::Data(InfoData::Vxlan(settings)) => settings.as_slice(),
        _ => &[],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_requested_settings_are_compared() {
        let link = || LinkVxlan::new(NAME, VNI).up();
        let wanted = link().port(PORT).mtu(1350).build();

        assert!(satisfies(&link().port(PORT).mtu(1350).ttl(64).txqueuelen(1).build(), &wanted));
        assert!(!satisfies(&link().port(4789).mtu(1350).build(), &wanted));
        assert!(!satisfies(&link().port(PORT).mtu(1450).build(), &wanted));
        assert!(!satisfies(&link().port(PORT).mtu(1350).down().build(), &wanted));
    }
}
