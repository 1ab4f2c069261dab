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

/// The installation's settings for publishing.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Hangar's own namespace, which holds the router and the hostname claims.
    pub namespace: String,
    /// Whether the management cluster serves Routes. The Route strategy then uses OpenShift's
    /// router, not Hangar's.
    pub has_openshift_routes: bool,
    /// A domain under which every name resolves to the router.
    pub domain: Option<String>,
    /// An address that reaches the management cluster's nodes, in place of one that a Node reports.
    pub node_address: Option<String>,
    /// The hostnames that tenants may ask for. Empty allows all.
    pub allowed_hostnames: Vec<HostnamePattern>,
    /// The addresses that an API's Service may ask of the load balancer. Empty allows all.
    pub allowed_vips: Vec<IpNet>,
}

/// How one service is published.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Strategy {
    /// By a Service of type LoadBalancer.
    LoadBalancer {
        /// A name for external-dns to publish, which is used in place of the address.
        hostname: Option<String>,
    },
    /// By a port on the management cluster's nodes.
    NodePort {
        /// The name or address at which clients reach the nodes.
        address: String,
        /// The node port. If None, Kubernetes allocates one.
        port: Option<i32>,
    },
    /// By SNI, through Hangar's router or OpenShift's.
    Route {
        /// A name that resolves to the router, if one was given or generated.
        hostname: Option<String>,
    },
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

/// The strategies chosen for one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publishing {
    /// How the API is published.
    pub api: Strategy,
    /// How the tunnel is published. None if it uses a second port of the API's load balancer.
    pub tunnel: Option<Strategy>,
    /// When to choose again, if the API still has no address by then.
    pub reconsider_at: Option<Timestamp>,
}

impl Publishing {
    pub(crate) fn routes_the_tunnel(&self) -> bool {
        self.tunnel.as_ref().is_some_and(Strategy::is_route)
    }
}
