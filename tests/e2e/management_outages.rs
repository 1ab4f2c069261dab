//! A highly available cluster, while parts of its management cluster are lost.

use anyhow::{Result, ensure};
use hangar_lab::{Machine, NODES, Outage, process::Run, registry::PROBE_IMAGE};
use hangar_tests::{
    Writer,
    failures::{LOST, PowerCut, until_hangar_is_back, until_settled, vacate},
    lab::fresh_namespace,
    manifests::{hosted_cluster, node_pool},
};
use serde_json::{Value, json};

const CLUSTER: &str = "hostedcluster/one";

pub(crate) fn cluster_survives_each_outage() -> Result<()> {
    let clusters = fresh_namespace("failures")?;
    let plane = clusters.control_plane("one");
    vacate(&clusters, LOST)?;
    clusters.apply([
        hosted_cluster("one", json!({ "controllerAvailabilityPolicy": "HighlyAvailable" })),
        node_pool("workers", "one", json!({ "management": { "autoRepair": true } })),
    ])?;
    let guest = clusters.guest("one")?;
    let writer = Writer::start(&guest)?;
    clusters.until_pool_has("workers", 1)?;
    let shop = guest.namespace("shop")?;
    shop.until("serviceaccount/default", "the account", |_| true)?;
    shop.run(&format!("run shop --image={PROBE_IMAGE} --command -- sleep 3600"))?;
    shop.until_is("pod/shop", "Ready")?;
    let lasting = || -> Result<Vec<Value>> {
        let kept = plane.list("machines.hangar.dev,persistentvolumeclaims")?;
        let process = shop.get("pod/shop")?.at("/status/containerStatuses/0/containerID").clone();
        Ok(kept.iter().map(|object| object.at("/metadata/uid").clone()).chain([process]).collect())
    };
    until_settled(&clusters)?;
    let before = lasting()?;
    let worker = Machine::find(shop.get("pod/shop")?.text("/spec/nodeName"))?;

    let cut = PowerCut::of(&[LOST])?;
    writer.until_writing()?;
    // Ten minutes of Progressing make it Degraded.
    let short = clusters.until(CLUSTER, "the loss to be reported", |cluster| {
        cluster.says("EtcdAvailable", "True", "2 of 3 members")
            && cluster.says("KubeAPIServerAvailable", "True", "2 of 3 replicas")
            && cluster.is("Progressing")
    })?;
    ensure!(short.is("Available"), "{short:?}");
    writer.ensure_nothing_lost()?;
    drop(cut);
    until_settled(&clusters)?;

    let outage = Outage::begin()?;
    ensure!(clusters.run("get --raw=/readyz --request-timeout=20s").is_err());
    writer.ensure_nothing_lost()?;
    assert_eq!(shop.run("exec shop -- echo running")?.trim(), "running");

    let cut = PowerCut::of(&NODES)?;
    ensure!(guest.run("get --raw=/readyz --request-timeout=5s").is_err());
    worker.command("pgrep")?.arg("sleep").run()?;
    drop((outage, cut));
    writer.ensure_nothing_lost()?;
    until_hangar_is_back(&clusters)?;
    until_settled(&clusters)?;
    assert_eq!(lasting()?, before);

    clusters.delete("hostedcluster/one")?;
    clusters.ensure_nothing_left("one")
}
