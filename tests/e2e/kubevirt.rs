//! VMs on an infrastructure cluster of their own, where Hangar has only the documented Role.

use std::{
    fs::File,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    ApiServer, Machine, clouds, kubevirt::install_crds, paths, process::TETHER, product,
    registry::PROBE_IMAGE,
};
use hangar_tests::{
    Cluster, Object,
    infrastructure::{kubeconfig, platform},
    lab::fresh_namespace,
    manifests::{hosted_cluster, node_pool, object, secret},
    program,
};
use serde_json::{Value, json};

const CLUSTER: &str = "hostedcluster/one";
const POOL: &str = "nodepool/workers";
const CONTROLLER: &str = "--selector=app.kubernetes.io/component=nodepool-controller";

/// A second API server, with KubeVirt's stand-in.
struct Infrastructure {
    vms: Cluster,
    stand_in: Child,
    _server: ApiServer,
}

impl Infrastructure {
    fn start(namespace: &str) -> Result<Self> {
        let server = ApiServer::start_in_lab()?;
        install_crds(server.kubeconfig())?;
        let vms = Cluster::new(server.kubeconfig())?.namespace_for_vms(namespace)?;
        let stand_in = Command::new("sh")
            .args(["-c", TETHER])
            .arg(program("hangar-stand-ins")?)
            .arg("kubevirt")
            .env("KUBECONFIG", server.kubeconfig())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(File::create(paths::logs().join(format!("{namespace}.log")))?)
            .spawn()?;
        Ok(Self { vms, stand_in, _server: server })
    }

    fn ensure_empty(&self) -> Result<()> {
        let mut left = self.vms.names("virtualmachines,virtualmachineinstances,secrets")?;
        let on_host = Machine::all()?.into_iter().map(|machine| machine.id().to_owned());
        left.extend(on_host.filter(|id| id.ends_with(&self.vms.namespace)));
        ensure!(left.is_empty(), "left behind: {left:?}");
        Ok(())
    }
}

impl Drop for Infrastructure {
    fn drop(&mut self) {
        // `wait` closes its input first.
        self.stand_in.wait().ok();
    }
}

/// A cluster and a pool of two, with their VMs in `namespace`.
fn manifests(namespace: &str) -> [Value; 2] {
    let zone = json!({ "nodeSelector": { "topology.kubernetes.io/zone": "zone-a" } });
    [
        hosted_cluster("one", json!({ "platform": platform(namespace) })),
        node_pool("workers", "one", json!({ "replicas": 2, "platform": { "kubevirt": zone } })),
    ]
}

fn credentials(vms: &Cluster, user: &Value) -> Result<Value> {
    let endpoint = vms.endpoint(&clouds::address().to_string())?;
    Ok(secret("infra", json!({ "kubeconfig": kubeconfig(&endpoint, user) })))
}

fn until_mentions(clusters: &Cluster, object: &str, words: &str) -> Result<Object> {
    clusters.until(object, words, |seen| seen.at("/status").to_string().contains(words))
}

pub(crate) fn evicted_vm_is_drained_first() -> Result<()> {
    let (clusters, infra) = (fresh_namespace("evicted")?, Infrastructure::start("evicted-vms")?);
    let (vms, plane) = (&infra.vms, clusters.control_plane("one"));
    clusters.apply([credentials(vms, &vms.user("hangar")?)?])?;
    clusters.apply(manifests(&vms.namespace))?;
    let guest = clusters.guest("one")?;
    clusters.until_pool_has("workers", 2)?;
    assert_eq!(plane.names("virtualmachines")?, [""; 0]);
    let labels =
        "topology.kubernetes.io/zone=zone-a,node.kubernetes.io/instance-type=kubevirt-2c-8gi";
    let nodes = guest.list(&format!("nodes --selector={labels}"))?;
    let [busy, cordoned] = <[_; 2]>::try_from(nodes).ok().context("not two labelled nodes")?;
    let (busy, cordoned) = (busy.name(), cordoned.name());

    guest.run(&format!("cordon {cordoned}"))?;
    start_guarded_pod(&guest)?;
    // Its path holds the number of the machine's first process.
    let boot = |name| Machine::find(name)?.root();
    let boots = [boot(busy)?, boot(cordoned)?];
    for name in [busy, cordoned] {
        // This is all that KubeVirt does when the VM's host is drained.
        let instance = format!("virtualmachineinstance/{name}");
        let host = vms.get(&instance)?.at("/status/nodeName").clone();
        vms.patch(&instance, json!({ "status": { "evacuationNodeName": host } }))?;
    }

    until_mentions(&plane, &format!("machine/{busy}"), "guarded stays: The disruption budget")?;
    assert_eq!(guest.get(&format!("node/{busy}"))?.at("/spec/unschedulable"), true);
    ensure!(guest.get("pod/guarded")?.is("Ready") && boot(busy)? == boots[0]);

    guest.delete("poddisruptionbudget/guarded")?;
    let is_back = |name: &str, first_boot| {
        let instance = format!("virtualmachineinstance/{name}");
        vms.until(&instance, "a restart", |vmi| vmi.at("/status/evacuationNodeName").is_null())?;
        let node = guest.until(&format!("node/{name}"), "the eviction's end", |node| {
            node.at("/metadata/annotations/hangar.dev~1evicted-since").is_null() && node.is("Ready")
        })?;
        ensure!(Machine::find(name)?.root()? != first_boot);
        Ok(node.at("/spec/unschedulable") == true)
    };
    let [first, second] = boots;
    assert_eq!([is_back(busy, first)?, is_back(cordoned, second)?], [false, true]);
    assert_eq!(guest.names("pods")?, [""; 0]);

    clusters.delete("secret/infra")?;
    clusters.delete(CLUSTER)?;
    infra.ensure_empty()?;
    clusters.ensure_nothing_left("one")
}

pub(crate) fn start_guarded_pod(guest: &Cluster) -> Result<()> {
    let labels = json!({ "app": "guarded" });
    let container = json!({ "name": "sleep", "image": PROBE_IMAGE, "command": ["sleep", "3600"] });
    let pod = json!({
        "metadata": { "labels": labels },
        "spec": { "containers": [container], "terminationGracePeriodSeconds": 1 },
    });
    let budget = json!({ "spec": { "minAvailable": 1, "selector": { "matchLabels": labels } } });
    guest.apply([
        object("v1", "Pod", "guarded", pod),
        object("policy/v1", "PodDisruptionBudget", "guarded", budget),
    ])?;
    guest.until_is("pod/guarded", "Ready").map(drop)
}

/// All of this is the controller's doing, and the same on every cloud.
pub(crate) fn machines_survive_disruptions() -> Result<()> {
    let (clusters, infra) = (fresh_namespace("account")?, Infrastructure::start("account-vms")?);
    let (vms, plane) = (&infra.vms, clusters.control_plane("one"));
    let log_in = |vms: &Cluster, account| clusters.apply([credentials(vms, &vms.user(account)?)?]);

    clusters.apply(manifests(&vms.namespace))?;
    until_mentions(&clusters, POOL, "waiting for the Secret infra")?;
    clusters.apply([credentials(vms, &json!({ "token": "wrong" }))?])?;
    until_mentions(&clusters, POOL, "the credentials are wrong or have expired")?;
    log_in(vms, "hangar")?;

    vms.until("secrets", "the first user data", |_| true)?;
    clusters.within(product::NAMESPACE).delete(&format!("pods {CONTROLLER} --now"))?;
    clusters.until_pool_has("workers", 2)?;
    let made = vms.uids("virtualmachines")?;
    assert_eq!([made.len(), vms.names("secrets")?.len(), plane.names("machines")?.len()], [2; 3]);

    let stored = plane.get("secret/cloud-account")?;
    vms.admit("rotated")?;
    log_in(vms, "rotated")?;
    plane.until("secret/cloud-account", "the rotation", |new| {
        new.at("/data") != stored.at("/data")
    })?;
    vms.revoke("hangar")?;

    let elsewhere = clusters.namespace_for_vms(&vms.namespace)?;
    log_in(&elsewhere, "hangar")?;
    until_mentions(&clusters, POOL, "the credentials now lead to")?;
    log_in(vms, "rotated")?;
    clusters.until(POOL, "the complaint to end", |pool| {
        pool.is("Ready") && !pool.at("/status").to_string().contains("now lead to")
    })?;
    assert_eq!(vms.uids("virtualmachines")?, made);
    assert_eq!(elsewhere.names("virtualmachines,secrets")?, [""; 0]);

    an_abandoned_instance_is_swept(&clusters, vms)?;

    vms.revoke("rotated")?;
    clusters.run(&format!("delete {CLUSTER} --wait=false"))?;
    clusters.until_says(CLUSTER, "Progressing", "True", "grant the rights")?;
    assert_eq!(vms.names("virtualmachines")?.len(), 2);
    vms.admit("mended")?;
    log_in(vms, "mended")?;
    clusters.until_gone(CLUSTER)?;
    infra.ensure_empty()?;
    clusters.ensure_nothing_left("one")
}

fn an_abandoned_instance_is_swept(clusters: &Cluster, vms: &Cluster) -> Result<()> {
    let (hangar, plane) = (clusters.within(product::NAMESPACE), clusters.control_plane("one"));
    let abandoned = plane.list("machines")?.pop().context("no machine")?;
    let (name, controller) = (abandoned.name(), "deployment/hangar-nodepool-controller");
    // A running controller would put the finalizer back.
    let replicas = hangar.get(controller)?.at("/spec/replicas").clone();
    hangar.run(&format!("scale {controller} --replicas=0"))?;
    hangar.delete(&format!("pods {CONTROLLER}"))?;
    plane.patch(&format!("machine/{name}"), json!({ "metadata": { "finalizers": null } }))?;
    plane.delete(&format!("machine/{name}"))?;
    hangar.run(&format!("scale {controller} --replicas={replicas}"))?;

    clusters.until("events", "the sweep", |event| event.text("/reason") == "StrayInstance")?;
    vms.until_gone(&format!("virtualmachine/{name}"))?;
    vms.until_gone(&format!("secret/{name}-userdata"))?;
    clusters.until_pool_has("workers", 2)?;
    assert_eq!([vms.names("virtualmachines")?.len(), plane.names("machines")?.len()], [2; 2]);
    Ok(())
}
