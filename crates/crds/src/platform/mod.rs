//! Each platform's settings, for a cluster and for a pool.

pub mod agent;
pub mod aws;
mod defaults;
pub mod kubevirt;
pub mod nutanix;
pub mod powervc;
pub mod vips;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::vips::{LoadBalancerType, Vips};
use crate::{common::LocalRef, schema::immutable};

/// No node image boots with less memory than this, or with a smaller disk than the next.
const MIN_MEMORY_MIB: u64 = 512;
const MIN_DISK_GIB: u64 = 2;

/// The infrastructure that provides a cluster's workers.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum PlatformType {
    /// VMs on the management cluster, or on another cluster with KubeVirt.
    KubeVirt,
    /// Amazon EC2 instances.
    AWS,
    /// Nutanix AHV VMs, through Prism Central.
    Nutanix,
    /// IBM Power partitions, through PowerVC.
    PowerVC,
    /// Bare metal servers that are registered as BareMetalHosts.
    Agent,
    /// Servers that the user boots and joins.
    None,
}

impl fmt::Display for PlatformType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A cluster's platform, and its settings for that platform.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = vips::api_vip_is_fixed)]
pub struct ClusterPlatform {
    /// The platform. `Agent` is bare metal; `None` leaves the machines to you.
    #[serde(rename = "type")]
    #[schemars(transform = immutable)]
    pub kind: PlatformType,
    /// For `KubeVirt`.
    pub kubevirt: Option<Box<kubevirt::Cluster>>,
    /// For `AWS`.
    pub aws: Option<Box<aws::Cluster>>,
    /// For `Nutanix`.
    pub nutanix: Option<Box<nutanix::Cluster>>,
    /// For `PowerVC`.
    pub powervc: Option<Box<powervc::Cluster>>,
    /// For `Agent`.
    pub agent: Option<agent::Cluster>,
}

/// A pool's platform, and its settings for that platform.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolPlatform {
    /// The platform, which must be the cluster's.
    #[serde(rename = "type")]
    #[schemars(transform = immutable)]
    pub kind: PlatformType,
    /// For `KubeVirt`.
    pub kubevirt: Option<Box<kubevirt::Pool>>,
    /// For `AWS`.
    pub aws: Option<Box<aws::Pool>>,
    /// For `Nutanix`.
    pub nutanix: Option<Box<nutanix::Pool>>,
    /// For `PowerVC`.
    pub powervc: Option<Box<powervc::Pool>>,
    /// For `Agent`.
    pub agent: Option<agent::Pool>,
}

impl ClusterPlatform {
    /// The Secret, in the cluster's namespace, with the credentials of its cloud account.
    pub fn credentials_secret(&self) -> Option<&str> {
        let name = match self.kind {
            PlatformType::KubeVirt => {
                let credentials = self.kubevirt.as_ref()?.credentials.as_ref()?;
                &credentials.infra_kube_config_secret.as_ref()?.name
            }
            PlatformType::AWS => &self.aws.as_ref()?.credentials_secret.as_ref()?.name,
            PlatformType::Nutanix => &self.nutanix.as_ref()?.prism_central.credentials_secret.name,
            PlatformType::PowerVC => &self.powervc.as_ref()?.credentials_secret.name,
            PlatformType::Agent | PlatformType::None => return None,
        };
        Some(name.as_str()).filter(|name| !name.is_empty())
    }

    /// The ConfigMap, in the cluster's namespace, whose `ca-bundle.crt` verifies its cloud.
    pub fn trust_bundle(&self) -> Option<&str> {
        LocalRef::name_in(match self.kind {
            PlatformType::AWS => &self.aws.as_ref()?.trust_bundle,
            PlatformType::Nutanix => &self.nutanix.as_ref()?.prism_central.trust_bundle,
            _ => return None,
        })
    }

    /// The virtual IPs in the platform's settings. Both are `None` on a platform that has none.
    pub fn vips(&self) -> Vips {
        let vips = match self.kind {
            PlatformType::Nutanix => self.nutanix.as_ref().map(|nutanix| nutanix.vips),
            PlatformType::PowerVC => self.powervc.as_ref().map(|powervc| powervc.vips),
            PlatformType::Agent => self.agent.as_ref().map(|agent| agent.vips),
            _ => None,
        };
        vips.unwrap_or_default()
    }

    /// Whether the site's own load balancer serves the VIPs.
    pub fn is_user_managed(&self) -> bool {
        let asked = match self.kind {
            PlatformType::PowerVC => return true,
            PlatformType::Nutanix => self.nutanix.as_ref().and_then(|n| n.load_balancer),
            PlatformType::Agent => self.agent.as_ref().and_then(|agent| agent.load_balancer),
            _ => None,
        };
        asked.is_some_and(|asked| asked.kind == LoadBalancerType::UserManaged)
    }

    /// Whether the management cluster's router leads to the cluster's ingress controller. It cannot
    /// reach VMs on another cluster.
    pub fn passes_ingress_through(&self) -> bool {
        self.kubevirt.as_ref().is_some_and(|kubevirt| {
            kubevirt.base_domain_passthrough == Some(true) && kubevirt.credentials.is_none()
        })
    }
}

impl PoolPlatform {
    /// The node image that the pool names, if it names one.
    pub fn image(&self) -> Option<&str> {
        let image = match self.kind {
            PlatformType::KubeVirt => {
                let image = self.kubevirt.as_ref()?.root_volume.disk_image.as_ref()?;
                image.container_disk_image.as_deref()
            }
            PlatformType::AWS => self.aws.as_ref()?.ami.as_deref(),
            PlatformType::Nutanix => {
                let image = self.nutanix.as_ref()?.image.as_ref()?;
                image.name.as_deref().or(image.uuid.as_deref()).or(image.url.as_deref())
            }
            PlatformType::PowerVC => {
                let image = self.powervc.as_ref()?.image.as_ref()?;
                image.name.as_deref().or(image.url.as_deref())
            }
            PlatformType::Agent => Some(&*self.agent.as_ref()?.image.as_ref()?.url),
            PlatformType::None => None,
        };
        image.filter(|image| !image.is_empty())
    }
}
