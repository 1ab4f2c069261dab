//! The Services and OpenShift Routes that publish a cluster.

use std::collections::BTreeMap;

use hangar_crds::names::label;
use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use serde_json::json;

use super::{API, ROUTER_PORT_NAME, ROUTER_SERVICE, TUNNEL};
use crate::{
    Manifest,
    component::AGENT_PORT,
    manifest::{map, named, non_empty, strings},
    record::Record,
    strategy::Strategy,
    validated::ValidatedCluster,
    workload::service_port,
};

/// external-dns reads the first by default until 0.22, and the second from then on.
const EXTERNAL_DNS: [&str; 2] = ["external-dns.alpha.kubernetes.io", "external-dns.kubernetes.io"];
/// The name of the port on the pods and on their Services.
pub(super) const API_PORT_NAME: &str = "https";
const AGENT_PORT_NAME: &str = "agents";

pub(crate) fn services(validated: &ValidatedCluster) -> Vec<Manifest> {
    let api_port = port(API_PORT_NAME, validated.network.api_port);
    let agent_port = port(AGENT_PORT_NAME, agent_service_port(validated));
    let component = |name| map([(label::COMPONENT, name)]);
    let how = &validated.publishing.api;
    let services = match &validated.publishing.tunnel {
        // Each port leads only to the pods that have a port of that name.
        None => {
            vec![service(validated, API, how, validated.id.labels(), vec![api_port, agent_port])]
        }
        Some(tunnel) => vec![
            service(validated, API, how, component(API), vec![api_port]),
            service(validated, TUNNEL, tunnel, component(TUNNEL), vec![agent_port]),
        ],
    };
    services.into_iter().map(|service| Manifest::new(&validated.id, service)).collect()
}

/// The tunnel's port on its Service. It always differs from the API's, since the two may share a
/// load balancer.
pub(super) fn agent_service_port(validated: &ValidatedCluster) -> u16 {
    AGENT_PORT + u16::from(validated.network.api_port == AGENT_PORT)
}

fn port(name: &str, number: u16) -> ServicePort {
    ServicePort {
        target_port: Some(IntOrString::String(name.into())),
        ..service_port(name, "TCP", number.into())
    }
}

fn service(
    validated: &ValidatedCluster,
    name: &str,
    strategy: &Strategy,
    selector: BTreeMap<String, String>,
    mut ports: Vec<ServicePort>,
) -> Service {
    let mut metadata = validated.named(name);
    let mut spec = ServiceSpec::default();
    let platform = &validated.cluster.spec.platform;
    let vip = platform.vips().api.filter(|_| name == API).map(|vip| vip.to_string());
    let kind = match strategy {
        // The site's own load balancer sends to the node ports.
        Strategy::LoadBalancer { hostname } if vip.is_some() && platform.is_user_managed() => {
            metadata.annotations = hostname.as_ref().map(|name| dns_record(name, vip.as_deref()));
            "NodePort"
        }
        Strategy::LoadBalancer { hostname } => {
            spec.load_balancer_ip = vip;
            metadata.annotations = hostname.as_ref().map(|name| dns_record(name, None));
            let clients = non_empty(strings(&validated.network.allowed_clients));
            spec.load_balancer_source_ranges = clients.filter(|_| name == API);
            "LoadBalancer"
        }
        Strategy::NodePort { port, .. } => {
            ports.iter_mut().for_each(|only| only.node_port = *port);
            "NodePort"
        }
        Strategy::Route { .. } => "ClusterIP",
    };
    let spec = ServiceSpec {
        type_: Some(kind.into()),
        selector: Some(selector),
        ports: Some(ports),
        ..spec
    };
    Service { metadata, spec: Some(spec), status: None }
}

/// A Service's annotations for external-dns. Without a `target`, the name leads to the Service.
pub(super) fn dns_record(hostname: &str, target: Option<&str>) -> BTreeMap<String, String> {
    let fields = [("hostname", Some(hostname)), ("target", target)];
    let under =
        |prefix| fields.map(|(key, value)| Some((format!("{prefix}/{key}"), value?.into())));
    EXTERNAL_DNS.into_iter().flat_map(under).flatten().collect()
}

/// The API resource of OpenShift's Routes, for which Hangar has no type.
pub fn route_resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("route.openshift.io", "v1", "Route"))
}

pub(crate) fn routes(validated: &ValidatedCluster, record: &Record) -> Vec<Manifest> {
    let settings = &validated.operator_config.publishing;
    let mut routes = Vec::new();
    if !settings.has_openshift_routes {
        return routes;
    }
    let mut add =
        |metadata, host: Option<&str>, to| routes.push(route(validated, metadata, host, to));
    if let Strategy::Route { hostname } = &validated.publishing.api {
        let api = [API, API_PORT_NAME];
        add(validated.named(API), hostname.as_deref(), api);
        let custom = validated.custom_dns_name().map(str::to_ascii_lowercase);
        if custom.is_some() && custom != *hostname {
            add(validated.named("kube-apiserver-custom"), custom.as_deref(), api);
        }
        // Only Hangar's router can open an envelope, and a Route stays within its namespace.
        let beside_router = named(&settings.namespace, &validated.id.control_plane_namespace());
        add(beside_router, Some(&record.envelope_name()), [ROUTER_SERVICE, ROUTER_PORT_NAME]);
    }
    if validated.publishing.routes_the_tunnel() {
        // By default a client always reaches the same pod, but an agent has to connect to all of
        // them.
        let balance = [("haproxy.router.openshift.io/balance".into(), "random".into())];
        let metadata = ObjectMeta { annotations: Some(balance.into()), ..validated.named(TUNNEL) };
        add(metadata, Some(&record.tunnel_server_name), [TUNNEL, AGENT_PORT_NAME]);
    }
    routes
}

/// Without a `host`, OpenShift makes one up under its own domain.
pub(super) fn route(
    validated: &ValidatedCluster,
    metadata: ObjectMeta,
    host: Option<&str>,
    [service, port]: [&str; 2],
) -> Manifest {
    let mut spec = json!({
        "to": { "kind": "Service", "name": service },
        "port": { "targetPort": port },
        "tls": { "termination": "passthrough" },
    });
    if let (Some(spec), Some(host)) = (spec.as_object_mut(), host) {
        match host.strip_prefix("*.") {
            // A wildcard Route is written as any one host in the domain.
            Some(domain) => spec.extend([
                ("host".into(), format!("https.{domain}").into()),
                ("wildcardPolicy".into(), "Subdomain".into()),
            ]),
            None => spec.extend([("host".into(), host.into())]),
        }
    }
    let resource = route_resource();
    let route = DynamicObject::new("", &resource).data(json!({ "spec": spec }));
    Manifest::dynamic(&validated.id, resource, DynamicObject { metadata, ..route })
}
