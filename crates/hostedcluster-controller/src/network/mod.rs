//! The controller's side of publishing and isolation.

mod claims;
mod destinations;
mod watches;

use hangar_blueprint::{
    publishing::route_resource,
    strategy::{self, HostnamePattern},
    validated::{IsolationSettings, ValidatedCluster},
};
use hangar_controller_kit::Applier;
use hangar_egress::Egress;
use ipnet::IpNet;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Service},
    networking::v1::NetworkPolicy,
};
use kube::api::ApiResource;

pub(crate) use self::{
    claims::take_hostnames, destinations::check_destinations, watches::NetworkWatches,
};
use crate::{observe::Observed, plan::Plan};

/// How clusters are published and kept apart.
#[derive(clap::Args, Debug)]
pub struct NetworkOptions {
    /// A domain under which every name resolves to the router
    #[arg(long, value_name = "DOMAIN")]
    route_domain: Option<String>,

    /// A name or address that reaches the management cluster's nodes
    #[arg(long, value_name = "HOST")]
    node_address: Option<String>,

    /// Hostnames that tenants may ask for, such as `*.{namespace}.example.com`; without any, all
    #[arg(long = "allowed-hostname", value_name = "PATTERN")]
    allowed_hostnames: Vec<HostnamePattern>,

    /// A range in which tenants may ask the load balancer for an API VIP; without any, all
    #[arg(long = "allowed-vip", value_name = "CIDR")]
    allowed_vips: Vec<IpNet>,

    /// Make no NetworkPolicies
    #[arg(long)]
    no_network_policies: bool,

    /// A range that NetworkPolicies keep tenants' pods and virtual machines from
    #[arg(long = "denied-cidr", value_name = "CIDR")]
    denied_cidrs: Vec<IpNet>,

    #[command(flatten)]
    pub(crate) egress: Egress,
}

impl NetworkOptions {
    pub(crate) fn publishing(
        &self,
        namespace: &str,
        has_openshift_routes: bool,
    ) -> strategy::Settings {
        strategy::Settings {
            namespace: namespace.into(),
            has_openshift_routes,
            domain: self.route_domain.as_deref().map(str::to_ascii_lowercase),
            node_address: self.node_address.clone(),
            allowed_hostnames: self.allowed_hostnames.clone(),
            allowed_vips: self.allowed_vips.clone(),
        }
    }

    pub(crate) fn isolation(&self) -> IsolationSettings {
        let denied = self.denied_cidrs.iter().map(IpNet::trunc).collect();
        IsolationSettings { is_enabled: !self.no_network_policies, denied }
    }
}

/// The kinds that a cluster has in its control plane namespace.
pub(crate) fn control_plane_kinds(settings: &strategy::Settings) -> Vec<ApiResource> {
    [ApiResource::erase::<NetworkPolicy>(&())].into_iter().chain(routes(settings)).collect()
}

/// The kinds that a cluster has in Hangar's namespace. Its claims come last, so that a name is
/// free only once nothing serves it.
pub(crate) fn operator_namespace_kinds(settings: &strategy::Settings) -> Vec<ApiResource> {
    routes(settings).into_iter().chain([ApiResource::erase::<ConfigMap>(&())]).collect()
}

fn routes(settings: &strategy::Settings) -> Option<ApiResource> {
    settings.has_openshift_routes.then(route_resource)
}

pub(crate) async fn prune(
    applier: &Applier,
    validated: &ValidatedCluster,
    observed: &Observed,
    plan: &Plan,
) -> kube::Result<()> {
    let id = &validated.id;
    let settings = &validated.operator_config.publishing;
    // Without the management API's addresses the plan lacks policies that are still wanted.
    let is_whole =
        !observed.management.api.is_empty() || !validated.operator_config.isolation.is_enabled;
    let kinds = if is_whole {
        control_plane_kinds(settings)
    } else {
        routes(settings).into_iter().collect()
    };
    for kind in kinds.into_iter().chain([ApiResource::erase::<Service>(&())]) {
        applier.prune(id, &kind, &id.control_plane_namespace(), &plan.supporting).await?;
    }
    let wanted = [&*plan.supporting, &plan.claims].concat();
    for kind in operator_namespace_kinds(settings) {
        applier.prune(id, &kind, &settings.namespace, &wanted).await?;
    }
    Ok(())
}
