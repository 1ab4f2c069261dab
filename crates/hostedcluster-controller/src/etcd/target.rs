//! An etcd cluster as Kubernetes sees it: its pods, its PVCs and the credentials to reach it.

use std::net::IpAddr;

use hangar_blueprint::{
    component::{Component::Etcd, EtcdMember},
    control_plane::recovery,
    inputs::OperationAnnotations,
    maintenance::{Membership, Recovery},
    record::Record,
};
use hangar_crds::{HostedCluster, names::ClusterId};
use hangar_pki::Credential;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::Resource;

use crate::workloads::{Pvc, Workloads};

/// What etcd says as it exits when it has no log and may not join. The last lines of its output
/// are the container's termination message.
const NO_DATA_ERRORS: [&str; 3] = [
    "no match found for existing member",
    "member count is unequal",
    "cannot fetch cluster info from peer urls",
];
/// What it says when its check at start finds that another member holds other data.
const DIVERGED_DATA_ERROR: &str = "found data inconsistency with peers";

/// Everything that a monitor needs to know about one etcd.
#[derive(Clone, PartialEq)]
pub(crate) struct EtcdTarget {
    pub(super) id: ClusterId,
    /// The HostedCluster, for Events.
    pub(super) object: ObjectReference,
    pub(super) ca_bundle: String,
    pub(super) client: Credential,
    pub(super) expected: ExpectedMembers,
}

/// The part of a target that decisions depend on.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ExpectedMembers {
    pub(super) slots: Vec<MemberSlot>,
    /// The recovery under way, and which of the cluster's recoveries it is.
    pub(super) recovery: Option<(u32, Recovery)>,
    /// As last recorded.
    pub(super) membership: Membership,
    pub(super) quota: u64,
    /// Every pod is current and ready.
    pub(super) is_settled: bool,
}

/// One ordinal of the StatefulSet, whether or not etcd lists a member for it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct MemberSlot {
    pub(super) member: EtcdMember,
    /// False while a recovery has yet to reach it.
    pub(super) is_wanted: bool,
    pub(super) pod: Option<MemberPod>,
    pub(super) pvc: Option<Pvc>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct MemberPod {
    pub(super) uid: Option<String>,
    pub(super) address: Option<IpAddr>,
    /// The data directory that it copies a survivor's data into, if it is a recovery's first pod.
    pub(crate) copy: Option<String>,
    /// It could not make that copy.
    pub(super) has_failed_to_copy: bool,
    /// It last exited since its data differs from a peer's, and has not been ready since.
    pub(super) has_diverged: bool,
    /// It was ready, and has since failed its probes or lost its node.
    pub(super) has_turned_unready: bool,
    /// It last exited for want of data, and does not run now.
    pub(crate) is_empty: bool,
    /// It keeps exiting, and the kubelet waits ever longer to start it.
    pub(super) is_backing_off: bool,
}

impl EtcdTarget {
    /// None if the etcd is unmanaged, not yet bootstrapped or hibernated, or if the cluster's
    /// annotations cannot be parsed.
    pub(crate) fn new(
        cluster: &HostedCluster,
        record: &Record,
        workloads: &Workloads,
    ) -> Option<Self> {
        let id = cluster.id();
        let maintenance = &record.maintenance;
        let replicas = Etcd.replicas(cluster);
        if replicas == 0 || !record.etcd_bootstrapped || maintenance.is_asleep {
            return None;
        }
        let slot = |ordinal| {
            let member = EtcdMember::new(&id, ordinal);
            let pod = workloads.pods.iter().find(|(name, _)| *name == member.name);
            let pvc = workloads.pvcs.iter().find(|(name, _)| *name == member.pvc_name());
            MemberSlot {
                is_wanted: maintenance.etcd_members(replicas).contains(&ordinal),
                pod: pod.and_then(|(_, pod)| pod.member.clone()),
                pvc: pvc.map(|(_, pvc)| pvc.clone()),
                member,
            }
        };
        let expected = ExpectedMembers {
            slots: (0..replicas).map(slot).collect(),
            recovery: maintenance.recovery.map(|recovery| (maintenance.recoveries, recovery)),
            membership: maintenance.etcd_membership.clone(),
            quota: OperationAnnotations::of(cluster).ok()?.etcd_quota(),
            is_settled: workloads.rollouts.get(&Etcd).is_some_and(|rollout| rollout.is_complete),
        };
        Some(Self {
            id,
            object: ObjectReference { resource_version: None, ..cluster.object_ref(&()) },
            ca_bundle: record.trusted(|all| &all.etcd),
            client: record.leaves.etcd_client.clone(),
            expected,
        })
    }
}

impl MemberPod {
    pub(crate) fn of(pod: &Pod) -> Self {
        let status = pod.status.as_ref();
        let mut copying = status.iter().flat_map(|s| s.init_container_statuses.iter().flatten());
        let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
        let mut found = Self {
            uid: pod.metadata.uid.clone(),
            address: status.and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            copy: recovery::directory_of(pod),
            has_failed_to_copy: copying.any(|copy| copy.restart_count > 0 && !copy.ready),
            ..Self::default()
        };
        if let Some(container) = status.and_then(|s| s.container_statuses.as_ref()?.first()) {
            let mut states = container.state.iter().chain(&container.last_state);
            let exit = states.find_map(|state| state.terminated.as_ref());
            let exit_message = exit.and_then(|exit| exit.message.as_deref()).unwrap_or_default();
            let has_started = container.started == Some(true);
            let exited_with = |words: &str| !has_started && exit_message.contains(words);
            let is_down = container.state.as_ref().is_some_and(|state| state.running.is_none());
            // A new member exits until it is added, and may then be too busy to answer.
            found.is_empty = is_down && NO_DATA_ERRORS.into_iter().any(exited_with);
            found.has_diverged = exited_with(DIVERGED_DATA_ERROR);
            found.has_turned_unready =
                has_started && conditions.any(|c| c.type_ == "Ready" && c.status == "False");
            found.is_backing_off = is_down && container.restart_count >= 2;
        }
        found
    }
}
