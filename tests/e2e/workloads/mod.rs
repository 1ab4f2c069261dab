//! What workloads get from the platform. Each scenario has a client outside a cluster reach a pod in it.

mod kubevirt;
mod registry;
mod retained;
mod vips;

use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use hangar_lab::{
    Machine,
    process::{Run, TETHER, wait_until},
    registry::PROBE_IMAGE,
};
use hangar_tests::{
    Cluster,
    manifests::{config_map, merged, object},
};
use serde_json::{Value, json};

pub(crate) use self::{kubevirt::*, vips::*};

const CLUSTER: &str = "hostedcluster/one";
const CLEAN_UP: &str = "hypershift.openshift.io/cleanup-cloud-resources=true";
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

const INGRESS_CONFIG: &str = r#"
global
    maxconn 100
frontend ingress
    mode http
    timeout client 10s
    bind :8080
    bind :8443 ssl crt /tls/tls.crt
    http-request return status 200 content-type text/plain string "$NODE"
"#;

/// Gives the cluster `one` in a namespace the domain `one.<namespace>.example`.
fn with_domain(clusters: &Cluster, spec: Value) -> Value {
    merged(json!({ "dns": { "baseDomain": format!("{}.example", clusters.namespace) } }), spec)
}

fn name_in(clusters: &Cluster, label: &str) -> String {
    format!("{label}.one.{}.example", clusters.namespace)
}

/// Runs HAProxy on ports 80 and 443 of each worker, with the cluster's wildcard certificate. It
/// answers with its node's name.
fn run_ingress(guest: &Cluster, image: &str) -> Result<()> {
    let node =
        json!({ "name": "NODE", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } });
    let container = json!({
        "name": "haproxy",
        "image": image,
        "command": ["haproxy", "-f", "/config/haproxy.cfg"],
        "env": [node],
        "ports": [{ "containerPort": 8080, "hostPort": 80 }, { "containerPort": 8443, "hostPort": 443 }],
        "volumeMounts": [{ "name": "config", "mountPath": "/config" }, { "name": "tls", "mountPath": "/tls" }],
    });
    let files = json!([{ "key": "tls.crt", "path": "tls.crt" }, { "key": "tls.key", "path": "tls.crt.key" }]);
    let pod = json!({
        "containers": [container],
        "terminationGracePeriodSeconds": 1,
        "volumes": [
            { "name": "config", "configMap": { "name": "ingress" } },
            { "name": "tls", "secret": { "secretName": "hangar-ingress", "items": files } },
        ],
    });
    let labels = json!({ "app": "ingress" });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    guest.within("kube-system").apply([
        config_map("ingress", json!({ "haproxy.cfg": INGRESS_CONFIG })),
        object("apps/v1", "DaemonSet", "ingress", json!({ "spec": spec })),
    ])
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args([
        "--fail",
        "--silent",
        "--show-error",
        "--connect-timeout",
        "1",
        "--max-time",
        "60",
        url,
    ]);
    curl
}

/// A request for `name` that goes to `address`, and trusts only the cluster's CA.
fn curl_by_name(
    clusters: &Cluster,
    guest: &Cluster,
    name: &str,
    address: &str,
    path: &str,
) -> Result<Command> {
    let authority = clusters.scratch("ca.crt");
    let published = guest.within("kube-system").get("configmap/hangar-ingress")?;
    fs::write(&authority, published.text("/data/ca.crt"))?;
    let mut curl = curl(&format!("https://{name}{path}"));
    curl.args(["--connect-to", &format!("::{address}"), "--cacert"]).arg(authority);
    Ok(curl)
}

/// Repeats a command until it succeeds with output that passes `test`, and gives that.
fn until_answers(command: &mut Command, test: impl Fn(&str) -> bool) -> Result<String> {
    let mut last = Ok(String::new());
    let waited = wait_until("an answer", WAIT_TIMEOUT, || {
        last = command.read();
        Ok(last.as_ref().is_ok_and(|answer| test(answer)))
    });
    waited.with_context(|| format!("the last was {last:?}")).and(last)
}

fn nodes(guest: &Cluster) -> Result<Vec<String>> {
    Ok(guest.list("nodes")?.iter().map(|node| node.name().to_owned()).collect())
}

/// Checks that a worker and a pod each find these addresses, of which the lab's DNS knows none.
fn resolve_inside(guest: &Cluster, worker: &Machine, names: [(&str, &str); 2]) -> Result<()> {
    let container = json!({ "name": "probe", "image": PROBE_IMAGE, "command": ["sleep", "3600"] });
    let spec = json!({ "containers": [container], "terminationGracePeriodSeconds": 0 });
    guest.apply([object("v1", "Pod", "probe", json!({ "spec": spec }))])?;
    guest.until_is("pod/probe", "Ready")?;
    for (name, address) in names {
        let finds_it = |answer: &str| answer.split_whitespace().any(|word| word == address);
        until_answers(
            &mut guest.command(&format!("exec probe -- nslookup -type=A {name}.")),
            finds_it,
        )?;
        until_answers(worker.command("getent")?.args(["ahostsv4", name]), finds_it)?;
    }
    Ok(())
}

/// A program that runs until this is dropped, or the tests are killed.
struct Background(Child);

impl Background {
    fn start(command: &Command) -> Result<Self> {
        let mut tethered = Command::new("sh");
        tethered.args(["-c", TETHER]).arg(command.get_program()).args(command.get_args());
        tethered.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Ok(Self(tethered.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Waiting closes its input, which is what ends it.
        self.0.wait().ok();
    }
}
