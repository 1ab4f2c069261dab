//! Chooses strategies, and refuses those that cannot work on this management cluster.

use std::net::IpAddr;

use hangar_crds::{
    HostedCluster,
    hosted_cluster::ServiceKind::{self, APIServer, Konnectivity},
};
use hangar_validation::{ALLOWED_CLIENTS, Network, Problems, vip_path};
use jiff::{SignedDuration, Timestamp};

use super::{Published, Publishing, ServiceState, ServiceType, Settings, Strategy, hostnames};
use crate::manifest::strings;

/// How long to wait for the router's load balancer. That it never gets an address is the only sign
/// that the management cluster has no load balancers.
const LOAD_BALANCER_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

impl Publishing {
    /// Chooses and checks the strategies. Workers are configured with the API's address, so a
    /// strategy that was `chosen` for it before is kept.
    pub fn choose(
        cluster: &HostedCluster,
        network: &Network,
        settings: &Settings,
        observed: &Published,
        chosen: Option<&Strategy>,
    ) -> Result<Self, Problems> {
        let publishing = Self::unchecked(cluster, network, settings, observed, chosen);
        let mut problems = Problems::default();
        if let Some(refusal) = publishing.refuses_vip(cluster, settings) {
            problems.add(vip_path(cluster, "apiVIP"), refusal);
        }
        publishing.check_routes(cluster, settings, observed, &mut problems);
        if !network.allowed_clients.is_empty()
            && let Some(reason) = publishing.cannot_filter(settings, observed)
        {
            problems.add(ALLOWED_CLIENTS, reason);
        }
        hostnames::check(cluster, &publishing, settings, observed, &mut problems);
        problems.or(publishing)
    }

    /// Chooses without checking, for a spec that has passed [`Self::choose`] before.
    pub(crate) fn unchecked(
        cluster: &HostedCluster,
        network: &Network,
        settings: &Settings,
        observed: &Published,
        chosen: Option<&Strategy>,
    ) -> Self {
        let asked = |service| Strategy::of(cluster.spec.publishing(service)?.1);
        let generated = || Strategy::Route { hostname: hostnames::generated(cluster, settings) };
        let has_vip = cluster.spec.platform.vips().api.is_some();
        let api = match (asked(APIServer), chosen) {
            (None, Some(chosen))
            | (Some(Strategy::Route { hostname: None }), Some(chosen @ Strategy::Route { .. })) => {
                chosen.clone()
            }
            (Some(Strategy::Route { hostname: None }), _) => generated(),
            (Some(asked), _) => asked,
            (None, None) if has_vip => Strategy::LoadBalancer { hostname: None },
            (None, None) => default(network, settings, observed, generated()),
        };
        let tunnel = match (asked(Konnectivity), &api) {
            // One name cannot lead to two load balancers.
            (Some(asked @ Strategy::LoadBalancer { hostname: Some(_) }), _) if asked == api => None,
            (Some(asked), _) => Some(asked),
            (None, Strategy::LoadBalancer { .. }) => None,
            (None, Strategy::NodePort { address, .. }) => {
                Some(Strategy::NodePort { address: address.clone(), port: None })
            }
            (None, Strategy::Route { .. }) => Some(Strategy::Route { hostname: None }),
        };
        let reconsider_at =
            observed.router_deadline().filter(|&deadline| deadline > observed.seen_at);
        Self { api, tunnel, reconsider_at }
    }

    fn refuses_vip(&self, cluster: &HostedCluster, settings: &Settings) -> Option<String> {
        let platform = &cluster.spec.platform;
        let allowed = &settings.allowed_vips;
        let vip = IpAddr::V4(platform.vips().api?);
        if !matches!(self.api, Strategy::LoadBalancer { .. }) {
            let refusal = "needs an API that is published by LoadBalancer, and this one is not: \
                           create the cluster again without one of the two";
            return Some(refusal.into());
        }
        // A user-managed load balancer uses none of the management cluster's addresses.
        let is_allowed = platform.is_user_managed()
            || allowed.is_empty()
            || allowed.iter().any(|range| range.contains(&vip));
        let ranges = strings(allowed).join(", ");
        (!is_allowed).then(|| {
            format!(
                "{vip} is outside the chart's publishing.allowedVIPs: create the cluster again \
                 with an address in {ranges}"
            )
        })
    }

    fn check_routes(
        &self,
        cluster: &HostedCluster,
        settings: &Settings,
        observed: &Published,
        problems: &mut Problems,
    ) {
        const NO_ROUTER: &str = "Route needs Hangar's router, which is not installed or not \
            exposed: set the chart's router.enabled and router.service.type, or use LoadBalancer \
            or NodePort";
        let has_router = observed.has_router(settings);
        let asks_for_tunnel = cluster.spec.publishing(Konnectivity).is_some();
        if asks_for_tunnel
            && self.routes_the_tunnel()
            && !has_router
            && !settings.has_openshift_routes
        {
            problems.add(path(cluster, Konnectivity, "type"), NO_ROUTER);
        }
        let Strategy::Route { hostname } = &self.api else { return };
        if !has_router {
            problems.add(path(cluster, APIServer, "type"), NO_ROUTER);
        }
        if hostname.is_none() && !settings.has_openshift_routes {
            problems.add(
                path(cluster, APIServer, "route.hostname"),
                "is missing: give a name that resolves to the router, or set the chart's \
                 publishing.domain",
            );
        }
    }

    /// Why the API's strategy cannot enforce a list of allowed clients. None if it can.
    fn cannot_filter(&self, settings: &Settings, observed: &Published) -> Option<&'static str> {
        match &self.api {
            Strategy::LoadBalancer { .. } => None,
            Strategy::NodePort { .. } => Some(
                "cannot be enforced on the node port that this API has: remove it and use a firewall",
            ),
            Strategy::Route { .. } if settings.has_openshift_routes => Some(
                "cannot be enforced on an OpenShift Route, whose router may not see clients' \
                 addresses: publish the API by LoadBalancer",
            ),
            Strategy::Route { .. } => (!observed.router.as_ref()?.keeps_client_addresses).then_some(
                "cannot be enforced by a router that does not see clients' addresses: publish the \
                 API by LoadBalancer, or set the chart's router.service.externalTrafficPolicy to \
                 Local, behind a load balancer that has an IP address and is no proxy",
            ),
        }
    }
}

/// The cheapest that can work: a name on the router, a load balancer, or failing that a node port.
fn default(
    network: &Network,
    settings: &Settings,
    observed: &Published,
    route: Strategy,
) -> Strategy {
    let load_balancer = Strategy::LoadBalancer { hostname: None };
    if !network.allowed_clients.is_empty() {
        return load_balancer;
    }
    let can_name =
        settings.has_openshift_routes || settings.domain.is_some() && !observed.router_timed_out();
    if can_name && observed.has_router(settings) {
        return route;
    }
    match observed.node_address(settings) {
        Some(address) if observed.lacks_load_balancers() => {
            Strategy::NodePort { address: address.into(), port: None }
        }
        _ => load_balancer,
    }
}

impl Published {
    /// Whether clients can reach Hangar's router. On OpenShift they do so through a Route.
    /// Elsewhere its Service must be exposed.
    fn has_router(&self, settings: &Settings) -> bool {
        (self.router.as_ref()).is_some_and(|router| {
            settings.has_openshift_routes || router.kind != ServiceType::ClusterIp
        })
    }

    /// When to give up on the router's load balancer, while it has no address.
    fn router_deadline(&self) -> Option<Timestamp> {
        let is_pending = |router: &&ServiceState| {
            router.kind == ServiceType::LoadBalancer && router.load_balancer.is_empty()
        };
        self.router.as_ref().filter(is_pending)?.created.checked_add(LOAD_BALANCER_TIMEOUT).ok()
    }

    fn router_timed_out(&self) -> bool {
        self.router_deadline().is_some_and(|deadline| deadline <= self.seen_at)
    }

    pub(crate) fn lacks_load_balancers(&self) -> bool {
        self.router_timed_out()
            || self.router.as_ref().is_some_and(|router| router.kind == ServiceType::NodePort)
    }

    pub(crate) fn node_address<'a>(&'a self, settings: &'a Settings) -> Option<&'a str> {
        settings.node_address.as_deref().or(self.node_address.as_deref())
    }
}

/// The path of `field` in a service's strategy, or of the list where it has no entry.
pub(super) fn path(cluster: &HostedCluster, service: ServiceKind, field: &str) -> String {
    match cluster.spec.publishing(service) {
        Some((index, _)) => format!("spec.services[{index}].servicePublishingStrategy.{field}"),
        None => "spec.services".into(),
    }
}
