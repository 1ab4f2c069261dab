//! Bare metal pools: the contract, and what only this backend does.

mod peer;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt, future::join_all};
use hangar_cloud::{Deletion, Egress, ErrorClass, InstanceCache, State};
use hangar_crds::BareMetalHost;
use hangar_validation::Network;
use kube::ResourceExt;
use libtest_mimic::Trial;
use serde_json::json;

use self::peer::Rack;
use super::{
    contract,
    kills::{self, Route},
    operator::Operator,
    peer::{Peer, SharedPeer},
};
use crate::harness::{WAIT_TIMEOUT, mentions};

pub(super) fn trials() -> Vec<Trial> {
    macro_rules! cases {
        ($($case:ident),+ $(,)?) => {
            [$(contract::trial("baremetal", stringify!($case), || async {
                let rack = Rack::start().await?;
                $case(&rack, operator(&rack).await?).await
            })),+]
        };
    }
    let start = || async { Ok(Rack::start().await? as SharedPeer) }.boxed_local();
    let mut trials = contract::trials_without_a_login("baremetal", start);
    trials.push(contract::trial("baremetal", contract::KILLS, || {
        kills::run(Route::OnTheManagementCluster, async |site| {
            site.management.serve_hosts()?;
            let cluster = site.clusters.first().context("the site has no cluster")?;
            Ok(Rack::start_on(&site.management, &cluster.namespace).await? as SharedPeer)
        })
    }));
    trials.extend(cases![
        clusters_that_race_never_share_a_host_and_the_losers_count_the_hosts,
        another_namespaces_hosts_are_used_only_while_it_offers_them,
        a_deleted_host_stays_until_its_machine_lets_it_go,
        someone_elses_claim_is_never_overwritten,
        a_cluster_that_is_short_of_hosts_hears_of_a_new_one,
    ]);
    trials
}

async fn operator(rack: &Arc<Rack>) -> Result<Operator> {
    Operator::new(&(Arc::clone(rack) as SharedPeer)).await
}

async fn claimed(rack: &Rack) -> Result<Vec<BareMetalHost>> {
    let hosts = rack.hosts.list(&Default::default()).await?.into_iter();
    Ok(hosts.filter(|host| host.spec.consumer_ref.is_some()).collect())
}

async fn clusters_that_race_never_share_a_host_and_the_losers_count_the_hosts(
    rack: &Arc<Rack>,
    _: Operator,
) -> Result<()> {
    let race = async |_| {
        let mut operator = operator(rack).await?;
        operator.add(1).await?;
        let outcome = operator.converge().await.map_err(|refusal| refusal.to_string());
        anyhow::Ok(outcome.map(|_| operator.machines.remove(0).name_any()))
    };
    let outcomes: Vec<_> = join_all((0..6).map(race)).await.into_iter().collect::<Result<_>>()?;
    let winners: BTreeSet<_> = outcomes.iter().flatten().cloned().collect();
    let holders = claimed(rack).await?.into_iter().filter_map(|host| host.spec.consumer_ref?.name);
    assert_eq!((winners.len(), &winners), (4, &holders.collect()));
    let mut refusals = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    refusals.try_for_each(|words| mentions(words, &["no host is free", "pool: 4, in use: 4"]))
}

async fn another_namespaces_hosts_are_used_only_while_it_offers_them(
    rack: &Arc<Rack>,
    mut operator: Operator,
) -> Result<()> {
    operator.account.cluster.namespace = "tenant".into();
    operator.restart()?;
    let offer = |to: &str| {
        let annotations = json!({ "annotations": { "hangar.dev/hosts-for": to } });
        rack.admin.patch(
            &format!("namespace/{}", rack.admin.namespace),
            json!({ "metadata": annotations }),
        )
    };
    let (sample, network) = (operator.sample()?, Network::parse(&Default::default())?);
    let refusal = operator.instance_cache.cloud().prepare(&sample, &network).await.err();
    mentions(&refusal.context("it is prepared")?.to_string(), &["hangar.dev/hosts-for=tenant"])?;

    offer("other, tenant")?;
    operator.add(1).await?;
    operator.converge().await?;
    offer("tenants")?;
    let refusal =
        operator.instance_cache.cloud().reserve(&sample).await.err().context("it has a host")?;
    assert_eq!(refusal.class, ErrorClass::Invalid);
    operator.finish().await
}

async fn a_deleted_host_stays_until_its_machine_lets_it_go(
    rack: &Arc<Rack>,
    mut operator: Operator,
) -> Result<()> {
    operator.add(1).await?;
    operator.converge().await?;
    let host = claimed(rack).await?.pop().context("no host")?.name_any();
    rack.hosts.delete(&host, &Default::default()).await?;
    operator.instance_cache.poll().await?;
    assert_eq!(
        Vec::from_iter(operator.instance_cache.instances().iter().map(|i| &i.state)),
        [&State::Withdrawn]
    );
    ensure!(rack.hosts.get(&host).await?.spec.image.is_some());
    operator.finish().await?;
    ensure!(rack.hosts.get_opt(&host).await?.is_none());
    Ok(())
}

async fn someone_elses_claim_is_never_overwritten(
    rack: &Arc<Rack>,
    mut operator: Operator,
) -> Result<()> {
    operator.add(1).await?;
    operator.converge().await?;
    let host = claimed(rack).await?.pop().context("no host")?.name_any();
    let theirs = json!({ "apiVersion": "example.com/v1", "kind": "Machine", "name": "theirs" });
    rack.patch(&host, json!({ "spec": { "consumerRef": theirs } })).await?;
    let (before, machine) = (rack.hosts.get(&host).await?, operator.machines.remove(0));

    ensure!(!operator.instance_cache.cloud().exists(&machine).await?);
    assert_eq!(operator.instance_cache.delete(&machine, operator.now).await?, Deletion::Finished);
    let after = rack.hosts.get(&host).await?;
    assert_eq!((&after.spec, after.labels().len(), after.finalizers()), (&before.spec, 1, &[][..]));
    Ok(())
}

async fn a_cluster_that_is_short_of_hosts_hears_of_a_new_one(
    rack: &Arc<Rack>,
    mut operator: Operator,
) -> Result<()> {
    let provider = rack.provider(&Egress::default())?;
    let mut changes = provider.changes();
    operator.instance_cache = InstanceCache::new(provider.open(&operator.account)?, operator.now);
    rack.hosts.delete_collection(&Default::default(), &Default::default()).await?;
    let (cloud, machine) = (operator.instance_cache.cloud(), operator.sample()?);
    assert_eq!(
        cloud.reserve(&machine).await.map_err(|error| error.class),
        Err(ErrorClass::Capacity)
    );

    rack.add("late").await?;
    let name = json!({ "bmac.agent-install.openshift.io/hostname": "db-1" });
    rack.patch("late", json!({ "metadata": { "annotations": name } })).await?;
    // The watch covers every namespace, so it also hints at other tests' clusters.
    let hints = async { while changes.next().await.as_ref() != Some(&operator.account.mark) {} };
    tokio::time::timeout(WAIT_TIMEOUT, hints).await.context("no hint came")?;
    assert_eq!(cloud.reserve(&machine).await?.as_deref(), Some("db-1"));
    Ok(())
}
