//! Upgrading from the last release of Hangar, around a cluster, a pool, a host and a backup of its.

use std::{collections::BTreeMap, net::SocketAddr, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use hangar_lab::{check_network, clouds, process::Run, product, released};
use hangar_stand_ins::{bmc::Simulator, host_agent::Agents};
use hangar_tests::{
    Cluster, Object, checkout,
    lab::fresh_namespace,
    manifests::{config_map, hosted_cluster, node_pool, object, secret},
    program,
    rack::Rack,
    s3::S3,
};
use jiff::Timestamp;
use libtest_mimic::Trial;
use serde_json::{Value, json};

const CLUSTER: &str = "hostedcluster/one";
const POOL: &str = "nodepool/workers";
const HOST: &str = "baremetalhost/server-0";
const MACHINES: &str = "machines.hangar.dev,virtualmachines";
const IMAGE: &str = "/template/spec/containers/0/image";
const PENDING: &str = "UpdatePending";
const STORAGE: &str = "--credentials-secret=s3 --key-secret=key --wait --timeout=4m";

/// The tier of a scenario that runs wherever the release could be built.
pub(crate) fn if_built(trial: Trial) -> Trial {
    let is_missing = matches!(released::directory(), Ok(None));
    if is_missing {
        eprintln!(
            "WARNING: {} CANNOT RUN, as the checkout lacks the commit {}: run `git fetch --unshallow`",
            trial.name(),
            released::COMMIT
        );
    }
    trial.with_ignored_flag(is_missing)
}

pub(crate) fn from_the_last_release() -> Result<()> {
    let release = released::directory()?.context("the release has not been built")?;
    let outcome = upgrade_from(&release);
    if outcome.is_err() {
        // The scenarios that follow need the checkout's installation.
        install_the_checkout()?;
    }
    outcome?;
    crate::cluster_lifecycle::from_creation_to_deletion()
}

fn upgrade_from(release: &Path) -> Result<()> {
    let clusters = fresh_namespace("released")?;
    hangar_lab::command("helm")?
        .args(["uninstall", "hangar", "--wait", "-n", product::NAMESPACE])
        .read()?;
    product::install(&release.join("hangar"), &release.join("chart"))?;

    let s3 = S3::start(clouds::address())?;
    let rack = s3.runtime.block_on(rack())?;
    clusters.apply(s3.secrets())?;
    clusters.apply([hosted_cluster("one", json!({})), node_pool("workers", "one", json!({}))])?;
    provision_a_host(&clusters, &rack)?;
    let (guest, plane) = (clusters.guest("one")?, clusters.control_plane("one"));
    let pool = clusters.until_pool_has("workers", 1)?;
    ensure!(pool.condition(PENDING).0.is_null(), "the release is not what runs");
    // The release ignores it, as when Kustomize puts it on every object.
    clusters.run(&format!("annotate {POOL} hypershift.openshift.io/restart-date=long-ago"))?;
    guest.apply([secret("before", json!({ "word": "kept" }))])?;
    let mut hcp = Command::new(release.join("hcp"));
    hcp.args(format!("backup one -n released --storage=s3://backups -o json {STORAGE}").split(' '));
    let backup = Object(serde_json::from_str(&hcp.read()?)?);
    let (pods, machines) = (control_plane_pods(&plane)?, plane.uids(MACHINES)?);
    let (host, tasks) = (clusters.get(HOST)?, rack.agents.history(0).tasks.len());

    install_the_checkout()?;
    clusters.until_is(CLUSTER, PENDING)?;
    let pool = clusters.until(POOL, "the new controller's report", |pool| {
        pool.is("Ready") && !pool.condition(PENDING).0.is_null()
    })?;
    ensure!(!pool.is("UpdatingConfig") && !pool.is("UpdatingVersion"), "{pool:?}");
    ensure_the_host_is_still_managed(&clusters, &rack)?;
    // A new worker joins the old control plane, and its pods reach the old worker's.
    clusters.run(&format!("scale {POOL} --replicas=2"))?;
    clusters.until_pool_has("workers", 2)?;
    guest.within("kube-system").run("rollout status daemonset/hangar-node-agent --timeout=3m")?;
    check_network(&guest.kubeconfig)?;
    let cluster = clusters.until_says(CLUSTER, "Progressing", "False", "")?;
    ensure!(cluster.is("Available") && !cluster.reads_as_failed(), "{cluster:?}");
    assert_eq!(control_plane_pods(&plane)?, pods);
    let grown = plane.uids(MACHINES)?;
    ensure!(machines.iter().all(|old| grown.contains(old)), "a machine was replaced");
    assert_eq!(rack.agents.history(0).tasks.len(), tasks);
    assert_eq!(clusters.get(HOST)?.at("/status/hardware"), host.at("/status/hardware"));

    let restart = format!("hypershift.openshift.io/restart-date={}", Timestamp::now());
    clusters.run(&format!("annotate {CLUSTER} {restart}"))?;
    clusters.until(CLUSTER, "the update", |cluster| {
        cluster.says(PENDING, "False", "") && cluster.says("Progressing", "False", "")
    })?;
    let restarted = control_plane_pods(&plane)?;
    ensure!(restarted.keys().all(|uid| !pods.contains_key(uid)), "{pods:?} became {restarted:?}");

    guest.apply([config_map("after", json!({}))])?;
    clusters.hcp(&format!("restore one --from={} {STORAGE}", backup.name()))?.read()?;
    assert_eq!(guest.secret("before", "word")?, "kept");
    assert_eq!(guest.names("configmap/after")?, [""; 0]);
    clusters.until_pool_has("workers", 2)?;
    check_network(&guest.kubeconfig)?;
    assert_eq!(plane.uids(MACHINES)?, grown);

    clusters.delete(&format!("{CLUSTER} {HOST} backup/{}", backup.name()))?;
    clusters.delete("provisioning/provisioning-configuration")?;
    clusters.ensure_nothing_left("one")
}

fn install_the_checkout() -> Result<()> {
    product::install(&program("hangar")?, &checkout("charts/hangar"))
}

async fn rack() -> Result<Rack> {
    let bmc = Simulator::generic_at(SocketAddr::from((clouds::address(), 0)), 1).await?;
    // The host controller's load balancer is in this range.
    Ok(Rack { agents: Agents::play(&bmc, "https://10.202.0.".into())?, bmc })
}

fn provision_a_host(hosts: &Cluster, rack: &Rack) -> Result<()> {
    let spec = json!({ "spec": { "provisioningNetwork": "Disabled", "watchAllNamespaces": true } });
    let provisioning =
        object("metal3.io/v1alpha1", "Provisioning", "provisioning-configuration", spec);
    let image = json!({ "url": "https://images.lab.test/node.raw", "checksum": "0".repeat(64) });
    let host = rack.host(0, "server-0", json!({ "online": true, "image": image }));
    hosts.apply(host.into_iter().chain([provisioning]))?;
    hosts.until_is(HOST, "Ready").map(drop)
}

/// The new host controller obeys a change of power, with the login that the old one held.
fn ensure_the_host_is_still_managed(hosts: &Cluster, rack: &Rack) -> Result<()> {
    let system = hosts.within(product::NAMESPACE);
    let template = system.get("podtemplate/hangar-host-controller")?;
    system.until("deployment/host-controller", "the new image", |controller| {
        controller.at(&format!("/spec{IMAGE}")) == template.at(IMAGE)
    })?;
    system.run("rollout status deployment/host-controller --timeout=3m")?;
    ensure!(rack.bmc.server(0).is_on, "the upgrade turned the server off");
    hosts.patch(HOST, json!({ "spec": { "online": false } }))?;
    let host =
        hosts.until(HOST, "the power to go", |host| host.at("/status/poweredOn") == false)?;
    assert_eq!(host.text("/status/provisioning/state"), "provisioned");
    ensure!(!rack.bmc.server(0).is_on);
    Ok(())
}

/// Those of Kubernetes itself, by UID, each with its name and restarts.
fn control_plane_pods(plane: &Cluster) -> Result<BTreeMap<String, Value>> {
    let pods = plane.list("pods")?;
    let running = pods.iter().filter(|pod| {
        !pod.name().starts_with("tunnel-") && pod.at("/metadata/deletionTimestamp").is_null()
    });
    let identities = BTreeMap::from_iter(running.map(|pod| {
        let restarts = pod.at("/status/containerStatuses/0/restartCount");
        (pod.text("/metadata/uid").to_owned(), json!([pod.name(), restarts]))
    }));
    ensure!(identities.len() == 4, "{identities:?}");
    Ok(identities)
}
