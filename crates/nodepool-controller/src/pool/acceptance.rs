//! Decides whether a pool's latest spec comes into force.

use hangar_blueprint::accepted_pool::AcceptedPool;
use hangar_controller_kit::patch_status;
use hangar_crds::{NodePool, machine::Source};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    template::{Resolution, ResolvedTemplate},
    validate::Blocked,
};
use crate::machine_api::MachineApi;

/// The spec that is to be in force, given what `blocked` the latest one, if anything did.
///
/// An outage can hide a fault in a release, an image or a ConfigMap, so such an edit waits for it
/// to end. Any other edit has had all of its checks by then.
fn accept(
    latest: &NodePool,
    recorded: Option<&AcceptedPool>,
    blocked: Option<&Blocked>,
) -> Option<AcceptedPool> {
    let asked = AcceptedPool::of(latest);
    let is_accepted = blocked.is_none_or(|blocked| {
        !blocked.is_refusal() && recorded.is_some_and(|last| last.makes_same_machines(&asked))
    });
    if is_accepted { Some(asked) } else { recorded.cloned() }
}

/// Accepts the latest spec if it can be, and records that before anything acts on it. Otherwise a
/// later refusal could bring back the spec before it.
///
/// Returns the pool as it is then stored, and its accepted spec. None if the pool has changed
/// meanwhile, which brings another reconcile.
pub(super) async fn record(
    pools: &Api<NodePool>,
    machines: &MachineApi<'_>,
    latest: NodePool,
    resolution: &Resolution,
) -> kube::Result<Option<(NodePool, Option<AcceptedPool>)>> {
    let recorded = AcceptedPool::recorded_in(&latest);
    let accepted = accept(&latest, recorded.as_ref(), resolution.blocked());
    match (&recorded, &accepted, resolution) {
        (None, _, Resolution::Ready(resolved)) => {
            assume_restarted(machines, &latest, resolved).await?
        }
        (Some(old), Some(new), _) if old != new => {
            let written =
                patch_status(pools, &latest, &json!({ "accepted": new.to_text() })).await?;
            return Ok(written.map(|written| (written, accepted)));
        }
        _ => {}
    }
    Ok(Some((latest, accepted)))
}

/// A restart date that a pool has when it is first accepted is not a request to restart, since it
/// may be as old as the machines. They are marked as having taken it.
async fn assume_restarted(
    machines: &MachineApi<'_>,
    pool: &NodePool,
    resolved: &ResolvedTemplate,
) -> kube::Result<()> {
    let Some(date) = resolved.template.sources.get(&Source::Restart) else { return Ok(()) };
    let patch = json!({ "spec": { "template": { "sources": { "restart": date } } } });
    for machine in machines.fresh().await? {
        let sources = &machine.spec.template.sources;
        if machine.spec.pool == pool.name_any() && !sources.contains_key(&Source::Restart) {
            machines
                .api
                .patch(&machine.name_any(), &PatchParams::default(), &Patch::Merge(&patch))
                .await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(replicas: i32, release: &str) -> NodePool {
        let mut pool = crate::samples::pool("workers");
        pool.spec.replicas = Some(replicas);
        pool.spec.release.image = release.into();
        pool
    }

    #[test]
    fn an_outage_lets_a_new_size_through_unless_it_comes_with_something_unchecked() {
        let recorded = AcceptedPool::of(&pool(3, "a"));
        let outage = Blocked::Unavailable("one".into());
        let refusal = Blocked::Cloud(hangar_cloud::Error::invalid("no such image"));
        for (latest, blocked, is_accepted) in [
            (pool(1, "b"), None, true),
            (pool(1, "a"), Some(&outage), true),
            (pool(1, "b"), Some(&outage), false),
            (pool(1, "a"), Some(&refusal), false),
        ] {
            let expected = if is_accepted { AcceptedPool::of(&latest) } else { recorded.clone() };
            assert_eq!(accept(&latest, Some(&recorded), blocked), Some(expected), "{blocked:?}");
        }
        assert_eq!(accept(&pool(1, "a"), None, Some(&outage)), None);
    }
}
