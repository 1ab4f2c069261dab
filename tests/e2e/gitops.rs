//! A repository, applied and pruned as Argo CD and Flux would.

use anyhow::{Result, ensure};
use hangar_lab::process::Run;
use hangar_tests::{
    Cluster, checkout,
    lab::fresh_namespace,
    manifests::{config_map, object},
};
use serde_json::{Value, json};

const CLUSTER: &str = "hostedcluster/staging-cluster";
const POOL: &str = "nodepool/staging-workers";
const SOURCE: &str = "configmap/staging-manifests";

/// The example's staging cluster.
struct Repository {
    fleet: Cluster,
    documents: Vec<String>,
    /// How kubectl applies.
    mode: &'static str,
}

impl Repository {
    fn new(mode: &'static str) -> Result<Self> {
        let fleet = fresh_namespace("fleet")?;
        fleet.delete(&format!("{SOURCE} --ignore-not-found"))?;
        let rendered = fleet
            .command("kustomize")
            .arg(checkout("deploy/examples/gitops/clusters/staging"))
            .read()?;
        Ok(Self { fleet, documents: rendered.split("\n---\n").map(String::from).collect(), mode })
    }

    fn apply(&self, kind: &str) -> Result<()> {
        let documents =
            self.documents.iter().filter(|text| text.contains(&format!("\nkind: {kind}\n")));
        let mut apply =
            self.fleet.command(&format!("apply {} --warnings-as-errors --filename=-", self.mode));
        apply.feed(&documents.cloned().collect::<String>()).map(drop)
    }

    /// `kubectl diff` fails when it finds a difference.
    fn ensure_no_drift(&self) -> Result<()> {
        self.fleet
            .command(&format!("diff {} --filename=-", self.mode))
            .feed(&self.documents.join("\n---\n"))
            .map(drop)
    }

    /// Waits for a condition, and fails if the object reads as failed on the way.
    fn await_healthily(&self, object: &str, kind: &str, status: &str, words: &str) -> Result<()> {
        let seen = self.fleet.until(object, words, |seen| {
            seen.reads_as_failed() || seen.says(kind, status, words)
        })?;
        ensure!(!seen.reads_as_failed(), "{object} reads as failed: {:#}", seen.at("/status"));
        Ok(())
    }
}

pub(crate) fn converges_in_any_order() -> Result<()> {
    let repository = Repository::new("")?;
    let fleet = &repository.fleet;
    repository.apply("NodePool")?;
    repository.await_healthily(POOL, "Ready", "False", "waiting for the HostedCluster")?;
    repository.apply("HostedCluster")?;
    repository.await_healthily(
        CLUSTER,
        "Available",
        "False",
        "waiting for the Secret staging-pull-secret",
    )?;
    repository.apply("Secret")?;
    repository.await_healthily(
        CLUSTER,
        "CustomManifestsApplied",
        "False",
        "waiting for the ConfigMap",
    )?;
    repository.apply("ConfigMap")?;
    repository.await_healthily(CLUSTER, "CustomManifestsApplied", "True", "")?;
    repository.await_healthily(POOL, "Ready", "True", "1 of 1")?;
    repository.ensure_no_drift()?;

    custom_manifests_are_kept_and_pruned(fleet)?;

    for object in ["secret/staging-pull-secret", SOURCE, CLUSTER] {
        fleet.delete(object)?;
    }
    fleet.ensure_nothing_left("staging-cluster")
}

fn custom_manifests_are_kept_and_pruned(fleet: &Cluster) -> Result<()> {
    let apps = fleet.guest("staging-cluster")?.within("apps");
    apps.patch("resourcequota/apps", json!({ "spec": { "hard": { "pods": "1" } } }))?;
    apps.until("resourcequota/apps", "its repair", |quota| quota.text("/spec/hard/pods") == "100")?;

    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let definition = json!({ "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": { "kind": "Widget", "plural": "widgets" },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    } });
    let widget =
        object("example.com/v1", "Widget", "first", json!({ "metadata": { "namespace": "apps" } }));
    let definition = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "widgets.example.com",
        definition,
    );
    let misspelt = object("v1", "ConfigMap", "misspelt", json!({ "dta": {} }));
    let edit = |files: Value| fleet.patch(SOURCE, json!({ "data": files }));

    edit(
        json!({ "a.yaml": format!("{widget}\n---\n{misspelt}\n---\n{definition}"), "b.yaml": "{" }),
    )?;
    apps.until_is("customresourcedefinition/widgets.example.com", "Established")?;
    apps.until("widgets.example.com/first", "it to be made", |_| true)?;
    let faulty = fleet.until_says(
        CLUSTER,
        "CustomManifestsApplied",
        "False",
        "a.yaml, line 2: cannot apply ConfigMap misspelt",
    )?;
    ensure!(
        faulty.says("CustomManifestsApplied", "False", "b.yaml, line 1") && faulty.is("Available")
    );

    edit(json!({
        "a.yaml": definition.to_string(),
        "b.yaml": config_map("mended", json!({})).to_string(),
    }))?;
    fleet.until_is(CLUSTER, "CustomManifestsApplied")?;
    assert_eq!(apps.names("widgets.example.com")?, [""; 0]);

    fleet.patch(CLUSTER, json!({ "spec": { "customManifests": null } }))?;
    apps.until_gone("customresourcedefinition/widgets.example.com")?;
    apps.within("default").until_gone("configmap/mended")
}

pub(crate) fn server_side_apply_has_no_drift() -> Result<()> {
    let repository = Repository::new("--server-side")?;
    let fleet = &repository.fleet;
    ["ConfigMap", "Secret", "HostedCluster", "NodePool"]
        .into_iter()
        .try_for_each(|kind| repository.apply(kind))?;
    repository.await_healthily(CLUSTER, "Available", "True", "")?;
    repository.await_healthily(POOL, "Ready", "True", "1 of 1")?;
    repository.ensure_no_drift()?;

    fleet.delete(POOL)?;
    assert_eq!(fleet.guest("staging-cluster")?.names("nodes")?, [""; 0]);
    // Pruning the namespace takes the cluster and its Secrets at once.
    fleet.delete("namespace/fleet")?;
    fleet.ensure_nothing_left("staging-cluster")
}
