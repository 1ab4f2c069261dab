//! Conditions: their shape, and the types and reasons that other programs read.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = crate::schema::open)]
pub struct Condition {
    /// The aspect.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// Whether `conditions` says that `kind` holds.
pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    conditions
        .iter()
        .any(|condition| condition.kind == kind && condition.status == ConditionStatus::True)
}

pub const RECONCILIATION_ACTIVE: &str = "ReconciliationActive";
pub const RECONCILIATION_SUCCEEDED: &str = "ReconciliationSucceeded";
pub const VALID_RELEASE_IMAGE: &str = "ValidReleaseImage";
pub const ALL_FIELDS_HONORED: &str = "AllFieldsHonored";
/// What runs is left as it is, though this version of Hangar would make it differently.
pub const UPDATE_PENDING: &str = "UpdatePending";

/// A HostedCluster's conditions.
pub mod cluster {
    pub const AVAILABLE: &str = "Available";
    pub const PROGRESSING: &str = "Progressing";
    /// Argo CD reads this before `Available`, so it is never true for a cluster that only waits.
    pub const DEGRADED: &str = "Degraded";
    pub const VALID_CONFIGURATION: &str = "ValidConfiguration";
    pub const INFRASTRUCTURE_READY: &str = "InfrastructureReady";
    pub const ETCD_AVAILABLE: &str = "EtcdAvailable";
    pub const ETCD_RECOVERY_ACTIVE: &str = "EtcdRecoveryActive";
    pub const ETCD_HAS_SPACE: &str = "EtcdHasSpace";
    pub const HIBERNATING: &str = "Hibernating";
    pub const CLUSTER_SIZE_COMPUTED: &str = "ClusterSizeComputed";
    pub const KUBE_API_SERVER_AVAILABLE: &str = "KubeAPIServerAvailable";
    /// Its reason is the stage. Its message starts with the request, a colon and a space.
    pub const ROTATION_ACTIVE: &str = "RotationActive";
    pub const TUNNEL_AVAILABLE: &str = "TunnelAvailable";
    pub const CONTROL_PLANE_SPREAD: &str = "ControlPlaneSpread";
    pub const ADD_ONS_APPLIED: &str = "AddOnsApplied";
    pub const CUSTOM_MANIFESTS_APPLIED: &str = "CustomManifestsApplied";
    pub const DEFAULT_POD_NETWORK: &str = "DefaultPodNetwork";
    pub const NAMES_PUBLISHED: &str = "NamesPublished";
    pub const CLOUD_RESOURCES_DESTROYED: &str = "CloudResourcesDestroyed";
    pub const LOAD_BALANCERS_READY: &str = "LoadBalancersReady";
    pub const STORAGE_DRIVER_CONFIGURED: &str = "StorageDriverConfigured";
    /// It is there only while it is false.
    pub const AUTOSCALER_ACTIVE: &str = "AutoscalerActive";
    /// It is there only while it is true.
    pub const MEMORY_BUDGET_EXCEEDED: &str = "MemoryBudgetExceeded";
    /// Those that nodepool-controller writes.
    pub const OF_THE_CLOUD: [&str; 4] = [
        LOAD_BALANCERS_READY,
        STORAGE_DRIVER_CONFIGURED,
        AUTOSCALER_ACTIVE,
        MEMORY_BUDGET_EXCEEDED,
    ];
}

/// A NodePool's conditions. Argo CD reads any false `Valid…` as failure, so while a pool only
/// waits they are unknown.
pub mod pool {
    pub const READY: &str = "Ready";
    pub const ALL_MACHINES_READY: &str = "AllMachinesReady";
    pub const ALL_NODES_HEALTHY: &str = "AllNodesHealthy";
    pub const UPDATING_VERSION: &str = "UpdatingVersion";
    pub const UPDATING_CONFIG: &str = "UpdatingConfig";
    pub const AUTOSCALING_ENABLED: &str = "AutoscalingEnabled";
    pub const AUTOREPAIR_ENABLED: &str = "AutorepairEnabled";
    pub const SUPPORTED_VERSION_SKEW: &str = "SupportedVersionSkew";
    pub const VALID_MACHINE_CONFIG: &str = "ValidMachineConfig";
    pub const VALID_PLATFORM_IMAGE: &str = "ValidPlatformImage";
    pub const VALID_PLATFORM_CONFIG: &str = "ValidPlatformConfig";
}

/// Reasons that more than one controller gives.
pub mod reason {
    /// ACM imports a cluster only when `Available` has this reason.
    pub const AS_EXPECTED: &str = "AsExpected";
    pub const STATUS_UNKNOWN: &str = "StatusUnknown";
    pub const WAITING_FOR_AVAILABLE: &str = "WaitingForAvailable";
    pub const SECRET_NOT_FOUND: &str = "SecretNotFound";
    pub const INVALID_CONFIGURATION: &str = "InvalidConfiguration";
    pub const INVALID_IMAGE: &str = "InvalidImage";
    pub const RECONCILIATION_PAUSED: &str = "ReconciliationPaused";
    pub const RECONCILE_ERROR: &str = "ReconcileError";
    pub const DELETING: &str = "Deleting";
    pub const GAVE_UP: &str = "GaveUp";
}
