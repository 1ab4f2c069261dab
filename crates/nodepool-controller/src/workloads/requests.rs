//! What a cluster's Services ask of its cloud, and which of that they get.

use std::{ops::RangeInclusive, sync::Arc};

use hangar_blueprint::digest;
use hangar_cloud::{Balancer, Exposure, Ingress, Port};
use hangar_controller_kit::Key;
use hangar_crds::names::label;
use hangar_planner::demand::HeapSize;
use ipnet::IpNet;
use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::ResourceExt;

/// On a Service that Hangar answers: whether it has its load balancer, and if not, why.
pub(super) const CONDITION: &str = "hangar.dev/LoadBalancerReady";
pub(super) const REFUSED: &str = "Refused";

const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;
/// Each takes one of the node ports that all tenants of the infrastructure share.
const MAX_PORTS: usize = 16;
const MAX_RANGES: usize = 100;

/// All that is kept of a Service.
#[derive(Debug, PartialEq)]
pub(super) struct Request {
    pub(super) service: Key,
    created: Option<Time>,
    /// None unless it wants a load balancer from Hangar. An error is why it can have none.
    balancer: Option<Result<Balancer, Unsupported>>,
    /// The node port of its port 443, if it is labelled as the ingress controller's.
    ingress: Option<u16>,
    pub(super) addresses: Vec<Ingress>,
    /// What Hangar last said of it.
    pub(super) condition: Option<Condition>,
}

impl HeapSize for Request {
    fn heap_size(&self) -> usize {
        let Self { service, created: _, balancer, ingress: _, addresses, condition } = self;
        let of_balancer = |it: &Balancer| {
            it.service.heap_size()
                + it.ports.capacity() * size_of::<Port>()
                + it.allowed_clients.capacity() * size_of::<IpNet>()
        };
        let texts = (addresses.iter().flat_map(|at| at.ip.iter().chain(&at.hostname)))
            .chain(condition.iter().flat_map(|it| [&it.type_, &it.status, &it.reason, &it.message]))
            .chain([&service.namespace, &service.name]);
        texts.map(String::heap_size).sum::<usize>()
            + balancer.iter().flatten().map(of_balancer).sum::<usize>()
            + addresses.capacity() * size_of::<Ingress>()
    }
}

impl Request {
    pub(super) fn of(service: Service) -> Option<Arc<Self>> {
        let spec = service.spec.as_ref()?;
        let status = service.status.clone().unwrap_or_default();
        let condition = status.conditions.into_iter().flatten().find(|c| c.type_ == CONDITION);
        let addresses =
            status.load_balancer.and_then(|balancer| balancer.ingress).unwrap_or_default();
        let is_classless =
            spec.type_.as_deref() == Some("LoadBalancer") && spec.load_balancer_class.is_none();
        // An address that Hangar did not give is from a load balancer that the user runs.
        let is_hangars = is_classless && (addresses.is_empty() || condition.is_some());
        let is_ingress = service.labels().contains_key(label::INGRESS) && !is_local(spec);
        let mut ports = spec.ports.iter().flatten().filter_map(port).filter(|_| is_ingress);
        let request = Self {
            service: Key::of(&service),
            created: service.creation_timestamp(),
            balancer: is_hangars.then(|| balancer(&service, spec)),
            ingress: ports.find(|p| (p.protocol, p.port) == ("TCP", 443)).map(|p| p.node_port),
            addresses: addresses
                .into_iter()
                .map(|at| Ingress { ip: at.ip, hostname: at.hostname })
                .collect(),
            condition,
        };
        (is_hangars || request.ingress.is_some() || request.condition.is_some())
            .then(|| Arc::new(request))
    }

    fn is_served(&self) -> bool {
        self.condition.as_ref().is_some_and(|reported| reported.reason != REFUSED)
    }
}

/// What becomes of a request.
#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    /// With its load balancer's key.
    Granted(String),
    Refused(String),
    NotAsked,
}

/// Those that have a load balancer keep it, and what room is left goes to the oldest.
pub(super) fn decide(
    mut requests: Vec<Arc<Request>>,
    limit: usize,
) -> (Exposure, Vec<(Arc<Request>, Decision)>) {
    requests.sort_by(|a, b| (&a.created, &a.service).cmp(&(&b.created, &b.service)));
    let ingress = requests.iter().find_map(|request| request.ingress);
    let mut exposure = Exposure { ingress, ..Exposure::default() };
    requests.sort_by_key(|request| !request.is_served());
    let decisions = requests.into_iter().map(|request| {
        let decision = match request.balancer.as_ref().filter(|_| limit > 0) {
            None => Decision::NotAsked,
            Some(Err(flaw)) => Decision::Refused(flaw.to_string()),
            Some(Ok(_)) if exposure.balancers.len() == limit => Decision::Refused(format!(
                "the cluster's limit of {limit} is reached: delete another load balancer's Service, \
                 or share one through an ingress controller"
            )),
            Some(Ok(balancer)) => {
                let key = digest(&balancer.service);
                exposure.balancers.insert(key.clone(), balancer.clone());
                Decision::Granted(key)
            }
        };
        (request, decision)
    });
    let decisions = decisions.collect();
    (exposure, decisions)
}

fn is_local(spec: &ServiceSpec) -> bool {
    spec.external_traffic_policy.as_deref() == Some("Local")
}

/// Why a Service can have no load balancer from Hangar.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Unsupported {
    #[error("the load balancer sends to every worker: set externalTrafficPolicy to Cluster")]
    LocalTraffic,
    #[error("the infrastructure chooses the address: remove loadBalancerIP")]
    FixedAddress,
    #[error("a load balancer has at most {MAX_PORTS} ports: split the Service")]
    TooManyPorts,
    #[error("each port needs a node port: remove allocateLoadBalancerNodePorts")]
    NoNodePort,
    #[error("loadBalancerSourceRanges takes at most {MAX_RANGES} ranges, such as 192.0.2.0/24")]
    SourceRanges,
}

fn balancer(service: &Service, spec: &ServiceSpec) -> Result<Balancer, Unsupported> {
    let asked = spec.ports.as_deref().unwrap_or_default();
    if is_local(spec) {
        return Err(Unsupported::LocalTraffic);
    }
    if spec.load_balancer_ip.as_ref().is_some_and(|address| !address.is_empty()) {
        return Err(Unsupported::FixedAddress);
    }
    if asked.len() > MAX_PORTS {
        return Err(Unsupported::TooManyPorts);
    }
    let ports = asked.iter().map(port).collect::<Option<_>>();
    Ok(Balancer {
        service: format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any()),
        ports: ports.ok_or(Unsupported::NoNodePort)?,
        allowed_clients: allowed_clients(service, spec)?,
    })
}

fn port(port: &ServicePort) -> Option<Port> {
    let protocol = port.protocol.as_deref().unwrap_or("TCP");
    Some(Port {
        protocol: ["TCP", "UDP", "SCTP"].into_iter().find(|&known| known == protocol)?,
        port: port.port.try_into().ok()?,
        node_port: port.node_port?.try_into().ok().filter(|number| NODE_PORTS.contains(number))?,
    })
}

/// As in Kubernetes, the annotation counts only without the field.
fn allowed_clients(service: &Service, spec: &ServiceSpec) -> Result<Vec<IpNet>, Unsupported> {
    let mut ranges: Vec<_> =
        spec.load_balancer_source_ranges.iter().flatten().map(String::as_str).collect();
    if ranges.is_empty() {
        let annotated =
            service.annotations().get(SOURCE_RANGES).filter(|list| !list.trim().is_empty());
        ranges.extend(annotated.into_iter().flat_map(|list| list.split(',')));
    }
    let parsed = ranges.iter().map(|range| range.trim().parse().ok().as_ref().map(IpNet::trunc));
    let parsed = parsed.collect::<Option<_>>().filter(|_| ranges.len() <= MAX_RANGES);
    parsed.ok_or(Unsupported::SourceRanges)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn request(name: &str, changes: Value) -> Option<Arc<Request>> {
        let mut service = json!({
            "metadata": { "namespace": "shop", "name": name },
            "spec": { "type": "LoadBalancer", "ports": [{ "port": 443, "nodePort": 30443 }] },
            "status": {},
        });
        for (part, fields) in changes.as_object().unwrap() {
            service[part].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        }
        Request::of(serde_json::from_value(service).unwrap())
    }

    fn reported(reason: &str) -> Value {
        let condition = json!({
            "type": CONDITION, "status": "False", "reason": reason, "message": "",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        json!({ "status": { "conditions": [condition] } })
    }

    #[test]
    fn only_ports_and_source_ranges_reach_the_cloud() {
        let changes = json!({
            "metadata": { "annotations": { "metallb.io/address-pool": "a", SOURCE_RANGES: " 192.0.2.7/24" } },
            "spec": { "externalIPs": ["192.0.2.1"], "selector": { "app": "etcd" } },
        });
        let expected = Balancer {
            service: "shop/web".into(),
            ports: vec![Port { protocol: "TCP", port: 443, node_port: 30443 }],
            allowed_clients: vec!["192.0.2.0/24".parse().unwrap()],
        };
        assert_eq!(request("web", changes).unwrap().balancer, Some(Ok(expected)));
    }

    #[test]
    fn what_cannot_be_served_as_asked_is_refused() {
        let many = Value::from_iter((1..=17).map(|n| json!({ "port": n, "nodePort": 30000 + n })));
        for (spec, expected) in [
            (json!({ "externalTrafficPolicy": "Local" }), "set externalTrafficPolicy to Cluster"),
            (json!({ "loadBalancerIP": "192.0.2.1" }), "remove loadBalancerIP"),
            (json!({ "ports": [{ "port": 80 }] }), "needs a node port"),
            (json!({ "ports": [{ "port": 80, "nodePort": 10250 }] }), "needs a node port"),
            (json!({ "ports": many }), "at most 16 ports"),
            (json!({ "loadBalancerSourceRanges": ["010.0.0.0/33"] }), "such as 192.0.2.0/24"),
        ] {
            let (exposure, decisions) =
                decide(vec![request("web", json!({ "spec": spec })).unwrap()], 1);
            assert!(
                matches!(&decisions[0].1, Decision::Refused(why) if why.contains(expected)),
                "{expected}"
            );
            assert_eq!(exposure, Exposure::default());
        }
    }

    #[test]
    fn a_service_of_another_load_balancer_is_left_alone() {
        for changes in [
            json!({ "spec": { "type": "NodePort" } }),
            json!({ "spec": { "loadBalancerClass": "example.com/own" } }),
            json!({ "status": { "loadBalancer": { "ingress": [{ "ip": "192.0.2.1" }] } } }),
        ] {
            assert_eq!(request("web", changes), None);
        }
    }

    #[test]
    fn one_that_has_a_load_balancer_comes_before_older_ones() {
        let granted = |limit| {
            let all = [("a", reported(REFUSED)), ("b", json!({})), ("c", reported("Pending"))];
            let (exposure, _) =
                decide(all.map(|(name, changes)| request(name, changes).unwrap()).into(), limit);
            let mut names: Vec<_> = exposure.balancers.into_values().map(|b| b.service).collect();
            names.sort();
            names.join(" ")
        };
        assert_eq!([0, 1, 2].map(granted), ["", "shop/c", "shop/a shop/c"]);
    }

    #[test]
    fn the_label_names_the_ingress_controller_whatever_the_limit() {
        let changes = json!({ "metadata": { "labels": { label::INGRESS: "" } }, "spec": { "type": "NodePort" } });
        let requests = [request("a", json!({})), request("b", changes)];
        assert_eq!(decide(requests.into_iter().flatten().collect(), 0).0.ingress, Some(30443));
    }
}
