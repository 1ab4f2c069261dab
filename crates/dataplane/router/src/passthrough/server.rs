//! Accepts connections, and connects each one to its backend.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use hangar_controller_kit::accept;
use nix::{
    libc::EINPROGRESS,
    sys::resource::{Resource, getrlimit, setrlimit},
};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::oneshot,
    time::timeout,
};

use crate::passthrough::{Table, hello::Hello, relay::relay, table::Permit};

const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a connection lasts before its backend socket gets keepalives.
const KEEPALIVE_DELAY: Duration = Duration::from_secs(5);
/// Bounds the connections whose ClientHello has not been read, which count against no tenant.
pub(crate) const MAX_PENDING_HELLOS: usize = 512;
const BACKLOG: i32 = 4096;

/// Finds peers that have vanished, and keeps load balancers from dropping a quiet connection.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(20))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

/// Why a connection was closed before it reached a backend. The variants' names are the values of
/// the metric's `reason` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The client left first, as a load balancer's health check does.
    Abandoned,
    NotTls,
    OversizedHello,
    SlowHello,
    NoName,
    UnknownName,
    ForbiddenClient,
    TenantFull,
    BackendDown,
}

impl Refusal {
    const ALL: [Self; 9] = [
        Self::Abandoned,
        Self::NotTls,
        Self::OversizedHello,
        Self::SlowHello,
        Self::NoName,
        Self::UnknownName,
        Self::ForbiddenClient,
        Self::TenantFull,
        Self::BackendDown,
    ];
}

/// Raises the soft limit on open files to the hard one. Container runtimes set it to about a
/// thousand.
pub fn raise_file_limit() -> io::Result<()> {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?)
}

/// Binds a listener whose connections inherit TCP keepalives and `TCP_NODELAY`.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    raise_file_limit()?;
    let socket = socket_for(address)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

fn socket_for(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

/// The proxy, which connects each client to the backend for its server name.
pub struct Server {
    /// The routes, which may be changed while it serves.
    pub table: Table,
    refusals: [AtomicU64; Refusal::ALL.len()],
}

impl Server {
    /// A proxy that does nothing until [`Self::serve`] is called.
    pub fn new(table: Table) -> Arc<Self> {
        Arc::new(Self { table, refusals: Default::default() })
    }

    /// How many connections have been refused for each reason.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = (Refusal, u64)> {
        Refusal::ALL.into_iter().zip(self.refusals.iter().map(|n| n.load(Ordering::Relaxed)))
    }

    /// Accepts on a listener from [`listen`] until dropped. Open connections outlive it.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let mut pending = PendingHellos::default();
        loop {
            let (client, from) = accept(&listener).await;
            tokio::spawn(Arc::clone(&self).handle(client, from.ip(), pending.push()));
        }
    }

    async fn handle(self: Arc<Self>, mut client: TcpStream, from: IpAddr, eviction: Eviction) {
        match self.open(&mut client, from, eviction).await {
            Ok((backend, permit)) => {
                if let Err(error) = relay_with_keepalive(&client, &backend).await {
                    tracing::debug!(%from, tenant = %permit.route.tenant, %error, "connection broke");
                }
            }
            Err(refusal) => {
                tracing::debug!(%from, ?refusal, "connection refused");
                if let Some(count) = self.refusals.get(refusal as usize) {
                    count.fetch_add(1, Ordering::Relaxed);
                }
            }
        }
    }

    async fn open(
        &self,
        client: &mut TcpStream,
        from: IpAddr,
        eviction: Eviction,
    ) -> Result<(TcpStream, Permit<'_>), Refusal> {
        let hello = tokio::select! {
            biased;
            hello = Hello::read(client) => hello,
            _ = timeout(HELLO_TIMEOUT, eviction) => Err(Refusal::SlowHello),
        }?;
        let permit = self.table.admit(&hello.server_name, from)?;
        let preface =
            if permit.route.is_enveloped { hello.trailing_bytes() } else { hello.all_bytes() };
        match timeout(CONNECT_TIMEOUT, connect(permit.route.backend, preface)).await {
            Ok(Ok(backend)) => Ok((backend, permit)),
            _ => Err(Refusal::BackendDown),
        }
    }
}

async fn connect(address: SocketAddr, preface: &[u8]) -> io::Result<TcpStream> {
    let socket = socket_for(address)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(EINPROGRESS) => return Err(error),
        _ => {}
    }
    // A backend on the same host has accepted already, which saves a turn of the event loop.
    let sent = match socket.send(preface) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
        sent => Some(sent?),
    };
    let mut backend = TcpStream::from_std(socket.into())?;
    if sent.is_none() {
        backend.writable().await?;
        backend.take_error()?.map_or(Ok(()), Err)?;
    }
    backend.write_all(preface.get(sent.unwrap_or(0)..).unwrap_or_default()).await?;
    Ok(backend)
}

/// Keepalives cost four system calls to set, so a short connection goes without them.
async fn relay_with_keepalive(client: &TcpStream, backend: &TcpStream) -> io::Result<()> {
    let mut relaying = pin!(relay(client, backend));
    if let Ok(ended) = timeout(KEEPALIVE_DELAY, &mut relaying).await {
        return ended;
    }
    SockRef::from(backend).set_tcp_keepalive(&KEEPALIVE)?;
    relaying.await
}

/// The connections whose ClientHello is awaited, oldest first. When it is full the oldest is
/// evicted: refusing the newest would let a few idle sockets shut everyone out.
#[derive(Default)]
struct PendingHellos(VecDeque<oneshot::Sender<Infallible>>);

/// Completes when the connection is evicted. Dropping it leaves the queue.
type Eviction = oneshot::Receiver<Infallible>;

impl PendingHellos {
    fn push(&mut self) -> Eviction {
        if self.0.len() == MAX_PENDING_HELLOS {
            self.0.retain(|sender| !sender.is_closed());
        }
        if self.0.len() == MAX_PENDING_HELLOS {
            self.0.pop_front();
        }
        let (sender, eviction) = oneshot::channel();
        self.0.push_back(sender);
        eviction
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn only_a_full_queue_costs_the_oldest_its_place() {
        let mut pending = PendingHellos::default();
        let mut oldest = pending.push();
        (0..3 * MAX_PENDING_HELLOS).for_each(|_| drop(pending.push()));
        let mut others: Vec<_> = (1..MAX_PENDING_HELLOS).map(|_| pending.push()).collect();
        assert_eq!(oldest.try_recv(), Err(TryRecvError::Empty));

        others.push(pending.push());
        assert_eq!(oldest.try_recv(), Err(TryRecvError::Closed));
        assert!(others.iter_mut().all(|eviction| eviction.try_recv() == Err(TryRecvError::Empty)));
    }
}
