//! A cluster's address plan.

use std::net::{IpAddr, Ipv4Addr};

use hangar_crds::hosted_cluster::{Cidr, NetworkType, Networking, Switch};
use hangar_egress::ReservedKind;
use ipnet::{IpAdd, IpNet, Ipv4Net};

use crate::Problems;

const PODS: &str = "spec.networking.clusterNetwork";
const SERVICES: &str = "spec.networking.serviceNetwork";
const MACHINES: &str = "spec.networking.machineNetwork";
const API_ADDRESS: &str = "spec.networking.apiServer.advertiseAddress";
const API_PORT: &str = "spec.networking.apiServer.port";
/// The path of the field that limits which clients reach the API, for use in a [`Problems`].
pub const ALLOWED_CLIENTS: &str = "spec.networking.apiServer.allowedCIDRBlocks";

const DEFAULT_API_PORT: u16 = 6443;
const DEFAULT_API_ADDRESS: Ipv4Addr = Ipv4Addr::new(172, 20, 0, 1);

/// kube-apiserver takes a service range of at most 20 host bits.
const MAX_SERVICE_HOST_BITS: u8 = 20;
/// The DNS Service needs the tenth address of the range.
const MIN_SERVICE_HOST_BITS: u8 = 4;
/// kube-controller-manager splits an IPv6 range into at most 2^16 node CIDRs.
const MAX_IPV6_NODE_BITS: u8 = 16;
/// A node CIDR holds the network address, a gateway and at least one pod.
const MIN_POD_HOST_BITS: u8 = 2;

/// A cluster's addresses, parsed and known not to overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    /// One range for each address family, the primary family first.
    pub pods: Vec<PodRange>,
    /// One range for each address family, the primary family first.
    pub services: Vec<IpNet>,
    /// The workers' ranges. It is empty if the spec gives none.
    pub machines: Vec<IpNet>,
    /// The range of Hangar's own pod network, or none where the user brings one.
    pub default_pod_network: Option<Ipv4Net>,
    /// Whether kube-controller-manager gives each Node a `podCIDR`.
    pub allocate_node_cidrs: bool,
    /// The first address of the primary service range.
    pub kubernetes_service: IpAddr,
    /// The tenth address of the primary service range.
    pub dns_service: IpAddr,
    /// Where the node agent listens for the API on every worker.
    pub node_local_api: IpAddr,
    /// The load balancer's port.
    pub api_port: u16,
    /// The ranges that may reach the API. If it is empty, all may.
    pub allowed_clients: Vec<IpNet>,
}

/// One entry of `spec.networking.clusterNetwork`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodRange {
    /// The range that all pods' addresses come from.
    pub cidr: IpNet,
    /// The prefix length of each Node's `podCIDR`.
    pub host_prefix: u8,
}

impl Network {
    /// Checks `spec.networking`, fills in its defaults and derives the well-known addresses.
    pub fn parse(spec: &Networking) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let pods = ranges(PODS, spec.cluster_network.iter().map(|r| &r.cidr), &mut problems);
        let services =
            ranges(SERVICES, spec.service_network.iter().map(|r| &r.cidr), &mut problems);
        let machines =
            ranges(MACHINES, spec.machine_network.iter().map(|r| &r.cidr), &mut problems);
        let all: Vec<_> = pods.iter().chain(&services).chain(&machines).collect();
        let own_pod_network = spec.network_type != NetworkType::Other;

        // A range that did not parse would make the families look mismatched.
        if pods.len() + services.len() == spec.cluster_network.len() + spec.service_network.len() {
            check_families(&pods, &services, &mut problems);
        }
        check_overlaps(&all, &mut problems);
        services.iter().for_each(|range| check_service_size(range, &mut problems));
        for range in pods.iter().filter(|range| own_pod_network && range.is_ipv6()) {
            problems.add(
                range.path(),
                "Hangar's pod network is IPv4 only: use IPv4 ranges, or set networkType: Other \
                 and bring a pod network",
            );
        }
        let pods: Vec<_> = pods.iter().filter_map(|r| pod_range(r, spec, &mut problems)).collect();

        let api = spec.api_server.clone().unwrap_or_default();
        let primary = services.first().map(|range| range.net);
        let node_local_api = node_local_api(api.advertise_address.as_deref(), &all);
        let node_local_api = problems.note(API_ADDRESS, node_local_api);
        let api_port = problems.note(API_PORT, api_port(api.port));
        let allowed_clients = (api.allowed_cidr_blocks.iter().enumerate())
            .filter_map(|(i, cidr)| problems.note(format!("{ALLOWED_CLIENTS}[{i}]"), parse(cidr)))
            .collect();

        let (Some(primary), Some(node_local_api), Some(api_port)) =
            (primary, node_local_api, api_port)
        else {
            return Err(problems);
        };
        problems.or(Self {
            default_pod_network: pods.iter().find_map(|range| match range.cidr {
                IpNet::V4(net) if own_pod_network => Some(net),
                _ => None,
            }),
            pods,
            services: services.iter().map(|range| range.net).collect(),
            machines: machines.iter().map(|range| range.net).collect(),
            allocate_node_cidrs: own_pod_network
                || spec.allocate_node_cidrs != Some(Switch::Disabled),
            kubernetes_service: nth_address(primary, 1),
            dns_service: nth_address(primary, 10),
            node_local_api,
            api_port,
            allowed_clients,
        })
    }
}

/// What is wrong with one field of `spec.networking`.
#[derive(Debug, PartialEq, thiserror::Error)]
enum NetworkError {
    #[error("{0:?} is not a range: write one such as 10.132.0.0/14")]
    NotARange(String),
    #[error("{net} has host bits set: write {}", .net.trunc())]
    HostBits { net: IpNet },
    #[error("{0} is {1}: use a private range")]
    ReservedRange(IpNet, ReservedKind),
    #[error("{cidr} cannot be split into /{asked} shares: use {shortest} to {longest}")]
    HostPrefix { cidr: IpNet, asked: i32, shortest: u8, longest: u8 },
    #[error("{0:?} is not an IP address: write one, or remove it")]
    NotAnAddress(String),
    #[error("{0} is IPv6, and pods reach the API over IPv4: use such an address")]
    Ipv6Api(IpAddr),
    #[error("{0} is {1}: use a private address that nothing else has")]
    ReservedAddress(IpAddr, ReservedKind),
    #[error(
        "{origin}{address} is inside {range} in {path}: make the cluster with an address outside \
         its ranges"
    )]
    ApiInRange { origin: &'static str, address: IpAddr, range: IpNet, path: String },
    #[error("{0} is not a port: use 1 to 65535")]
    Port(i32),
}

/// A range, and where in the spec it was written.
struct Range {
    list: &'static str,
    index: usize,
    net: IpNet,
}

impl Range {
    fn path(&self) -> String {
        format!("{}[{}].cidr", self.list, self.index)
    }

    fn is_ipv6(&self) -> bool {
        self.net.addr().is_ipv6()
    }
}

fn ranges<'a>(
    list: &'static str,
    cidrs: impl Iterator<Item = &'a Cidr>,
    problems: &mut Problems,
) -> Vec<Range> {
    let usable = |net: IpNet| match ReservedKind::address(net.addr()) {
        Some(reserved) => Err(NetworkError::ReservedRange(net, reserved)),
        None => Ok(net),
    };
    let range = |(index, cidr)| {
        let net = problems.note(format!("{list}[{index}].cidr"), parse(cidr).and_then(usable))?;
        Some(Range { list, index, net })
    };
    cidrs.enumerate().filter_map(range).collect()
}

fn parse(Cidr(text): &Cidr) -> Result<IpNet, NetworkError> {
    match text.parse::<IpNet>() {
        Ok(net) if net == net.trunc() => Ok(net),
        Ok(net) => Err(NetworkError::HostBits { net }),
        Err(_) => Err(NetworkError::NotARange(text.clone())),
    }
}

fn check_families(pods: &[Range], services: &[Range], problems: &mut Problems) {
    let mut each_is_valid = true;
    for (list, ranges) in [(PODS, pods), (SERVICES, services)] {
        match ranges {
            [_] => continue,
            [first, second] if first.is_ipv6() != second.is_ipv6() => continue,
            _ => problems.add(list, "takes one range, or one IPv4 and one IPv6 range"),
        }
        each_is_valid = false;
    }
    if each_is_valid && !pods.iter().map(Range::is_ipv6).eq(services.iter().map(Range::is_ipv6)) {
        problems.add(
            SERVICES,
            "its address families differ from clusterNetwork's: list the same families in the \
             same order",
        );
    } else if each_is_valid && services.first().is_some_and(Range::is_ipv6) {
        problems.add(
            SERVICES,
            "IPv6-only and IPv6-first networks are not supported, since pods reach the API over \
             IPv4: list an IPv4 range first, here and in clusterNetwork",
        );
    }
}

fn check_overlaps(ranges: &[&Range], problems: &mut Problems) {
    for (position, range) in ranges.iter().enumerate() {
        for earlier in ranges.iter().take(position) {
            if range.net.contains(&earlier.net) || earlier.net.contains(&range.net) {
                let net = range.net;
                let other = earlier.net;
                let place = earlier.path();
                problems.add(range.path(), format!("{net} overlaps {other} in {place}: move one"));
            }
        }
    }
}

fn check_service_size(range: &Range, problems: &mut Problems) {
    let net = range.net;
    let shortest = net.max_prefix_len() - MAX_SERVICE_HOST_BITS;
    let longest = net.max_prefix_len() - MIN_SERVICE_HOST_BITS;
    if !(shortest..=longest).contains(&net.prefix_len()) {
        let size = if net.prefix_len() < shortest { "large" } else { "small" };
        problems.add(
            range.path(),
            format!(
                "{net} is too {size} for Services: use a prefix from /{shortest} to /{longest}"
            ),
        );
    }
}

fn pod_range(range: &Range, spec: &Networking, problems: &mut Problems) -> Option<PodRange> {
    let cidr = range.net;
    let shortest = cidr.prefix_len();
    let mut longest = cidr.max_prefix_len() - MIN_POD_HOST_BITS;
    if range.is_ipv6() {
        longest = longest.min(shortest + MAX_IPV6_NODE_BITS);
    }
    if shortest > longest {
        problems.add(range.path(), format!("{cidr} has no room for pods: use a larger range"));
        return None;
    }

    let host_prefix = match spec.cluster_network.get(range.index)?.host_prefix {
        None | Some(0) => Ok(default_host_prefix(cidr).min(longest)),
        Some(asked) => (shortest..=longest)
            .find(|&fits| asked == i32::from(fits))
            .ok_or(NetworkError::HostPrefix { cidr, asked, shortest, longest }),
    };
    let host_prefix = problems.note(format!("{PODS}[{}].hostPrefix", range.index), host_prefix)?;
    Some(PodRange { cidr, host_prefix })
}

/// The usual prefix length of a node CIDR, or a longer one if that would leave room for only one
/// node.
fn default_host_prefix(cidr: IpNet) -> u8 {
    let (usual, node_bits) = if cidr.addr().is_ipv4() { (23, 2) } else { (64, 8) };
    if cidr.prefix_len() < usual { usual } else { cidr.prefix_len() + node_bits }
}

fn node_local_api(asked: Option<&str>, ranges: &[&Range]) -> Result<IpAddr, NetworkError> {
    let (address, origin) = match asked {
        None | Some("") => (DEFAULT_API_ADDRESS.into(), "the default "),
        Some(text) => match text.parse::<IpAddr>() {
            Ok(address) => (address, ""),
            Err(_) => {
                return Err(NetworkError::NotAnAddress(text.into()));
            }
        },
    };
    if address.is_ipv6() {
        return Err(NetworkError::Ipv6Api(address));
    }
    if let Some(reserved) = ReservedKind::address(address) {
        return Err(NetworkError::ReservedAddress(address, reserved));
    }
    match ranges.iter().find(|range| range.net.contains(&address)) {
        Some(range) => {
            Err(NetworkError::ApiInRange { origin, address, range: range.net, path: range.path() })
        }
        None => Ok(address),
    }
}

fn api_port(asked: Option<i32>) -> Result<u16, NetworkError> {
    let Some(asked) = asked else { return Ok(DEFAULT_API_PORT) };
    let port = u16::try_from(asked).ok().filter(|&port| port != 0);
    port.ok_or(NetworkError::Port(asked))
}

fn nth_address(net: IpNet, n: u8) -> IpAddr {
    match net {
        IpNet::V4(net) => net.network().saturating_add(u32::from(n)).into(),
        IpNet::V6(net) => net.network().saturating_add(u128::from(n)).into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const SERVICE_RANGES: [&str; 2] = ["172.31.0.0/16", "fd02::/112"];

    fn network(spec: Value) -> Result<Network, Problems> {
        Network::parse(&serde_json::from_value(spec).unwrap())
    }

    fn plan(pods: &[&str], services: &[&str]) -> Value {
        let list = |cidrs: &[&str]| cidrs.iter().map(|c| json!({ "cidr": c })).collect::<Value>();
        json!({
            "networkType": "Other",
            "clusterNetwork": list(pods),
            "serviceNetwork": list(services),
        })
    }

    #[test]
    fn the_defaults_make_a_whole_plan() {
        let expected = Network {
            pods: vec![PodRange { cidr: "10.132.0.0/14".parse().unwrap(), host_prefix: 23 }],
            services: vec!["172.31.0.0/16".parse().unwrap()],
            machines: Vec::new(),
            default_pod_network: "10.132.0.0/14".parse().ok(),
            allocate_node_cidrs: true,
            kubernetes_service: [172, 31, 0, 1].into(),
            dns_service: [172, 31, 0, 10].into(),
            node_local_api: [172, 20, 0, 1].into(),
            api_port: 6443,
            allowed_clients: Vec::new(),
        };
        assert_eq!(network(json!({})), Ok(expected));
    }

    #[test]
    fn a_dual_stack_network_has_its_well_known_addresses_in_ipv4() {
        let spec = plan(&["10.132.0.0/14", "fd01::/48"], &["172.31.0.0/16", "fd02::/112"]);
        let network = network(spec).unwrap();
        let addresses = [network.kubernetes_service, network.dns_service, network.node_local_api];
        assert_eq!(addresses.map(|a| a.to_string()), ["172.31.0.1", "172.31.0.10", "172.20.0.1"]);
        assert_eq!(network.default_pod_network, None);
    }

    #[test]
    fn an_unset_host_prefix_fits_the_range() {
        for (pods, expected) in [
            (&["10.0.0.0/8"][..], 23),
            (&["10.0.0.0/22"], 23),
            (&["10.0.0.0/24"], 26),
            (&["10.0.0.0/29"], 30),
            (&["10.0.0.0/14", "fd01::/32"], 48),
            (&["10.0.0.0/14", "fd01::/56"], 64),
            (&["10.0.0.0/14", "fd01::/64"], 72),
        ] {
            let network = network(plan(pods, &SERVICE_RANGES[..pods.len()])).unwrap();
            assert_eq!(network.pods.last().unwrap().host_prefix, expected, "{pods:?}");
        }
    }

    #[test]
    fn only_a_users_own_pod_network_can_do_without_node_ranges() {
        for (kind, switch, expected) in [
            ("Other", None, true),
            ("Other", Some("Disabled"), false),
            ("OVNKubernetes", Some("Disabled"), true),
        ] {
            let network = network(json!({ "networkType": kind, "allocateNodeCIDRs": switch }));
            assert_eq!(network.unwrap().allocate_node_cidrs, expected, "{kind} {switch:?}");
        }
    }

    #[test]
    fn each_mistake_is_one_problem_at_its_field() {
        let pods =
            |cidr, prefix| json!({ "clusterNetwork": [{ "cidr": cidr, "hostPrefix": prefix }] });
        let services = |cidr| json!({ "serviceNetwork": [{ "cidr": cidr }] });
        let machines = |cidr| json!({ "machineNetwork": [{ "cidr": cidr }] });
        let address = |address| json!({ "apiServer": { "advertiseAddress": address } });
        let mut dual_stack = plan(&["10.0.0.0/14", "fd01::/48"], &["172.31.0.0/16", "fd02::/112"]);
        dual_stack["networkType"] = json!("OVNKubernetes");
        let mut fine_shares = plan(&["10.0.0.0/14", "fd01::/48"], &SERVICE_RANGES);
        fine_shares["clusterNetwork"][1]["hostPrefix"] = json!(65);

        for (spec, expected) in [
            (pods("10.0.0.0/33", 0), "clusterNetwork[0].cidr: \"10.0.0.0/33\" is not a range"),
            (pods("10.0.0.1/14", 0), "has host bits set: write 10.0.0.0/14"),
            (pods("10.0.0.0/31", 0), "has no room for pods"),
            (pods("10.0.0.0/16", 15), "hostPrefix: 10.0.0.0/16 cannot be split into /15 shares"),
            (pods("10.0.0.0/16", -1), "use 16 to 30"),
            (fine_shares, "use 48 to 64"),
            (services("10.133.0.0/16"), "overlaps 10.132.0.0/14"),
            (services("10.0.0.0/11"), "too large for Services: use a prefix from /12 to /28"),
            (services("10.0.0.0/29"), "too small for Services"),
            (services("169.254.0.0/16"), "is link-local"),
            (machines("10.0.0.0/8"), "machineNetwork[0].cidr: 10.0.0.0/8 overlaps"),
            (machines("172.20.0.0/24"), "advertiseAddress: the default 172.20.0.1 is inside"),
            (plan(&["10.0.0.0/16", "10.1.0.0/16"], &["10.2.0.0/16"]), "clusterNetwork: takes one"),
            (plan(&["10.0.0.0/16"], &[]), "serviceNetwork: takes one"),
            (plan(&["10.0.0.0/16"], &["fd02::/112"]), "families differ"),
            (dual_stack, "clusterNetwork[1].cidr: Hangar's pod network is IPv4 only"),
            (address("api"), "is not an IP address"),
            (plan(&["fd01::/48"], &["fd02::/112"]), "serviceNetwork: IPv6-only and IPv6-first"),
            (address("fd00::1"), "advertiseAddress: fd00::1 is IPv6"),
            (address("127.0.0.1"), "is loopback"),
            (address("172.31.0.9"), "is inside 172.31.0.0/16"),
            (json!({ "apiServer": { "port": 0 } }), "port: 0 is not a port"),
            (json!({ "apiServer": { "allowedCIDRBlocks": ["1/8"] } }), "allowedCIDRBlocks[0]"),
        ] {
            network(spec).unwrap_err().assert_only(expected);
        }
    }

    #[test]
    fn all_problems_are_reported_at_once() {
        let problems = network(plan(&["10.0.0.1/14"], &["172.16.0.0/8"])).unwrap_err();
        assert_eq!(problems.iter().count(), 2, "{problems}");
    }
}
