//! Machine: one worker of a pool.

use std::{collections::BTreeMap, fmt, net::IpAddr, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    common::Arch,
    names::ClusterId,
    node_pool::Taint,
    platform::PoolPlatform,
    release::{KubeletDownload, UserDataFormat, Version},
    schema::{immutable, not_removable, rule},
};

/// What the name of a machine's Secret starts with.
pub const USER_DATA_PREFIX: &str = "user-data-";

/// The machine's settings, and a record of the steps that must never be repeated.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hangar.dev",
    version = "v1alpha1",
    kind = "Machine",
    namespaced,
    status = "MachineStatus",
    doc = "One worker of a NodePool. Its Node has the same name, unless its host names it. \
           Hangar writes it; delete it to have the worker drained and replaced.",
    derive = "PartialEq",
    printcolumn(name = "Pool", type_ = "string", json_path = ".spec.pool"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.template.version"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.addresses[0]"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = not_removable("providerID"))]
pub struct MachineSpec {
    /// The cluster that it joins.
    #[schemars(transform = immutable)]
    pub cluster: ClusterId,
    /// Its NodePool, which is in the cluster's namespace.
    #[schemars(transform = immutable)]
    pub pool: String,
    /// The cluster's random mark, which every cloud resource carries.
    #[schemars(transform = immutable)]
    pub mark: String,
    /// A random key, which this machine's cloud resources carry.
    #[schemars(transform = immutable)]
    pub key: String,
    /// What it is made from.
    pub template: Arc<MachineTemplate>,
    /// The taints that its Node registers with.
    #[serde(default)]
    pub taints: Vec<Taint>,
    /// The upgrade in place that is under way.
    pub upgrade: Option<Box<Upgrade>>,
    /// The last upgrade in place, if it failed. It stops the pool's rollout of that revision: remove it to retry.
    pub failed_upgrade: Option<FailedUpgrade>,
    /// Where the platform is asked to put it.
    #[schemars(transform = immutable)]
    pub failure_domain: Option<String>,
    /// Its Node's name, where its host gives one.
    #[schemars(transform = immutable)]
    pub node_name: Option<String>,
    /// What the platform's backend needs to resume a creation, such as a task's id.
    #[serde(rename = "memo")]
    pub provider_state: Option<String>,
    /// The addresses that its kubelet first claimed, where the platform knows none.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub pinned_addresses: Vec<IpAddr>,
    /// The instance, once it exists. No second instance is ever made.
    #[serde(rename = "providerID")]
    #[schemars(transform = immutable)]
    pub provider_id: Option<String>,
    /// Whether its Node has registered. From then on it has no bootstrap token.
    #[serde(default)]
    #[schemars(transform = rule("self || !oldSelf", "a machine registers once"))]
    pub registered: bool,
}

/// The resolved settings that a machine is made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineTemplate {
    /// A digest of what the user asked for when the machine was made.
    pub revision: String,
    /// A digest of each part of that, which tells what has changed since.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub sources: BTreeMap<Source, String>,
    /// The Kubernetes version of the pool's release.
    pub version: Version,
    /// The processor architecture.
    pub arch: Arch,
    /// The node image.
    pub image: String,
    /// The form of user data that the image reads.
    pub user_data: UserDataFormat,
    /// Rises when a release of Hangar sets machines up differently. That alone replaces none.
    #[serde(default)]
    pub setup_version: u16,
    /// The kubelet to install if the image has none of this minor version.
    pub kubelet: Option<KubeletDownload>,
    /// The pool's platform settings.
    #[schemars(transform = crate::schema::without_validation)]
    pub platform: PoolPlatform,
}

/// One of the inputs of a machine's template. A change to any of them makes a new revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// The pool's `spec.release`.
    Release,
    /// The pool's `spec.platform`.
    Platform,
    /// The pool's `spec.config` and NTP sources.
    Config,
    /// The cluster's pull secret, SSH keys, trusted CAs, mirrors and proxy.
    Cluster,
    /// The restart date annotation.
    Restart,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Release => "spec.release",
            Self::Platform => "spec.platform",
            Self::Config => "spec.config or the NTP sources",
            Self::Cluster => "the cluster's pull secret, SSH keys, trust, mirrors or proxy",
            Self::Restart => "the restart date",
        })
    }
}

/// An in-place upgrade that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upgrade {
    /// What the machine is to become.
    pub template: MachineTemplate,
    /// When it began.
    pub since: Time,
}

/// An in-place upgrade that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedUpgrade {
    /// The revision that the machine could not be upgraded to.
    pub revision: String,
    /// The error that the node reported.
    pub message: String,
}

/// What Hangar last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    /// A one-word summary of the machine's state.
    pub phase: MachinePhase,
    /// What it waits for, or what is wrong.
    pub message: Option<String>,
    /// The addresses that the platform reports.
    pub addresses: Vec<String>,
    /// The version that its kubelet reports.
    pub kubelet_version: Option<String>,
    /// Since when its Node has been missing or not Ready, once it has joined.
    pub not_ready_since: Option<Time>,
    /// Whether its platform has confirmed that its instance no longer exists.
    pub instance_gone: bool,
    /// Whether its server's disks are being erased, during which it is never late to join.
    pub erasing: bool,
    /// When that ended. The time that it has to join counts from then.
    pub erased_at: Option<Time>,
    /// When its last pod left, once it is being deleted.
    pub drained_at: Option<Time>,
    /// Its Node as last seen, which a restore creates again if the backup lacks it.
    pub node: Option<KnownNode>,
}

/// What is needed to create a machine's Node again after a restore.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KnownNode {
    /// The Node's UID.
    pub uid: String,
    /// The ranges that its pods' addresses come from.
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
}

/// A one-word summary of a machine's state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MachinePhase {
    /// Its instance is being created.
    #[default]
    Provisioning,
    /// Its instance exists, and its kubelet has not registered a Ready Node yet.
    Joining,
    /// Its Node is Ready.
    Ready,
    /// Its Node has joined, and is now missing or not Ready.
    NotReady,
    /// Its state cannot be observed at present.
    Unknown,
    /// Its instance cannot be created, cannot run, or is gone. `status.message` says why.
    Failed,
    /// It is being upgraded in place.
    Upgrading,
    /// It is being deleted, and its pods are being evicted.
    Draining,
    /// Its instance and its Node are being removed.
    Deleting,
}

impl Machine {
    /// The name of its Node: the one that its host gives, or else the Machine's own.
    pub fn node_name(&self) -> String {
        self.spec.node_name.clone().unwrap_or_else(|| self.name_any())
    }

    /// The Secret, beside the Machine, that holds what it boots from until it has registered.
    pub fn user_data_secret(&self) -> String {
        format!("{USER_DATA_PREFIX}{}", self.name_any())
    }

    /// The phase in its status, or `Provisioning` if it has no status yet.
    pub fn phase(&self) -> MachinePhase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }
}
