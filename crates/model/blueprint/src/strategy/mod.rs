//! Chooses how a cluster's API and tunnel are published: by load balancer, node port or route.
//!
//! The choice is part of validation. [`publishing`](crate::publishing) renders what follows from it.

mod choice;
pub(crate) mod hostnames;
pub(crate) mod names;
mod observed;

use hangar_crds::hosted_cluster::{PublishingStrategy, PublishingType};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    hostnames::{HostnamePattern, overlap, requested_hostnames},
    names::Names,
    observed::{PortState, Published, RouteState, ServiceState, ServiceType},
};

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
