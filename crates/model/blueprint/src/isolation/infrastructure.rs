//! The NetworkPolicies of a cluster's VMs on an external infrastructure cluster.
//!
//! Several clusters may share the namespace there, so these select by the cluster's mark.

use hangar_crds::names::{ClusterId, label};
use ipnet::IpNet;
use k8s_openapi::api::networking::v1::NetworkPolicySpec;

use super::{
    ROUTER_PORTS, component, openshift_routers,
    rules::{Labels, Rule, dns, in_namespace, in_namespaces, outside, pods, spec},
    virtual_machines,
};
use crate::{
    component::{AGENT_PORT, API_PORT},
    manifest::map,
};

fn marked(mark: &str) -> Labels {
    virtual_machines().into_iter().chain(map([(label::MARK, mark)])).collect()
}

/// The VMs accept only each other, and reach neither metadata services nor `closed`.
pub fn external_vm_policy(cluster: &ClusterId, mark: &str, closed: &[IpNet]) -> NetworkPolicySpec {
    let between_workers = || Rule::all([pods(marked(mark))]);
    // The infrastructure cluster may be the management cluster, where published addresses are
    // rewritten to pods'.
    let own = |name| in_namespace(&cluster.control_plane_namespace(), component(name));
    let router =
        map([("app.kubernetes.io/name", "hangar"), ("app.kubernetes.io/component", "router")]);
    let routers = openshift_routers().into_iter().chain([in_namespaces(Labels::new(), router)]);
    let to_pods = vec![
        between_workers(),
        Rule::tcp([own("kube-apiserver")], [API_PORT]),
        Rule::tcp([own("tunnel")], [AGENT_PORT]),
        Rule::tcp(routers.collect::<Vec<_>>(), ROUTER_PORTS),
    ];
    let egress = [to_pods, dns(), outside(&[], closed).everything(&[])].concat();
    spec(marked(mark), vec![between_workers()], egress)
}

/// Opens the node ports that load balancers lead to, each given with its protocol.
pub fn external_vm_ingress_policy(mark: &str, node_ports: &[(&str, u16)]) -> NetworkPolicySpec {
    let rules = node_ports.iter().map(|&(protocol, port)| Rule::on(vec![], protocol, port));
    spec(marked(mark), rules.collect(), vec![])
}
