//! What every cloud's scenarios share: a cluster's lifecycle, and day two operations.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Result, ensure};
use hangar_lab::{
    clouds::{self, Cloud, Instance, Inventory},
    process::wait_until,
};
use hangar_stand_ins::hypervisor;
use hangar_tests::{Cluster, Object, checkout, lab::fresh_namespace};

use crate::scaling;

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Every example has the same namespace and name.
static NAMESPACE: Mutex<()> = Mutex::new(());

/// Applies the platform's example, grows it, shrinks it, and deletes it after its credentials.
///
/// `check` gets the cluster's namespace and the guest, while there are two Ready workers.
pub(crate) fn run_example_cluster(
    cloud: Cloud,
    check: impl FnOnce(&Cluster, &Cluster) -> Result<()>,
) -> Result<()> {
    let overlay = clouds::start(cloud)?;
    let _turn = NAMESPACE.lock().unwrap_or_else(PoisonError::into_inner);
    let clusters = fresh_namespace(clouds::NAMESPACE)?;
    clusters.apply(overlay.on(&checkout(&format!("deploy/examples/{}.yaml", cloud.name())))?)?;
    clusters.run("scale nodepool/hcp01 --replicas=2")?;
    let guest = clusters.guest("hcp01")?;
    let pool = clusters.until_pool_has("hcp01", 2)?;
    ensure!(pool.is("AllFieldsHonored") && !pool.reads_as_failed(), "{}", pool.at("/status"));

    let instances = nodes_match_instances(&guest, cloud, 2)?;
    let zones: BTreeSet<String> = instances.into_iter().filter_map(|node| node.zone).collect();
    let is_spread = zones.len() == overlay.zones.len().min(2)
        && zones.iter().all(|zone| overlay.zones.contains(zone));
    ensure!(is_spread, "the nodes are in {zones:?}, of {:?}", overlay.zones);
    serves_logs_from_each_node(&guest)?;
    check(&clusters, &guest)?;

    clusters.run("scale nodepool/hcp01 --replicas=1")?;
    clusters.until_pool_has("hcp01", 1)?;
    nodes_match_instances(&guest, cloud, 1)?;

    for secret in overlay.objects.into_iter().map(Object) {
        if secret.text("/kind") == "Secret" {
            clusters.delete(&format!("secret/{}", secret.name()))?;
        }
    }
    clusters.delete("hostedcluster/hcp01")?;
    let left = clouds::inventory(cloud)?;
    ensure!(left == Inventory::default(), "left in the cloud: {left:?}");
    wait_until("the cloud's machines to go", WAIT_TIMEOUT, || {
        Ok(hypervisor::machines(cloud)?.is_empty())
    })?;
    clusters.ensure_nothing_left("hcp01")
}

/// The platform's example, as a pool that looks after itself.
pub(crate) fn day_two(cloud: Cloud) -> Result<()> {
    let overlay = clouds::start(cloud)?;
    let _turn = NAMESPACE.lock().unwrap_or_else(PoisonError::into_inner);
    let clusters = fresh_namespace(clouds::NAMESPACE)?;
    let example = overlay.on(&checkout(&format!("deploy/examples/{}.yaml", cloud.name())))?;
    clusters.apply(example.into_iter().map(scaling::self_reliant))?;
    let servers = || Ok(hypervisor::machines(cloud)?.into_values().collect());
    scaling::grows_rolls_heals_and_shrinks(&clusters, "hcp01", servers)?;
    clusters.delete("hostedcluster/hcp01")?;
    let left = clouds::inventory(cloud)?;
    ensure!(left == Inventory::default(), "left in the cloud: {left:?}");
    Ok(())
}

/// Checks that there are `count` Ready nodes, and that they say what the cloud says.
fn nodes_match_instances(guest: &Cluster, cloud: Cloud, count: usize) -> Result<Vec<Instance>> {
    let nodes = guest.list("nodes")?;
    ensure!(nodes.len() == count && nodes.iter().all(|node| node.is("Ready")), "{nodes:?}");
    let mut described: Vec<Instance> = nodes.iter().map(as_instance).collect();
    let mut held = clouds::inventory(cloud)?.instances;
    described.sort();
    held.sort();
    ensure!(described == held, "the nodes say {described:?}, and the cloud says {held:?}");
    Ok(held)
}

fn as_instance(node: &Object) -> Instance {
    let label = |key: &str| node.at("/metadata/labels").get(key)?.as_str().map(String::from);
    Instance {
        provider_id: node.text("/spec/providerID").into(),
        region: label("topology.kubernetes.io/region"),
        zone: label("topology.kubernetes.io/zone"),
        instance_type: label("node.kubernetes.io/instance-type"),
    }
}

/// That takes a serving certificate for an address at which the API server can reach the kubelet.
fn serves_logs_from_each_node(guest: &Cluster) -> Result<()> {
    let system = guest.within("kube-system");
    wait_until("kube-proxy's logs from both nodes", WAIT_TIMEOUT, || {
        let pods = system.names("pods")?;
        let proxies = pods.iter().filter(|pod| pod.starts_with("pod/kube-proxy-"));
        let logs = proxies.filter_map(|pod| system.run(&format!("logs {pod}")).ok());
        Ok(logs.filter(|log| !log.is_empty()).count() == 2)
    })
}
