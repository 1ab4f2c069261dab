//! The agent on every worker of a hosted cluster. It has three independent jobs:
//!
//! - It serves the API at a node-local address. That address is the endpoint of the `kubernetes`
//!   Service, which must be an IP, while the control plane may be published under a name.
//! - It attaches to the control plane's tunnel, through which the API server reaches this node.
//! - It runs the default pod network: the reference CNI plugins on a node, VXLAN between nodes.
//!
//! Where the cluster asks for them, it also runs keepalived for the ingress VIP, and serves the
//! image registry on loopback.
//!
//! Stopping the agent undoes neither the API's address nor the network, so pods keep both across a
//! restart. It does give up the VIP.
//!
//! [`upgrade`] is not part of that process. It holds the one-off jobs that change a node in place.

mod api_address;
mod error;
mod ingress_vip;
mod netlink;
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
use crate::{ingress_vip::IngressVip, nodes::Nodes};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// How often the host is checked for changes that something else made.
const REPAIR_INTERVAL: Duration = Duration::from_secs(30);

/// The agent's command line.
#[derive(clap::Args, Debug)]
pub struct Options {
    /// Name of the Node that this agent runs on
    #[arg(long, env = "NODE_NAME")]
    node_name: String,

    /// The control plane's published endpoint
    #[arg(long, value_name = "HOST:PORT")]
    api_server: Endpoint,

    /// Server name under which a router in front of the API takes pods' connections
    #[arg(long, value_name = "NAME")]
    api_envelope: Option<Envelope>,

    /// Node-local address at which pods reach the API
    #[arg(long, value_name = "IP:PORT")]
    api_listen: SocketAddrV4,

    #[command(flatten)]
    tunnel: tunnel::Options,

    /// Range of all pod addresses; omit it to leave the pod network to another provider
    #[arg(long, value_name = "IPV4_CIDR")]
    cluster_cidr: Option<Ipv4Net>,

    /// Address to hold, in turn with the other nodes, while this one answers on port 80 or 443
    #[arg(long, value_name = "IPV4")]
    ingress_vip: Option<Ipv4Addr>,

    /// The cluster's image registry, to serve at localhost:5000
    #[arg(long, value_name = "HOST:PORT")]
    registry: Option<Endpoint>,

    /// Directory that holds the reference CNI plugins
    #[arg(long, value_name = "DIR", default_value = "/opt/cni/bin")]
    cni_source: PathBuf,

    /// Where the host's CNI plugin directory is mounted
    #[arg(long, value_name = "DIR", default_value = "/host/opt/cni/bin")]
    cni_bin_dir: PathBuf,

    /// Where the host's CNI configuration directory is mounted
    #[arg(long, value_name = "DIR", default_value = "/host/etc/cni/net.d")]
    cni_conf_dir: PathBuf,
}

/// Runs the agent until `shutdown`. Only start-up can fail: later faults are logged and retried.
pub async fn run(options: Options, shutdown: CancellationToken) -> Result<(), Error> {
    let (connection, netlink, _) = rtnetlink::new_connection().map_err(Error::NetlinkSocket)?;
    tokio::spawn(connection);
    let mut ingress_vip = options.ingress_vip.map(|vip| IngressVip::new(vip, netlink.clone()));
    let outcome =
        shutdown.run_until_cancelled(serve(&options, &netlink, ingress_vip.as_mut())).await;
    if let Some(ingress_vip) = &mut ingress_vip {
        ingress_vip.stop().await;
    }
    outcome.unwrap_or(Ok(()))
}

async fn serve(
    options: &Options,
    netlink: &Handle,
    ingress_vip: Option<&mut IngressVip>,
) -> Result<(), Error> {
    let address = options.api_listen;
    api_address::assign(netlink, *address.ip()).await?;
    let listener =
        TcpListener::bind(address).await.map_err(|cause| Error::Listen { address, cause })?;
    tracing::info!(%address, upstream = %options.api_server, "serving the API");

    let needs_nodes = options.cluster_cidr.is_some() || ingress_vip.is_some();
    let client = needs_nodes.then(|| nodes::client(&options.api_server)).transpose();
    let client = client.map_err(Error::Client)?;
    let (sender, nodes) = watch::channel(Nodes::new());
    let optional_jobs = futures::future::join4(
        pod_network::run(netlink, options, nodes.clone()),
        OptionFuture::from(client.map(|client| nodes::follow(client, sender))),
        OptionFuture::from(ingress_vip.map(|vip| vip.run(&options.node_name, &nodes))),
        OptionFuture::from(options.registry.as_ref().map(registry::serve)),
    );
    let optional_jobs = optional_jobs.then(|_| std::future::pending::<Infallible>());
    tokio::select! {
        never = proxy::serve(listener, &options.api_server, options.api_envelope.as_ref()) => match never {},
        never = api_address::maintain(netlink, *address.ip()) => match never {},
        never = tunnel::attach(&options.tunnel) => match never {},
        never = optional_jobs => match never {},
    }
}
