//! What the management cluster reports of its Services, Routes and nodes.

use std::{collections::BTreeMap, net::IpAddr};

use hangar_crds::names::{ClusterId, label};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Service, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::DynamicObject;
use serde::Deserialize;

/// What was observed on the management cluster that bears on publishing one cluster.
#[derive(Clone, Debug, Default)]
pub struct Published {
    /// The Services in the control plane namespace, by name.
    pub services: BTreeMap<String, ServiceState>,
    /// The OpenShift Routes there that a router has answered, by name.
    pub routes: BTreeMap<String, RouteState>,
    /// The shared router's Service, if it is installed.
    pub router: Option<ServiceState>,
    /// The address of one Ready node.
    pub node_address: Option<String>,
    /// The addresses of all Ready nodes.
    pub node_addresses: Vec<String>,
    /// Who has claimed the hostnames that the cluster could want, or any that overlap those.
    pub holders: BTreeMap<String, ClusterId>,
    /// When this was observed.
    pub seen_at: Timestamp,
}

/// The parts of a Service that publishing depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceState {
    /// Its `spec.type`.
    pub kind: ServiceType,
    /// None for a headless Service.
    pub cluster_ip: Option<IpAddr>,
    /// Its load balancer's names and addresses, the best first.
    pub load_balancer: Vec<String>,
    /// The number of its first port.
    pub port: i32,
    /// The node port of its first port.
    pub node_port: Option<i32>,
    /// All its ports, in order.
    pub ports: Vec<PortState>,
    /// Whether a cloud backend made it, to reach the cluster's workers.
    pub leads_to_workers: bool,
    /// Whether its pods see their clients' own addresses.
    pub keeps_client_addresses: bool,
    /// Its `creationTimestamp`.
    pub created: Timestamp,
}

/// One port of a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortState {
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: String,
    /// The port on the Service's address.
    pub port: i32,
    /// The port on each node, if one is allocated.
    pub node_port: Option<i32>,
    /// The port on the pods. None if it is given by name.
    pub target_port: Option<u16>,
}

impl From<ServicePort> for PortState {
    fn from(port: ServicePort) -> Self {
        Self {
            protocol: port.protocol.unwrap_or_else(|| "TCP".into()),
            port: port.port,
            node_port: port.node_port,
            target_port: match port.target_port {
                Some(IntOrString::Int(number)) => number.try_into().ok(),
                _ => None,
            },
        }
    }
}

/// A Service's `spec.type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServiceType {
    /// `ClusterIP`, or any other type that is not exposed outside the cluster.
    #[default]
    ClusterIp,
    /// Exposed on a port of every node.
    NodePort,
    /// Exposed by a load balancer.
    LoadBalancer,
}

impl From<Service> for ServiceState {
    fn from(service: Service) -> Self {
        let ingress = service.status.and_then(|s| s.load_balancer?.ingress).unwrap_or_default();
        let spec = service.spec.unwrap_or_default();
        let ports: Vec<_> = spec.ports.into_iter().flatten().map(PortState::from).collect();
        // A load balancer with only a name may be a proxy, which connects from its own address.
        let may_proxy = (ingress.iter())
            .any(|entry| entry.ip.is_none() || entry.ip_mode.as_deref() == Some("Proxy"));
        Self {
            kind: match spec.type_.as_deref() {
                Some("LoadBalancer") => ServiceType::LoadBalancer,
                Some("NodePort") => ServiceType::NodePort,
                _ => ServiceType::ClusterIp,
            },
            cluster_ip: spec.cluster_ip.and_then(|address| address.parse().ok()),
            // A name outlives the addresses behind it.
            load_balancer: (ingress.into_iter())
                .flat_map(|entry| [entry.hostname, entry.ip])
                .flatten()
                .collect(),
            port: ports.first().map_or(0, |first| first.port),
            node_port: ports.first().and_then(|first| first.node_port),
            ports,
            leads_to_workers: spec.selector.is_some_and(|labels| labels.contains_key(label::MARK)),
            keeps_client_addresses: spec.external_traffic_policy.as_deref() == Some("Local")
                && !may_proxy,
            created: service.metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
        }
    }
}

/// What OpenShift's routers have made of a Route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RouteState {
    /// A router serves it.
    Admitted {
        /// The Route's host, which OpenShift may have generated.
        host: String,
        /// The router's own name, which resolves whether or not `host` does.
        router: Option<String>,
    },
    /// No router serves it, and one gave this reason.
    Rejected(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ingress {
    host: String,
    router_canonical_hostname: Option<String>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

impl RouteState {
    /// None until a router has answered.
    pub fn of(route: &DynamicObject) -> Option<Self> {
        let mut rejection = None;
        for ingress in Vec::<Ingress>::deserialize(route.data.pointer("/status/ingress")?).ok()? {
            match ingress.conditions.into_iter().find(|condition| condition.r#type == "Admitted") {
                Some(answer) if answer.status == "True" => {
                    let router = ingress.router_canonical_hostname;
                    return Some(Self::Admitted { host: ingress.host, router });
                }
                // Its message could name another tenant's namespace.
                Some(answer) if answer.status == "False" => rejection = Some(answer.reason),
                _ => {}
            }
        }
        rejection.map(Self::Rejected)
    }
}
