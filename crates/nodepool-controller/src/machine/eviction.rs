//! Drains a node whose instance has to leave its host, and uncordons it once it is back.

use std::time::Duration;

use hangar_cloud::{Cloud, Instance, State};
use hangar_controller_kit::guest::{Guest, with_deadline};
use hangar_crds::{Machine, NodePool};
use hangar_validation::parse_duration;
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::drain::{self, Drain};
use crate::{
    EVICTION_TIMEOUT, Error,
    guest::{CORDONED_BY_HANGAR, EVICTED_SINCE, GuestWatches, NodeState},
};

/// On a Node: the version of its Lease when its instance was first seen running again.
const LEASE_AT_RESTART: &str = "hangar.dev/lease-at-restart";

/// Says what the eviction waits for, if one is under way.
pub(super) async fn follow_eviction(
    machine: &Machine,
    pool: Option<&NodePool>,
    instance: &Instance,
    node: Option<&NodeState>,
    guest: &Guest<GuestWatches>,
    cloud: &dyn Cloud,
) -> Result<Option<String>, Error> {
    let name = machine.node_name();
    let now = Timestamp::now();
    match (&instance.state, node, node.and_then(|node| node.evicted_since)) {
        // One write records the cordon and makes it, so that it is always undone.
        (State::Evicting, Some(node), None) => {
            let ours = (!node.is_cordoned || node.is_cordoned_by_hangar).then_some("true");
            let annotations = json!({ EVICTED_SINCE: now, CORDONED_BY_HANGAR: ours });
            patch(guest, &name, annotations, true).await?;
            Ok(Some("cordoning its Node".into()))
        }
        (State::Evicting, node, since) => {
            let waited = since.map(|since| now.duration_since(since).unsigned_abs());
            if let Some(node) = node.filter(|_| waited < Some(eviction_timeout(pool)))
                && let Drain::Waiting(pods) =
                    with_deadline(drain::pass(&guest.client(), machine, node, now)).await??
            {
                return Ok(Some(pods));
            }
            cloud.restart(machine).await?;
            Ok(Some("restarting its instance".into()))
        }
        (State::Running, Some(node), Some(_)) if node.not_ready_reason.is_none() => {
            if !with_deadline(has_renewed_lease(guest, &name)).await?? {
                return Ok(Some("waiting for its kubelet".into()));
            }
            // An upgrade that is under way keeps the cordon, and lifts it at its end.
            let is_kept = node.is_cordoned_by_hangar && machine.spec.upgrade.is_some();
            let annotations = json!({
                EVICTED_SINCE: null,
                LEASE_AT_RESTART: null,
                CORDONED_BY_HANGAR: is_kept.then_some("true"),
            });
            patch(
                guest,
                &name,
                annotations,
                is_kept || node.is_cordoned && !node.is_cordoned_by_hangar,
            )
            .await?;
            Ok(None)
        }
        (State::Changing(word), _, Some(_)) => Ok(Some(format!("its instance is {word}"))),
        _ => Ok(None),
    }
}

fn eviction_timeout(pool: Option<&NodePool>) -> Duration {
    let asked = pool.and_then(|pool| pool.spec.node_drain_timeout.clone());
    let asked = asked.and_then(|text| parse_duration(&text).ok()).filter(|d| !d.is_zero());
    asked.map_or(EVICTION_TIMEOUT, |asked| asked.min(EVICTION_TIMEOUT))
}

/// A Node stays Ready for most of a minute after its kubelet stops, so only a heartbeat since the
/// restart shows that it is back.
async fn has_renewed_lease(guest: &Guest<GuestWatches>, name: &str) -> kube::Result<bool> {
    let nodes = Api::<Node>::all(guest.client());
    let leases = Api::<Lease>::namespaced(guest.client(), "kube-node-lease");
    let node = nodes.get_metadata(name).await?;
    let lease = leases.get_metadata_opt(name).await?;
    let heartbeat = lease.and_then(|lease| lease.resource_version()).unwrap_or_default();
    if let Some(noted) = node.annotations().get(LEASE_AT_RESTART) {
        return Ok(*noted != heartbeat);
    }
    // The watch may not have shown yet that the eviction is over.
    if node.annotations().contains_key(EVICTED_SINCE) {
        let note = json!({ "metadata": { "annotations": { LEASE_AT_RESTART: heartbeat } } });
        nodes.patch(name, &PatchParams::default(), &Patch::Merge(note)).await?;
    }
    Ok(false)
}

async fn patch(
    guest: &Guest<GuestWatches>,
    name: &str,
    annotations: Value,
    is_cordoned: bool,
) -> Result<(), Error> {
    let node = json!({
        "metadata": { "annotations": annotations },
        "spec": { "unschedulable": is_cordoned },
    });
    let nodes = Api::<Node>::all(guest.client());
    with_deadline(nodes.patch(name, &PatchParams::default(), &Patch::Merge(node))).await??;
    Ok(())
}
