//! How the API and the tunnel are reached from outside the management cluster.
//!
//! [`Publishing::choose`] turns `spec.services` into strategies that work here. They become
//! Services, Routes and [claims](Claim), and what the management cluster then [reports](Published)
//! of those gives the [`Endpoints`].

mod choice;
mod claims;
mod endpoints;
mod frontends;
mod hostnames;
pub(crate) mod names;
mod objects;
mod seen;
#[cfg(test)]
mod tests;

use hangar_crds::hosted_cluster::{PublishingStrategy, PublishingType};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::objects::{routes, services};
pub use self::{
    claims::{Claim, Destination, claims},
    endpoints::{Endpoints, Wait},
    frontends::frontends,
    hostnames::{HostnamePattern, overlap, requested_hostnames},
    names::{Listing, Names, listings},
    objects::route_resource,
    seen::{PortState, Published, RouteState, ServiceState, ServiceType},
};

/// The shared router's Service, in Hangar's namespace.
pub const ROUTER_SERVICE: &str = "hangar-router";
/// Of its pods and its Service.
pub(crate) const ROUTER_PORT_NAME: &str = "tls";
/// The name of the Service and the Route that publish each.
const API: &str = "kube-apiserver";
const TUNNEL: &str = "tunnel";
/// The port that tunnel pods listen on for node agents.
pub(crate) const AGENT_PORT: u16 = 8091;

/// What an installation decides about publishing.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Hangar's own, which holds the router and the claims.
    pub namespace: String,
    /// Route then means OpenShift's router, not Hangar's.
    pub has_openshift_routes: bool,
    /// Every name under it resolves to the router.
    pub domain: Option<String>,
    /// Reaches the management cluster's nodes.
    pub node_address: Option<String>,
    /// Empty allows all.
    pub allowed_hostnames: Vec<HostnamePattern>,
    /// What an API's Service may ask of the load balancer. Empty allows all.
    pub allowed_vips: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Strategy {
    LoadBalancer { hostname: Option<String> },
    NodePort { address: String, port: Option<i32> },
    Route { hostname: Option<String> },
}

impl Strategy {
    /// None for what validation refuses.
    fn of(asked: &PublishingStrategy) -> Option<Self> {
        let hostname = asked.hostname().map(str::to_ascii_lowercase);
        match asked.kind {
            PublishingType::LoadBalancer => Some(Self::LoadBalancer { hostname }),
            PublishingType::Route => Some(Self::Route { hostname }),
            PublishingType::NodePort => asked.node_port.as_ref().map(|asked| Self::NodePort {
                address: asked.address.clone(),
                port: asked.port.filter(|&port| port != 0),
            }),
            PublishingType::None | PublishingType::S3 => None,
        }
    }

    pub(crate) fn is_route(&self) -> bool {
        matches!(self, Self::Route { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publishing {
    pub api: Strategy,
    /// None where it takes a second port of the API's load balancer.
    pub tunnel: Option<Strategy>,
    /// When to choose again, if the API still has no address by then.
    pub reconsider_at: Option<Timestamp>,
}

impl Publishing {
    pub(crate) fn routes_the_tunnel(&self) -> bool {
        self.tunnel.as_ref().is_some_and(Strategy::is_route)
    }
}
