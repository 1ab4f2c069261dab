//! Replaces an unhealthy machine, once its cluster and its cloud have both confirmed the fault.

use std::collections::HashMap;

use hangar_cloud::Presence;
use hangar_controller_kit::{Key, delete, guest::with_deadline};
use hangar_crds::{machine::MachinePhase, names::ClusterId};
use hangar_planner::pool::{Goal, ObservedSince, Repair, RepairPolicy};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;

use super::{members, observe::Observed};
use crate::{Error, Shared, machine::fresh_node};

/// The [`ObservedSince`] of each pool. Losing one only restarts its timeouts.
pub(super) type RepairTimers = Mutex<HashMap<Key, ObservedSince>>;

/// None if the pool has no automatic repair.
pub(super) async fn repair(
    shared: &Shared,
    timers: &RepairTimers,
    observed: &Observed,
    goal: &Goal<'_>,
) -> Result<Option<Repair>, Error> {
    let Observed { pool, now, .. } = observed;
    let id = pool.cluster_id();
    let key = Key::of(pool);
    // An early return leaves this removed, so the timeouts start over.
    let mut since = timers.lock().remove(&key).unwrap_or_default();
    let machines = shared.machines(&id);
    let has_ready_peer = machines
        .cached()
        .iter()
        .any(|m| m.spec.pool != key.name && m.phase() == MachinePhase::Ready);
    let policy =
        shared.cluster(&id).and_then(|cluster| RepairPolicy::of(pool, &cluster, has_ready_peer));
    let Some(policy) = policy else { return Ok(None) };

    let mut repair = policy.plan(goal, &observed.members, &mut since, *now);
    if matches!(repair, Repair::Replace { .. }) {
        repair = policy.plan(goal, &members(pool, &machines.fresh().await?), &mut since, *now);
    }
    if let Repair::Replace { name, cause } = &repair
        && is_still_broken(shared, &id, name, *now).await?
    {
        delete(&machines.api, name).await?;
        let note = format!("replacing the machine {name}: {cause}");
        shared.context.warning(&pool.object_ref(&()), "MachineRepaired", &note).await;
    }
    timers.lock().insert(key, since);
    Ok(Some(repair))
}

/// Asks the cluster and the cloud directly, since a cache can be stale with no sign of it.
async fn is_still_broken(
    shared: &Shared,
    id: &ClusterId,
    name: &str,
    now: Timestamp,
) -> Result<bool, Error> {
    let machine =
        shared.machines(id).cached().into_iter().find(|machine| machine.name_any() == name);
    let (Some(machine), Some(published)) = (machine, shared.published(id).await?) else {
        return Ok(false);
    };
    let account = shared.healthy_account(id).await?;
    account.instance_cache.cloud().observe().await?;
    let client = shared.connect(&published)?.client();
    let node = with_deadline(fresh_node(&client, &machine.node_name())).await??;
    let is_ready = node.is_some_and(|node| node.not_ready_reason.is_none());
    Ok(!is_ready || account.instance_cache.presence(&machine, now).await? == Presence::Gone)
}
