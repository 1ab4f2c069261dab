//! Accepts connections, and bounds what those that have proved nothing yet can hold.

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

const PROBATION: Duration = Duration::from_secs(10);
/// The oldest newcomer makes way for the newest, so silent ones cannot keep others out.
const MAX_NEWCOMERS: usize = 512;

/// Running out of file descriptors fails every `accept` at once until a connection closes.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// A connection that has yet to say who it is and what it wants.
pub(super) struct Newcomer {
    socket: TcpStream,
    evicted: CancellationToken,
}

impl Newcomer {
    /// Runs `introduction`, unless it takes too long or too many others arrive meanwhile.
    pub(super) async fn introduce<T, F: Future<Output = Result<T, Error>>>(
        self,
        introduction: impl FnOnce(BufReader<TcpStream>) -> F,
    ) -> Result<T, Error> {
        let _leaves_the_queue = self.evicted.drop_guard_ref();
        Endpoint::tune(&self.socket)?;
        let in_time = timeout(PROBATION, introduction(tls::buffered(self.socket)));
        let crowded_out = || std::io::Error::other("too many connections are arriving");
        self.evicted.run_until_cancelled(in_time).await.ok_or_else(crowded_out)??
    }
}

/// Serves until dropped, which closes every connection.
pub(super) async fn serve<F: Future<Output = Result<(), Error>> + Send + 'static>(
    listener: TcpListener,
    server: &Arc<Server>,
    attend: fn(Arc<Server>, Newcomer) -> F,
) -> Infallible {
    let (mut connections, mut newcomers) = (JoinSet::new(), VecDeque::new());
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    let evicted = CancellationToken::new();
                    make_room(&mut newcomers);
                    newcomers.push_back(evicted.clone());
                    connections.spawn(attend(Arc::clone(server), Newcomer { socket, evicted }));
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

fn make_room(newcomers: &mut VecDeque<CancellationToken>) {
    newcomers.retain(|newcomer| !newcomer.is_cancelled());
    if newcomers.len() >= MAX_NEWCOMERS {
        newcomers.pop_front().inspect(|oldest| oldest.cancel());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_is_evicted_only_when_all_are_still_waiting() {
        let all: Vec<_> = (0..MAX_NEWCOMERS).map(|_| CancellationToken::new()).collect();
        let mut newcomers = VecDeque::from(all.clone());
        all[7].cancel();
        make_room(&mut newcomers);
        assert!(!all[0].is_cancelled());
        newcomers.push_back(CancellationToken::new());
        make_room(&mut newcomers);
        assert!(all[0].is_cancelled() && !all[1].is_cancelled());
    }
}
