//! Says whether NetworkPolicies let a connection through, by the rules of the Kubernetes API.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

type Labels = BTreeMap<String, String>;

/// The one named port, which every pod has.
const NAMED_PORT: (&str, i32) = ("https", 8443);

/// One end of a connection, after any Service address has been rewritten.
#[derive(Clone)]
pub(super) struct Host {
    pub(super) address: IpAddr,
    pub(super) pod: Option<Pod>,
}

#[derive(Clone)]
pub(super) struct Pod {
    pub(super) namespace: String,
    pub(super) namespace_labels: Labels,
    pub(super) labels: Labels,
}

pub(super) struct Plugin<'a> {
    pub(super) policies: &'a [NetworkPolicy],
    /// The API leaves this open. Calico and OVN say yes, Cilium no.
    pub(super) blocks_match_pods: bool,
}

type Rule = (Option<Vec<NetworkPolicyPeer>>, Option<Vec<NetworkPolicyPort>>);

impl Plugin<'_> {
    pub(super) fn passes(&self, from: &Host, to: &Host, port: (&str, i32)) -> bool {
        self.lets("Egress", from, to, port) && self.lets("Ingress", to, from, port)
    }

    /// A pod that no policy selects for a direction is open in it. Otherwise any one rule will do.
    fn lets(&self, direction: &str, subject: &Host, other: &Host, port: (&str, i32)) -> bool {
        let Some(pod) = &subject.pod else { return true };
        let mut applying = (self.policies.iter())
            .filter(|policy| policy.metadata.namespace.as_ref() == Some(&pod.namespace))
            .map(|policy| policy.spec.clone().unwrap())
            .filter(|spec| selects(spec.pod_selector.as_ref(), &pod.labels))
            .filter(|spec| spec.policy_types.as_ref().unwrap().iter().any(|t| t == direction))
            .peekable();
        let is_open = applying.peek().is_none();
        let mut rules = applying.flat_map(|spec| -> Vec<Rule> {
            match direction {
                "Ingress" => {
                    spec.ingress.into_iter().flatten().map(|r| (r.from, r.ports)).collect()
                }
                _ => spec.egress.into_iter().flatten().map(|r| (r.to, r.ports)).collect(),
            }
        });
        is_open
            || rules.any(|(peers, ports)| {
                any_or_empty(peers, |peer| self.is_peer(peer, &pod.namespace, other))
                    && any_or_empty(ports, |allowed| is_port(allowed, port))
            })
    }

    fn is_peer(&self, peer: &NetworkPolicyPeer, own_namespace: &str, host: &Host) -> bool {
        if let Some(block) = &peer.ip_block {
            let holds = |range: &String| range.parse::<IpNet>().unwrap().contains(&host.address);
            return (host.pod.is_none() || self.blocks_match_pods)
                && holds(&block.cidr)
                && !block.except.iter().flatten().any(holds);
        }
        host.pod.as_ref().is_some_and(|pod| {
            let is_in_scope = match &peer.namespace_selector {
                Some(namespaces) => selects(Some(namespaces), &pod.namespace_labels),
                None => pod.namespace == own_namespace,
            };
            is_in_scope && selects(peer.pod_selector.as_ref(), &pod.labels)
        })
    }
}

fn any_or_empty<T>(items: Option<Vec<T>>, matches: impl Fn(&T) -> bool) -> bool {
    items.is_none_or(|items| items.is_empty() || items.iter().any(matches))
}

fn selects(selector: Option<&LabelSelector>, labels: &Labels) -> bool {
    selector.is_none_or(|selector| {
        assert_eq!(selector.match_expressions, None, "expressions are not evaluated");
        selector.match_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
    })
}

fn is_port(allowed: &NetworkPolicyPort, (protocol, number): (&str, i32)) -> bool {
    allowed.protocol.as_deref().unwrap_or("TCP") == protocol
        && match &allowed.port {
            None => true,
            &Some(IntOrString::Int(first)) => {
                (first..=allowed.end_port.unwrap_or(first)).contains(&number)
            }
            Some(IntOrString::String(name)) => (&**name, number) == NAMED_PORT,
        }
}
