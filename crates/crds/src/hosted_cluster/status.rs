use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HostedCluster, LoadBalancerStatus, NetworkType};
use crate::{
    common::LocalRef,
    conditions::Condition,
    release::Version,
    schema::{keyed_by, preserve_unknown_fields},
};

// Manifests exported from HyperShift carry its status, so these types admit unknown fields.

/// What Hangar last saw. It is only a report, and is rebuilt if lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = preserve_unknown_fields)]
pub struct HostedClusterStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
    /// `Available` says whether the cluster can be used, and if not, why.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// The Secret beside this object that holds the admin kubeconfig.
    pub kubeconfig: Option<LocalRef>,
    /// The Secret with the admin kubeconfig for `kubeAPIServerDNSName`.
    pub custom_kubeconfig: Option<LocalRef>,
    /// Where the API is published.
    pub control_plane_endpoint: Option<Endpoint>,
    /// What the site's load balancer must serve, where that is `UserManaged`.
    pub load_balancer: Option<LoadBalancerStatus>,
    /// The cluster's Kubernetes version.
    pub version: Option<VersionStatus>,
    /// The control plane's Kubernetes version.
    pub control_plane_version: Option<VersionStatus>,
    /// What an edit of the spec is checked against.
    pub running: Option<Running>,
}

/// The versions and the network type in effect, against which edits are validated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Running {
    /// The newest API server that has started. No older minor version can follow it.
    #[schemars(with = "Option<String>")]
    pub kubernetes_version: Option<Version>,
    /// The newest etcd that has started, if its image's tag tells.
    #[schemars(with = "Option<String>")]
    pub etcd_version: Option<Version>,
    /// The network type of the last spec that was accepted.
    pub network_type: Option<NetworkType>,
}

/// The host and port at which a service is published.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// A name or an address.
    pub host: String,
    /// The TCP port.
    pub port: i32,
}

impl Endpoint {
    /// `host:port`, with an IPv6 address in brackets.
    pub fn authority(&self) -> String {
        let Self { host, port } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    /// `https://host:port`, with no trailing slash.
    pub fn url(&self) -> String {
        format!("https://{}", self.authority())
    }
}

/// The version that is wanted, and the history of rollouts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = preserve_unknown_fields)]
pub struct VersionStatus {
    /// The version that runs, or is being rolled out.
    pub desired: DesiredVersion,
    /// Versions that were rolled out, newest first.
    #[serde(default)]
    pub history: Vec<VersionEntry>,
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
}

/// The release that runs, or is being rolled out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = preserve_unknown_fields)]
pub struct DesiredVersion {
    /// The release as the spec names it.
    pub image: String,
    /// Its Kubernetes version.
    pub version: String,
}

/// One rollout of a release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = preserve_unknown_fields)]
pub struct VersionEntry {
    /// The release as the spec named it.
    pub image: String,
    /// Its Kubernetes version.
    pub version: String,
    /// `Completed` once every component ran it; until then `Partial`.
    pub state: RolloutState,
    /// When the rollout began.
    pub started_time: Time,
    /// When it completed, or gave way to the next.
    pub completion_time: Option<Time>,
    /// Always false: Hangar checks no release signature.
    #[serde(default)]
    pub verified: bool,
}

/// Whether a rollout reached every component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutState {
    /// Every component ran the release.
    Completed,
    /// The rollout is under way, or another replaced it before it finished.
    Partial,
}

impl HostedCluster {
    /// `status.running`. Until that has been written, it is derived from the history and the spec.
    pub fn running(&self) -> Running {
        self.status.as_ref().and_then(|status| status.running).unwrap_or_else(|| Running {
            kubernetes_version: self.completed_version(),
            etcd_version: None,
            network_type: Some(self.spec.networking.network_type),
        })
    }

    /// The version that the control plane last finished rolling out, if it ever has.
    pub fn completed_version(&self) -> Option<Version> {
        let history = &self.status.as_ref()?.control_plane_version.as_ref()?.history;
        history.iter().find(|entry| entry.state == RolloutState::Completed)?.version.parse().ok()
    }
}
