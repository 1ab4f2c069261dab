//! Decides which machines a pool should have.
//!
//! ```text
//! resolve its template → accept → observe → plan → apply → repair → report
//! ```

mod acceptance;
mod apply;
mod observe;
mod repair;
mod requeue;
mod rollout;
mod status;
mod template;
mod validate;

use std::sync::Arc;

use hangar_controller_kit::{
    Action, Key, Reconciler, TimedOut, add_finalizer, remove_finalizer, write_condition,
    write_status,
};
use hangar_crds::{Machine, NodePool, conditions::pool::READY};
use hangar_planner::Member;
use jiff::Timestamp;
use kube::ResourceExt;

pub(crate) use self::template::{ResolvedTemplate, TemplateCache};
use self::{
    apply::{delete_machines, take_step},
    observe::{Observed, observe},
    repair::{RepairTimers, repair},
    requeue::next_action,
    status::Report,
    template::{PreparedCache, resolve},
};
use crate::{Error, Shared};

pub(crate) struct PoolReconciler {
    shared: Arc<Shared>,
    prepared: PreparedCache,
    repair_timers: RepairTimers,
}

impl PoolReconciler {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, prepared: PreparedCache::default(), repair_timers: RepairTimers::default() }
    }
}

impl Reconciler for PoolReconciler {
    type Object = NodePool;
    type Error = Error;

    fn is_urgent_at_startup(pool: &NodePool) -> bool {
        pool.status.as_ref().and_then(|s| s.observed_generation) != pool.metadata.generation
    }

    async fn reconcile(&self, pool: &NodePool) -> Result<Action, Error> {
        let Self { shared, prepared, repair_timers } = self;
        let id = pool.cluster_id();
        let now = Timestamp::now();
        let pools = shared.context.api(&id.namespace);
        let machines = shared.machines(&id);
        let is_deleted = pool.metadata.deletion_timestamp.is_some();
        if is_deleted && delete_machines(&machines, pool).await? {
            remove_finalizer(&pools, pool).await?;
            return Ok(Action::await_change());
        }
        let latest = if is_deleted { pool.clone() } else { add_finalizer(&pools, pool).await? };

        let resolution = resolve(shared, prepared, &latest).await?;
        let recorded = acceptance::record(&pools, &machines, latest, &resolution).await?;
        let Some((mut latest, accepted)) = recorded else { return Ok(Action::await_change()) };
        let observed = observe(shared, prepared, &latest, accepted, resolution, now).await?;
        share_template(shared, &observed);
        let goal = observed.goal();

        let mut outcome = Ok(None);
        if observed.is_active() {
            outcome =
                match take_step(&shared.context, &machines, &mut latest, &observed, &goal).await {
                    Ok(()) => repair(shared, repair_timers, &observed, &goal).await,
                    Err(error) => Err(error),
                };
        }
        let status = Report::new(&latest, &observed, &goal, &outcome).status(now);
        write_status(&pools, &latest, latest.status.as_ref(), &status).await?;
        match outcome {
            Ok(repair) => {
                next_action(observed.most_urgent_block(), repair.as_ref(), observed.pause, now)
            }
            Err(error) => error.retry(),
        }
    }

    async fn report_timeout(&self, pool: &NodePool) -> Result<(), Error> {
        let api = self.shared.context.api::<NodePool>(&pool.cluster_id().namespace);
        write_condition(&api, &pool.name_any(), READY, Some(TimedOut.condition())).await?;
        Ok(())
    }

    fn forget(&self, key: &Key) {
        self.prepared.lock().remove(key);
        self.repair_timers.lock().remove(key);
        self.shared.templates.lock().remove(key);
    }
}

/// Keeps the pool's template for the autoscaler, which is enqueued if that has changed.
fn share_template(shared: &Shared, observed: &Observed) {
    let template = observed.template().cloned();
    let before = shared.templates.lock().insert(Key::of(&observed.pool), template.clone());
    if before != Some(template) {
        shared.queues.autoscalers.enqueue_cluster(&observed.pool.cluster_id());
    }
}

/// The pool's own among a cluster's `machines`, as the planner sees them.
pub(crate) fn members(pool: &NodePool, machines: &[Arc<Machine>]) -> Vec<Member> {
    let own = machines.iter().filter(|machine| machine.spec.pool == pool.name_any());
    own.map(|machine| Member::from(&**machine)).collect()
}
