//! Gives a machine's Node its name, provider ID, labels, annotations and taints.

use std::collections::BTreeMap;

use hangar_blueprint::digest;
use hangar_cloud::{Cloud, Instance};
use hangar_controller_kit::guest::{Guest, with_deadline};
use hangar_crds::{
    Machine, NodePool,
    names::{annotation, label},
};

use k8s_openapi::api::core::v1::{Node, NodeSpec};
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde_json::json;

use super::{drain, taints};
use crate::{
    Error,
    guest::{GuestWatches, LABELS_DIGEST, NodeState},
    machine_api::MachineApi,
};

/// A restore can bring back the Node of a host's earlier machine. Taking that for this machine's
/// would revoke a token that its kubelet has yet to use.
pub(super) fn is_predecessor(node: &NodeState, machine: &Machine) -> bool {
    let made = machine.metadata.creation_timestamp.as_ref().map(|time| time.0);
    !machine.spec.registered && machine.spec.node_name.is_some() && node.created < made
}

/// Records the name that its host gives its Node, unless that is taken. A machine that took a name
/// in use could act as that Node, and would delete it.
pub(super) async fn name_node(
    machines: &MachineApi<'_>,
    guest: &Guest<GuestWatches>,
    machine: &mut Machine,
    name: &str,
) -> Result<(), Error> {
    if machine.spec.node_name.is_some() {
        return Ok(());
    }
    let node = with_deadline(drain::fresh_node(&guest.client(), name)).await??;
    let _guard = machines.assignment_lock.lock().await;
    let fresh = machines.fresh().await?;
    let holder = fresh.iter().find(|m| m.node_name() == name && m.spec.key != machine.spec.key);
    let refusal = match holder {
        None if node.is_none() => {
            return Ok(machines.record(machine, json!({ "nodeName": name })).await?);
        }
        Some(leaving) if leaving.metadata.deletion_timestamp.is_some() => {
            hangar_cloud::Error::transient(format!("waiting for the earlier Node {name} to go"))
        }
        _ => hangar_cloud::Error::invalid(format!(
            "its host names its Node {name}, which is taken: change the host's annotation {}",
            annotation::NODE_NAME
        )),
    };
    Err(refusal.into())
}

/// Applies the pool's labels and taints. While the pool is paused, a Node gets only its first
/// labels.
pub(super) async fn sync_node(
    machine: &Machine,
    pool: &NodePool,
    is_paused: bool,
    instance: &Instance,
    node: &NodeState,
    guest: &Guest<GuestWatches>,
    cloud: &dyn Cloud,
) -> kube::Result<()> {
    let mut labels = pool.spec.node_labels.clone();
    labels.extend(instance.topology.node_labels());
    labels.insert(label::NODE_POOL.into(), machine.spec.pool.clone());
    // The digest notices a label that the pool no longer has.
    let mut annotations = cloud.node_annotations();
    let wanted_digest = digest(&labels.iter().chain(&annotations).collect::<BTreeMap<_, _>>());
    annotations.insert(LABELS_DIGEST.into(), wanted_digest.clone());

    let has_labels = node.labels_digest.as_ref() == Some(&wanted_digest)
        && labels.iter().all(|(key, value)| node.has_label(key, value));
    let has_taints = taints::revised(machine, node, &pool.spec.taints).is_none();

    if !has_taints && !is_paused {
        taints::keep(&guest.client(), machine, &pool.spec.taints).await?;
    }
    if node.provider_id.is_some() && (has_labels || is_paused && node.labels_digest.is_some()) {
        return Ok(());
    }
    let wanted = Node {
        metadata: ObjectMeta {
            // With a UID, applying cannot bring back a Node that was just deleted.
            uid: node.uid.clone(),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        },
        // One that a kubelet has set cannot be changed. Nothing in Hangar relies on it.
        spec: Some(NodeSpec {
            provider_id: node.provider_id.clone().or(machine.spec.provider_id.clone()),
            ..NodeSpec::default()
        }),
        status: None,
    };
    let nodes = Api::<Node>::all(guest.client());
    let params = PatchParams::apply("hangar").force();
    nodes.patch(&machine.node_name(), &params, &Patch::Apply(wanted)).await.map(drop)
}
