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

use self::watches::{Planner, Workloads};
use crate::{Error, Shared, sizes::bounds};

/// A busy cluster's pods change all the time, and are planned for in batches.
const LEAST_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Autoscaler {
    shared: Arc<Shared>,
    guests: Guests<Workloads>,
    notes: Mutex<HashMap<ClusterId, Notes>>,
}

#[derive(Clone)]
struct Notes {
    memory: Memory,
    /// By revision: what a real Node had room for. It outlasts a pool's last Node.
    allocatable: HashMap<String, Resources>,
}

impl Reconciler for Autoscaler {
    type Object = HostedCluster;
    type Error = Error;

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let (shared, key) = (&self.shared, Key::of(cluster));
        let id = ClusterId::new(&key.namespace, &key.name);
        let pools = shared.pools_of(&id);
        let is_needed = pools.iter().any(|pool| pool.spec.auto_scaling.is_some());
        let target = if is_needed { shared.target(&id).await? } else { None };
        let Some(target) = target.filter(|target| target.is(KUBE_API_SERVER_AVAILABLE)) else {
            self.forget(&key);
            self.report(cluster, None).await?;
            return Ok(Action::await_change());
        };
        let (waker, woken) = (shared.queues.autoscalers.clone(), id.clone());
        let watch = |server: &_| Workloads::start(server, move || waker.enqueue_cluster(&woken));
        let guest =
            self.guests.connect(&id, &target.access.login(&id, target.network.api_port), watch)?;
        let planner = Arc::clone(&guest.planner).lock_owned().await;
        if let Some(early) = planner.rests_until.checked_duration_since(Instant::now()) {
            return Ok(Action::requeue(early));
        }
        let (Decision { changes, look_again }, notes) =
            (self.plan(&target.cluster, &pools, &guest, planner).await)
                .inspect_err(|_| self.lose_sight(&id))?;
        if !changes.is_empty() {
            // The caches of a cluster that cannot be reached go stale, and say nothing of it.
            let nodes = Api::<Node>::all(guest.client());
            with_deadline(nodes.list_metadata(&ListParams::default().limit(1))).await??;
        }
        self.notes.lock().insert(id, notes);
        for pool in &pools {
            if let Some(change) = changes.get(&pool.name_any()) {
                self.apply(&target.cluster, pool, change).await?;
            }
        }
        self.report(cluster, None).await?;
        Ok(look_again.map_or(Action::await_change(), |at| {
            Action::requeue(at.duration_since(Timestamp::now()).try_into().unwrap_or_default())
        }))
    }

    async fn report_timeout(&self, cluster: &HostedCluster) -> Result<(), Error> {
        self.report(cluster, Some(TimedOut.verdict())).await
    }

    fn forget(&self, key: &Key) {
        let id = ClusterId::new(&key.namespace, &key.name);
        self.guests.disconnect(&id);
        self.notes.lock().remove(&id);
    }
}

impl Autoscaler {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { guests: Guests::beside(&shared.guests), shared, notes: Mutex::default() }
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

    /// Its cost is the tenant's to decide, so it takes no thread of the others, a fifth of the time,
    /// and its memory from the cluster's budget.
    async fn plan(
        &self,
        cluster: &HostedCluster,
        pools: &[Arc<NodePool>],
        guest: &Guest<Workloads>,
        mut planner: OwnedMutexGuard<Planner>,
    ) -> Result<(Decision, Notes), Error> {
        // A cache that is past the budget says so itself.
        let snapshot = guest.snapshot().await.inspect_err(|_| planner.excess = None)?;
        let (now, started) = (Timestamp::now(), Instant::now());
        let earlier = self.notes.lock().get(&cluster.id()).cloned();
        let mut notes =
            earlier.unwrap_or(Notes { memory: Memory::new(now), allocatable: HashMap::new() });
        let views = self.views(cluster, pools, &snapshot, &mut notes, now);
        let settings = Settings::from(&cluster.spec.autoscaling.clone().unwrap_or_default());

        let budget = guest.budget();
        let mut lease = budget.lease("pods, DaemonSets and Nodes, while the autoscaler plans,");
        // The snapshot keeps its objects when the caches replace them.
        let fits = lease.resize(budget.cached() + planning_size(&snapshot, &views));
        planner.excess = fits.err().map(|over| budget.note_excess(over));
        fits?;
        let planning = spawn_blocking(move || {
            let decision = demand::plan(&snapshot, &views, &settings, &mut notes.memory, now);
            drop((snapshot, views, lease));
            planner.rests_until = Instant::now() + LEAST_INTERVAL.max(started.elapsed() * 4);
            (decision, notes)
        });
        Ok(planning.await?)
    }

    fn lose_sight(&self, id: &ClusterId) {
        if let Some(notes) = self.notes.lock().get_mut(id) {
            notes.memory.lose_sight();
        }
    }

    fn views(
        &self,
        cluster: &HostedCluster,
        pools: &[Arc<NodePool>],
        snapshot: &Snapshot,
        notes: &mut Notes,
        now: Timestamp,
    ) -> Vec<Pool> {
        let machines = self.shared.machines_of(&cluster.id());
        let nodes: HashMap<_, _> = snapshot.nodes.iter().map(|node| (&*node.name, node)).collect();
        let mut earlier = std::mem::take(&mut notes.allocatable);
        let view = |pool: &Arc<NodePool>| {
            let members = crate::pool::members(pool, &machines);
            let fixed = Pool { name: pool.name_any(), ..Pool::default() };
            let is_paused = self.shared.pause(pool, now).is_some();
            let Some(sizing) = self.shared.sizes.get(&Key::of(&**pool)).filter(|_| !is_paused)
            else {
                let size = members.len();
                return Pool { min: size, max: size, size, members, ..fixed };
            };
            let goal = Goal::of(pool, sizing.size, sizing.recipe.as_ref().map(|r| &r.template));
            let prospects = sizing.recipe.as_ref().map(|recipe| {
                let is_model = |m: &&Member| m.is_ready() && !goal.is_outdated(m);
                // The oldest has had the longest to register its devices.
                let model = members.iter().filter(is_model).min_by_key(|member| member.created);
                let seen = model
                    .and_then(|member| nodes.get(member.node()))
                    .map(|n| n.allocatable.clone());
                let revision = &recipe.template.revision;
                notes
                    .allocatable
                    .extend(seen.or(earlier.remove(revision)).map(|a| (revision.clone(), a)));
                template_node::prospects(pool, recipe, notes.allocatable.get(revision))
            });
            let (min, max) = bounds(pool);
            Pool {
                min,
                max,
                size: sizing.size,
                priority: Tuning::of(pool, Some(cluster)).map_or(0, |t| t.autoscaling_priority),
                is_rolling: goal.is_rolling(&members),
                prospects: prospects.unwrap_or_default(),
                asked: sizing.asked.clone(),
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
        let (key, object) = (Key::of(pool), pool.object_ref(&()));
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
        let marks = json!({
            annotation::DELETE_MACHINE: "true",
            annotation::MAX_POD_GRACE_PERIOD: grace.map(|seconds| seconds.to_string()),
        });
        let patch = Patch::Merge(json!({ "metadata": { "annotations": marks } }));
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
