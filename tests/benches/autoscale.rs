//! `cargo xtask bench autoscale`: planning a large cluster, and from a pending pod to a Machine.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hangar_crds::{hosted_cluster::Autoscaling, machine::MachinePhase, names::label};
use hangar_lab::registry::PROBE_IMAGE;
use hangar_planner::{
    Member,
    demand::{self, Change, Memory, Node, Pod, Pool, Snapshot},
};
use hangar_tests::{
    lab::fresh_namespace,
    manifests::{hosted_cluster, node_pool, object},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const ROUNDS: usize = 5;
const NODES: usize = 1000;
const PODS: usize = 10_000;

fn main() -> Result<()> {
    println!(
        "| {NODES} nodes, {PODS} pods | Planning | Baseline: decoding them | Decision |\n|---|---|---|---|"
    );
    plan("1,000 pods are pending, and the nodes are full", PODS / 10, "880m")?;
    plan("none is pending, and every node is underused", 0, "300m")?;
    react()
}

fn median(mut times: Vec<Duration>) -> Result<Duration> {
    times.sort();
    times.get(times.len() / 2).copied().context("nothing was measured")
}

fn node(n: usize) -> Value {
    let name = format!("node-{n}");
    let labels = json!({ label::HOSTNAME: name, label::ZONE: (n % 3).to_string(), label::NODE_POOL: "workers" });
    let status = json!({
        "allocatable": { "cpu": "8", "memory": "32Gi", "pods": "110" },
        "conditions": [{ "type": "Ready", "status": "True" }],
    });
    json!({ "metadata": { "name": name, "labels": labels }, "status": status })
}

/// Applications have ten pods. A quarter keep them on separate nodes, and a quarter spread them.
fn pod(n: usize, pending: usize, cpu: &str) -> Value {
    let selector = json!({ "matchLabels": { "app": format!("app-{}", n / 10) } });
    let apart = json!([{ "labelSelector": selector, "topologyKey": label::HOSTNAME }]);
    let apart =
        json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": apart } });
    let spread = json!([{ "labelSelector": selector, "topologyKey": label::ZONE, "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule" }]);
    let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "u", "controller": true });
    json!({
        "metadata": { "name": format!("pod-{n}"), "namespace": "apps", "labels": selector.get("matchLabels"), "ownerReferences": [owner] },
        "spec": {
            "nodeName": (n >= pending).then(|| format!("node-{}", n % NODES)),
            "containers": [{ "name": "c", "resources": { "requests": { "cpu": cpu, "memory": "1Gi" } } }],
            "affinity": (n / 10).is_multiple_of(4).then_some(apart),
            "topologySpreadConstraints": (n / 10 % 4 == 1).then_some(spread),
        },
        "status": { "conditions": [{ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" }] },
    })
}

fn plan(case: &str, pending: usize, cpu: &str) -> Result<()> {
    let texts = |objects: Vec<Value>| Vec::from_iter(objects.iter().map(Value::to_string));
    let (nodes, pods) = (
        texts((0..NODES).map(node).collect()),
        texts((0..PODS).map(|n| pod(n, pending, cpu)).collect()),
    );
    let (start, mut snapshot) = (Instant::now(), Snapshot::default());
    for text in &nodes {
        snapshot.nodes.extend(Node::of(serde_json::from_str(text)?));
    }
    for text in &pods {
        snapshot.pods.extend(Pod::of(serde_json::from_str(text)?));
    }
    let decoding = start.elapsed();

    let zone = |node: &Node| node.labels.get(label::ZONE).cloned();
    let member = |node: &Node| Member {
        name: node.name.clone(),
        failure_domain: zone(node),
        phase: MachinePhase::Ready,
        has_joined: true,
        ..Member::default()
    };
    let pools = [Pool {
        name: "workers".into(),
        max: 2 * NODES,
        size: NODES,
        members: snapshot.nodes.iter().map(|node| member(node)).collect(),
        template_nodes: snapshot
            .nodes
            .iter()
            .take(3)
            .map(|node| (zone(node), (**node).clone()))
            .collect(),
        ..Pool::default()
    }];
    let (settings, mut now) = ((&Autoscaling::default()).into(), Timestamp::now());
    let (mut memory, mut times, mut decision) = (Memory::new(now), Vec::new(), None);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        decision =
            demand::plan(&snapshot, &pools, &settings, &mut memory, now).changes.remove("workers");
        times.push(start.elapsed());
        now += SignedDuration::from_hours(1);
    }
    let decision = match decision.context("the planner found nothing to do")? {
        Change::Grow(places) => format!("add {}", places.len()),
        Change::Shrink(names) | Change::RemoveFailed(names) => format!("remove {}", names.len()),
    };
    println!("| {case} | {:.1?} | {decoding:.0?} | {decision} |", median(times)?);
    Ok(())
}

/// Each is timed from before the `kubectl` that causes it until a watch shows the new Machine.
fn react() -> Result<()> {
    let clusters = fresh_namespace("bench-autoscale")?;
    let elastic = json!({ "replicas": null, "autoScaling": { "min": 0, "max": ROUNDS }, "nodeLabels": { "role": "batch" } });
    clusters.apply([
        hosted_cluster("one", json!({})),
        node_pool("elastic", "one", elastic),
        node_pool("fixed", "one", json!({ "replicas": 0 })),
    ])?;
    let (guest, plane) = (clusters.guest("one")?, clusters.control_plane("one"));
    let time = |pool: &str, size: usize, cause: &dyn Fn() -> Result<()>| -> Result<Duration> {
        clusters.until_pool_has(pool, size)?;
        let (known, start) = (plane.names("machines.hangar.dev")?, Instant::now());
        cause()?;
        plane.until("machines.hangar.dev", "a new Machine", |machine| {
            !known.iter().any(|name| name.ends_with(machine.name()))
        })?;
        let elapsed = start.elapsed();
        clusters.until_pool_has(pool, size + 1).map(|_| elapsed)
    };
    let (mut by_pod, mut by_hand) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let scale =
            || clusters.run(&format!("scale nodepool/fixed --replicas={}", round + 1)).map(drop);
        by_hand.push(time("fixed", round, &scale)?);
        // Two of these never share a node.
        let ports = json!([{ "containerPort": 80, "hostPort": 8000 }]);
        let container = json!({ "name": "sleep", "image": PROBE_IMAGE, "command": ["sleep", "3600"], "ports": ports });
        let spec = json!({ "containers": [container], "nodeSelector": { "role": "batch" } });
        let pod =
            object("v1", "Pod", &format!("pending-{round}"), json!({ "spec": spec })).to_string();
        let create = || {
            hangar_lab::process::Run::feed(
                &mut guest.command("create --validate=false --filename=-"),
                &pod,
            )
            .map(drop)
        };
        by_pod.push(time("elastic", round, &create)?);
    }
    println!("\n| To a Machine, median of {ROUNDS} | Time |\n|---|---|");
    println!("| from creating a pod that fits nowhere | {:.2?} |", median(by_pod)?);
    println!("| baseline: from `kubectl scale` | {:.2?} |", median(by_hand)?);
    clusters.delete("hostedcluster/one")
}
