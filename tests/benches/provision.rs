//! How much Hangar adds to starting a control plane, and to starting a worker.
//!
//! Each round times Hangar, and then the same work with no operator: the very objects and user data
//! that Hangar has just made, handed straight to Kubernetes and to a machine.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hangar_lab::{Machine, NodeImage, process::Run};
use hangar_tests::{
    Cluster,
    lab::{file_on, fresh_namespace},
    manifests::{hosted_cluster, merged, namespace, node_pool, object, secret},
};
use serde_json::{Value, json};

const ROUNDS: usize = 7;

fn main() -> Result<()> {
    let clusters = fresh_namespace("bench")?;
    let (hangar, baseline) = measure("control plane", || control_plane_round(&clusters))?;
    let ratio = hangar / baseline;
    let plane = format!(
        "apply to Available: {hangar:.2} s; ready-made manifests: {baseline:.2} s; \
         ratio {ratio:.2} (target 1.25)"
    );

    clusters.apply([
        hosted_cluster("one", json!({})),
        node_pool("workers", "one", json!({ "replicas": 0 })),
    ])?;
    let guest = clusters.guest("one")?;
    let (hangar, baseline) = measure("worker", || worker_round(&clusters, &guest))?;
    clusters.delete("hostedcluster/one")?;

    let added = hangar - baseline;
    println!(
        "\nMedians of {ROUNDS} rounds, with no control plane container restarted under Hangar:\n{plane}"
    );
    println!(
        "scale to Node Ready: {hangar:.2} s; booted directly: {baseline:.2} s; \
         added {added:+.2} s (target 1.5)"
    );
    Ok(())
}

/// The median seconds with Hangar and without, after a round that warms the image caches.
fn measure(what: &str, mut round: impl FnMut() -> Result<[Duration; 2]>) -> Result<(f64, f64)> {
    round()?;
    let (mut with, mut without) = (Vec::new(), Vec::new());
    for number in 1..=ROUNDS {
        let [hangar, baseline] = round()?;
        println!("{what}, round {number}: Hangar {hangar:.2?}, baseline {baseline:.2?}");
        with.push(hangar);
        without.push(baseline);
    }
    let median = |mut times: Vec<Duration>| {
        times.sort();
        times.get(ROUNDS / 2).map_or(f64::NAN, Duration::as_secs_f64)
    };
    Ok((median(with), median(without)))
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

fn create(cluster: &Cluster, objects: Vec<Value>) -> Result<()> {
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
    cluster.command("create --validate=false --filename=-").feed(&list.to_string()).map(drop)
}

fn control_plane_round(clusters: &Cluster) -> Result<[Duration; 2]> {
    let plane = clusters.control_plane("one");
    let hangar = timed(|| {
        create(clusters, vec![hosted_cluster("one", json!({}))])?;
        clusters.until_is("hostedcluster/one", "Available").map(drop)
    })?;
    for pod in plane.list("pods")? {
        ensure!(
            *pod.at("/status/containerStatuses/0/restartCount") == 0,
            "{} restarted",
            pod.name()
        );
    }
    let manifests = ready_made(&plane)?;
    clusters.delete("hostedcluster/one")?;

    // The baseline ends when its pods are Ready. Available also waits for the API to answer through
    // its Service, and for the add-ons to be applied.
    let baseline = timed(|| {
        create(&plane, manifests)?;
        let mut ready = BTreeSet::new();
        let all_ready = plane.until("pods", "five ready pods", |pod| {
            ready.extend(pod.is("Ready").then(|| pod.name().to_owned()));
            ready.len() == 5
        });
        all_ready.map(drop)
    })?;
    clusters.delete(&format!("namespace/{}", plane.namespace))?;
    Ok([hangar, baseline])
}

/// What the pods need, as it would be written by hand: with nothing that Hangar or the cluster added.
fn ready_made(plane: &Cluster) -> Result<Vec<Value>> {
    let mut manifests = vec![namespace(&plane.namespace)];
    let kinds = "secrets,configmaps,services,statefulsets,deployments";
    for live in plane.list(&format!("{kinds} --selector=app.kubernetes.io/managed-by=hangar"))? {
        let mut body = json!({ "data": live.at("/data"), "spec": live.at("/spec") });
        let changes = match (live.text("/kind"), live.name()) {
            (_, "cluster-record" | "cluster-access") => continue,
            ("ConfigMap", _) => json!({ "data": { "ETCD_INITIAL_CLUSTER_STATE": "new" } }),
            ("Service", "kube-apiserver") => {
                json!({ "spec": { "clusterIP": null, "clusterIPs": null } })
            }
            _ => json!({}),
        };
        body = serde_json::from_str(
            &merged(body, changes)
                .to_string()
                .replace("app.kubernetes.io/managed-by", "copied-from"),
        )?;
        manifests.push(object(live.text("/apiVersion"), live.text("/kind"), live.name(), body));
    }
    Ok(manifests)
}

fn worker_round(clusters: &Cluster, guest: &Cluster) -> Result<[Duration; 2]> {
    let mut name = String::new();
    let hangar = timed(|| {
        clusters.run("scale nodepool/workers --replicas=1")?;
        name = guest.until_is("nodes", "Ready")?.name().into();
        Ok(())
    })?;
    let user_data =
        clusters.control_plane("one").secret(&format!("{name}-userdata"), "userdata")?;
    let way_in = way_in(&file_on(&name, "/etc/kubernetes/hangar/bootstrap.kubeconfig")?)?;
    clusters.run("scale nodepool/workers --replicas=0")?;
    clusters.until_pool_has("workers", 0)?;

    let system = guest.within("kube-system");
    system.delete("pods --all --force")?;
    system.apply(way_in)?;
    let baseline = timed(|| {
        Machine::boot(&name, NodeImage::CloudInit, &user_data)?;
        guest.until_is("nodes", "Ready").map(drop)
    })?;
    Machine::find(&name)?.destroy()?;
    system.delete(&format!("node/{name} clusterrolebinding/approve-any-kubelet"))?;
    system.delete("pods --all --force")?;
    Ok([hangar, baseline])
}

/// What kubeadm would set up: the machine's token, and a binding that approves whatever it asks.
fn way_in(bootstrap_kubeconfig: &str) -> Result<[Value; 2]> {
    let token = bootstrap_kubeconfig.lines().find_map(|line| line.trim().strip_prefix("token: "));
    let (id, password) =
        token.and_then(|token| token.trim_matches('"').split_once('.')).context("no token")?;
    let group = "system:bootstrappers:hangar";
    let fields = json!({
        "token-id": id,
        "token-secret": password,
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": group,
    });
    let role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
    let binding = json!({
        "subjects": [{ "kind": "Group", "name": group }],
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role },
    });
    Ok([
        merged(
            secret(&format!("bootstrap-token-{id}"), fields),
            json!({ "type": "bootstrap.kubernetes.io/token" }),
        ),
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRoleBinding",
            "approve-any-kubelet",
            binding,
        ),
    ])
}
