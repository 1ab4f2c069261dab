use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use super::HostedClusterSpec;
use crate::schema::{DNS_NAME, rule, rule_for_edits};

/// A control plane service, and how it is published.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServicePublishing {
    /// The service. Hangar publishes `APIServer`, and its tunnel as `Konnectivity`.
    pub service: ServiceKind,
    /// How it is reached from outside the management cluster.
    pub service_publishing_strategy: PublishingStrategy,
}

/// A control plane service that can be published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceKind {
    /// The Kubernetes API.
    APIServer,
    /// OpenShift's OAuth server, which Hangar does not run.
    OAuthServer,
    /// HyperShift's OIDC discovery service, which Hangar does not run.
    OIDC,
    /// The tunnel through which the API server reaches the workers.
    Konnectivity,
    /// HyperShift's Ignition server, which Hangar does not need.
    Ignition,
    /// OVN's southbound database, which Hangar does not run.
    OVNSbDb,
}

/// How a service is reached from outside the management cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule("has(self.nodePort) == (self.type == 'NodePort')", "type NodePort needs the nodePort block, and no other type takes it"),
    transform = rule("!has(self.loadBalancer) || self.type == 'LoadBalancer'", "only type LoadBalancer takes the loadBalancer block"),
    transform = rule("!has(self.route) || self.type == 'Route'", "only type Route takes the route block"),
)]
pub struct PublishingStrategy {
    /// `LoadBalancer`, `NodePort`, or `Route` for a router that all clusters share.
    #[serde(rename = "type")]
    pub kind: PublishingType,
    /// For `LoadBalancer`.
    pub load_balancer: Option<Hostname>,
    /// For `NodePort`.
    pub node_port: Option<NodePort>,
    /// For `Route`.
    pub route: Option<Hostname>,
}

/// The mechanism that publishes a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PublishingType {
    /// A Service of type LoadBalancer.
    LoadBalancer,
    /// A Service of type NodePort.
    NodePort,
    /// The router that all clusters share, which chooses by TLS server name.
    Route,
    /// The service is not published.
    None,
    /// An S3 bucket, which HyperShift uses for OIDC documents.
    S3,
}

/// The DNS name of a published service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hostname {
    /// The name that clients use. A load balancer's Service is annotated with it for external-dns;
    /// for a Route, make it resolve to the router.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME))]
    pub hostname: Option<String>,
}

/// The address and port of a service that is published on a node port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodePort {
    /// A name or address that reaches the management cluster's nodes.
    #[schemars(length(min = 1, max = 253), pattern(r"^[-a-zA-Z0-9.:]+$"))]
    pub address: String,
    /// The port. Without one, or with 0, the management cluster picks it.
    #[schemars(range(min = 0, max = 65535))]
    pub port: Option<i32>,
}

/// Requires fully qualified host names. The rules go on the list of services, since a rule on an
/// item cannot see its old value.
pub(super) fn hosts_are_qualified(services: &mut Schema) {
    const NAME: &str = "[.][a-zA-Z]{2,}$";
    let name_or_address = format!("{NAME}|^localhost$|^[0-9]+([.][0-9]+){{3}}$|:");
    for (block, field, pattern, otherwise) in [
        ("loadBalancer", "hostname", NAME, ""),
        ("route", "hostname", NAME, ""),
        ("nodePort", "address", &name_or_address, ", or an IP address"),
    ] {
        let at = format!("s.servicePublishingStrategy.{block}");
        rule_for_edits(
            &format!(
                "self.all(s, !has({at}) || !has({at}.{field}) || {at}.{field}.matches('{pattern}'))"
            ),
            &format!("{block}.{field} must be a full DNS name such as api.example.com{otherwise}"),
        )(services);
    }
}

impl PublishingStrategy {
    /// The DNS name that the user gave the load balancer or the route, if any.
    pub fn hostname(&self) -> Option<&str> {
        self.load_balancer.as_ref().or(self.route.as_ref())?.hostname.as_deref()
    }
}

impl HostedClusterSpec {
    /// A service's entry in `services`, and its index.
    pub fn publishing(&self, service: ServiceKind) -> Option<(usize, &PublishingStrategy)> {
        let mut entries = self.services.iter().enumerate();
        let (index, entry) = entries.find(|(_, entry)| entry.service == service)?;
        Some((index, &entry.service_publishing_strategy))
    }
}
