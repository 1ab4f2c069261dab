//! What must not cost a pool a machine.

use anyhow::{Result, ensure};
use hangar_crds::names::label::COMPONENT;
use hangar_tests::{
    Cluster, Object,
    lab::fresh_namespace,
    manifests::{config_map, hosted_cluster, node_pool},
};
use serde_json::{Value, json};

const POOL: &str = "nodepool/workers";

pub(crate) fn no_needless_replacement() -> Result<()> {
    let clusters = fresh_namespace("rollouts")?;
    clusters.delete("configmap/late --ignore-not-found")?;
    clusters.apply([hosted_cluster("one", json!({})), node_pool("workers", "one", json!({}))])?;
    let (guest, plane) = (clusters.guest("one")?, clusters.control_plane("one"));
    clusters.until_pool_has("workers", 1)?;
    let first = staying(&plane)?;

    let defaults = json!({ "compute": { "memory": "8192Mi" } });
    let pool = edit(&clusters, json!({ "platform": { "kubevirt": defaults } }))?;
    ensure!(pool.is("Ready") && !pool.is("UpdatingConfig"), "{pool:?}");

    let waiting =
        json!({ "replicas": 0, "nodeLabels": { "a": "b" }, "config": [{ "name": "late" }] });
    ensure!(edit(&clusters, waiting)?.says("Ready", "False", "late"));
    edit(&clusters, json!({ "replicas": 1 }))?;
    assert_eq!(staying(&plane)?, first);
    assert_eq!(guest.names("nodes --selector=a=b")?, [""; 0]);
    clusters.apply([config_map("late", json!({}))])?;
    guest.until("nodes", "the label", |node| node.text("/metadata/labels/a") == "b")?;

    // An outage must not let the rest of a refused edit through, nor a refusal stop a repair.
    let release = clusters.get(POOL)?.at("/spec/release").clone();
    edit(&clusters, json!({ "replicas": 0, "release": { "image": "kubernetes:v1.43" } }))?;
    stop_the_api(&clusters, &plane)?;
    clusters.until_says(POOL, "Ready", "False", "1.43")?;
    assert_eq!(staying(&plane)?, first);
    plane.delete("machines.hangar.dev --all")?;
    clusters.until(POOL, "a new worker", |pool| pool.at("/status/updatedReplicas") == 1)?;
    edit(&clusters, json!({ "replicas": 1, "release": release }))?;
    clusters.until_pool_has("workers", 1)?;
    let first = staying(&plane)?;

    // This image never boots, so the rollout stays where its surge machine has been made.
    let image = |image: Value| json!({ "platform": { "kubevirt": { "rootVolume": { "diskImage": image } } } });
    edit(&clusters, image(json!({ "containerDiskImage": "lab.test/absent" })))?;
    let surged = staying(&plane)?;
    assert_eq!(surged.len(), 2);
    stop_the_api(&clusters, &plane)?;
    clusters.until_is(POOL, "UpdatingConfig")?;
    assert_eq!(staying(&plane)?, surged);
    edit(&clusters, image(Value::Null))?;
    clusters.until_pool_has("workers", 1)?;
    assert_eq!(staying(&plane)?, first);

    clusters.run(&format!("annotate {POOL} hypershift.openshift.io/restart-date=today"))?;
    clusters.until_says(POOL, "UpdatingConfig", "True", "the restart date")?;
    clusters.until_pool_has("workers", 1)?;
    assert_ne!(staying(&plane)?, first);
    clusters.delete("hostedcluster/one")?;
    clusters.ensure_nothing_left("one")
}

fn stop_the_api(clusters: &Cluster, plane: &Cluster) -> Result<()> {
    plane.delete(&format!("pods --selector={COMPONENT}=kube-apiserver --force"))?;
    clusters.until_says(POOL, "Ready", "False", "to be available").map(drop)
}

/// Gives the pool once the controller has acted on the edit.
fn edit(clusters: &Cluster, spec: Value) -> Result<Object> {
    clusters.patch(POOL, json!({ "spec": spec }))?;
    clusters.until(POOL, "the edit to be seen", |pool| {
        pool.at("/status/observedGeneration") == pool.at("/metadata/generation")
    })
}

/// The names of the Machines that are not being deleted.
fn staying(plane: &Cluster) -> Result<Vec<String>> {
    let machines = plane.list("machines.hangar.dev")?;
    let staying = machines.iter().filter(|it| it.at("/metadata/deletionTimestamp").is_null());
    Ok(staying.map(|machine| machine.name().into()).collect())
}
