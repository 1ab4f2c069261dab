//! How the API and the tunnel are reached from outside the management cluster.
//!
//! [`Publishing::choose`] turns `spec.services` into strategies that work here. They become
//! Services, Routes and [claims](Claim), and what the management cluster then [reports](Published)
//! of those gives the [`Endpoints`].

mod claims;
mod endpoints;
mod frontends;
mod names;
mod objects;
#[cfg(test)]
mod tests;

pub(crate) use self::objects::{routes, services};
pub use self::{
    claims::{Claim, Destination, claims},
    endpoints::{Endpoints, Wait},
    frontends::frontends,
    names::{Listing, dns_records},
    objects::route_resource,
};

/// The shared router's Service, in Hangar's namespace.
pub const ROUTER_SERVICE: &str = "hangar-router";
/// The name of the port on the router's pods and on its Service.
pub(crate) const ROUTER_PORT_NAME: &str = "tls";
/// The name of the Service and the Route that publish the API.
const API: &str = "kube-apiserver";
/// The name of the Service and the Route that publish the tunnel.
const TUNNEL: &str = "tunnel";
