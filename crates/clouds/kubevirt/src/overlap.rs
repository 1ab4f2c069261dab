//! The VMs are on the infrastructure cluster's network, so the guest's ranges must keep clear of it.

use std::net::IpAddr;

use hangar_cloud::Error;
use hangar_validation::{Network, Problems};
use ipnet::IpNet;
use serde_json::Value;

use crate::{
    api::{Api, Kind, NODE, SERVICE},
    json::{items, text},
};

const POD: Kind = Kind::new("v1", "Pod", "pods");
/// Served from Kubernetes 1.33.
const SERVICE_CIDR: Kind = Kind::new("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs");

/// A range of the infrastructure cluster's, and what it is used for.
pub(crate) type UsedRange = (&'static str, IpNet);

/// No API gives a cluster's ranges whole, so this gathers every part that Hangar may see.
pub(crate) async fn infrastructure_ranges(api: &Api) -> Result<Vec<UsedRange>, Error> {
    let mut used = Vec::new();
    let mut add = |purpose, found: Option<&str>| {
        let parse = |text: &str| text.parse().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from));
        used.extend(found.and_then(parse).map(|range| (purpose, range)));
    };
    for node in api.try_list(NODE, None, "").await?.into_iter().flatten() {
        items(&node.data, "/spec/podCIDRs").for_each(|range| add("pods", range.as_str()));
        items(&node.data, "/status/addresses").for_each(|at| add("nodes", text(at, "/address")));
    }
    // Where the network plugin keeps its ranges to itself, the nearest pods are a sample.
    for pod in api.try_list(POD, Some(api.home_namespace()), "").await?.into_iter().flatten() {
        add("pods", text(&pod.data, "/status/podIP"));
    }
    let ranges = api.try_list(SERVICE_CIDR, None, "").await?;
    let own = api.try_list(SERVICE, Some("default"), "metadata.name=kubernetes").await?;
    for (objects, pointer) in [(ranges, "/spec/cidrs"), (own, "/spec/clusterIPs")] {
        let listed = objects.iter().flatten().flat_map(|object| items(&object.data, pointer));
        listed.map(Value::as_str).for_each(|range| add("Services", range));
    }
    Ok(used)
}

pub(crate) fn check(guest: &Network, used: &[UsedRange]) -> Result<(), Problems> {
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
