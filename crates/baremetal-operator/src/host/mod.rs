//! Reconciles BareMetalHosts, and serves their boot media and their agents.
//!
//! Each host has a task of its own, its [`reconciler`], because a BMC may take minutes over one call.
//! The keeper observes, asks [`state_machine`] for a plan, records it, and acts. Agents write to the same
//! status through [`server`], and the watch tells the keeper. Between passes no object is kept.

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

use std::{io, path::PathBuf, sync::Arc};

use futures::future::join_all;
use hangar_controller_kit::{Cache, Context, ControllerMetrics, Process};
use hangar_crds::{BareMetalHost, definition};
use hangar_redfish::Connector;
use ipnet::IpNet;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Resource};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;

use crate::host::{
    reconciler::HostReconciler,
    registry::{HostRegistry, HostSummary},
    secrets::Secrets,
    server::Server,
    state_machine::Policy,
};

/// Bounds memory and the load on the API server. Waiting for a slow BMC does not count.
const CONCURRENCY: usize = 16;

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
    turns: Semaphore,
    meter: ControllerMetrics,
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
    let (arrivals, mut arrived) = mpsc::unbounded_channel();
    let (loosened, loose) = mpsc::unbounded_channel();
    let registry = Arc::new(HostRegistry::new(arrivals, loosened));
    process.collect(metrics::Collector(Arc::clone(&registry)));
    let hosts: Vec<_> =
        apis(&context, &namespaces).map(|api| watch_hosts(api, &registry)).collect();
    let secrets = Secrets::watch(apis(&context, &namespaces), &registry);
    let shutdown = context.shutdown.clone();
    let turns = Semaphore::new(CONCURRENCY);
    let meter = context.meter::<BareMetalHost>("baremetalhost");
    let controller =
        HostController { context, policy, registry, secrets, server, connector, turns, meter };
    let controller = Arc::new(controller);
    let keepers = TaskTracker::new();

    let work = async {
        // A host that is not yet known could be another's twin, or an agent's.
        tokio::join!(
            join_all(hosts.iter().map(|cache| cache.synced())),
            controller.secrets.synced()
        );
        hosts
            .iter()
            .flat_map(|cache| cache.values())
            .for_each(|host| controller.registry.admit(&host));
        let serving = Server::listen(&controller).await?;
        let welcoming = async {
            controller.count_hosts();
            while let Some(handle) = arrived.recv().await {
                controller.count_hosts();
                keepers.spawn(HostReconciler::new(Arc::clone(&controller), handle).run());
            }
        };
        tokio::join!(serving, welcoming, secrets::release(&controller, loose));
        Ok(())
    };
    let outcome = shutdown.run_until_cancelled(work).await;
    if shutdown.is_cancelled() {
        keepers.close();
        keepers.wait().await;
    }
    outcome.unwrap_or(Ok(()))
}

impl HostController {
    fn count_hosts(&self) {
        self.meter.set_objects(self.registry.size());
    }
}

fn connector(options: &Options) -> Result<Connector, Error> {
    let read = |path: &PathBuf| {
        std::fs::read_to_string(path)
            .map_err(|source| Error::Unreadable { path: path.clone(), source })
    };
    Ok(Connector::new(&hangar_redfish::Options {
        exempt: options.exempt_networks.clone(),
        authorities: options.bmc_ca_bundle.as_ref().map(read).transpose()?,
        ..Default::default()
    })?)
}

fn apis<K>(context: &Context, namespaces: &[String]) -> impl Iterator<Item = Api<K>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    let all = namespaces.is_empty().then(|| Api::all(context.client.clone()));
    namespaces.iter().map(|namespace| context.api(namespace)).chain(all)
}

fn watch_hosts(api: Api<BareMetalHost>, registry: &Arc<HostRegistry>) -> Cache<Arc<HostSummary>> {
    let summarize = |host| Some(Arc::new(HostSummary::of(&host)));
    let registry = Arc::clone(registry);
    Cache::watch(api, summarize, move |_, summary| registry.update(summary))
}
