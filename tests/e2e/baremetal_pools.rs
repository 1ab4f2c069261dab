//! Pools of BareMetalHosts after day one. The BMC and the agents are simulated, which is quicker
//! than emulating a server, and each disk that is written boots as a lab machine.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use hangar_host_protocol::Task;
use hangar_lab::{Machine, NodeImage, clouds};
use hangar_stand_ins::{
    bmc::{Event, Simulator},
    host_agent::Agents,
};
use hangar_tests::{
    Cluster,
    lab::fresh_namespace,
    manifests::{config_map, hosted_cluster, merged, node_pool, object},
    rack::Rack,
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::scaling;

const SERVERS: usize = 2;
const POOL: &str = "nodepool/one";

pub(crate) fn hosts_are_claimed_and_released() -> Result<()> {
    let runtime = Runtime::new()?;
    let rack = runtime.block_on(rack())?;
    let (clusters, hosts) = (fresh_namespace("racked")?, fresh_namespace("rack")?);
    let network = json!({ "provisioningNetwork": "Disabled", "watchAllNamespaces": true });
    let provisioning = object(
        "metal3.io/v1alpha1",
        "Provisioning",
        "provisioning-configuration",
        json!({ "spec": network }),
    );
    hosts.apply((0..SERVERS).flat_map(|system| enrolled(&rack, system)).chain([provisioning]))?;

    let on = |agent| json!({ "platform": { "type": "Agent", "agent": agent } });
    let image = json!({ "url": "https://images.lab.test/node.raw", "checksum": "0".repeat(64) });
    let manifests = [
        hosted_cluster("one", on(json!({ "agentNamespace": "rack" }))),
        node_pool("one", "one", on(json!({ "image": image }))),
    ];
    clusters.apply(manifests.map(scaling::self_reliant))?;
    clusters.until_says(POOL, "ValidPlatformConfig", "False", "hangar.dev/hosts-for=racked")?;
    hosts.run("annotate namespace/rack hangar.dev/hosts-for=racked")?;
    scaling::grows_rolls_heals_and_shrinks(&clusters, "one", || Ok(running()))?;

    a_full_rack_says_what_it_needs(&clusters)?;
    a_deleted_host_is_drained_before_it_is_wiped(&clusters, &hosts, &rack)?;
    clusters.delete("hostedcluster/one")?;
    let left = hosts.get("baremetalhost/server-1")?;
    ensure!(
        left.at("/spec/consumerRef").is_null() && left.is("AvailableForProvisioning"),
        "{left:?}"
    );
    ensure!(left.text("/status/tenant") == "racked", "{left:?}");
    let tasks = rack.agents.history(1).tasks;
    let erasures = tasks.iter().filter(|task| matches!(task, Task::Erase(_))).count();
    ensure!(erasures == 1, "one tenant's server was erased {erasures} times");
    ensure!(
        running().is_empty() && hosts.names("secrets")? == ["secret/server-0", "secret/server-1"]
    );
    hosts.delete("baremetalhost/server-1")?;
    hosts.delete("provisioning/provisioning-configuration namespace/rack")
}

fn a_full_rack_says_what_it_needs(clusters: &Cluster) -> Result<()> {
    clusters.patch(POOL, json!({ "spec": { "autoScaling": null, "replicas": SERVERS + 1 } }))?;
    clusters.until_says(POOL, "Ready", "False", "that match the pool: 2, in use: 2")?;
    clusters.run(&format!("scale {POOL} --replicas={SERVERS}"))?;
    clusters.until_pool_has("one", SERVERS)?;
    assert_eq!(clusters.guest("one")?.names("nodes")?, ["node/db-0.rack", "node/db-1.rack"]);

    let file = "write_files: [{ path: /etc/rolled, content: again }]";
    clusters.apply([config_map("rolled", json!({ "config": file }))])?;
    clusters.until_says(POOL, "UpdatingConfig", "True", "free a host, or set maxSurge to 0")?;
    let pace = json!({ "strategy": "RollingUpdate", "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } });
    clusters.patch(POOL, json!({ "spec": { "management": { "replace": pace } } }))?;
    clusters.until_pool_has("one", SERVERS).map(drop)
}

fn a_deleted_host_is_drained_before_it_is_wiped(
    clusters: &Cluster,
    hosts: &Cluster,
    rack: &Rack,
) -> Result<()> {
    let guest = clusters.guest("one")?;
    scaling::guard_a_pod_on(&guest, "db-0.rack")?;
    hosts.run("delete baremetalhost/server-0 --wait=false")?;
    // The pool's own message is about the successor, which finds no free host.
    clusters.control_plane("one").until("machines.hangar.dev", "a held drain", |machine| {
        machine.text("/spec/nodeName") == "db-0.rack"
            && machine.text("/status/message").contains("budget guarded")
    })?;
    ensure!(rack.bmc.server(0).is_on && matches!(last_task(rack, 0), Some(Task::Write(_))));

    guest.delete("poddisruptionbudget/guarded")?;
    hosts.until_gone("baremetalhost/server-0")?;
    ensure!(!rack.bmc.server(0).is_on && matches!(last_task(rack, 0), Some(Task::Clean(_))));
    guest.until_gone("node/db-0.rack")
}

fn enrolled(rack: &Rack, system: usize) -> [Value; 2] {
    let [secret, host] = rack.host(system, &format!("server-{system}"), json!({}));
    let name = json!({ "bmac.agent-install.openshift.io/hostname": format!("db-{system}.rack") });
    [secret, merged(host, json!({ "metadata": { "annotations": name } }))]
}

async fn rack() -> Result<Arc<Rack>> {
    let bmc = Simulator::generic_at(SocketAddr::from((clouds::address(), 0)), SERVERS).await?;
    // The host controller's load balancer is in this range.
    let (agents, mut events) = (Agents::play(&bmc, "https://10.202.0.".into())?, bmc.events());
    let rack = Arc::new(Rack { bmc, agents });
    let booting = Arc::clone(&rack);
    tokio::spawn(async move {
        while let Some((system, event)) = events.recv().await {
            let outcome = tokio::task::block_in_place(|| follow_power(&booting, system, &event));
            outcome.inspect_err(|error| eprintln!("server {system}: {error:#}")).ok();
        }
    });
    Ok(rack)
}

fn follow_power(rack: &Rack, system: usize, event: &Event) -> Result<()> {
    Machine::open(&machine_id(system)).map(|machine| machine.destroy()).transpose()?;
    if let (Event::BootsDisk, Some(Task::Write(written))) = (event, last_task(rack, system)) {
        let user_data = written.config_drive.user_data.context("it has no user data")?;
        Machine::boot(&machine_id(system), NodeImage::CloudInit, str::from_utf8(&user_data)?)?;
    }
    Ok(())
}

fn last_task(rack: &Rack, system: usize) -> Option<Task> {
    rack.agents.history(system).tasks.pop()
}

fn running() -> Vec<Machine> {
    (0..SERVERS).filter_map(|system| Machine::open(&machine_id(system))).collect()
}

fn machine_id(system: usize) -> String {
    format!("server-{system}_rack")
}
