//! The NetworkPolicies of a control plane namespace.
//!
//! One policy denies everything, and one for each kind of pod admits what that kind needs. Other
//! tenants are kept out by ingress rules, since egress rules are not enough: some network plugins
//! count pods as part of any address range, and others never do.

mod destinations;
#[cfg(test)]
mod evaluator;
mod infrastructure;
mod rules;
mod storage;
#[cfg(test)]
mod tests;
mod workloads;

use std::{net::SocketAddr, sync::Arc};

use hangar_crds::{names::label, platform::PlatformType};
use ipnet::IpNet;
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;

use self::rules::{Labels, Rule, dns, in_namespace, in_namespaces, outside, pods, policy};
pub(crate) use self::storage::storage_egress_policy;
pub use self::{
    destinations::{Backend, Destination, destinations, named_service},
    infrastructure::{external_vm_ingress_policy, external_vm_policy},
    workloads::workload_ingress_policy,
};
use crate::{
    Manifest,
    component::{AGENT_PORT, API_PORT, Component, EGRESS_PORT, ETCD_CLIENT_PORT, ETCD_PEER_PORT},
    manifest::map,
    record::Record,
    validated::ValidatedCluster,
};

/// The ports of OpenShift's router pods, and of Hangar's.
const ROUTER_PORTS: [u16; 2] = [443, 8443];
/// Where KubeVirt's importers report their progress.
const IMPORT_PROGRESS_PORT: u16 = 8443;
const CDI_COMPONENT: &str = "cdi.kubevirt.io";

/// The management cluster's own addresses.
#[derive(Clone, Debug, Default)]
pub struct Management {
    /// The endpoints of its API server. Empty while they are unknown.
    pub api: Vec<SocketAddr>,
    /// Its nodes' pod ranges.
    pub pods: Vec<IpNet>,
    /// The Services that a tenant's URL may point to, which excludes Hangar's namespace and those
    /// of control planes.
    pub services: Vec<Arc<Backend>>,
}

/// The policies of the control plane namespace. Until the management API's addresses are known, no
/// address is known to be safe, so the policies that allow egress beyond the management cluster are
/// left out.
pub fn network_policies(
    validated: &ValidatedCluster,
    record: &Record,
    management: &Management,
) -> Vec<Manifest> {
    if !validated.operator_config.isolation.is_enabled {
        return Vec::new();
    }
    let has_vms = validated.cluster.spec.platform.kind == PlatformType::KubeVirt;
    let mut policies = vec![policy(validated, "deny-all", Labels::new(), vec![], vec![])];
    policies.extend(control_plane(validated));
    if has_vms {
        policies.extend(kubevirt(validated));
    }
    if !management.api.is_empty() {
        policies.extend(egress_policies(validated, record, management, has_vms));
    }
    policies
}

fn component(name: &str) -> Labels {
    map([(label::COMPONENT, name)])
}

fn virtual_machines() -> Labels {
    map([("kubevirt.io", "virt-launcher")])
}

fn importers() -> Labels {
    map([(CDI_COMPONENT, "importer")])
}

fn hangar(validated: &ValidatedCluster, role: &str) -> NetworkPolicyPeer {
    in_namespace(
        &validated.operator_config.publishing.namespace,
        map([("app.kubernetes.io/component", role)]),
    )
}

/// The pods through which a Route arrives.
fn routers(validated: &ValidatedCluster) -> Vec<NetworkPolicyPeer> {
    let mut routers = vec![hangar(validated, "router")];
    if validated.operator_config.publishing.has_openshift_routes {
        routers.extend(openshift_routers());
    }
    routers
}

/// OpenShift's routers may run on the host network, which OpenShift represents by a labelled
/// namespace.
fn openshift_routers() -> [NetworkPolicyPeer; 2] {
    ["ingress", "host-network"].map(|group| {
        let key = format!("policy-group.network.openshift.io/{group}");
        in_namespaces(map([(&key, "")]), Labels::new())
    })
}

/// Behind a load balancer or node port, a client can appear to come from anywhere.
fn published(validated: &ValidatedCluster, port: u16, is_routed: bool) -> Rule {
    if is_routed { Rule::tcp(routers(validated), [port]) } else { Rule::tcp_with_anyone([port]) }
}

fn control_plane(validated: &ValidatedCluster) -> Vec<Manifest> {
    let own = |name| pods(component(name));
    let to_api = || Rule::tcp([own("kube-apiserver")], [API_PORT]);
    let between_members = || Rule::tcp([own("etcd")], [ETCD_CLIENT_PORT, ETCD_PEER_PORT]);
    let add = |name, ingress, egress: Vec<Rule>| {
        policy(validated, name, component(name), ingress, [egress, dns()].concat())
    };
    let etcd_clients = [own("kube-apiserver"), hangar(validated, "hostedcluster-controller")];
    let api_clients = [
        own("kube-controller-manager"),
        own("kube-scheduler"),
        own("tunnel"),
        hangar(validated, "hostedcluster-controller"),
        hangar(validated, "nodepool-controller"),
    ];
    vec![
        add(
            "etcd",
            vec![Rule::tcp(etcd_clients, [ETCD_CLIENT_PORT]), between_members()],
            vec![between_members()],
        ),
        add(
            "kube-apiserver",
            vec![
                Rule::tcp(api_clients, [API_PORT]),
                published(validated, API_PORT, validated.publishing.api.is_route()),
            ],
            vec![
                Rule::tcp([own("etcd")], [ETCD_CLIENT_PORT]),
                Rule::tcp([own("tunnel")], [EGRESS_PORT]),
            ],
        ),
        add("kube-controller-manager", vec![], vec![to_api()]),
        add("kube-scheduler", vec![], vec![to_api()]),
        add(
            "tunnel",
            vec![
                Rule::tcp([own("kube-apiserver")], [EGRESS_PORT]),
                published(validated, AGENT_PORT, validated.publishing.routes_the_tunnel()),
            ],
            vec![to_api()],
        ),
    ]
}

fn kubevirt(validated: &ValidatedCluster) -> [Manifest; 2] {
    let between_workers = || Rule::all([pods(virtual_machines())]);
    // Within the cluster, a published address is rewritten to a pod's before any policy applies.
    let to_control_plane = vec![
        between_workers(),
        Rule::tcp([pods(component("kube-apiserver"))], [API_PORT]),
        Rule::tcp([pods(component("tunnel"))], [AGENT_PORT]),
        Rule::tcp(routers(validated), ROUTER_PORTS),
    ];
    let cdi = in_namespaces(Labels::new(), map([(CDI_COMPONENT, "cdi-deployment")]));
    [
        policy(
            validated,
            "virtual-machines",
            virtual_machines(),
            vec![between_workers()],
            [to_control_plane, dns()].concat(),
        ),
        policy(
            validated,
            "importers",
            importers(),
            vec![Rule::tcp([cdi], [IMPORT_PROGRESS_PORT])],
            dns(),
        ),
    ]
}

fn egress_policies(
    validated: &ValidatedCluster,
    record: &Record,
    management: &Management,
    has_vms: bool,
) -> Vec<Manifest> {
    let denied = &validated.operator_config.isolation.denied;
    let external = outside(&management.api, denied);
    let called = destinations(validated);
    let mut policies = Vec::from([Component::ApiServer, Component::Tunnel].map(|caller| {
        let own = called.iter().filter(|destination| destination.caller == caller);
        let rules = own.flat_map(|own| destinations::egress_to(&own.url, validated, management));
        (caller.name(), component(caller.name()), rules.collect())
    }));
    if has_vms {
        let endpoints = record.endpoint.iter().chain(&record.tunnel_endpoint);
        let own_ports: Vec<_> = endpoints.flat_map(|at| u16::try_from(at.port)).collect();
        // Pod ranges are closed too: at a pod's address, another cluster's API would be reachable
        // whatever clients it allows.
        let closed = [&denied[..], &management.pods].concat();
        let beyond_pods = outside(&management.api, &closed).everything(&own_ports);
        policies.push(("virtual-machines", virtual_machines(), beyond_pods));
        policies.push(("importers", importers(), external.everything(&[])));
    }
    let policies =
        policies.into_iter().filter(|(_, _, egress): &(_, _, Vec<Rule>)| !egress.is_empty());
    policies
        .map(|(name, pods, egress)| policy(validated, &format!("{name}-out"), pods, vec![], egress))
        .collect()
}
