//! Servers and agents on loopback, with a cluster's CAs and an API server's way of dialling.
//! The benchmark uses them too.

use std::{fs, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use hangar_pki::{CertificateAuthority, Credential, Identity, certificates_der};
use jiff::Timestamp;
use rustls::{
    CipherSuite, ClientConfig, RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{Agent, Node, Nodes, Server, Settings, TlsSettings};

pub(crate) const SERVER_NAME: &str = "tunnel.test";

pub(crate) struct Cluster {
    pub(crate) serving: CertificateAuthority,
    pub(crate) client: CertificateAuthority,
    pub(crate) tunnel: CertificateAuthority,
    pub(crate) nodes: watch::Sender<Option<Nodes>>,
    files: TempDir,
}

/// A server, which is killed when this is dropped.
pub(crate) struct Replica {
    pub(crate) egress: SocketAddr,
    pub(crate) agents: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Cluster {
    /// Has a Node for each name, which claims the address beside it.
    pub(crate) fn new(nodes: &[(&str, &str)]) -> Result<Self> {
        let ca = |name| CertificateAuthority::generate(name, Timestamp::now());
        let node = |&(name, address): &(&str, &str)| {
            let addresses = vec![address.parse()?];
            Ok((name.into(), Node { addresses, is_ready: true, ..Node::default() }))
        };
        Ok(Self {
            serving: ca("serving")?,
            client: ca("client")?,
            tunnel: ca("tunnel")?,
            nodes: watch::Sender::new(Some(nodes.iter().map(node).collect::<Result<_>>()?)),
            files: tempfile::tempdir()?,
        })
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        let tls_settings = |own, clients: &CertificateAuthority| {
            let identity = issue(own, &Identity::server("tunnel", vec![SERVER_NAME.into()]))?;
            anyhow::Ok(TlsSettings { identity, client_ca: clients.certificate().into() })
        };
        Ok(Settings {
            replicas: 1,
            egress: tls_settings(&self.tunnel, &self.tunnel)?,
            agents: tls_settings(&self.serving, &self.client)?,
            serving_ca: self.serving.certificate().into(),
            pod_ranges: Vec::new(),
            direct: Vec::new(),
            guard: |_| Ok(()),
        })
    }

    pub(crate) async fn serve(
        &self,
        settings: Settings,
        shutdown: CancellationToken,
    ) -> Result<Replica> {
        let (egress_port, egress) = listen().await?;
        let (agents_port, agents) = listen().await?;
        let server = Server::new(settings, self.nodes.subscribe())?;
        let task = tokio::spawn(server.serve(egress_port, agents_port, shutdown));
        Ok(Replica { egress, agents, _task: AbortOnDropHandle::new(task) })
    }

    /// The agent of a kubelet whose serving certificate is for `address`.
    pub(crate) fn agent(&self, node: &str, address: &str, server: SocketAddr) -> Result<Agent> {
        let user = Identity::client(&format!("system:node:{node}"), Some("system:nodes"));
        let names = vec![address.into()];
        let serving = Identity { names, usage: hangar_pki::Usage::Server, ..user.clone() };
        Ok(Agent {
            server: server.to_string().parse()?,
            server_name: SERVER_NAME.try_into()?,
            server_ca: self.file(self.serving.certificate())?,
            client_certificate: self.pair_file(&self.client, &user)?,
            serving_certificate: self.pair_file(&self.serving, &serving)?,
            guard: |_| Ok(()),
        })
    }

    pub(crate) fn pair_file(
        &self,
        ca: &CertificateAuthority,
        identity: &Identity,
    ) -> Result<std::path::PathBuf> {
        let Credential { certificate, key } = issue(ca, identity)?;
        self.file(&(certificate + key.pem()))
    }

    fn file(&self, text: &str) -> Result<std::path::PathBuf> {
        let path = self.files.path().join(hangar_pki::random::text::<8>()?);
        fs::write(&path, text)?;
        Ok(path)
    }

    /// The API server, as the user of one egress selection.
    pub(crate) fn api_server(&self, selection: &str) -> Result<Caller> {
        Caller::new(&self.tunnel, &issue(&self.tunnel, &Identity::client(selection, None))?)
    }
}

pub(crate) struct Caller(pub(crate) TlsConnector);

impl Caller {
    pub(crate) fn new(trusted: &CertificateAuthority, identity: &Credential) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(certificates_der(trusted.certificate()).pop().context("no CA")?.into())?;
        let (chain, key) = der(identity)?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        Ok(Self(Arc::new(config).into()))
    }

    /// Fails with the status line, unless that says 200.
    pub(crate) async fn dial(&self, via: &Replica, target: &str) -> Result<TlsStream<TcpStream>> {
        let socket = TcpStream::connect(via.egress).await?;
        socket.set_nodelay(true)?;
        let mut socket = self.0.connect(SERVER_NAME.try_into()?, socket).await?;
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n");
        socket.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(socket.read_u8().await?.into());
        }
        ensure!(head.starts_with("HTTP/1.1 200 "), "{}", head.lines().next().unwrap_or_default());
        Ok(socket)
    }
}

/// Runs `agent` until the result is dropped.
pub(crate) fn start(agent: Agent) -> AbortOnDropHandle<std::convert::Infallible> {
    AbortOnDropHandle::new(tokio::spawn(agent.run()))
}

pub(crate) async fn listen() -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

pub(crate) fn issue(ca: &CertificateAuthority, identity: &Identity) -> Result<Credential> {
    Ok(ca.issue(identity, Timestamp::now())?)
}

pub(crate) fn der(
    credential: &Credential,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let chain = certificates_der(&credential.certificate).into_iter().map(Into::into).collect();
    Ok((chain, PrivateKeyDer::from_pem_slice(credential.key.pem().as_bytes())?))
}

/// With the cipher that Go's TLS chooses.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.retain(|s| s.suite() == CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.into()
}
