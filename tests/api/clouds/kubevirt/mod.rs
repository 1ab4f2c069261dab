//! KubeVirt: the contract on an external infrastructure cluster, and what only this backend does.

mod isolation;
mod peer;
mod services;

use std::{collections::BTreeSet, fs, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt};
use hangar_cloud::{Account, Deletion, Egress, ErrorClass, InstanceCache, Provider, State};
use hangar_cloud_kubevirt::KubeVirt;
use hangar_stand_ins::front::{Call, Handling};
use hangar_tests::{Cluster, Object, infrastructure::kubeconfig, manifests::object};
use hangar_validation::Network;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use self::{
    isolation::*,
    peer::{Infrastructure, template},
    services::*,
};
use super::{
    api_server::client,
    contract,
    operator::Operator,
    peer::{Peer, SharedPeer},
};
use crate::harness::{WAIT_TIMEOUT, mentions, with_platform_apis};

pub(super) fn trials() -> Vec<Trial> {
    macro_rules! cases {
        ($($case:ident),+ $(,)?) => {
            [$(contract::trial("kubevirt", stringify!($case), || async {
                let peer = Arc::new(Infrastructure::start().await?);
                $case(&peer, Operator::new(&(Arc::clone(&peer) as SharedPeer)).await?).await
            })),+]
        };
    }
    let start =
        || async { Ok(Arc::new(Infrastructure::start().await?) as SharedPeer) }.boxed_local();
    let mut trials = contract::trials("kubevirt", start);
    trials.extend(cases![
        a_life_with_an_eviction_takes_every_right_of_the_role,
        the_management_cluster_is_watched_under_the_charts_rights,
        a_management_cluster_without_kubevirt_says_so_and_holds_up_no_deletion,
        ranges_and_storage_classes_are_checked_as_far_as_the_rights_go,
        a_namesake_is_neither_adopted_nor_deleted,
        a_load_balancer_that_is_slow_to_go_still_counts,
        a_role_without_services_holds_up_no_deletion,
        a_kubeconfig_is_data_and_its_faults_are_named,
        vms_have_a_policy_from_first_to_last,
        a_role_without_policies_gets_no_vm_and_holds_up_no_deletion,
        vms_attach_only_the_networks_of_their_namespace,
        a_load_balancer_on_the_nodes_takes_only_allowed_ports,
    ]);
    trials
}

/// Does as KubeVirt's webhook does, and checks that one restart follows however often it is asked.
async fn evict(vms: &Cluster, operator: &mut Operator) -> Result<()> {
    let machine = operator.machines.first().cloned().context("no machine")?;
    let instance = vms.names("virtualmachineinstances")?.pop().context("no instance")?;
    let uid = || anyhow::Ok(vms.get(&instance)?.at("/metadata/uid").clone());
    let first = uid()?;
    vms.patch(&instance, json!({ "status": { "evacuationNodeName": "host-a" } }))?;
    let notice = async |operator: &mut Operator| {
        operator.instance_cache.poll().await?;
        let states: Vec<_> =
            operator.instance_cache.instances().iter().map(|i| i.state.clone()).collect();
        Ok(if states == [State::Evicting] { Ok(()) } else { Err(format!("{states:?}")) })
    };
    operator.until(notice).await?;

    operator.instance_cache.cloud().restart(&machine).await?;
    operator.instance_cache.cloud().restart(&machine).await?;
    operator.converge().await?;
    let second = uid()?;
    operator.instance_cache.cloud().restart(&machine).await?;
    ensure!(first != second && uid()? == second, "not restarted exactly once");
    Ok(())
}

/// The verb and resource that a call within a namespace needs.
fn right_for(call: &Call) -> Option<(String, String)> {
    let path: Vec<_> =
        call.uri.path().split('/').skip_while(|part| *part != "namespaces").collect();
    let (verb, resource) = match (call.method.as_str(), path.as_slice()) {
        ("GET", [resource, _] | [_, _, resource, _]) => ("get", resource),
        ("GET", [_, _, resource]) => ("list", resource),
        ("POST", [_, _, resource]) => ("create", resource),
        ("PATCH", [_, _, resource, _]) => ("patch", resource),
        ("DELETE", [_, _, resource, _]) => ("delete", resource),
        _ => return None,
    };
    Some((verb.into(), (*resource).into()))
}

async fn a_life_with_an_eviction_takes_every_right_of_the_role(
    peer: &Infrastructure,
    mut operator: Operator,
) -> Result<()> {
    let offer = operator.add(1).await?;
    let labels: Vec<_> = offer.topology.node_labels().into_values().collect();
    assert_eq!(labels, ["kubevirt-2c-8gi", "north", "north-b"]);
    assert_eq!((offer.shape.cores, offer.shape.memory_mib), (2, 8192));
    // A create that is repeated has to read what the first one made.
    let mut posts = 0;
    peer.front().decide(move |call| {
        posts += usize::from(call.method == "POST");
        if posts == 2 && call.method == "POST" { Handling::LoseAnswer } else { Handling::Pass }
    });
    operator.converge().await?;
    evict(&peer.vms, &mut operator).await?;
    change_a_load_balancer(peer, &operator).await?;
    operator.finish().await?;
    assert_eq!(peer.vms.names("services")?, [""; 0]);

    let used: BTreeSet<_> = peer.front().calls().iter().filter_map(right_for).collect();
    for rule in peer.vms.get("role/hangar")?.items("/rules") {
        for verb in rule.items("/verbs") {
            let right = (verb.text("").into(), rule.text("/resources/0").into());
            ensure!(used.contains(&right), "the Role grants {right:?} for nothing");
        }
    }
    Ok(())
}

/// The same cluster, with its VMs beside its control plane.
fn at_home(operator: &Operator) -> Result<Account> {
    let platform = serde_json::from_value(json!({ "type": "KubeVirt" }))?;
    Ok(Account { platform, ..operator.account.clone() })
}

async fn the_management_cluster_is_watched_under_the_charts_rights(
    peer: &Infrastructure,
    mut operator: Operator,
) -> Result<()> {
    let own = with_platform_apis()?.kubeconfig_of("hangar-nodepool-controller")?;
    let provider = KubeVirt::new(client(own.path()).await?, &Egress::default());
    let mut changes = provider.changes();
    operator.instance_cache =
        InstanceCache::new(provider.open(&at_home(&operator)?)?, operator.now);
    operator.add(1).await?;
    operator.converge().await?;
    let hints = async { while changes.next().await.as_ref() != Some(&operator.account.mark) {} };
    tokio::time::timeout(WAIT_TIMEOUT, hints).await.context("no hint came")?;
    evict(&peer.vms, &mut operator).await?;
    operator.finish().await?;
    assert_eq!(peer.front().calls().len(), 0);
    Ok(())
}

async fn a_management_cluster_without_kubevirt_says_so_and_holds_up_no_deletion(
    peer: &Infrastructure,
    operator: Operator,
) -> Result<()> {
    let cloud = peer.provider(&Egress::default())?.open(&at_home(&operator)?)?;
    let (machine, network) = (operator.sample()?, Network::parse(&Default::default())?);
    let refusal = cloud.prepare(&machine, &network).await.err().context("it is prepared")?;
    mentions(&refusal.to_string(), &["management cluster does not serve", "install KubeVirt"])?;
    // A watch would never have its first list, and this would fail.
    assert_eq!(cloud.observe().await?, []);
    ensure!(cloud.exists(&machine).await.is_err(), "a bare 404 means gone");
    assert_eq!(cloud.delete((&machine).into()).await?, Deletion::Finished);
    assert_eq!(cloud.release().await?, Deletion::Finished);
    Ok(())
}

async fn ranges_and_storage_classes_are_checked_as_far_as_the_rights_go(
    peer: &Infrastructure,
    mut operator: Operator,
) -> Result<()> {
    let mut sample = operator.sample()?;
    sample.spec.template =
        template(json!({ "rootVolume": { "persistent": { "storageClass": "x" } } }))?.into();
    let taken = json!({ "serviceNetwork": [{ "cidr": "10.96.0.0/20" }] });
    let network = Network::parse(&serde_json::from_value(taken)?)?;
    operator.instance_cache.cloud().prepare(&sample, &network).await?;

    let (vms, name) = (&peer.vms, &peer.vms.namespace);
    vms.run(&format!(
        "create clusterrole {name} --verb=list --resource=servicecidrs,storageclasses"
    ))?;
    vms.run(&format!(
        "create clusterrolebinding {name} --clusterrole={name} --serviceaccount={name}:hangar"
    ))?;
    let refuse = async |operator: &mut Operator| {
        let refusal = operator.instance_cache.cloud().prepare(&sample, &network).await.err();
        let words = refusal.map(|refusal| refusal.to_string()).unwrap_or_default();
        let expected = ["serviceNetwork: 10.96.0.0/20 overlaps 10.96.0.0/16", "no StorageClass x"];
        Ok(mentions(&words, &expected).map_err(|missing| missing.to_string()))
    };
    operator.until(refuse).await
}

async fn a_namesake_is_neither_adopted_nor_deleted(
    peer: &Infrastructure,
    mut operator: Operator,
) -> Result<()> {
    let machine = operator.sample()?;
    let name = format!("{}-userdata", machine.metadata.name.as_deref().unwrap_or_default());
    peer.vms.apply([object("v1", "Secret", &name, json!({}))])?;
    let refusal =
        operator.instance_cache.cloud().create(&machine, "").await.err().context("adopted")?;
    mentions(&refusal.to_string(), &["is not this machine's"])?;
    operator.leaving.push(machine);
    operator.finish().await?;
    assert_eq!(peer.vms.names("secrets,virtualmachines")?, [format!("secret/{name}")]);
    Ok(())
}

async fn a_kubeconfig_is_data_and_its_faults_are_named(
    peer: &Infrastructure,
    operator: Operator,
) -> Result<()> {
    let provider = peer.provider(&operator.egress)?;
    let identify = async |cluster: &Value, user: Value| {
        let account = peer.account_with(kubeconfig(cluster, &user))?;
        anyhow::Ok(async { provider.open(&account)?.identity().await }.await)
    };
    let front = peer.endpoint(&peer.front().authority);
    let plugin = identify(&front, json!({ "exec": { "command": "true" } })).await?;
    let words = plugin.err().context("a plugin is accepted")?.to_string();
    mentions(&words, &["the Secret infra: exec is not supported"])?;
    assert_eq!(peer.front().calls().len(), 0);

    let stranger = identify(&front, json!({ "token": "wrong" })).await?.err().context("let in")?;
    assert_eq!(stranger.class, ErrorClass::Auth);
    mentions(&stranger.to_string(), &["wrong or have expired"])?;

    // A client certificate, at another address of the same cluster.
    let admin = Object(serde_json::from_slice(&fs::read(&peer.vms.kubeconfig)?)?);
    let direct =
        identify(&peer.vms.endpoint("127.0.0.1")?, admin.at("/users/0/user").clone()).await?;
    assert_eq!(direct?, operator.instance_cache.cloud().identity().await?);

    let nameless =
        json!({ "type": "KubeVirt", "kubevirt": { "credentials": { "infraNamespace": "a" } } });
    let account =
        Account { platform: serde_json::from_value(nameless)?, ..operator.account.clone() };
    ensure!(provider.open(&account).is_err(), "Hangar's own rights reach the tenant's namespace");
    Ok(())
}
