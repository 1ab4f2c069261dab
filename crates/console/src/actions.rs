//! What the console asks of the program that serves it.

use async_trait::async_trait;
use hangar_crds::{
    common::Arch, names::ClusterId, node_pool::AutoScaling, platform::PlatformType,
    release::ReleaseSpec,
};
use hangar_validation::form::Filled;
use serde::{Deserialize, Serialize};

/// Every name that these are given is well formed.
#[async_trait]
pub trait Actions: Send + Sync {
    async fn releases(&self) -> Result<Vec<ReleaseSpec>, Failure>;

    fn render(&self, order: &Order, releases: &[ReleaseSpec]) -> Result<Rendering, Failure>;

    /// Creates what [`Self::render`] shows.
    async fn create(&self, order: &Order, releases: &[ReleaseSpec]) -> Result<(), Failure>;

    async fn scale(&self, namespace: &str, pool: &str, size: Size) -> Result<(), Failure>;

    async fn upgrade(&self, id: &ClusterId, upgrade: &Upgrade) -> Result<Plan, Failure>;

    async fn kubeconfig(&self, id: &ClusterId) -> Result<String, Failure>;
}

/// Its text is shown to the user.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Malformed(String),
    /// By the checks, or by the management cluster.
    #[error("{0}")]
    Refused(String),
}

/// A new cluster and its first pool.
pub struct Order {
    pub id: ClusterId,
    pub platform: PlatformType,
    pub release: String,
    pub arch: Arch,
    pub parts: Filled,
}

#[derive(Serialize)]
pub struct Rendering {
    pub yaml: String,
    pub notes: Vec<Note>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    pub is_error: bool,
    pub text: String,
}

/// It serializes as part of a NodePool's spec.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Size {
    Replicas(u32),
    AutoScaling(AutoScaling),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Upgrade {
    pub release: String,
    /// Only this pool, and not the control plane.
    pub pool: Option<String>,
    pub control_plane_only: bool,
    pub dry_run: bool,
}

/// What an upgrade restarts and replaces.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub lines: Vec<String>,
    pub is_blocked: bool,
}
