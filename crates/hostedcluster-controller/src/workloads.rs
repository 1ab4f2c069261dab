//! What the controller keeps of a control plane's workloads, pods and volumes.

use std::collections::BTreeMap;

use hangar_blueprint::{
    DIGEST,
    component::Component,
    control_plane::{LOADED_KEYS, VERSION},
};
use hangar_crds::{names::label, release::Version};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ContainerStatus, PersistentVolumeClaim, Pod},
};
use kube::ResourceExt;

use crate::etcd::{MemberPod, Report};

/// A control plane as the management cluster reports it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workloads {
    pub(crate) rollouts: BTreeMap<Component, Rollout>,
    pub(crate) pods: Vec<(String, PodState)>,
    pub(crate) pvcs: Vec<(String, Pvc)>,
    /// The zone of each node that runs one of the pods.
    pub(crate) zones: BTreeMap<String, String>,
    /// The etcd monitor's last report. None before its first, or while it is stopped.
    pub(crate) etcd: Option<Report>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rollout {
    /// Of the manifest that it was last applied from.
    pub(crate) digest: String,
    pub(crate) ready: i32,
    /// Every replica is current and ready, and no old one is left.
    pub(crate) is_complete: bool,
    /// It is to have no replicas.
    pub(crate) is_stopped: bool,
    /// Why pods cannot be made: a quota, say.
    pub(crate) failure: Option<String>,
    /// The revision that a StatefulSet's pods should have.
    pub(crate) revision: Option<String>,
    pub(crate) loaded_keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodState {
    pub(crate) component: Component,
    pub(crate) uid: Option<String>,
    pub(crate) revision: Option<String>,
    pub(crate) node: Option<String>,
    pub(crate) version: Option<Version>,
    pub(crate) image: Option<String>,
    pub(crate) phase: Phase,
    pub(crate) is_ready: bool,
    /// For a pod of etcd.
    pub(crate) member: Option<MemberPod>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Phase {
    /// With the scheduler's reason.
    Unschedulable(String),
    Starting,
    /// With the image.
    CannotPull(String),
    /// With the kubelet's reason.
    Failing(String),
    Running,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pvc {
    pub(crate) uid: Option<String>,
    pub(crate) is_bound: bool,
    /// Its volume no longer exists.
    pub(crate) is_lost: bool,
    pub(crate) storage_class: Option<String>,
}

impl Pvc {
    pub(crate) fn of(pvc: PersistentVolumeClaim) -> Option<Self> {
        let spec = pvc.spec?;
        Some(Self {
            uid: pvc.metadata.uid,
            is_bound: spec.volume_name.is_some(),
            is_lost: pvc.status.and_then(|status| status.phase).as_deref() == Some("Lost"),
            storage_class: spec.storage_class_name,
        })
    }
}

impl Workloads {
    pub(crate) fn ready(&self, component: Component) -> i32 {
        self.rollouts.get(&component).map_or(0, |rollout| rollout.ready)
    }

    pub(crate) fn pods_of(
        &self,
        component: Component,
    ) -> impl Iterator<Item = &(String, PodState)> {
        self.pods.iter().filter(move |(_, pod)| pod.component == component)
    }

    /// Whether `component` runs the manifest with this digest, and nothing else.
    pub(crate) fn runs(&self, component: Component, digest: &str) -> bool {
        self.rollouts.get(&component).is_some_and(|it| it.is_complete && it.digest == digest)
    }
}

/// How many of its replicas a component needs in order to work.
pub(crate) fn quorum(component: Component, replicas: i32) -> i32 {
    replicas.min(if component == Component::Etcd { replicas / 2 + 1 } else { 1 })
}

impl Rollout {
    pub(crate) fn of_deployment(deployment: Deployment) -> Option<Self> {
        let annotation = |name| deployment.annotations().get(name).cloned();
        let digest = annotation(DIGEST)?;
        let keys = annotation(LOADED_KEYS).unwrap_or_default();
        let wanted = deployment.spec?.replicas;
        let status = deployment.status.unwrap_or_default();
        let mut conditions = status.conditions.into_iter().flatten();
        Some(Self {
            digest,
            ready: status.ready_replicas.unwrap_or(0),
            is_complete: status.observed_generation >= deployment.metadata.generation
                && [status.replicas, status.updated_replicas, status.ready_replicas] == [wanted; 3],
            is_stopped: wanted == Some(0),
            failure: conditions.find(|c| c.type_ == "ReplicaFailure").and_then(|c| c.message),
            revision: None,
            loaded_keys: keys.split_terminator(',').map(String::from).collect(),
        })
    }

    pub(crate) fn of_stateful_set(set: StatefulSet) -> Option<Self> {
        let digest = set.annotations().get(DIGEST)?.clone();
        let wanted = set.spec?.replicas;
        let status = set.status.unwrap_or_default();
        let is_observed = status.observed_generation >= set.metadata.generation;
        Some(Self {
            digest,
            ready: status.ready_replicas.unwrap_or(0),
            is_complete: is_observed
                && [status.updated_replicas, status.ready_replicas] == [wanted; 2],
            revision: status.update_revision.filter(|_| is_observed),
            ..Self::default()
        })
    }
}

impl PodState {
    pub(crate) fn of(pod: Pod) -> Option<Self> {
        let component = Component::named(pod.labels().get(label::COMPONENT)?)?;
        let revision = pod.labels().get("controller-revision-hash").cloned();
        let version = pod.annotations().get(VERSION).and_then(|version| version.parse().ok());
        let member = (component == Component::Etcd).then(|| MemberPod::of(&pod));
        let status = pod.status.unwrap_or_default();
        let is_ready = status.container_statuses.iter().flatten().any(|container| container.ready);
        let mut conditions = status.conditions.into_iter().flatten();
        let refusal = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False");
        let phase = match (refusal, status.container_statuses.into_iter().flatten().next()) {
            (Some(refusal), _) => Phase::Unschedulable(refusal.message.unwrap_or_default()),
            (None, Some(container)) => Phase::of(container),
            (None, None) => Phase::Starting,
        };
        let is_leaving = pod.metadata.deletion_timestamp.is_some();
        let spec = pod.spec?;
        let node = spec.node_name;
        let image = spec.containers.into_iter().next()?.image;
        (!is_leaving).then_some(Self {
            component,
            uid: pod.metadata.uid,
            revision,
            node,
            version,
            image,
            phase,
            is_ready,
            member,
        })
    }
}

impl Phase {
    fn of(container: ContainerStatus) -> Self {
        let state = container.state.unwrap_or_default();
        let reason = state.waiting.and_then(|waiting| waiting.reason);
        match reason.as_deref() {
            _ if state.running.is_some() => Self::Running,
            _ if state.terminated.is_some() => Self::Failing("CrashLoopBackOff".into()),
            None | Some("ContainerCreating" | "PodInitializing") => Self::Starting,
            Some(reason) if reason.contains("Image") => Self::CannotPull(container.image),
            Some(reason) => Self::Failing(reason.into()),
        }
    }
}
