//! The server and its agents, over real sockets.

mod rig;

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use hangar_pki::Identity;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, copy_bidirectional},
    net::TcpStream,
    sync::watch,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use self::rig::{Caller, Cluster, Replica, issue, listen, start};
use crate::{Agent, Guard, Settings};

/// Only a failure takes this long.
const TEST_TIMEOUT: Duration = Duration::from_secs(120);
const HERE: &str = "127.0.0.1";
const ELSEWHERE: &str = "192.0.2.1";
const DIRECT: &str = "direct.hangar.invalid:1080";
const REFUSING: Guard = |_| Err("guarded".into());

/// The address of a server that sends back what it gets.
async fn echo() -> Result<String> {
    let (listener, address) = listen().await?;
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut reader, mut writer) = socket.split();
                copy(&mut reader, &mut writer).await
            });
        }
    });
    Ok(address.to_string())
}

/// Sends `bytes`, closes its half, and checks that they all come back.
async fn echoes(socket: impl AsyncRead + AsyncWrite, bytes: &[u8]) -> Result<()> {
    let (mut reader, mut writer) = tokio::io::split(socket);
    let mut back = Vec::new();
    let sending = async {
        writer.write_all(bytes).await?;
        writer.shutdown().await
    };
    timeout(TEST_TIMEOUT, async { tokio::try_join!(sending, reader.read_to_end(&mut back)) })
        .await??;
    ensure!(back == bytes, "{} bytes came back for {}", back.len(), bytes.len());
    Ok(())
}

/// One address for whichever servers are listed, which takes them in turn.
async fn load_balancer(backends: watch::Receiver<Vec<SocketAddr>>) -> Result<SocketAddr> {
    let (listener, address) = listen().await?;
    tokio::spawn(async move {
        for turn in 0.. {
            let (mut client, _) = listener.accept().await?;
            let backend = backends.borrow().iter().cycle().nth(turn).copied().context("none")?;
            tokio::spawn(async move {
                copy_bidirectional(&mut client, &mut TcpStream::connect(backend).await?).await
            });
        }
        anyhow::Ok(())
    });
    Ok(address)
}

impl Cluster {
    async fn replica(&self) -> Result<Replica> {
        self.serve(self.settings()?, CancellationToken::new()).await
    }

    /// Dials until the outcome, as text, holds `words`.
    async fn until(&self, via: &Replica, target: &str, words: &str) -> Result<()> {
        let caller = self.api_server("cluster")?;
        let mut last = String::new();
        let dialling = async {
            while !last.contains(words) {
                last = match caller.dial(via, target).await {
                    Ok(socket) => echoes(socket, b"ping").await.map(|()| "echoed".into()),
                    Err(refusal) => Err(refusal),
                }
                .unwrap_or_else(|error| error.to_string());
            }
        };
        let outcome = timeout(TEST_TIMEOUT, dialling).await;
        outcome.with_context(|| format!("expected {words:?}, and last saw {last:?}"))
    }

    async fn refusal(&self, via: &Replica, target: &str) -> Result<String> {
        let outcome = self.api_server("cluster")?.dial(via, target).await;
        Ok(outcome.err().context("the dial succeeded")?.to_string())
    }
}

#[tokio::test]
async fn stalled_streams_delay_no_other_and_lose_nothing() -> Result<()> {
    let cluster = Cluster::new(&[("one", HERE)])?;
    let target = echo().await?;
    let replica = cluster.replica().await?;
    let caller = cluster.api_server("cluster")?;
    let _agent = start(cluster.agent("one", HERE, replica.agents)?);
    cluster.until(&replica, &target, "echoed").await?;

    // Each is written to and never read, until every buffer there and back is full.
    let block: Vec<u8> = (0..=250).cycle().take(1 << 16).collect();
    let mut stalled = Vec::new();
    for _ in 0..4 {
        let mut socket = caller.dial(&replica, &target).await?;
        let mut sent = 0;
        while let Ok(written) = timeout(Duration::from_millis(300), socket.write(&block)).await {
            sent += written?;
            ensure!(sent < 1 << 28, "nothing holds the writer back");
        }
        stalled.push((socket, sent));
    }
    echoes(caller.dial(&replica, &target).await?, &block.repeat(128)).await?;

    for (socket, sent) in stalled {
        let (mut reader, mut writer) = tokio::io::split(socket);
        let mut sink = tokio::io::sink();
        let draining = async { tokio::try_join!(writer.shutdown(), copy(&mut reader, &mut sink)) };
        assert_eq!(timeout(TEST_TIMEOUT, draining).await??.1, sent as u64);
    }
    Ok(())
}

#[tokio::test]
async fn a_caller_that_vanishes_closes_the_far_end() -> Result<()> {
    let cluster = Cluster::new(&[("one", HERE)])?;
    let (listener, address) = listen().await?;
    let replica = cluster.replica().await?;
    let _agent = start(cluster.agent("one", HERE, replica.agents)?);
    cluster.until(&replica, &echo().await?, "echoed").await?;

    drop(cluster.api_server("cluster")?.dial(&replica, &address.to_string()).await?);
    let (mut far_end, _) = listener.accept().await?;
    // It never reads, like a server that only streams.
    ensure!(timeout(TEST_TIMEOUT, copy(&mut tokio::io::repeat(0), &mut far_end)).await?.is_err());
    Ok(())
}

#[tokio::test]
async fn an_agent_finds_every_replica_and_each_successor() -> Result<()> {
    let cluster = Cluster::new(&[("one", HERE)])?;
    let target = echo().await?;
    let serve = async |shutdown| {
        cluster.serve(Settings { replicas: 2, ..cluster.settings()? }, shutdown).await
    };
    let stop = CancellationToken::new();
    let killed = serve(CancellationToken::new()).await?;
    let stopped = serve(stop.clone()).await?;
    let (backends, listed) = watch::channel(vec![killed.agents, killed.agents, stopped.agents]);
    let _agent = start(cluster.agent("one", HERE, load_balancer(listed).await?)?);
    cluster.until(&killed, &target, "echoed").await?;
    cluster.until(&stopped, &target, "echoed").await?;

    let third = serve(CancellationToken::new()).await?;
    backends.send_replace(vec![killed.agents, stopped.agents, third.agents]);
    drop(killed);
    cluster.until(&third, &target, "echoed").await?;

    let fourth = serve(CancellationToken::new()).await?;
    backends.send_replace(vec![third.agents, fourth.agents]);
    stop.cancel();
    cluster.until(&fourth, &target, "echoed").await
}

#[tokio::test]
async fn a_restarted_agent_takes_over_and_a_deleted_node_is_cut_off() -> Result<()> {
    let cluster = Cluster::new(&[("one", HERE), ("idle", ELSEWHERE)])?;
    let replica = cluster.replica().await?;
    let target = echo().await?;
    let agent = || cluster.agent("one", HERE, replica.agents);
    let first = start(Agent { guard: REFUSING, ..agent()? });
    cluster.until(&replica, &target, "502 the node one cannot connect: guarded").await?;
    drop(first);
    cluster.until(&replica, &target, "503 the node one is not attached").await?;
    let _second = start(agent()?);
    cluster.until(&replica, &target, "echoed").await?;

    let mut open = cluster.api_server("cluster")?.dial(&replica, &target).await?;
    cluster.nodes.send_modify(|nodes| nodes.iter_mut().for_each(|nodes| drop(nodes.remove("one"))));
    ensure!(timeout(TEST_TIMEOUT, open.read_u8()).await?.is_err());
    ensure!(cluster.refusal(&replica, &target).await?.contains("no worker is attached"));
    cluster.nodes.send_replace(Some(Default::default()));
    ensure!(cluster.refusal(&replica, &target).await?.contains("has no worker"));
    Ok(())
}

#[tokio::test]
async fn only_the_clusters_own_kubelets_attach_and_its_own_api_servers_dial() -> Result<()> {
    let cluster = Cluster::new(&[("one", HERE)])?;
    let other = Cluster::new(&[])?;
    let replica = cluster.replica().await?;
    let target = echo().await?;
    let user = "system:node:one";
    let group = Some("system:nodes");
    let mut impostors = Vec::new();
    for (ca, identity) in [
        (&other.client, Identity::client(user, group)),
        (&cluster.tunnel, Identity::client(user, group)),
        (&cluster.client, Identity::client(user, None)),
        (&cluster.client, Identity::client("one", group)),
        (&cluster.client, Identity::client("system:admin", Some("system:masters"))),
    ] {
        let client_certificate = cluster.pair_file(ca, &identity)?;
        let agent = cluster.agent("one", HERE, replica.agents)?;
        impostors.push(start(Agent { client_certificate, ..agent }));
    }
    // The dial waits for an agent, which gives them all the time to try.
    ensure!(cluster.refusal(&replica, &target).await?.contains("one is not attached"));

    let _agent = start(cluster.agent("one", HERE, replica.agents)?);
    cluster.until(&replica, &target, "echoed").await?;
    for ca in [&other.tunnel, &cluster.client] {
        let identity = issue(ca, &Identity::client("cluster", None))?;
        let refusal = Caller::new(&cluster.tunnel, &identity)?.dial(&replica, &target).await.err();
        ensure!(refusal.is_some_and(|refusal| refusal.is::<std::io::Error>()));
    }
    Ok(())
}

#[tokio::test]
async fn claiming_anothers_address_gains_a_node_nothing() -> Result<()> {
    let cluster = Cluster::new(&[("honest", HERE), ("liar", HERE), ("parrot", HERE)])?;
    let replica = cluster.replica().await?;
    let target = echo().await?;
    let honest = cluster.agent("honest", HERE, replica.agents)?;
    let liar = Agent { guard: REFUSING, ..cluster.agent("liar", ELSEWHERE, replica.agents)? };
    let parrot = Agent {
        guard: REFUSING,
        serving_certificate: honest.serving_certificate.clone(),
        ..cluster.agent("parrot", ELSEWHERE, replica.agents)?
    };
    let _others = [start(liar), start(parrot)];
    ensure!(cluster.refusal(&replica, &target).await?.contains("all claim 127.0.0.1"));

    let _honest = start(honest);
    cluster.until(&replica, &target, "echoed").await?;
    for _ in 0..6 {
        echoes(cluster.api_server("cluster")?.dial(&replica, &target).await?, b"ping").await?;
    }
    Ok(())
}

#[tokio::test]
async fn where_any_node_will_do_a_broken_one_fails_no_dial() -> Result<()> {
    let cluster = Cluster::new(&[("broken", ELSEWHERE), ("sound", ELSEWHERE)])?;
    let replica = cluster.replica().await?;
    let target = echo().await?;
    let agent = |node| cluster.agent(node, ELSEWHERE, replica.agents);
    let _broken = start(Agent { guard: REFUSING, ..agent("broken")? });
    cluster.until(&replica, &target, "guarded").await?;
    let _sound = start(agent("sound")?);
    cluster.until(&replica, &target, "echoed").await?;
    for _ in 0..4 {
        echoes(cluster.api_server("cluster")?.dial(&replica, &target).await?, b"ping").await?;
    }
    Ok(())
}

#[tokio::test]
async fn only_the_audit_client_goes_direct_and_only_to_its_webhook() -> Result<()> {
    let cluster = Cluster::new(&[])?;
    let webhook = echo().await?;
    let other = echo().await?;
    let serve = async |guard| {
        let settings = Settings { direct: vec![webhook.parse()?], guard, ..cluster.settings()? };
        cluster.serve(settings, CancellationToken::new()).await
    };
    let replica = serve((|_| Ok(())) as Guard).await?;
    let guarded = serve(REFUSING).await?;
    let caller = cluster.api_server("controlplane")?;
    let socks = async |via, target: &str| {
        let port = target.parse::<SocketAddr>()?.port().to_be_bytes();
        let mut socket = caller.dial(via, DIRECT).await?;
        let mut replies = [0; 12];
        socket.write_all(&[&[5, 1, 0, 5, 1, 0, 1, 127, 0, 0, 1], &port[..]].concat()).await?;
        socket.read_exact(&mut replies).await?;
        let [5, 0, 5, 0, ..] = replies else { anyhow::bail!("refused with {replies:?}") };
        echoes(socket, b"event").await
    };
    socks(&replica, &webhook).await?;
    ensure!(socks(&replica, &other).await.is_err_and(|e| e.to_string().contains("[5, 0, 5, 2")));
    ensure!(socks(&guarded, &webhook).await.is_err_and(|e| e.to_string().contains("[5, 0, 5, 4")));

    let by_url = caller.dial(&replica, &webhook).await.err().context("it went direct")?;
    ensure!(by_url.to_string().contains("has no worker"));
    ensure!(cluster.refusal(&replica, DIRECT).await?.contains("403"));
    Ok(())
}
