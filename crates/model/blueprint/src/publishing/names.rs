//! Publishes the names that `spec.dns` gives a cluster: `api.<domain>` and `*.apps.<domain>`.
//!
//! They are published or routed only if the cluster may take them, and it runs either way: many
//! manifests share a name and a base domain, and use neither.

use std::net::IpAddr;

use hangar_crds::names::{INGRESS_SERVICE, label};
use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::api::ObjectMeta;

use super::{
    API,
    endpoints::admitted,
    objects::{API_PORT_NAME, dns_record, route},
};
use crate::{
    Manifest,
    record::Record,
    strategy::{
        Names, Published, Strategy, hostnames,
        names::{api, wildcard},
    },
    validated::ValidatedCluster,
};

const APPS_ROUTE: &str = "apps";

impl Names {
    /// Works out what the cluster's names resolve to. None if it has no domain. The API's target
    /// stays as it was `last` while a load balancer reports no address.
    pub fn find(
        validated: &ValidatedCluster,
        observed: &Published,
        last: Option<&Self>,
    ) -> Option<Self> {
        let domain = validated.cluster.domain()?;
        let platform = &validated.cluster.spec.platform;
        let api_target = match &validated.publishing.api {
            _ if let Some(vip) = platform.vips().api => Some(vip.to_string()),
            Strategy::LoadBalancer { .. } => {
                observed.services.get(API).and_then(|service| best(&service.load_balancer))
            }
            Strategy::NodePort { address, .. } => Some(address.to_ascii_lowercase()),
            Strategy::Route { .. } => router(validated, observed, API),
        };
        let apps_target = match platform.vips().ingress {
            Some(vip) => Some(vip.to_string()),
            None if platform.passes_ingress_through() => router(validated, observed, APPS_ROUTE),
            None => None,
        };
        // A name that led to itself would never resolve.
        let own = [api(&domain), wildcard(&domain)];
        let leads_out = |target: &String| !own.iter().any(|name| hostnames::overlap(name, target));
        // A router would send a name that is refused to whoever holds it.
        let settings = &validated.operator_config.publishing;
        let [may_route_api, may_route_apps] = own
            .each_ref()
            .map(|name| hostnames::may_take(&validated.id, name, true, settings, observed).is_ok());
        let api_target = api_target.or_else(|| last?.api.clone());
        let api_target =
            api_target.filter(|_| may_route_api || !validated.publishing.api.is_route());
        let apps_target =
            apps_target.filter(|_| may_route_apps || !platform.passes_ingress_through());
        Some(Self {
            api: api_target.filter(leads_out),
            apps: apps_target.filter(leads_out),
            domain,
        })
    }
}

/// Prefers an IP address, which needs no help from the site's DNS.
fn best(hosts: &[String]) -> Option<String> {
    hosts.iter().find(|host| host.parse::<IpAddr>().is_ok()).or(hosts.first()).cloned()
}

fn router(
    validated: &ValidatedCluster,
    observed: &Published,
    route: &'static str,
) -> Option<String> {
    let settings = &validated.operator_config.publishing;
    if settings.has_openshift_routes {
        return admitted(observed, route).ok()?.1.map(String::from);
    }
    let on_nodes = || observed.node_address(settings).filter(|_| observed.lacks_load_balancers());
    best(&observed.router.as_ref()?.load_balancer).or_else(|| on_nodes().map(String::from))
}

/// One of the two names, which the cluster may publish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// `api.<domain>` or `*.apps.<domain>`.
    pub hostname: String,
    /// The address or name that it resolves to, once that is known.
    pub target: Option<String>,
    pub(super) purpose: Purpose,
    /// Whether it leads through a router.
    pub(super) is_routed: bool,
    /// False if `spec.services` or `kubeAPIServerDNSName` has taken the name already.
    pub(super) is_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Api,
    Apps,
}

/// Each name that has somewhere to lead, or why the cluster may not have it.
pub fn dns_records(
    validated: &ValidatedCluster,
    record: &Record,
    observed: &Published,
) -> Vec<Result<Listing, String>> {
    let Some(names) = &record.names else { return Vec::new() };
    let platform = &validated.cluster.spec.platform;
    let taken = hostnames::taken(&validated.cluster, &validated.publishing);
    let list = |purpose, hostname: String, target: &Option<String>, is_routed| {
        hostnames::may_take(
            &validated.id,
            &hostname,
            true,
            &validated.operator_config.publishing,
            observed,
        )
        .map_err(|error| error.to_string())?;
        let is_new = taken.iter().all(|taken| taken.hostname != hostname);
        Ok(Listing { hostname, target: target.clone(), purpose, is_routed, is_new })
    };
    let mut dns_records =
        vec![list(Purpose::Api, names.api_name(), &names.api, validated.publishing.api.is_route())];
    let is_routed = platform.passes_ingress_through();
    if is_routed || platform.vips().ingress.is_some() {
        dns_records.push(list(Purpose::Apps, wildcard(&names.domain), &names.apps, is_routed));
    }
    dns_records
}

impl Listing {
    /// A message that says why the name does not work yet. None once it does.
    pub fn wait(
        &self,
        validated: &ValidatedCluster,
        observed: &Published,
        workers: &[IpAddr],
    ) -> Option<String> {
        let hostname = &self.hostname;
        let is_passed_through = self.purpose == Purpose::Apps && self.is_routed;
        let is_held =
            self.purpose == Purpose::Apps && !validated.cluster.spec.platform.is_user_managed();
        match &self.target {
            Some(vip) if is_held && vip.parse().is_ok_and(|vip| workers.contains(&vip)) => Some(
                format!("{hostname} leads to {vip}, which is a worker's: use a free ingressVIP"),
            ),
            None if is_passed_through
                && validated.operator_config.publishing.has_openshift_routes =>
            {
                let reason = admitted(observed, APPS_ROUTE).err().map(|wait| wait.to_string());
                let reason = reason
                    .unwrap_or_else(|| "OpenShift's router does not give its own name".into());
                Some(format!("{hostname}: {reason}"))
            }
            None => Some(format!("{hostname} has no address to lead to yet")),
            Some(_) if is_passed_through && !observed.services.contains_key(INGRESS_SERVICE) => {
                Some(format!(
                    "{hostname} leads nowhere yet: give the label {} to the ingress controller's Service, \
                 with a node port for 443 and externalTrafficPolicy Cluster",
                    label::INGRESS
                ))
            }
            Some(_) => None,
        }
    }

    /// Its record for external-dns, and on OpenShift its Route.
    pub fn manifests(&self, validated: &ValidatedCluster) -> Vec<Manifest> {
        let (record_name, route_name, service) = match self.purpose {
            Purpose::Api => ("dns-api", "kube-apiserver-domain", API),
            Purpose::Apps => ("dns-apps", APPS_ROUTE, INGRESS_SERVICE),
        };
        // A load balancer's own hostname is annotated on its Service.
        let target = self.target.as_ref().filter(|_| self.is_new || self.is_routed);
        let record = target.map(|target| {
            let annotations = dns_record(&self.hostname, Some(target));
            let headless =
                ServiceSpec { cluster_ip: Some("None".into()), ..ServiceSpec::default() };
            let metadata =
                ObjectMeta { annotations: Some(annotations), ..validated.named(record_name) };
            Manifest::new(&validated.id, Service { metadata, spec: Some(headless), status: None })
        });
        let needs_route = self.is_new
            && self.is_routed
            && validated.operator_config.publishing.has_openshift_routes;
        let route = needs_route.then(|| {
            route(
                validated,
                validated.named(route_name),
                Some(&self.hostname),
                [service, API_PORT_NAME],
            )
        });
        record.into_iter().chain(route).collect()
    }
}
