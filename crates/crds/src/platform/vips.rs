//! Virtual addresses, on platforms that bring no load balancer.

use std::net::Ipv4Addr;

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use crate::schema::{immutable, nested_fixed_at_creation};

/// The format `ipv4` would admit leading zeros, which could then not be read.
const IPV4: &str =
    r"^((25[0-5]|(2[0-4]|1[0-9]|[1-9])?[0-9])\.){3}(25[0-5]|(2[0-4]|1[0-9]|[1-9])?[0-9])$";

/// The virtual IPs of a cluster's API and of its ingress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Vips {
    /// The API's IPv4 address. Its LoadBalancer Service asks for it, unless the site's own load
    /// balancer serves it.
    #[serde(rename = "apiVIP")]
    #[schemars(with = "Option<String>", length(max = 15), pattern(IPV4), transform = immutable)]
    pub api: Option<Ipv4Addr>,
    /// The IPv4 address of the cluster's applications. A worker that answers on port 80 or 443
    /// holds it, unless the site's own load balancer serves it.
    #[serde(rename = "ingressVIP")]
    #[schemars(with = "Option<String>", length(max = 15), pattern(IPV4))]
    pub ingress: Option<Ipv4Addr>,
}

/// Forbids adding or removing `apiVIP`, since workers keep the API's address and would not follow.
pub(super) fn api_vip_is_fixed(platform: &mut Schema) {
    for block in ["agent", "nutanix", "powervc"] {
        nested_fixed_at_creation(block, "apiVIP")(platform);
    }
}

/// The load balancer that serves a cluster's VIPs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LoadBalancer {
    /// `ClusterManaged`, the default, or `UserManaged`: nothing then claims the VIPs, and
    /// `status.loadBalancer` says what the site's own load balancer must serve.
    #[serde(rename = "type")]
    pub kind: LoadBalancerType,
}

/// Who serves a cluster's VIPs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LoadBalancerType {
    /// A LoadBalancer Service has the API's VIP, and a worker holds the ingress VIP.
    #[default]
    ClusterManaged,
    /// The site's own load balancer serves both.
    UserManaged,
}
