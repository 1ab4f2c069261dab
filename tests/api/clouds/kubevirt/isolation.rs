//! What keeps tenants apart on an external infrastructure cluster.

use anyhow::{Context, Result, ensure};
use hangar_cloud::{ErrorClass, Provider};
use hangar_cloud_kubevirt::KubeVirt;
use hangar_tests::manifests::object;
use hangar_validation::Network;
use serde_json::json;

use super::{
    peer::{Infrastructure, template},
    services::{asking, open, without_right_to},
};
use crate::{clouds::operator::Operator, harness::mentions};

/// Adds a Node, which the account may list as the documentation has it.
async fn show_node(peer: &Infrastructure, operator: &mut Operator) -> Result<()> {
    let (vms, name) = (&peer.vms, &peer.vms.namespace);
    let node = json!({
        "spec": { "podCIDR": "10.250.7.0/24" },
        "status": { "addresses": [{ "type": "InternalIP", "address": "192.0.2.77" }] },
    });
    vms.apply([object("v1", "Node", name, node)])?;
    let binding = format!("--clusterrole=hangar-infrastructure --serviceaccount={name}:hangar");
    vms.run(&format!("create clusterrolebinding {name} {binding}"))?;
    let ask = format!("auth can-i list nodes --as=system:serviceaccount:{name}:hangar");
    operator
        .until(async |_: &mut Operator| Ok(vms.run(&ask).map(drop).map_err(|e| e.to_string())))
        .await
}

pub(super) async fn vms_have_a_policy_from_first_to_last(
    peer: &Infrastructure,
    mut operator: Operator,
) -> Result<()> {
    let (vms, mark) = (&peer.vms, operator.account.mark.clone());
    let policy = format!("networkpolicy/vms-{mark}");
    show_node(peer, &mut operator).await?;
    vms.run(&format!("annotate namespace/{} hangar.dev/denied-cidrs=10.9.0.0/16", vms.namespace))?;
    operator.add(1).await?;
    vms.delete(&policy)?;
    operator.converge().await?;

    let spec = vms.get(&policy)?.at("/spec").clone();
    let selector = json!({ "hangar.dev/mark": mark, "kubevirt.io": "virt-launcher" });
    assert_eq!(spec.pointer("/podSelector/matchLabels"), Some(&selector));
    mentions(&spec.to_string(), &["10.250.7.0/24", "10.9.0.0/16", "169.254.0.0/16"])?;

    let cloud = open(peer, &operator)?;
    cloud.expose(&asking("a", 30001)).await?;
    let ingress = json!([{ "ports": [{ "protocol": "UDP", "port": 30001 }] }]);
    assert_eq!(*vms.get(&format!("{policy}-in"))?.at("/spec/ingress"), ingress);
    cloud.expose(&Default::default()).await?;
    assert_eq!(vms.names("networkpolicies")?.len(), 1);

    operator.finish().await?;
    assert_eq!(vms.names("networkpolicies")?, [""; 0]);
    Ok(())
}

pub(super) async fn a_role_without_policies_gets_no_vm_and_holds_up_no_deletion(
    peer: &Infrastructure,
    mut operator: Operator,
) -> Result<()> {
    without_right_to("networkpolicies", &peer.vms)?;
    let machine = operator.sample()?;
    let refusal =
        operator.instance_cache.cloud().create(&machine, "").await.err().context("it is made")?;
    mentions(&refusal.to_string(), &["networkpolicies", "grant the rights"])?;
    assert_eq!(peer.vms.names("virtualmachines")?, [""; 0]);

    let provider = KubeVirt::new(peer.management.clone(), &operator.egress);
    provider.with_network_policies(false).open(&operator.account)?.create(&machine, "").await?;
    operator.leaving.push(machine);
    operator.finish().await
}

pub(super) async fn vms_attach_only_the_networks_of_their_namespace(
    peer: &Infrastructure,
    mut operator: Operator,
) -> Result<()> {
    let (name, network) = (&peer.vms.namespace, Network::parse(&Default::default())?);
    let try_out = async |operator: &Operator, multus: &str| {
        let mut sample = operator.sample()?;
        sample.spec.template =
            template(json!({ "additionalNetworks": [{ "name": multus }] }))?.into();
        let prepared = operator.instance_cache.cloud().prepare(&sample, &network).await;
        anyhow::Ok(prepared.map(drop).map_err(|refusal| refusal.to_string()))
    };
    let is_refused = async |operator: &mut Operator| {
        let words = try_out(operator, "infra/vlan7").await?.err().unwrap_or_default();
        let expected = ["infra/vlan7", "hangar.dev/allowed-networks"];
        Ok(mentions(&words, &expected).map_err(|missing| missing.to_string()))
    };
    operator.until(is_refused).await?;
    for own in ["vlan7", &format!("{name}/vlan7")] {
        assert_eq!(try_out(&operator, own).await?, Ok(()));
    }
    peer.vms.run(&format!("annotate namespace/{name} hangar.dev/allowed-networks=a/b,infra/*"))?;
    operator.until(async |operator: &mut Operator| try_out(operator, "infra/vlan7").await).await
}

pub(super) async fn a_load_balancer_on_the_nodes_takes_only_allowed_ports(
    peer: &Infrastructure,
    mut operator: Operator,
) -> Result<()> {
    show_node(peer, &mut operator).await?;
    let (vms, cloud) = (&peer.vms, open(peer, &operator)?);
    let on_node = json!({ "status": { "loadBalancer": { "ingress": [{ "ip": "192.0.2.77" }] } } });
    let publish = |name| vms.patch(&format!("{name} --subresource=status"), on_node.clone());
    cloud.expose(&asking("a", 30001)).await?;
    publish(vms.names("services")?.concat())?;

    // The second time, nothing is left to show it.
    for _ in 0..2 {
        let outcome = cloud.expose(&asking("a", 30001)).await?.remove("a");
        let refusal = outcome.and_then(Result::err).context("it has the nodes' port")?;
        assert_eq!(refusal.class, ErrorClass::Invalid);
        mentions(&refusal.to_string(), &["port 53", "clouds.allowedHostPorts"])?;
        assert_eq!(vms.names("services")?, [""; 0]);
    }

    let allowed = ["50-60".parse().map_err(anyhow::Error::msg)?];
    let provider = KubeVirt::new(peer.management.clone(), &operator.egress).with_load_balancers(1);
    let cloud = provider.with_host_ports(&allowed).open(&operator.account)?;
    cloud.expose(&asking("a", 30001)).await?;
    publish(vms.names("services")?.concat())?;
    let outcome = cloud.expose(&asking("a", 30001)).await?.remove("a");
    ensure!(matches!(&outcome, Some(Ok(addresses)) if addresses.len() == 1), "{outcome:?}");
    Ok(())
}
