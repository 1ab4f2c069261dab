//! The VMs are on the infrastructure cluster's network, so the guest's ranges must keep clear of it.

use std::net::IpAddr;

use hangar_platforms::{Network, Problems};
use ipnet::IpNet;
use k8s_openapi::api::{
    core::v1::{Node, Pod, Service},
    networking::v1::ServiceCIDR,
};
use kube::{Api, Client, api::ListParams};

/// A range of the infrastructure cluster's, and what it is used for.
pub(crate) type Used = (&'static str, IpNet);

/// No API gives a cluster's ranges whole, so this gathers every part that is on show.
pub(crate) async fn infrastructure_ranges(client: &Client) -> kube::Result<Vec<Used>> {
    let cached = ListParams::default().match_any();
    let (nodes, own_pods) =
        (Api::<Node>::all(client.clone()), Api::<Pod>::default_namespaced(client.clone()));
    let (services, ranges) = (
        Api::<Service>::namespaced(client.clone(), "default"),
        Api::<ServiceCIDR>::all(client.clone()),
    );
    let (nodes, own_pods, api, ranges) = futures::join!(
        nodes.list(&cached),
        own_pods.list(&cached),
        services.get("kubernetes"),
        ranges.list(&cached)
    );

    let mut used = Vec::new();
    let mut add = |purpose, texts: Option<Vec<String>>| {
        let parse =
            |text: String| text.parse().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from));
        used.extend(texts.into_iter().flatten().filter_map(parse).map(|range| (purpose, range)));
    };
    for node in nodes? {
        add("pods", node.spec.and_then(|spec| spec.pod_cidrs));
        add(
            "nodes",
            node.status.and_then(|s| Some(s.addresses?.into_iter().map(|a| a.address).collect())),
        );
    }
    // Where the network plugin keeps its ranges to itself, Hangar's own pods are a sample.
    for pod in own_pods? {
        add("pods", pod.status.and_then(|status| Some(vec![status.pod_ip?])));
    }
    // ServiceCIDR is served from Kubernetes 1.33.
    for range in ranges.into_iter().flatten() {
        add("Services", range.spec.and_then(|spec| spec.cidrs));
    }
    add("Services", api?.spec.and_then(|spec| spec.cluster_ips));
    Ok(used)
}

pub(crate) fn check(guest: &Network, used: &[Used]) -> Result<(), Problems> {
    let pods = guest.pods.iter().map(|range| ("clusterNetwork", range.cidr));
    let services = guest.services.iter().map(|&range| ("serviceNetwork", range));
    let api = ("apiServer.advertiseAddress", guest.node_local_api.into());
    let mut problems = Problems::default();
    for (field, range) in pods.chain(services).chain([api]) {
        if let Some((purpose, other)) =
            used.iter().find(|(_, other)| range.contains(other) || other.contains(&range))
        {
            problems.add(
                format!("the HostedCluster's spec.networking.{field}"),
                format!(
                    "{range} overlaps {other}, which the infrastructure cluster uses for {purpose}: \
                     create the HostedCluster again with another range"
                ),
            );
        }
    }
    problems.or(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_overlap_whichever_is_the_larger() {
        let guest = Network::parse(&Default::default()).unwrap();
        for (range, is_clear) in [
            ("10.128.0.0/14", true),
            ("10.0.0.0/8", false),
            ("10.133.7.0/24", false),
            ("172.31.0.1/32", false),
            ("172.20.0.0/16", false),
            ("fd00::/8", true),
        ] {
            assert_eq!(
                check(&guest, &[("pods", range.parse().unwrap())]).is_ok(),
                is_clear,
                "{range}"
            );
        }
    }
}
