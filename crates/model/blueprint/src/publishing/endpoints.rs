//! Where the API and the tunnel can be reached, once they can.

use std::net::Ipv4Addr;

use hangar_crds::hosted_cluster::Endpoint;

use super::{API, ROUTER_SERVICE, TUNNEL, objects::agent_service_port};
use crate::{
    record::Record,
    strategy::{Published, RouteState, ServiceState, ServiceType, Strategy},
    validated::ValidatedCluster,
};

const OPENSHIFT_ROUTER_PORT: i32 = 443;

/// The published addresses of a cluster, or what each still waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoints {
    /// Where workers and users reach the API.
    pub api: Result<Endpoint, Wait>,
    /// Where node agents reach the tunnel.
    pub tunnel: Result<Endpoint, Wait>,
}

/// Why there is no endpoint yet.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    /// The named Service does not exist yet, or lacks its node port.
    #[error("waiting for the Service {0} to be made")]
    Service(&'static str),
    /// The named Service's load balancer has no address yet.
    #[error(
        "waiting for the Service {0} to get an address; on a management cluster with no load \
         balancers, create the cluster with the NodePort strategy in spec.services"
    )]
    LoadBalancer(&'static str),
    /// The API's load balancer has not been given this VIP.
    #[error(
        "waiting for the Service {API} to get the apiVIP {0}, which must be free and among the \
         addresses of the management cluster's load balancers"
    )]
    Vip(Ipv4Addr),
    /// The shared router has no address yet.
    #[error(
        "waiting for the Service {ROUTER_SERVICE} to get an address; on a management cluster with \
         no load balancers, set the chart's router.service.type to NodePort"
    )]
    Router,
    /// No node address is known to pair with a node port.
    #[error("waiting for a Ready node with an address; or set the chart's publishing.nodeAddress")]
    NodeAddress,
    /// OpenShift's router has not answered for the named Route.
    #[error("waiting for OpenShift's router to admit the Route {0}")]
    Admission(&'static str),
    /// OpenShift's router has rejected the named Route, for this reason.
    #[error("OpenShift's router rejects the Route {0} as {1}: see the Route's status")]
    Rejection(&'static str, String),
    /// The Route's status has no `routerCanonicalHostname`.
    #[error(
        "OpenShift's router does not give its own name: create the cluster with a route.hostname \
         for Konnectivity that resolves to it"
    )]
    RouterName,
}

impl Endpoints {
    /// Works out both from what was observed. An address in `record` is preferred while it still
    /// works.
    pub fn find(
        validated: &ValidatedCluster,
        observed: &Published,
        record: Option<&Record>,
    ) -> Self {
        let api = api(validated, observed, record.and_then(|record| record.endpoint.as_ref()));
        let last = record.and_then(|record| record.tunnel_endpoint.as_ref());
        let tunnel = match &validated.publishing.tunnel {
            Some(strategy) => tunnel(validated, strategy, observed, last),
            None => {
                api.clone().map(|api| endpoint_at(&api.host, agent_service_port(validated).into()))
            }
        };
        Self { api, tunnel }
    }
}

fn api(
    validated: &ValidatedCluster,
    observed: &Published,
    last: Option<&Endpoint>,
) -> Result<Endpoint, Wait> {
    let service = observed.services.get(API).ok_or(Wait::Service(API))?;
    let platform = &validated.cluster.spec.platform;
    match &validated.publishing.api {
        Strategy::LoadBalancer { hostname } => match platform.vips().api {
            Some(vip) => {
                let address = vip.to_string();
                let is_served =
                    platform.is_user_managed() || service.load_balancer.contains(&address);
                let endpoint = endpoint_at(hostname.as_ref().unwrap_or(&address), service.port);
                is_served.then_some(endpoint).ok_or(Wait::Vip(vip))
            }
            None => load_balancer_endpoint(service, hostname.as_deref(), last)
                .ok_or(Wait::LoadBalancer(API)),
        },
        Strategy::NodePort { address, .. } => {
            node_port_endpoint(service, address).ok_or(Wait::Service(API))
        }
        Strategy::Route { .. } if validated.operator_config.publishing.has_openshift_routes => {
            admitted(observed, API).map(|(host, _)| endpoint_at(host, OPENSHIFT_ROUTER_PORT))
        }
        Strategy::Route { hostname } => {
            let (router, host) =
                observed.router.as_ref().zip(hostname.as_deref()).ok_or(Wait::Router)?;
            // Not the node port of a load balancer that may yet come: the API must not move.
            let endpoint = match router.kind {
                ServiceType::NodePort => node_port_endpoint(router, host),
                _ => load_balancer_endpoint(router, Some(host), None),
            };
            endpoint.ok_or(Wait::Router)
        }
    }
}

/// Node agents follow the tunnel when it moves, so it uses whatever works now.
fn tunnel(
    validated: &ValidatedCluster,
    strategy: &Strategy,
    observed: &Published,
    last: Option<&Endpoint>,
) -> Result<Endpoint, Wait> {
    let settings = &validated.operator_config.publishing;
    let service = observed.services.get(TUNNEL).ok_or(Wait::Service(TUNNEL))?;
    match strategy {
        Strategy::LoadBalancer { hostname } => {
            load_balancer_endpoint(service, hostname.as_deref(), last)
                .ok_or(Wait::LoadBalancer(TUNNEL))
        }
        Strategy::NodePort { address, .. } => {
            node_port_endpoint(service, address).ok_or(Wait::Service(TUNNEL))
        }
        Strategy::Route { hostname } if settings.has_openshift_routes => {
            let (_, router) = admitted(observed, TUNNEL)?;
            Ok(endpoint_at(
                hostname.as_deref().or(router).ok_or(Wait::RouterName)?,
                OPENSHIFT_ROUTER_PORT,
            ))
        }
        Strategy::Route { hostname } => {
            let router = observed.router.as_ref().ok_or(Wait::Router)?;
            if let Some(endpoint) = load_balancer_endpoint(router, hostname.as_deref(), last) {
                return Ok(endpoint);
            }
            let nodes = match &validated.publishing.api {
                Strategy::NodePort { address, .. } => Some(address.as_str()),
                _ if observed.lacks_load_balancers() => observed.node_address(settings),
                _ => return Err(Wait::Router),
            };
            node_port_endpoint(router, hostname.as_deref().or(nodes).ok_or(Wait::NodeAddress)?)
                .ok_or(Wait::Router)
        }
    }
}

fn endpoint_at(host: &str, port: i32) -> Endpoint {
    Endpoint { host: host.into(), port }
}

/// Workers are configured with `last`, so it is kept while the load balancer still has that
/// address.
fn load_balancer_endpoint(
    service: &ServiceState,
    hostname: Option<&str>,
    last: Option<&Endpoint>,
) -> Option<Endpoint> {
    let hosts = &service.load_balancer;
    let given = last.map(|last| &last.host).filter(|host| hosts.contains(host)).or(hosts.first())?;
    Some(endpoint_at(hostname.unwrap_or(given), service.port))
}

fn node_port_endpoint(service: &ServiceState, address: &str) -> Option<Endpoint> {
    Some(endpoint_at(address, service.node_port?))
}

/// The Route's host, and its router's name.
pub(super) fn admitted<'a>(
    observed: &'a Published,
    route: &'static str,
) -> Result<(&'a str, Option<&'a str>), Wait> {
    match observed.routes.get(route).ok_or(Wait::Admission(route))? {
        RouteState::Admitted { host, router } => Ok((host, router.as_deref())),
        RouteState::Rejected(reason) => Err(Wait::Rejection(route, reason.clone())),
    }
}
