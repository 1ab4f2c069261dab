//! NodePool: a set of identical workers.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    common::{Arch, LocalRef, PausedUntil, ReleaseRef},
    conditions::Condition,
    platform::PoolPlatform,
    schema::{
        DURATION, OBJECT_NAME, immutable, int_or_percent, keyed_by, preserve_unknown_fields, rule,
    },
};

/// The workers that the user asks for. Hangar never writes here.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hypershift.openshift.io",
    version = "v1beta1",
    kind = "NodePool",
    namespaced,
    status = "NodePoolStatus",
    shortname = "np",
    shortname = "nps",
    doc = "A set of identical workers for the HostedCluster of the same namespace that it names.",
    derive = "PartialEq",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Desired Nodes", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Current Nodes", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(
        name = "Autoscaling",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="AutoscalingEnabled")].status"#
    ),
    printcolumn(
        name = "Autorepair",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="AutorepairEnabled")].status"#
    ),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(
        name = "UpdatingVersion",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="UpdatingVersion")].status"#
    ),
    printcolumn(
        name = "UpdatingConfig",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="UpdatingConfig")].status"#
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule(
        "!has(self.replicas) || !has(self.autoScaling)",
        "set replicas or autoScaling, not both: to autoscale, kubectl patch nodepool NAME --type=merge \
         -p '{\"spec\": {\"replicas\": null, \"autoScaling\": {\"min\": 1, \"max\": 3}}}'; for a fixed size, \
         -p '{\"spec\": {\"replicas\": 3, \"autoScaling\": null}}'",
    ),
    transform = rule(
        "self.arch == 'amd64' || self.platform.?aws.?imageType.orValue('Linux') != 'Windows'",
        "platform.aws.imageType: Windows needs arch: amd64",
    ),
)]
pub struct NodePoolSpec {
    /// The name of the HostedCluster that the workers join.
    #[schemars(length(min = 1, max = 253), pattern(OBJECT_NAME), transform = immutable)]
    pub cluster_name: String,
    /// The workers' Kubernetes version: the cluster's, or up to three minors older.
    pub release: ReleaseRef,
    /// The machines to make.
    pub platform: PoolPlatform,
    /// The workers' processor architecture.
    #[serde(default)]
    #[schemars(transform = immutable)]
    pub arch: Arch,
    /// How many workers. Without this or `autoScaling`, none.
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// Bounds within which the pool follows demand.
    pub auto_scaling: Option<AutoScaling>,
    /// How workers are upgraded and repaired.
    pub management: Management,
    /// Labels kept on the pool's Nodes.
    #[serde(default)]
    pub node_labels: BTreeMap<String, String>,
    /// Taints kept on the pool's Nodes.
    #[serde(default)]
    #[schemars(length(max = 50))]
    pub taints: Vec<Taint>,
    /// How long a drain may take before the worker is removed all the same, such as `10m`.
    /// Without one, or with `0s`, it waits for ever.
    #[schemars(length(max = 64), pattern(DURATION))]
    pub node_drain_timeout: Option<String>,
    /// How long volumes may take to detach after a drain. Without one, or with `0s`, for ever.
    #[schemars(length(max = 64), pattern(DURATION))]
    pub node_volume_detach_timeout: Option<String>,
    /// Suspends changes to the pool: `"true"`, or until an RFC 3339 time. Deletion proceeds.
    pub paused_until: Option<PausedUntil>,
    /// ConfigMaps that hold MachineConfigs, KubeletConfigs or cloud-config.
    #[serde(default)]
    #[schemars(length(max = 10))]
    pub config: Vec<LocalRef>,
    /// Time servers for the machines, by name or address.
    #[serde(default, rename = "additionalNTPSources")]
    #[schemars(
        length(max = 16),
        inner(length(max = 253), pattern(r"^[a-zA-Z0-9][-a-zA-Z0-9.:]*$"))
    )]
    pub additional_ntp_sources: Vec<String>,
    /// ConfigMaps for OpenShift's node tuning operator. Stored, not acted on.
    #[serde(default)]
    #[schemars(length(max = 10))]
    pub tuning_config: Vec<LocalRef>,
}

/// The bounds of an autoscaled pool's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule("self.max >= self.min", "max must be at least min"))]
pub struct AutoScaling {
    /// The fewest workers.
    #[schemars(range(min = 0))]
    pub min: i32,
    /// The most workers.
    #[schemars(range(min = 1))]
    pub max: i32,
}

/// How a pool's workers are upgraded and repaired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(
    "!has(self.inPlace) || self.upgradeType == 'InPlace'",
    "inPlace needs upgradeType: InPlace",
))]
pub struct Management {
    /// Whether an upgrade makes new machines or changes those that exist.
    #[schemars(transform = immutable)]
    pub upgrade_type: UpgradeType,
    /// For `Replace`.
    #[serde(default = "Replace::rolling")]
    pub replace: Replace,
    /// For `InPlace`.
    pub in_place: Option<InPlace>,
    /// Whether unhealthy workers are replaced.
    #[serde(default)]
    pub auto_repair: bool,
}

/// How a change to a pool reaches its workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UpgradeType {
    /// New machines take the place of the outdated ones.
    Replace,
    /// Each machine is changed where it runs.
    InPlace,
}

/// Settings for upgrades that replace machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(
    "!has(self.rollingUpdate) || !has(self.strategy) || self.strategy == 'RollingUpdate'",
    "rollingUpdate needs strategy: RollingUpdate",
))]
pub struct Replace {
    /// `RollingUpdate` replaces outdated machines. `OnDelete` waits for you to delete them.
    pub strategy: Option<ReplaceStrategy>,
    /// The limits of `RollingUpdate`.
    pub rolling_update: Option<RollingUpdate>,
}

impl Replace {
    fn rolling() -> Self {
        let limits = RollingUpdate {
            max_surge: Some(IntOrString::Int(1)),
            max_unavailable: Some(IntOrString::Int(0)),
        };
        Self { strategy: Some(ReplaceStrategy::RollingUpdate), rolling_update: Some(limits) }
    }
}

/// When outdated machines are replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum ReplaceStrategy {
    /// At once, within `maxSurge` and `maxUnavailable`.
    RollingUpdate,
    /// Only when the user deletes them.
    OnDelete,
}

/// The limits of a rolling update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    /// How many machines beyond the pool's size may exist: a number or a percentage.
    #[schemars(transform = int_or_percent)]
    pub max_surge: Option<IntOrString>,
    /// How many workers may be missing: a number or a percentage.
    #[schemars(transform = int_or_percent)]
    pub max_unavailable: Option<IntOrString>,
}

/// Settings for upgrades that change the existing machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InPlace {
    /// How many workers may be upgraded at once: a number or a percentage.
    #[schemars(transform = int_or_percent)]
    pub max_unavailable: Option<IntOrString>,
}

/// A taint that is kept on each of a pool's Nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// A name with an optional DNS prefix, as for a label.
    #[schemars(
        length(min = 1, max = 253),
        pattern(
            r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
        )
    )]
    pub key: String,
    /// A value, as for a label.
    #[schemars(pattern(r"^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"))]
    #[schemars(length(max = 253))]
    pub value: Option<String>,
    /// What happens to pods that do not tolerate it.
    pub effect: TaintEffect,
}

/// What a taint does to pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    /// New pods are not scheduled on the Node.
    NoSchedule,
    /// New pods are scheduled elsewhere if they can be.
    PreferNoSchedule,
    /// New pods are not scheduled on the Node, and running ones are evicted.
    NoExecute,
}

impl From<&Taint> for core::Taint {
    fn from(Taint { key, value, effect }: &Taint) -> Self {
        let value = value.clone().filter(|value| !value.is_empty());
        Self { key: key.clone(), value, effect: format!("{effect:?}"), time_added: None }
    }
}

/// What Hangar last saw and accepted. It is rebuilt if lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = preserve_unknown_fields)]
pub struct NodePoolStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
    /// How many of the pool's Nodes are Ready.
    pub replicas: i32,
    /// How many workers the pool should have now: `replicas`, or the autoscaler's choice.
    pub target_replicas: Option<i32>,
    /// The size that the autoscaler changes, and that the pool returns to after a hibernation.
    pub size: Option<i32>,
    /// The failure domains in which pending pods need the pool's next machines.
    pub pending_failure_domains: Vec<String>,
    /// How many of its machines are made from its current settings.
    pub updated_replicas: i32,
    /// How many are made from earlier ones.
    pub old_replicas: i32,
    /// The version of the pool's oldest kubelet.
    pub version: Option<String>,
    /// The last spec and annotations that Hangar accepted, as JSON. They stay in force while an edit
    /// is refused, or waits.
    pub accepted: Option<String>,
    /// `Ready` says whether the pool has the workers asked for, and if not, why.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
}
