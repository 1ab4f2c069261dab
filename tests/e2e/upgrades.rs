//! Pools after day one: new releases and configuration, by replacement and in place.

use std::{
    io::{Write, read_to_string},
    net::{SocketAddr, TcpStream},
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    Machine,
    process::wait_until,
    registry::{self, PROBE_IMAGE},
};
use hangar_tests::{
    Cluster, Object,
    lab::{file_on, fresh_namespace},
    manifests::{config_map, hosted_cluster, merged, node_pool, object, release},
};
use serde_json::{Value, json};

const POOL: &str = "nodepool/workers";
const OF_POOL: &str = "nodes --selector=hypershift.openshift.io/nodePool=workers";

/// A file, a unit that copies it, and a kubelet setting.
fn configuration(file: &str, kubelet: Value) -> Value {
    let unit = format!(
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/cp /etc/{file} /run/copied\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    let ignition = json!({
        "storage": { "files": [{ "path": format!("/etc/{file}"), "contents": { "source": format!("data:,{file}") } }] },
        "systemd": { "units": [{ "name": "copy.service", "enabled": true, "contents": unit }] },
    });
    let machine = json!({ "kind": "MachineConfig", "spec": { "config": ignition } });
    let kubelet = json!({ "kind": "KubeletConfig", "spec": { "kubeletConfig": kubelet } });
    config_map("tuning", json!({ "config": format!("{machine}\n---\n{kubelet}\n") }))
}

fn uids(nodes: &[Object]) -> Vec<&str> {
    nodes.iter().map(|node| node.text("/metadata/uid")).collect()
}

pub(crate) fn config_changes_in_place() -> Result<()> {
    let clusters = fresh_namespace("in-place")?;
    let spec = json!({
        "replicas": 2,
        "management": { "upgradeType": "InPlace" },
        "config": [{ "name": "tuning" }],
        "additionalNTPSources": ["time.lab.test"],
        "taints": [{ "key": "first", "effect": "PreferNoSchedule" }],
    });
    let unusable = json!({ "kind": "MachineConfig", "spec": { "kernelArguments": ["quiet"] } });
    clusters.apply([
        config_map("tuning", json!({ "config": unusable.to_string() })),
        hosted_cluster("one", json!({})),
        node_pool("workers", "one", spec),
    ])?;
    clusters.until_says(
        POOL,
        "ValidMachineConfig",
        "False",
        "spec.kernelArguments: cannot be used",
    )?;
    clusters.apply([configuration("first", json!({ "maxPods": 50 }))])?;
    let guest = clusters.guest("one")?;
    clusters.until_pool_has("workers", 2)?;
    let before = guest.list(OF_POOL)?;
    let has = |file: &str, pods: &str| -> Result<()> {
        let nodes = guest.list(OF_POOL)?;
        assert_eq!(uids(&nodes), uids(&before));
        nodes.iter().try_for_each(|node| {
            ensure!(node.at("/spec/unschedulable").is_null(), "{node:?}");
            // A restarted kubelet reports on its Node apart from the upgrade's pod.
            let (object, what) = (format!("node/{}", node.name()), format!("room for {pods} pods"));
            guest.until(&object, &what, |now| {
                now.is("Ready") && now.text("/status/capacity/pods") == pods
            })?;
            assert_eq!(file_on(node.name(), "/run/copied")?, file);
            let found = ["first", "second", "third"]
                .map(|f| file_on(node.name(), &format!("/etc/{f}")).is_ok());
            assert_eq!(found, ["first", "second", "third"].map(|other| other == file));
            Ok(())
        })
    };
    has("first", "50")?;
    let node = before.first().context("no node")?.name();
    ensure!(
        file_on(node, "/etc/systemd/timesyncd.conf.d/90-hangar.conf")?
            .contains("NTP=time.lab.test")
    );

    guest.run(&format!("taint node {node} theirs:PreferNoSchedule"))?;
    let taints = json!([{ "key": "second", "effect": "PreferNoSchedule" }]);
    clusters.patch(POOL, json!({ "spec": { "taints": taints } }))?;
    guest.until(&format!("node/{node}"), "its taints to be edited", |node| {
        node.items("/spec/taints").iter().map(|taint| taint.text("/key")).eq(["theirs", "second"])
    })?;

    clusters.apply([configuration("third", json!({ "maxPods": -1 }))])?;
    // The failure is recorded before the Node is uncordoned, and the pool is Ready only after.
    let pool = clusters.until(POOL, "the change to be undone", |pool| {
        pool.says("UpdatingConfig", "True", "was put back: the kubelet stopped") && pool.is("Ready")
    })?;
    ensure!(pool.says("UpdatingConfig", "True", "change to spec.config"), "{pool:?}");
    assert_eq!([pool.at("/status/oldReplicas"), pool.at("/status/updatedReplicas")], [2, 0]);
    has("first", "50")?;
    let machines = clusters.control_plane("one").list("machines.hangar.dev")?;
    assert_eq!(machines.iter().filter(|m| m.at("/spec/failedUpgrade").is_object()).count(), 1);

    clusters.apply([configuration("second", json!({ "maxPods": 60 }))])?;
    // The generation stays, but the pool is UpdatingConfig from the bad change until this one ends.
    clusters.until_pool_has("workers", 2)?;
    has("second", "60")?;
    let left = guest.within("kube-system").names("secrets")?;
    ensure!(!left.iter().any(|secret| secret.contains("upgrade")), "{left:?}");
    clusters.delete("hostedcluster/one")
}

pub(crate) fn each_method_reaches_the_next_minor() -> Result<()> {
    let clusters = fresh_namespace("minors")?;
    let served = |minor: &str, version: &str| {
        let kubelet = registry::kubelet(version)?;
        let download = json!({ "arch": "amd64", "url": kubelet.url, "sha256": kubelet.sha256 });
        release(&clusters, minor, &format!("served-{minor}"), json!({ "kubelet": [download] }))
    };
    let mut forged = merged(served("1.34", "1.34.3")?, json!({ "metadata": { "name": "forged" } }));
    let download = json!({ "arch": "amd64", "url": registry::kubelet("1.34.3")?.url, "sha256": "0".repeat(64) });
    forged = merged(forged, json!({ "spec": { "answersTo": ["forged"], "kubelet": [download] } }));
    let steady = json!({ "nodeLabels": { "role": "steady" } });
    clusters.apply([
        served("1.33", "1.33.4")?,
        served("1.34", "1.34.3")?,
        forged,
        hosted_cluster("one", json!({})),
        node_pool("steady", "one", steady),
    ])?;
    let guest = clusters.guest("one")?;
    let to =
        |image: &str| clusters.patch(POOL, json!({ "spec": { "release": { "image": image } } }));

    for method in ["Replace", "InPlace"] {
        let old = json!({ "replicas": 2, "release": { "image": "served-1.33" }, "management": { "upgradeType": method } });
        clusters.apply([node_pool("workers", "one", old)])?;
        assert_eq!(clusters.until_pool_has("workers", 2)?.text("/status/version"), "1.33.4");
        let before = guest.list(OF_POOL)?;
        under_load(&guest, || {
            if method == "Replace" {
                a_template_that_never_joins_stops_the_rollout(&clusters)?;
            } else {
                to("forged")?;
                clusters.until_says(
                    POOL,
                    "UpdatingVersion",
                    "True",
                    "does not have the Release's SHA-256",
                )?;
            }
            assert_eq!(uids(&guest.list(OF_POOL)?), uids(&before));
            to("served-1.34")?;
            clusters
                .until(POOL, "1.34", |pool| {
                    pool.text("/status/version") == "1.34.3" && pool.is("Ready")
                })
                .map(drop)
        })?;
        let after = guest.list(OF_POOL)?;
        ensure!(
            after
                .iter()
                .all(|node| node.text("/status/nodeInfo/kubeletVersion").starts_with("v1.34"))
        );
        let kept = uids(&after).iter().filter(|uid| uids(&before).contains(uid)).count();
        assert_eq!((after.len(), kept), (2, if method == "InPlace" { 2 } else { 0 }));
        guest.delete("deployment/web poddisruptionbudget/web service/web")?;
        clusters.delete(POOL)?;
    }
    let releases =
        ["served-1.33", "served-1.34", "forged"].map(|name| format!("releases.hangar.dev/{name}"));
    clusters.delete(&format!("hostedcluster/one {}", releases.join(" ")))
}

fn a_template_that_never_joins_stops_the_rollout(clusters: &Cluster) -> Result<()> {
    let image = |image: Value| {
        let disk = json!({ "rootVolume": { "diskImage": image } });
        clusters.patch(
            POOL,
            json!({ "spec": { "platform": { "kubevirt": (!image.is_null()).then_some(disk) } } }),
        )
    };
    image(json!({ "containerDiskImage": "lab.test/no-such-node:1" }))?;
    let pool = clusters.until_says(POOL, "UpdatingConfig", "True", "has to come up first")?;
    ensure!(pool.says("UpdatingConfig", "True", "change to spec.platform"));
    assert_eq!([pool.at("/status/replicas"), pool.at("/status/oldReplicas")], [2, 2]);
    image(Value::Null)?;
    clusters.until_pool_has("workers", 2).map(drop)
}

/// Runs `upgrade` under two pods of which one must be ready, with a client that calls them.
fn under_load(guest: &Cluster, upgrade: impl FnOnce() -> Result<()>) -> Result<()> {
    let labels = json!({ "app": "web" });
    let container = json!({
        "name": "web",
        "image": PROBE_IMAGE,
        "command": ["sh", "-c", "echo served >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"],
        "readinessProbe": { "tcpSocket": { "port": 8080 }, "periodSeconds": 1 },
    });
    // httpd ignores SIGTERM, so it serves on while kube-proxy catches up.
    let pod = json!({
        "containers": [container],
        "terminationGracePeriodSeconds": 6,
        "nodeSelector": { "hypershift.openshift.io/nodePool": "workers" },
    });
    let selector = json!({ "matchLabels": labels });
    let deployment = json!({ "replicas": 2, "selector": selector, "template": { "metadata": { "labels": labels }, "spec": pod } });
    let service = json!({ "type": "NodePort", "selector": labels, "ports": [{ "port": 8080, "nodePort": 30080 }] });
    guest.apply([
        object("apps/v1", "Deployment", "web", json!({ "spec": deployment })),
        object(
            "policy/v1",
            "PodDisruptionBudget",
            "web",
            json!({ "spec": { "minAvailable": 1, "selector": selector } }),
        ),
        object("v1", "Service", "web", json!({ "spec": service })),
    ])?;
    guest.until("poddisruptionbudget/web", "two pods", |budget| {
        *budget.at("/status/currentHealthy") == 2
    })?;
    let steady =
        guest.until("nodes --selector=role=steady", "the steady node", |node| node.is("Ready"))?;
    let address = SocketAddr::from((Machine::find(steady.name())?.address(), 30080));
    wait_until("the Service", Duration::from_secs(120), || Ok(call(address).is_ok()))?;

    let mut watch = guest
        .command("get poddisruptionbudget/web --watch --output=jsonpath={.status.currentHealthy},");
    let (mut watch, is_over) = (watch.stdout(Stdio::piped()).spawn()?, AtomicBool::new(false));
    let (outcome, calls) = thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut calls = 0;
            while !is_over.load(Ordering::Relaxed) {
                // As clients do, it retries a broken connection once.
                call(address)
                    .or_else(|_| call(address))
                    .with_context(|| format!("after {calls} calls"))?;
                calls += 1;
                thread::sleep(Duration::from_millis(100));
            }
            anyhow::Ok(calls)
        });
        let stop = Stop(&is_over);
        let outcome = upgrade();
        drop(stop);
        (outcome, client.join())
    });
    watch.kill()?;
    let healthy = String::from_utf8(watch.wait_with_output()?.stdout)?;
    outcome?;
    ensure!(calls.ok().context("the client panicked")?? > 10);
    ensure!(healthy.contains('1') && !healthy.contains('0'), "ready pods over time: {healthy}");
    Ok(())
}

/// Ends the client even if an assertion fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn call(address: SocketAddr) -> Result<()> {
    let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(10))?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    ensure!(read_to_string(stream)?.ends_with("served\n"));
    Ok(())
}
