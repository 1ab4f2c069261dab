//! The watches on one hosted cluster.

use std::sync::Arc;

use hangar_controller_kit::{
    Cache, ClientFactory, ListWatch, QueueHandle, fingerprint, lean_metadata,
};
use hangar_crds::{Machine, names::ClusterId, node_pool::Taint};
use hangar_pki::SigningRequest;
use hangar_planner::{demand::HeapSize, heap_size};
use jiff::Timestamp;
use k8s_openapi::api::{
    certificates::v1::CertificateSigningRequest,
    core::v1::{self as core, Node, NodeSpec},
};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::{Deserialize, de::IgnoredAny};

/// On a Node: a digest of the labels that Hangar last applied.
pub(crate) const LABELS_DIGEST: &str = "hangar.dev/labels-digest";
/// On a Node: the taints that Hangar last applied, as JSON.
pub(crate) const OWN_TAINTS: &str = "hangar.dev/taints";
/// On a Node: when its instance was told to leave its host.
pub(crate) const EVICTED_SINCE: &str = "hangar.dev/evicted-since";
/// On a Node: the cordon is Hangar's own, and so Hangar's to lift.
pub(crate) const CORDONED_BY_HANGAR: &str = "hangar.dev/cordoned";
/// What a kubelet's user name starts with.
pub(crate) const NODE_USER: &str = "system:node:";

/// The caches of a hosted cluster that its Machines are reconciled against.
pub(crate) struct GuestWatches {
    pub(crate) nodes: Cache<Arc<NodeState>>,
    pub(crate) requests: Cache<Arc<PendingRequest>>,
}

/// A Node without its list of images, which is most of it.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Node)]
pub(crate) struct NodeReport {
    #[serde(deserialize_with = "lean_metadata")]
    metadata: ObjectMeta,
    spec: Option<NodeSpec>,
    status: Option<ReportedStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReportedStatus {
    conditions: Option<Vec<ReportedCondition>>,
    node_info: Option<ReportedSoftware>,
    volumes_attached: Option<Vec<IgnoredAny>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReportedCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    message: Option<String>,
    last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReportedSoftware {
    kubelet_version: String,
}

/// What is cached of a Node.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct NodeState {
    pub(crate) uid: Option<String>,
    pub(crate) created: Option<Timestamp>,
    pub(crate) pod_cidrs: Vec<String>,
    /// The fingerprint of each key and value.
    pub(crate) labels: Box<[u64]>,
    pub(crate) labels_digest: Option<String>,
    pub(crate) taints: Vec<core::Taint>,
    /// None while they are those that it registered with.
    pub(crate) own_taints: Option<Vec<Taint>>,
    pub(crate) provider_id: Option<String>,
    pub(crate) is_cordoned: bool,
    pub(crate) is_cordoned_by_hangar: bool,
    pub(crate) evicted_since: Option<Timestamp>,
    /// The message of its Ready condition. None if it is Ready.
    pub(crate) not_ready_reason: Option<String>,
    /// Since when its kubelet has been silent.
    pub(crate) silent_since: Option<Timestamp>,
    pub(crate) kubelet_version: Option<String>,
    pub(crate) has_volumes: bool,
}

heap_size!(
    NodeState: uid, pod_cidrs, labels, labels_digest, taints, own_taints, provider_id, not_ready_reason, kubelet_version;
    created, is_cordoned, is_cordoned_by_hangar, evicted_since, silent_since, has_volumes
);

/// An undecided request for a certificate in some node's name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PendingRequest {
    pub(crate) name: String,
    pub(crate) resource_version: Option<String>,
    pub(crate) node: String,
    pub(crate) requester: String,
    pub(crate) signer: String,
    pub(crate) usages: Vec<String>,
    pub(crate) request: SigningRequest,
    /// The most memory that `request` takes.
    pub(crate) request_size: usize,
}

heap_size!(PendingRequest: name, resource_version, node, requester, signer, usages; request, request_size);

impl GuestWatches {
    /// A change enqueues the Machine that was given the Node's name, since a Node belongs to no
    /// other.
    pub(crate) fn start(
        clients: &ClientFactory,
        cluster: &ClusterId,
        machines: &QueueHandle<Machine>,
    ) -> Self {
        let namespace = cluster.control_plane_namespace();
        let machines = machines.clone();
        let on_node = move |name: &str| {
            if machines.contains(&namespace, name) {
                machines.enqueue(&namespace, name);
            } else {
                machines.enqueue_within(&namespace, |m| m.spec.node_name.as_deref() == Some(name));
            }
        };
        let on_request = on_node.clone();
        Self {
            nodes: Cache::within_budget(
                ListWatch::all(clients),
                "Nodes",
                NodeState::of,
                HeapSize::heap_size,
                move |key, _| on_node(&key.name),
            ),
            requests: Cache::within_budget(
                ListWatch::all(clients),
                "pending certificate requests",
                PendingRequest::of,
                |pending| pending.heap_size() + pending.request_size,
                move |_, request| on_request(&request.node),
            ),
        }
    }
}

impl NodeState {
    pub(crate) fn has_label(&self, key: &str, value: &str) -> bool {
        self.labels.contains(&fingerprint(&(key, value)))
    }

    pub(crate) fn of(node: NodeReport) -> Option<Arc<Self>> {
        let labels_digest = node.annotations().get(LABELS_DIGEST).cloned();
        let evicted_since = node.annotations().get(EVICTED_SINCE).and_then(|at| at.parse().ok());
        let is_cordoned_by_hangar = node.annotations().contains_key(CORDONED_BY_HANGAR);
        let own_taints =
            node.annotations().get(OWN_TAINTS).and_then(|t| serde_json::from_str(t).ok());
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let ready = status.conditions.into_iter().flatten().find(|c| c.kind == "Ready");
        Some(Arc::new(Self {
            uid: node.metadata.uid,
            created: node.metadata.creation_timestamp.map(|time| time.0),
            // One for each address family.
            pod_cidrs: spec.pod_cidrs.into_iter().flatten().take(2).map(shortened).collect(),
            labels: node
                .metadata
                .labels
                .iter()
                .flatten()
                .map(|label| fingerprint(&label))
                .collect(),
            labels_digest,
            taints: spec.taints.unwrap_or_default(),
            own_taints,
            provider_id: spec.provider_id,
            is_cordoned: spec.unschedulable == Some(true),
            is_cordoned_by_hangar,
            evicted_since,
            silent_since: (ready.as_ref().filter(|ready| ready.status == "Unknown"))
                .and_then(|ready| ready.last_transition_time),
            not_ready_reason: match ready {
                Some(ready) if ready.status == "True" => None,
                ready => Some(shortened(ready.and_then(|ready| ready.message).unwrap_or_default())),
            },
            kubelet_version: status.node_info.map(|info| shortened(info.kubelet_version)),
            has_volumes: status.volumes_attached.is_some_and(|volumes| !volumes.is_empty()),
        }))
    }
}

/// Truncates text from a kubelet, which would otherwise decide how much the management cluster
/// stores.
pub(crate) fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(256));
    text.shrink_to_fit();
    text
}

impl PendingRequest {
    fn of(csr: CertificateSigningRequest) -> Option<Arc<Self>> {
        if csr
            .status
            .and_then(|status| status.conditions)
            .is_some_and(|decided| !decided.is_empty())
        {
            return None;
        }
        let request = SigningRequest::parse(&csr.spec.request.0).ok()?;
        Some(Arc::new(Self {
            name: csr.metadata.name?,
            resource_version: csr.metadata.resource_version,
            node: request.common_name()?.strip_prefix(NODE_USER)?.into(),
            requester: csr.spec.username?,
            signer: csr.spec.signer_name,
            usages: csr.spec.usages?,
            request,
            // Four bytes of PEM can hold a name, which takes 96 in a list.
            request_size: csr.spec.request.0.len() * 24,
        }))
    }
}
