//! Sizes a cluster's autoscaled pools to its pods.
//!
//! ```text
//! observe → plan → mark what is to go, and hand each pool its new size
//! ```

mod apply;
mod template_node;
mod watches;

use std::{collections::HashMap, sync::Arc, time::Duration};

use hangar_controller_kit::guest::{Guest, Guests, with_deadline};
use hangar_controller_kit::{Action, ConditionUpdate, Key, Reconciler, TimedOut, write_condition};
use hangar_crds::{
    HostedCluster, NodePool,
    conditions::cluster::{AUTOSCALER_ACTIVE, KUBE_API_SERVER_AVAILABLE},
    names::ClusterId,
};
use hangar_planner::{
    Member,
    demand::{self, Decision, Memory, Pool, Resources, Settings, Snapshot, planning_size},
    pool::Goal,
};
use hangar_validation::PoolTuning;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::ListParams};
use parking_lot::Mutex;

use tokio::{sync::OwnedMutexGuard, task::spawn_blocking, time::Instant};

use self::watches::{AutoscalerWatches, Planner};
use crate::{
    Error, Shared,
    sizes::{bounds, fresh_pool, pending_domains, stored_size},
};

/// A busy cluster's pods change all the time, and are planned for in batches.
const MIN_PLAN_INTERVAL: Duration = Duration::from_millis(500);

/// A cluster's pools with their status, by name, as they were cached when a plan began.
type StoredPools = HashMap<String, Arc<NodePool>>;

pub(crate) struct Autoscaler {
    shared: Arc<Shared>,
    guests: Guests<AutoscalerWatches>,
    memories: Mutex<HashMap<ClusterId, ClusterMemory>>,
}

/// What carries over from one plan for a cluster to the next.
#[derive(Clone)]
struct ClusterMemory {
    timers: Memory,
    /// By revision: what a real Node had room for. It outlasts a pool's last Node.
    allocatable: HashMap<String, Resources>,
}

impl Reconciler for Autoscaler {
    type Object = HostedCluster;
    type Error = Error;

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let shared = &self.shared;
        let key = Key::of(cluster);
        let id = ClusterId::new(&key.namespace, &key.name);
        let pools = shared.pools_of(&id);
        let is_needed = pools.iter().any(|pool| pool.spec.auto_scaling.is_some());
        let published = if is_needed { shared.published(&id).await? } else { None };
        let Some(published) = published.filter(|published| published.is(KUBE_API_SERVER_AVAILABLE))
        else {
            self.forget(&key);
            self.report(cluster, None).await?;
            return Ok(Action::await_change());
        };
        let queue = shared.queues.autoscalers.clone();
        let cluster_id = id.clone();
        let watch = |clients: &_| {
            AutoscalerWatches::start(clients, move || queue.enqueue_cluster(&cluster_id))
        };
        let guest = self.guests.connect(
            &id,
            &published.access.login(&id, published.network.api_port),
            watch,
        )?;
        let planner = Arc::clone(&guest.planner).lock_owned().await;
        if let Some(early) = planner.next_plan_at.checked_duration_since(Instant::now()) {
            return Ok(Action::requeue(early));
        }
        let stored = |pool: &Arc<NodePool>| {
            Some((
                pool.name_any(),
                shared.watches.stored_pools.get(&id.namespace, &pool.name_any())?,
            ))
        };
        let stored: StoredPools = pools.iter().filter_map(stored).collect();
        let planned = self.plan(&published.cluster, &pools, &stored, &guest, planner).await;
        let (Decision { changes, requeue_at }, remembered) =
            planned.inspect_err(|_| self.reset_unneeded(&id))?;
        if !changes.is_empty() {
            // The caches of a cluster that cannot be reached go stale, and say nothing of it.
            let nodes = Api::<Node>::all(guest.client());
            with_deadline(nodes.list_metadata(&ListParams::default().limit(1))).await??;
            if !are_sizes_current(&shared.context.api(&id.namespace), &pools, &stored).await? {
                return Ok(Action::requeue(MIN_PLAN_INTERVAL));
            }
        }
        self.memories.lock().insert(id, remembered);
        for pool in &pools {
            let name = pool.name_any();
            if let Some(change) = changes.get(&name)
                && let Some(size) = stored.get(&name).and_then(|pool| stored_size(pool))
            {
                apply::apply(&shared.context, &published.cluster, pool, size, change).await?;
            }
        }
        self.report(cluster, None).await?;
        Ok(requeue_at.map_or(Action::await_change(), |at| {
            Action::requeue(at.duration_since(Timestamp::now()).try_into().unwrap_or_default())
        }))
    }

    async fn report_timeout(&self, cluster: &HostedCluster) -> Result<(), Error> {
        self.report(cluster, Some(TimedOut.condition())).await
    }

    fn forget(&self, key: &Key) {
        let id = ClusterId::new(&key.namespace, &key.name);
        self.guests.disconnect(&id);
        self.memories.lock().remove(&id);
    }
}

impl Autoscaler {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { guests: Guests::beside(&shared.guests), shared, memories: Mutex::default() }
    }

    async fn report(
        &self,
        cluster: &HostedCluster,
        fault: Option<ConditionUpdate>,
    ) -> Result<(), Error> {
        if fault.is_some() || cluster.condition(AUTOSCALER_ACTIVE).is_some() {
            let api = self.shared.context.api::<HostedCluster>(&cluster.id().namespace);
            write_condition(&api, &cluster.name_any(), AUTOSCALER_ACTIVE, fault).await?;
        }
        Ok(())
    }

    /// A tenant decides how costly planning is. So it runs on a blocking thread, for at most a
    /// fifth of the time, with memory from the cluster's budget.
    async fn plan(
        &self,
        cluster: &HostedCluster,
        pools: &[Arc<NodePool>],
        stored: &StoredPools,
        guest: &Guest<AutoscalerWatches>,
        mut planner: OwnedMutexGuard<Planner>,
    ) -> Result<(Decision, ClusterMemory), Error> {
        // A cache that is past the budget says so itself.
        let snapshot = guest.snapshot().await.inspect_err(|_| planner.excess = None)?;
        let now = Timestamp::now();
        let started = Instant::now();
        let earlier = self.memories.lock().get(&cluster.id()).cloned();
        let mut remembered = earlier
            .unwrap_or(ClusterMemory { timers: Memory::new(now), allocatable: HashMap::new() });
        let views = self.views(cluster, pools, stored, &snapshot, &mut remembered, now);
        let settings = Settings::from(&cluster.spec.autoscaling.clone().unwrap_or_default());

        let budget = guest.budget();
        let mut reservation =
            budget.lease("pods, DaemonSets and Nodes, while the autoscaler plans,");
        // The snapshot keeps its objects when the caches replace them.
        let fits = reservation.resize(budget.cached() + planning_size(&snapshot, &views));
        planner.excess = fits.err().map(|over| budget.note_excess(over));
        fits?;
        let planning = spawn_blocking(move || {
            let decision = demand::plan(&snapshot, &views, &settings, &mut remembered.timers, now);
            drop((snapshot, views, reservation));
            planner.next_plan_at = Instant::now() + MIN_PLAN_INTERVAL.max(started.elapsed() * 4);
            (decision, remembered)
        });
        Ok(planning.await?)
    }

    fn reset_unneeded(&self, id: &ClusterId) {
        if let Some(remembered) = self.memories.lock().get_mut(id) {
            remembered.timers.reset_unneeded();
        }
    }

    /// The pools as the planner sees them. One that is paused, or not reconciled yet, has a fixed
    /// size.
    fn views(
        &self,
        cluster: &HostedCluster,
        pools: &[Arc<NodePool>],
        stored: &StoredPools,
        snapshot: &Snapshot,
        remembered: &mut ClusterMemory,
        now: Timestamp,
    ) -> Vec<Pool> {
        let machines = self.shared.machines(&cluster.id()).cached();
        let nodes: HashMap<_, _> = snapshot.nodes.iter().map(|node| (&*node.name, node)).collect();
        let mut earlier = std::mem::take(&mut remembered.allocatable);
        let view = |pool: &Arc<NodePool>| {
            let members = crate::pool::members(pool, &machines);
            let fixed = Pool { name: pool.name_any(), ..Pool::default() };
            let is_paused = self.shared.pause(pool, now).is_some();
            let resolved = self.shared.templates.lock().get(&Key::of(&**pool)).cloned();
            let stored = stored.get(&pool.name_any());
            let size = stored.and_then(|stored| stored_size(stored)).filter(|_| !is_paused);
            let (Some(resolved), Some(stored), Some(size)) = (resolved, stored, size) else {
                let size = members.len();
                return Pool { min: size, max: size, size, members, ..fixed };
            };
            let (min, max) = bounds(pool);
            // The stored size trails an edit of the bounds.
            let size = size.clamp(min, max);
            let goal = Goal::of(pool, size, resolved.as_ref().map(|r| &r.template));
            let template_nodes = resolved.as_ref().map(|resolved| {
                let is_model = |m: &&Member| m.is_ready() && !goal.is_outdated(m);
                // The oldest has had the longest to register its devices.
                let model = members.iter().filter(is_model).min_by_key(|member| member.created);
                let seen = model
                    .and_then(|member| nodes.get(member.node()))
                    .map(|n| n.allocatable.clone());
                let revision = &resolved.template.revision;
                remembered
                    .allocatable
                    .extend(seen.or(earlier.remove(revision)).map(|a| (revision.clone(), a)));
                template_node::template_nodes(pool, resolved, remembered.allocatable.get(revision))
            });
            Pool {
                min,
                max,
                size,
                priority: PoolTuning::of(pool, Some(cluster)).map_or(0, |t| t.autoscaling_priority),
                is_rolling: goal.is_rolling(&members),
                template_nodes: template_nodes.unwrap_or_default(),
                pending_domains: pending_domains(stored).iter().cloned().map(Some).collect(),
                members,
                ..fixed
            }
        };
        pools.iter().map(view).collect()
    }
}

/// Whether a plan was made from the sizes that are stored now. The cache may lack the last plan's
/// own write, and the same pods would then grow a second pool.
async fn are_sizes_current(
    api: &Api<NodePool>,
    pools: &[Arc<NodePool>],
    cached: &StoredPools,
) -> kube::Result<bool> {
    for pool in pools {
        if pool.spec.auto_scaling.is_none() {
            continue;
        }
        let name = pool.name_any();
        let fresh = fresh_pool(api, &name).await?;
        if fresh.as_ref().and_then(stored_size) != cached.get(&name).and_then(|it| stored_size(it))
        {
            return Ok(false);
        }
    }
    Ok(true)
}
