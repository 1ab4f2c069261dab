//! Accepts connections, and sees each one to its backend.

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

use nix::{
    libc::EINPROGRESS,
    sys::resource::{Resource, getrlimit, setrlimit},
};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::oneshot,
    time::{sleep, timeout},
};

use crate::passthrough::{Table, hello::Hello, relay::relay, table::Ticket};

const HELLO_DEADLINE: Duration = Duration::from_secs(5);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const SHORT_CONNECTION: Duration = Duration::from_secs(5);
/// Until its hello is read, a connection counts against no tenant. This bounds those.
pub(crate) const MAX_UNFINISHED_HELLOS: usize = 512;
const BACKLOG: i32 = 4096;
/// Running out of file descriptors fails every `accept` at once until a connection closes.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Finds peers that have vanished, and keeps load balancers from dropping a quiet connection.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(20))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

/// Why a connection was closed before it reached a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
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

/// Container runtimes start a process with room for only a thousand files.
pub fn raise_file_limit() -> io::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

/// A listener whose connections inherit their options.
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

pub struct Server {
    pub table: Table,
    refusals: [AtomicU64; Refusal::ALL.len()],
}

impl Server {
    pub fn new(table: Table) -> Arc<Self> {
        Arc::new(Self { table, refusals: Default::default() })
    }

    /// How many connections have been refused for each reason.
    pub fn refusals(&self) -> impl Iterator<Item = (Refusal, u64)> {
        Refusal::ALL.into_iter().zip(self.refusals.iter().map(|n| n.load(Ordering::Relaxed)))
    }

    /// Accepts on a listener from [`listen`] until dropped. Open connections outlive it.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let mut unfinished = Unfinished::default();
        loop {
            match listener.accept().await {
                Ok((client, from)) => {
                    tokio::spawn(Arc::clone(&self).pass(client, from.ip(), unfinished.join()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn pass(self: Arc<Self>, mut client: TcpStream, from: IpAddr, place: Place) {
        match self.open(&mut client, from, place).await {
            Ok((backend, ticket)) => {
                if let Err(error) = carry(&client, &backend).await {
                    tracing::debug!(%from, tenant = %ticket.route.tenant, %error, "connection broke");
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
        place: Place,
    ) -> Result<(TcpStream, Ticket<'_>), Refusal> {
        let hello = tokio::select! {
            biased;
            hello = Hello::read(client) => hello,
            _ = timeout(HELLO_DEADLINE, place) => Err(Refusal::SlowHello),
        }?;
        let ticket = self.table.admit(&hello.server_name, from)?;
        let first = if ticket.route.is_enveloped { hello.what_followed() } else { hello.whole() };
        match timeout(CONNECT_DEADLINE, connect(ticket.route.backend, first)).await {
            Ok(Ok(backend)) => Ok((backend, ticket)),
            _ => Err(Refusal::BackendDown),
        }
    }
}

async fn connect(address: SocketAddr, first: &[u8]) -> io::Result<TcpStream> {
    let socket = socket_for(address)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(EINPROGRESS) => return Err(error),
        _ => {}
    }
    // A backend on the same host has answered already, which saves a turn of the event loop.
    let sent = match socket.send(first) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
        sent => Some(sent?),
    };
    let mut backend = TcpStream::from_std(socket.into())?;
    if sent.is_none() {
        backend.writable().await?;
        backend.take_error()?.map_or(Ok(()), Err)?;
    }
    backend.write_all(first.get(sent.unwrap_or(0)..).unwrap_or_default()).await?;
    Ok(backend)
}

/// Keepalives cost four system calls, which a short connection is spared.
async fn carry(client: &TcpStream, backend: &TcpStream) -> io::Result<()> {
    let mut relaying = pin!(relay(client, backend));
    if let Ok(ended) = timeout(SHORT_CONNECTION, &mut relaying).await {
        return ended;
    }
    SockRef::from(backend).set_tcp_keepalive(&KEEPALIVE)?;
    relaying.await
}

/// The connections whose hellos are awaited, oldest first. When it is full the oldest makes room:
/// turning the newest away would let a few idle sockets shut everyone out.
#[derive(Default)]
struct Unfinished(VecDeque<oneshot::Sender<Infallible>>);

/// Completes when the place is lost. Dropping it gives the place up.
type Place = oneshot::Receiver<Infallible>;

impl Unfinished {
    fn join(&mut self) -> Place {
        if self.0.len() == MAX_UNFINISHED_HELLOS {
            self.0.retain(|waiting| !waiting.is_closed());
        }
        if self.0.len() == MAX_UNFINISHED_HELLOS {
            self.0.pop_front();
        }
        let (waiting, place) = oneshot::channel();
        self.0.push_back(waiting);
        place
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn only_a_full_queue_costs_the_oldest_its_place() {
        let mut unfinished = Unfinished::default();
        let mut oldest = unfinished.join();
        (0..3 * MAX_UNFINISHED_HELLOS).for_each(|_| drop(unfinished.join()));
        let mut others: Vec<_> = (1..MAX_UNFINISHED_HELLOS).map(|_| unfinished.join()).collect();
        assert_eq!(oldest.try_recv(), Err(TryRecvError::Empty));

        others.push(unfinished.join());
        assert_eq!(oldest.try_recv(), Err(TryRecvError::Closed));
        assert!(others.iter_mut().all(|place| place.try_recv() == Err(TryRecvError::Empty)));
    }
}
