//! The media server and the agents' API.

mod agents;
mod connections;
mod iso;
mod media;
mod tickets;

use std::{
    fmt::Display,
    fs,
    net::{IpAddr, Ipv6Addr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::http::StatusCode;
use hangar_crds::{BareMetalHost, bare_metal_host::Operation};
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

pub(super) use self::tickets::Ticket;
use self::{
    iso::Iso,
    tickets::{TicketScope, Tickets},
};
use crate::{
    host::{Error, HostController},
    server_settings::{CA, CERTIFICATE, KEY, TLS_PORT, TOKEN_KEY},
};

const MIN_TOKEN_KEY: usize = 16;
const RELOAD_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "server")]
pub(super) struct Options {
    /// Holds ca.crt, tls.crt, tls.key and token.key. Renewed certificates are picked up.
    #[arg(long, value_name = "DIR")]
    credentials: PathBuf,
    /// A name or address of this server. BMCs are given the first, and agents all of them.
    #[arg(long = "media-host", value_name = "HOST", required = true)]
    media_hosts: Vec<String>,
    /// The HTTPS port, for agents and BMCs.
    #[arg(long, value_name = "PORT", default_value_t = TLS_PORT)]
    tls_port: u16,
    /// A port on which BMCs fetch the ISO without TLS. Agents still use TLS.
    #[arg(long, value_name = "PORT")]
    plain_port: Option<u16>,
    /// The address to serve on. Without one, all of them.
    #[arg(long, value_name = "ADDRESS")]
    bind_address: Option<IpAddr>,
    /// The host agent's ISO.
    #[arg(long, value_name = "PATH", default_value = "/usr/share/hangar/host-agent.iso")]
    iso: PathBuf,
}

pub(super) struct Server {
    options: Options,
    tickets: Tickets,
    identity: Mutex<Identity>,
    /// Power management and live images still work without the ISO.
    iso: Result<Arc<Iso>, UnusableIso>,
    media_origin: String,
    agent_addresses: Vec<String>,
}

/// Why the agent's ISO could not be opened at startup.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the host agent's ISO {} is unusable ({cause}): use an image that has one", path.display())]
pub(super) struct UnusableIso {
    path: PathBuf,
    cause: String,
}

struct Identity {
    ca: String,
    acceptor: TlsAcceptor,
}

impl Server {
    pub(super) fn new(options: Options) -> Result<Self, Error> {
        let key = read(&options.credentials, TOKEN_KEY, |key| {
            (key.len() >= MIN_TOKEN_KEY).then_some(key)
        })?;
        let iso = Iso::open(&options.iso)
            .map(Arc::new)
            .map_err(|error| UnusableIso { path: options.iso.clone(), cause: error.to_string() });
        if let Err(error) = &iso {
            tracing::error!("{error}");
        }
        let first = options.media_hosts.first().map_or("", String::as_str);
        Ok(Self {
            tickets: Tickets::new(&key),
            identity: Identity::load(&options.credentials)?.into(),
            iso,
            media_origin: match options.plain_port {
                Some(port) => format!("http://{}", host_and_port(first, port)),
                None => format!("https://{}", host_and_port(first, options.tls_port)),
            },
            agent_addresses: options
                .media_hosts
                .iter()
                .map(|host| host_and_port(host, options.tls_port))
                .collect(),
            options,
        })
    }

    pub(super) fn media_url(&self, ticket: Ticket) -> String {
        format!(
            "{}/media/{}.iso",
            self.media_origin,
            self.tickets.issue(TicketScope::Media, ticket)
        )
    }

    /// Removes the ticket's tokens from `text`.
    pub(super) fn scrub(&self, ticket: Ticket, text: String) -> String {
        self.tickets.scrub(ticket, text)
    }

    /// Binds the ports, and returns the future that serves them for ever.
    pub(super) async fn listen(controller: &Arc<HostController>) -> Result<impl Future, Error> {
        let server = &controller.server;
        let secure = server.bind(server.options.tls_port).await?;
        let plain = match server.options.plain_port {
            Some(port) => Some(server.bind(port).await?),
            None => None,
        };
        let media = media::routes().with_state(Arc::clone(controller));
        let all = agents::routes().with_state(Arc::clone(controller)).merge(media.clone());
        Ok(futures::future::join3(
            connections::serve(secure, all, || Some(server.identity.lock().acceptor.clone())),
            futures::future::OptionFuture::from(
                plain.map(|plain| connections::serve(plain, media, || None)),
            ),
            server.reload(),
        ))
    }

    async fn bind(&self, port: u16) -> Result<TcpListener, Error> {
        hangar_controller_kit::listen(self.options.bind_address, port)
            .await
            .map_err(|source| Error::Listen { port, source })
    }

    async fn reload(&self) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            match Identity::load(&self.options.credentials) {
                Ok(identity) => *self.identity.lock() = identity,
                Err(error) => tracing::warn!(%error, "keeping the old certificate"),
            }
        }
    }
}

impl Identity {
    fn load(directory: &Path) -> Result<Self, Error> {
        let ca = read(directory, CA, |pem| {
            String::from_utf8(pem).ok().filter(|pem| hangar_pki::check_certificates(pem).is_ok())
        })?;
        let chain = read(directory, CERTIFICATE, |pem| {
            CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>().ok()
        })?;
        let config = read(directory, KEY, |pem| {
            let key = PrivateKeyDer::from_pem_slice(&pem).ok()?;
            let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
            let builder = builder.with_safe_default_protocol_versions().ok()?;
            builder.with_no_client_auth().with_single_cert(chain, key).ok()
        })?;
        Ok(Self { ca, acceptor: Arc::new(config).into() })
    }
}

impl<'a> Ticket<'a> {
    pub(super) fn of(host: &'a BareMetalHost, operation: &'a Operation) -> Self {
        Self { uid: host.metadata.uid.as_deref().unwrap_or_default(), operation: &operation.id }
    }
}

/// `parse` gives no cause, because a parser's message can quote a key.
fn read<T>(
    directory: &Path,
    name: &str,
    parse: impl FnOnce(Vec<u8>) -> Option<T>,
) -> Result<T, Error> {
    let path = directory.join(name);
    match fs::read(&path) {
        Ok(bytes) => parse(bytes).ok_or(Error::Malformed(path)),
        Err(source) => Err(Error::Unreadable { path, source }),
    }
}

fn host_and_port(host: &str, port: u16) -> String {
    match host.parse::<Ipv6Addr>() {
        Ok(address) => format!("[{address}]:{port}"),
        Err(_) => format!("{host}:{port}"),
    }
}

fn unavailable(error: impl Display) -> StatusCode {
    tracing::warn!(%error, "cannot answer a server");
    StatusCode::SERVICE_UNAVAILABLE
}
