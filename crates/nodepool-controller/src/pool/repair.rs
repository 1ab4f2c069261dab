//! Replaces an unhealthy machine, once its cluster and its cloud have both confirmed the fault.

use hangar_cloud::Presence;
use hangar_controller_kit::guest::with_deadline;
use hangar_controller_kit::{Key, delete};
use hangar_crds::{NodePool, machine::MachinePhase};
use hangar_planner::{
    Member,
    pool::{Goal, ObservedSince, Repair, RepairHold, RepairPolicy},
};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use super::{PoolReconciler, members};
use crate::{Error, machine::fresh_node};

impl PoolReconciler {
    /// None if the pool is not repaired.
    pub(super) async fn repair(
        &self,
        pool: &NodePool,
        goal: &Goal<'_>,
        cached: &[Member],
        now: Timestamp,
    ) -> Result<Option<Repair>, Error> {
        let shared = &self.shared;
        let id = pool.cluster_id();
        let key = Key::of(pool);
        // An early return leaves this removed, so the timeouts start over.
        let mut observed_since: ObservedSince =
            self.observed_since.lock().remove(&key).unwrap_or_default();
        let machines = shared.machines(&id).cached();
        let has_ready_peer =
            machines.iter().any(|m| m.spec.pool != key.name && m.phase() == MachinePhase::Ready);
        let cluster = shared.cluster(&id);
        let policy = cluster.as_ref().and_then(|c| RepairPolicy::of(pool, c, has_ready_peer));
        let Some(policy) = policy else { return Ok(None) };
        if cluster.is_some_and(|cluster| cluster.holds_machines()) {
            return Ok(Some(Repair::Held(RepairHold::Restored)));
        }

        let mut repair = policy.plan(goal, cached, &mut observed_since, now);
        if matches!(repair, Repair::Replace { .. }) {
            repair = policy.plan(
                goal,
                &members(pool, &shared.machines(&id).fresh().await?),
                &mut observed_since,
                now,
            );
        }
        if let Repair::Replace { name, cause } = &repair
            && self.is_still_broken(pool, name, now).await?
        {
            delete(&self.machines(pool), name).await?;
            let note = format!("replacing the machine {name}: {cause}");
            shared.context.warning(&pool.object_ref(&()), "MachineRepaired", &note).await;
        }
        self.observed_since.lock().insert(key, observed_since);
        Ok(Some(repair))
    }

    /// Asks the cluster and the cloud directly, since a cache can be stale with no sign of it.
    async fn is_still_broken(
        &self,
        pool: &NodePool,
        name: &str,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let shared = &self.shared;
        let id = pool.cluster_id();
        let machine =
            shared.machines(&id).cached().into_iter().find(|machine| machine.name_any() == name);
        let (Some(machine), Some(published)) = (machine, shared.published(&id).await?) else {
            return Ok(false);
        };
        let account = shared.healthy_account(&id).await?;
        account.instance_cache.cloud().observe().await?;
        let client = shared.connect(&published)?.client();
        let node = with_deadline(fresh_node(&client, &machine.node_name())).await??;
        let is_ready = node.is_some_and(|node| node.not_ready_reason.is_none());
        Ok(!is_ready || account.instance_cache.presence(&machine, now).await? == Presence::Gone)
    }
}
