//! Kubernetes releases: a control plane's upgrade to the next, and a cluster on each of them.

use anyhow::{Context, Result, ensure};
use hangar_lab::{registry, releases::Release};
use hangar_tests::{
    Object, Writer,
    lab::fresh_namespace,
    manifests::{hosted_cluster, merged, node_pool, release},
};
use serde_json::{Value, json};

use crate::etcd::{replicated, until_settled};

const CLUSTER: &str = "hostedcluster/one";
const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn named(release: &str) -> Value {
    json!({ "release": { "image": release } })
}

pub(crate) fn upgrade_fails_no_request() -> Result<()> {
    let clusters = fresh_namespace("upgraded")?;
    let plane = clusters.control_plane("one");
    let variant = |name, changes| release(&clusters, "1.34", name, changes);
    let idle = merged(named("kubernetes:v1.30"), json!({ "replicas": 0 }));
    clusters.apply([
        variant("far-ahead", json!({ "version": "1.35.0" }))?,
        variant("etcd-jump", json!({ "images": { "etcd": "lab.test/etcd:3.7.0" } }))?,
        variant("bad-server", json!({ "images": { "kubeApiserver": "lab.test/no-server" } }))?,
        variant("bad-manager", json!({ "images": { "kubeControllerManager": "lab.test/no-cm" } }))?,
        replicated(named("kubernetes:v1.33")),
        node_pool("old", "one", idle),
    ])?;
    let guest = clusters.guest("one")?;
    until_settled(&clusters)?;
    let writer = Writer::start(&guest)?;
    let ask_for = |release| clusters.patch(CLUSTER, json!({ "spec": named(release) }));
    let upgraded = || -> Result<[bool; 3]> {
        let workloads = [
            plane.get("deployment/kube-apiserver")?,
            plane.get("deployment/kube-scheduler")?,
            guest.within("kube-system").get("daemonset/kube-proxy")?,
        ];
        Ok(workloads.map(|workload| !workload.text(IMAGE).contains("v1.33")))
    };

    let refused = |release, words| -> Result<()> {
        let said = format!("{:#}", ask_for(release).err().context("the edit was admitted")?);
        ensure!(said.contains(words), "{said}");
        Ok(())
    };
    refused("far-ahead", "cannot skip")?;
    refused("kubernetes:v1.32", "cannot go back")?;
    refused("kubernetes:v1.34", "the NodePool old is at 1.30")?;
    clusters.delete("nodepool/old")?;
    refused("etcd-jump", "cannot go to 3.7.0")?;
    assert_eq!(upgraded()?, [false; 3]);

    for (release, image, expected) in [
        ("bad-server", "lab.test/no-server", [true, false, false]),
        ("bad-manager", "lab.test/no-cm", [true, true, false]),
    ] {
        ask_for(release)?;
        let stuck = format!("cannot pull {image}");
        ensure!(clusters.until_says(CLUSTER, "Progressing", "True", &stuck)?.is("Available"));
        writer.until_writing()?;
        assert_eq!(upgraded()?, expected, "{release}");
    }
    ask_for("kubernetes:v1.34")?;
    let done = clusters.until(CLUSTER, "the upgrade", |cluster| {
        let head = Object(cluster.at("/status/version/history/0").clone());
        [head.text("/image"), head.text("/state")] == ["kubernetes:v1.34", "Completed"]
    })?;
    assert_eq!(upgraded()?, [true; 3]);
    let history = done.items("/status/version/history");
    let states: Vec<_> = history.iter().map(|entry| entry.text("/state")).collect();
    assert_eq!(states, ["Completed", "Partial", "Partial", "Completed"]);
    writer.ensure_nothing_lost()?;
    assert_eq!(writer.failures(), [""; 0]);
    clusters.delete(CLUSTER)?;
    clusters.delete("releases.hangar.dev far-ahead etcd-jump bad-server bad-manager")
}

/// `lab up` needs `--release` for each of the chart's minors to make this all of them.
pub(crate) fn every_release_joins_a_node() -> Result<()> {
    let clusters = fresh_namespace("every-release")?;
    for Release { version, .. } in Release::all()? {
        let kubelet = match registry::kubelet(&version) {
            Ok(kubelet) => json!({ "arch": "amd64", "url": kubelet.url, "sha256": kubelet.sha256 }),
            Err(missing) => {
                eprintln!("NOT TESTED: {missing}");
                continue;
            }
        };
        let (minor, _) = version.rsplit_once('.').context("no patch")?;
        clusters.apply([
            release(&clusters, minor, "shipped", json!({ "kubelet": [kubelet] }))?,
            hosted_cluster("one", named("shipped")),
            node_pool("workers", "one", named("shipped")),
        ])?;
        let pool = clusters.until_pool_has("workers", 1)?;
        let running = clusters.guest("one")?.run("get --raw=/version")?;
        ensure!(running.contains(&version), "{running}");
        assert_eq!(pool.text("/status/version"), version);
        clusters.delete("hostedcluster/one releases.hangar.dev/shipped")?;
    }
    Ok(())
}
