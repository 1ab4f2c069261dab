//! Accepts connections. Anyone may be on these networks, so a connection that makes no progress
//! times out.

use std::{sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

const MAX_CONNECTIONS: usize = 4096;
const MAX_BUFFER: usize = 64 * 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// This also limits the wait between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long sent data may go unacknowledged. A BMC reads only as fast as its server boots.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);

/// Serves `routes` for ever. `tls` gives the acceptor for the next connection, or None for plain
/// HTTP.
pub(super) async fn serve(
    mut listener: TcpListener,
    routes: Router,
    tls: impl Fn() -> Option<TlsAcceptor>,
) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
        let (stream, peer) = Listener::accept(&mut listener).await;
        stream.set_nodelay(true).ok();
        SockRef::from(&stream).set_tcp_user_timeout(Some(WRITE_TIMEOUT)).ok();
        let routes = routes.clone();
        let tls = tls();
        tokio::spawn(async move {
            match tls {
                None => serve_connection(stream, routes).await,
                Some(tls) => match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                    Ok(Ok(stream)) => serve_connection(stream, routes).await,
                    Ok(Err(error)) => tracing::debug!(%peer, %error, "a handshake failed"),
                    Err(_) => {}
                },
            }
            drop(permit);
        });
    }
}

async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_BUFFER)
        // Some BMCs match header names by case.
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    connection.await.ok();
}
