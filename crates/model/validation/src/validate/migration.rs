//! Whether a running cluster can change its management cluster.

use hangar_crds::{HostedCluster, hosted_cluster::ServiceKind, platform::PlatformType};

use crate::Problems;

/// Checks that a cluster can migrate. Its workers must not depend on the management cluster that it
/// leaves, whose nodes have `node_addresses`, and its API must keep its address.
pub fn validate_migration(
    cluster: &HostedCluster,
    has_pools: bool,
    node_addresses: &[String],
) -> Result<(), Problems> {
    let mut problems = Problems::default();
    let platform = &cluster.spec.platform;
    let api = cluster.spec.publishing(ServiceKind::APIServer).map(|(_, strategy)| strategy);
    let reason = match api.and_then(|api| api.node_port.as_ref()) {
        Some(at) if node_addresses.contains(&at.address) => Some("is at a node's own address"),
        Some(at) => at.port.is_none_or(|port| port == 0).then_some("has no node port of its own"),
        None => api.and_then(|api| api.hostname()).is_none().then_some("has no hostname"),
    };
    if let Some(reason) = reason {
        let remedy = "only a hostname, or a fixed node port behind an address of yours, can move";
        problems.add("spec.services", format!("the API {reason}: {remedy}"));
    }
    let bound_machines = match platform.kind {
        PlatformType::KubeVirt if platform.credentials_secret().is_none() => Some("VMs"),
        PlatformType::Agent => Some("hosts"),
        _ => None,
    };
    if let Some(machines) = bound_machines.filter(|_| has_pools) {
        let cause = format!("its {machines} belong to this management cluster");
        problems.add("spec.platform", format!("{cause}: delete its pools first"));
    }
    problems.or(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::cluster;

    fn published(how: Value) -> HostedCluster {
        cluster(
            json!({ "services": [{ "service": "APIServer", "servicePublishingStrategy": how }] }),
        )
    }

    #[test]
    fn a_cluster_moves_only_if_its_address_and_its_workers_can() {
        let nodes = ["10.0.0.1".to_owned()];
        let port = |at| published(json!({ "type": "NodePort", "nodePort": at }));
        let named = published(json!({ "type": "Route", "route": { "hostname": "api.test" } }));
        for movable in [&named, &port(json!({ "address": "10.0.0.9", "port": 30001 }))] {
            assert_eq!(validate_migration(movable, false, &nodes), Ok(()));
        }
        for (cluster, has_pools, expected) in [
            (cluster(json!({})), false, "has no hostname"),
            (published(json!({ "type": "LoadBalancer" })), false, "has no hostname"),
            (port(json!({ "address": "10.0.0.1", "port": 30001 })), false, "a node's own address"),
            (port(json!({ "address": "api.test" })), false, "no node port of its own"),
            (named, true, "its VMs belong to this management cluster"),
        ] {
            validate_migration(&cluster, has_pools, &nodes).unwrap_err().assert_only(expected);
        }
    }
}
