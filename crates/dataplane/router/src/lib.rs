//! One address for every cluster's API and tunnel.
//!
//! [`passthrough`] is the proxy. It holds no key: it reads a connection's server name (SNI), and
//! passes the rest through. [`run`] fills its routing table from the hostname claims in Hangar's
//! namespace, which are all that the router watches.

mod metrics;
pub mod passthrough;

use std::{io, net::SocketAddr, num::NonZeroUsize, sync::Arc, time::Duration};

use hangar_blueprint::publishing::Claim;
use hangar_controller_kit::{Cache, Key, ListWatch, Process};
use hangar_crds::names::label;
use kube::Api;
use tokio::{net::TcpListener, sync::mpsc, time::sleep};

use crate::passthrough::{Route, Server, Table, listen};

/// A terminating pod is still sent connections until every node and load balancer has dropped it.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(5);

/// The router's command line.
#[derive(clap::Args, Debug)]
pub struct Options {
    /// Where to accept TLS connections. The first address that can be bound is used
    #[arg(long, value_name = "ADDRESS", default_values = ["[::]:8443", "0.0.0.0:8443"])]
    listen: Vec<SocketAddr>,

    /// How many connections one cluster may have open through this process
    #[arg(long, value_name = "COUNT")]
    connections_per_cluster: NonZeroUsize,
}

/// None of the `--listen` addresses could be bound.
#[derive(Debug, thiserror::Error)]
#[error("cannot accept connections: choose another --listen")]
pub struct ListenError(#[source] io::Error);

/// Runs until shutdown. While the management API is down, it serves the routes that it last saw.
pub async fn run(process: &Process, options: Options) -> Result<(), ListenError> {
    let context = process.context();
    let listener = bind_first(&options.listen).map_err(ListenError)?;
    let server = Server::new(Table::new(options.connections_per_cluster.get()));
    process.collect(metrics::Collector(Arc::clone(&server)));

    let (sender, mut changes) = mpsc::unbounded_channel();
    let claims = Cache::watch(
        ListWatch::from(Api::default_namespaced(context.client)).labelled(label::HOSTNAME_CLAIM),
        Claim::from_config_map,
        move |key: &Key, claim: &Claim| drop(sender.send((key.clone(), claim.hostname.clone()))),
    );
    if context.shutdown.run_until_cancelled(claims.synced()).await.is_none() {
        return Ok(());
    }
    for claim in claims.values() {
        server.table.set(&claim.hostname, route(&claim));
    }
    process.set_active();
    tracing::info!(routes = server.table.routes(), "routing");

    let follow = async {
        while let Some((key, hostname)) = changes.recv().await {
            let claim = claims.get(&key.namespace, &key.name);
            server.table.set(&hostname, claim.as_ref().and_then(route));
        }
    };
    let stop = async {
        context.shutdown.cancelled().await;
        sleep(SHUTDOWN_DELAY).await;
    };
    // Spawned, because a task that is spawned from a worker thread starts soonest.
    let serving = tokio::spawn(Arc::clone(&server).serve(listener));
    tokio::select! {
        () = follow => {}
        () = stop => {}
    }
    serving.abort();
    Ok(())
}

fn bind_first(addresses: &[SocketAddr]) -> io::Result<TcpListener> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for &address in addresses {
        match listen(address) {
            Ok(listener) => return Ok(listener),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn route(claim: &Claim) -> Option<Route> {
    let destination = claim.destination.as_ref()?;
    // Applications have a connection limit of their own, so that they cannot crowd out the API.
    let suffix = if claim.hostname.starts_with('*') { " applications" } else { "" };
    Some(Route {
        tenant: format!("{}{suffix}", claim.cluster).into(),
        backend: destination.backend,
        allowed_clients: destination.allowed_clients.clone(),
        is_enveloped: destination.is_enveloped,
    })
}
