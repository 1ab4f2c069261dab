//! What the console asks of the program that serves it.

use async_trait::async_trait;
use hangar_crds::{
    common::Arch, names::ClusterId, node_pool::AutoScaling, platform::PlatformType,
    release::ReleaseSpec,
};
use hangar_validation::form::PartialManifests;
use serde::{Deserialize, Serialize};

/// The operations behind the pages, which hcp implements. Every name that they are given is well
/// formed.
#[async_trait]
pub trait Actions: Send + Sync {
    /// Lists the management cluster's Releases.
    async fn releases(&self) -> Result<Vec<ReleaseSpec>, Failure>;

    /// The manifests for `order`, with what validation says of them. It creates nothing.
    fn render(&self, order: &Order, releases: &[ReleaseSpec]) -> Result<Rendering, Failure>;

    /// Creates what [`Self::render`] shows.
    async fn create(&self, order: &Order, releases: &[ReleaseSpec]) -> Result<(), Failure>;

    /// Sets a NodePool's replicas, or its autoscaling bounds.
    async fn scale(&self, namespace: &str, pool: &str, size: Size) -> Result<(), Failure>;

    /// Plans an upgrade, and starts it unless it is a dry run.
    async fn upgrade(&self, id: &ClusterId, upgrade: &Upgrade) -> Result<Plan, Failure>;

    /// The text of the cluster's admin kubeconfig.
    async fn kubeconfig(&self, id: &ClusterId) -> Result<String, Failure>;
}

/// Why an action was not done. Its text is shown to the user.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// The request is invalid in itself, which is answered with 400.
    #[error("{0}")]
    Malformed(String),
    /// Validation or the management cluster refused it, which is answered with 409.
    #[error("{0}")]
    Refused(String),
}

/// A new cluster and its first pool.
pub struct Order {
    /// The HostedCluster's namespace and name.
    pub id: ClusterId,
    /// Where its workers run.
    pub platform: PlatformType,
    /// The value for `spec.release.image`.
    pub release: String,
    /// The CPU architecture of the pool's machines.
    pub arch: Arch,
    /// The form's answers, as parts of the HostedCluster and of the NodePool.
    pub parts: PartialManifests,
}

/// The preview of an [`Order`].
#[derive(Serialize)]
pub struct Rendering {
    /// The manifests that would be created.
    pub yaml: String,
    /// The errors and warnings about them.
    pub notes: Vec<Note>,
}

/// One finding of validation.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    /// Whether it prevents creation. If not, it is a warning.
    pub is_error: bool,
    /// The message for the user.
    pub text: String,
}

/// A pool's new size. It serializes as part of a NodePool's spec.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Size {
    /// A fixed number of machines.
    Replicas(u32),
    /// The bounds within which the autoscaler chooses.
    AutoScaling(AutoScaling),
}

/// A request to move a cluster, or a part of it, to another release.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Upgrade {
    /// The new value for `spec.release.image`.
    pub release: String,
    /// Upgrades only this pool, and not the control plane.
    pub pool: Option<String>,
    /// Leaves the pools as they are.
    pub control_plane_only: bool,
    /// Only returns the [`Plan`], and changes nothing.
    pub dry_run: bool,
}

/// What an upgrade restarts and replaces.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The plan as hcp prints it.
    pub lines: Vec<String>,
    /// Whether a controller would refuse the change.
    pub is_blocked: bool,
}
