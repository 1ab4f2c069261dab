//! Control planes: replicas, what they wait for, and their data.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hangar_lab::{check_network, process::wait_until, registry};
use hangar_tests::{
    lab::{file_on, fresh_namespace},
    manifests::{config_map, hosted_cluster, merged, node_pool, object, release},
};
use serde_json::json;

const CLUSTER: &str = "hostedcluster/one";

pub(crate) fn replicas_survive_a_lost_member() -> Result<()> {
    let clusters = fresh_namespace("replicated")?;
    let plane = clusters.control_plane("one");
    clusters.delete("storageclass/late --ignore-not-found")?;
    let broken = json!({ "images": { "etcd": "lab.test/no-such-etcd:1" } });
    let storage =
        json!({ "type": "PersistentVolume", "persistentVolume": { "storageClassName": "late" } });
    clusters.apply([
        release(&clusters, "1.34", "broken", broken)?,
        hosted_cluster(
            "one",
            json!({
                "controllerAvailabilityPolicy": "HighlyAvailable",
                "release": { "image": "broken" },
                "nodeSelector": { "topology.kubernetes.io/zone": "zone-a" },
                "etcd": { "managementType": "Managed", "managed": { "storage": storage } },
            }),
        ),
    ])?;

    clusters.until_says(CLUSTER, "Available", "False", "StorageClass late to bind the volume")?;
    let provisioner = clusters.get("storageclass/local")?.at("/provisioner").clone();
    let class = json!({ "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer" });
    clusters.apply([object("storage.k8s.io/v1", "StorageClass", "late", class)])?;

    clusters.until_says(CLUSTER, "ControlPlaneSpread", "False", "three management nodes")?;
    clusters.patch(CLUSTER, json!({ "spec": { "nodeSelector": null } }))?;

    let waiting = clusters.until_says(
        CLUSTER,
        "Available",
        "False",
        "cannot pull lab.test/no-such-etcd:1",
    )?;
    ensure!(!waiting.reads_as_failed());
    clusters.patch(CLUSTER, json!({ "spec": { "release": { "image": "kubernetes:v1.34" } } }))?;

    let guest = clusters.guest("one")?;
    let settled = clusters.until_says(CLUSTER, "Progressing", "False", "up to date")?;
    ensure!(settled.says("ControlPlaneSpread", "True", "three zones"));
    ensure!(settled.says("EtcdAvailable", "True", "3 of 3"));
    ensure!(settled.says("KubeAPIServerAvailable", "True", "3 of 3"));
    assert_eq!(plane.names("poddisruptionbudgets")?.len(), 5);

    guest.apply([config_map("written", json!({ "before": "yes" }))])?;
    plane.delete("pod/etcd-0")?;
    // A write that reaches etcd as its leader changes is refused, and a client sends it again.
    wait_until("a write", Duration::from_secs(60), || {
        Ok(guest.patch("configmap/written", json!({ "data": { "after": "yes" } })).is_ok())
    })?;
    assert_eq!(
        *guest.get("configmap/written")?.at("/data"),
        json!({ "before": "yes", "after": "yes" })
    );
    plane.until_is("pod/etcd-0", "Ready")?;

    clusters.delete(CLUSTER)?;
    clusters.ensure_nothing_left("one")?;
    clusters.delete("storageclass/late releases.hangar.dev/broken")
}

pub(crate) fn empty_member_never_bootstraps_again() -> Result<()> {
    let clusters = fresh_namespace("emptied")?;
    let plane = clusters.control_plane("one");
    clusters.apply([hosted_cluster("one", json!({}))])?;
    clusters.guest("one")?.apply([config_map("kept", json!({ "key": "value" }))])?;

    plane.delete("pod/etcd-0")?;
    plane.until_is("pod/etcd-0", "Ready")?;
    assert_eq!(clusters.guest("one")?.get("configmap/kept")?.text("/data/key"), "value");

    plane.run("annotate persistentvolumeclaim/data-etcd-0 hangar.dev/deletion-protection=false")?;
    plane.delete("persistentvolumeclaim/data-etcd-0 pod/etcd-0")?;
    clusters.until_says(CLUSTER, "Available", "False", "the data of etcd-0 is gone")?;
    clusters.delete(CLUSTER)?;
    clusters.ensure_nothing_left("one")
}

pub(crate) fn oldest_release_stays_pinned() -> Result<()> {
    let clusters = fresh_namespace("oldest")?;
    let kubelet = registry::kubelet("1.29.4")?;
    let download =
        json!({ "kubelet": [{ "arch": "amd64", "url": kubelet.url, "sha256": kubelet.sha256 }] });
    let named = json!({ "release": { "image": "oldest" } });
    clusters.apply([
        release(&clusters, "1.29", "oldest", download)?,
        hosted_cluster("one", named.clone()),
        node_pool("old", "one", merged(named, json!({ "replicas": 2 }))),
        node_pool("ahead", "one", json!({})),
    ])?;
    let guest = clusters.guest("one")?;
    assert_eq!(clusters.until_pool_has("old", 2)?.text("/status/version"), "1.29.4");
    assert_eq!(clusters.get(CLUSTER)?.text("/status/version/history/0/version"), "1.29.4");
    clusters.until_says("nodepool/ahead", "SupportedVersionSkew", "False", "1.34.3")?;

    let node = guest.list("nodes")?.pop().context("no node")?;
    assert_eq!(
        file_on(node.name(), "/run/hangar/kubelet.env")?,
        "KUBELET=/opt/hangar/bin/kubelet\n"
    );
    check_network(&guest.kubeconfig)?;

    // The label shows when the cluster has been reconciled with the edited Release in view.
    let edit = json!({ "version": "1.30.0", "images": { "etcd": "lab.test/no-such-etcd:1" } });
    clusters.patch("releases.hangar.dev/oldest", json!({ "spec": edit }))?;
    clusters.patch(CLUSTER, json!({ "spec": { "labels": { "edited": "yes" } } }))?;
    let etcd = clusters.control_plane("one").until("statefulset/etcd", "the label", |etcd| {
        etcd.text("/spec/template/metadata/labels/edited") == "yes"
    })?;
    assert_eq!(
        etcd.text("/spec/template/spec/containers/0/image"),
        "registry.k8s.io/etcd:3.5.16-0"
    );
    clusters.delete("hostedcluster/one releases.hangar.dev/oldest")
}
