//! The accept loop of the servers that handle TCP connections themselves.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::sleep,
};

/// Running out of file descriptors fails every `accept` at once until a connection closes.
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Waits for the next connection. A failure is logged, and retried after a pause.
///
/// It is cancel safe: dropping it loses no connection.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY_INTERVAL).await;
            }
        }
    }
}

/// Runs `handle` in a task for each connection. Dropping the future aborts all those tasks.
pub async fn serve_connections<F>(
    listener: TcpListener,
    mut handle: impl FnMut(TcpStream) -> F,
) -> Infallible
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (socket, _) = accept(&listener) => {
                connections.spawn(handle(socket));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}
