//! The default pod network: each pod on a veth pair, and a VXLAN tunnel between nodes.
//!
//! Everything derives from the Nodes' podCIDRs and addresses, so agents only read from the API.

mod cni;
mod device;
mod forwarding;
mod topology;

use std::time::Duration;

use ipnet::Ipv4Net;
use rtnetlink::Handle;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use self::topology::Topology;
use crate::{Error, Options, REPAIR_INTERVAL, nodes::Nodes};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Runs the network for ever or, without a cluster CIDR, removes it and returns.
pub(crate) async fn run(netlink: &Handle, options: &Options, nodes: watch::Receiver<Nodes>) {
    let Some(cluster) = options.cluster_cidr else {
        retry(|| cni::remove_config(&options.cni_conf_dir)).await;
        return retry(|| device::remove(netlink)).await;
    };
    retry(|| cni::install_plugins(&options.cni_source, &options.cni_bin_dir)).await;
    maintain(netlink, options, cluster.trunc(), nodes).await;
}

/// Leaves the host alone until the Nodes are known, then keeps it in line with the last ones seen.
async fn maintain(
    netlink: &Handle,
    options: &Options,
    cluster: Ipv4Net,
    mut nodes: watch::Receiver<Nodes>,
) {
    let mut topology = None;
    let mut pause = REPAIR_INTERVAL;
    loop {
        match timeout(pause, nodes.changed()).await {
            Ok(Ok(())) => topology = plan(cluster, &options.node_name, &nodes.borrow_and_update()),
            Ok(Err(_closed)) => return,
            Err(_elapsed) => {}
        }
        pause = REPAIR_INTERVAL;
        if let Some(topology) = &topology
            && let Err(error) = apply(netlink, options, topology).await
        {
            warn!(%error, "cannot set up the pod network; retrying");
            pause = RETRY_INTERVAL;
        }
    }
}

fn plan(cluster: Ipv4Net, name: &str, nodes: &Nodes) -> Option<Topology> {
    let topology = Topology::new(cluster, name, nodes)
        .inspect_err(|reason| info!(node = name, %reason, "waiting for this Node"))
        .ok()?;
    for (node, reason) in &topology.ignored {
        info!(node, %reason, "not routing to a Node");
    }
    Some(topology)
}

async fn apply(netlink: &Handle, options: &Options, topology: &Topology) -> Result<(), Error> {
    let device = device::ensure(netlink, topology.local).await?;
    // This file makes the Node Ready, so it is written before the routes to the peers.
    cni::write_config(&options.cni_conf_dir, topology.cluster, topology.local, device.mtu).await?;
    forwarding::sync(netlink, device.index, &topology.peers).await
}

/// Retries rather than fails, because exiting would take the API away from this node's pods.
async fn retry<F: Future<Output = Result<(), Error>>>(step: impl Fn() -> F) {
    while let Err(error) = step().await {
        warn!(%error, "cannot prepare the host; retrying");
        sleep(RETRY_INTERVAL).await;
    }
}
