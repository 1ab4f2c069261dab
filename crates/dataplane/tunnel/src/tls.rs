//! Mutual TLS 1.3, with one CA bundle for each kind of peer.

use std::{net::IpAddr, sync::Arc};

use hangar_pki::Credential;
use rustls::{
    CipherSuite, ClientConfig, RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use tokio::{io::BufReader, net::TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector, server::TlsStream};

use crate::Error;

const READ_BUFFER: usize = 64 * 1024;
const NODE_USER_PREFIX: &str = "system:node:";
const NODES_GROUP: &str = "system:nodes";

/// A connection whose client has shown a certificate that the CA issued.
pub(crate) type Accepted = TlsStream<BufReader<TcpStream>>;

/// rustls would otherwise read a few kilobytes with each system call.
pub(crate) fn buffered(socket: TcpStream) -> BufReader<TcpStream> {
    BufReader::with_capacity(READ_BUFFER, socket)
}

pub(crate) fn acceptor(
    identity: &Credential,
    clients: &str,
    protocol: Option<&[u8]>,
) -> Result<TlsAcceptor, Error> {
    let clients = WebPkiClientVerifier::builder_with_provider(roots(clients)?, provider());
    let key = PrivateKeyDer::from_pem_slice(identity.key.pem().as_bytes())?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(clients.build()?)
        .with_single_cert(certificates(&identity.certificate)?, key)?;
    config.alpn_protocols.extend(protocol.map(Vec::from));
    // A resumed session would outlive the certificate that began it.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

/// `identity` holds a certificate and its key, as a kubelet's files do.
pub(crate) fn connector(
    identity: &str,
    servers: &str,
    protocol: &[u8],
) -> Result<TlsConnector, Error> {
    let key = PrivateKeyDer::from_pem_slice(identity.as_bytes())?;
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots(servers)?)
        .with_client_auth_cert(certificates(identity)?, key)?;
    config.alpn_protocols.push(protocol.into());
    Ok(Arc::new(config).into())
}

pub(crate) fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

pub(crate) fn client_certificate(connection: &Accepted) -> Option<&CertificateDer<'static>> {
    connection.get_ref().1.peer_certificates()?.first()
}

/// The Node whose kubelet `certificate` was issued to.
pub(crate) fn node_name(certificate: &CertificateDer) -> Option<String> {
    let user = hangar_pki::user_of(certificate, Some(NODES_GROUP))?;
    user.strip_prefix(NODE_USER_PREFIX).map(String::from)
}

/// Checks kubelets' serving certificates, which name only addresses that Hangar has approved.
pub(crate) struct AddressVerifier(Arc<WebPkiServerVerifier>);

impl AddressVerifier {
    pub(crate) fn new(ca: &str) -> Result<Self, Error> {
        Ok(Self(WebPkiServerVerifier::builder_with_provider(roots(ca)?, provider()).build()?))
    }

    pub(crate) fn verify(&self, certificate: &CertificateDer, node: &str, address: IpAddr) -> bool {
        node_name(certificate).is_some_and(|name| name == node)
            && (self.0)
                .verify_server_cert(certificate, &[], &address.into(), &[], UnixTime::now())
                .is_ok()
    }
}

fn roots(pem: &str) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots.into())
}

/// Prefers the cipher that Go does, which is also the fastest.
fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.sort_by_key(|s| s.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.into()
}
