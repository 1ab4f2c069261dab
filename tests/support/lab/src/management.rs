//! The management cluster: a control plane of plain processes, three nodes, and their add-ons.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use crate::control_plane::ControlPlane;
use crate::machine::{Flavour, Machine};
use crate::network::{self, API_PORT, LOAD_BALANCER_RANGE, Network, POD_RANGE, SERVICE_RANGE};
use crate::oci::Layer;
use crate::pki::Authority;
use crate::process::wait_until;
use crate::releases::Release;
use crate::{Kubectl, daemon, paths, tools};

/// The management nodes. Node `node-a` is in the zone `zone-a`, and so on.
pub const NODES: [&str; 3] = ["node-a", "node-b", "node-c"];

/// The provisioner behind the default StorageClass.
pub const STORAGE_PROVISIONER: &str = "lab.test/local";

/// The daemons that [`start_control_plane`] starts.
pub(crate) const DAEMONS: [&str; 5] =
    ["resolver", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub(crate) fn start_control_plane() -> Result<Kubectl> {
    let directory = paths::control_plane();
    let plane =
        ControlPlane { directory, api_port: API_PORT, etcd_port: 2379, etcd_peer_port: 2380 };
    let kubectl = Kubectl::new(&plane.prepare()?)?;
    let write = |name: &str, content: &str| fs::write(plane.directory.join(name), content);
    write("Corefile", include_str!("../assets/management/Corefile"))?;
    write("audit-policy.yaml", include_str!("../assets/management/audit-policy.yaml"))?;
    let version = Release::newest()?.version;
    let start =
        |name, flags: &[String]| daemon::start(name, &tools::kubernetes(&version, name)?, flags);

    daemon::start("resolver", &tools::coredns()?, &[plane.file_flag("conf", "Corefile")])?;
    daemon::start("etcd", &tools::etcd()?, &plane.etcd_flags())?;
    start("kube-apiserver", &api_server_flags(&plane))?;
    kubectl.wait_for_api(|| daemon::check("etcd").and(daemon::check("kube-apiserver")))?;

    let mut manager = controller_flags(&plane, "kube-controller-manager")?;
    manager.extend([
        plane.file_flag("root-ca-file", "ca.crt"),
        plane.file_flag("service-account-private-key-file", "service-accounts.key"),
        plane.file_flag("cluster-signing-cert-file", "ca.crt"),
        plane.file_flag("cluster-signing-key-file", "ca.key"),
        // Its default is a directory of the host, which it would create.
        plane.file_flag("flex-volume-plugin-dir", "flex-volumes"),
    ]);
    start("kube-controller-manager", &manager)?;
    start("kube-scheduler", &controller_flags(&plane, "kube-scheduler")?)?;
    Ok(kubectl)
}

fn api_server_flags(plane: &ControlPlane) -> Vec<String> {
    let mut flags = plane.api_server_flags();
    flags.extend([
        plane.file_flag("kubelet-client-certificate", "admin.crt"),
        plane.file_flag("kubelet-client-key", "admin.key"),
        "--kubelet-preferred-address-types=InternalIP".into(),
        plane.file_flag("audit-policy-file", "audit-policy.yaml"),
        format!("--audit-log-path={}", paths::audit_log().display()),
        // Tests remember offsets into the log, so it must not rotate.
        "--audit-log-maxsize=100000".into(),
    ]);
    flags
}

fn controller_flags(plane: &ControlPlane, name: &str) -> Result<Vec<String>> {
    let kubeconfig = format!("--kubeconfig={}", plane.superuser(name)?.display());
    let flags = ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", &kubeconfig];
    Ok(flags.map(Into::into).to_vec())
}

pub(crate) fn start_nodes(kubectl: &Kubectl) -> Result<()> {
    let mut machines = Vec::new();
    for (index, name) in NODES.iter().enumerate() {
        machines.push(start_node(kubectl, name, &format!("10.244.{index}.0/24"))?);
    }
    // Any node's kube-proxy could take Service traffic from outside the cluster; the first does.
    let first = machines.first().context("there are no nodes")?.address();
    [SERVICE_RANGE, LOAD_BALANCER_RANGE].iter().try_for_each(|range| network::route(range, first))
}

fn start_node(kubectl: &Kubectl, name: &str, pod_cidr: &str) -> Result<Machine> {
    let zone = name.replace("node", "zone");
    // As a hub, the lab passes for a cluster on AWS.
    let provider_id = format!("aws:///{zone}/i-{name}");
    let labels = json!({
        "topology.kubernetes.io/region": "lab",
        "topology.kubernetes.io/zone": zone,
    });
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "name": name, "labels": labels },
        "spec": { "podCIDR": pod_cidr, "podCIDRs": [pod_cidr], "providerID": provider_id },
    });
    kubectl.apply(&node.to_string())?;

    let directory = paths::control_plane();
    let subject = format!("/O=system:nodes/CN=system:node:{name}");
    let server = format!("https://{}:{API_PORT}", Network::MANAGEMENT.gateway());
    let kubeconfig = Authority(&directory).kubeconfig(name, &subject, &server)?;
    let pods = include_str!("../assets/management/pods.conflist").replace("@POD_CIDR@", pod_cidr);
    let files = Layer::default()
        .text("/etc/kubernetes/ca.crt", &fs::read_to_string(directory.join("ca.crt"))?)
        .text("/etc/kubernetes/kubelet.conf", &fs::read_to_string(kubeconfig)?)
        .text("/etc/kubernetes/kubelet.yaml", include_str!("../assets/management/kubelet.yaml"))
        .text("/etc/cni/net.d/10-lab.conflist", &pods)
        .text(
            "/etc/systemd/system/kubelet.service.d/20-lab.conf",
            include_str!("../assets/management/20-lab.conf"),
        );

    let machine = Machine::assemble(name, Flavour::Management, files, None)?;
    machine.power_on()?;
    network::route(pod_cidr, machine.address())?;
    Ok(machine)
}

/// Installs kube-proxy, CoreDNS and the default StorageClass.
pub(crate) fn install_add_ons(kubectl: &Kubectl) -> Result<()> {
    let images = Release::newest()?.images;
    let manifest = include_str!("../assets/management/add-ons.yaml")
        .replace("@STORAGE_PROVISIONER@", STORAGE_PROVISIONER)
        .replace("@KUBE_PROXY_IMAGE@", &images.kube_proxy)
        .replace("@COREDNS_IMAGE@", &images.coredns)
        .replace("@POD_RANGE@", POD_RANGE)
        .replace("@GATEWAY@", &Network::MANAGEMENT.gateway().to_string())
        .replace("@API_PORT@", &API_PORT.to_string());
    kubectl.apply(&manifest)
}

/// Waits until the nodes are Ready, and the add-ons run on them.
pub(crate) fn wait_until_ready(kubectl: &Kubectl) -> Result<()> {
    let every_node = format!("--for=jsonpath={{.status.numberReady}}={}", NODES.len());
    for (condition, objects) in [
        ("--for=condition=Ready", ["nodes", "--all"]),
        (&every_node, ["daemonset", "kube-proxy"]),
        ("--for=condition=Available", ["deployment", "coredns"]),
    ] {
        let [kind, name] = objects;
        wait_until(&format!("{kind} {name}"), Duration::from_secs(180), || {
            DAEMONS.into_iter().try_for_each(daemon::check)?;
            let wait = ["-n", "kube-system", "wait", "--timeout=10s", condition, kind, name];
            Ok(kubectl.read(&wait).is_ok())
        })
        .with_context(|| {
            kubectl.read(&["get", "nodes,pods,events", "--all-namespaces"]).unwrap_or_default()
        })?;
    }
    Ok(())
}
