//! The tunnel's server, as it runs beside each control plane.
//!
//! It is ready as soon as it listens. It needs the API server only to watch the Nodes, and the API
//! server needs it only for outbound calls.

mod nodes;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use axum::{Router, routing::get};
use hangar_pki::Credential;
use ipnet::IpNet;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::{Endpoint, Server, Settings, TlsSettings};

/// The server's command line.
#[derive(clap::Args, Debug)]
pub struct Options {
    /// Kubeconfig with which to watch the hosted cluster's Nodes
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// How many replicas each agent is to look for
    #[arg(long)]
    replicas: u8,
    /// A range of the hosted cluster's pod addresses
    #[arg(long, value_name = "CIDR")]
    pod_range: Vec<IpNet>,
    /// Ignore Nodes' podCIDRs, which a kubelet can set itself where nothing allocates them
    #[arg(long, value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    distrust_node_pod_ranges: bool,
    /// Where the audit webhook is, which alone is reached without a worker
    #[arg(long, value_name = "HOST:PORT")]
    audit_webhook: Option<Endpoint>,

    /// Port for API servers
    #[arg(long, value_name = "PORT")]
    egress_port: u16,
    /// Certificate to show them
    #[arg(long, value_name = "FILE")]
    egress_cert: PathBuf,
    /// Its key
    #[arg(long, value_name = "FILE")]
    egress_key: PathBuf,
    /// CA of their certificates
    #[arg(long, value_name = "FILE")]
    egress_ca: PathBuf,

    /// Port for node agents
    #[arg(long, value_name = "PORT")]
    agents_port: u16,
    /// Certificate to show them
    #[arg(long, value_name = "FILE")]
    agents_cert: PathBuf,
    /// Its key
    #[arg(long, value_name = "FILE")]
    agents_key: PathBuf,
    /// CA of kubelets' client certificates
    #[arg(long, value_name = "FILE")]
    client_ca: PathBuf,
    /// CA of kubelets' serving certificates
    #[arg(long, value_name = "FILE")]
    serving_ca: PathBuf,

    /// Port for /healthz
    #[arg(long, value_name = "PORT")]
    health_port: u16,
}

/// Why the server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This port could not be bound.
    #[error("cannot listen on port {0}")]
    Listen(u16, #[source] io::Error),
    /// This certificate, key or CA file is unreadable.
    #[error("cannot read {0}")]
    File(PathBuf, #[source] io::Error),
    /// This certificate, or its key, is malformed.
    #[error("cannot use the certificate {0}")]
    Certificate(PathBuf, #[source] hangar_pki::Error),
    /// No client can be built from `--kubeconfig`.
    #[error("cannot use the kubeconfig")]
    Kubeconfig(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The server rejected its TLS settings.
    #[error(transparent)]
    Tunnel(#[from] crate::Error),
}

/// Serves until `shutdown`. Only start-up can fail.
pub async fn run(options: Options, shutdown: CancellationToken) -> Result<(), Error> {
    let client = nodes::client(&options.kubeconfig).await.map_err(Error::Kubeconfig)?;
    let (nodes, known_nodes) = watch::channel(None);
    let server = Server::new(options.settings()?, known_nodes)?;
    let egress = listen(options.egress_port).await?;
    let agents = listen(options.agents_port).await?;
    let health = Router::new().route("/healthz", get("ok\n"));
    let health = axum::serve(listen(options.health_port).await?, health);
    tracing::info!("serving the tunnel");
    tokio::select! {
        () = server.serve(egress, agents, shutdown) => {}
        () = nodes::follow(client, nodes, !options.distrust_node_pod_ranges) => {}
        _ = health => {}
    }
    Ok(())
}

impl Options {
    fn settings(&self) -> Result<Settings, Error> {
        Ok(Settings {
            replicas: self.replicas,
            egress: tls_settings(&self.egress_cert, &self.egress_key, &self.egress_ca)?,
            agents: tls_settings(&self.agents_cert, &self.agents_key, &self.client_ca)?,
            serving_ca: read(&self.serving_ca)?,
            pod_ranges: self.pod_range.clone(),
            direct: self.audit_webhook.iter().cloned().collect(),
            guard: hangar_egress::guard_address,
        })
    }
}

fn tls_settings(certificate: &Path, key: &Path, client_ca: &Path) -> Result<TlsSettings, Error> {
    let identity = Credential::parse(&read(certificate)?, &read(key)?)
        .map_err(|cause| Error::Certificate(certificate.into(), cause))?;
    Ok(TlsSettings { identity, client_ca: read(client_ca)? })
}

fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(|cause| Error::File(path.into(), cause))
}

async fn listen(port: u16) -> Result<TcpListener, Error> {
    hangar_controller_kit::listen(None, port).await.map_err(|cause| Error::Listen(port, cause))
}
