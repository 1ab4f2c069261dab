//! A second management cluster, and an endpoint that can move to it.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::{Context, Result};
use hangar_lab::{Machine, NODES, clouds, process::Run, product::NAMESPACE};
use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::watch,
};

use crate::{
    Cluster, checkout,
    infrastructure::{kubeconfig, platform},
    manifests::{hosted_cluster, merged, node_pool, object, secret, services},
};

/// For three members to arrive twice. A volume that has been used is not offered again.
const VOLUMES: usize = 6;

/// The cluster `one` with the pool `workers`, ready to leave the lab's own management cluster.
pub struct Movable {
    /// Its namespace on the second management cluster.
    pub there: Cluster,
    /// The hosted cluster's own API, as its admin.
    pub guest: Cluster,
    /// The namespace that holds its VMs, which do not move.
    pub vms: Cluster,
    endpoint: Endpoint,
    second_node: Ipv4Addr,
}

impl Movable {
    /// `ports` must be free as node ports. `spec` is merged into the cluster's.
    pub fn start(here: &Cluster, ports: [u16; 2], spec: Value) -> Result<Self> {
        let vms = here.namespace_for_vms(&format!("{}-vms", here.namespace))?;
        let server = vms.endpoint(&clouds::address().to_string())?;
        let endpoint = Endpoint::start(ports)?;
        let spec = merged(spec, json!({ "platform": platform(&vms.namespace) }));
        here.apply([
            secret("infra", json!({ "kubeconfig": kubeconfig(&server, &vms.user("hangar")?) })),
            hosted_cluster("one", merged(spec, endpoint.services())),
            node_pool("workers", "one", json!({})),
        ])?;
        let (second, second_node) = second_management(here)?;
        here.until_pool_has("workers", 1)?;
        let (there, guest) = (second.namespace(&here.namespace)?, here.guest("one")?);
        Ok(Self { there, guest, vms, endpoint, second_node })
    }

    /// Points the cluster's endpoint at the second management cluster.
    pub fn lead_there(&self) {
        self.endpoint.node.send_replace(self.second_node);
    }

    /// Points the cluster's endpoint back at the lab's own management cluster.
    pub fn lead_home(&self) -> Result<()> {
        self.endpoint.node.send_replace(Endpoint::home()?);
        Ok(())
    }
}

/// Makes the hosted cluster `second`, with one worker and the same Hangar as the lab. Gives it, and
/// its worker's address.
fn second_management(clusters: &Cluster) -> Result<(Cluster, Ipv4Addr)> {
    clusters
        .apply([hosted_cluster("second", json!({})), node_pool("second", "second", json!({}))])?;
    let second = clusters.guest("second")?;
    clusters.until_pool_has("second", 1)?;
    let node = second.list("nodes")?.pop().context("it has no node")?;
    let machine = Machine::find(node.name())?;
    // Replicas keep apart only on nodes that have this label, so one worker can run them all.
    second.run(&format!("label node/{} kubernetes.io/hostname-", node.name()))?;
    let on_node = json!({ "key": "kubernetes.io/os", "operator": "Exists" });
    for name in (0..VOLUMES).map(|number| format!("volume-{number}")) {
        let path = format!("/var/lib/{name}");
        machine.command("mkdir")?.arg(&path).read()?;
        let volume = json!({ "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "8Gi" },
            "local": { "path": path },
            "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_node] }] } },
        } });
        second.apply([object("v1", "PersistentVolume", &name, volume)])?;
    }

    let helm = |cluster: &Cluster| {
        let mut helm = hangar_lab::command("helm")?;
        helm.env("KUBECONFIG", &cluster.kubeconfig).args(["--namespace", NAMESPACE]);
        anyhow::Ok(helm)
    };
    let values = clusters.scratch("values.json");
    fs::write(&values, helm(clusters)?.args(["get", "values", "hangar", "--output=json"]).read()?)?;
    helm(&second)?
        .args(["install", "hangar", "--create-namespace", "--wait", "--timeout=4m"])
        .arg(checkout("charts/hangar"))
        .arg("--values")
        .arg(values)
        .arg("--set=admission.enabled=false,router.enabled=false,bareMetal.operator.enabled=false")
        .read()?;
    Ok((second, machine.address()))
}

/// What a name in DNS or a site's load balancer is to a real cluster: one address for the node
/// ports of whichever management cluster has it. Moving it ends every connection.
struct Endpoint {
    ports: [u16; 2],
    node: watch::Sender<Ipv4Addr>,
    _runtime: Runtime,
}

impl Endpoint {
    /// It leads to the lab's own management cluster at first.
    fn start(ports: [u16; 2]) -> Result<Self> {
        let (runtime, node) = (Runtime::new()?, watch::Sender::new(Self::home()?));
        for port in ports {
            let listener = runtime.block_on(TcpListener::bind((clouds::address(), port)))?;
            runtime.spawn(forward(listener, port, node.subscribe()));
        }
        Ok(Self { ports, node, _runtime: runtime })
    }

    /// A node of the lab's own management cluster.
    fn home() -> Result<Ipv4Addr> {
        Ok(Machine::find(NODES[0])?.address())
    }

    /// The part of a spec that publishes the API and the tunnel here.
    fn services(&self) -> Value {
        let [api, tunnel] = self.ports.map(|port| {
            json!({ "type": "NodePort", "nodePort": { "address": clouds::address(), "port": port } })
        });
        services(api, tunnel)
    }
}

async fn forward(listener: TcpListener, port: u16, node: watch::Receiver<Ipv4Addr>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let mut node = node.clone();
        tokio::spawn(async move {
            let target = SocketAddr::from((*node.borrow_and_update(), port));
            let carry = async {
                copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await
            };
            tokio::select! {
                _ = carry => {}
                _ = node.changed() => {}
            }
        });
    }
}
