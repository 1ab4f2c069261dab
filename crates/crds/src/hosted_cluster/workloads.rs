//! What a cluster's workloads get from Hangar.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::HostedCluster;
use crate::{
    common::LocalRef,
    conditions::{Condition, cluster::CLOUD_RESOURCES_DESTROYED, reason},
    names::annotation::CLEANUP_CLOUD_RESOURCES,
    schema::{at_least, quantity},
};

/// What Hangar keeps in a cluster for the platform's CSI driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageDriver {
    /// A Secret with the driver's credentials, in the form of the platform's own. The cluster's
    /// admins can read them, so give it no more rights than volumes need.
    pub credentials_secret: LocalRef,
}

/// An image registry that runs in the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ImageRegistry {
    /// The size of its volume, which is of the cluster's default StorageClass.
    #[schemars(transform = quantity, transform = at_least(64, "for images"))]
    pub size: Quantity,
}

impl Default for ImageRegistry {
    fn default() -> Self {
        Self { size: Quantity("20Gi".into()) }
    }
}

/// What a load balancer that the user manages must serve.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoadBalancerStatus {
    /// Each is plain TCP, with TLS passed through.
    pub frontends: Vec<Frontend>,
}

/// A port of the load balancer, and the backends that it forwards to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frontend {
    /// `api`, `tunnel`, `http` or `https`.
    pub name: String,
    /// The VIP to listen on, if the spec names one.
    pub address: Option<String>,
    /// The port to listen on.
    pub port: i32,
    /// Where to send connections, each as `address:port`.
    pub backends: Vec<String>,
}

impl HostedCluster {
    /// The domain under which `api.` and `*.apps.` are published, in lower case, if it has one.
    pub fn domain(&self) -> Option<String> {
        let dns = self.spec.dns.as_ref().filter(|dns| !dns.base_domain.is_empty())?;
        let domain = match dns.base_domain_prefix.clone().unwrap_or_else(|| self.name_any()) {
            prefix if prefix.is_empty() => dns.base_domain.clone(),
            prefix => format!("{prefix}.{}", dns.base_domain),
        };
        Some(domain.to_ascii_lowercase())
    }

    /// The condition of this type, whichever generation it describes.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Whether it is being deleted, and its workers must run on until what its workloads made is gone.
    pub fn is_cleaning_up(&self) -> bool {
        let is_over = |condition: &Condition| {
            [reason::AS_EXPECTED, reason::GAVE_UP].contains(&&*condition.reason)
        };
        self.metadata.deletion_timestamp.is_some()
            && !self.is_owned_elsewhere()
            && self.annotations().get(CLEANUP_CLOUD_RESOURCES).is_some_and(|value| value == "true")
            && !self.condition(CLOUD_RESOURCES_DESTROYED).is_some_and(is_over)
    }
}
