//! One table of bad edits, put to the webhook, hcp, the console and the controllers.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use hangar_lab::process::{Run, wait_until};
use hangar_tests::{
    Console,
    manifests::{hosted_cluster, machine, merged, node_pool, release},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::runtime::Runtime;

use crate::harness::{
    CLUSTER, Hosted, WAIT_TIMEOUT, hangar, mentions, node_port, refused, warnings,
};

const POOL: &str = "nodepool/workers";

pub(super) fn trials() -> Vec<Trial> {
    trials![
        every_caller_refuses_the_same_edits,
        an_unknown_annotation_on_a_pool_is_refused_or_if_stored_reported,
        the_console_scales_a_pool_with_only_the_right_to_patch_it,
    ]
}

struct Case {
    object: &'static str,
    edit: Value,
    words: &'static str,
    /// Otherwise only the cluster's past makes it wrong, which `hcp validate` cannot see.
    shows_offline: bool,
}

fn named(release: &str) -> Value {
    json!({ "spec": { "release": { "image": release } } })
}

fn cases() -> Vec<Case> {
    let annotated = |key: &str, value| json!({ "metadata": { "annotations": { key: value } } });
    let spec = |spec| json!({ "spec": spec });
    let offline = [
        (CLUSTER, annotated("hangar.dev/hibernated", "true"), "did you mean hangar.dev/hibernate?"),
        (CLUSTER, annotated("hangar.dev/hibernate", "yes"), r#"write "true" or "false""#),
        (CLUSTER, annotated("hangar.dev/deletion-protection", "on"), r#""on" is not valid"#),
        (CLUSTER, annotated("hangar.dev/etcd-quota", "4GB"), "write a size from 16Mi to 8Gi"),
        (CLUSTER, annotated("hangar.dev/etcd-quota", "8Gi"), "write a size of at most 1Gi"),
        (CLUSTER, spec(json!({ "nodeSelector": { "disk": "-" } })), "is not a label value"),
        (POOL, annotated("hangar.dev/user-data-format", "ignition"), "use CloudInit or Ignition"),
        (POOL, spec(json!({ "replicas": 5001 })), "at most 5000 machines"),
    ];
    let by_the_past = [
        (
            CLUSTER,
            spec(json!({ "networking": { "networkType": "Other" } })),
            "restore OVNKubernetes",
        ),
        (CLUSTER, named("kubernetes:v1.32"), "name a release of 1.33 again"),
        (CLUSTER, named("verdicts-skip"), "go one minor at a time, to 1.34 first"),
        (CLUSTER, named("verdicts-etcd"), "whose etcd is 3.5.32 or a later patch"),
        (CLUSTER, named("kubernetes:v1.34"), "the NodePool workers is at 1.30.3"),
    ];
    let case =
        |shows_offline| move |(object, edit, words)| Case { object, edit, words, shows_offline };
    offline.map(case(true)).into_iter().chain(by_the_past.map(case(false))).collect()
}

fn sound(object: &str) -> Value {
    let storage = json!({ "type": "PersistentVolume", "persistentVolume": { "size": "1Gi" } });
    let etcd =
        json!({ "etcd": { "managementType": "Managed", "managed": { "storage": storage } } });
    match object {
        CLUSTER => {
            merged(hosted_cluster("one", merged(node_port(), etcd)), named("kubernetes:v1.33"))
        }
        _ => merged(node_pool("workers", "one", json!({})), named("kubernetes:v1.30")),
    }
}

/// A cluster that has run Kubernetes 1.33 on etcd 3.5.16, and has a machine.
fn start(hosted: Hosted) -> Result<Hosted> {
    hosted.apply_manifest(&sound(CLUSTER))?;
    hosted.apply_manifest(&sound(POOL))?;
    hosted.until_published()?;
    hosted.plane.apply([machine(&hosted.home.namespace)])?;
    hosted.run_control_plane()?;
    Ok(hosted)
}

fn every_caller_refuses_the_same_edits() -> Result<()> {
    let checked = start(Hosted::new("verdicts")?)?;
    // Without the webhook's help, each of the others has to refuse by itself.
    let unchecked = start(Hosted::unchecked("verdicts-unchecked")?)?;
    let home = &unchecked.home;
    home.apply([
        release(home, "1.34", "verdicts-skip", json!({ "version": "1.35.0" }))?,
        release(home, "1.33", "verdicts-etcd", json!({ "images": { "etcd": "etcd:3.6.14" } }))?,
    ])?;
    let console = Console::start(&home.kubeconfig, "")?;

    for case in cases() {
        let Case { object, edit, words, shows_offline } = &case;
        let manifest = merged(sound(object), edit.clone());
        let file = NamedTempFile::new()?;
        std::fs::write(&file, manifest.to_string())?;
        let mut apply = checked.home.command("apply --server-side --validate=false --filename");
        let mut said = vec![
            ("kubectl apply", complaint(apply.arg(file.path()))?),
            ("hcp plan", complaint(home.hcp("plan --server-side -f")?.arg(file.path()))?),
        ];
        if *shows_offline {
            said.push(("hcp validate", complaint(home.hcp("validate -f")?.arg(file.path()))?));
        }
        if let Some(name) = edit.pointer("/spec/release/image").and_then(Value::as_str) {
            let mut upgrade = home.hcp("upgrade one --control-plane-only --release-image")?;
            said.push(("hcp upgrade", complaint(upgrade.arg(name))?));
            let asked = json!({ "release": name, "controlPlaneOnly": true, "dryRun": false });
            said.push(("the console", post(&console, &unchecked, "upgrade", "one", &asked)?));
        }
        if let Some(replicas) = edit.pointer("/spec/replicas") {
            let asked = json!({ "replicas": replicas });
            said.push(("the console", post(&console, &unchecked, "scale", "workers", &asked)?));
        }
        for (caller, said) in said {
            mentions(&said, &[words]).with_context(|| format!("{caller}, on {edit}"))?;
        }

        let verdict = if *object == CLUSTER { "ReconciliationSucceeded" } else { "Ready" };
        unchecked.apply_manifest(&manifest)?;
        ensure!(home.until_says(object, verdict, "False", words)?.reads_as_failed(), "{edit}");
        unchecked.apply_manifest(&sound(object))?;
        home.until(object, "the edit to be taken back", |seen| !seen.reads_as_failed())?;
    }

    // An upgrade that never ran can be taken back, but not built on.
    checked.apply_manifest(&merged(sound(POOL), named("kubernetes:v1.33")))?;
    checked.apply_manifest(&merged(sound(CLUSTER), named("kubernetes:v1.34")))?;
    checked.until_applied()?;
    refused(checked.home.patch(CLUSTER, named("verdicts-skip")), &["cannot skip"])?;
    let plan = checked.home.hcp("plan --server-side -f -")?.feed(&sound(CLUSTER).to_string())?;
    mentions(&plan, &["restarts"])?;
    checked.apply_manifest(&sound(CLUSTER))?;
    checked.until_applied()?;

    // A pool may be applied just before its cluster's upgrade.
    let early = merged(node_pool("early", "one", json!({})), named("kubernetes:v1.34"));
    mentions(&warnings(&checked.home, &early)?.concat(), &["will wait", "workers of 1.34"])
}

fn an_unknown_annotation_on_a_pool_is_refused_or_if_stored_reported() -> Result<()> {
    const REMEDY: &str = "move it to the HostedCluster";
    let stray = json!({ "metadata": { "annotations": { "hangar.dev/hibernate": "true" } } });
    let pool = merged(sound(POOL), stray);
    refused(Hosted::new("stray")?.home.apply([pool.clone()]), &[REMEDY])?;

    let home = Hosted::unchecked("stray-unchecked")?.home;
    refused(home.hcp("plan -f -")?.feed(&pool.to_string()), &[REMEDY])?;
    home.apply([pool])?;
    ensure!(!home.until_says(POOL, "AllFieldsHonored", "False", REMEDY)?.reads_as_failed());
    Ok(())
}

fn the_console_scales_a_pool_with_only_the_right_to_patch_it() -> Result<()> {
    let (hosted, management) = (Hosted::new("scaler")?, &hangar()?.management);
    let home = &hosted.home;
    home.apply([sound(POOL)])?;
    management.admin.run("create serviceaccount scaler")?;
    home.run("create role scale --verb=patch --resource=nodepools")?;
    home.run("create rolebinding scale --role=scale --serviceaccount=hangar-system:scaler")?;
    let kubeconfig = management.kubeconfig_of("scaler")?;
    let console = Console::start(kubeconfig.path(), "")?;
    wait_until("the role to take effect, and the pool to be scaled", WAIT_TIMEOUT, || {
        post(&console, &hosted, "scale", "workers", &json!({ "replicas": 3 }))?;
        Ok(home.get(POOL)?.at("/spec/replicas") == 3)
    })
}

/// Everything that a command which must fail says.
fn complaint(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(!output.status.success(), "{command:?} passed: {said}");
    Ok(said)
}

/// The console's answer to an action.
fn post(console: &Console, on: &Hosted, action: &str, name: &str, body: &Value) -> Result<String> {
    let url = format!("{}api/{action}?namespace={}&name={name}", console.url, on.home.namespace);
    let http = reqwest::Client::builder().no_proxy().build()?;
    let request = http.post(url).header("content-type", "application/json").body(body.to_string());
    Runtime::new()?.block_on(async { Ok(request.send().await?.text().await?) })
}
