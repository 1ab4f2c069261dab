//! While an edit is refused, or waits, the last accepted spec stays in force.

use anyhow::{Result, ensure};
use hangar_tests::{
    Object,
    manifests::{machine, merged, node_pool, secret},
};
use libtest_mimic::Trial;
use serde_json::json;

use crate::harness::{CLUSTER, ETCD, Hosted, Management, mentions, versions};

const SCHEDULER: &str = "deployment/kube-scheduler";
const POOL: &str = "nodepool/workers";
const MACHINE: &str = "machine/workers-a";

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_refused_hibernation_deletes_no_worker,
        a_cluster_is_repaired_from_its_record_when_its_secret_is_gone,
        an_edit_that_waits_for_a_release_takes_effect_whole_or_not_at_all,
    ]
}

pub(super) fn is_put_back(hosted: &Hosted, child: &str, part: &str) -> Result<()> {
    let before = hosted.plane.get(child)?;
    hosted.plane.run(&format!("delete {child} --wait=false"))?;
    let is_new = |now: &Object| now.at("/metadata/uid") != before.at("/metadata/uid");
    assert_eq!(hosted.plane.until(child, "a successor", is_new)?.at(part), before.at(part));
    Ok(())
}

/// On a server of its own, which has no webhook to stop the edit.
fn a_refused_hibernation_deletes_no_worker() -> Result<()> {
    let management = Management::with_chart()?;
    let _controllers = management.run_controllers()?;
    let hosted = Hosted::named(&management.admin, "typo", "one")?;
    hosted.publish(json!({}))?;
    hosted.home.apply([node_pool("workers", "one", json!({}))])?;
    hosted.plane.apply([machine(&hosted.home.namespace)])?;
    let is_leaving = |machine: &Object| machine.at("/metadata/deletionTimestamp").is_string();
    let annotate = |changes: &str| hosted.home.run(&format!("annotate {CLUSTER} {changes}"));

    annotate("hangar.dev/etcd-quota=4GB hangar.dev/hibernate=true")?;
    let cluster = hosted.until_says("Hibernating", "False", "the spec is not applied")?;
    ensure!(cluster.says("Degraded", "True", "hangar.dev/etcd-quota"), "{cluster:?}");
    is_put_back(&hosted, SCHEDULER, "/spec")?;
    // The pool is reconciled whole once more, after the edit of its cluster.
    hosted.home.patch(POOL, json!({ "spec": { "nodeLabels": { "seen": "again" } } }))?;
    hosted.home.until(POOL, "a reconcile", |pool| pool.at("/status/observedGeneration") == 2)?;
    ensure!(!is_leaving(&hosted.plane.get(MACHINE)?), "the worker was deleted");

    annotate("hangar.dev/etcd-quota-")?;
    hosted.plane.until(MACHINE, "the accepted hibernation", is_leaving).map(drop)
}

fn a_cluster_is_repaired_from_its_record_when_its_secret_is_gone() -> Result<()> {
    let hosted = Hosted::new("secret-gone")?;
    hosted.home.apply([secret("pull", json!({ ".dockerconfigjson": r#"{"auths":{}}"# }))])?;
    hosted.publish(json!({ "pullSecret": { "name": "pull" } }))?;
    hosted.home.delete("secret/pull")?;
    hosted.until_says("ReconciliationSucceeded", "False", "waiting for the Secret pull")?;
    is_put_back(&hosted, "secret/pull-secret", "/data")?;
    is_put_back(&hosted, ETCD, "/spec")
}

fn an_edit_that_waits_for_a_release_takes_effect_whole_or_not_at_all() -> Result<()> {
    let hosted = Hosted::new("edit-waits")?;
    let release = hosted.publish(json!({}))?.at("/spec/release").clone();
    let before = versions(&hosted.plane)?;
    let edit = |release| {
        let placement = json!({ "spec": { "nodeSelector": { "disk": "fast" } } });
        hosted.home.patch(CLUSTER, merged(placement, json!({ "spec": { "release": release } })))
    };

    edit(json!({ "image": "mirror.example/release:never" }))?;
    let cluster = hosted.until_says("ValidReleaseImage", "False", "no Release answers to")?;
    let available = cluster.condition("Available");
    mentions(available.text("/message"), &["waiting for etcd to start", "no Release answers to"])?;
    assert_eq!(versions(&hosted.plane)?, before);
    is_put_back(&hosted, SCHEDULER, "/spec")?;

    edit(release)?;
    let is_placed = |etcd: &Object| etcd.text("/spec/template/spec/nodeSelector/disk") == "fast";
    hosted.plane.until(ETCD, "the node selector", is_placed).map(drop)
}
