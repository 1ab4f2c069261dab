//! TLS with a certificate that can change while serving.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::serve::Listener;
use hangar_pki::Credential;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The certificate for new connections. None until the first has been loaded.
pub(crate) type Certificate = Option<TlsAcceptor>;

type Connection = (TlsStream<TcpStream>, SocketAddr);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The parser's own message may quote the key.
    #[error("the certificate or its key is not PEM")]
    Pem(#[from] pem::Error),
    #[error("cannot serve the certificate: {0}")]
    Rustls(#[from] rustls::Error),
}

pub(crate) fn acceptor(credential: &Credential) -> Result<TlsAcceptor, Error> {
    let certificate = CertificateDer::from_pem_slice(credential.certificate.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(credential.key.pem().as_bytes())?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    Ok(Arc::new(config).into())
}

pub(crate) struct TlsListener {
    socket: TcpListener,
    certificate: watch::Receiver<Certificate>,
    /// Handshakes run as tasks of their own, so that a silent client delays no other.
    handshakes: JoinSet<Option<Connection>>,
}

impl TlsListener {
    pub(crate) fn new(socket: TcpListener, certificate: watch::Receiver<Certificate>) -> Self {
        Self { socket, certificate, handshakes: JoinSet::new() }
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> Connection {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.socket) => {
                    let certificate = self.certificate.borrow().clone();
                    self.handshakes.spawn(handshake(certificate, stream, peer));
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

async fn handshake(
    certificate: Certificate,
    stream: TcpStream,
    peer: SocketAddr,
) -> Option<Connection> {
    let outcome = timeout(HANDSHAKE_TIMEOUT, certificate?.accept(stream)).await.ok()?;
    let stream = outcome.inspect_err(|error| tracing::debug!(%peer, %error, "a handshake failed"));
    Some((stream.ok()?, peer))
}
