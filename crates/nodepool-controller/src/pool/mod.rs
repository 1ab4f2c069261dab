//! Decides which machines a pool should have.
//!
//! ```text
//! observe → validate → prepare → accept → plan → apply → repair → report
//! ```

mod acceptance;
mod repair;
mod rollout;
mod status;
mod template;
mod validate;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::join_all;
use hangar_blueprint::{
    accepted_pool::{AcceptedPool, in_force},
    inputs::InputError,
    machine::machine,
};
use hangar_controller_kit::{
    Action, Key, Reconciler, TimedOut, add_finalizer, delete, patch_status, remove_finalizer,
    write_condition, write_status,
};
use hangar_crds::{
    HostedCluster, Machine, NodePool, common::Pause, conditions::pool::READY, machine::Upgrade,
};
use hangar_planner::{
    Member,
    pool::{Goal, ObservedSince, Repair, RepairHold, Step},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use serde_json::json;

pub(crate) use self::template::ResolvedTemplate;
use self::{acceptance::accept, status::Report, template::PreparedCapacity, validate::Blocked};
use crate::{Error, MANUAL_FIX_RETRY_INTERVAL, Shared};

const IMPORT_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct PoolReconciler {
    shared: Arc<Shared>,
    prepared: Mutex<HashMap<Key, PreparedCapacity>>,
    observed_since: Mutex<HashMap<Key, ObservedSince>>,
}

impl Reconciler for PoolReconciler {
    type Object = NodePool;
    type Error = Error;

    fn is_awaited(pool: &NodePool) -> bool {
        pool.status.as_ref().and_then(|s| s.observed_generation) != pool.metadata.generation
    }

    async fn reconcile(&self, pool: &NodePool) -> Result<Action, Error> {
        let shared = &self.shared;
        let id = pool.cluster_id();
        let now = Timestamp::now();
        let api = shared.context.api(&id.namespace);
        let is_deleted = pool.metadata.deletion_timestamp.is_some();
        if is_deleted && self.delete_machines(pool).await? {
            remove_finalizer(&api, pool).await?;
            return Ok(Action::await_change());
        }
        let mut latest = if is_deleted { pool.clone() } else { add_finalizer(&api, pool).await? };

        let resolved = self.resolved(&latest).await?;
        let recorded = AcceptedPool::recorded_in(&latest);
        let accepted = accept(&latest, recorded.as_ref(), resolved.as_ref().err());
        match (&recorded, &accepted, &resolved) {
            (None, _, Ok(resolved)) => self.assume_restarted(&latest, resolved).await?,
            // If it were acted on first, a later refusal could bring back the spec before it.
            (Some(old), Some(new), _) if old != new => {
                let status = json!({ "accepted": new.to_text() });
                let written = patch_status(&api, &latest, &status).await?;
                let Some(written) = written else { return Ok(Action::await_change()) };
                latest = written;
            }
            _ => {}
        }
        let pool = &in_force(latest.clone());
        let latest = &latest;
        let earlier = match AcceptedPool::of(pool) == AcceptedPool::of(latest) {
            true => None,
            false => Some(self.resolved(pool).await?),
        };

        let members = self.cached_members(pool);
        let pause = shared.pause(pool, now);
        let is_hibernating = shared.is_hibernating(&id);
        let usable = earlier.as_ref().unwrap_or(&resolved).as_ref().ok();
        let usable = usable.filter(|_| !is_deleted && !is_hibernating);
        if shared.cluster(&id).is_some_and(|cluster| cluster.holds_machines()) {
            // An autoscaled size may have been found before a restore brought the machines.
            let staying = members.iter().filter(|member| !member.is_leaving).count();
            shared.sizes.edit(&Key::of(pool), |sizing| sizing.size = sizing.size.max(staying));
        }
        let (size, has_changed) = shared.sizes.settle(pool, &members, usable, accepted.is_some());
        if has_changed {
            shared.queues.autoscalers.enqueue_cluster(&id);
        }
        let size = if is_hibernating { 0 } else { size };
        let goal = Goal::of(pool, size, usable.map(|resolved| &resolved.template));
        let outcome = match (is_deleted, pause) {
            (false, None) => self.act(pool, &goal, &members, usable, now).await,
            _ => Ok(None),
        };
        let report = Report {
            pool: latest,
            accepted: accepted.as_ref(),
            goal: &goal,
            members: &members,
            resolved: &resolved,
            pause,
            outcome: &outcome,
        };
        write_status(&api, latest, latest.status.as_ref(), &report.status(now)).await?;

        let until = |end: Timestamp| Ok(Action::requeue(end.duration_since(now).unsigned_abs()));
        // What keeps the spec in force from making machines is the more urgent.
        match (outcome, earlier.filter(is_waiting_for_its_cloud).unwrap_or(resolved), pause) {
            (Err(error), ..) => error.retry(),
            (_, Err(Blocked::Cloud(error)), _) => Error::Cloud(error).retry(),
            (_, Err(Blocked::Preparing(_)), _) => Ok(Action::requeue(IMPORT_INTERVAL)),
            // These waits run out, or end, with no event of the pool's.
            (_, Err(Blocked::Release(_) | Blocked::Config(InputError::Missing(_))), _)
            | (Ok(Some(Repair::Held(RepairHold::MaybeCutOff) | Repair::Replace { .. })), ..) => {
                Ok(Action::requeue(MANUAL_FIX_RETRY_INTERVAL))
            }
            (.., Some(Pause::Until(end))) | (Ok(Some(Repair::At(end))), ..) => until(end),
            _ => Ok(Action::await_change()),
        }
    }

    async fn report_timeout(&self, pool: &NodePool) -> Result<(), Error> {
        let api = self.shared.context.api::<NodePool>(&pool.cluster_id().namespace);
        write_condition(&api, &pool.name_any(), READY, Some(TimedOut.verdict())).await?;
        Ok(())
    }

    fn forget(&self, key: &Key) {
        self.prepared.lock().remove(key);
        self.observed_since.lock().remove(key);
        self.shared.sizes.forget(key);
    }
}

impl PoolReconciler {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, prepared: Mutex::default(), observed_since: Mutex::default() }
    }

    async fn act(
        &self,
        pool: &NodePool,
        goal: &Goal<'_>,
        cached: &[Member],
        resolved: Option<&Arc<ResolvedTemplate>>,
        now: Timestamp,
    ) -> Result<Option<Repair>, Error> {
        if goal.step(cached) != Step::default() {
            self.take_step(pool, goal, resolved, now).await?;
        }
        self.repair(pool, goal, cached, now).await
    }

    async fn take_step(
        &self,
        pool: &NodePool,
        goal: &Goal<'_>,
        resolved: Option<&Arc<ResolvedTemplate>>,
        now: Timestamp,
    ) -> Result<(), Error> {
        // The caches may lack our own last step, or the cluster's deletion.
        let context = &self.shared.context;
        let id = pool.cluster_id();
        let object = pool.object_ref(&());
        let clusters = context.api::<HostedCluster>(&id.namespace);
        let (members, cluster) =
            futures::try_join!(self.fresh_members(pool), clusters.get_opt(&id.name))?;
        let mut step = goal.step(&members);
        // Hibernating is asked for by name, and overrides the hold of a restore.
        if cluster.as_ref().is_some_and(|cluster| match self.shared.is_hibernating(&id) {
            true => cluster.is_owned_elsewhere(),
            false => cluster.holds_machines(),
        }) {
            step.delete.clear();
        }

        for name in &step.delete {
            delete(&self.machines(pool), name).await?;
            context.event(&object, "MachineRemoved", &format!("removing the machine {name}")).await;
        }
        let is_live = cluster.is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_none());
        let Some(resolved) = resolved.filter(|_| is_live) else { return Ok(()) };
        for name in &step.upgrade {
            let upgrade = Upgrade { template: resolved.template.clone(), since: Time(now) };
            let patch = Patch::Merge(json!({ "spec": { "upgrade": upgrade } }));
            self.machines(pool).patch(name, &PatchParams::default(), &patch).await?;
            context
                .event(&object, "MachineUpgrading", &format!("upgrading the machine {name}"))
                .await;
        }
        let creating: Vec<_> =
            (self.failure_domains(pool, goal, resolved, &members, step.create).into_iter())
                .map(|place| self.create_machine(pool, resolved, place))
                .collect();
        // One that was abandoned when another failed could land after the retry has counted.
        join_all(creating).await.into_iter().collect()
    }

    /// Where pending pods need them, and otherwise evenly.
    fn failure_domains(
        &self,
        pool: &NodePool,
        goal: &Goal,
        resolved: &ResolvedTemplate,
        members: &[Member],
        count: usize,
    ) -> Vec<Option<String>> {
        let domains = || resolved.capacity.failure_domains.iter().map(|domain| &*domain.name);
        let asked = self.shared.sizes.edit(&Key::of(pool), |sizing| {
            Vec::from_iter(sizing.asked.drain(..count.min(sizing.asked.len())))
        });
        let asked = asked
            .into_iter()
            .flatten()
            .filter(|place| domains().any(|d| place.as_deref() == Some(d)));
        let even = goal.failure_domains(domains(), members).map(|place| place.map(String::from));
        asked.chain(even).take(count).collect()
    }

    async fn create_machine(
        &self,
        pool: &NodePool,
        resolved: &ResolvedTemplate,
        failure_domain: Option<String>,
    ) -> Result<(), Error> {
        let mut machine = machine(pool, &resolved.mark, &resolved.template)?;
        machine.spec.failure_domain = failure_domain;
        self.machines(pool).create(&PostParams::default(), &machine).await?;
        let note = format!("adding the machine {}", machine.name_any());
        self.shared.context.event(&pool.object_ref(&()), "MachineAdded", &note).await;
        Ok(())
    }

    /// Says whether none is left.
    async fn delete_machines(&self, pool: &NodePool) -> kube::Result<bool> {
        let members = self.fresh_members(pool).await?;
        for member in members.iter().filter(|member| !member.is_leaving) {
            delete(&self.machines(pool), &member.name).await?;
        }
        Ok(members.is_empty())
    }

    fn machines(&self, pool: &NodePool) -> Api<Machine> {
        self.shared.context.api(&pool.cluster_id().control_plane_namespace())
    }

    fn cached_members(&self, pool: &NodePool) -> Vec<Member> {
        members(pool, &self.shared.machines(&pool.cluster_id()).cached())
    }

    async fn fresh_members(&self, pool: &NodePool) -> kube::Result<Vec<Member>> {
        Ok(members(pool, &self.shared.machines(&pool.cluster_id()).fresh().await?))
    }
}

fn is_waiting_for_its_cloud(resolved: &Result<Arc<ResolvedTemplate>, Blocked>) -> bool {
    matches!(resolved, Err(Blocked::Cloud(_) | Blocked::Preparing(_)))
}

pub(crate) fn members(pool: &NodePool, machines: &[Arc<Machine>]) -> Vec<Member> {
    let own = machines.iter().filter(|machine| machine.spec.pool == pool.name_any());
    own.map(|machine| Member::from(&**machine)).collect()
}
