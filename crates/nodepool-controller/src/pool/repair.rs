//! Replaces an unhealthy machine, once its cluster and its cloud have both confirmed the fault.

use hangar_cloud::Presence;
use hangar_controller_kit::guest::with_deadline;
use hangar_controller_kit::{Key, delete};
use hangar_crds::{NodePool, machine::MachinePhase};
use hangar_planner::{
    Member,
    pool::{Goal, Hold, ObservedSince, Repair, RepairPolicy},
};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};

use super::{Pools, members};
use crate::{Error, machine::fresh_node};

impl Pools {
    /// None if the pool is not repaired.
    pub(super) async fn repair(
        &self,
        pool: &NodePool,
        goal: &Goal<'_>,
        cached: &[Member],
        now: Timestamp,
    ) -> Result<Option<Repair>, Error> {
        let (shared, id, key) = (&self.shared, pool.cluster_id(), Key::of(pool));
        // Whatever ends this early leaves no vigil, so the timeouts start over.
        let mut vigil: ObservedSince = self.vigils.lock().remove(&key).unwrap_or_default();
        let machines = shared.machines_of(&id);
        let has_witness =
            machines.iter().any(|m| m.spec.pool != key.name && m.phase() == MachinePhase::Ready);
        let cluster = shared.cluster(&id);
        let policy = cluster.as_ref().and_then(|c| RepairPolicy::of(pool, c, has_witness));
        let Some(policy) = policy else { return Ok(None) };
        if cluster.is_some_and(|cluster| cluster.holds_machines()) {
            return Ok(Some(Repair::Held(Hold::Restored)));
        }

        let mut repair = policy.plan(goal, cached, &mut vigil, now);
        if matches!(repair, Repair::Replace { .. }) {
            repair = policy.plan(
                goal,
                &members(pool, &shared.fresh_machines_of(&id).await?),
                &mut vigil,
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
        self.vigils.lock().insert(key, vigil);
        Ok(Some(repair))
    }

    /// A cache goes stale without a word, so both are asked afresh.
    async fn is_still_broken(
        &self,
        pool: &NodePool,
        name: &str,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let (shared, id) = (&self.shared, pool.cluster_id());
        let machine =
            shared.machines_of(&id).into_iter().find(|machine| machine.name_any() == name);
        let (Some(machine), Some(target)) = (machine, shared.target(&id).await?) else {
            return Ok(false);
        };
        let account = shared.sound_account(&id).await?;
        account.instance_cache.cloud().observe().await?;
        let client = shared.connect(&target)?.client();
        let node = with_deadline(fresh_node(&client, &machine.node_name())).await??;
        let is_ready = node.is_some_and(|node| node.complaint.is_none());
        Ok(!is_ready || account.instance_cache.presence(&machine, now).await? == Presence::Gone)
    }
}
