//! Serves the cluster's image registry on loopback, where a container runtime asks for no TLS.

use std::net::{Ipv4Addr, SocketAddrV4};

use tokio::{net::TcpListener, time::sleep};

use crate::{Endpoint, Error, REPAIR_INTERVAL, proxy};

const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 5000);

/// Waits for a port that is taken, because exiting would take the API away from this node's pods.
pub(crate) async fn serve(registry: &Endpoint) {
    loop {
        let listener = TcpListener::bind(ADDRESS).await;
        match listener.map_err(|cause| Error::Listen { address: ADDRESS, cause }) {
            Ok(listener) => match proxy::serve(listener, registry, None).await {},
            Err(error) => tracing::warn!(%error, "cannot serve the image registry; retrying"),
        }
        sleep(REPAIR_INTERVAL).await;
    }
}
