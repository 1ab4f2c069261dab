//! Pipes TCP connections to the API server, or to the registry. TLS passes through untouched.
//!
//! A pod calls the API by an address, or by a name that every cluster has. Where a router must tell
//! clusters apart, an envelope with this cluster's own name goes ahead of each connection.

use std::{convert::Infallible, io};

use hangar_controller_kit::serve_connections;
use hangar_router::passthrough::{Envelope, relay};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};
use tracing::{debug, warn};

use crate::Endpoint;

/// Serves until dropped, which closes every connection.
pub(crate) async fn serve(
    listener: TcpListener,
    upstream: &Endpoint,
    envelope: Option<&Envelope>,
) -> Infallible {
    serve_connections(listener, |client| forward(client, upstream.clone(), envelope.cloned())).await
}

async fn forward(client: TcpStream, upstream: Endpoint, envelope: Option<Envelope>) {
    match upstream.connect(|_| Ok(())).await {
        Ok(server) => {
            if let Err(error) = pipe(client, server, envelope).await {
                debug!(%upstream, %error, "a connection broke");
            }
        }
        Err(error) => warn!(%upstream, %error, "cannot connect"),
    }
}

async fn pipe(
    client: TcpStream,
    mut server: TcpStream,
    envelope: Option<Envelope>,
) -> io::Result<()> {
    Endpoint::tune(&client)?;
    if let Some(envelope) = envelope {
        server.write_all(envelope.as_bytes()).await?;
    }
    relay(&client, &server).await
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::{io::AsyncReadExt, net::TcpSocket};

    use super::*;

    /// A proxy, and its upstream, which refuses connections until told to listen.
    async fn proxy(envelope: Option<Envelope>) -> (SocketAddr, TcpSocket) {
        let upstream = TcpSocket::new_v4().unwrap();
        upstream.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let endpoint = upstream.local_addr().unwrap().to_string().parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move { serve(listener, &endpoint, envelope.as_ref()).await });
        (address, upstream)
    }

    async fn read_all(stream: &mut TcpStream) -> String {
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();
        text
    }

    #[tokio::test]
    async fn a_reply_follows_a_half_close() {
        let (address, upstream) = proxy(None).await;
        let upstream = upstream.listen(1).unwrap();

        let mut client = TcpStream::connect(address).await.unwrap();
        client.write_all(b"request").await.unwrap();
        client.shutdown().await.unwrap();

        let (mut server, _) = upstream.accept().await.unwrap();
        assert_eq!(read_all(&mut server).await, "request");
        server.write_all(b"reply").await.unwrap();
        drop(server);
        assert_eq!(read_all(&mut client).await, "reply");
    }

    #[tokio::test]
    async fn an_envelope_goes_first() {
        let envelope: Envelope = "api.test".parse().unwrap();
        let (address, upstream) = proxy(Some(envelope.clone())).await;
        let upstream = upstream.listen(1).unwrap();
        TcpStream::connect(address).await.unwrap().write_all(b"request").await.unwrap();

        let mut received = Vec::new();
        upstream.accept().await.unwrap().0.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, [envelope.as_bytes(), b"request"].concat());
    }

    #[tokio::test]
    async fn clients_are_turned_away_only_while_the_upstream_is_down() {
        let (address, upstream) = proxy(None).await;
        let mut early = TcpStream::connect(address).await.unwrap();
        assert_eq!(read_all(&mut early).await, "");

        let upstream = upstream.listen(1).unwrap();
        let mut late = TcpStream::connect(address).await.unwrap();
        upstream.accept().await.unwrap().0.write_all(b"hello").await.unwrap();
        assert_eq!(read_all(&mut late).await, "hello");
    }
}
