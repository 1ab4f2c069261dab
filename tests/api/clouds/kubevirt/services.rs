//! Load balancers on an external infrastructure cluster.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hangar_cloud::{Balancer, Cloud, Deletion, Exposure, Ingress, Port, Provider};
use hangar_cloud_kubevirt::KubeVirt;
use hangar_lab::process::{Run, wait_until};
use hangar_tests::Cluster;
use serde_json::json;

use super::peer::Infrastructure;
use crate::{
    clouds::{operator::Operator, peer::Peer},
    harness::{WAIT_TIMEOUT, mentions},
};

/// The cluster's cloud, with room for one load balancer.
pub(super) fn open(peer: &Infrastructure, operator: &Operator) -> Result<Arc<dyn Cloud>> {
    let provider = KubeVirt::new(peer.management.clone(), &operator.egress);
    Ok(provider.with_load_balancers(1).open(&operator.account)?)
}

pub(super) fn asking(key: &str, node_port: u16) -> Exposure {
    let ports = vec![Port { protocol: "UDP", port: 53, node_port }];
    let balancer = Balancer { service: "shop/dns".into(), ports, allowed_clients: Vec::new() };
    Exposure { balancers: [(key.into(), balancer)].into(), ingress: None }
}

pub(super) async fn change_a_load_balancer(
    peer: &Infrastructure,
    operator: &Operator,
) -> Result<()> {
    let cloud = open(peer, operator)?;
    cloud.expose(&asking("a", 30001)).await?;
    let service = peer.vms.names("services")?.concat();
    let before = peer.vms.get(&service)?;
    let status =
        json!({ "status": { "loadBalancer": { "ingress": [{ "hostname": "lb.test" }] } } });
    peer.vms.patch(&format!("{service} --subresource=status"), status)?;

    let given = Ingress { ip: None, hostname: Some("lb.test".into()) };
    assert_eq!(cloud.expose(&asking("a", 30002)).await?.remove("a"), Some(Ok(vec![given])));
    let after = peer.vms.get(&service)?;
    assert_eq!(*after.at("/spec/ports/0/targetPort"), 30002);
    assert_eq!(after.at("/spec/ports/0/nodePort"), before.at("/spec/ports/0/nodePort"));
    assert_eq!(after.text("/spec/selector/hangar.dev~1mark"), operator.account.mark);

    let calls = peer.front().calls().len();
    cloud.expose(&asking("a", 30002)).await?;
    ensure!(peer.front().calls().iter().skip(calls).all(|call| call.method == "GET"));
    Ok(())
}

pub(super) async fn a_load_balancer_that_is_slow_to_go_still_counts(
    peer: &Infrastructure,
    operator: Operator,
) -> Result<()> {
    let cloud = open(peer, &operator)?;
    cloud.expose(&asking("a", 30001)).await?;
    let first = peer.vms.names("services")?.concat();
    let hold =
        |finalizers| peer.vms.patch(&first, json!({ "metadata": { "finalizers": finalizers } }));
    hold(json!(["lab.test/slow"]))?;
    for _ in 0..2 {
        cloud.expose(&asking("b", 30001)).await?;
    }
    assert_eq!(peer.vms.names("services")?, [&*first]);
    ensure!(
        matches!(cloud.release().await?, Deletion::WaitingFor(what) if what.contains("Service lb-"))
    );

    hold(json!([]))?;
    cloud.expose(&asking("b", 30001)).await?;
    ensure!(peer.vms.names("services")?.concat().ends_with("-b"));
    Ok(())
}

pub(super) fn without_right_to(resource: &str, vms: &Cluster) -> Result<()> {
    let mut rules = vms.get("role/hangar")?.items("/rules");
    rules.retain(|rule| rule.text("/resources/0") != resource);
    vms.patch(
        "role/hangar",
        json!({ "rules": Vec::from_iter(rules.into_iter().map(|rule| rule.0)) }),
    )?;
    let mut ask = vms.command(&format!(
        "auth can-i list {resource} --as=system:serviceaccount:{}:hangar",
        vms.namespace
    ));
    wait_until("the authorizer", WAIT_TIMEOUT, || Ok(ask.read().is_err()))
}

pub(super) async fn a_role_without_services_holds_up_no_deletion(
    peer: &Infrastructure,
    operator: Operator,
) -> Result<()> {
    let cloud = open(peer, &operator)?;
    without_right_to("services", &peer.vms)?;

    let refusal = cloud.expose(&asking("a", 30001)).await.err().context("it is made")?;
    mentions(&refusal.to_string(), &["services", "grant the rights"])?;
    // This is what holds up the deletion of an account that has made some.
    ensure!(cloud.expose(&Exposure::default()).await.is_err());
    assert_eq!(cloud.release().await?, Deletion::Finished);
    Ok(())
}
