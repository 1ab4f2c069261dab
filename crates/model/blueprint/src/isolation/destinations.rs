//! The URLs that a spec makes its control plane call, and the egress rules for them.

use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::util::intstr::IntOrString};
use url::Url;

use super::{
    Management,
    rules::{Labels, Rule, in_namespace, outside},
};
use crate::{component::Component, validated::ValidatedCluster};

/// A URL that a pod of the control plane calls.
pub struct Destination {
    /// The path of the spec field that names it.
    pub field: String,
    /// The URL, of which the host and port decide the rule.
    pub url: Url,
    pub(super) caller: Component,
}

/// The pods and ports behind a Service of the management cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    /// The Service's namespace.
    pub namespace: String,
    name: String,
    selector: Labels,
    /// Each TCP port and its target. A headless Service has none, since it rewrites no port.
    ports: Option<Vec<(i32, IntOrString)>>,
}

/// The API server calls an unmanaged etcd and OIDC issuers, and the tunnel the audit webhook.
pub fn destinations(validated: &ValidatedCluster) -> Vec<Destination> {
    let inputs = &validated.inputs;
    let mut found = Vec::new();
    let mut add = |caller, field: &str, url: &str| {
        let url = Url::parse(url.trim());
        found.extend(url.map(|url| Destination { field: field.into(), url, caller }));
    };
    for url in inputs.unmanaged_etcd.iter().flat_map(|etcd| etcd.endpoint.split(',')) {
        add(Component::ApiServer, "spec.etcd.unmanaged.endpoint", url);
    }
    for (index, (provider, _)) in inputs.oidc.iter().enumerate() {
        let path = format!("spec.configuration.authentication.oidcProviders[{index}].issuer");
        add(Component::ApiServer, &format!("{path}.issuerURL"), &provider.issuer.issuer_url);
        if let Some(url) = &provider.issuer.discovery_url {
            add(Component::ApiServer, &format!("{path}.discoveryURL"), url);
        }
    }
    if let Some(webhook) = &inputs.audit_webhook {
        add(Component::Tunnel, "spec.auditWebhook", &format!("https://{}", webhook.authority));
    }
    found
}

/// The namespace and the Service in a name such as `audit.logging.svc.cluster.local`.
pub fn named_service(url: &Url) -> Option<(&str, &str)> {
    let labels: Vec<_> = url.domain()?.trim_end_matches('.').split('.').collect();
    match labels.as_slice() {
        [.., name, namespace, "svc"] | [.., name, namespace, "svc", "cluster", "local"] => {
            Some((namespace, name))
        }
        _ => None,
    }
}

/// Opens the URL's port: on the pods of the Service that it names, or else outside the cluster.
pub(super) fn egress_to(
    url: &Url,
    validated: &ValidatedCluster,
    management: &Management,
) -> Vec<Rule> {
    let port = url.port_or_known_default();
    let Some(named) = named_service(url) else {
        return outside(&management.api, &validated.operator_config.isolation.denied)
            .only(port.as_slice());
    };
    let mut services = management.services.iter();
    let service = services.find(|service| (&*service.namespace, &*service.name) == named);
    let rule = service.zip(port).and_then(|(service, port)| service.rule_for_port(port.into()));
    rule.into_iter().collect()
}

impl Backend {
    /// None for a Service that selects no pods. An empty selector in a policy would select them all.
    pub fn of(service: Service) -> Option<Self> {
        let spec = service.spec.filter(|spec| spec.type_.as_deref() != Some("ExternalName"))?;
        let ports = (spec.ports.into_iter().flatten())
            .filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
            .map(|port| (port.port, port.target_port.unwrap_or(IntOrString::Int(port.port))));
        Some(Self {
            namespace: service.metadata.namespace?,
            name: service.metadata.name?,
            selector: spec.selector.filter(|selector| !selector.is_empty())?,
            ports: (spec.cluster_ip.as_deref() != Some("None")).then(|| ports.collect()),
        })
    }

    /// Opens the target of the Service's `port`, since a policy sees a connection after the Service
    /// has rewritten it.
    fn rule_for_port(&self, port: i32) -> Option<Rule> {
        let target = match &self.ports {
            Some(ports) => ports.iter().find(|(own, _)| *own == port)?.1.clone(),
            None => IntOrString::Int(port),
        };
        Some(Rule::tcp_target(in_namespace(&self.namespace, self.selector.clone()), target))
    }
}
