//! Reconciles BareMetalHosts, and serves their boot media and their agents.
//!
//! The [`reconciler`] observes a host, asks the [`state_machine`] for a plan, records it in the
//! status, and then calls the BMC. Agents write to the same status through the [`server`]. Between
//! reconciles, only the summary in the [`registry`] is kept of a host.

mod api;
mod bmc;
mod competitors;
mod data;
mod inventory;
mod last_tenant;
mod metrics;
mod reconciler;
mod registry;
mod secrets;
mod server;
mod state_machine;
mod watches;

use std::{io, path::PathBuf, sync::Arc};

use futures::future::join_all;
use hangar_controller_kit::{Context, Process};
use hangar_crds::{BareMetalHost, definition};
use hangar_redfish::Connector;
use ipnet::IpNet;

use crate::host::{
    reconciler::HostReconciler,
    registry::HostRegistry,
    secrets::{SecretReconciler, Secrets},
    server::Server,
    state_machine::Policy,
    watches::{Queues, watch_hosts},
};

/// The host controller's flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "host-controller")]
pub struct Options {
    /// A namespace whose hosts are managed. May be repeated. Without one, all are.
    #[arg(long = "namespace", value_name = "NAME")]
    namespaces: Vec<String>,
    /// A loopback or link-local network in which BMCs may be all the same.
    #[arg(long = "exempt-network", value_name = "CIDR")]
    exempt_networks: Vec<IpNet>,
    /// The PEM certificates that verify BMCs, in place of the system's roots.
    #[arg(long, value_name = "PATH")]
    bmc_ca_bundle: Option<PathBuf>,
    #[command(flatten)]
    server: server::Options,
    #[command(flatten)]
    policy: Policy,
}

/// Why the host controller could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A credentials file or the BMCs' CA bundle cannot be read.
    #[error("cannot read {}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// This credentials file cannot be used.
    #[error("{} is malformed, too short, or does not go with the files beside it", .0.display())]
    Malformed(PathBuf),
    /// The media server cannot bind its port.
    #[error("cannot serve on port {port}")]
    Listen {
        /// The value of `--tls-port` or `--plain-port`.
        port: u16,
        /// The operating system's error.
        source: io::Error,
    },
    /// The client for BMCs cannot be built.
    #[error(transparent)]
    Redfish(#[from] hangar_redfish::Error),
    /// Installing the CRD or leader election failed.
    #[error(transparent)]
    Process(#[from] hangar_controller_kit::Error),
}

/// What the reconcilers and the media server share.
struct HostController {
    context: Context,
    policy: Policy,
    registry: Arc<HostRegistry>,
    secrets: Secrets,
    server: Server,
    connector: Connector,
}

/// Installs the BareMetalHost CRD and, while this process leads, runs until shutdown.
pub async fn run(process: &Process, mut options: Options) -> Result<(), Error> {
    options.namespaces.sort();
    options.namespaces.dedup();
    let server = Server::new(options.server.clone())?;
    let connector = connector(&options)?;
    let mut outcome = Ok(());
    let leading = async { outcome = lead(process, options, server, connector).await };
    process.run_controller(vec![definition::<BareMetalHost>()], leading).await?;
    outcome
}

async fn lead(
    process: &Process,
    Options { namespaces, policy, .. }: Options,
    server: Server,
    connector: Connector,
) -> Result<(), Error> {
    let context = process.context();
    let shutdown = context.shutdown.clone();
    let host_queues = Queues::new(&context, &namespaces);
    let secret_queues = Queues::new(&context, &namespaces);
    let registry = Arc::new(HostRegistry::new(host_queues.handles(), secret_queues.handles()));
    process.collect(metrics::Collector(Arc::clone(&registry)));
    let hosts = watch_hosts(&host_queues, &registry);
    let secrets = Secrets::watch(&secret_queues, &registry);

    // A host that is not yet listed could have another's server, or an agent that is about to call.
    let synced = async {
        join_all(hosts.iter().map(|cache| cache.synced())).await;
        secrets.synced().await;
    };
    if shutdown.run_until_cancelled(synced).await.is_none() {
        return Ok(());
    }

    let controller =
        Arc::new(HostController { context, policy, registry, secrets, server, connector });
    let serving = Server::listen(&controller).await?;
    tokio::join!(
        shutdown.run_until_cancelled(serving),
        host_queues.run("baremetalhost", HostReconciler(Arc::clone(&controller))),
        secret_queues.run("baremetalhost-secret", SecretReconciler(Arc::clone(&controller))),
    );
    let handles = controller.registry.handles();
    join_all(handles.iter().map(|handle| reconciler::close_session(handle))).await;
    Ok(())
}

fn connector(options: &Options) -> Result<Connector, Error> {
    let read = |path: &PathBuf| {
        std::fs::read_to_string(path)
            .map_err(|source| Error::Unreadable { path: path.clone(), source })
    };
    Ok(Connector::new(&hangar_redfish::Options {
        exempt: options.exempt_networks.clone(),
        ca_bundle: options.bmc_ca_bundle.as_ref().map(read).transpose()?,
        ..Default::default()
    })?)
}
