//! Accepts connections, and limits those that have not yet authenticated.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use futures::TryFutureExt;
use hangar_controller_kit::serve_connections;
use tokio::{
    io::BufReader,
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::Server;
use crate::{Endpoint, Error, tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this, the oldest pending connection is evicted, so that idle ones cannot keep others out.
const MAX_PENDING_CONNECTIONS: usize = 512;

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
    let mut queue = VecDeque::new();
    let start = |socket| {
        let evicted = CancellationToken::new();
        evict_if_full(&mut queue);
        queue.push_back(evicted.clone());
        // Load balancers' health checks end in an error too.
        handle(Arc::clone(server), PendingConnection { socket, evicted })
            .unwrap_or_else(|error| debug!(%error, "a connection was turned away"))
    };
    serve_connections(listener, start).await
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
