//! The control plane's end: API servers ask it for connections, and agents attach to it.

mod agents;
mod direct;
mod egress;
mod listener;
mod refusal;
mod routing;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use hangar_pki::{Credential, random};
use ipnet::IpNet;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::agents::Link;
pub use self::routing::{Node, Nodes};
use crate::{
    Endpoint, Error, Guard, link,
    tls::{self, AddressVerifier},
};

/// How long a terminating replica goes on serving, while its successor starts.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// The configuration of a [`Server`].
pub struct Settings {
    /// How many servers share the agents' address.
    pub replicas: u8,
    /// TLS for the port that API servers connect to.
    pub egress: TlsSettings,
    /// TLS for the port that agents connect to, with their kubelets' client certificates.
    pub agents: TlsSettings,
    /// The CA bundle of kubelets' serving certificates, in PEM.
    pub serving_ca: String,
    /// The addresses of all the cluster's pods.
    pub pod_ranges: Vec<IpNet>,
    /// The only endpoints that the server connects to itself, without an agent.
    pub direct: Vec<Endpoint>,
    /// Decides whether an address that one of those resolves to may be connected to.
    pub guard: Guard,
}

/// The mutual TLS of one port.
pub struct TlsSettings {
    /// The server's certificate and key.
    pub identity: Credential,
    /// The CA bundle whose clients are admitted, in PEM.
    pub client_ca: String,
}

/// One replica of the control plane's end of the tunnel.
pub struct Server {
    settings: Settings,
    /// This replica's name. It is new for each process, since a restarted container has lost its
    /// links.
    replica: String,
    egress_tls: TlsAcceptor,
    agents_tls: TlsAcceptor,
    addresses: AddressVerifier,
    /// `None` until the Nodes have been listed.
    nodes: watch::Receiver<Option<Nodes>>,
    links: watch::Sender<BTreeMap<String, Link>>,
    /// The round-robin counter for connections that any agent may carry.
    next_link: AtomicUsize,
    connections: Semaphore,
    terminating: CancellationToken,
}

impl Server {
    /// Only agents of `nodes` are admitted, and only while they are there.
    pub fn new(settings: Settings, nodes: watch::Receiver<Option<Nodes>>) -> Result<Self, Error> {
        let Settings { egress, agents, .. } = &settings;
        Ok(Self {
            replica: random::text::<12>()?,
            egress_tls: tls::acceptor(&egress.identity, &egress.client_ca, None)?,
            agents_tls: tls::acceptor(&agents.identity, &agents.client_ca, Some(link::PROTOCOL))?,
            addresses: AddressVerifier::new(&settings.serving_ca)?,
            nodes,
            links: watch::Sender::default(),
            next_link: AtomicUsize::new(0),
            connections: Semaphore::new(link::MAX_STREAMS as usize),
            terminating: CancellationToken::new(),
            settings,
        })
    }

    /// Serves until a little after `shutdown`, or until dropped.
    pub async fn serve(
        self,
        egress: TcpListener,
        agents: TcpListener,
        shutdown: CancellationToken,
    ) {
        let server = Arc::new(self);
        let shutting_down = async {
            shutdown.cancelled().await;
            server.terminating.cancel();
            timeout(SHUTDOWN_TIMEOUT, server.links.subscribe().wait_for(BTreeMap::is_empty))
                .await
                .ok();
        };
        tokio::select! {
            never = listener::serve(egress, &server, Self::serve_api_server) => match never {},
            never = listener::serve(agents, &server, Self::serve_agent) => match never {},
            () = shutting_down => {}
        }
    }
}
