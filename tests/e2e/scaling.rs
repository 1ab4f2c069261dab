//! Pools that look after themselves: autoscaling and repair.

use std::{thread, time::Duration};

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    Machine,
    process::{Run, wait_until},
    registry::PROBE_IMAGE,
};
use hangar_tests::{
    Cluster, Object,
    lab::{file_on, fresh_namespace},
    manifests::{config_map, hosted_cluster, merged, node_pool, object},
};
use serde_json::{Value, json};

const POOL: &str = "nodepool/workers";

fn annotated(object: Value, annotations: Value) -> Value {
    merged(object, json!({ "metadata": { "annotations": annotations } }))
}

/// Pods that need a batch node each.
fn batch(name: &str, replicas: usize, cpu: &str) -> Value {
    let (labels, requests) = (json!({ "app": name }), json!({ "cpu": cpu }));
    let apart = json!({ "labelSelector": { "matchLabels": labels }, "topologyKey": "kubernetes.io/hostname" });
    let pod = json!({
        "containers": [{ "name": "sleep", "image": PROBE_IMAGE, "command": ["sleep", "3600"], "resources": { "requests": requests } }],
        "terminationGracePeriodSeconds": 0,
        "nodeSelector": { "role": "batch" },
        "tolerations": [{ "key": "batch", "operator": "Exists" }],
        "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [apart] } },
    });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let spec = json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": template });
    object("apps/v1", "Deployment", name, json!({ "spec": spec }))
}

/// Part of a cluster's spec.
fn shrinking_soon() -> Value {
    let soon = json!({ "delayAfterAddSeconds": 1, "unneededDurationSeconds": 3 });
    json!({ "autoscaling": { "scaleDown": soon } })
}

/// Gives a cluster or a pool what [`grows_rolls_heals_and_shrinks`] needs of it.
pub(crate) fn self_reliant(manifest: Value) -> Value {
    let spec = json!({
        "replicas": null,
        "autoScaling": { "min": 0, "max": 1 },
        "management": { "upgradeType": "Replace", "autoRepair": true },
        "nodeLabels": { "role": "batch" },
        "taints": [{ "key": "batch", "effect": "NoSchedule" }],
    });
    let checks = json!({
        "hypershift.openshift.io/machine-health-check-timeout": "5s",
        "hypershift.openshift.io/machine-health-check-max-unhealthy": "1",
    });
    match manifest.get("kind").and_then(Value::as_str) {
        Some("HostedCluster") => merged(manifest, json!({ "spec": shrinking_soon() })),
        Some("NodePool") => annotated(merged(manifest, json!({ "spec": spec })), checks),
        _ => manifest,
    }
}

/// On any platform. The cluster and its pool are both called `name`.
pub(crate) fn grows_rolls_heals_and_shrinks(
    clusters: &Cluster,
    name: &str,
    servers: impl Fn() -> Result<Vec<Machine>>,
) -> Result<()> {
    let (guest, plane) = (clusters.guest(name)?, clusters.control_plane(name));
    let mut earlier = Vec::new();
    let mut until_a_new_machine_serves = || {
        let is_new =
            |m: &Object| !earlier.contains(&m.name().into()) && m.text("/status/phase") == "Ready";
        earlier
            .push(plane.until("machines.hangar.dev", "a new machine", is_new)?.name().to_owned());
        clusters.until_pool_has(name, 1)?;
        // A hypervisor may be a moment behind its cloud.
        wait_until("one server", Duration::from_secs(120), || Ok(servers()?.len() == 1))?;
        servers()?.pop().context("the server has gone")
    };
    clusters.until_pool_has(name, 0)?;
    guest.apply([batch("small", 1, "100m")])?;
    until_a_new_machine_serves()?;

    let file = "write_files: [{ path: /etc/rolled, content: done }]";
    clusters.apply([config_map("rolled", json!({ "config": file }))])?;
    clusters.patch(
        &format!("nodepool/{name}"),
        json!({ "spec": { "config": [{ "name": "rolled" }] } }),
    )?;
    let rolled = until_a_new_machine_serves()?;
    assert_eq!(file_on(rolled.id(), "/etc/rolled")?, "done");

    rolled.command("systemctl")?.args(["stop", "kubelet"]).read()?;
    until_a_new_machine_serves()?;
    guest.delete("deployment/small")?;
    clusters.until_pool_has(name, 0).map(drop)
}

pub(crate) fn pool_follows_pending_pods() -> Result<()> {
    let clusters = fresh_namespace("autoscaling")?;
    let elastic = json!({
        "replicas": null,
        "autoScaling": { "min": 0, "max": 4 },
        "nodeLabels": { "role": "batch" },
        "taints": [{ "key": "batch", "effect": "NoSchedule" }],
    });
    let missing = json!({ "rootVolume": { "diskImage": { "containerDiskImage": "lab.test/no-such-node:1" } } });
    let barren = merged(elastic.clone(), json!({ "platform": { "kubevirt": missing } }));
    clusters.apply([
        hosted_cluster("one", shrinking_soon()),
        node_pool("workers", "one", elastic),
        annotated(
            node_pool("barren", "one", barren),
            json!({ "hangar.dev/autoscaling-priority": "1" }),
        ),
    ])?;
    let guest = clusters.guest("one")?;
    for pool in ["workers", "barren"] {
        ensure!(clusters.until_pool_has(pool, 0)?.is("AllFieldsHonored"));
    }
    guest.apply([batch("huge", 1, "1000"), batch("small", 2, "100m")])?;
    guest.until("deployment/small", "two pods", |pods| *pods.at("/status/readyReplicas") == 2)?;
    let pool = clusters.until_pool_has("workers", 2)?;
    ensure!(
        pool.at("/spec/replicas").is_null() && pool.says("AutoscalingEnabled", "True", "size is 2")
    );
    clusters.until("events", "barren to give up", |event| {
        event.text("/reason") == "ScaleUpFailed" && event.text("/involvedObject/name") == "barren"
    })?;
    clusters.until_pool_has("barren", 0)?;
    let count = |selector: &str| {
        clusters.names(&format!("events --field-selector={selector}")).map(|e| e.len())
    };

    // Either node may go, and never the one that the pod is on.
    guest.run("scale deployment/small --replicas=1")?;
    clusters.until_pool_has("workers", 1)?;
    assert_eq!(guest.get("deployment/small")?.at("/status/readyReplicas"), 1);
    guest.delete("deployment/small")?;
    clusters.until_pool_has("workers", 0)?;
    assert_eq!(count("reason=MachineAdded,involvedObject.name=workers")?, 2);

    let both =
        clusters.run("scale nodepool/workers --replicas=2").err().context("both were set")?;
    ensure!(both.to_string().contains(r#""replicas": null"#), "{both}");
    clusters.delete("hostedcluster/one")
}

pub(crate) fn only_broken_machines_are_replaced() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(20);
    let clusters = fresh_namespace("repair")?;
    let pool =
        node_pool("workers", "one", json!({ "replicas": 2, "management": { "autoRepair": true } }));
    let timeout =
        json!({ "hypershift.openshift.io/machine-health-check-timeout": format!("{TIMEOUT:?}") });
    clusters.apply([hosted_cluster("one", json!({})), annotated(pool, timeout)])?;
    let (guest, plane) = (clusters.guest("one")?, clusters.control_plane("one"));
    clusters.until_pool_has("workers", 2)?;
    let names = || -> Result<Vec<String>> {
        Ok(plane.list("machines.hangar.dev")?.iter().map(|machine| machine.name().into()).collect())
    };
    let first = names()?;
    let firewall = |verb: &str| {
        first.iter().try_for_each(|name| {
            let rule = [verb, "OUTPUT", "--destination", "10.202.0.0/24", "--jump", "REJECT"];
            Machine::find(name)?.command("iptables")?.args(rule).read().map(drop)
        })
    };
    firewall("--insert")?;
    clusters.until_says(POOL, "AutorepairEnabled", "True", "may only be cut off")?;
    // No event can show that nothing happens.
    thread::sleep(TIMEOUT * 3 / 2);
    firewall("--delete")?;
    clusters.until_pool_has("workers", 2)?;
    assert_eq!(names()?, first);

    let [dead, vanishing] = &first[..] else { anyhow::bail!("{first:?} are not two machines") };
    Machine::find(dead)?.command("systemctl")?.args(["stop", "kubelet"]).read()?;
    until_replaced(&clusters, dead, "its Node stays NotReady")?;
    plane.delete(&format!("virtualmachine/{vanishing}"))?;
    until_replaced(&clusters, vanishing, "its instance is gone")?;
    assert_eq!(guest.names("nodes")?.len(), 2);

    volumes_hold_a_drain_until_their_timeout(&clusters, &guest)?;
    clusters.delete("hostedcluster/one")
}

pub(crate) fn join_and_drain_timeouts() -> Result<()> {
    const STARTUP: &str = "hypershift.openshift.io/machine-health-check-node-startup-timeout";
    let clusters = fresh_namespace("never-joins")?;
    let kubelet = |pods: i32| {
        let document =
            json!({ "kind": "KubeletConfig", "spec": { "kubeletConfig": { "maxPods": pods } } });
        config_map("tuning", json!({ "config": document.to_string() }))
    };
    let spec = json!({
        "management": { "autoRepair": true },
        "config": [{ "name": "tuning" }],
        "nodeLabels": { "role": "batch" },
    });
    let pool = node_pool("workers", "one", spec);
    let impatient = annotated(pool.clone(), json!({ STARTUP: "15s" }));
    clusters.apply([kubelet(-1), hosted_cluster("one", json!({})), impatient])?;
    let (guest, plane) = (clusters.guest("one")?, clusters.control_plane("one"));
    let first = plane.until("machines.hangar.dev", "a machine", |_| true)?;
    let said = format!("{}: it never joined", first.name());
    clusters.until("events", &said, |event| event.text("/message").contains(&said))?;
    plane.until("machines.hangar.dev", "its successor", |next| next.name() != first.name())?;
    clusters.apply([kubelet(50), pool])?;
    plane
        .until("machines.hangar.dev", "a Ready machine", |m| m.text("/status/phase") == "Ready")?;
    clusters.until_pool_has("workers", 1)?;

    let node = guest.list("nodes")?.pop().context("no node")?.name().to_owned();
    guard_a_pod_on(&guest, &node)?;
    Machine::find(&node)?.command("systemctl")?.args(["stop", "kubelet"]).read()?;
    guest.until_says(&format!("node/{node}"), "Ready", "Unknown", "")?;
    clusters.run("scale nodepool/workers --replicas=0")?;
    clusters.until_says(POOL, "Ready", "False", "budget guarded")?;
    // In place of five minutes' wait.
    let long_ago = json!([{ "type": "Ready", "lastTransitionTime": "2020-01-01T00:00:00Z" }]);
    let mut backdate = guest.command(&format!("patch node/{node} --subresource=status --patch"));
    backdate.arg(json!({ "status": { "conditions": long_ago } }).to_string()).read()?;
    clusters.until_pool_has("workers", 0)?;
    clusters.delete("hostedcluster/one")
}

/// Starts a pod that the budget `guarded` allows nobody to evict.
pub(crate) fn guard_a_pod_on(guest: &Cluster, node: &str) -> Result<()> {
    let there = json!({ "spec": { "nodeSelector": { "kubernetes.io/hostname": node } } });
    let pod = merged(batch("guarded", 1, "10m"), json!({ "spec": { "template": there } }));
    let budget = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "guarded" } } });
    guest.apply([
        pod,
        object("policy/v1", "PodDisruptionBudget", "guarded", json!({ "spec": budget })),
    ])?;
    let is_ready = |pods: &Object| *pods.at("/status/readyReplicas") == 1;
    guest.until("deployment/guarded", "its pod", is_ready).map(drop)
}

fn until_replaced(clusters: &Cluster, machine: &str, cause: &str) -> Result<()> {
    let said = format!("{machine}: {cause}");
    clusters.until("events", &said, |event| event.text("/message").contains(&said))?;
    clusters.control_plane("one").until_gone(&format!("machines.hangar.dev/{machine}"))?;
    clusters.until_pool_has("workers", 2).map(drop)
}

/// The lab has no storage driver that attaches volumes, so the test reports one itself.
fn volumes_hold_a_drain_until_their_timeout(clusters: &Cluster, guest: &Cluster) -> Result<()> {
    let node = guest.names("nodes")?.pop().context("no node")?;
    let attached = json!([{ "name": "kubernetes.io/csi/lab.test^disk", "devicePath": "" }]);
    guest.patch(
        &format!("{node} --subresource=status"),
        json!({ "status": { "volumesAttached": attached } }),
    )?;
    clusters.run("scale nodepool/workers --replicas=0")?;
    clusters.until_says(POOL, "Ready", "False", "waiting for its volumes to detach")?;
    clusters.patch(POOL, json!({ "spec": { "nodeVolumeDetachTimeout": "1s" } }))?;
    clusters.until_pool_has("workers", 0).map(drop)
}
