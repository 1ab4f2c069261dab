//! One pass of a drain. It asks pods to leave and reports who has not, but never waits for them.

use std::{sync::Arc, time::Duration};

use futures::{TryStreamExt, future::join_all};
use hangar_controller_kit::{explain, paged};
use hangar_crds::{Machine, names::annotation::MAX_POD_GRACE_PERIOD};
use hangar_validation::parse_duration;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::guest::{CORDONED_BY_HANGAR, NodeState, shortened};

/// By then Kubernetes itself gives up on a silent node's pods, whatever their budgets say.
const UNREACHABLE_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// Several of a cluster's Nodes are drained at once, and their pages share its memory budget.
const PAGE_SIZE: u32 = 25;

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
    machine: &Machine,
    node: &NodeState,
    now: Timestamp,
) -> kube::Result<Drain> {
    let name = &machine.node_name();
    if !node.is_cordoned {
        let cordon = Patch::Merge(json!({ "spec": { "unschedulable": true } }));
        Api::<Node>::all(client.clone()).patch(name, &PatchParams::default(), &cordon).await?;
    }
    let is_ready = node.not_ready_reason.is_none();
    let request = Request {
        client,
        max_grace: machine
            .annotations()
            .get(MAX_POD_GRACE_PERIOD)
            .and_then(|text| text.parse().ok()),
        is_dead: node
            .silent_since
            .is_some_and(|since| now.duration_since(since) >= UNREACHABLE_TIMEOUT),
    };
    let on_node = ListParams::default().fields(&format!("spec.nodeName={name}")).limit(PAGE_SIZE);
    let mut pods = paged(Api::<Pod>::all(client.clone()), on_node)
        .map_ok(|pod| DrainedPod::of(pod, is_ready, now))
        .try_chunks(PAGE_SIZE as usize);

    let mut count = 0;
    let mut named = Vec::new();
    let mut frees_volumes = is_ready;
    while let Some(pods) = pods.try_next().await.map_err(|failure| failure.1)? {
        frees_volumes &= !pods.iter().any(|pod| pod.has_pvc);
        let asked: Vec<_> = pods.iter().map(|pod| request.send(pod)).collect();
        let left: Vec<_> = join_all(asked).await.into_iter().flatten().collect();
        count += left.len();
        named.extend(left);
        named.truncate(3);
    }
    Ok(match count {
        0 => Drain::Finished { frees_volumes },
        _ => Drain::Waiting(format!("draining, pods left: {count}; {}", named.join("; "))),
    })
}

/// What a drain keeps of a pod.
struct DrainedPod {
    namespace: String,
    name: String,
    treatment: Treatment,
    grace: Option<i64>,
    has_pvc: bool,
}

impl DrainedPod {
    fn of(pod: Pod, node_is_ready: bool, now: Timestamp) -> Self {
        let treatment = treatment(&pod, node_is_ready, now);
        let metadata = pod.metadata;
        let spec = pod.spec.unwrap_or_default();
        let mut volumes = spec.volumes.iter().flatten();
        Self {
            namespace: shortened(metadata.namespace.unwrap_or_default()),
            name: shortened(metadata.name.unwrap_or_default()),
            treatment,
            grace: spec.termination_grace_period_seconds,
            has_pvc: volumes.any(|v| v.persistent_volume_claim.is_some() || v.ephemeral.is_some()),
        }
    }
}

struct Request<'a> {
    client: &'a Client,
    max_grace: Option<u32>,
    /// The node is unreachable. Its pods serve nobody, so waiting for them protects no budget.
    is_dead: bool,
}

impl Request<'_> {
    /// Asks the pod to leave, and says why it is still there.
    async fn send(&self, pod: &DrainedPod) -> Option<String> {
        let DrainedPod { namespace, name, .. } = pod;
        let grace_period_seconds = self.max_grace.filter(|max| pod.grace > Some((*max).into()));
        let delete_options = Some(DeleteParams { grace_period_seconds, ..DeleteParams::default() });
        let params = EvictParams { delete_options, ..EvictParams::default() };
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let state = match pod.treatment {
            Treatment::Leave => return None,
            Treatment::Await => "is stopping".into(),
            Treatment::Evict => match pods.evict(name, &params).await {
                Ok(_) => "is stopping".into(),
                Err(kube::Error::Api(status)) if status.is_not_found() || self.is_dead => {
                    return None;
                }
                Err(refusal) => format!("stays: {:.256}", cause(&refusal)),
            },
        };
        Some(format!("{namespace}/{name} {state}"))
    }
}

/// Only a refusal's details name the budget.
fn cause(refusal: &kube::Error) -> String {
    let kube::Error::Api(status) = refusal else { return explain(refusal) };
    let detail = status.details.iter().flat_map(|details| &details.causes).next();
    detail.map_or(&status.message, |cause| &cause.message).clone()
}

/// The read is fresh, since a wrong answer would skip a drain or a cordon.
pub(crate) async fn fresh_node(
    client: &Client,
    name: &str,
) -> kube::Result<Option<Arc<NodeState>>> {
    Ok(Api::all(client.clone()).get_opt(name).await?.and_then(NodeState::of))
}

/// Cordons or uncordons a Node. One write makes the cordon and records that it is ours to lift.
pub(super) async fn set_own_cordon(
    client: &Client,
    name: &str,
    is_cordoned: bool,
) -> kube::Result<()> {
    let metadata = json!({ "annotations": { CORDONED_BY_HANGAR: is_cordoned.then_some("true") } });
    let patch =
        Patch::Merge(json!({ "metadata": metadata, "spec": { "unschedulable": is_cordoned } }));
    Api::<Node>::all(client.clone()).patch(name, &PatchParams::default(), &patch).await.map(drop)
}

/// No limit, or one of zero, never runs out.
pub(super) fn has_run_out(limit: &Option<String>, since: &Time, now: Timestamp) -> bool {
    let limit = limit.as_deref().and_then(|text| parse_duration(text).ok());
    let waited = Duration::try_from(now.duration_since(since.0)).unwrap_or_default();
    limit.is_some_and(|limit| !limit.is_zero() && waited >= limit)
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, future::ready};

    use hangar_controller_kit::{Budget, ClientFactory};
    use http::{Method, Response};
    use kube::client::Body;
    use parking_lot::Mutex;
    use serde_json::Value;

    use super::*;
    use crate::samples::machine;

    #[tokio::test]
    async fn a_node_is_drained_whose_pods_do_not_fit_in_the_budget_together() {
        const PODS: usize = 250;
        let evicted = Arc::new(Mutex::new(BTreeSet::new()));
        let evictions = Arc::clone(&evicted);
        let answer = move |request: http::Request<Body>| {
            let query = request.uri().query().unwrap_or_default();
            let number =
                |key: &str| query.split('&').find_map(|it| it.strip_prefix(key)?.parse().ok());
            let start: usize = number("continue=").unwrap_or(0);
            let end = PODS.min(start + number("limit=").unwrap_or(PODS));
            let container = json!({ "env": vec![json!({ "name": "A", "value": "b" }); 100] });
            let spec = json!({ "containers": vec![container; 3] });
            let pod = |n| json!({ "metadata": { "namespace": "a", "name": format!("p{n}") }, "spec": spec });
            let body = if request.method() == Method::POST {
                evictions.lock().insert(request.uri().path().to_owned());
                json!({ "status": "Success" })
            } else {
                let metadata = json!({ "continue": (end < PODS).then(|| end.to_string()) });
                json!({ "metadata": metadata, "items": Value::from_iter((start..end).map(pod)) })
            };
            ready(Ok(Response::new(Body::from(body.to_string().into_bytes()))))
        };
        let client = ClientFactory::hosted(Budget::new(|| {}), answer).client();
        let node = NodeState { is_cordoned: true, ..NodeState::default() };

        let drain = pass(&client, &machine("a"), &node, Timestamp::UNIX_EPOCH).await.unwrap();
        let Drain::Waiting(words) = drain else { panic!("it found no pods") };
        let named = "a/p0 is stopping; a/p1 is stopping; a/p2 is stopping";
        assert_eq!(words, format!("draining, pods left: 250; {named}"));
        assert_eq!(evicted.lock().len(), PODS);
    }

    #[test]
    fn a_drain_waits_only_for_pods_that_can_leave() {
        let now: Timestamp = "2030-01-01T00:01:00Z".parse().unwrap();
        let owner =
            |kind| json!([{ "apiVersion": "apps/v1", "kind": kind, "name": "a", "uid": "u" }]);
        let overdue = "2030-01-01T00:00:59Z";
        let stopping = "2030-01-01T00:01:30Z";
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
