//! The ingress to a cluster's workers that its own Services ask for.

use super::{
    routers,
    rules::{Rule, policy},
    virtual_machines,
};
use crate::{
    Manifest,
    strategy::{Published, ServiceType},
    validated::ValidatedCluster,
};

/// Opens the node ports that a load balancer or the router leads to, and no others.
pub fn workload_ingress_policy(
    validated: &ValidatedCluster,
    observed: &Published,
) -> Option<Manifest> {
    let services = observed.services.values().filter(|service| service.leads_to_workers);
    let rules = services.flat_map(|service| {
        // Behind a load balancer, a client can appear to come from anywhere.
        let clients =
            if service.kind == ServiceType::LoadBalancer { vec![] } else { routers(validated) };
        let ports = service.ports.iter();
        ports.filter_map(move |port| {
            Some(Rule::on(clients.clone(), &port.protocol, port.target_port?))
        })
    });
    let rules: Vec<_> = rules.collect();
    (validated.operator_config.isolation.is_enabled && !rules.is_empty())
        .then(|| policy(validated, "virtual-machines-in", virtual_machines(), rules, vec![]))
}
