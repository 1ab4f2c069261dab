//! How a cluster's API and tunnel are published, and under which names.

use std::net::IpAddr;

use hangar_crds::{
    HostedCluster,
    common::LocalRef,
    hosted_cluster::{
        HostedClusterSpec, PublishingStrategy, PublishingType,
        ServiceKind::{APIServer, Konnectivity},
        ServingCerts,
    },
};
use hangar_egress::ReservedKind;
use ipnet::IpNet;

use super::duplicate_indexes;
use crate::{
    Network, Problems,
    network::ALLOWED_CLIENTS,
    syntax::{self, MAX_LABEL_LENGTH},
};

/// Why a service cannot be published at a host name or an address.
#[derive(Debug, PartialEq, thiserror::Error)]
enum HostError {
    #[error("{0} is an address: use a name that resolves to the router")]
    IsAddress(String),
    #[error("{0} is too long: DNS allows {MAX_LABEL_LENGTH} between dots")]
    LongLabel(String),
    #[error("{0} is {1}: use a name or address of the management cluster's nodes")]
    Reserved(String, ReservedKind),
    #[error("{0:?} is no host: use a name or address of the management cluster's nodes")]
    Malformed(String),
    #[error("{0} is inside the service network {1}, where workers could not reach it: move one")]
    InServiceNetwork(IpAddr, IpNet),
}

pub(super) fn check(cluster: &HostedCluster, network: Option<&Network>, problems: &mut Problems) {
    let spec = &cluster.spec;
    for index in duplicate_indexes(&spec.services, |entry| entry.service) {
        let remedy = "an earlier entry has the same service: remove one";
        problems.add(format!("spec.services[{index}].service"), remedy);
    }
    for (index, strategy) in [APIServer, Konnectivity].iter().flat_map(|&s| spec.publishing(s)) {
        let path = format!("spec.services[{index}].servicePublishingStrategy");
        check_strategy(&path, strategy, network, problems);
    }
    check_node_ports(spec, problems);

    let api_server = spec.configuration.as_ref().and_then(|c| c.api_server.as_ref());
    if let Some(certificates) = api_server.and_then(|config| config.serving_certs.as_ref()) {
        check_named_certificates(certificates, &own_names(cluster, network), problems);
    }
}

fn check_strategy(
    path: &str,
    strategy: &PublishingStrategy,
    network: Option<&Network>,
    problems: &mut Problems,
) {
    match (strategy.kind, &strategy.node_port) {
        (PublishingType::LoadBalancer, _) => {}
        (PublishingType::Route, _) => {
            let hostname = strategy.hostname().map_or(Ok(()), check_server_name);
            problems.note(format!("{path}.route.hostname"), hostname);
        }
        (PublishingType::NodePort, Some(node_port)) => {
            let address = check_node_address(&node_port.address, network);
            problems.note(format!("{path}.nodePort.address"), address);
        }
        (PublishingType::NodePort, None) => {
            problems.add(format!("{path}.nodePort"), "is missing: give the nodes' address");
        }
        (other, _) => problems.add(
            format!("{path}.type"),
            format!("nothing can be published by {other:?}: use LoadBalancer, NodePort or Route"),
        ),
    }
}

/// The router routes by TLS server name (SNI), which cannot be an IP address.
fn check_server_name(hostname: &str) -> Result<(), HostError> {
    if hostname.rsplit('.').next().is_some_and(|last| last.chars().all(|c| c.is_ascii_digit())) {
        return Err(HostError::IsAddress(hostname.into()));
    }
    match hostname.split('.').find(|label| label.len() > MAX_LABEL_LENGTH) {
        Some(label) => Err(HostError::LongLabel(label.into())),
        None => Ok(()),
    }
}

fn check_node_ports(spec: &HostedClusterSpec, problems: &mut Problems) {
    let node_port = |service| {
        let (index, strategy) = spec.publishing(service)?;
        Some((index, strategy.node_port.as_ref()?.port.filter(|&port| port != 0)))
    };
    let Some((_, api_port)) = node_port(APIServer) else { return };
    if spec.networking.api_server.as_ref().is_some_and(|api| !api.allowed_cidr_blocks.is_empty()) {
        problems.add(
            ALLOWED_CLIENTS,
            "cannot be enforced on a NodePort: publish the API by LoadBalancer or Route, or \
             remove this and use a firewall",
        );
    }
    if let Some((index, port @ Some(_))) = node_port(Konnectivity)
        && port == api_port
    {
        let path = format!("spec.services[{index}].servicePublishingStrategy.nodePort.port");
        problems.add(path, "is the API's too: use another, or leave it out");
    }
}

fn check_node_address(host: &str, network: Option<&Network>) -> Result<(), HostError> {
    // A management cluster on the user's own machine publishes its ports on loopback.
    if let Some(reserved) = ReservedKind::host(host).filter(|&kind| kind != ReservedKind::Loopback)
    {
        return Err(HostError::Reserved(host.into(), reserved));
    }
    let Ok(address) = host.parse::<IpAddr>() else {
        let is_name = syntax::is_subdomain(&host.to_ascii_lowercase());
        return if is_name { Ok(()) } else { Err(HostError::Malformed(host.into())) };
    };
    let mut services = network.iter().flat_map(|network| &network.services);
    match services.find(|range| range.contains(&address)) {
        Some(range) => Err(HostError::InServiceNetwork(address, *range)),
        None => Ok(()),
    }
}

/// The names under which Hangar's own clients expect Hangar's own certificate.
fn own_names(cluster: &HostedCluster, network: Option<&Network>) -> Vec<String> {
    let namespace = cluster.id().control_plane_namespace();
    let mut names = vec!["localhost".to_owned()];
    for (service, namespace) in [("kubernetes", "default"), ("kube-apiserver", &namespace)] {
        names.push(service.into());
        let domains = ["", ".svc", ".svc.cluster.local"];
        names.extend(domains.map(|domain| format!("{service}.{namespace}{domain}")));
    }
    if let Some((_, strategy)) = cluster.spec.publishing(APIServer) {
        names.extend(strategy.hostname().map(String::from));
        names.extend(strategy.node_port.iter().map(|port| port.address.clone()));
    }
    if let Some(network) = network {
        names.extend([network.kubernetes_service, network.node_local_api].map(|a| a.to_string()));
    }
    names
}

fn check_named_certificates(certs: &ServingCerts, own_names: &[String], problems: &mut Problems) {
    for (index, certificate) in certs.named_certificates.iter().enumerate() {
        let path = format!("spec.configuration.apiServer.servingCerts.namedCertificates[{index}]");
        if LocalRef::name_in(&certificate.serving_certificate).is_none() {
            let remedy = "is empty: name the Secret with the certificate";
            problems.add(format!("{path}.servingCertificate.name"), remedy);
        }
        for pattern in &certificate.names {
            if let Some(name) = own_names.iter().find(|name| covers(pattern, name)) {
                problems.add(
                    format!("{path}.names"),
                    format!(
                        "{pattern} covers {name}, where workers expect the cluster's own \
                         certificate: use another name, and set it as kubeAPIServerDNSName"
                    ),
                );
            }
        }
    }
}

fn covers(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix("*."), name.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
        _ => pattern.eq_ignore_ascii_case(name),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{fixtures::cluster, validate_cluster};

    fn published(strategy: Value) -> Value {
        json!({ "services": [{ "service": "APIServer", "servicePublishingStrategy": strategy }] })
    }

    fn node_port(address: &str) -> Value {
        published(json!({ "type": "NodePort", "nodePort": { "address": address } }))
    }

    fn route(hostname: &str) -> Value {
        published(json!({ "type": "Route", "route": { "hostname": hostname } }))
    }

    fn fixed_port() -> Value {
        json!({ "type": "NodePort", "nodePort": { "address": "10.0.0.7", "port": 30443 } })
    }

    fn tunnel(strategy: Value) -> Value {
        let mut fields = published(fixed_port());
        let entry = json!({ "service": "Konnectivity", "servicePublishingStrategy": strategy });
        fields["services"].as_array_mut().unwrap().push(entry);
        fields
    }

    fn certificate_for(name: &str) -> Value {
        let mut fields = published(
            json!({ "type": "LoadBalancer", "loadBalancer": { "hostname": "api.example.com" } }),
        );
        let certificate = json!({ "names": [name], "servingCertificate": { "name": "tls" } });
        fields["configuration"]["apiServer"]["servingCerts"]["namedCertificates"] =
            json!([certificate]);
        fields
    }

    #[test]
    fn sound_publishing_passes() {
        for fields in [
            node_port("Nodes.example.com"),
            node_port("127.0.0.1"),
            node_port("fd12::7"),
            route("api.example.com"),
            tunnel(json!({ "type": "Route" })),
            certificate_for("public.example.com"),
            certificate_for("*.api.example.com"),
            certificate_for("*.com"),
        ] {
            assert_eq!(validate_cluster(&cluster(fields), None).err(), None);
        }
    }

    #[test]
    fn each_mistake_is_one_problem_at_its_field() {
        let entry =
            json!({ "service": "Ignition", "servicePublishingStrategy": { "type": "Route" } });
        let mut filtered = node_port("10.0.0.7");
        filtered["networking"]["apiServer"]["allowedCIDRBlocks"] = json!(["10.0.0.0/8"]);
        for (fields, expected) in [
            (json!({ "services": [entry, entry] }), "spec.services[1].service: an earlier entry"),
            (published(json!({ "type": "S3" })), "type: nothing can be published by S3"),
            (tunnel(json!({ "type": "None" })), "services[1].servicePublishingStrategy.type"),
            (tunnel(fixed_port()), "services[1].servicePublishingStrategy.nodePort.port: is the"),
            (route("192.0.2.1"), "route.hostname: 192.0.2.1 is an address"),
            (route(&format!("{}.test", "a".repeat(64))), "is too long"),
            (published(json!({ "type": "NodePort" })), "nodePort: is missing"),
            (node_port("172.31.0.7"), "is inside the service network 172.31.0.0/16"),
            (node_port("169.254.0.7"), "nodePort.address: 169.254.0.7 is link-local"),
            (node_port("example.com:6443"), "is no host"),
            (filtered, "allowedCIDRBlocks: cannot be enforced on a NodePort"),
            (certificate_for("*.Example.com"), "covers api.example.com"),
            (certificate_for("*.default.svc"), "covers kubernetes.default.svc"),
            (certificate_for("172.20.0.1"), "covers 172.20.0.1"),
        ] {
            validate_cluster(&cluster(fields), None).unwrap_err().assert_only(expected);
        }
    }
}
