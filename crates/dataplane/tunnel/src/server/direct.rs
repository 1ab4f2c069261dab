//! Connects to the audit webhook directly, without going through a worker.
//!
//! The API server dials that webhook just as it dials an admission webhook's URL, which a guest's
//! admin writes. So the address cannot tell them apart. Instead the audit client alone is
//! configured with a SOCKS5 proxy, which is this: no URL can make an API server speak SOCKS.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional},
    time::timeout,
};
use tracing::warn;

use super::{Server, refusal::Refusal};
use crate::{Endpoint, Error, tls};

const PROXY: &str = "direct.hangar.invalid:1080";
/// The user that an API server is for its `controlplane` egress selection.
const USER: &str = "controlplane";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

// RFC 1928.
const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;
const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const HOST_UNREACHABLE: u8 = 4;

pub(super) fn is_proxy(target: &Endpoint) -> bool {
    target.to_string() == PROXY
}

pub(super) fn is_allowed(socket: &tls::Accepted) -> bool {
    let user = tls::client_certificate(socket).and_then(|der| hangar_pki::user_of(der, None));
    user.is_some_and(|user| user == USER)
}

impl Server {
    pub(super) async fn serve_direct(&self, mut client: tls::Accepted) -> Result<(), Error> {
        let target = timeout(REQUEST_TIMEOUT, read_request(&mut client)).await??;
        let connected = if self.settings.direct.contains(&target) {
            let server = target.connect(self.settings.guard).await;
            server.map_err(|error| (HOST_UNREACHABLE, error.to_string()))
        } else {
            Err((NOT_ALLOWED, Refusal::NotDirect.to_string()))
        };
        let code = connected.as_ref().map_or_else(|(code, _)| *code, |_| SUCCEEDED);
        send(&mut client, &[VERSION, code, 0, IPV4, 0, 0, 0, 0, 0, 0]).await?;
        match connected {
            Ok(mut server) => drop(copy_bidirectional(&mut client, &mut server).await?),
            Err((_, reason)) => warn!(%target, reason, "cannot reach the audit webhook"),
        }
        Ok(())
    }
}

async fn read_request(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> Result<Endpoint, Error> {
    let not_socks = || io::Error::other("not a SOCKS5 request to connect").into();
    if client.read_u8().await? != VERSION || !read_list(client).await?.contains(&NO_AUTHENTICATION)
    {
        return Err(not_socks());
    }
    send(client, &[VERSION, NO_AUTHENTICATION]).await?;
    let host = match client.read_u32().await?.to_be_bytes() {
        [VERSION, CONNECT, 0, IPV4] => Ipv4Addr::from(client.read_u32().await?).to_string(),
        [VERSION, CONNECT, 0, IPV6] => format!("[{}]", Ipv6Addr::from(client.read_u128().await?)),
        [VERSION, CONNECT, 0, NAME] => String::from_utf8_lossy(&read_list(client).await?).into(),
        _ => return Err(not_socks()),
    };
    format!("{host}:{}", client.read_u16().await?).parse()
}

/// A length, and that many bytes.
async fn read_list(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut list = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut list).await?;
    Ok(list)
}

async fn send(client: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    client.write_all(bytes).await?;
    client.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn target(input: &[u8]) -> Option<String> {
        let mut client = tokio::io::join(input, tokio::io::sink());
        read_request(&mut client).await.ok().map(|target| target.to_string())
    }

    #[tokio::test]
    async fn each_kind_of_host_is_read() {
        let ipv6 = [&b"\x04\xfd"[..], &[0; 14], b"\x01"].concat();
        for (host, expected) in [
            (&b"\x01\xc0\x00\x02\x01"[..], "192.0.2.1:443"),
            (b"\x03\x06A.test", "a.test:443"),
            (&ipv6, "[fd00::1]:443"),
        ] {
            let request = [b"\x05\x01\x00\x05\x01\x00", host, b"\x01\xbb"].concat();
            assert_eq!(target(&request).await.unwrap(), expected);
        }
    }

    #[tokio::test]
    async fn what_a_url_can_make_an_api_server_send_is_no_request() {
        assert_eq!(target(b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03").await, None);
        assert_eq!(target(b"POST / HTTP/1.1\r\n\r\n").await, None);
    }
}
