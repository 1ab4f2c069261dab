//! A component that an earlier Hangar made runs on as it is, and is put back as it was.

use anyhow::{Context, Result, ensure};
use hangar_lab::process::Run;
use hangar_tests::{Object, manifests::object};
use libtest_mimic::Trial;
use serde_json::{Map, Value, json};

use super::refused_edits::is_put_back;
use crate::harness::{CLUSTER, ETCD, Hosted, mentions};

const ARGS: &str = "/spec/template/spec/containers/0/args";
const OLD_FLAG: &str = "--old-file=/etc/kubernetes/old.json";

pub(super) fn trials() -> Vec<Trial> {
    trials![an_earlier_hangars_etcd_is_kept_as_it_is_until_the_next_restart]
}

/// Gives etcd a flag and a file that this Hangar does not, and leaves no word of that in the record.
fn pass_for_an_earlier_hangars(hosted: &Hosted) -> Result<()> {
    hosted.home.patch(CLUSTER, json!({ "spec": { "pausedUntil": "true" } }))?;
    hosted.until_says("ReconciliationActive", "False", "")?;

    let mut etcd = hosted.plane.get(ETCD)?;
    let args = etcd.0.pointer_mut(ARGS).and_then(Value::as_array_mut);
    args.context("etcd has no flags")?.push(OLD_FLAG.into());
    let (labels, annotations) = (etcd.at("/metadata/labels"), etcd.at("/metadata/annotations"));
    let metadata = json!({ "labels": labels, "annotations": annotations });
    let body = json!({ "metadata": metadata, "spec": etcd.at("/spec") });
    let mut apply = hosted.plane.command("apply --server-side --field-manager=hangar --filename=-");
    apply.feed(&object("apps/v1", "StatefulSet", "etcd", body).to_string())?;
    hosted.plane.patch("secret/etcd", json!({ "stringData": { "old.json": "{}" } }))?;

    let stored = hosted.plane.secret("cluster-record", "record.json")?;
    let mut record: Map<String, Value> = serde_json::from_str(&stored)?;
    ensure!(["accepted", "rendered"].iter().all(|field| record.remove(*field).is_some()));
    let data = json!({ "stringData": { "record.json": json!(record).to_string() } });
    hosted.plane.patch("secret/cluster-record", data)
}

fn an_earlier_hangars_etcd_is_kept_as_it_is_until_the_next_restart() -> Result<()> {
    let hosted = Hosted::new("held")?;
    ensure!(hosted.publish(json!({}))?.says("UpdatePending", "False", ""));
    pass_for_an_earlier_hangars(&hosted)?;
    let before = hosted.plane.get(ETCD)?;
    let has_old_flag = |etcd: &Object| etcd.at(ARGS).to_string().contains(OLD_FLAG);
    ensure!(has_old_flag(&before));

    let audited = json!({ "apiServer": { "audit": { "profile": "AllRequestBodies" } } });
    for edit in [json!({ "pausedUntil": null }), json!({ "configuration": audited })] {
        hosted.home.patch(CLUSTER, json!({ "spec": edit }))?;
        ensure!(hosted.until_applied()?.says("UpdatePending", "True", "reaches etcd at"));
        let generation = "/metadata/generation";
        assert_eq!(hosted.plane.get(ETCD)?.at(generation), before.at(generation));
    }
    mentions(&hosted.home.hcp("status one")?.read()?, &["UpdatePending", "reaches etcd at"])?;

    hosted.plane.run(&format!("set image {ETCD} etcd=edited"))?;
    hosted.plane.until(ETCD, "a repair", |etcd| etcd.at("/spec") == before.at("/spec"))?;
    is_put_back(&hosted, ETCD, "/spec")?;
    is_put_back(&hosted, "secret/etcd", "/data")?;
    assert_eq!(hosted.plane.secret("etcd", "old.json")?, "{}");

    hosted.home.run(&format!("annotate {CLUSTER} hypershift.openshift.io/restart-date=now"))?;
    hosted.until_says("UpdatePending", "False", "")?;
    ensure!(!has_old_flag(&hosted.plane.get(ETCD)?));
    Ok(())
}
