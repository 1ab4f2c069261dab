//! The CRDs, with no controller behind them.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use hangar_lab::{process::Run, tools};
use hangar_tests::{
    Cluster, Object, checkout, conformance_dir,
    manifests::{hosted_cluster, node_pool},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{CLUSTER, idle, mentions, refused};

const POOL: &str = "nodepool/one";

pub(crate) fn trials() -> Vec<Trial> {
    let is_skipped = conformance_dir().is_none();
    if is_skipped {
        eprintln!("HANGAR_CONFORMANCE_DIR is not set, so upstream's cases are not replayed");
    }
    let upstream = trials![
        upstreams_own_cases_get_upstreams_verdicts,
        public_manifests_get_upstreams_verdicts,
        every_field_of_upstreams_schemas_has_a_place,
        no_bound_is_wider_than_upstreams,
    ];
    let own = trials![
        kubectl_get_knows_the_short_names_and_columns,
        kubectl_scale_resizes_a_pool,
        kubectl_explain_describes_fields,
        powervc_has_only_user_managed_load_balancers,
        a_misspelt_field_is_an_error,
        a_subtree_that_only_openshift_reads_is_stored_unchanged,
        immutable_fields_cannot_change,
        an_api_vip_neither_comes_nor_goes,
        every_example_applies,
        the_kustomization_applies,
    ];
    upstream.into_iter().map(|trial| trial.with_ignored_flag(is_skipped)).chain(own).collect()
}

/// A namespace with a cluster and a pool.
fn populated(namespace: &str) -> Result<Cluster> {
    let home = idle()?.admin.namespace(namespace)?;
    let dns = json!({ "baseDomain": "example.com" });
    let cluster = hosted_cluster("one", json!({ "fips": false, "dns": dns }));
    home.apply([cluster, node_pool("one", "one", json!({}))])?;
    Ok(home)
}

fn upstreams_own_cases_get_upstreams_verdicts() -> Result<()> {
    replay("hypershift-suite.jsonl")
}

fn public_manifests_get_upstreams_verdicts() -> Result<()> {
    replay("public-manifests.jsonl")
}

fn replay(file: &str) -> Result<()> {
    let folder = conformance_dir().context("set HANGAR_CONFORMANCE_DIR")?;
    let cases = fs::read_to_string(folder.join(file))?.lines().count();
    let (kubectl, path) = (tools::kubectl()?, env::var_os("PATH").unwrap_or_default());
    let path = kubectl.parent().map(Into::into).into_iter().chain(env::split_paths(&path));
    let admin = idle()?.admin.command("");
    let output = Command::new("python3")
        .args([folder.join("check-api"), folder.join(file)])
        .envs(admin.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .env("PATH", env::join_paths(path)?)
        .output()?;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(report == format!("{cases} passed, 0 failed\n"), "{report}");
    Ok(())
}

fn every_field_of_upstreams_schemas_has_a_place() -> Result<()> {
    for (group, kind, known_field) in [
        ("hypershift.openshift.io", "hostedcluster", "release"),
        ("hypershift.openshift.io", "nodepool", "release"),
        ("metal3.io", "baremetalhost", "online"),
        ("metal3.io", "provisioning", "provisioningNetwork"),
    ] {
        let [theirs, ours] = schemas(group, kind)?;
        ensure!(theirs.pointer(&format!("/properties/spec/properties/{known_field}")).is_some());
        assert_eq!(homeless(&theirs, &ours, kind), [""; 0]);
    }
    Ok(())
}

/// Upstream's schema of a kind, and ours.
fn schemas(group: &str, kind: &str) -> Result<[Value; 2]> {
    let read = |path: PathBuf, pointer| -> Result<Value> {
        Ok(Object(serde_saphyr::from_str(&fs::read_to_string(path)?)?).at(pointer).clone())
    };
    let folder = conformance_dir().context("set HANGAR_CONFORMANCE_DIR")?;
    let ours = checkout(&format!("deploy/crds/{group}_{kind}s.yaml"));
    Ok([
        read(folder.join(format!("schemas/{kind}.yaml")), "/schema")?,
        read(ours, "/spec/versions/0/schema/openAPIV3Schema")?,
    ])
}

fn no_bound_is_wider_than_upstreams() -> Result<()> {
    // Several providers can be used, and an empty list is the same as none.
    let providers = "spec.configuration.authentication.oidcProviders";
    let wider =
        [format!("{providers} maxItems"), format!("{providers}.userValidationRules minItems")];
    for (kind, expected) in [("hostedcluster", &wider[..]), ("nodepool", &[])] {
        let [theirs, ours] = schemas("hypershift.openshift.io", kind)?.map(Object);
        let spec = "/properties/spec";
        assert_eq!(wider_bounds(theirs.at(spec), ours.at(spec), "spec"), expected);
    }
    Ok(())
}

/// Where `ours` admits longer, shorter, larger or smaller values than `theirs`.
fn wider_bounds(theirs: &Value, ours: &Value, path: &str) -> Vec<String> {
    if ours.get("x-kubernetes-preserve-unknown-fields").or(ours.get("enum")).is_some() {
        return Vec::new();
    }
    let bounds = "minLength maxLength minItems maxItems minimum maximum maxProperties".split(' ');
    let wider = bounds.filter(|&bound| {
        match [theirs, ours].map(|schema| schema.get(bound).and_then(Value::as_f64)) {
            [Some(theirs), Some(ours)] if bound.starts_with("min") => ours < theirs,
            [Some(theirs), Some(ours)] => ours > theirs,
            [theirs, _] => theirs.is_some(),
        }
    });
    let mut found = Vec::from_iter(wider.map(|bound| format!("{path} {bound}")));
    if let Some((theirs, ours)) = theirs.get("items").zip(ours.get("items")) {
        found.extend(wider_bounds(theirs, ours, path));
    }
    for (name, theirs) in theirs.get("properties").and_then(Value::as_object).into_iter().flatten()
    {
        if let Some(ours) = ours.pointer(&format!("/properties/{name}")) {
            found.extend(wider_bounds(theirs, ours, &format!("{path}.{name}")));
        }
    }
    found
}

/// The fields of the schema `theirs` that the schema `ours` would refuse.
fn homeless(theirs: &Value, ours: &Value, path: &str) -> Vec<String> {
    if ours.get("x-kubernetes-preserve-unknown-fields").is_some() {
        return Vec::new();
    }
    if let Some((theirs, ours)) = theirs.get("items").zip(ours.get("items")) {
        return homeless(theirs, ours, path);
    }
    let fields = theirs.get("properties").and_then(Value::as_object).into_iter().flatten();
    let fields = fields.filter(|(name, _)| path.contains('.') || *name == "spec");
    let check = |(name, theirs): (&String, _)| match ours.pointer(&format!("/properties/{name}")) {
        Some(ours) => homeless(theirs, ours, &format!("{path}.{name}")),
        None => vec![format!("{path}.{name}")],
    };
    fields.flat_map(check).collect()
}

fn the_kustomization_applies() -> Result<()> {
    let hangar = idle()?.admin.namespace("hangar-system")?;
    let applied =
        hangar.command("apply --dry-run=server --kustomize").arg(checkout("deploy")).read()?;
    mentions(&applied, &["deployment.apps/hangar-nodepool-controller", "releases.hangar.dev"])?;
    let applied = hangar
        .command("apply --dry-run=server --filename")
        .arg(checkout("deploy/releases.yaml"))
        .read()?;
    mentions(&applied, &["release.hangar.dev/kubernetes-1.34"])
}

fn kubectl_get_knows_the_short_names_and_columns() -> Result<()> {
    let home = populated("columns")?;
    let table = |kind| -> Result<Vec<String>> {
        let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(home.run(&format!("get {kind}"))?.lines().map(squeeze).collect())
    };
    let clusters = "NAME VERSION CP VERSION KUBECONFIG PROGRESS AVAILABLE PROGRESSING MESSAGE";
    let pools = "NAME CLUSTER DESIRED NODES CURRENT NODES AUTOSCALING AUTOREPAIR VERSION \
                 UPDATINGVERSION UPDATINGCONFIG MESSAGE";
    for kind in ["hc", "hcs"] {
        assert_eq!(table(kind)?, [clusters, "one"]);
    }
    for kind in ["np", "nps"] {
        assert_eq!(table(kind)?, [pools, "one one 1"]);
    }
    Ok(())
}

fn kubectl_scale_resizes_a_pool() -> Result<()> {
    let home = populated("scale")?;
    home.run("scale nodepool/one --current-replicas=1 --replicas=3")?;
    assert_eq!(home.get(POOL)?.at("/spec/replicas"), 3);
    Ok(())
}

fn kubectl_explain_describes_fields() -> Result<()> {
    let admin = &idle()?.admin;
    let release = admin.run("explain hostedcluster.spec.release.image")?;
    mentions(&release, &["image <string>", "A name that a Release answers to"])?;
    for kind in ["hostedcluster", "nodepool", "release"] {
        let spec = admin.run(&format!("explain {kind}.spec"))?;
        ensure!(!spec.contains("<no description>"), "{spec}");
    }
    Ok(())
}

fn powervc_has_only_user_managed_load_balancers() -> Result<()> {
    let powervc = json!({
        "credentialsSecret": { "name": "login" },
        "machinesSubnet": "1",
        "loadBalancer": { "type": "OpenShiftManagedDefault" },
    });
    let spec = json!({ "platform": { "type": "PowerVC", "powervc": powervc } });
    let outcome = idle()?.admin.namespace("balancers")?.apply([hosted_cluster("one", spec)]);
    refused(outcome, &["loadBalancer.type", "supported values: \"UserManaged\""])
}

fn a_misspelt_field_is_an_error() -> Result<()> {
    let home = idle()?.admin.namespace("misspelt")?;
    let cluster = hosted_cluster("one", json!({ "networking": { "netwrokType": "Other" } }));
    refused(home.apply([cluster]), &["unknown field", "netwrokType"])?;
    let pool = node_pool("one", "one", json!({ "replica": 2 }));
    refused(home.apply([pool]), &["unknown field", "replica"])
}

fn a_subtree_that_only_openshift_reads_is_stored_unchanged() -> Result<()> {
    let home = idle()?.admin.namespace("opaque")?;
    let provider = json!({ "name": "staff", "type": "Future", "future": { "depth": [1, true] } });
    let oauth = json!({ "identityProviders": [provider] });
    home.apply([hosted_cluster("one", json!({ "configuration": { "oauth": oauth } }))])?;
    assert_eq!(home.get(CLUSTER)?.at("/spec/configuration/oauth"), &oauth);
    Ok(())
}

fn an_api_vip_neither_comes_nor_goes() -> Result<()> {
    let home = idle()?.admin.namespace("fixed-vip")?;
    let on = |agent| json!({ "platform": { "type": "Agent", "agent": agent } });
    let with_vip = || on(json!({ "agentNamespace": "hosts", "apiVIP": "192.0.2.5" }));
    home.apply([hosted_cluster("with", with_vip()), hosted_cluster("without", on(Value::Null))])?;
    for (name, change) in [
        ("with", on(json!({ "apiVIP": null }))),
        ("with", on(Value::Null)),
        ("without", with_vip()),
    ] {
        let patched = home.patch(&format!("hostedcluster/{name}"), json!({ "spec": change }));
        refused(patched, &["spec.platform.agent.apiVIP", "cannot be added or removed"])?;
    }
    Ok(())
}

fn immutable_fields_cannot_change() -> Result<()> {
    let home = populated("immutable")?;
    let services = json!({ "networking": { "serviceNetwork": [{ "cidr": "172.29.0.0/16" }] } });
    let policy = json!({ "controllerAvailabilityPolicy": "HighlyAvailable" });
    for (object, path, change) in [
        (CLUSTER, "spec.platform.type", json!({ "platform": { "type": "None" } })),
        (CLUSTER, "spec.networking.serviceNetwork", services),
        (CLUSTER, "spec.controllerAvailabilityPolicy", policy),
        (CLUSTER, "spec.fips", json!({ "fips": true })),
        (CLUSTER, "spec.dns.baseDomain", json!({ "dns": { "baseDomain": "example.org" } })),
        (POOL, "spec.clusterName", json!({ "clusterName": "other" })),
        (POOL, "spec.arch", json!({ "arch": "arm64" })),
    ] {
        refused(home.patch(object, json!({ "spec": change })), &[path, "cannot be changed"])?;
    }
    home.patch(CLUSTER, json!({ "spec": { "release": { "image": "kubernetes:v1.35" } } }))
}

fn every_example_applies() -> Result<()> {
    let server = idle()?;
    // Examples name their own namespaces, which rules out `--namespace`.
    let kubectl = hangar_lab::Kubectl::new(&server.admin.kubeconfig)?;
    let examples = fs::read_dir(checkout("deploy/examples"))?.collect::<Result<Vec<_>, _>>()?;
    ensure!(!examples.is_empty(), "there are no examples");
    for path in examples.iter().map(fs::DirEntry::path) {
        let source = if path.is_dir() { "--kustomize" } else { "--filename" };
        let applied = kubectl.command().args(["apply", source]).arg(&path).read()?;
        mentions(&applied, &["hypershift.openshift.io/"])?;
        // Two examples may give an object the same name.
        kubectl.read(&["delete", "hostedclusters,nodepools", "--all", "--namespace=clusters"])?;
    }
    Ok(())
}
