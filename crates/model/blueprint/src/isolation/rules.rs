//! The pieces that policies are made of.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use hangar_egress::metadata_ranges;
use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{
        IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule,
        NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

use crate::{
    Manifest,
    manifest::{map, non_empty, strings},
    validated::ValidatedCluster,
};

/// Empty selects everything.
pub(super) type Labels = BTreeMap<String, String>;

/// Admits `ports` to or from `peers`. Kubernetes reads either, when empty, as "any".
#[derive(Clone)]
pub(super) struct Rule {
    peers: Vec<NetworkPolicyPeer>,
    ports: Vec<NetworkPolicyPort>,
}

impl Rule {
    pub(super) fn all(peers: impl Into<Vec<NetworkPolicyPeer>>) -> Self {
        Self { peers: peers.into(), ports: Vec::new() }
    }

    pub(super) fn tcp(
        peers: impl Into<Vec<NetworkPolicyPeer>>,
        ports: impl IntoIterator<Item = u16>,
    ) -> Self {
        Self { peers: peers.into(), ports: ports.into_iter().map(|n| port("TCP", n)).collect() }
    }

    /// `target` is a number, or the name of a port of the peer's.
    pub(super) fn tcp_target(peer: NetworkPolicyPeer, target: IntOrString) -> Self {
        let only = NetworkPolicyPort { port: Some(target), ..port("TCP", 0) };
        Self { peers: vec![peer], ports: vec![only] }
    }

    pub(super) fn tcp_with_anyone(ports: impl IntoIterator<Item = u16>) -> Self {
        Self::tcp([], ports)
    }

    pub(super) fn on(peers: Vec<NetworkPolicyPeer>, protocol: &str, number: u16) -> Self {
        Self { peers, ports: vec![port(protocol, number)] }
    }
}

fn port(protocol: &str, number: u16) -> NetworkPolicyPort {
    let protocol = Some(protocol.into());
    let port = Some(IntOrString::Int(number.into()));
    NetworkPolicyPort { protocol, port, end_port: None }
}

/// A resolver can be a pod or a cache on the node. OpenShift's listens on a port of its own.
pub(super) fn dns() -> Vec<Rule> {
    let rule =
        |peers, number| Rule { peers, ports: vec![port("UDP", number), port("TCP", number)] };
    vec![rule(vec![], 53), rule(vec![in_namespace("openshift-dns", Labels::new())], 5353)]
}

fn selector(labels: Labels) -> Option<LabelSelector> {
    let match_labels = Some(labels).filter(|labels| !labels.is_empty());
    Some(LabelSelector { match_labels, match_expressions: None })
}

/// Selects pods in the policy's own namespace.
pub(super) fn pods(labels: Labels) -> NetworkPolicyPeer {
    NetworkPolicyPeer { pod_selector: selector(labels), ..NetworkPolicyPeer::default() }
}

pub(super) fn in_namespaces(namespaces: Labels, labels: Labels) -> NetworkPolicyPeer {
    NetworkPolicyPeer { namespace_selector: selector(namespaces), ..pods(labels) }
}

pub(super) fn in_namespace(name: &str, labels: Labels) -> NetworkPolicyPeer {
    in_namespaces(map([("kubernetes.io/metadata.name", name)]), labels)
}

fn block(range: IpNet, except: Vec<String>) -> NetworkPolicyPeer {
    let block = IPBlock { cidr: range.to_string(), except: non_empty(except) };
    NetworkPolicyPeer { ip_block: Some(block), ..NetworkPolicyPeer::default() }
}

/// Every address but the management API's, metadata services' and those that the admin denies.
pub(super) struct Outside<'a> {
    blocks: Vec<NetworkPolicyPeer>,
    management_api: &'a [SocketAddr],
    denied: &'a [IpNet],
}

pub(super) fn outside<'a>(management_api: &'a [SocketAddr], denied: &'a [IpNet]) -> Outside<'a> {
    let hosts = management_api.iter().map(|address| IpNet::from(address.ip()));
    let closed: Vec<_> = hosts.chain(metadata_ranges()).chain(denied.iter().copied()).collect();
    let closed = IpNet::aggregate(&closed);
    let families = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    let open = families.map(|any| IpNet::new_assert(any, 0)).into_iter();
    let blocks = (open.filter(|all| !closed.contains(all)))
        .map(|all| block(all, strings(closed.iter().filter(|&range| all.contains(range)))));
    Outside { blocks: blocks.collect(), management_api, denied }
}

impl Outside<'_> {
    pub(super) fn only(&self, ports: &[u16]) -> Vec<Rule> {
        let anywhere = Rule::tcp(self.blocks.clone(), ports.iter().copied());
        let rules = [anywhere, self.on_api_hosts(ports)].into_iter();
        rules.filter(|rule| !rule.peers.is_empty() && !rule.ports.is_empty()).collect()
    }

    /// Opens all ports, except that on the management API's hosts it opens only those `needed`.
    pub(super) fn everything(&self, needed: &[u16]) -> Vec<Rule> {
        let on_api_hosts = Some(self.on_api_hosts(needed)).filter(|rule| !rule.ports.is_empty());
        let rules = [Rule::all(self.blocks.clone())].into_iter().chain(on_api_hosts);
        rules.filter(|rule| !rule.peers.is_empty()).collect()
    }

    /// In a small cluster, the management API's hosts also serve node ports and the ingress.
    fn on_api_hosts(&self, ports: &[u16]) -> Rule {
        let hosts = self.management_api.iter().map(SocketAddr::ip);
        let hosts = hosts.filter(|host| !self.denied.iter().any(|range| range.contains(host)));
        let is_api_port = |port| self.management_api.iter().any(|api| api.port() == port);
        Rule::tcp(
            hosts.map(|host| block(host.into(), Vec::new())).collect::<Vec<_>>(),
            ports.iter().copied().filter(|&port| !is_api_port(port)),
        )
    }
}

pub(super) fn policy(
    validated: &ValidatedCluster,
    name: &str,
    pods: Labels,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
) -> Manifest {
    let spec = Some(spec(pods, ingress, egress));
    Manifest::new(&validated.id, NetworkPolicy { metadata: validated.named(name), spec })
}

pub(super) fn spec(pods: Labels, ingress: Vec<Rule>, egress: Vec<Rule>) -> NetworkPolicySpec {
    let from = |Rule { peers, ports }| NetworkPolicyIngressRule {
        from: non_empty(peers),
        ports: non_empty(ports),
    };
    let to = |Rule { peers, ports }| NetworkPolicyEgressRule {
        to: non_empty(peers),
        ports: non_empty(ports),
    };
    NetworkPolicySpec {
        pod_selector: selector(pods),
        policy_types: Some(strings(["Ingress", "Egress"])),
        ingress: non_empty(ingress.into_iter().map(from)),
        egress: non_empty(egress.into_iter().map(to)),
    }
}
