//! Hangar's one binary. Each role is a subcommand, and runs as a workload of its own.

mod aws;
mod clouds;
#[cfg(target_env = "gnu")]
mod heap;

use std::{
    fs,
    io::IsTerminal,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow};
use clap::{Args, Parser, Subcommand};
use hangar_controller_kit::Process;
use hangar_crds::hosting_crds;
use kube::Config;
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::clouds::Clouds;

/// As much as the main thread has. An unoptimized reconcile needs more than the default.
const STACK_SIZE: usize = 8 << 20;

/// Runs Kubernetes control planes as pods, and attaches workers to them.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    role: Role,
    /// What to log: a level, or directives such as `info,hangar_controller_kit=debug`.
    #[arg(long, global = true, env = "HANGAR_LOG", default_value = "info")]
    log: String,
}

#[derive(Subcommand)]
enum Role {
    /// Runs a control plane for each HostedCluster.
    HostedclusterController {
        #[command(flatten)]
        pod: Pod,
        #[command(flatten)]
        images: hangar_hostedcluster_controller::ImageOptions,
        #[command(flatten)]
        network: hangar_hostedcluster_controller::NetworkOptions,
    },
    /// Runs the machines of each NodePool.
    NodepoolController {
        #[command(flatten)]
        pod: Pod,
        #[command(flatten)]
        clouds: Box<Clouds>,
    },
    /// Deploys the host controller as the Provisioning asks.
    BaremetalOperator {
        #[command(flatten)]
        pod: Pod,
        #[command(flatten)]
        options: hangar_baremetal_operator::provisioning::Options,
    },
    /// Checks manifests as they are applied, and serves the feature API.
    Admission {
        #[command(flatten)]
        pod: Pod,
        #[command(flatten)]
        options: hangar_admission::Options,
    },
    /// Passes TLS connections to each cluster's API and tunnel, by their server name.
    Router {
        #[command(flatten)]
        pod: Pod,
        #[command(flatten)]
        options: hangar_router::Options,
    },
    /// Inspects, installs and wipes each BareMetalHost, and serves its boot media.
    HostController {
        #[command(flatten)]
        pod: Pod,
        #[command(flatten)]
        options: Box<hangar_baremetal_operator::host::Options>,
    },
    /// Gives a worker its paths to and from the API, and its pod network.
    NodeAgent(hangar_node_agent::Options),
    /// Carries one control plane's connections to its workers.
    Tunnel(hangar_tunnel::daemon::Options),
    /// Upgrades the worker that it runs on, or puts it back as it was.
    UpgradeNode(hangar_node_agent::upgrade::Options),
    /// Gives the worker that it runs on a rotation's CAs and certificates.
    RenewNode(hangar_node_agent::upgrade::trust::Options),
    /// Restarts the kubelet of the worker that it runs on, after a restore.
    RestartKubelet(hangar_node_agent::upgrade::restart::Options),
    /// Downloads and checks the snapshot that a restore starts from.
    FetchSnapshot(hangar_backup::fetch::Options),
    /// Writes the CustomResourceDefinitions.
    Crds {
        #[arg(long, value_name = "DIR")]
        out_dir: PathBuf,
    },
    /// Prints which fields and features each platform supports, as Markdown.
    Compatibility,
}

#[derive(Args)]
struct Pod {
    /// Tells this process apart from other replicas.
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// Where to serve /healthz, /readyz and /metrics. The first address that can be bound is used.
    #[arg(long, value_name = "ADDRESS", default_values = ["[::]:8080", "0.0.0.0:8080"])]
    health_address: Vec<SocketAddr>,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(&cli.log))
        .with_writer(std::io::stderr);
    if std::io::stderr().is_terminal() {
        logs.init();
    } else {
        logs.json().flatten_event(true).with_span_list(false).init();
    }
    match runtime_for(&cli.role).and_then(|runtime| runtime.block_on(Box::pin(run(cli.role)))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn runtime_for(role: &Role) -> Result<Runtime> {
    let caches_every_cluster =
        matches!(role, Role::HostedclusterController { .. } | Role::NodepoolController { .. });
    #[cfg(target_env = "gnu")]
    if caches_every_cluster {
        heap::trim_periodically();
    }
    // With reconciles and watches on one thread, an event needs no cross-thread wake-up.
    let workers = if caches_every_cluster { 1 } else { 2 };
    let mut builder = Builder::new_multi_thread();
    Ok(builder.worker_threads(workers).thread_stack_size(STACK_SIZE).enable_all().build()?)
}

async fn run(role: Role) -> Result<()> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.install_default().map_err(|_| anyhow!("a TLS provider is already installed"))?;
    hangar_router::passthrough::raise_file_limit()
        .context("cannot raise the limit on open files")?;
    let shutdown = on_termination()?;
    match role {
        Role::HostedclusterController { pod, images, network } => {
            let process = pod.start("hostedcluster-controller", shutdown).await?;
            hangar_hostedcluster_controller::run(&process, images, network).await?;
        }
        Role::NodepoolController { pod, clouds } => {
            let process = pod.start("nodepool-controller", shutdown).await?;
            let options = clouds.options(process.context().client);
            hangar_nodepool_controller::run(&process, options).await?;
        }
        Role::BaremetalOperator { pod, options } => {
            let process = pod.start("baremetal-operator", shutdown).await?;
            hangar_baremetal_operator::provisioning::run(&process, options).await?;
        }
        Role::Admission { pod, options } => {
            let process = pod.start("admission", shutdown.clone()).await?;
            if process.stand_aside(&hosting_crds()).await? {
                let client = process.context().client;
                hangar_admission::run(client, options, || process.set_active(), shutdown).await?;
            }
        }
        Role::Router { pod, options } => {
            hangar_router::run(&pod.start("router", shutdown).await?, options).await?;
        }
        Role::HostController { pod, options } => {
            let process = pod.start("host-controller", shutdown).await?;
            hangar_baremetal_operator::host::run(&process, *options).await?;
        }
        Role::NodeAgent(options) => hangar_node_agent::run(options, shutdown).await?,
        Role::Tunnel(options) => hangar_tunnel::daemon::run(options, shutdown).await?,
        Role::UpgradeNode(options) => hangar_node_agent::upgrade::run(options).await?,
        Role::RenewNode(options) => hangar_node_agent::upgrade::trust::run(options).await?,
        Role::RestartKubelet(options) => hangar_node_agent::upgrade::restart::run(options).await?,
        Role::FetchSnapshot(options) => hangar_backup::fetch::run(options).await?,
        Role::Crds { out_dir } => write_crds(&out_dir)?,
        Role::Compatibility => print!("{}", hangar_validation::compatibility_page()),
    }
    Ok(())
}

impl Pod {
    async fn start(self, role: &'static str, shutdown: CancellationToken) -> Result<Process> {
        let config = Config::infer().await.context("run this in a pod, or set KUBECONFIG")?;
        Ok(Process::start(&config, role, self.pod_name, &self.health_address, shutdown).await?)
    }
}

fn on_termination() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        trigger.cancel();
    });
    Ok(shutdown)
}

fn write_crds(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    for crd in hangar_crds::all_crds() {
        let path = directory.join(format!("{}_{}.yaml", crd.spec.group, crd.spec.names.plural));
        let text =
            format!("# Generated by `cargo xtask generate`.\n{}", serde_saphyr::to_string(&crd)?);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
