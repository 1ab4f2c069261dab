//! The protocol between an agent and one replica of the server.
//!
//! The agent dials, and then serves HTTP/2: the tunnel's server is the HTTP client.
//!
//! | Request | Means | Refused with |
//! |---|---|---|
//! | `POST /hello` | here is this replica's name, and the number of replicas | hanging up, if the agent has a link to it |
//! | `POST /goodbye` | this replica is terminating, so look for its successor | |
//! | `GET /certificate` | show the kubelet's serving certificate | 404 |
//! | `CONNECT host:port` | connect, and carry the bytes on this stream | 502, with a reason |

use std::time::Duration;

use h2::{Ping, PingPong};
use tokio::time::{sleep, timeout};

use crate::{Error, splice::CHUNK};

/// Agreed by ALPN.
pub(crate) const PROTOCOL: &[u8] = b"hangar-tunnel/1";

pub(crate) const HELLO: &str = "/hello";
pub(crate) const GOODBYE: &str = "/goodbye";
pub(crate) const CERTIFICATE: &str = "/certificate";

pub(crate) const REPLICA_HEADER: &str = "replica";
pub(crate) const REPLICAS_HEADER: &str = "replicas";
pub(crate) const REASON_HEADER: &str = "reason";

/// The most that one stream holds in memory for a reader that has stalled.
const STREAM_WINDOW: u32 = 512 * 1024;
/// Room for every stream's window at once, so that stalled streams can never use up the link's.
const LINK_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
pub(crate) const MAX_STREAMS: u32 = 4000;
const MAX_HEADERS: u32 = 4096;

/// Well within the minute after which load balancers drop an idle connection.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// h2's two builders have the same methods, and no trait in common.
macro_rules! configured {
    ($builder:ty) => {{
        let mut builder = <$builder>::new();
        builder
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(LINK_WINDOW)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_frame_size(CHUNK as u32)
            .max_header_list_size(MAX_HEADERS);
        builder
    }};
}

pub(crate) fn agent_builder() -> h2::server::Builder {
    configured!(h2::server::Builder)
}

pub(crate) fn server_builder() -> h2::client::Builder {
    let mut builder = configured!(h2::client::Builder);
    builder.enable_push(false);
    builder
}

/// Returns only if the other end stops answering.
pub(crate) async fn keep_alive(pings: Option<PingPong>) -> Result<(), Error> {
    let Some(mut pings) = pings else { return std::future::pending().await };
    loop {
        sleep(PING_INTERVAL).await;
        timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await??;
    }
}
