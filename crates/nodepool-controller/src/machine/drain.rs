//! One pass of a drain. It asks pods to leave and reports who has not, but never waits for them.

use futures::future::join_all;
use hangar_controller_kit::explain;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{EvictParams, ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::guest::NodeState;

pub(super) enum Drain {
    /// Names the pods that are left.
    Waiting(String),
    /// With whether volumes can be expected to detach, which a DaemonSet's pod would prevent.
    Finished { frees_volumes: bool },
}

#[derive(Debug, PartialEq)]
enum Treatment {
    Leave,
    Evict,
    Await,
}

fn treatment(pod: &Pod, node_is_ready: bool, now: Timestamp) -> Treatment {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let belongs_to_node = pod.annotations().contains_key("kubernetes.io/config.mirror")
        || pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    match &pod.metadata.deletion_timestamp {
        _ if belongs_to_node || matches!(phase, Some("Succeeded" | "Failed")) => Treatment::Leave,
        // A dead kubelet never confirms that a pod has stopped. Deleting its instance will.
        Some(deadline) if !node_is_ready && deadline.0 <= now => Treatment::Leave,
        Some(_) => Treatment::Await,
        None => Treatment::Evict,
    }
}

pub(super) async fn pass(
    client: &Client,
    name: &str,
    node: &NodeState,
    now: Timestamp,
) -> kube::Result<Drain> {
    if !node.is_cordoned {
        let cordon = Patch::Merge(json!({ "spec": { "unschedulable": true } }));
        Api::<Node>::all(client.clone()).patch(name, &PatchParams::default(), &cordon).await?;
    }
    let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
    let pods = Api::<Pod>::all(client.clone()).list(&on_node).await?;

    let is_ready = node.complaint.is_none();
    let asked: Vec<_> =
        pods.iter().map(|pod| ask_to_leave(client, pod, treatment(pod, is_ready, now))).collect();
    let mut left: Vec<_> = join_all(asked).await.into_iter().flatten().collect();
    if left.is_empty() {
        let mut volumes =
            pods.iter().flat_map(|pod| &pod.spec).flat_map(|spec| spec.volumes.iter().flatten());
        let frees_volumes = is_ready
            && !volumes.any(|v| v.persistent_volume_claim.is_some() || v.ephemeral.is_some());
        return Ok(Drain::Finished { frees_volumes });
    }
    let count = left.len();
    left.truncate(3);
    Ok(Drain::Waiting(format!("draining, pods left: {count}; {}", left.join("; "))))
}

/// Says why the pod is still there.
async fn ask_to_leave(client: &Client, pod: &Pod, treatment: Treatment) -> Option<String> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let state = match treatment {
        Treatment::Leave => return None,
        Treatment::Await => "is stopping".into(),
        Treatment::Evict => {
            match Api::<Pod>::namespaced(client.clone(), &namespace)
                .evict(&name, &EvictParams::default())
                .await
            {
                Ok(_) => "is stopping".into(),
                Err(kube::Error::Api(status)) if status.is_not_found() => return None,
                Err(refusal) => format!("stays: {:.256}", explain(&refusal)),
            }
        }
    };
    Some(format!("{namespace}/{name} {state}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drain_waits_only_for_pods_that_can_leave() {
        let now: Timestamp = "2030-01-01T00:01:00Z".parse().unwrap();
        let owner =
            |kind| json!([{ "apiVersion": "apps/v1", "kind": kind, "name": "a", "uid": "u" }]);
        let (overdue, stopping) = ("2030-01-01T00:00:59Z", "2030-01-01T00:01:30Z");
        for (metadata, phase, node_is_ready, expected) in [
            (json!({ "ownerReferences": owner("ReplicaSet") }), "Running", true, Treatment::Evict),
            (json!({}), "Running", false, Treatment::Evict),
            (json!({ "ownerReferences": owner("DaemonSet") }), "Running", true, Treatment::Leave),
            (
                json!({ "annotations": { "kubernetes.io/config.mirror": "" } }),
                "Running",
                true,
                Treatment::Leave,
            ),
            (json!({}), "Succeeded", true, Treatment::Leave),
            (json!({ "deletionTimestamp": overdue }), "Running", true, Treatment::Await),
            (json!({ "deletionTimestamp": stopping }), "Running", false, Treatment::Await),
            (json!({ "deletionTimestamp": overdue }), "Running", false, Treatment::Leave),
        ] {
            let pod = serde_json::from_value(
                json!({ "metadata": metadata, "status": { "phase": phase } }),
            )
            .unwrap();
            assert_eq!(treatment(&pod, node_is_ready, now), expected, "{metadata} {phase}");
        }
    }
}
