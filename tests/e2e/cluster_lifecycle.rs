//! Apply a HostedCluster and a NodePool, get a working cluster.

use std::{fs, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    Machine, check_network, paths,
    process::{Run, wait_until},
};
use hangar_tests::{Cluster, Object, checkout, lab::fresh_namespace, manifests::secret};
use serde_json::json;

use crate::openssl::Keys;

pub(crate) fn from_creation_to_deletion() -> Result<()> {
    let clusters = fresh_namespace("clusters")?;
    clusters.command("apply --filename").arg(checkout("deploy/examples/kubevirt.yaml")).read()?;
    let (guest, plane) = (clusters.guest("hcp01")?, clusters.control_plane("hcp01"));
    clusters.run("scale nodepool/hcp01 --replicas=3")?;
    clusters.until_pool_has("hcp01", 3)?;

    reports_what_argo_cd_and_acm_read(&clusters)?;
    runs_five_restricted_pods_that_never_restarted(&plane)?;
    has_three_nodes_and_no_token(&guest)?;
    check_network(&guest.kubeconfig)?;
    encrypts_secrets_at_rest(&guest)?;
    etcd_admits_only_its_own_clients(&plane)?;
    repairs_its_add_ons_and_writes_nothing_else(&guest)?;

    clusters.run("scale nodepool/hcp01 --replicas=1")?;
    clusters.until_pool_has("hcp01", 1)?;
    assert_eq!((guest.names("nodes")?.len(), plane.names("virtualmachines")?.len()), (1, 1));

    clusters.delete("hostedcluster/hcp01")?;
    clusters.ensure_nothing_left("hcp01")
}

fn reports_what_argo_cd_and_acm_read(clusters: &Cluster) -> Result<()> {
    // The version is complete only once a reconcile has also reached the cluster's API.
    let cluster = clusters.until("hostedcluster/hcp01", "a completed rollout", |cluster| {
        cluster.says("Progressing", "False", "")
            && cluster.text("/status/version/history/0/state") == "Completed"
    })?;
    assert_eq!(cluster.condition("Available").text("/reason"), "AsExpected");
    assert_eq!(cluster.text("/status/version/history/0/version"), "1.34.3");
    let pool = clusters.get("nodepool/hcp01")?;
    assert_eq!(pool.text("/status/version"), "1.34.3");
    ensure!(cluster.is("AllFieldsHonored") && pool.is("AllFieldsHonored"));
    ensure!(!cluster.reads_as_failed() && !pool.reads_as_failed());
    ensure!(!clusters.names("events --field-selector=reason=Available")?.is_empty());
    Ok(())
}

fn runs_five_restricted_pods_that_never_restarted(plane: &Cluster) -> Result<()> {
    let pods = plane.list("pods")?;
    let mut names: Vec<_> = pods.iter().map(|pod| pod.text("/spec/containers/0/name")).collect();
    names.sort_unstable();
    assert_eq!(
        names,
        ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "tunnel"]
    );
    for pod in &pods {
        assert_eq!(pod.at("/status/containerStatuses/0/restartCount"), 0, "{}", pod.name());
        ensure!(!pod.at("/spec/volumes").to_string().contains("serviceAccountToken"));
    }
    // The API server warns of every pod that the level would refuse.
    let enforce =
        "pod-security.kubernetes.io/enforce=restricted --dry-run=server --warnings-as-errors";
    plane.run(&format!("label namespace/{} {enforce}", plane.namespace)).map(drop)
}

fn has_three_nodes_and_no_token(guest: &Cluster) -> Result<()> {
    let nodes = guest.list("nodes --selector=hypershift.openshift.io/nodePool=hcp01")?;
    assert_eq!(nodes.len(), 3);
    for node in &nodes {
        ensure!(node.is("Ready"));
        assert_eq!(node.text("/spec/providerID"), format!("kubevirt://{}", node.name()));
        // The API server calls the kubelet, and each verifies the other's certificate.
        let health = format!("get --raw=/api/v1/nodes/{}/proxy/healthz", node.name());
        wait_until("a serving certificate", Duration::from_secs(60), || {
            Ok(guest.run(&health).is_ok())
        })?;
    }
    let tokens = "secrets --field-selector=type=bootstrap.kubernetes.io/token";
    assert_eq!(guest.within("kube-system").names(tokens)?, [""; 0]);
    Ok(())
}

fn encrypts_secrets_at_rest(guest: &Cluster) -> Result<()> {
    guest.apply([secret("name-in-the-clear", json!({ "password": "value-in-the-clear" }))])?;
    let on_disk = |text: &str| -> Result<bool> {
        let volumes = Machine::all()?.into_iter().map(|machine| machine.volumes());
        let mut grep = Command::new("grep");
        Ok(grep.args(["-rsq", text]).args(volumes).status()?.success())
    };
    ensure!(on_disk("name-in-the-clear")? && !on_disk("value-in-the-clear")?);
    Ok(())
}

fn etcd_admits_only_its_own_clients(plane: &Cluster) -> Result<()> {
    let address = format!("{}:2379", plane.get("pod/etcd-0")?.text("/status/podIP"));
    let keys = Keys::new()?;
    let login = |stem: &str| -> Result<String> {
        for file in [format!("{stem}.crt"), format!("{stem}.key")] {
            fs::write(keys.path(&file), plane.secret("kube-apiserver", &file)?)?;
        }
        Ok(format!("-cert {stem}.crt -key {stem}.key"))
    };
    // Under TLS 1.2 a refusal comes within the handshake.
    let admits =
        |login: &str| keys.openssl(&format!("s_client -tls1_2 -connect {address} {login}")).is_ok();
    let admitted = [login("etcd-client")?, login("kubelet-client")?, String::new()]
        .map(|login| admits(&login));
    assert_eq!(admitted, [true, false, false]);
    Ok(())
}

/// The repair takes reconciles of a cluster that is otherwise settled, which must write nothing.
fn repairs_its_add_ons_and_writes_nothing_else(guest: &Cluster) -> Result<()> {
    let (system, before) = (guest.within("kube-system"), writes_by_hangar()?);
    for object in ["daemonset/kube-proxy", "daemonset/hangar-node-agent", "deployment/coredns"] {
        let uid = system.get(object)?.at("/metadata/uid").clone();
        system.run(&format!("delete {object} --wait=false"))?;
        system.until(object, "its return", |new| *new.at("/metadata/uid") != uid)?;
    }
    system.patch("configmap/coredns", json!({ "data": { "Corefile": "" } }))?;
    system.until("configmap/coredns", "its repair", |config| {
        config.text("/data/Corefile").contains("kubernetes")
    })?;
    let after = writes_by_hangar()?;
    ensure!(!before.is_empty(), "the audit log shows none of Hangar's writes");
    assert_eq!(after.get(before.len()..).context("the audit log shrank")?, [""; 0]);
    Ok(())
}

fn writes_by_hangar() -> Result<Vec<String>> {
    let log = fs::read_to_string(paths::audit_log())?;
    let lines = log.lines().filter(|line| line.contains("hangar-hostedcluster-controller"));
    let entries = lines.flat_map(serde_json::from_str).map(Object).filter(|entry| {
        entry.text("/user/username").ends_with(":hangar-hostedcluster-controller")
            && entry.text("/objectRef/resource") != "leases"
    });
    Ok(entries.map(|entry| entry.text("/requestURI").into()).collect())
}
