//! NodePools whose cluster is absent or not yet available.

use anyhow::{Result, ensure};
use hangar_tests::manifests::node_pool;
use libtest_mimic::Trial;
use serde_json::json;

use crate::harness::{CLUSTER, Hosted, mentions};

const POOL: &str = "nodepool/workers";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_pool_applied_before_its_cluster_waits_for_it,
        an_invalid_pool_says_why_until_it_is_corrected,
        a_pool_is_checked_against_its_cluster_once_that_exists,
        a_pool_with_no_cluster_can_be_deleted,
        a_cluster_takes_its_own_pools_with_it,
    ]
}

fn a_pool_applied_before_its_cluster_waits_for_it() -> Result<()> {
    let hosted = Hosted::new("early-pool")?;
    let waits = |words| {
        let pool = hosted.home.until_says(POOL, "Ready", "False", words)?;
        ensure!(!pool.reads_as_failed(), "{pool:?}");
        mentions(&hosted.home.run("get nodepool/workers")?, &[words])
    };
    hosted.home.apply([node_pool("workers", "one", json!({}))])?;
    waits("waiting for the HostedCluster one to exist")?;
    hosted.publish(json!({}))?;
    waits("waiting for the HostedCluster one to be available")?;
    assert_eq!(hosted.plane.names("machines")?, [""; 0]);
    Ok(())
}

fn an_invalid_pool_says_why_until_it_is_corrected() -> Result<()> {
    let home = Hosted::unchecked("invalid-pool")?.home;
    let taint = json!({ "key": "gpu", "effect": "NoSchedule" });
    let flaws = json!({ "taints": [taint, taint], "nodeLabels": { "a b": "c" } });
    home.apply([node_pool("workers", "one", flaws)])?;
    let pool = home.until_says(POOL, "ValidPlatformConfig", "False", "")?;
    ensure!(pool.reads_as_failed());
    mentions(pool.condition("Ready").text("/message"), &["spec.taints[1]:", "spec.nodeLabels:"])?;

    home.apply([node_pool("workers", "one", json!({}))])?;
    ensure!(!home.until_says(POOL, "Ready", "False", "to exist")?.reads_as_failed());
    Ok(())
}

fn a_pool_is_checked_against_its_cluster_once_that_exists() -> Result<()> {
    let hosted = Hosted::new("mismatch")?;
    hosted.home.apply([node_pool("workers", "one", json!({}))])?;
    hosted.home.until_says(POOL, "Ready", "False", "to exist")?;
    hosted.apply(json!({ "platform": { "type": "None" } }))?;
    let pool = hosted.home.until_says(POOL, "ValidPlatformConfig", "False", "")?;
    let words = ["spec.platform.type: is KubeVirt, but the cluster's is None"];
    mentions(pool.condition("ValidPlatformConfig").text("/message"), &words)
}

fn a_pool_with_no_cluster_can_be_deleted() -> Result<()> {
    let home = Hosted::new("orphan")?.home;
    home.apply([node_pool("workers", "one", json!({}))])?;
    let pool = home.until_says(POOL, "Ready", "False", "to exist")?;
    assert_eq!(pool.at("/metadata/finalizers"), &json!(["hypershift.openshift.io/finalizer"]));
    home.delete(POOL)?;
    assert_eq!(home.names("nodepools")?, [""; 0]);
    Ok(())
}

fn a_cluster_takes_its_own_pools_with_it() -> Result<()> {
    let hosted = Hosted::new("cascade")?;
    hosted.provide_namespace()?;
    hosted
        .home
        .apply([node_pool("workers", "one", json!({})), node_pool("other", "two", json!({}))])?;
    hosted.publish(json!({}))?;
    hosted.home.until_says(POOL, "Ready", "False", "to be available")?;
    hosted.home.delete(CLUSTER)?;
    assert_eq!(hosted.home.names("nodepools")?, ["nodepool.hypershift.openshift.io/other"]);
    Ok(())
}
