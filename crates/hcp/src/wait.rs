//! Watches a cluster until it is ready, or an object until it is gone, and prints each stage.

use std::{
    collections::BTreeSet,
    ops::ControlFlow,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use futures::{Stream, StreamExt, stream::select};
use hangar_crds::{
    HostedCluster, NodePool,
    conditions::{
        cluster::{AVAILABLE, ETCD_AVAILABLE, INFRASTRUCTURE_READY, KUBE_API_SERVER_AVAILABLE},
        pool::ALL_MACHINES_READY,
    },
    hosted_cluster::NetworkType,
    names::ClusterId,
};
use hangar_validation::parse_duration;
use kube::{
    Api, ResourceExt,
    runtime::{
        WatchStreamExt, reflector,
        watcher::{self, Event, watcher},
    },
};

use crate::{
    management::{Kind, Management},
    output,
    view::{Conditions, PoolView, State, Summary},
};

const STAGES: [(&str, &str); 4] = [
    (INFRASTRUCTURE_READY, "the API has an address"),
    (ETCD_AVAILABLE, "etcd is running"),
    (KUBE_API_SERVER_AVAILABLE, "the API server is running"),
    (AVAILABLE, "the control plane is available"),
];

#[derive(Args)]
pub(crate) struct WaitOptions {
    /// Follows each stage, until the cluster and its workers are as asked.
    #[arg(long)]
    pub(crate) wait: bool,
    /// How long to wait, such as 20m. Without one, for ever.
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    pub(crate) timeout: Option<Duration>,
}

/// Prints each line once, with the time that has passed.
struct ProgressLog {
    start: Instant,
    printed: BTreeSet<String>,
    /// What is being waited for.
    waiting_for: String,
}

enum Snapshot {
    Clusters(Vec<HostedCluster>),
    Pools(Vec<NodePool>),
}

impl WaitOptions {
    /// With `--wait`, waits until the control plane and `pools` are ready. None means all pools.
    pub(crate) async fn wait(
        &self,
        management: &Management,
        id: &ClusterId,
        pools: Option<&[String]>,
    ) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        let mut log = ProgressLog::new();
        let outcome = with_timeout(self.timeout, follow(management, id, pools, &mut log)).await;
        outcome.unwrap_or_else(|| Err(log.timeout_error()))
    }

    /// With `--wait`, waits for as long as `waiting_for` returns something to wait for.
    pub(crate) async fn until(
        &self,
        management: &Management,
        id: &ClusterId,
        waiting_for: fn(&HostedCluster) -> Option<String>,
    ) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        let evaluate = |mut found: Vec<HostedCluster>| {
            let cluster = found.pop().ok_or_else(|| anyhow!("{id} has been deleted"))?;
            Ok(waiting_for(&cluster).map_or(ControlFlow::Break(()), ControlFlow::Continue))
        };
        watch_until(management.api(&id.namespace), Some(&id.name), self.timeout, evaluate).await
    }
}

async fn follow(
    management: &Management,
    id: &ClusterId,
    only: Option<&[String]>,
    log: &mut ProgressLog,
) -> Result<()> {
    let clusters =
        snapshots(management.api(&id.namespace), Some(&id.name)).map(|s| s.map(Snapshot::Clusters));
    let pools = snapshots(management.api(&id.namespace), None).map(|s| s.map(Snapshot::Pools));
    let mut changes = pin!(select(clusters, pools));
    let mut cluster = None;
    let mut pools = None;
    while let Some(snapshot) = changes.next().await {
        match snapshot? {
            Snapshot::Clusters(mut found) => {
                cluster = Some(found.pop().ok_or_else(|| anyhow!("{id} has been deleted"))?)
            }
            Snapshot::Pools(mut found) => {
                found.retain(|p| {
                    p.cluster_id() == *id && only.is_none_or(|only| only.contains(&p.name_any()))
                });
                pools = Some(found);
            }
        }
        if let Some((cluster, pools)) = cluster.as_ref().zip(pools.as_ref())
            && is_ready(cluster, pools, log)?
        {
            break;
        }
    }
    Ok(())
}

fn is_ready(cluster: &HostedCluster, pools: &[NodePool], log: &mut ProgressLog) -> Result<bool> {
    let conditions = Conditions::of_cluster(cluster);
    for (_, message) in
        STAGES.iter().filter(|(kind, _)| conditions.message_if(kind, true).is_some())
    {
        log.print_once((*message).into());
    }
    let mut problems = conditions
        .validation_error()
        .into_iter()
        .chain(pools.iter().filter_map(|p| Conditions::of_pool(p).validation_error()));
    if let Some(problem) = problems.next() {
        bail!("{} cannot become ready as it is: {problem}", cluster.id());
    }
    // No Node can be Ready before the user, who is waiting for this, has installed a pod network.
    let spec = &cluster.spec;
    let lacks_network =
        spec.networking.network_type == NetworkType::Other && spec.custom_manifests.is_empty();
    let awaits_pod_network = |pool: &&NodePool| {
        let has_no_node = pool.status.as_ref().is_some_and(|status| status.replicas == 0);
        lacks_network
            && has_no_node
            && Conditions::of_pool(pool).message_if(ALL_MACHINES_READY, true).is_some()
    };
    let views: Vec<_> =
        pools.iter().filter(|p| !awaits_pod_network(p)).map(|p| PoolView::of(p, None)).collect();
    let summary = Summary::of(cluster, &views);
    let Some(cause) = summary.causes.first() else {
        let nodes = output::count(summary.ready_nodes.try_into().unwrap_or(0), "node");
        let note =
            if views.len() < pools.len() { ": the others wait for your pod network" } else { "" };
        let names = pools.iter().map(NodePool::name_any).collect::<Vec<_>>().join(", ");
        let workers =
            if pools.is_empty() { String::new() } else { format!(", with {nodes} in {names}") };
        log.print_once(format!("{} is ready{workers}{note}", cluster.id()));
        return Ok(true);
    };
    if summary.control_plane == State::Deleting {
        bail!("{} is being deleted", cluster.id());
    }
    log.wait_for(format!("{}: {}", cause.subject, cause.message));
    Ok(false)
}

/// Waits until the object is deleted. `waiting_for` says what its deletion is waiting for.
pub(crate) async fn until_gone<K: Kind + Send + 'static>(
    api: Api<K>,
    name: &str,
    timeout: Duration,
    waiting_for: fn(&K) -> Option<String>,
) -> Result<()> {
    let mut log = ProgressLog::new();
    let follow = async {
        let mut changes = pin!(snapshots(api, Some(name)));
        while let Some(object) = changes.next().await.transpose()?.and_then(|mut found| found.pop())
        {
            if let Some(message) = waiting_for(&object) {
                log.wait_for(message);
            }
        }
        Ok(())
    };
    with_timeout(Some(timeout), follow).await.unwrap_or_else(|| Err(log.timeout_error()))
}

/// Passes the object of this name, or else all objects, to `evaluate` after each change, until it
/// breaks or fails. When it continues, its message is printed.
pub(crate) async fn watch_until<K: Kind + Send + 'static, T>(
    api: Api<K>,
    name: Option<&str>,
    timeout: Option<Duration>,
    evaluate: impl Fn(Vec<K>) -> Result<ControlFlow<T, String>>,
) -> Result<T> {
    let mut log = ProgressLog::new();
    let follow = async {
        let mut changes = pin!(snapshots(api, name));
        while let Some(found) = changes.next().await {
            match evaluate(found?)? {
                ControlFlow::Break(answer) => return Ok(answer),
                ControlFlow::Continue(message) => log.wait_for(message),
            }
        }
        Err(anyhow!("the watch has ended"))
    };
    with_timeout(timeout, follow).await.unwrap_or_else(|| Err(log.timeout_error()))
}

/// Returns None if `work` times out. A limit of zero means no limit.
async fn with_timeout<T>(timeout: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match timeout.filter(|timeout| !timeout.is_zero()) {
        Some(timeout) => tokio::time::timeout(timeout, work).await.ok(),
        None => Some(work.await),
    }
}

/// All matching objects in the order of their names, after each change. The stream outlasts
/// a restart of the API server.
fn snapshots<K: Kind + Send + 'static>(
    api: Api<K>,
    name: Option<&str>,
) -> impl Stream<Item = Result<Vec<K>>> + use<K> {
    let field_selector = name.map(|name| format!("metadata.name={name}"));
    let config = watcher::Config { field_selector, ..watcher::Config::default() };
    let (store, writer) = reflector::store();
    watcher(api, config).default_backoff().reflect(writer).filter_map(move |event| {
        let snapshot = match event {
            // The store keeps its old contents until a list is complete.
            Ok(Event::Init | Event::InitApply(_)) => None,
            Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_)) => {
                let mut objects: Vec<K> =
                    store.state().into_iter().map(Arc::unwrap_or_clone).collect();
                objects.sort_by_cached_key(K::name_any);
                Some(Ok(objects))
            }
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                | watcher::Error::WatchError(status),
            ) if matches!(status.code, 401 | 403) => Some(Err(anyhow!("{}", status.message))),
            Err(error) => {
                output::warn(format!("trying again: {error}"));
                None
            }
        };
        std::future::ready(snapshot)
    })
}

impl ProgressLog {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            printed: BTreeSet::new(),
            waiting_for: "it has not been seen".into(),
        }
    }

    fn print_once(&mut self, line: String) {
        let seconds = self.start.elapsed().as_secs();
        if !self.printed.contains(&line) {
            output::progress(format!("{:>3}:{:02}  {line}", seconds / 60, seconds % 60));
            self.printed.insert(line);
        }
    }

    fn wait_for(&mut self, waiting_for: String) {
        self.print_once(waiting_for.clone());
        self.waiting_for = waiting_for;
    }

    fn timeout_error(&self) -> anyhow::Error {
        anyhow!("stopped waiting, while Hangar goes on: {}", self.waiting_for)
    }
}
