//! What is kept of a hosted cluster's objects.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{self as core, Container, NodeSelector, PodSpec, Taint, Volume},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::{
    Resources,
    rules::{Labels, Rules},
};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const EVICTABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// The objects of a hosted cluster that autoscaling depends on, at one time.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// Every Node, whether or not a pool made it.
    pub nodes: Vec<Arc<Node>>,
    /// The pods that take room on a node, or wait for one.
    pub pods: Vec<Arc<Pod>>,
    /// What each DaemonSet would put on a new node.
    pub daemons: Vec<Arc<Pod>>,
    /// The PodDisruptionBudgets that allow no eviction now.
    pub budgets: Vec<Arc<DisruptionBudget>>,
    /// The nodes that can reach each bound PVC's volume, by the PVC's namespace and name.
    pub volumes: HashMap<(String, String), Arc<NodeSelector>>,
}

/// What scheduling depends on in a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Empty in a pool's template.
    pub name: String,
    /// All of its labels, for selectors and topology keys.
    pub labels: Labels,
    /// All of its taints, whatever their effect.
    pub taints: Vec<Taint>,
    /// What it offers to pods, before any is placed.
    pub allocatable: Resources,
    /// Whether it is Ready and has lost its startup taints.
    pub is_ready: bool,
    /// Its `spec.unschedulable`.
    pub is_cordoned: bool,
    /// Whether it has cluster-autoscaler's annotation `scale-down-disabled`.
    pub is_scale_down_disabled: bool,
}

/// What scheduling and eviction depend on in a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub(super) namespace: String,
    pub(super) labels: Labels,
    /// None if the scheduler has found no node for it.
    pub(super) node: Option<String>,
    pub(super) priority: i32,
    pub(super) requests: Resources,
    pub(super) rules: Rules,
    pub(super) claims: Vec<String>,
    pub(super) mobility: Mobility,
}

/// What the removal of its node would mean for a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Mobility {
    #[default]
    Movable,
    /// It ends with its node, or is ending already.
    Bound,
    /// Evicting it would lose something.
    Pinned,
}

/// A disruption budget that allows no eviction now.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    namespace: String,
    selector: Selector,
}

crate::heap_size!(DisruptionBudget: namespace, selector);

impl Node {
    /// Summarizes a Node for a cache. None if it has no name.
    pub fn of(node: core::Node) -> Option<Arc<Self>> {
        let is_scale_down_disabled =
            node.annotations().get(SCALE_DOWN_DISABLED).is_some_and(|v| v == "true");
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let taints = spec.taints.unwrap_or_default();
        let is_ready =
            status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
        Some(Arc::new(Self {
            name: node.metadata.name?,
            labels: node.metadata.labels.unwrap_or_default(),
            allocatable: Resources::of(status.allocatable.as_ref()),
            is_ready: is_ready && !taints.iter().any(is_for_startup),
            is_cordoned: spec.unschedulable == Some(true),
            taints,
            is_scale_down_disabled,
        }))
    }
}

impl Pod {
    /// None for a pod that holds no room and that no new node would help.
    pub fn of(pod: core::Pod) -> Option<Arc<Self>> {
        let spec = pod.spec.as_ref()?;
        let status = pod.status.as_ref()?;
        let mobility = mobility(&pod, spec);
        let wants_a_node = status.conditions.iter().flatten().any(|condition| {
            let message = condition.message.as_deref().unwrap_or_default();
            (&*condition.type_, condition.reason.as_deref())
                == ("PodScheduled", Some("Unschedulable"))
                && !message.to_ascii_lowercase().contains("persistentvolumeclaim")
        });
        // One that has preempted others is as good as placed.
        let node = spec.node_name.clone().or(status.nominated_node_name.clone());
        let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        if has_ended || node.is_none() && (!wants_a_node || mobility == Mobility::Bound) {
            return None;
        }
        let claim = |volume: &Volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(claim), _) => Some(claim.claim_name.clone()),
            (_, ephemeral) => {
                ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name))
            }
        };
        let claims = spec.volumes.iter().flatten().filter_map(claim).collect();
        Some(Arc::new(Self {
            node,
            mobility,
            claims,
            ..Self::new(spec, pod.namespace()?, pod.labels())
        }))
    }

    /// The pod that a DaemonSet would put on a new node.
    pub fn of_daemon_set(set: DaemonSet) -> Option<Arc<Self>> {
        let namespace = set.namespace()?;
        let template = set.spec?.template;
        let labels = template.metadata.and_then(|metadata| metadata.labels).unwrap_or_default();
        let pod = Self::new(&template.spec?, namespace, &labels);
        Some(Arc::new(Self { mobility: Mobility::Bound, ..pod }))
    }

    /// The node that it takes room on, and how much.
    pub fn placement(&self) -> Option<(&str, &Resources)> {
        Some((self.node.as_deref()?, &self.requests))
    }

    fn new(spec: &PodSpec, namespace: String, labels: &Labels) -> Self {
        Self {
            rules: Rules::of(spec, &namespace, labels),
            requests: requests(spec),
            priority: spec.priority.unwrap_or(0),
            labels: labels.clone(),
            namespace,
            ..Self::default()
        }
    }
}

/// Such a taint outlasts the Ready condition by a little, while a node's plugins start.
fn is_for_startup(taint: &Taint) -> bool {
    ["not-ready", "network-unavailable", "uninitialized"].iter().any(|end| taint.key.ends_with(end))
        || taint.key.starts_with("startup-taint.cluster-autoscaler.kubernetes.io/")
}

/// As the scheduler adds them up: sidecars run beside everything that starts after them.
fn requests(spec: &PodSpec) -> Resources {
    let asked =
        |c: &Container| Resources::of(c.resources.as_ref().and_then(|r| r.requests.as_ref()));
    let mut running = Resources::default();
    let mut peak = Resources::default();
    for init in spec.init_containers.iter().flatten() {
        let mut together = asked(init);
        together.add(&running);
        peak.raise_to(&together);
        if init.restart_policy.as_deref() == Some("Always") {
            running = together;
        }
    }
    spec.containers.iter().for_each(|container| running.add(&asked(container)));
    running.raise_to(&peak);
    running.raise_to(&Resources::of(spec.resources.as_ref().and_then(|r| r.requests.as_ref())));
    running.add(&Resources::of(spec.overhead.as_ref()));
    Resources { pods: 1000, ..running }
}

fn mobility(pod: &core::Pod, spec: &PodSpec) -> Mobility {
    let annotation = |key| pod.annotations().get(key).map(String::as_str);
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let evictable: Vec<_> = annotation(EVICTABLE_VOLUMES).unwrap_or("").split(',').collect();
    let has_local_data = spec.volumes.iter().flatten().any(|volume| {
        let is_on_disk = volume.empty_dir.iter().any(|dir| dir.medium.as_deref() != Some("Memory"));
        (is_on_disk || volume.host_path.is_some()) && !evictable.contains(&&*volume.name)
    });
    match (annotation(SAFE_TO_EVICT), controller.map(|owner| &*owner.kind)) {
        _ if pod.metadata.deletion_timestamp.is_some() => Mobility::Bound,
        // A static pod's mirror is controlled by its Node.
        (_, Some("DaemonSet" | "Node")) => Mobility::Bound,
        (Some("true"), _) => Mobility::Movable,
        (Some("false"), _) | (_, None) => Mobility::Pinned,
        _ if has_local_data => Mobility::Pinned,
        _ => Mobility::Movable,
    }
}

impl DisruptionBudget {
    /// None if it allows an eviction now, or has no valid selector.
    pub fn of(budget: PodDisruptionBudget) -> Option<Arc<Self>> {
        let allowed = budget.status.as_ref().map(|status| status.disruptions_allowed);
        let namespace = budget.namespace()?;
        let selector = budget.spec?.selector?.try_into().ok()?;
        (allowed.unwrap_or(0) < 1).then(|| Arc::new(Self { namespace, selector }))
    }

    pub(super) fn protects(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.selector.matches(&pod.labels)
    }
}
