//! One address for every cluster's API and tunnel.
//!
//! The router watches the hostname claims in Hangar's namespace, and nothing else. It holds no key:
//! it reads a connection's server name, and passes the rest through.

mod metrics;
pub mod passthrough;

use std::{io, net::SocketAddr, num::NonZeroUsize, sync::Arc, time::Duration};

use crate::passthrough::{Route, Server, Table, listen};
use hangar_blueprint::publishing::Claim;
use hangar_controller_kit::{Cache, Key, ListWatch, Process};
use hangar_crds::names::label;
use kube::Api;
use tokio::{net::TcpListener, sync::mpsc, time::sleep};

/// A stopping pod is still sent connections until every node and load balancer has heard.
const LAME_DUCK: Duration = Duration::from_secs(5);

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

#[derive(Debug, thiserror::Error)]
#[error("cannot accept connections: choose another --listen")]
pub struct ListenError(#[source] io::Error);

/// Runs until shutdown. While the management API is away, it serves the routes that it last saw.
pub async fn run(process: &Process, options: Options) -> Result<(), ListenError> {
    let context = process.context();
    let listener = first_bound(&options.listen).map_err(ListenError)?;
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
    claims.values().iter().for_each(|claim| server.table.set(&claim.hostname, route(claim)));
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
        sleep(LAME_DUCK).await;
    };
    // On a worker thread, where what it spawns starts soonest.
    let serving = tokio::spawn(Arc::clone(&server).serve(listener));
    tokio::select! {
        () = follow => {}
        () = stop => {}
    }
    serving.abort();
    Ok(())
}

fn first_bound(addresses: &[SocketAddr]) -> io::Result<TcpListener> {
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
    let to = claim.destination.as_ref()?;
    // However busy its applications are, a cluster's workers still reach its API.
    let share = if claim.hostname.starts_with('*') { " applications" } else { "" };
    Some(Route {
        tenant: format!("{}{share}", claim.cluster).into(),
        backend: to.backend,
        allowed_clients: to.allowed_clients.clone(),
        is_enveloped: to.is_enveloped,
    })
}
