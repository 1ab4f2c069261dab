//! How a cluster's API is published, and under which names.

use std::net::IpAddr;

use hangar_crds::{
    HostedCluster,
    common::LocalRef,
    hosted_cluster::{PublishingType, ServingCerts},
};

use super::repeats;
use crate::{Network, Problems, address::Reserved, network::ALLOWED_CLIENTS, syntax};

pub(super) fn check(cluster: &HostedCluster, network: Option<&Network>, problems: &mut Problems) {
    let spec = &cluster.spec;
    for index in repeats(&spec.services, |entry| entry.service) {
        let remedy = "an earlier entry has the same service: remove one";
        problems.add(format!("spec.services[{index}].service"), remedy);
    }
    check_strategy(cluster, network, problems);

    let api_server = spec.configuration.as_ref().and_then(|c| c.api_server.as_ref());
    if let Some(certificates) = api_server.and_then(|config| config.serving_certs.as_ref()) {
        check_named_certificates(certificates, &own_names(cluster, network), problems);
    }
}

fn check_strategy(cluster: &HostedCluster, network: Option<&Network>, problems: &mut Problems) {
    let Some((index, strategy)) = cluster.spec.api_publishing() else { return };
    let path = format!("spec.services[{index}].servicePublishingStrategy");
    match (strategy.kind, &strategy.node_port) {
        (PublishingType::LoadBalancer, _) => {}
        (PublishingType::NodePort, Some(node_port)) => {
            let address = check_node_address(&node_port.address, network);
            problems.note(format!("{path}.nodePort.address"), address);
            let api = cluster.spec.networking.api_server.as_ref();
            if api.is_some_and(|api| !api.allowed_cidr_blocks.is_empty()) {
                problems.add(
                    ALLOWED_CLIENTS,
                    "cannot be enforced on a NodePort: publish the API by LoadBalancer, or remove \
                     this and use a firewall",
                );
            }
        }
        (PublishingType::NodePort, None) => {
            problems.add(format!("{path}.nodePort"), "is missing: give the nodes' address");
        }
        (other, _) => problems.add(
            format!("{path}.type"),
            format!("the API cannot be published by {other:?}: use LoadBalancer or NodePort"),
        ),
    }
}

fn check_node_address(host: &str, network: Option<&Network>) -> Result<(), String> {
    const REMEDY: &str = "use a name or address of the management cluster's nodes";
    // A management cluster on the user's own machine publishes its ports on loopback.
    if let Some(reserved) = Reserved::host(host).filter(|&kind| kind != Reserved::Loopback) {
        return Err(format!("{host} is {reserved}: {REMEDY}"));
    }
    let Ok(address) = host.parse::<IpAddr>() else {
        let is_name = syntax::is_subdomain(&host.to_ascii_lowercase());
        return if is_name { Ok(()) } else { Err(format!("{host:?} is no host: {REMEDY}")) };
    };
    let mut services = network.iter().flat_map(|network| &network.services);
    match services.find(|range| range.contains(&address)) {
        Some(range) => Err(format!(
            "{address} is inside the service network {range}, where workers could not reach it: \
             move one"
        )),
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
    if let Some((_, strategy)) = cluster.spec.api_publishing() {
        names.extend(strategy.load_balancer.iter().filter_map(|lb| lb.hostname.clone()));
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
            (published(json!({ "type": "Route" })), "type: the API cannot be published by Route"),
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
