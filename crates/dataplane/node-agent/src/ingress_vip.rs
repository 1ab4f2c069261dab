//! Runs keepalived for as long as this node's ingress controller answers, so that one such node
//! holds the ingress VIP.

mod hosts;
mod keepalived;

use std::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use futures::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::{
    Handle,
    packet_route::{address::AddressMessage, link::LinkAttribute},
};
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{sleep, timeout},
};

use self::keepalived::{Keepalived, Settings};
use crate::{Error, REPAIR_INTERVAL, nodes::Nodes};

const INGRESS_PORTS: [u16; 2] = [80, 443];
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_DEADLINE: Duration = Duration::from_millis(750);
/// One lost packet moves no VIP.
const FAILURES_TO_STAND_DOWN: u32 = 2;

pub(crate) struct Holder {
    vip: Ipv4Addr,
    netlink: Handle,
    keepalived: Option<Keepalived>,
}

impl Holder {
    pub(crate) fn new(vip: Ipv4Addr, netlink: Handle) -> Self {
        Self { vip, netlink, keepalived: None }
    }

    pub(crate) async fn take_turns(&mut self, name: &str, nodes: &watch::Receiver<Nodes>) {
        // An agent that was killed has left the address behind.
        self.stand_down().await;
        let mut failures = 0_u32;
        loop {
            sleep(CHECK_INTERVAL).await;
            let Some(own) = nodes.borrow().get(name).and_then(|node| node.address) else {
                continue;
            };
            failures = if serves_ingress(own).await { 0 } else { failures.saturating_add(1) };
            if failures == 0 {
                let all = Vec::from_iter(nodes.borrow().values().filter_map(|node| node.address));
                if let Err(error) = self.stand(name, own, &all).await {
                    tracing::warn!(%error, "cannot stand for the ingress VIP; retrying");
                    self.stand_down().await;
                    sleep(REPAIR_INTERVAL).await;
                }
            } else if failures >= FAILURES_TO_STAND_DOWN && self.keepalived.is_some() {
                tracing::info!(
                    "nothing answers on port 80 or 443; leaving the ingress VIP to others"
                );
                self.stand_down().await;
            }
        }
    }

    async fn stand(&mut self, name: &str, own: Ipv4Addr, all: &[Ipv4Addr]) -> Result<(), Error> {
        if all.contains(&self.vip) {
            return Err(Error::VipInUse(self.vip));
        }
        hosts::pin(name, own).await?;
        let (interface, subnet) = self.uplink(own).await?;
        let peers = all.iter().copied().filter(|peer| *peer != own && subnet.contains(peer));
        let settings = Settings { vip: self.vip, interface, own, peers: peers.collect() };
        match &mut self.keepalived {
            Some(running) => running.follow(settings).await,
            None => {
                Keepalived::start(settings).await.map(|started| self.keepalived = Some(started))
            }
        }
    }

    /// keepalived tells the others as it stops, so one of them takes over within a second.
    pub(crate) async fn stand_down(&mut self) {
        if let Some(running) = &mut self.keepalived {
            running.stop().await;
        }
        self.keepalived = None;
        if let Err(error) = self.release().await {
            tracing::warn!(%error, "cannot give up the ingress VIP");
        }
    }

    async fn release(&self) -> Result<(), Error> {
        // Only as keepalived adds it: a VIP that is by mistake a node's own must not cut that off.
        for held in
            self.find(self.vip).await?.into_iter().filter(|held| held.header.prefix_len == 32)
        {
            let deletion = self.netlink.address().del(held).execute();
            deletion.await.map_err(Error::kernel(format!("remove {}", self.vip)))?;
        }
        Ok(())
    }

    /// The name and subnet of the interface that has `own`, if the VIP is on that subnet too.
    async fn uplink(&self, own: Ipv4Addr) -> Result<(String, Ipv4Net), Error> {
        let held = self.find(own).await?.into_iter().next().ok_or(Error::NoUplink(own))?.header;
        let subnet =
            Ipv4Net::new(own, held.prefix_len).ok().filter(|subnet| subnet.contains(&self.vip));
        let link = self.netlink.link().get().match_index(held.index).execute().try_next().await;
        let attributes =
            link.map_err(Error::kernel("look up the uplink"))?.map(|link| link.attributes);
        let name = attributes.into_iter().flatten().find_map(|attribute| match attribute {
            LinkAttribute::IfName(name) => Some(name),
            _ => None,
        });
        name.zip(subnet).ok_or(Error::OffSubnet(own))
    }

    async fn find(&self, address: Ipv4Addr) -> Result<Vec<AddressMessage>, Error> {
        let matches =
            self.netlink.address().get().set_address_filter(IpAddr::V4(address)).execute();
        matches.try_collect().await.map_err(Error::kernel("list addresses"))
    }
}

/// Port 80 is tried first, since a TLS server would log each check as a failed handshake.
async fn serves_ingress(own: Ipv4Addr) -> bool {
    for port in INGRESS_PORTS {
        if matches!(timeout(CHECK_DEADLINE, TcpStream::connect((own, port))).await, Ok(Ok(_))) {
            return true;
        }
    }
    false
}
