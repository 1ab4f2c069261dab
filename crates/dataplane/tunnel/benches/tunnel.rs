//! One TLS connection's throughput through the tunnel, beside the same connection made directly.
//!
//! A kubelet's answers are TLS, which the tunnel wraps in TLS again on each of its two hops. All
//! four parties run in this process, each on a thread of its own.

#[path = "../src/tests/rig.rs"]
mod rig;

use std::{
    net::SocketAddr,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hangar_pki::{Credential, Identity};
use hangar_tunnel::{Agent, Node, Nodes, Server, Settings, TlsSettings};
use rustls::ServerConfig;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    runtime::{Builder, Handle},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::rig::{Caller, Cluster, SERVER_NAME, der, issue, listen, provider, start};

const MIB: usize = 1 << 20;
const TRANSFER: usize = 1024 * MIB;
/// What Go's `io.Copy` writes at once.
const WRITE: usize = 32 * 1024;
const ROUNDS: usize = 7;
const TARGET: f64 = 0.5;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    ensure!(
        !cfg!(debug_assertions),
        "this needs an optimised build: run `cargo xtask bench tunnel`"
    );
    let cluster = Arc::new(Cluster::new(&[("worker", "127.0.0.1")])?);
    let identity = issue(&cluster.serving, &Identity::server("kubelet", vec![SERVER_NAME.into()]))?;
    let kubelet = runtime_thread()?.spawn(kubelet(identity)).await??;
    let serving = Arc::clone(&cluster);
    let server = async move { serving.serve(serving.settings()?, CancellationToken::new()).await };
    let replica = runtime_thread()?.spawn(server).await??;
    let agent = cluster.agent("worker", "127.0.0.1", replica.agents)?;
    let _agent = {
        let worker = runtime_thread()?;
        let _within = worker.enter();
        start(agent)
    };

    let egress = cluster.api_server("cluster")?;
    let client = issue(&cluster.client, &Identity::client("kube-apiserver", None))?;
    let caller = Caller::new(&cluster.serving, &client)?;
    let mut direct = Vec::new();
    let mut tunnelled = Vec::new();
    for _ in 0..=ROUNDS {
        direct.push(download(&caller, TcpStream::connect(kubelet).await?).await?);
        tunnelled
            .push(download(&caller, egress.dial(&replica, &kubelet.to_string()).await?).await?);
    }

    println!(
        "{} MiB over one connection, on {} cores",
        TRANSFER / MIB,
        thread::available_parallelism()?
    );
    let ratio = report("through the tunnel", tunnelled) / report("direct TLS", direct);
    let result = if ratio >= TARGET { "met" } else { "MISSED" };
    println!("{ratio:.2} of direct; the target of at least {TARGET} is {result}");
    Ok(())
}

/// A runtime on a thread of its own.
fn runtime_thread() -> Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(handle)
}

/// Sends each client [`TRANSFER`] bytes.
async fn kubelet(identity: Credential) -> Result<SocketAddr> {
    let (listener, address) = listen().await?;
    let (chain, key) = der(&identity)?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let block = vec![7; WRITE];
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true)?;
            let mut socket = acceptor.accept(socket).await?;
            for _ in 0..TRANSFER / WRITE {
                socket.write_all(&block).await?;
            }
            socket.shutdown().await?;
        }
        anyhow::Ok(())
    });
    Ok(address)
}

async fn download(
    caller: &Caller,
    socket: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<Duration> {
    let mut socket = caller.0.connect(SERVER_NAME.try_into()?, socket).await?;
    let started = Instant::now();
    let mut received = 0;
    while let size @ 1.. = socket.fill_buf().await?.len() {
        socket.consume(size);
        received += size;
    }
    ensure!(received == TRANSFER, "{received} of {TRANSFER} bytes arrived");
    Ok(started.elapsed())
}

/// Prints the median and the range of all but the first round, and gives the median, in MiB/s.
fn report(name: &str, rounds: Vec<Duration>) -> f64 {
    let speed = |time: &Duration| (TRANSFER / MIB) as f64 / time.as_secs_f64();
    let mut speeds: Vec<_> = rounds.iter().skip(1).map(speed).collect();
    speeds.sort_by(f64::total_cmp);
    let [low, median, high] =
        [0, ROUNDS / 2, ROUNDS - 1].map(|i| speeds.get(i).copied().unwrap_or(f64::NAN));
    println!("{name:20} {median:6.0} MiB/s ({low:.0} to {high:.0})");
    median
}
