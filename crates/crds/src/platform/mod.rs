//! Each platform's settings, for a cluster and for a pool.

pub mod agent;
pub mod aws;
pub mod kubevirt;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::immutable;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum PlatformType {
    KubeVirt,
    AWS,
    Nutanix,
    PowerVC,
    Agent,
    None,
}

impl fmt::Display for PlatformType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterPlatform {
    /// The platform. `Agent` is bare metal; `None` leaves the machines to you.
    #[serde(rename = "type")]
    #[schemars(transform = immutable)]
    pub kind: PlatformType,
    /// For `KubeVirt`.
    pub kubevirt: Option<kubevirt::Cluster>,
    /// For `AWS`.
    pub aws: Option<aws::Cluster>,
    /// For `Agent`.
    pub agent: Option<agent::Cluster>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolPlatform {
    /// The platform, which must be the cluster's.
    #[serde(rename = "type")]
    #[schemars(transform = immutable)]
    pub kind: PlatformType,
    /// For `KubeVirt`.
    pub kubevirt: Option<kubevirt::Pool>,
    /// For `AWS`.
    pub aws: Option<aws::Pool>,
    /// For `Agent`.
    pub agent: Option<agent::Pool>,
}

impl PoolPlatform {
    /// The node image that the pool names, if it names one.
    pub fn image(&self) -> Option<&str> {
        let image = match self.kind {
            PlatformType::KubeVirt => {
                &self.kubevirt.as_ref()?.root_volume.disk_image.as_ref()?.container_disk_image
            }
            PlatformType::AWS => &self.aws.as_ref()?.ami,
            _ => &None,
        };
        image.as_deref().filter(|image| !image.is_empty())
    }
}
