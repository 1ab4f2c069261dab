//! Accepts connections, and limits those that have not yet authenticated.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    io::BufReader,
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::Server;
use crate::{Endpoint, Error, tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this, the oldest pending connection is evicted, so that idle ones cannot keep others out.
const MAX_PENDING_CONNECTIONS: usize = 512;

/// Running out of file descriptors fails every `accept` at once until a connection closes.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// A connection that has not yet authenticated and made its request.
pub(super) struct PendingConnection {
    socket: TcpStream,
    evicted: CancellationToken,
}

impl PendingConnection {
    /// Runs `handshake`, unless it takes too long or too many others arrive meanwhile.
    pub(super) async fn run_handshake<T, F: Future<Output = Result<T, Error>>>(
        self,
        handshake: impl FnOnce(BufReader<TcpStream>) -> F,
    ) -> Result<T, Error> {
        let _dequeue_on_drop = self.evicted.drop_guard_ref();
        Endpoint::tune(&self.socket)?;
        let in_time = timeout(HANDSHAKE_TIMEOUT, handshake(tls::buffered(self.socket)));
        let evicted = || std::io::Error::other("too many connections are arriving");
        self.evicted.run_until_cancelled(in_time).await.ok_or_else(evicted)??
    }
}

/// Serves until dropped, which closes every connection.
pub(super) async fn serve<F: Future<Output = Result<(), Error>> + Send + 'static>(
    listener: TcpListener,
    server: &Arc<Server>,
    handle: fn(Arc<Server>, PendingConnection) -> F,
) -> Infallible {
    let mut connections = JoinSet::new();
    let mut queue = VecDeque::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    let evicted = CancellationToken::new();
                    evict_if_full(&mut queue);
                    queue.push_back(evicted.clone());
                    connections.spawn(handle(Arc::clone(server), PendingConnection { socket, evicted }));
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
            Some(ended) = connections.join_next() => {
                // Load balancers' health checks end here too.
                if let Ok(Err(error)) = ended {
                    debug!(%error, "a connection was turned away");
                }
            }
        }
    }
}

fn evict_if_full(queue: &mut VecDeque<CancellationToken>) {
    queue.retain(|pending| !pending.is_cancelled());
    if queue.len() >= MAX_PENDING_CONNECTIONS
        && let Some(oldest) = queue.pop_front()
    {
        oldest.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_is_evicted_only_when_all_are_still_waiting() {
        let all: Vec<_> = (0..MAX_PENDING_CONNECTIONS).map(|_| CancellationToken::new()).collect();
        let mut queue = VecDeque::from(all.clone());
        all[7].cancel();
        evict_if_full(&mut queue);
        assert!(!all[0].is_cancelled());
        queue.push_back(CancellationToken::new());
        evict_if_full(&mut queue);
        assert!(all[0].is_cancelled() && !all[1].is_cancelled());
    }
}
