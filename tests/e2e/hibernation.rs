//! A cluster that hibernates and resumes with its data, under a steady writer.

use std::time::Duration;

use anyhow::{Result, ensure};
use hangar_lab::process::{Run, wait_until};
use hangar_tests::{
    Writer,
    lab::fresh_namespace,
    manifests::{hosted_cluster, node_pool},
};
use serde_json::json;

use crate::etcd::until_settled;

const CLUSTER: &str = "hostedcluster/one";
const WAIT_TIMEOUT: Duration = Duration::from_secs(240);

pub(crate) fn cluster_resumes_with_its_data() -> Result<()> {
    let clusters = fresh_namespace("hibernation")?;
    let plane = clusters.control_plane("one");
    clusters.apply([hosted_cluster("one", json!({})), node_pool("workers", "one", json!({}))])?;
    let guest = clusters.guest("one")?;
    let writer = Writer::start(&guest)?;
    clusters.until_pool_has("workers", 1)?;

    clusters.hcp("hibernate one --wait --timeout=4m")?.run()?;
    let asleep = clusters.get(CLUSTER)?;
    ensure!(asleep.is("Hibernating"));
    ensure!(asleep.says("Available", "False", "hibernated") && !asleep.reads_as_failed());
    wait_until("no pods and no machines", WAIT_TIMEOUT, || {
        Ok(plane.names("pods,machines,virtualmachines")?.is_empty())
    })?;

    clusters.hcp("resume one --wait --timeout=4m")?.run()?;
    writer.ensure_nothing_lost()?;
    assert_eq!(guest.names("nodes")?.len(), 1);

    // Machines count whether or not they boot, and ten that do would not fit in the lab.
    ensure!(clusters.get(CLUSTER)?.says("ClusterSizeComputed", "True", "small"));
    let image = json!({ "rootVolume": { "diskImage": { "containerDiskImage": "lab.test/none" } } });
    let unbootable = json!({ "replicas": 10, "platform": { "kubevirt": image } });
    clusters.apply([node_pool("more", "one", unbootable)])?;
    clusters.until(CLUSTER, "the medium class", |cluster| {
        cluster.says("ClusterSizeComputed", "True", "medium")
    })?;
    clusters.delete("nodepool/more")?;
    ensure!(until_settled(&clusters)?.says("ClusterSizeComputed", "True", "medium"));
    let memory = "/spec/template/spec/containers/0/resources/requests/memory";
    assert_eq!(plane.get("deployment/kube-apiserver")?.text(memory), "1536Mi");
    writer.ensure_nothing_lost()?;
    clusters.delete("hostedcluster/one")?;
    clusters.ensure_nothing_left("one")
}
