//! TLS servers that can fall silent.

use std::{future::pending, pin::pin, sync::Arc};

use anyhow::Result;
use axum::Router;
use hangar_pki::Credential;
use hyper::server::conn::{http1, http2};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// With `client_authority`, a client needs a certificate of its.
pub(super) fn tls(leaf: &Credential, client_authority: Option<&str>) -> Result<TlsAcceptor> {
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients = match client_authority {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            roots.add(certificate(pem)?)?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .build()?
        }
    };
    let key = PrivateKeyDer::from_pem_slice(leaf.key.pem().as_bytes())?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(vec![certificate(&leaf.certificate)?], key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// After `silence` it closes nothing and answers nothing, like a host behind a broken network.
pub(super) fn serve(
    listener: TcpListener,
    tls: TlsAcceptor,
    routes: Router,
    silence: CancellationToken,
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            let (talk, silence) = (talk(socket, tls.clone(), routes.clone()), silence.clone());
            while connections.try_join_next().is_some() {}
            connections.spawn(async move {
                let mut talk = pin!(talk);
                if silence.run_until_cancelled(&mut talk).await.is_none() {
                    pending::<()>().await;
                }
            });
        }
    }))
}

async fn talk(socket: TcpStream, tls: TlsAcceptor, routes: Router) -> Result<()> {
    socket.set_nodelay(true)?;
    let (stream, service) = (tls.accept(socket).await?, TowerToHyperService::new(routes));
    if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
        let mut server = http2::Builder::new(TokioExecutor::new());
        // kube-apiserver's own limit.
        server.max_concurrent_streams(100).serve_connection(TokioIo::new(stream), service).await?;
    } else {
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?;
    }
    Ok(())
}
