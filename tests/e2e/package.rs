//! Installing, upgrading and uninstalling from what `cargo xtask package` writes, and nothing else.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use hangar_lab::{network::hostname, process::Run, product, registry};
use hangar_tests::{
    Cluster, checkout,
    lab::fresh_namespace,
    manifests::{config_map, hosted_cluster, node_pool, services},
    program,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::publishing::address_of;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REPOSITORY: &str = "lab.test/package/hangar";
const DEFINITION: &str = "crd/machines.hangar.dev";

pub(crate) fn install_upgrade_and_uninstall() -> Result<()> {
    let copy = TempDir::new()?;
    Command::new("cp").arg("-rT").arg(program("package")?).arg(copy.path()).read()?;
    let outcome = from(copy.path());
    // The lab's own installation, for the scenarios that follow.
    let restored = product::install(&program("hangar")?, &checkout("charts/hangar"));
    outcome?;
    restored?;
    let clusters = fresh_namespace("packaged")?;
    clusters.ensure_nothing_left("one")
}

fn from(package: &Path) -> Result<()> {
    let run = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(package)
            .env("HELM_NAMESPACE", product::NAMESPACE)
            .read()
    };
    run("sha256sum --check SHA256SUMS; helm uninstall hangar --wait")?;
    registry::publish_archive(&format!("{REPOSITORY}:{VERSION}"), &package.join("hangar.oci.tar"))?;
    // It is another image, with the same program.
    registry::publish_archive(
        &format!("{REPOSITORY}:next"),
        &package.join("hangar-baremetal.oci.tar"),
    )?;

    run("kubectl delete namespace hangar-system; kubectl apply -f install.yaml
         kubectl apply -f releases.yaml
         kubectl -n hangar-system wait deployments --all --for=condition=Available --timeout=3m")?;
    crate::cluster_lifecycle::from_creation_to_deletion()?;
    run("kubectl delete -f install.yaml")?;

    let helm =
        format!("helm upgrade --install hangar hangar-{VERSION}.tgz --wait --create-namespace");
    run(&format!("{helm} --set image.repository={REPOSITORY}"))?;
    let clusters = fresh_namespace("packaged")?;
    let router = address_of(&clusters.within(product::NAMESPACE), "service/hangar-router")?;
    let route = json!({ "type": "Route", "route": { "hostname": hostname("api", router) } });
    let routed = services(route, json!({ "type": "Route" }));
    clusters.apply([hosted_cluster("one", routed), node_pool("one", "one", json!({}))])?;
    clusters.until_pool_has("one", 1)?;
    let kubeconfig = run("./hcp create kubeconfig --name one --namespace packaged")?;
    let (guest, plane) =
        (clusters.with_kubeconfig("one", &kubeconfig)?, clusters.control_plane("one"));
    let before = lasting(&plane)?;

    // As an earlier release would have left it.
    let fewer_columns = r#"[{"op":"remove","path":"/spec/versions/0/additionalPrinterColumns/0"}]"#;
    let definition = clusters.get(DEFINITION)?;
    clusters.run(&format!("patch {DEFINITION} --type=json --patch={fewer_columns}"))?;
    run(&format!("{helm} --reuse-values --set image.tag=next"))?;
    ensure!(clusters.get(DEFINITION)?.at("/spec") == definition.at("/spec"), "it was not upgraded");
    for (cluster, workload) in [
        (&plane, "deployment/tunnel"),
        (&guest.within("kube-system"), "daemonset/hangar-node-agent"),
    ] {
        cluster.until(workload, "the new image", |workload| {
            workload.text("/spec/template/spec/containers/0/image").ends_with(":next")
        })?;
        cluster.run(&format!("rollout status {workload} --timeout=3m"))?;
    }
    assert_eq!(lasting(&plane)?, before);

    run("helm uninstall hangar --wait")?;
    guest.apply([config_map("written-without-hangar", json!({}))])?;
    let node = guest.until("nodes", "a Ready node", |node| node.is("Ready"))?;
    guest.run(&format!("get --raw=/api/v1/nodes/{}/proxy/healthz", node.name()))?;
    assert_eq!(lasting(&plane)?, before);
    Ok(fs::remove_file(&guest.kubeconfig)?)
}

/// The machines, and the pods of Kubernetes itself with their restarts.
fn lasting(plane: &Cluster) -> Result<Vec<Value>> {
    let objects = plane.list("machines,virtualmachines,pods")?;
    let lasting = objects.iter().filter(|object| !object.name().starts_with("tunnel-"));
    let identities = lasting.map(|it| {
        json!([
            it.name(),
            it.at("/metadata/uid"),
            it.at("/status/containerStatuses/0/restartCount")
        ])
    });
    let identities = Vec::from_iter(identities);
    ensure!(identities.len() == 6, "{identities:?}");
    Ok(identities)
}
