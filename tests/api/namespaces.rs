//! Who gets a control plane namespace, and what deletion leaves of it.

use anyhow::{Result, ensure};
use hangar_tests::manifests::{object, secret};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{CLUSTER, Hosted, hangar, mentions, versions};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_namespace_that_exists_is_refused_and_left_alone,
        a_second_cluster_with_the_same_namespace_is_refused_and_harms_nothing,
        a_name_too_long_for_a_namespace_is_refused,
        the_printed_annotation_lets_a_cluster_use_the_namespace,
        a_provided_namespace_outlives_its_cluster_without_hangars_objects,
        deletion_waits_for_hangars_own_namespace_and_says_so,
        a_namespace_that_holds_a_guests_volume_outlives_its_cluster,
    ]
}

fn a_namespace_that_exists_is_refused_and_left_alone() -> Result<()> {
    let hosted = Hosted::named(&hangar()?.management.admin, "kube", "system")?;
    hosted.plane.apply([secret("etcd", json!({ "owner": "the admin" }))])?;
    let state =
        || anyhow::Ok((hosted.home.get("namespace/kube-system")?, versions(&hosted.plane)?));
    let before = state()?;

    hosted.apply(json!({}))?;
    hosted.until_says("Degraded", "True", "hangar.dev/control-plane-of=kube/system")?;
    assert_eq!(state()?, before);
    hosted.home.delete(&hosted.object())?;
    assert_eq!(state()?, before);
    Ok(())
}

fn a_second_cluster_with_the_same_namespace_is_refused_and_harms_nothing() -> Result<()> {
    let admin = &hangar()?.management.admin;
    let (first, second) = (Hosted::named(admin, "a-b", "c")?, Hosted::named(admin, "a", "b-c")?);
    first.publish(json!({}))?;
    let state = || anyhow::Ok((admin.get("namespace/a-b-c")?, versions(&first.plane)?));
    let before = state()?;

    second.apply(json!({}))?;
    second.until_says("Degraded", "True", "a-b-c is for another cluster's control plane")?;
    assert_eq!(second.home.names("secrets")?, [""; 0]);
    second.home.delete(&second.object())?;
    assert_eq!(state()?, before);
    Ok(())
}

fn a_name_too_long_for_a_namespace_is_refused() -> Result<()> {
    let hosted = Hosted::unchecked("long")?.sibling(&"x".repeat(61));
    hosted.apply(json!({}))?;
    hosted.until_says("Degraded", "True", "")?;
    mentions(&hosted.message_column()?, &["metadata.name", "shorten the name by 3"])?;
    hosted.home.delete(&hosted.object())
}

fn the_printed_annotation_lets_a_cluster_use_the_namespace() -> Result<()> {
    let hosted = Hosted::new("annotated")?;
    hosted.home.namespace("annotated-one")?;
    hosted.apply(json!({}))?;
    hosted.until_says("Degraded", "True", "annotate the namespace with")?;

    let message = hosted.message_column()?;
    let annotation = message.rsplit(' ').next().unwrap_or_default();
    hosted.home.run(&format!("annotate namespace/annotated-one {annotation}"))?;
    ensure!(!hosted.until_applied()?.reads_as_failed(), "the refusal has outlived its cause");
    assert_eq!(hosted.plane.names("statefulsets")?, ["statefulset.apps/etcd"]);
    Ok(())
}

fn a_provided_namespace_outlives_its_cluster_without_hangars_objects() -> Result<()> {
    let hosted = Hosted::new("provided")?;
    hosted.provide_namespace()?;
    hosted.plane.apply([secret("mine", json!({ "owner": "the user" }))])?;
    let before = versions(&hosted.plane)?;
    hosted.publish(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }))?;
    ensure!(versions(&hosted.plane)?.contains_key("PodDisruptionBudget/etcd"));

    hosted.home.delete(CLUSTER)?;
    assert_eq!(versions(&hosted.plane)?, before);
    assert_eq!(hosted.home.names("secrets")?, [""; 0]);
    assert_eq!(hosted.home.get("namespace/provided-one")?.text("/status/phase"), "Active");
    Ok(())
}

fn deletion_waits_for_hangars_own_namespace_and_says_so() -> Result<()> {
    let hosted = Hosted::new("owned")?;
    hosted.publish(json!({}))?;
    hosted.plane.apply([claim("root-disk", "hangar.dev/mark")])?;
    hosted.home.run("delete hostedcluster/one --wait=false")?;
    let cluster = hosted.until_says("Available", "False", "waiting for the namespace owned-one")?;
    ensure!(!cluster.reads_as_failed());
    assert_eq!(hosted.home.get("namespace/owned-one")?.text("/status/phase"), "Terminating");
    Ok(())
}

/// As CDI makes one for a DataVolume with this label.
fn claim(name: &str, label: &str) -> Value {
    let spec =
        json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": 1 } } });
    let body = json!({ "metadata": { "labels": { label: "mark" } }, "spec": spec });
    object("v1", "PersistentVolumeClaim", name, body)
}

fn a_namespace_that_holds_a_guests_volume_outlives_its_cluster() -> Result<()> {
    let hosted = Hosted::new("retained")?;
    hosted.publish(json!({}))?;
    hosted.plane.apply([claim("pvc-1", "hangar.dev/volume-of")])?;
    hosted.home.delete(CLUSTER)?;

    assert_eq!(hosted.home.get("namespace/retained-one")?.text("/status/phase"), "Active");
    ensure!(hosted.plane.get("pvc/pvc-1")?.at("/metadata/deletionTimestamp").is_null());
    assert_eq!(versions(&hosted.plane)?, Default::default());
    let told = hosted.home.run("get events --field-selector=reason=VolumesRetained")?;
    mentions(&told, &["retained-one stays", "pvc-1"])?;
    hosted.home.run("delete namespace/retained-one --wait=false").map(drop)
}
