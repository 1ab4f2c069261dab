//! The agent on every worker of a hosted cluster. It has three independent jobs:
//!
//! - It serves the API at a node-local address. That address is the endpoint of the `kubernetes`
//!   Service, which must be an IP, while the control plane may be published under a name.
//! - It attaches to the control plane's tunnel, through which the API server reaches this node.
//! - It runs the default pod network: the reference CNI plugins on a node, VXLAN between nodes.
//!
//! Where the cluster asks for them, it also takes its turn at holding the ingress VIP, and serves the
//! image registry on loopback.
//!
//! Stopping the agent undoes neither the API's address nor the network, so pods keep both across a
//! restart. It hands the VIP on.

mod api_address;
mod error;
mod ingress_vip;
mod nodes;
mod pod_network;
mod proxy;
mod registry;
mod tunnel;
pub mod upgrade;

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddrV4},
    path::PathBuf,
    time::Duration,
};

use futures::{FutureExt, future::OptionFuture};
use hangar_router::passthrough::Envelope;
use hangar_tunnel::Endpoint;
use ipnet::Ipv4Net;
use rtnetlink::Handle;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

pub use crate::error::Error;
use crate::{ingress_vip::Holder, nodes::Nodes};

/// How often the host is checked for changes that something else made.
const REPAIR_INTERVAL: Duration = Duration::from_secs(30);

/// The agent's command line.
#[derive(clap::Args, Debug)]
pub struct Options {
    /// Name of the Node that this agent runs on
    #[arg(long, env = "NODE_NAME")]
    pub node_name: String,

    /// The control plane's published endpoint
    #[arg(long, value_name = "HOST:PORT")]
    pub api_server: Endpoint,

    /// Server name under which a router in front of the API takes pods' connections
    #[arg(long, value_name = "NAME")]
    pub api_envelope: Option<Envelope>,

    /// Node-local address at which pods reach the API
    #[arg(long, value_name = "IP:PORT")]
    pub api_listen: SocketAddrV4,

    #[command(flatten)]
    pub tunnel: tunnel::Options,

    /// Range of all pod addresses; omit it to leave the pod network to another provider
    #[arg(long, value_name = "IPV4_CIDR")]
    pub cluster_cidr: Option<Ipv4Net>,

    /// Address to hold, in turn with the other nodes, while this one answers on port 80 or 443
    #[arg(long, value_name = "IPV4")]
    pub ingress_vip: Option<Ipv4Addr>,

    /// The cluster's image registry, to serve at localhost:5000
    #[arg(long, value_name = "HOST:PORT")]
    pub registry: Option<Endpoint>,

    /// Directory that holds the reference CNI plugins
    #[arg(long, value_name = "DIR", default_value = "/opt/cni/bin")]
    pub cni_source: PathBuf,

    /// Where the host's CNI plugin directory is mounted
    #[arg(long, value_name = "DIR", default_value = "/host/opt/cni/bin")]
    pub cni_bin_dir: PathBuf,

    /// Where the host's CNI configuration directory is mounted
    #[arg(long, value_name = "DIR", default_value = "/host/etc/cni/net.d")]
    pub cni_conf_dir: PathBuf,
}

/// Runs the agent until `shutdown`. Only start-up can fail: later faults are logged and retried.
pub async fn run(options: Options, shutdown: CancellationToken) -> Result<(), Error> {
    let (connection, netlink, _) = rtnetlink::new_connection().map_err(Error::NetlinkSocket)?;
    tokio::spawn(connection);
    let mut holder = options.ingress_vip.map(|vip| Holder::new(vip, netlink.clone()));
    let outcome = shutdown.run_until_cancelled(serve(&options, &netlink, holder.as_mut())).await;
    if let Some(holder) = &mut holder {
        holder.stand_down().await;
    }
    outcome.unwrap_or(Ok(()))
}

async fn serve(
    options: &Options,
    netlink: &Handle,
    holder: Option<&mut Holder>,
) -> Result<(), Error> {
    let address = options.api_listen;
    api_address::assign(netlink, *address.ip()).await?;
    let listener =
        TcpListener::bind(address).await.map_err(|cause| Error::Listen { address, cause })?;
    tracing::info!(%address, upstream = %options.api_server, "serving the API");

    let needs_nodes = options.cluster_cidr.is_some() || holder.is_some();
    let client = needs_nodes.then(|| nodes::client(&options.api_server)).transpose();
    let (client, (sender, nodes)) = (client.map_err(Error::Client)?, watch::channel(Nodes::new()));
    let as_asked = futures::future::join4(
        pod_network::run(netlink, options, nodes.clone()),
        OptionFuture::from(client.map(|client| nodes::follow(client, sender))),
        OptionFuture::from(holder.map(|holder| holder.take_turns(&options.node_name, &nodes))),
        OptionFuture::from(options.registry.as_ref().map(registry::serve)),
    );
    let as_asked = as_asked.then(|_| std::future::pending::<Infallible>());
    tokio::select! {
        never = proxy::serve(listener, &options.api_server, options.api_envelope.as_ref()) => match never {},
        never = api_address::keep(netlink, *address.ip()) => match never {},
        never = tunnel::attach(&options.tunnel) => match never {},
        never = as_asked => match never {},
    }
}
