//! Runs node pools and their machines.
//!
//! | Module | What its reconcilers do |
//! |---|---|
//! | [`account`] | store each cluster's cloud credentials, and poll its instances |
//! | [`autoscaler`] | size a cluster's pools to its pods |
//! | [`pool`] | decide which machines should exist |
//! | [`machine`] | take each machine from nothing to a Ready Node, and back |
//! | [`workloads`] | give a cluster its load balancers and its storage driver's settings |
//! | [`budgets`] | report a cluster whose objects take too much memory |
//!
//! They run in one process, and hand decisions to each other through Kubernetes objects. What they
//! share in memory is caches and connections, which a restart rebuilds.

mod account;
mod autoscaler;
mod budgets;
mod cluster;
mod guest;
mod machine;
mod machine_api;
mod pool;
#[cfg(test)]
mod samples;
mod sizes;
mod watches;
mod workloads;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::select_all};
use hangar_cloud::Provider;
use hangar_controller_kit::guest::Guests;
use hangar_controller_kit::{Action, ApplyError, Context, Process, Queue, Reflected, explain};
use hangar_crds::{hosting_crds, names::CLOUD_ACCOUNT, platform::PlatformType};

use crate::{
    account::{Accounts, CredentialsReconciler, InstancePoller},
    autoscaler::Autoscaler,
    budgets::BudgetReporter,
    cluster::AccessCache,
    guest::GuestWatches,
    machine::MachineReconciler,
    pool::{PoolReconciler, TemplateCache},
    watches::{Queues, Watches},
    workloads::WorkloadReconciler,
};

/// What the operator's binary configures in this controller.
pub struct Options {
    /// The backend for each platform that can make machines.
    pub providers: BTreeMap<PlatformType, Box<dyn Provider>>,
    /// How long an instance may have no Machine before it is deleted.
    pub sweep_after: Duration,
}

/// How soon to ask a cloud again when only a person can change its answer.
const MANUAL_FIX_RETRY_INTERVAL: Duration = Duration::from_secs(20);

/// Between the reconciles of a Machine that keeps being triggered. A hosted cluster can keep all of
/// its Nodes changing, and each has a Machine.
const MACHINE_THROTTLE_INTERVAL: Duration = Duration::from_secs(5);

/// The longest drain of a node whose host is being emptied. A tenant's disruption budget may delay
/// the host's owner, but not for good.
const EVICTION_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}", explain(.0))]
    Api(#[from] kube::Error),
    #[error("{}", .0.without_values())]
    Apply(#[from] ApplyError),
    #[error(transparent)]
    Blueprint(#[from] hangar_blueprint::Error),
    #[error(transparent)]
    Cloud(#[from] hangar_cloud::Error),
    #[error(transparent)]
    Config(#[from] hangar_blueprint::inputs::InputError),
    #[error(transparent)]
    OverBudget(#[from] hangar_controller_kit::OverBudget),
    #[error("planning was cut short")]
    Planning(#[from] tokio::task::JoinError),
    #[error(transparent)]
    Guest(#[from] hangar_controller_kit::guest::Error),
    #[error("waiting for the cluster's credentials, which its HostedCluster's conditions explain")]
    NoAccess,
    #[error(
        "the Secret {CLOUD_ACCOUNT} cannot be read: restore it, or remove it with its finalizer"
    )]
    UnreadableAccount,
}

impl Error {
    fn needs_user_action(&self) -> bool {
        matches!(self, Self::Cloud(error) if error.class.needs_user_action())
    }

    /// The class of a cloud's error decides where the back-off starts.
    fn retry(self) -> Result<Action, Self> {
        if self.needs_user_action() {
            Ok(Action::retry(MANUAL_FIX_RETRY_INTERVAL))
        } else {
            Err(self)
        }
    }
}

/// Runs until shutdown.
pub async fn run(process: &Process, options: Options) -> Result<(), hangar_controller_kit::Error> {
    process.run_controller(hosting_crds(), lead(process.context(), options)).await
}

async fn lead(context: Context, options: Options) {
    let all_clusters = Reflected::default();
    let all_machines = Reflected::default();
    let all_pools = Reflected::default();
    let (pools, pool_queue) = Queue::over(&all_pools);
    let (pollers, poller_queue) = Queue::new();
    let (machines, machine_queue) = Queue::over(&all_machines);
    let (credentials, credentials_queue) = Queue::over(&all_clusters);
    let (autoscalers, autoscaler_queue) = Queue::over(&all_clusters);
    let (workloads, workload_queue) = Queue::over(&all_clusters);
    let (budgets, budget_queue) = Queue::over(&all_clusters);
    let queues = Queues {
        budgets: budget_queue.clone(),
        autoscalers: autoscaler_queue,
        pools: pool_queue,
        machines: machine_queue,
        credentials: credentials_queue,
        pollers: poller_queue,
        workloads: workload_queue,
    };
    let hints = select_all(options.providers.values().map(|provider| provider.changes()));
    let shared = Arc::new(Shared {
        watches: Watches::start(&context.client, &queues, &all_clusters, &all_pools, &all_machines),
        context: context.clone(),
        options,
        queues,
        accounts: Accounts::default(),
        templates: TemplateCache::default(),
        guests: Guests::new(move |cluster| budget_queue.enqueue_cluster(cluster)),
        access_cache: AccessCache::default(),
        assignment_lock: tokio::sync::Mutex::default(),
    });
    if context.shutdown.run_until_cancelled(shared.watches.synced()).await.is_none() {
        return;
    }
    let follow_hints = hints.for_each(async |mark| {
        if let Some(cluster) = shared.accounts.with_mark(&mark) {
            shared.on_cloud_change(&cluster);
        }
    });
    futures::join!(
        credentials.run(
            "cloud-account",
            CredentialsReconciler { shared: Arc::clone(&shared) },
            context.clone()
        ),
        pollers.run(
            "cloud-resources",
            InstancePoller { shared: Arc::clone(&shared) },
            context.clone()
        ),
        autoscalers.run("autoscaler", Autoscaler::new(Arc::clone(&shared)), context.clone()),
        budgets.run(
            "memory-budget",
            BudgetReporter { shared: Arc::clone(&shared) },
            context.clone()
        ),
        pools.run("nodepool", PoolReconciler::new(Arc::clone(&shared)), context.clone()),
        machines.throttled_to(MACHINE_THROTTLE_INTERVAL).run(
            "machine",
            MachineReconciler { shared: Arc::clone(&shared) },
            context.clone()
        ),
        workloads.run("workloads", WorkloadReconciler::new(Arc::clone(&shared)), context.clone()),
        context.shutdown.run_until_cancelled(follow_hints),
    );
}

/// The caches, queues and connections in which the reconcilers look things up.
struct Shared {
    context: Context,
    options: Options,
    watches: Watches,
    queues: Queues,
    accounts: Accounts,
    templates: TemplateCache,
    guests: Guests<GuestWatches>,
    access_cache: AccessCache,
    /// See [`machine_api::MachineApi::assignment_lock`].
    assignment_lock: tokio::sync::Mutex<()>,
}
