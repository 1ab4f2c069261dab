//! Runs keepalived for as long as this node's ingress controller answers, so that one such node
//! holds the ingress VIP.

mod hosts;
mod keepalived;

use std::{net::Ipv4Addr, time::Duration};

use ipnet::Ipv4Net;
use rtnetlink::{Handle, packet_route::link::LinkAttribute};
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{sleep, timeout},
};

use self::keepalived::{Keepalived, Settings};
use crate::{
    Error, REPAIR_INTERVAL,
    netlink::{find_address, uplink_attributes},
    nodes::Nodes,
};

const INGRESS_PORTS: [u16; 2] = [80, 443];
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_TIMEOUT: Duration = Duration::from_millis(750);
/// More than one, so that a single lost packet does not move the VIP.
const FAILURE_THRESHOLD: u32 = 2;

/// This node's part in the election of the VIP's holder.
pub(crate) struct IngressVip {
    vip: Ipv4Addr,
    netlink: Handle,
    keepalived: Option<Keepalived>,
}

impl IngressVip {
    pub(crate) fn new(vip: Ipv4Addr, netlink: Handle) -> Self {
        Self { vip, netlink, keepalived: None }
    }

    pub(crate) async fn run(&mut self, name: &str, nodes: &watch::Receiver<Nodes>) {
        // An agent that was killed may have left the address behind.
        self.stop().await;
        let mut failures = 0_u32;
        loop {
            sleep(CHECK_INTERVAL).await;
            let Some(node_address) = nodes.borrow().get(name).and_then(|node| node.address) else {
                continue;
            };
            failures =
                if serves_ingress(node_address).await { 0 } else { failures.saturating_add(1) };
            if failures == 0 {
                let all: Vec<_> = nodes.borrow().values().filter_map(|node| node.address).collect();
                if let Err(error) = self.start_or_reload(name, node_address, &all).await {
                    tracing::warn!(%error, "cannot stand for the ingress VIP; retrying");
                    self.stop().await;
                    sleep(REPAIR_INTERVAL).await;
                }
            } else if failures >= FAILURE_THRESHOLD && self.keepalived.is_some() {
                tracing::info!(
                    "nothing answers on port 80 or 443; leaving the ingress VIP to others"
                );
                self.stop().await;
            }
        }
    }

    async fn start_or_reload(
        &mut self,
        name: &str,
        node_address: Ipv4Addr,
        all: &[Ipv4Addr],
    ) -> Result<(), Error> {
        if all.contains(&self.vip) {
            return Err(Error::VipInUse(self.vip));
        }
        hosts::pin(name, node_address).await?;
        let (interface, subnet) = self.uplink(node_address).await?;
        let peers =
            all.iter().copied().filter(|peer| *peer != node_address && subnet.contains(peer));
        let settings = Settings { vip: self.vip, interface, node_address, peers: peers.collect() };
        match &mut self.keepalived {
            Some(running) => running.reload(settings).await,
            None => {
                self.keepalived = Some(Keepalived::start(settings).await?);
                Ok(())
            }
        }
    }

    /// keepalived tells the others as it stops, so one of them takes over within a second.
    pub(crate) async fn stop(&mut self) {
        if let Some(running) = &mut self.keepalived {
            running.stop().await;
        }
        self.keepalived = None;
        if let Err(error) = self.release().await {
            tracing::warn!(%error, "cannot give up the ingress VIP");
        }
    }

    async fn release(&self) -> Result<(), Error> {
        let assigned = find_address(&self.netlink, self.vip).await?;
        // keepalived adds it as a /32. Any other is the node's own address, which must stay.
        for address in assigned.into_iter().filter(|address| address.header.prefix_len == 32) {
            let deletion = self.netlink.address().del(address).execute();
            deletion.await.map_err(Error::kernel(format!("remove {}", self.vip)))?;
        }
        Ok(())
    }

    /// The name and subnet of the interface that has `node_address`, if the VIP is on that subnet.
    async fn uplink(&self, node_address: Ipv4Addr) -> Result<(String, Ipv4Net), Error> {
        let assigned = find_address(&self.netlink, node_address).await?;
        let header = &assigned.first().ok_or(Error::NoUplink(node_address))?.header;
        let subnet = Ipv4Net::new(node_address, header.prefix_len).ok();
        let subnet = subnet.filter(|subnet| subnet.contains(&self.vip));
        let attributes = uplink_attributes(&self.netlink, header.index).await?;
        let name = attributes.into_iter().find_map(|attribute| match attribute {
            LinkAttribute::IfName(name) => Some(name),
            _ => None,
        });
        name.zip(subnet).ok_or(Error::OffSubnet(node_address))
    }
}

/// Port 80 is tried first, since a TLS server would log each check as a failed handshake.
async fn serves_ingress(node_address: Ipv4Addr) -> bool {
    for port in INGRESS_PORTS {
        let connected = timeout(CHECK_TIMEOUT, TcpStream::connect((node_address, port))).await;
        if matches!(connected, Ok(Ok(_))) {
            return true;
        }
    }
    false
}
