//! What the controller puts back, and what it must never write.

mod held_updates;
mod refused_edits;

use anyhow::{Result, ensure};
use hangar_tests::{
    Object,
    manifests::{hosted_cluster, merged, node_pool},
};
use libtest_mimic::Trial;
use serde_json::json;

use crate::harness::{CLUSTER, ETCD, Hosted, node_port, versions};

pub(crate) fn trials() -> Vec<Trial> {
    let own = trials![
        an_edited_child_is_restored,
        a_deleted_child_is_made_again_as_it_was,
        a_stripped_finalizer_is_put_back,
        a_lost_record_is_awaited_and_never_replaced,
        specs_are_never_written,
    ];
    [refused_edits::trials(), held_updates::trials(), own].into_iter().flatten().collect()
}

fn an_edited_child_is_restored() -> Result<()> {
    let hosted = Hosted::new("edited")?;
    hosted.publish(json!({}))?;
    for (child, part, edit) in [
        (ETCD, "/spec", json!({ "spec": { "replicas": 0 } })),
        ("service/kube-apiserver", "/spec", json!({ "spec": { "selector": null } })),
        ("secret/etcd", "/data", json!({ "data": null })),
    ] {
        let before = hosted.plane.get(child)?;
        hosted.plane.patch(child, edit)?;
        let after = hosted.plane.until(child, "a repair", |now| now.at(part) == before.at(part))?;
        ensure!(after != before, "the edit of {child} had no effect");
    }
    Ok(())
}

fn a_deleted_child_is_made_again_as_it_was() -> Result<()> {
    let hosted = Hosted::new("deleted")?;
    hosted.publish(json!({}))?;
    for (namespace, child, part) in [
        (&hosted.plane, ETCD, "/spec"),
        (&hosted.plane, "deployment/kube-scheduler", "/spec"),
        (&hosted.plane, "secret/etcd", "/data"),
        (&hosted.home, "secret/one-admin-kubeconfig", "/data"),
    ] {
        let before = namespace.get(child)?;
        namespace.run(&format!("delete {child} --wait=false"))?;
        let is_new = |now: &Object| now.at("/metadata/uid") != before.at("/metadata/uid");
        assert_eq!(namespace.until(child, "a successor", is_new)?.at(part), before.at(part));
    }
    Ok(())
}

fn a_stripped_finalizer_is_put_back() -> Result<()> {
    let hosted = Hosted::new("stripped")?;
    hosted.home.apply([hosted_cluster("one", json!({})), node_pool("one", "one", json!({}))])?;
    for object in [CLUSTER, "nodepool/one"] {
        hosted.home.until_is(object, "ReconciliationActive")?;
        hosted.home.patch(object, json!({ "metadata": { "finalizers": ["example.com/hold"] } }))?;
        let both = json!(["example.com/hold", "hypershift.openshift.io/finalizer"]);
        hosted
            .home
            .until(object, "both finalizers", |now| *now.at("/metadata/finalizers") == both)?;
    }
    Ok(())
}

fn a_lost_record_is_awaited_and_never_replaced() -> Result<()> {
    let hosted = Hosted::new("lost")?;
    hosted.publish(json!({}))?;
    let (record, mut others) =
        (hosted.plane.get("secret/cluster-record")?, versions(&hosted.plane)?);
    others.remove("Secret/cluster-record");

    hosted.plane.run("annotate secret/cluster-record hangar.dev/deletion-protection=false")?;
    hosted.plane.delete("secret/cluster-record")?;
    hosted.until_says("Degraded", "True", "lost-one/cluster-record is gone")?;
    hosted.reconcile()?;
    assert_eq!(versions(&hosted.plane)?, others);

    let identity = json!({ "metadata": { "resourceVersion": null, "uid": null } });
    hosted.plane.apply([merged(record.0, identity)])?;
    ensure!(!hosted.until_applied()?.reads_as_failed());
    let mut restored = versions(&hosted.plane)?;
    restored.remove("Secret/cluster-record");
    assert_eq!(restored, others);
    Ok(())
}

fn specs_are_never_written() -> Result<()> {
    let hosted = Hosted::new("specs")?;
    hosted.home.apply([hosted_cluster("one", node_port()), node_pool("one", "one", json!({}))])?;
    hosted.until_published()?;
    hosted.home.until_says("nodepool/one", "Ready", "False", "to be available")?;

    for object in [CLUSTER, "nodepool/one"] {
        let object = hosted.home.get(&format!("{object} --show-managed-fields"))?;
        assert_eq!(object.at("/metadata/generation"), 1);
        assert_eq!(object.at("/status/observedGeneration"), 1);
        let mut owners = object.items("/metadata/managedFields");
        owners.retain(|entry| entry.at("/fieldsV1/f:spec").is_object());
        let owners: Vec<_> = owners.iter().map(|entry| entry.text("/manager")).collect();
        assert_eq!(owners, ["kubectl-client-side-apply"]);
    }
    Ok(())
}
