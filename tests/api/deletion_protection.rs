//! The chart's policies against deleting a cluster, or what it cannot do without, by accident.

use anyhow::Result;
use hangar_lab::process::{Run, wait_until};
use hangar_tests::{
    Cluster, Management, checkout,
    manifests::{merged, namespace, node_pool, object, secret},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{CLUSTER, Hosted, WAIT_TIMEOUT, refused, with_platform_apis};

const PROTECTION: &str = "hangar.dev/deletion-protection";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        what_a_cluster_needs_is_kept_with_no_controller_running,
        definitions_are_kept_while_a_control_plane_has_a_namespace,
        a_claim_may_go_only_while_other_members_run,
        a_provided_namespace_may_go_once_its_cluster_has,
        a_protected_cluster_keeps_itself_and_its_namespace,
    ]
}

/// Nothing tells when the API server has taken up a policy, or seen one's parameter change.
fn until_refused(place: &Cluster, object: &str, words: &[&str]) -> Result<()> {
    wait_until(&format!("{object} to be kept"), WAIT_TIMEOUT, || {
        Ok(rehearse(place, object).is_err())
    })?;
    refused(rehearse(place, object), words)
}

fn until_allowed(place: &Cluster, object: &str) -> Result<()> {
    wait_until(
        &format!("{object} to be free"),
        WAIT_TIMEOUT,
        || Ok(rehearse(place, object).is_ok()),
    )
}

fn rehearse(place: &Cluster, object: &str) -> Result<String> {
    place.run(&format!("delete {object} --dry-run=server"))
}

/// As the namespace controller deletes: in one request, which names no object.
fn delete_collection(place: &Cluster, group: &str, resource: &str) -> Result<String> {
    place.run(&format!("delete --raw=/{group}/namespaces/{}/{resource}", place.namespace))
}

fn of_cluster(home: &str, object: Value) -> Value {
    let labels = json!({
        "app.kubernetes.io/managed-by": "hangar",
        "hangar.dev/cluster-namespace": home,
        "hangar.dev/cluster-name": "one",
    });
    merged(object, json!({ "metadata": { "labels": labels } }))
}

fn claim(home: &str, name: &str) -> Value {
    let size = json!({ "requests": { "storage": "1Gi" } });
    let spec = json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": size } });
    of_cluster(home, object("v1", "PersistentVolumeClaim", name, spec))
}

/// The objects have only what version 0.1.0 gave them.
fn what_a_cluster_needs_is_kept_with_no_controller_running() -> Result<()> {
    let plane = with_platform_apis()?.admin.within("kept-one");
    let owner = json!({ "annotations": { "hangar.dev/control-plane-of": "kept/one" } });
    let record = of_cluster("kept", secret("cluster-record", json!({})));
    plane.apply([
        of_cluster("kept", merged(namespace("kept-one"), json!({ "metadata": owner }))),
        record.clone(),
        claim("kept", "data-etcd-0"),
    ])?;

    for (object, remedy) in [
        ("namespace/kept-one", "delete the HostedCluster instead"),
        ("secret/cluster-record", "hcp rotate"),
        ("pvc/data-etcd-0", "hcp restore"),
    ] {
        until_refused(&plane, object, &["kept/one", remedy, PROTECTION])?;
        plane.run(&format!("annotate {object} {PROTECTION}=false"))?;
        rehearse(&plane, object)?;
        plane.run(&format!("annotate {object} {PROTECTION}-"))?;
    }
    refused(delete_collection(&plane, "api/v1", "secrets"), &["hcp rotate"])?;
    refused(delete_collection(&plane, "api/v1", "persistentvolumeclaims"), &["hcp restore"])?;

    plane.apply([claim("kept", "other")])?;
    rehearse(&plane, "pvc/other")?;
    let copies = plane.namespace("kept-copies")?;
    copies.apply([record])?;
    rehearse(&copies, "secret/cluster-record namespace/kept-copies")?;

    plane.run(&format!("annotate namespace/kept-one {PROTECTION}=false"))?;
    plane.run("delete namespace/kept-one --wait=false")?;
    until_allowed(&plane, "secret/cluster-record")?;
    delete_collection(&plane, "api/v1", "secrets")?;
    delete_collection(&plane, "api/v1", "persistentvolumeclaims").map(drop)
}

fn definitions_are_kept_while_a_control_plane_has_a_namespace() -> Result<()> {
    let management = Management::with_chart()?;
    let plane = management.admin.namespace("team-one")?;
    plane.command("apply --server-side --filename").arg(checkout("deploy/crds")).read()?;
    plane.run("annotate namespace/team-one hangar.dev/control-plane-of=team/one")?;
    let pools = "crd/nodepools.hypershift.openshift.io";
    for definition in
        ["crd/hostedclusters.hypershift.openshift.io", pools, "crd/machines.hangar.dev"]
    {
        until_refused(&plane, definition, &["team/one", "delete the HostedClusters first"])?;
    }
    rehearse(&plane, "crd/baremetalhosts.metal3.io")?;

    plane.run(&format!("annotate {pools} {PROTECTION}=false"))?;
    rehearse(&plane, pools)?;
    plane.run("delete namespace/team-one --wait=false")?;
    until_allowed(&plane, "crd/hostedclusters.hypershift.openshift.io")
}

fn a_claim_may_go_only_while_other_members_run() -> Result<()> {
    let single = Hosted::new("claims")?;
    let triple = single.sibling("three");
    single.publish(json!({}))?;
    triple.publish(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }))?;
    single.plane.apply([claim("claims", "data-etcd-0")])?;
    triple.plane.apply([claim("claims", "data-etcd-0"), claim("claims", "data-etcd-1")])?;

    until_refused(&single.plane, "pvc/data-etcd-0", &["claims/one"])?;
    until_allowed(&triple.plane, "pvc/data-etcd-0")?;
    triple.home.run(&format!("annotate {} hangar.dev/hibernate=true", triple.object()))?;
    until_refused(&triple.plane, "pvc/data-etcd-1", &["claims/three"])
}

fn a_provided_namespace_may_go_once_its_cluster_has() -> Result<()> {
    let hosted = Hosted::new("outliving")?;
    hosted.provide_namespace()?;
    hosted.publish(json!({}))?;
    until_refused(&hosted.home, "namespace/outliving-one", &["outliving/one"])?;
    until_refused(&hosted.plane, "secret/cluster-record", &["outliving/one"])?;
    // It holds a Secret of the cluster's too.
    rehearse(&hosted.home, "namespace/outliving")?;

    hosted.home.delete(CLUSTER)?;
    until_allowed(&hosted.home, "namespace/outliving-one")
}

fn a_protected_cluster_keeps_itself_and_its_namespace() -> Result<()> {
    let hosted = Hosted::new("protected")?;
    let home = &hosted.home;
    hosted.apply(json!({ "pausedUntil": "true" }))?;
    home.apply([node_pool("workers", "one", json!({}))])?;
    home.run(&format!("annotate {CLUSTER} {PROTECTION}=true"))?;

    until_refused(home, CLUSTER, &["one is protected", PROTECTION])?;
    until_refused(home, "namespace/protected", &["protected HostedCluster one", PROTECTION])?;
    let group = "apis/hypershift.openshift.io/v1beta1";
    refused(delete_collection(home, group, "hostedclusters"), &["one is protected"])?;
    let annotations = || anyhow::Ok(home.get(CLUSTER)?.at("/metadata/annotations").clone());
    let before = annotations()?;
    refused(home.hcp("destroy cluster --name one --yes")?.read(), &["one is protected"])?;
    assert_eq!((annotations()?, home.names("nodepools")?.len()), (before, 1));

    home.run(&format!("annotate {CLUSTER} {PROTECTION}-"))?;
    until_allowed(home, "namespace/protected")?;
    home.delete(CLUSTER)
}
