//! IBM PowerVC, through its OpenStack APIs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::vips::Vips;
use crate::{common::LocalRef, schema::rule};

/// A cluster's settings for workers on PowerVC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// A Secret with `clouds.yaml`, and with `cacert` unless the system's roots verify PowerVC.
    pub credentials_secret: LocalRef,
    /// The entry of `clouds.yaml` to use. The default is `powervc`.
    #[schemars(length(min = 1, max = 253))]
    pub cloud: Option<String>,
    /// The id of the workers' subnet. The site's own DHCP must serve it.
    #[schemars(length(min = 1, max = 253))]
    pub machines_subnet: String,
    /// The virtual IPs of the API and of ingress.
    #[serde(flatten)]
    pub vips: Vips,
    /// Who balances load across the workers.
    pub load_balancer: Option<LoadBalancer>,
}

/// The load balancer that serves a PowerVC cluster's VIPs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LoadBalancer {
    /// `UserManaged`: PowerVC has no load balancers.
    #[serde(rename = "type")]
    pub kind: LoadBalancerType,
}

/// Who runs the load balancer. PowerVC offers only one choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LoadBalancerType {
    /// The site's own load balancer serves the VIPs.
    UserManaged,
}

/// A pool's settings for PowerVC machines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// The compute template that sizes each machine.
    #[schemars(length(min = 1, max = 255))]
    pub compute_template: String,
    /// The node image. Without one, the release's.
    pub image: Option<Image>,
    /// The host groups to spread over. Without any, PowerVC chooses.
    #[serde(default)]
    #[schemars(length(max = 32), inner(length(min = 1, max = 255)))]
    pub zones: Vec<String>,
}

/// A node image: one that PowerVC has, or an OVA to import.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(
    transform = rule("has(self.name) != has(self.url)", "set either name or url"),
    transform = rule("has(self.url) == has(self.sha256)", "url and sha256 go together"),
)]
pub struct Image {
    /// The name of an image in PowerVC.
    pub name: Option<String>,
    /// An OVA to import, once.
    #[schemars(pattern(r"^https?://\S+$"))]
    pub url: Option<String>,
    /// The OVA's SHA-256, in hex.
    #[schemars(pattern(r"^[0-9a-f]{64}$"))]
    pub sha256: Option<String>,
}
