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

/// How long a replica that is told to stop goes on serving, while its successor starts.
const HANDOVER: Duration = Duration::from_secs(5);

pub struct Settings {
    /// How many servers share the agents' address.
    pub replicas: u8,
    /// Where API servers come in.
    pub egress: Door,
    /// Where agents come in, with their kubelets' client certificates.
    pub agents: Door,
    /// The authority of kubelets' serving certificates.
    pub serving_authority: String,
    /// The addresses of all the cluster's pods.
    pub pod_ranges: Vec<IpNet>,
    /// All that the server itself connects to.
    pub direct: Vec<Endpoint>,
    /// Judges the addresses that those resolve to.
    pub guard: Guard,
}

/// A port's TLS.
pub struct Door {
    pub identity: Credential,
    /// The authority whose clients are admitted.
    pub authority: String,
}

pub struct Server {
    settings: Settings,
    /// New for each process, since a restarted container has lost its links.
    replica: String,
    egress_tls: TlsAcceptor,
    agents_tls: TlsAcceptor,
    addresses: AddressVerifier,
    /// `None` until the Nodes have been listed.
    nodes: watch::Receiver<Option<Nodes>>,
    links: watch::Sender<BTreeMap<String, Link>>,
    /// Spreads the connections that any agent may carry.
    turn: AtomicUsize,
    connections: Semaphore,
    leaving: CancellationToken,
}

impl Server {
    /// Only agents of `nodes` are admitted, and only while they are there.
    pub fn new(settings: Settings, nodes: watch::Receiver<Option<Nodes>>) -> Result<Self, Error> {
        let Settings { egress, agents, .. } = &settings;
        Ok(Self {
            replica: random::text::<12>()?,
            egress_tls: tls::acceptor(&egress.identity, &egress.authority, None)?,
            agents_tls: tls::acceptor(&agents.identity, &agents.authority, Some(link::PROTOCOL))?,
            addresses: AddressVerifier::new(&settings.serving_authority)?,
            nodes,
            links: watch::Sender::default(),
            turn: AtomicUsize::new(0),
            connections: Semaphore::new(link::MAX_STREAMS as usize),
            leaving: CancellationToken::new(),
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
        let handing_over = async {
            shutdown.cancelled().await;
            server.leaving.cancel();
            timeout(HANDOVER, server.links.subscribe().wait_for(BTreeMap::is_empty)).await.ok();
        };
        tokio::select! {
            never = listener::serve(egress, &server, Self::serve_api_server) => match never {},
            never = listener::serve(agents, &server, Self::serve_agent) => match never {},
            () = handing_over => {}
        }
    }
}
