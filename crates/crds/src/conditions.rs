//! Conditions: their shape, and the types and reasons that other programs read.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = crate::schema::preserve_unknown_fields)]
pub struct Condition {
    /// The condition's name, such as `Available`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, as one word for programs.
    #[serde(default)]
    pub reason: String,
    /// Why, and what to do about it, for people.
    #[serde(default)]
    pub message: String,
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
    /// When `status` last changed.
    pub last_transition_time: Option<Time>,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    /// It holds.
    True,
    /// It does not hold.
    False,
    /// The controller cannot tell.
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// Whether the condition of the type `kind` is present and true.
pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    conditions
        .iter()
        .any(|condition| condition.kind == kind && condition.status == ConditionStatus::True)
}

/// False while the object is paused.
pub const RECONCILIATION_ACTIVE: &str = "ReconciliationActive";
/// Whether the last reconcile ended without an error.
pub const RECONCILIATION_SUCCEEDED: &str = "ReconciliationSucceeded";
/// Whether `spec.release.image` names a Release that can be used.
pub const VALID_RELEASE_IMAGE: &str = "ValidReleaseImage";
/// False if the spec sets fields that Hangar ignores, which the message lists.
pub const ALL_FIELDS_HONORED: &str = "AllFieldsHonored";
/// True while what runs is left as it is, though this version of Hangar would make it differently.
pub const UPDATE_PENDING: &str = "UpdatePending";

/// A HostedCluster's conditions.
pub mod cluster {
    /// Whether the cluster can be used.
    pub const AVAILABLE: &str = "Available";
    /// True while something is starting, rolling out or awaited.
    pub const PROGRESSING: &str = "Progressing";
    /// Argo CD reads this before `Available`, so it is never true for a cluster that only waits.
    pub const DEGRADED: &str = "Degraded";
    /// Whether the spec can be used. If not, the message lists each problem with its path.
    pub const VALID_CONFIGURATION: &str = "ValidConfiguration";
    /// Whether the control plane's published endpoints have their addresses.
    pub const INFRASTRUCTURE_READY: &str = "InfrastructureReady";
    /// Whether etcd has a quorum.
    pub const ETCD_AVAILABLE: &str = "EtcdAvailable";
    /// True while an etcd member, or its quorum, is being recovered.
    pub const ETCD_RECOVERY_ACTIVE: &str = "EtcdRecoveryActive";
    /// False once etcd's database reaches 80% of its quota.
    pub const ETCD_HAS_SPACE: &str = "EtcdHasSpace";
    /// Whether the cluster is hibernating, as its annotation asks.
    pub const HIBERNATING: &str = "Hibernating";
    /// Reports the size class that sets the control plane's resource requests.
    pub const CLUSTER_SIZE_COMPUTED: &str = "ClusterSizeComputed";
    /// Whether the cluster's API server is serving.
    pub const KUBE_API_SERVER_AVAILABLE: &str = "KubeAPIServerAvailable";
    /// Reports a rotation of CAs and keys. Its reason is the stage, and its message starts with the
    /// request, a colon and a space.
    pub const ROTATION_ACTIVE: &str = "RotationActive";
    /// Whether the tunnel from the API server to the workers works.
    pub const TUNNEL_AVAILABLE: &str = "TunnelAvailable";
    /// Whether a highly available control plane is on three hosts in three zones.
    pub const CONTROL_PLANE_SPREAD: &str = "ControlPlaneSpread";
    /// Whether Hangar's add-ons are in the cluster as they should be.
    pub const ADD_ONS_APPLIED: &str = "AddOnsApplied";
    /// Whether `spec.customManifests` are in the cluster as they should be.
    pub const CUSTOM_MANIFESTS_APPLIED: &str = "CustomManifestsApplied";
    /// True while Hangar's own pod network is in use, which does not enforce NetworkPolicy.
    pub const DEFAULT_POD_NETWORK: &str = "DefaultPodNetwork";
    /// Whether the names that `spec.dns` gives the cluster are published.
    pub const NAMES_PUBLISHED: &str = "NamesPublished";
    /// Reports the clean-up of the workloads' load balancers and volumes, during deletion.
    pub const CLOUD_RESOURCES_DESTROYED: &str = "CloudResourcesDestroyed";
    /// Whether the cluster's LoadBalancer Services have their load balancers.
    pub const LOAD_BALANCERS_READY: &str = "LoadBalancersReady";
    /// Whether the settings that `spec.storageDriver` asks for are in the cluster.
    pub const STORAGE_DRIVER_CONFIGURED: &str = "StorageDriverConfigured";
    /// False after the autoscaler has timed out, and otherwise absent.
    pub const AUTOSCALER_ACTIVE: &str = "AutoscalerActive";
    /// True while the cluster's objects exceed its memory budget, and otherwise absent.
    pub const MEMORY_BUDGET_EXCEEDED: &str = "MemoryBudgetExceeded";
    /// The conditions of a cluster that nodepool-controller writes.
    pub const WRITTEN_BY_NODEPOOL_CONTROLLER: [&str; 4] = [
        LOAD_BALANCERS_READY,
        STORAGE_DRIVER_CONFIGURED,
        AUTOSCALER_ACTIVE,
        MEMORY_BUDGET_EXCEEDED,
    ];
}

/// A NodePool's conditions. Argo CD reads any false `Valid…` as failure, so while a pool only
/// waits they are unknown.
pub mod pool {
    /// Whether the pool has the workers that it asks for.
    pub const READY: &str = "Ready";
    /// Whether each of the pool's Machines is ready.
    pub const ALL_MACHINES_READY: &str = "AllMachinesReady";
    /// Whether each of the pool's Nodes is healthy.
    pub const ALL_NODES_HEALTHY: &str = "AllNodesHealthy";
    /// True while the pool rolls out another Kubernetes version.
    pub const UPDATING_VERSION: &str = "UpdatingVersion";
    /// True while the pool rolls out other settings.
    pub const UPDATING_CONFIG: &str = "UpdatingConfig";
    /// Whether the pool's size follows demand, under `spec.autoScaling`.
    pub const AUTOSCALING_ENABLED: &str = "AutoscalingEnabled";
    /// Whether unhealthy workers are replaced, under `spec.management.autoRepair`.
    pub const AUTOREPAIR_ENABLED: &str = "AutorepairEnabled";
    /// Whether the pool's version is the control plane's, or older by no more than is allowed.
    pub const SUPPORTED_VERSION_SKEW: &str = "SupportedVersionSkew";
    /// Whether the ConfigMaps in `spec.config` can be used.
    pub const VALID_MACHINE_CONFIG: &str = "ValidMachineConfig";
    /// Whether the pool has a node image that its platform can boot.
    pub const VALID_PLATFORM_IMAGE: &str = "ValidPlatformImage";
    /// Whether the platform accepts the pool's settings.
    pub const VALID_PLATFORM_CONFIG: &str = "ValidPlatformConfig";
}

/// Reasons that more than one controller gives.
pub mod reason {
    /// ACM imports a cluster only when `Available` has this reason.
    pub const AS_EXPECTED: &str = "AsExpected";
    /// The state could not be observed.
    pub const STATUS_UNKNOWN: &str = "StatusUnknown";
    /// Something that is needed is not available yet.
    pub const WAITING_FOR_AVAILABLE: &str = "WaitingForAvailable";
    /// A Secret that the spec names does not exist.
    pub const SECRET_NOT_FOUND: &str = "SecretNotFound";
    /// The spec is refused, and the message says why.
    pub const INVALID_CONFIGURATION: &str = "InvalidConfiguration";
    /// The release or the node image cannot be used.
    pub const INVALID_IMAGE: &str = "InvalidImage";
    /// `spec.pausedUntil` is in force.
    pub const RECONCILIATION_PAUSED: &str = "ReconciliationPaused";
    /// The reconcile ended with an error, and will be retried.
    pub const RECONCILE_ERROR: &str = "ReconcileError";
    /// The object is being deleted.
    pub const DELETING: &str = "Deleting";
    /// The clean-up of cloud resources was ended before it had finished.
    pub const GAVE_UP: &str = "GaveUp";
}
