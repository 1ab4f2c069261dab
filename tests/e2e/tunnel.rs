//! All that an API server asks of workers, which the lab lets it reach in no other way.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_lab::{
    Machine,
    process::{Run, wait_until},
    registry::PROBE_IMAGE,
};
use hangar_tests::{
    Cluster, Object,
    lab::fresh_namespace,
    manifests::{hosted_cluster, merged, node_pool, object, refusing_webhook, secret},
};
use serde_json::{Value, json};

use crate::openssl::Keys;

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const GREETING: &str = "get --raw=/apis/lab.test/v1/greeting";
const EXTENSION_SERVICE: &str = "172.31.0.77";

pub(crate) fn single_api_server() -> Result<()> {
    reaches_its_workers_and_recovers("SingleReplica", 1)
}

pub(crate) fn three_api_servers() -> Result<()> {
    reaches_its_workers_and_recovers("HighlyAvailable", 2)
}

fn reaches_its_workers_and_recovers(policy: &str, workers: usize) -> Result<()> {
    let clusters = fresh_namespace("tunnel")?;
    clusters.apply([
        hosted_cluster("one", json!({ "controllerAvailabilityPolicy": policy })),
        node_pool("workers", "one", json!({ "replicas": workers })),
    ])?;
    let (guest, plane) = (clusters.guest("one")?, clusters.control_plane("one"));
    clusters.until_pool_has("workers", workers)?;
    let pod = deploy(&guest)?;
    let settled = clusters.until_says("hostedcluster/one", "Progressing", "False", "")?;
    ensure!(settled.is("TunnelAvailable"), "{settled:?}");
    let servers = each_api_server(&clusters, &guest, &plane)?;
    assert_eq!(servers.len(), if workers == 1 { 1 } else { 3 });
    let (node, address) = (pod.text("/spec/nodeName"), pod.text("/status/hostIP"));
    management_pods_cannot_reach(&clusters, address)?;

    until_all_answer(&servers)?;
    for server in &servers {
        follows_logs(server)?;
        forwards_a_port(server)?;
        calls_webhooks_and_an_aggregated_api(server)?;
    }
    copies_200_mb_beside_a_stalled_stream(&guest)?;
    another_node_claims(address, &guest, &servers)?;

    let agents =
        format!("pods --selector=k8s-app=hangar-node-agent --field-selector=spec.nodeName={node}");
    let tunnels = "pods --selector=hypershift.openshift.io/control-plane-component=tunnel";
    let first = |cluster: &Cluster, pods| cluster.list(pods)?.pop().context("there is no such pod");
    recovers("an agent's death", &servers, || {
        kill(&first(&guest.within("kube-system"), &agents)?)
    })?;
    recovers("a tunnel's death", &servers, || kill(&first(&plane, tunnels)?))?;
    recovers("a tunnel pod's deletion", &servers, || {
        plane.delete(&format!("pod/{}", first(&plane, tunnels)?.name()))
    })?;
    ensure!(clusters.get("hostedcluster/one")?.is("Available"));

    reads_logs_without_a_pod_network(&guest, node, pod.text("/status/podIP"))?;
    clusters.delete("hostedcluster/one")
}

/// A pod with a shell and a web server, and beside them a webhook and an aggregated API.
fn deploy(guest: &Cluster) -> Result<Object> {
    let keys = Keys::new()?;
    let names = format!("DNS:extension.default.svc,IP:{EXTENSION_SERVICE}");
    keys.issue("tls", "/CN=extension", Some(&names))?;
    let ca = BASE64_STANDARD.encode(keys.read("ca.crt")?);

    let shell = "echo forwarded >/tmp/index.html; echo started; exec httpd -f -p 8080 -h /tmp";
    let spec = json!({
        "terminationGracePeriodSeconds": 0,
        "containers": [
            { "name": "shell", "image": PROBE_IMAGE, "command": ["sh", "-c", shell] },
            {
                "name": "extension",
                "image": PROBE_IMAGE,
                // The node has Python, for cloud-init.
                "command": ["busybox", "chroot", "/node", "/usr/bin/python3", "-c"],
                "args": [include_str!("extension.py")],
                "volumeMounts": [
                    { "name": "node", "mountPath": "/node" },
                    { "name": "tls", "mountPath": "/node/mnt" },
                ],
                "readinessProbe": { "tcpSocket": { "port": 8443 }, "periodSeconds": 1 },
            },
        ],
        "volumes": [
            { "name": "node", "hostPath": { "path": "/" } },
            { "name": "tls", "secret": { "secretName": "tls" } },
        ],
    });
    let labels = json!({ "app": "extension" });
    let service = json!({
        "clusterIP": EXTENSION_SERVICE,
        "selector": labels,
        "ports": [{ "port": 443, "targetPort": 8443 }],
    });
    guest.until("serviceaccount/default", "it to be made", |_| true)?;
    guest.apply([
        secret(
            "tls",
            json!({ "tls.crt": keys.read("tls.crt")?, "tls.key": keys.read("tls.key")? }),
        ),
        object("v1", "Pod", "extension", json!({ "metadata": { "labels": labels }, "spec": spec })),
        object("v1", "Service", "extension", json!({ "spec": service })),
    ])?;
    let pod = guest.until_is("pod/extension", "Ready")?;

    let trusting = |client: Value| merged(client, json!({ "caBundle": ca }));
    let by_service =
        trusting(json!({ "service": { "namespace": "default", "name": "extension" } }));
    let by_url = trusting(json!({ "url": format!("https://{EXTENSION_SERVICE}/") }));
    let api = json!({ "group": "lab.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1 });
    let api = json!({ "spec": merged(api, by_service.clone()) });
    guest.apply([
        refusing_webhook("by-service", by_service),
        refusing_webhook("by-url", by_url),
        object("apiregistration.k8s.io/v1", "APIService", "v1.lab.test", api),
    ])?;
    Ok(pod)
}

/// The cluster as its admin sees it through each API server's own address.
fn each_api_server(clusters: &Cluster, guest: &Cluster, plane: &Cluster) -> Result<Vec<Cluster>> {
    let pods = "pods --selector=hypershift.openshift.io/control-plane-component=kube-apiserver";
    let through = |pod: &Object| {
        let server =
            clusters.with_kubeconfig(pod.name(), &fs::read_to_string(&guest.kubeconfig)?)?;
        let url = format!("https://{}:6443", pod.text("/status/podIP"));
        server
            .run(&format!("config set-cluster one --server={url} --tls-server-name=kubernetes"))?;
        Ok(server)
    };
    plane.list(pods)?.iter().map(through).collect()
}

/// Without this, nothing else here would show that the tunnel is used.
fn management_pods_cannot_reach(clusters: &Cluster, worker: &str) -> Result<()> {
    TcpStream::connect((worker, 10250)).context("the kubelet does not listen")?;
    let script = format!("nc -w 2 {worker} 10250 -e echo || echo dropped");
    let mut run = clusters.command(&format!("run dial --image={PROBE_IMAGE} --restart=Never --"));
    run.args(["sh", "-c", &script]).read()?;
    clusters.until("pod/dial", "its end", |pod| pod.text("/status/phase") == "Succeeded")?;
    let output = clusters.run("logs dial")?;
    clusters.delete("pod/dial")?;
    ensure!(output.contains("timed out") && output.contains("dropped"), "{output}");
    Ok(())
}

fn shell(server: &Cluster, script: &str) -> Command {
    let mut exec = server.command("exec extension --container=shell -- sh -c");
    exec.arg(script);
    exec
}

fn until_all_answer(servers: &[Cluster]) -> Result<()> {
    servers.iter().try_for_each(|server| {
        eventually("kubectl exec", || {
            let answer = shell(server, "echo $((6 * 7))").read()?;
            ensure!(answer.trim() == "42", "{answer}");
            Ok(())
        })
    })
}

/// Retries `check`, and fails with its last complaint.
fn eventually(what: &str, check: impl Fn() -> Result<()>) -> Result<()> {
    wait_until(what, WAIT_TIMEOUT, || Ok(check().is_ok())).or_else(|_| check())
}

/// A command that runs until this is dropped.
struct Running(Child, BufReader<ChildStdout>);

impl Running {
    fn start(mut command: Command) -> Result<Self> {
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("it has no output")?);
        Ok(Self(child, output))
    }

    fn line(&mut self) -> Result<String> {
        Ok(self.1.by_ref().lines().next().context("its output has ended")??)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn follows_logs(server: &Cluster) -> Result<()> {
    let mut logs = Running::start(server.command("logs extension -c shell --follow --tail=1"))?;
    logs.line()?;
    shell(server, "echo later >/proc/1/fd/1").read()?;
    assert_eq!(logs.line()?, "later");
    Ok(())
}

fn forwards_a_port(server: &Cluster) -> Result<()> {
    let mut forward = Running::start(server.command("port-forward extension :8080"))?;
    let announcement = forward.line()?;
    let address = announcement.split(' ').nth(2).context("kubectl names no address")?;
    let mut socket = TcpStream::connect(address)?;
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    ensure!(BufReader::new(socket).lines().map_while(Result::ok).any(|line| line == "forwarded"));
    Ok(())
}

fn calls_webhooks_and_an_aggregated_api(server: &Cluster) -> Result<()> {
    for webhook in ["by-service", "by-url"] {
        eventually("a webhook", || {
            let outcome = server.run(&format!("create configmap {webhook} --dry-run=server"));
            let refusal = outcome.err().context("the webhook was not called")?.to_string();
            ensure!(refusal.contains("denied the request: refused by the pod"), "{refusal}");
            Ok(())
        })?;
    }
    eventually("the aggregated API", || {
        ensure!(server.run(GREETING)?.contains("system:admin"));
        Ok(())
    })
}

fn copies_200_mb_beside_a_stalled_stream(guest: &Cluster) -> Result<()> {
    let mut never_read = Running::start(shell(guest, "busybox yes"))?;
    never_read.line()?;

    let folder = tempfile::tempdir()?;
    let [sent, returned] = ["sent", "returned"].map(|name| folder.path().join(name));
    io::copy(&mut File::open("/dev/urandom")?.take(200_000_000), &mut File::create(&sent)?)?;
    let started = Instant::now();
    guest.command("cp --container=shell").arg(&sent).arg("extension:/big").read()?;
    guest.command("cp --container=shell extension:/big").arg(&returned).read()?;
    println!("200 MB were copied in and out in {:.1?}", started.elapsed());
    Command::new("cmp").args([sent, returned]).read()?;
    assert_eq!(never_read.line()?, "y");
    Ok(())
}

/// The real node is told apart by its kubelet's serving certificate.
fn another_node_claims(address: &str, guest: &Cluster, servers: &[Cluster]) -> Result<()> {
    let status = json!({ "addresses": [{ "type": "InternalIP", "address": address }] });
    guest.apply([object("v1", "Node", "a-claimant", json!({ "status": status }))])?;
    servers.iter().try_for_each(|server| shell(server, "echo").read().map(drop))?;
    guest.delete("node/a-claimant")
}

/// SIGKILL to the pod's container, through its node's runtime.
fn kill(pod: &Object) -> Result<()> {
    let container =
        pod.text("/status/containerStatuses/0/containerID").replace("containerd://", "");
    let mut ctr = Machine::find(pod.text("/spec/nodeName"))?.command("ctr")?;
    ctr.args(["--namespace=k8s.io", "task", "kill", "--signal=KILL", &container]).read().map(drop)
}

/// The time is for the reader: a loaded machine would make any limit on it a matter of luck.
fn recovers(from: &str, servers: &[Cluster], harm: impl FnOnce() -> Result<()>) -> Result<()> {
    harm()?;
    let harmed = Instant::now();
    until_all_answer(servers)?;
    println!("kubectl exec worked {:.1?} after {from}", harmed.elapsed());
    servers.iter().try_for_each(calls_webhooks_and_an_aggregated_api)
}

fn reads_logs_without_a_pod_network(guest: &Cluster, node: &str, pod_address: &str) -> Result<()> {
    let mut ip = Machine::find(node)?.command("ip")?;
    ip.args(["route", "replace", "unreachable", pod_address]).read()?;
    ensure!(guest.run(&format!("{GREETING} --request-timeout=5s")).is_err());
    ensure!(guest.run("logs extension --container=shell")?.starts_with("started"));
    Ok(())
}
