use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use super::HostedClusterSpec;
use crate::schema::{DNS_NAME, rule, rule_for_edits};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServicePublishing {
    /// The service. Hangar publishes `APIServer`, and its tunnel as `Konnectivity`.
    pub service: ServiceKind,
    /// How it is reached from outside the management cluster.
    pub service_publishing_strategy: PublishingStrategy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceKind {
    APIServer,
    OAuthServer,
    OIDC,
    Konnectivity,
    Ignition,
    OVNSbDb,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PublishingType {
    LoadBalancer,
    NodePort,
    Route,
    None,
    S3,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hostname {
    /// The name that clients use. A load balancer's Service is annotated with it for external-dns;
    /// for a Route, make it resolve to the router.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME))]
    pub hostname: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodePort {
    /// A name or address that reaches the management cluster's nodes.
    #[schemars(length(min = 1, max = 253), pattern(r"^[-a-zA-Z0-9.:]+$"))]
    pub address: String,
    /// The port. Without one, or with 0, the management cluster picks it.
    #[schemars(range(min = 0, max = 65535))]
    pub port: Option<i32>,
}

/// On the list of services, since a rule cannot see the old value of one of its items.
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
