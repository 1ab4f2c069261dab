//! Sizes a cluster's autoscaled pools to its pods.
//!
//! ```text
//! observe → plan → mark what is to go, and hand each pool its new size
//! ```

mod template_node;
mod watches;

use std::{collections::HashMap, sync::Arc, time::Duration};

use hangar_controller_kit::guest::{Guest, Guests, with_deadline};
use hangar_controller_kit::{Action, ConditionUpdate, Key, Reconciler, TimedOut, write_condition};
use hangar_crds::{
    HostedCluster, Machine, NodePool,
    conditions::cluster::{AUTOSCALER_ACTIVE, KUBE_API_SERVER_AVAILABLE},
    names::{ClusterId, annotation},
};
use hangar_planner::{
    Member,
    demand::{self, Change, Decision, Memory, Pool, Resources, Settings, Snapshot, planning_size},
    pool::Goal,
};
use hangar_validation::Tuning;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::OwnedMutexGuard, task::spawn_blocking, time::Instant};

use self::watches::{AutoscalerWatches, Planner};
use crate::{Error, Shared, sizes::bounds};

/// A busy cluster's pods change all the time, and are planned for in batches.
const MIN_PLAN_INTERVAL: Duration = Duration::from_millis(500);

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
        let (Decision { changes, requeue_at }, remembered) =
            (self.plan(&published.cluster, &pools, &guest, planner).await)
                .inspect_err(|_| self.reset_unneeded(&id))?;
        if !changes.is_empty() {
            // The caches of a cluster that cannot be reached go stale, and say nothing of it.
            let nodes = Api::<Node>::all(guest.client());
            with_deadline(nodes.list_metadata(&ListParams::default().limit(1))).await??;
        }
        self.memories.lock().insert(id, remembered);
        for pool in &pools {
            if let Some(change) = changes.get(&pool.name_any()) {
                self.apply(&published.cluster, pool, change).await?;
            }
        }
        self.report(cluster, None).await?;
        Ok(requeue_at.map_or(Action::await_change(), |at| {
            Action::requeue(at.duration_since(Timestamp::now()).try_into().unwrap_or_default())
        }))
    }

    async fn report_timeout(&self, cluster: &HostedCluster) -> Result<(), Error> {
        self.report(cluster, Some(TimedOut.verdict())).await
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
        let views = self.views(cluster, pools, &snapshot, &mut remembered, now);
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
            let Some(sizing) = self.shared.sizes.get(&Key::of(&**pool)).filter(|_| !is_paused)
            else {
                let size = members.len();
                return Pool { min: size, max: size, size, members, ..fixed };
            };
            let goal = Goal::of(pool, sizing.size, sizing.resolved.as_ref().map(|r| &r.template));
            let prospects = sizing.resolved.as_ref().map(|resolved| {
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
            let (min, max) = bounds(pool);
            Pool {
                min,
                max,
                size: sizing.size,
                priority: Tuning::of(pool, Some(cluster)).map_or(0, |t| t.autoscaling_priority),
                is_rolling: goal.is_rolling(&members),
                prospects: prospects.unwrap_or_default(),
                pending_domains: sizing.asked.clone(),
                members,
                ..fixed
            }
        };
        pools.iter().map(view).collect()
    }

    async fn apply(
        &self,
        cluster: &HostedCluster,
        pool: &NodePool,
        change: &Change,
    ) -> Result<(), Error> {
        let Shared { context, sizes, queues, .. } = &*self.shared;
        let key = Key::of(pool);
        let object = pool.object_ref(&());
        let going = match change {
            Change::Grow(domains) => {
                sizes.edit(&key, |sizing| {
                    sizing.size += domains.len();
                    sizing.asked.extend(domains.iter().cloned());
                });
                &[][..]
            }
            _ if cluster.holds_machines() => return Ok(()),
            Change::Shrink(names) | Change::Yield(names) => names,
        };
        let grace = cluster.spec.autoscaling.as_ref().and_then(|spec| spec.max_pod_grace_period);
        let annotations = json!({
            annotation::DELETE_MACHINE: "true",
            annotation::MAX_POD_GRACE_PERIOD: grace.map(|seconds| seconds.to_string()),
        });
        let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
        let machines = context.api::<Machine>(&cluster.id().control_plane_namespace());
        for name in going {
            machines.patch(name, &PatchParams::default(), &patch).await?;
            sizes.edit(&key, |sizing| sizing.size = sizing.size.saturating_sub(1));
        }
        queues.pools.enqueue(&key.namespace, &key.name);

        let names = going.join(", ");
        match change {
            Change::Grow(domains) => {
                let note = format!("machines added for pending pods: {}", domains.len());
                context.event(&object, "ScaledUp", &note).await;
            }
            Change::Shrink(_) => {
                context.event(&object, "ScaledDown", &format!("underused: {names}")).await
            }
            Change::Yield(_) => {
                let note = format!("{names} did not come up, so other pools are tried for a while");
                context.warning(&object, "ScaleUpFailed", &note).await;
            }
        }
        Ok(())
    }
}
