//! Follows a cluster until it is ready, or an object until it is gone, and tells each stage.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
    pin::pin,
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
        WatchStreamExt,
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
pub(crate) struct Patience {
    /// Follows each stage, until the cluster and its workers are as asked.
    #[arg(long)]
    pub(crate) wait: bool,
    /// How long to wait, such as 20m. Without one, for ever.
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    pub(crate) timeout: Option<Duration>,
}

/// Tells each line once, with the time that has passed.
struct Journal {
    start: Instant,
    told: BTreeSet<String>,
    /// What is being waited for.
    obstacle: String,
}

enum Seen {
    Clusters(Vec<HostedCluster>),
    Pools(Vec<NodePool>),
}

impl Patience {
    /// For the control plane, and for the named pools, or else all.
    pub(crate) async fn wait(
        &self,
        management: &Management,
        id: &ClusterId,
        pools: Option<&[String]>,
    ) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        let mut journal = Journal::new();
        let outcome = within(self.timeout, follow(management, id, pools, &mut journal)).await;
        outcome.unwrap_or_else(|| Err(journal.gave_up()))
    }

    /// For as long as `obstacle` finds something in the cluster to wait for.
    pub(crate) async fn until(
        &self,
        management: &Management,
        id: &ClusterId,
        obstacle: fn(&HostedCluster) -> Option<String>,
    ) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        let mut journal = Journal::new();
        let follow = async {
            let mut changes = pin!(snapshots(management.api(&id.namespace), Some(&id.name)));
            while let Some(mut found) = changes.next().await.transpose()? {
                match obstacle(&found.pop().ok_or_else(|| anyhow!("{id} has been deleted"))?) {
                    Some(words) => journal.wait_for(words),
                    None => break,
                }
            }
            Ok(())
        };
        within(self.timeout, follow).await.unwrap_or_else(|| Err(journal.gave_up()))
    }
}

async fn follow(
    management: &Management,
    id: &ClusterId,
    only: Option<&[String]>,
    journal: &mut Journal,
) -> Result<()> {
    let clusters =
        snapshots(management.api(&id.namespace), Some(&id.name)).map(|s| s.map(Seen::Clusters));
    let pools = snapshots(management.api(&id.namespace), None).map(|s| s.map(Seen::Pools));
    let (mut changes, mut cluster, mut pools) = (pin!(select(clusters, pools)), None, None);
    while let Some(seen) = changes.next().await {
        match seen? {
            Seen::Clusters(mut found) => {
                cluster = Some(found.pop().ok_or_else(|| anyhow!("{id} has been deleted"))?)
            }
            Seen::Pools(mut found) => {
                found.retain(|p| {
                    p.cluster_id() == *id && only.is_none_or(|only| only.contains(&p.name_any()))
                });
                pools = Some(found);
            }
        }
        if let Some((cluster, pools)) = cluster.as_ref().zip(pools.as_ref())
            && is_ready(cluster, pools, journal)?
        {
            break;
        }
    }
    Ok(())
}

fn is_ready(cluster: &HostedCluster, pools: &[NodePool], journal: &mut Journal) -> Result<bool> {
    let conditions = Conditions::of_cluster(cluster);
    for (_, words) in STAGES.iter().filter(|(kind, _)| conditions.saying(kind, true).is_some()) {
        journal.tell((*words).into());
    }
    let mut flaws = conditions
        .invalidity()
        .into_iter()
        .chain(pools.iter().filter_map(|p| Conditions::of_pool(p).invalidity()));
    if let Some(flaw) = flaws.next() {
        bail!("{} cannot become ready as it is: {flaw}", cluster.id());
    }
    // No Node can be Ready before the user, who is waiting for this, has installed a pod network.
    let spec = &cluster.spec;
    let lacks_network =
        spec.networking.network_type == NetworkType::Other && spec.custom_manifests.is_empty();
    let is_excused = |pool: &&NodePool| {
        let has_no_node = pool.status.as_ref().is_some_and(|status| status.replicas == 0);
        lacks_network
            && has_no_node
            && Conditions::of_pool(pool).saying(ALL_MACHINES_READY, true).is_some()
    };
    let views =
        Vec::from_iter(pools.iter().filter(|p| !is_excused(p)).map(|p| PoolView::of(p, None)));
    let summary = Summary::of(cluster, &views);
    let Some(cause) = summary.causes.first() else {
        let nodes = output::count(summary.ready_nodes.try_into().unwrap_or(0), "node");
        let note =
            if views.len() < pools.len() { ": the others wait for your pod network" } else { "" };
        let names = Vec::from_iter(pools.iter().map(NodePool::name_any)).join(", ");
        let workers =
            if pools.is_empty() { String::new() } else { format!(", with {nodes} in {names}") };
        journal.tell(format!("{} is ready{workers}{note}", cluster.id()));
        return Ok(true);
    };
    if summary.control_plane == State::Deleting {
        bail!("{} is being deleted", cluster.id());
    }
    journal.wait_for(format!("{}: {}", cause.subject, cause.message));
    Ok(false)
}

/// `obstacle` says what the object's deletion waits for.
pub(crate) async fn until_gone<K: Kind + Send + 'static>(
    api: Api<K>,
    name: &str,
    limit: Duration,
    obstacle: fn(&K) -> Option<String>,
) -> Result<()> {
    let mut journal = Journal::new();
    let follow = async {
        let mut changes = pin!(snapshots(api, Some(name)));
        while let Some(object) = changes.next().await.transpose()?.and_then(|mut found| found.pop())
        {
            obstacle(&object).into_iter().for_each(|words| journal.wait_for(words));
        }
        Ok(())
    };
    within(Some(limit), follow).await.unwrap_or_else(|| Err(journal.gave_up()))
}

/// Shows `judge` the object of this name, or else all, until it has an answer or fails. Meanwhile
/// it says what is waited for.
pub(crate) async fn watch_until<K: Kind + Send + 'static, T>(
    api: Api<K>,
    name: Option<&str>,
    limit: Option<Duration>,
    judge: impl Fn(Vec<K>) -> Result<ControlFlow<T, String>>,
) -> Result<T> {
    let mut journal = Journal::new();
    let follow = async {
        let mut changes = pin!(snapshots(api, name));
        while let Some(found) = changes.next().await {
            match judge(found?)? {
                ControlFlow::Break(answer) => return Ok(answer),
                ControlFlow::Continue(words) => journal.wait_for(words),
            }
        }
        Err(anyhow!("the watch has ended"))
    };
    within(limit, follow).await.unwrap_or_else(|| Err(journal.gave_up()))
}

/// A limit of zero is none.
async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match limit.filter(|limit| !limit.is_zero()) {
        Some(limit) => tokio::time::timeout(limit, work).await.ok(),
        None => Some(work.await),
    }
}

/// Everything that exists, after each change. It outlasts a restart of the API server.
fn snapshots<K: Kind + Send + 'static>(
    api: Api<K>,
    name: Option<&str>,
) -> impl Stream<Item = Result<Vec<K>>> + use<K> {
    let field_selector = name.map(|name| format!("metadata.name={name}"));
    let config = watcher::Config { field_selector, ..watcher::Config::default() };
    let (mut known, mut listed) = (BTreeMap::new(), BTreeMap::new());
    let mut update = move |event| {
        match event {
            Ok(Event::Init) => {
                listed.clear();
                return None;
            }
            Ok(Event::InitApply(object)) => {
                listed.insert(K::name_any(&object), object);
                return None;
            }
            Ok(Event::InitDone) => known = std::mem::take(&mut listed),
            Ok(Event::Apply(object)) => drop(known.insert(object.name_any(), object)),
            Ok(Event::Delete(object)) => drop(known.remove(&object.name_any())),
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                | watcher::Error::WatchError(status),
            ) if matches!(status.code, 401 | 403) => {
                return Some(Err(anyhow!("{}", status.message)));
            }
            Err(error) => {
                output::warn(format!("trying again: {error}"));
                return None;
            }
        }
        Some(Ok(known.values().cloned().collect()))
    };
    watcher(api, config)
        .default_backoff()
        .filter_map(move |event| std::future::ready(update(event)))
}

impl Journal {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            told: BTreeSet::new(),
            obstacle: "it has not been seen".into(),
        }
    }

    fn tell(&mut self, line: String) {
        let seconds = self.start.elapsed().as_secs();
        if !self.told.contains(&line) {
            output::progress(format!("{:>3}:{:02}  {line}", seconds / 60, seconds % 60));
            self.told.insert(line);
        }
    }

    fn wait_for(&mut self, obstacle: String) {
        self.tell(obstacle.clone());
        self.obstacle = obstacle;
    }

    fn gave_up(&self) -> anyhow::Error {
        anyhow!("stopped waiting, while Hangar goes on: {}", self.obstacle)
    }
}
