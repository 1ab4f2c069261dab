//! A worker's end: it keeps a link to every replica of the server, and connects where they ask.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use http::{Method, Request, Response, StatusCode};
use rustls::pki_types::ServerName;
use tokio::{
    io::BufReader,
    net::TcpStream,
    sync::{oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::client::TlsStream;
use tracing::{info, warn};

use crate::{
    Endpoint, Error, Guard, link,
    splice::{Stream, splice},
    tls,
};

const ATTACH_TIMEOUT: Duration = Duration::from_secs(15);
/// How long an attempt may delay the next. One that reached a pod which has just died hangs.
const NEXT_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause between attempts. Up to a quarter of a second is added at random.
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The pause grows by this fraction of the time for which a replica has been missing.
const BACKOFF_DIVISOR: u32 = 20;
const MAX_BACKOFF: Duration = Duration::from_secs(1);

type Connection = h2::server::Connection<TlsStream<BufReader<TcpStream>>, Bytes>;

/// A worker's end of the tunnel. It reads its files for each use, because the kubelet rotates them.
pub struct Agent {
    /// The one address that all replicas share.
    pub server: Endpoint,
    /// What the server's certificate must name.
    pub server_name: ServerName<'static>,
    /// The CA bundle that verifies that certificate.
    pub server_ca: PathBuf,
    /// The kubelet's client certificate with its key, which says which node this is.
    pub client_certificate: PathBuf,
    /// The kubelet's serving certificate, which says which addresses it has.
    pub serving_certificate: PathBuf,
    /// Decides whether an address that the server asks for may be connected to.
    pub guard: Guard,
}

/// The replicas that the agent has a link to.
#[derive(Default)]
struct Replicas {
    linked: BTreeMap<String, ReplicaState>,
    /// How many replicas there are, according to the one that was linked last.
    expected: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum ReplicaState {
    Serving,
    Terminating,
}

impl Replicas {
    fn is_one_missing(&self) -> bool {
        let serving = self.linked.values().filter(|&&state| state == ReplicaState::Serving);
        serving.count() < self.expected.max(1).into()
    }
}

impl Agent {
    /// Runs until dropped, which closes every link. The load balancer chooses which replica a dial
    /// reaches, so the agent dials until it has met them all.
    pub async fn run(self) -> Infallible {
        let agent = Arc::new(self);
        let (replicas, mut changes) = watch::channel(Replicas::default());
        let mut links = JoinSet::new();
        let mut last_error = String::new();
        let mut missing_since = Instant::now();
        loop {
            if !changes.borrow_and_update().is_one_missing() {
                changes.wait_for(Replicas::is_one_missing).await.ok();
                missing_since = Instant::now();
                last_error.clear();
            }
            let (attempting, attempted) = oneshot::channel();
            links.spawn(Arc::clone(&agent).attach(replicas.clone(), attempting));
            timeout(NEXT_ATTEMPT_TIMEOUT, attempted).await.ok();

            let [jitter] = hangar_pki::random::bytes().unwrap_or_default();
            sleep(MIN_RETRY_INTERVAL + Duration::from_millis(jitter.into())).await;
            let backoff = (missing_since.elapsed() / BACKOFF_DIVISOR).min(MAX_BACKOFF);
            if timeout(backoff, changes.changed()).await.is_ok() {
                missing_since = Instant::now();
            }
            while let Some(ended) = links.try_join_next() {
                if let Ok(Err(error)) = ended
                    && error.to_string() != last_error
                {
                    warn!(tunnel = %agent.server, %error, "cannot attach to the tunnel; retrying");
                    last_error = error.to_string();
                }
            }
        }
    }

    /// Makes one link, and serves it until it ends. Drops `attempting` once the attempt has
    /// succeeded or failed.
    async fn attach(
        self: Arc<Self>,
        replicas: watch::Sender<Replicas>,
        attempting: oneshot::Sender<Infallible>,
    ) -> Result<(), Error> {
        let (mut connection, hello, mut reply) = timeout(ATTACH_TIMEOUT, self.dial()).await??;
        let (replica, expected) = read_hello(&hello).ok_or(Error::NoHello)?;
        let is_new = replicas.send_if_modified(|replicas| {
            let is_new = !replicas.linked.contains_key(&replica);
            if is_new {
                replicas.linked.insert(replica.clone(), ReplicaState::Serving);
                replicas.expected = expected;
            }
            is_new
        });
        drop(attempting);
        if !is_new {
            return Ok(());
        }
        info!(replica, "attached to the tunnel");
        let set_state = |state| {
            replicas.send_modify(|replicas| match state {
                Some(state) => drop(replicas.linked.insert(replica.clone(), state)),
                None => drop(replicas.linked.remove(&replica)),
            })
        };
        let pings = connection.ping_pong();
        let serving = async {
            reply.send_response(Response::new(()), true)?;
            self.serve(&mut connection, || set_state(Some(ReplicaState::Terminating))).await
        };
        let ended = tokio::select! {
            ended = serving => ended,
            ended = link::keep_alive(pings) => ended,
        };
        set_state(None);
        info!(replica, cause = ended.err().map(tracing::field::display), "a link has ended");
        Ok(())
    }

    /// A connection, and its first request.
    async fn dial(&self) -> Result<(Connection, Request<RecvStream>, SendResponse<Bytes>), Error> {
        let identity = read(&self.client_certificate).await?;
        let server_ca = read(&self.server_ca).await?;
        let connector = tls::connector(&identity, &server_ca, link::PROTOCOL)?;
        let socket = tls::buffered(self.server.connect(|_| Ok(())).await?);
        let socket = connector.connect(self.server_name.clone(), socket).await?;
        let mut connection: Connection = link::agent_builder().handshake(socket).await?;
        let (request, reply) = connection.accept().await.ok_or(Error::NoHello)??;
        Ok((connection, request, reply))
    }

    async fn serve(
        self: &Arc<Self>,
        connection: &mut Connection,
        on_goodbye: impl Fn(),
    ) -> Result<(), Error> {
        let mut streams = JoinSet::new();
        while let Some((request, mut reply)) = connection.accept().await.transpose()? {
            while streams.try_join_next().is_some() {}
            if request.method() == Method::CONNECT {
                streams.spawn(Arc::clone(self).connect_stream(request, reply));
            } else if request.uri().path() == link::CERTIFICATE {
                streams.spawn(Arc::clone(self).send_certificate(reply));
            } else if request.uri().path() == link::GOODBYE {
                on_goodbye();
                reply.send_response(Response::new(()), true).ok();
            } else {
                refuse(&mut reply, StatusCode::NOT_FOUND, "the agent is older than the tunnel")
                    .ok();
            }
        }
        Ok(())
    }

    async fn connect_stream(
        self: Arc<Self>,
        request: Request<RecvStream>,
        mut reply: SendResponse<Bytes>,
    ) -> Result<(), Error> {
        let target: Endpoint = request.uri().to_string().parse()?;
        match target.connect(self.guard).await {
            Ok(socket) => {
                let send = reply.send_response(Response::new(()), false)?;
                splice(socket, Stream { send, receive: request.into_body() }).await;
                Ok(())
            }
            Err(error) => refuse(&mut reply, StatusCode::BAD_GATEWAY, &error.to_string()),
        }
    }

    async fn send_certificate(
        self: Arc<Self>,
        mut reply: SendResponse<Bytes>,
    ) -> Result<(), Error> {
        // The file also holds the private key, so only the parsed certificate is sent.
        let chain = read(&self.serving_certificate).await.and_then(|pem| tls::certificates(&pem));
        match chain.iter().flatten().next() {
            Some(leaf) => {
                let mut body = reply.send_response(Response::new(()), false)?;
                Ok(body.send_data(Bytes::copy_from_slice(leaf), true)?)
            }
            None => refuse(&mut reply, StatusCode::NOT_FOUND, "the kubelet has none"),
        }
    }
}

/// The replica's name, and how many replicas there are.
fn read_hello(request: &Request<RecvStream>) -> Option<(String, u8)> {
    let header = |name| request.headers().get(name)?.to_str().ok();
    let hello =
        (header(link::REPLICA_HEADER)?.into(), header(link::REPLICAS_HEADER)?.parse().ok()?);
    (request.uri().path() == link::HELLO).then_some(hello)
}

fn refuse(reply: &mut SendResponse<Bytes>, status: StatusCode, reason: &str) -> Result<(), Error> {
    let refusal = Response::builder().status(status).header(link::REASON_HEADER, reason).body(())?;
    reply.send_response(refusal, true)?;
    Ok(())
}

async fn read(path: &Path) -> Result<String, Error> {
    tokio::fs::read_to_string(path).await.map_err(|cause| Error::File { path: path.into(), cause })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spoilt_frames_do_no_harm() {
        let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
            [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
        };
        let hello =
            frame(1, 4, 1, b"\x83\x87\x04\x06/hello\x01\x01a\0\x07replica\x01r\0\x08replicas\x013");
        let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        let sample = [preface, frame(4, 0, 0, b""), hello, frame(0, 0, 1, b"data")].concat();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        hangar_generators::bytes(&sample, 4 << 20, |frames| {
            let first = async {
                // The peer stays, and says no more.
                let (silence, _peer) = tokio::io::duplex(1);
                let socket = tokio::io::join(
                    tokio::io::AsyncReadExt::chain(frames, silence),
                    tokio::io::sink(),
                );
                let mut connection =
                    link::agent_builder().handshake::<_, Bytes>(socket).await.ok()?;
                read_hello(&connection.accept().await?.ok()?.0)
            };
            runtime.block_on(async { futures::FutureExt::now_or_never(first) }).flatten().is_some()
        });
    }
}
