//! A cluster's VIPs, domain, storage driver and clean-up.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use hangar_crds::{HostedCluster, names::annotation::CLEANUP_TIMEOUT, platform::vips::Vips};
use hangar_egress::guard_address;
use ipnet::IpNet;
use kube::ResourceExt;

use crate::{ALLOWED_CLIENTS, Network, Problems, parse_duration, syntax};

const DEFAULT_CLEANUP_TIMEOUT: Duration = Duration::from_mins(10);

pub(super) fn check(cluster: &HostedCluster, network: Option<&Network>, problems: &mut Problems) {
    if let Some(network) = network {
        check_vips(cluster, network, problems);
    }
    // This is the longest name that is derived from the domain.
    if let Some(name) = cluster.domain().map(|domain| format!("https.apps.{domain}"))
        && !(syntax::is_subdomain(&name) && name.split('.').all(syntax::is_dns_label))
    {
        let remedy = "use at most 63 characters between dots, and 253 in all";
        problems.add("spec.dns", format!("{name} cannot be a DNS name: {remedy}"));
    }
    if cluster.spec.storage_driver.as_ref().is_some_and(|d| d.credentials_secret.name.is_empty()) {
        let remedy = "is empty: name the Secret with the driver's credentials";
        problems.add("spec.storageDriver.credentialsSecret.name", remedy);
    }
    if let Some(text) = cluster.annotations().get(CLEANUP_TIMEOUT) {
        problems.note(format!("metadata.annotations[{CLEANUP_TIMEOUT}]"), parse_duration(text));
    }
}

/// How long a deletion waits for the clean-up. A malformed annotation gives the default, so that it
/// cannot block a deletion.
pub fn cleanup_timeout(cluster: &HostedCluster) -> Duration {
    let asked = cluster.annotations().get(CLEANUP_TIMEOUT);
    asked.and_then(|text| parse_duration(text).ok()).unwrap_or(DEFAULT_CLEANUP_TIMEOUT)
}

/// The path of `apiVIP` or `ingressVIP`, which each platform has in its own block.
pub fn vip_path(cluster: &HostedCluster, field: &str) -> String {
    format!("spec.platform.{}.{field}", cluster.spec.platform.kind.to_string().to_lowercase())
}

/// Why an address cannot be a VIP.
#[derive(Debug, PartialEq, thiserror::Error)]
enum VipError {
    #[error("{0}")]
    Reserved(String),
    #[error("is the apiVIP too, which only a UserManaged loadBalancer can serve: use another")]
    Shared,
    #[error(
        "is the apiVIP too, and both need port {0}: use another address, or another \
         apiServer.port"
    )]
    SharedPort(u16),
    #[error(
        "{0} is outside spec.networking.machineNetwork, where no worker could hold it: use a free \
         address there"
    )]
    OutsideMachineNetwork(Ipv4Addr),
    #[error("{0} is in {1}, which the cluster uses inside: move one")]
    InClusterRange(Ipv4Addr, IpNet),
}

fn check_vips(cluster: &HostedCluster, network: &Network, problems: &mut Problems) {
    let platform = &cluster.spec.platform;
    let Vips { api, ingress } = platform.vips();
    let is_user_managed = platform.is_user_managed();
    if let Some(vip) = api {
        problems.note(vip_path(cluster, "apiVIP"), check_address(vip, network));
        if is_user_managed && !network.allowed_clients.is_empty() {
            let remedy =
                "cannot be enforced behind the site's load balancer: remove it, and filter there";
            problems.add(ALLOWED_CLIENTS, remedy);
        }
    }
    let Some(vip) = ingress else { return };
    let is_among_machines = network.machines.is_empty()
        || network.machines.iter().any(|range| range.contains(&IpAddr::V4(vip)));
    let checked = match (is_user_managed, api == ingress) {
        (false, true) => Err(VipError::Shared),
        (false, false) if !is_among_machines => Err(VipError::OutsideMachineNetwork(vip)),
        (true, true) if [80, 443].contains(&network.api_port) => {
            Err(VipError::SharedPort(network.api_port))
        }
        _ => check_address(vip, network),
    };
    problems.note(vip_path(cluster, "ingressVIP"), checked);
}

fn check_address(vip: Ipv4Addr, network: &Network) -> Result<(), VipError> {
    let address = IpAddr::V4(vip);
    guard_address(address).map_err(|error| VipError::Reserved(error.to_string()))?;
    let pods = network.pods.iter().map(|range| range.cidr);
    let mut own = pods.chain(network.services.clone()).chain([network.node_local_api.into()]);
    match own.find(|range| range.contains(&address)) {
        Some(range) => Err(VipError::InClusterRange(vip, range)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{fixtures::cluster, validate_cluster};

    fn with_vips(api: &str, ingress: &str, kind: &str, networking: Value) -> Value {
        let agent = json!({
            "agentNamespace": "hosts",
            "apiVIP": api,
            "ingressVIP": ingress,
            "loadBalancer": { "type": kind },
        });
        json!({ "platform": { "type": "Agent", "agent": agent }, "networking": networking })
    }

    #[test]
    fn only_the_sites_balancer_serves_one_address_for_both_or_one_off_the_workers_network() {
        let machines = || json!({ "machineNetwork": [{ "cidr": "192.0.2.0/24" }] });
        for (api, ingress, refusal) in [
            ("192.0.2.5", "192.0.2.5", "agent.ingressVIP: is the apiVIP too"),
            ("192.0.2.5", "198.51.100.5", "outside spec.networking.machineNetwork"),
        ] {
            let validate =
                |kind| validate_cluster(&cluster(with_vips(api, ingress, kind, machines())), None);
            validate("UserManaged").unwrap();
            validate("ClusterManaged").unwrap_err().assert_only(refusal);
        }
    }

    #[test]
    fn each_mistake_is_one_problem_at_its_field() {
        let managed = |api, ingress| with_vips(api, ingress, "ClusterManaged", json!({}));
        let shared = |api_server| {
            with_vips("192.0.2.5", "192.0.2.5", "UserManaged", json!({ "apiServer": api_server }))
        };
        let driver = |name| json!({ "credentialsSecret": { "name": name } });
        for (fields, expected) in [
            (managed("169.254.0.9", "192.0.2.6"), "agent.apiVIP: 169.254.0.9 is"),
            (managed("192.0.2.5", "172.31.0.9"), "ingressVIP: 172.31.0.9 is in 172.31.0.0/16"),
            (managed("172.20.0.1", "192.0.2.6"), "which the cluster uses inside"),
            (shared(json!({ "port": 443 })), "both need port 443"),
            (shared(json!({ "allowedCIDRBlocks": ["10.0.0.0/8"] })), "filter there"),
            (json!({ "dns": { "baseDomain": "a".repeat(64) } }), "cannot be a DNS name"),
            (json!({ "storageDriver": driver("") }), "credentialsSecret.name: is empty"),
            (
                json!({ "platform": { "type": "None" }, "storageDriver": driver("csi") }),
                "a storage driver is not available on None",
            ),
        ] {
            validate_cluster(&cluster(fields), None).unwrap_err().assert_only(expected);
        }
    }

    #[test]
    fn a_timeout_that_cannot_be_read_is_reported_and_stops_no_deletion() {
        let mut cluster = cluster(json!({}));
        cluster.annotations_mut().insert(CLEANUP_TIMEOUT.into(), "soon".into());
        validate_cluster(&cluster, None).unwrap_err().assert_only("is not a duration");
        assert_eq!(cleanup_timeout(&cluster), DEFAULT_CLEANUP_TIMEOUT);
    }
}
