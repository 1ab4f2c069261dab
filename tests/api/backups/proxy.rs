//! A web proxy that leads to one server, whatever it is asked for.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

/// It lasts as long as the runtime that starts it.
pub(super) struct Proxy {
    pub(super) url: String,
    tunnels: Arc<AtomicUsize>,
}

impl Proxy {
    pub(super) async fn start(server: SocketAddr) -> Result<Self> {
        let (listener, tunnels) = (TcpListener::bind("127.0.0.1:0").await?, Arc::default());
        let proxy = Self { url: format!("http://{}", listener.local_addr()?), tunnels };
        let count = Arc::clone(&proxy.tunnels);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(tunnel(BufReader::new(client), server));
            }
        });
        Ok(proxy)
    }

    /// Checks that it has been used since the last such check.
    pub(super) fn ensure_used_by(&self, who: &str) -> Result<()> {
        ensure!(self.tunnels.swap(0, Ordering::Relaxed) > 0, "{who} went past the proxy");
        Ok(())
    }
}

async fn tunnel(mut client: BufReader<TcpStream>, server: SocketAddr) -> Result<()> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut request).await? > 0);
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
    Ok(())
}
