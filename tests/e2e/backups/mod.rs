//! Backups in SeaweedFS, and restores from them, under a steady writer.

mod elsewhere;
mod workers;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    clouds,
    process::{Run, wait_until},
};
use hangar_tests::{
    Cluster, Object, Writer,
    lab::fresh_namespace,
    manifests::{config_map, hosted_cluster, merged, node_pool, object, secret},
    s3::S3,
};
use jiff::Timestamp;
use serde_json::{Value, json};

pub(crate) use self::{elsewhere::*, workers::*};

const CLUSTER: &str = "hostedcluster/one";
const RESTORED: &str = "HostedClusterRestoredFromBackup";
const SECRETS: &str = "--credentials-secret=s3 --key-secret=key";
const WAIT: &str = "--wait --timeout=4m";
const WAIT_TIMEOUT: Duration = Duration::from_secs(240);

fn start(namespace: &str) -> Result<(S3, Cluster)> {
    let (s3, clusters) = (S3::start(clouds::address())?, fresh_namespace(namespace)?);
    clusters.delete("backupschedules,backups --all")?;
    clusters.apply(s3.secrets())?;
    Ok((s3, clusters))
}

fn replicated() -> Value {
    json!({ "controllerAvailabilityPolicy": "HighlyAvailable" })
}

/// Gives the completed Backup.
fn back_up(clusters: &Cluster, bucket: &str) -> Result<Object> {
    let mut hcp = clusters.hcp(&format!("backup one --storage=s3://{bucket} {SECRETS} {WAIT}"))?;
    Ok(Object(serde_json::from_str(&hcp.arg("--output=json").read()?)?))
}

fn restore(clusters: &Cluster, from: &str) -> Result<()> {
    clusters.hcp(&format!("restore one --from={from} {SECRETS} {WAIT}"))?.read().map(drop)
}

fn revision(guest: &Cluster) -> Result<u64> {
    let list = Object(serde_json::from_str(&guest.run("get --raw=/api/v1/namespaces")?)?);
    Ok(list.text("/metadata/resourceVersion").parse()?)
}

fn ensure_refused(outcome: Result<()>, words: &str) -> Result<()> {
    let refusal = format!("{:#}", outcome.err().context("it was not refused")?);
    ensure!(refusal.contains(words), "{refusal}");
    Ok(())
}

pub(crate) fn restore_in_place() -> Result<()> {
    let (s3, clusters) = start("restored")?;
    let plane = clusters.control_plane("one");
    clusters.apply([hosted_cluster("one", json!({})), node_pool("workers", "one", json!({}))])?;
    let guest = clusters.guest("one")?;
    let writer = Writer::start(&guest)?;
    clusters.until_pool_has("workers", 1)?;
    let application = Application::start(&guest)?;
    guest.apply([secret("before", json!({ "word": "kept" }))])?;
    let before = writer.acknowledged();
    let backup = back_up(&clusters, "public")?;
    guest.apply([config_map("after", json!({}))])?;
    let old_machine = begin_roll(&clusters)?;

    let (url, pods) = (backup.text("/status/url"), "pods --selector=!job-name");
    let (whole, running) = (s3.get_public(url)?, plane.uids(pods)?);
    ensure!(!whole.windows(9).any(|bytes| bytes == b"/registry"), "it is not encrypted");
    let mut altered = whole.clone();
    *altered.last_mut().context("it is empty")? ^= 1;
    s3.put(url, altered)?;
    ensure_refused(restore(&clusters, backup.name()), "truncated or altered")?;
    assert_eq!(plane.uids(pods)?, running);
    writer.ensure_nothing_lost()?;
    assert_eq!(writer.failures(), [""; 0]);

    s3.put(url, whole)?;
    finish_roll(&clusters, &old_machine)?;
    let last = revision(&guest)?;
    application.ensure_restored(&clusters, &backup)?;
    writer.forget_all_but(before);
    writer.ensure_nothing_lost()?;
    assert_eq!(guest.names("configmap/after")?, [""; 0]);
    assert_eq!(guest.secret("before", "word")?, "kept");
    ensure!(revision(&guest)? > last + 1_000_000);
    let watch = format!("get --raw=/api/v1/pods?watch=1&timeoutSeconds=5&resourceVersion={last}");
    ensure!(guest.run(&watch)?.contains("Expired"), "a client could keep its cache");
    let record = Object(serde_json::from_str(&plane.secret("cluster-record", "record.json")?)?);
    ensure!(record.at("/ownerEpoch").as_u64() > Some(1));

    // The request is still there, and holds nothing any more.
    clusters.patch("nodepool/workers", json!({ "spec": { "replicas": 0 } }))?;
    wait_until("the worker and the Job to go", WAIT_TIMEOUT, || {
        Ok(plane.names("machines.hangar.dev,jobs")?.is_empty())
    })?;
    assert_eq!(plane.names("secret/restore-etcd")?, [""; 0]);
    clusters.delete(CLUSTER)?;
    clusters.ensure_nothing_left("one")
}

/// That takes a scheduler, a controller manager and a kubelet that all see the restored data.
fn until_a_new_pod_runs(guest: &Cluster) -> Result<()> {
    let name = format!("probe-{}", revision(guest)?);
    let image = hangar_lab::registry::PROBE_IMAGE;
    guest.run(&format!("create job {name} --image={image} -- echo"))?;
    guest.until_is(&format!("job/{name}"), "Complete").map(drop)
}

pub(crate) fn restore_after_lost_quorum() -> Result<()> {
    let (s3, clusters) = start("rebuilt")?;
    let plane = clusters.control_plane("one");
    let storage = json!({
        "url": "s3://backups/minutely",
        "credentialsSecret": { "name": "s3" },
        "keySecret": { "name": "key" },
    });
    let spec = json!({ "clusterName": "one", "schedule": "* * * * *", "retention": 1, "storage": storage });
    let schedule =
        object("hangar.dev/v1alpha1", "BackupSchedule", "often", json!({ "spec": spec }));
    clusters.apply([hosted_cluster("one", replicated()), schedule])?;
    let writer = Writer::start(&clusters.guest("one")?)?;

    let is_completed = |backup: &Object| backup.text("/status/phase") == "Completed";
    let first = clusters.until("backups", "a first backup", is_completed)?;
    let (before, noted) = (writer.acknowledged(), Timestamp::now());
    let second = clusters.until("backups", "a second", |backup| {
        backup.text("/status/takenAt").parse().is_ok_and(|taken: Timestamp| taken > noted)
    })?;
    clusters.until_gone(&format!("backup/{}", first.name()))?;
    clusters.patch("backupschedule/often", json!({ "spec": { "suspend": true } }))?;
    ensure_refused(s3.snapshot(first.text("/status/url")).map(drop), "no such object")?;
    ensure_its_mark_cannot_be_taken(&s3, &clusters, &second)?;

    plane.delete("pvc/data-etcd-0 pvc/data-etcd-1 pod/etcd-0 pod/etcd-1 --wait=false")?;
    clusters.until_says(CLUSTER, "Degraded", "True", "lost its quorum")?;
    restore(&clusters, second.name())?;
    writer.forget_all_but(before);
    writer.ensure_nothing_lost()?;
    assert_eq!(*plane.get("statefulset/etcd")?.at("/status/readyReplicas"), 3);
    ensure!(clusters.until_says(CLUSTER, "Degraded", "False", "")?.is(RESTORED));
    clusters.delete("hostedcluster/one backupschedule/often")?;
    clusters.ensure_nothing_left("one")
}

/// Though the cluster has no Machine that would show whose it is.
fn ensure_its_mark_cannot_be_taken(s3: &S3, clusters: &Cluster, backup: &Object) -> Result<()> {
    let url = "s3://backups/relabelled";
    s3.relabel(backup.text("/status/url"), "twin", url)?;
    let storage = merged(backup.at("/spec/storage").clone(), json!({ "url": url }));
    let spec = json!({ "clusterName": "twin", "existing": true, "storage": storage });
    let request = json!({ "annotations": { "hangar.dev/restore-from": "relabelled" } });
    clusters.apply([
        object("hangar.dev/v1alpha1", "Backup", "relabelled", json!({ "spec": spec })),
        merged(hosted_cluster("twin", json!({})), json!({ "metadata": request })),
    ])?;
    clusters.until_says("hostedcluster/twin", RESTORED, "False", "the mark of another cluster")?;
    clusters.delete("hostedcluster/twin backup/relabelled")
}

pub(crate) fn new_cluster_from_a_snapshot() -> Result<()> {
    let (s3, clusters) = start("cloned")?;
    let encrypted = json!({
        "secretEncryption": { "type": "aescbc", "aescbc": { "activeKey": { "name": "aes" } } },
    });
    clusters.apply([
        secret("aes", json!({ "key": "k".repeat(32) })),
        config_map("trust", json!({ "ca-bundle.crt": s3.authority })),
        hosted_cluster("one", encrypted.clone()),
    ])?;
    clusters.guest("one")?.apply([secret("before", json!({ "word": "kept" }))])?;
    let snapshot = s3.snapshot(back_up(&clusters, "backups")?.text("/status/url"))?;
    clusters.delete(&format!("{CLUSTER} --wait=false"))?;
    s3.put("s3://public/cut.db", snapshot.get(..8192).context("it is tiny")?.into())?;
    s3.put("s3://public/whole.db", snapshot.clone())?;
    s3.put("s3://backups/whole.db", snapshot)?;

    let from = |name: &str, url: String| -> Value {
        let storage = json!({ "type": "PersistentVolume", "restoreSnapshotURL": [url] });
        let spec = json!({
            "etcd": { "managementType": "Managed", "managed": { "storage": storage } },
            "additionalTrustBundle": { "name": "trust" },
        });
        let annotations = json!({ "hangar.dev/snapshot-credentials": "s3" });
        let cluster = hosted_cluster(name, merged(encrypted.clone(), spec));
        merged(cluster, json!({ "metadata": { "annotations": annotations } }))
    };
    clusters.apply([
        from("cut", s3.link("s3://public/cut.db")),
        from("linked", s3.link("s3://public/whole.db")),
        merged(from("signed", "s3://backups/whole.db".into()), json!({ "spec": replicated() })),
    ])?;
    clusters.until_says("hostedcluster/cut", "Degraded", "True", "not a whole one")?;
    assert_eq!(clusters.control_plane("cut").names("statefulsets")?, [""; 0]);
    for name in ["linked", "signed"] {
        assert_eq!(clusters.guest(name)?.secret("before", "word")?, "kept");
    }
    clusters.ensure_any_member_can_stop("signed", &clusters.guest("signed")?)?;
    clusters.delete("hostedclusters --all")?;
    clusters.ensure_nothing_left("cut")
}
