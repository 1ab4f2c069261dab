//! Serves an API server's egress selector: HTTP CONNECT, on a connection for each dial.

use std::{io, sync::Arc};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tracing::info;

use super::{Server, direct, listener::PendingConnection, refusal::Refusal};
use crate::{Endpoint, Error, splice::splice, tls};

const MAX_HEAD_SIZE: usize = 4096;
const ESTABLISHED: &str = "HTTP/1.1 200 OK\r\n\r\n";

impl Server {
    pub(super) async fn serve_api_server(
        self: Arc<Self>,
        pending: PendingConnection,
    ) -> Result<(), Error> {
        let handshake = |socket| async {
            let mut socket = self.egress_tls.accept(socket).await?;
            Ok((read_target(&mut socket).await?, socket))
        };
        let (target, mut socket) = pending.run_handshake(handshake).await?;
        let Some(target) = target else { return refuse(socket, Refusal::Malformed).await };
        if direct::is_proxy(&target) {
            if !direct::is_allowed(&socket) {
                return refuse(socket, Refusal::NotDirect).await;
            }
            respond(&mut socket, ESTABLISHED).await?;
            return self.serve_direct(socket).await;
        }
        // The audit webhook is exempt, so that a guest cannot silence it by using up the limit.
        let Ok(_permit) = self.connections.try_acquire() else {
            return refuse(socket, Refusal::Full).await;
        };
        match self.dial(&target).await {
            Ok(stream) => {
                respond(&mut socket, ESTABLISHED).await?;
                splice(socket, stream).await;
                Ok(())
            }
            Err(refusal) => {
                info!(%target, %refusal, "cannot carry a connection");
                refuse(socket, refusal).await
            }
        }
    }
}

/// Reads a request's head, and not a byte more. Its `Host` header is always 127.0.0.1.
async fn read_target(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Endpoint>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if head.len() == MAX_HEAD_SIZE {
            return Ok(None);
        }
        head.push(socket.read_u8().await?);
    }
    let line = str::from_utf8(&head).ok().and_then(|head| head.lines().next());
    Ok(line.and_then(|line| line.strip_prefix("CONNECT ")?.strip_suffix(" HTTP/1.1")?.parse().ok()))
}

/// In a TLS record of its own: an API server fails the dial if data arrives with the head.
async fn respond(socket: &mut tls::Accepted, head: &str) -> io::Result<()> {
    socket.write_all(head.as_bytes()).await?;
    socket.flush().await
}

async fn refuse(mut socket: tls::Accepted, refusal: Refusal) -> Result<(), Error> {
    respond(&mut socket, &refusal.response()).await?;
    Ok(socket.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_target_is_read_and_what_follows_is_left() {
        let mut input = &b"CONNECT [fd00::1]:443 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\nrest"[..];
        let target = read_target(&mut input).await.unwrap().unwrap();
        assert_eq!((&*target.to_string(), input), ("[fd00::1]:443", &b"rest"[..]));
    }

    #[tokio::test]
    async fn anything_else_has_no_target() {
        for head in [
            &b"GET / HTTP/1.1\r\n\r\n"[..],
            b"CONNECT host HTTP/1.1\r\n\r\n",
            b"CONNECT a:1 b:2 HTTP/1.1\r\n\r\n",
            b"CONNECT \xff:1 HTTP/1.1\r\n\r\n",
            b"\r\n\r\n",
            &[b'a'; 2 * MAX_HEAD_SIZE],
        ] {
            assert_eq!(read_target(&mut &*head).await.unwrap(), None);
        }
    }

    #[test]
    fn a_spoilt_head_gives_no_target_or_one_that_can_be_passed_on() {
        let sample = b"CONNECT [fd00::1]:443 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n";
        hangar_generators::bytes(sample, 1 << 18, |mut head| {
            let target = futures::FutureExt::now_or_never(read_target(&mut head)).unwrap();
            let target = target.ok().flatten();
            target
                .inspect(|target| {
                    assert_eq!(target.to_string().parse().ok().as_ref(), Some(target))
                })
                .is_some()
        });
    }
}
