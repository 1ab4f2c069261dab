//! etcd through lost volumes, a lost quorum and a full database, under a steady writer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hangar_lab::process::{Run, wait_until};
use hangar_tests::{
    Cluster, Object, Writer,
    lab::fresh_namespace,
    manifests::{config_map, hosted_cluster, merged},
};
use serde_json::{Value, json};

const CLUSTER: &str = "hostedcluster/one";
const WAIT_TIMEOUT: Duration = Duration::from_secs(240);
const RECOVER: &str = "hangar.dev/recover-etcd";
const ETCDCTL: &str = "exec etcd-0 -- etcdctl --endpoints=https://localhost:2379 \
                       --cacert=/etc/kubernetes/ca.crt --cert=/etc/kubernetes/member.crt \
                       --key=/etc/kubernetes/member.key";

/// The cluster `one`, highly available, with `spec` merged in.
pub(crate) fn replicated(spec: Value) -> Value {
    hosted_cluster(
        "one",
        merged(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }), spec),
    )
}

fn annotate(clusters: &Cluster, key: &str, value: Option<&str>) -> Result<()> {
    clusters.patch(CLUSTER, json!({ "metadata": { "annotations": { key: value } } }))
}

fn pause(clusters: &Cluster) -> Result<()> {
    clusters.patch(CLUSTER, json!({ "spec": { "pausedUntil": "true" } }))?;
    clusters.until_says(CLUSTER, "ReconciliationActive", "False", "").map(drop)
}

fn resume(clusters: &Cluster) -> Result<()> {
    clusters.patch(CLUSTER, json!({ "spec": { "pausedUntil": null } }))
}

fn until_event(clusters: &Cluster, reason: &str, words: &str) -> Result<()> {
    let uid = clusters.get(CLUSTER)?.at("/metadata/uid").clone();
    let is_it = |event: &Object| {
        *event.at("/involvedObject/uid") == uid
            && event.text("/reason") == reason
            && event.text("/message").contains(words)
    };
    clusters.until("events", reason, is_it).map(drop)
}

/// Waits until etcdctl lists three voters and the lock, and gives their ids in the order of their names.
fn until_whole(plane: &Cluster) -> Result<Vec<String>> {
    let list = &format!("{ETCDCTL} member list --write-out=json");
    let mut members = Vec::new();
    wait_until("three voters and a locked list", WAIT_TIMEOUT, || {
        let Ok(text) = plane.run(list) else { return Ok(false) };
        members = Object(serde_json::from_str(&text)?).items("/members");
        let is_voter = |m: &&Object| m.at("/isLearner").is_null() && m.at("/clientURLs").is_array();
        Ok(members.iter().filter(is_voter).count() == 3
            && members.iter().any(|member| member.items("/peerURLs").len() == 2))
    })?;
    members.sort_by_key(|member| member.text("/name").to_owned());
    Ok(members.iter().map(|member| member.at("/ID").to_string()).collect())
}

/// Waits until the cluster `one` is available, and neither rolls out nor recovers.
pub(crate) fn until_settled(clusters: &Cluster) -> Result<Object> {
    clusters.until(CLUSTER, "every component to be up to date", |cluster| {
        cluster.is("Available")
            && cluster.says("Progressing", "False", "up to date")
            && cluster.says("EtcdRecoveryActive", "False", "")
    })
}

pub(crate) fn recovery_from_lost_volumes() -> Result<()> {
    let clusters = fresh_namespace("lost-volumes")?;
    let plane = clusters.control_plane("one");
    clusters.apply([replicated(json!({}))])?;
    let guest = clusters.guest("one")?;
    let writer = Writer::start(&guest)?;
    let first = until_whole(&plane)?;
    until_settled(&clusters)?;
    annotate(&clusters, RECOVER, Some("etcd-0/needless"))?;
    until_event(&clusters, "EtcdRecoveryDeclined", "etcd-0/needless")?;

    plane.delete("persistentvolumeclaim/data-etcd-1 pod/etcd-1 --wait=false")?;
    until_event(&clusters, "EtcdMemberPromoted", "etcd-1")?;
    let second = until_whole(&plane)?;
    let is_same: Vec<_> = first.iter().zip(&second).map(|(old, new)| old == new).collect();
    assert_eq!(is_same, [true, false, true]);
    clusters.ensure_any_member_can_stop("one", &guest)?;
    writer.ensure_nothing_lost()?;

    // The survivor misses that Hangar puts an add-on back, which Hangar's own watch sees.
    let (system, owed) = (guest.within("kube-system"), writer.acknowledged());
    pause(&clusters)?;
    system.delete("configmap/coredns")?;
    writer.until_writing()?;
    plane.stop_etcd("pod/etcd-2")?;
    resume(&clusters)?;
    let missed = system.until("configmap/coredns", "Hangar to put it back", |_| true)?;

    // With the survivor down, the empty ones find nobody to join.
    let until_both_say = |words: &str| {
        ["pod/etcd-0", "pod/etcd-1"].iter().try_for_each(|pod| {
            let exit = "/status/containerStatuses/0/lastState/terminated/message";
            plane.until(pod, words, |pod| pod.text(exit).contains(words)).map(drop)
        })
    };
    plane.delete("pvc/data-etcd-0 pvc/data-etcd-1 pod/etcd-0 pod/etcd-1 --wait=false")?;
    let lost = clusters.until_says(CLUSTER, "Degraded", "True", &format!("{RECOVER}=etcd-2/"))?;
    assert_eq!(lost.condition("Degraded").text("/reason"), "EtcdQuorumLost");
    until_both_say("cannot fetch cluster info")?;
    clusters.until_says(CLUSTER, "Available", "False", "etcd-0 and etcd-1 have no data")?;

    plane.delete("pod/etcd-2")?;
    annotate(&clusters, RECOVER, Some("etcd-2/first-try"))?;
    until_event(&clusters, "EtcdRecoveryStarted", "etcd-2/first-try")?;
    until_event(&clusters, "EtcdMemberPromoted", "etcd-0")?;
    ensure!(!until_settled(&clusters)?.is("Degraded"));
    until_whole(&plane)?;
    writer.forget_all_but(owed);
    writer.ensure_nothing_lost()?;
    system.until("configmap/coredns", "Hangar to put it back once more", |found| {
        found.at("/metadata/uid") != missed.at("/metadata/uid")
    })?;
    let ahead = missed.text("/metadata/resourceVersion");
    let watch = format!("/api/v1/configmaps?watch=1&timeoutSeconds=5&resourceVersion={ahead}");
    ensure!(guest.run(&format!("get --raw={watch}"))?.contains("Expired"), "a watch went on");
    system.delete("deployment/coredns")?;
    system.until("deployment/coredns", "the controller manager to see a new one", |found| {
        !found.at("/status/observedGeneration").is_null()
    })?;
    clusters.ensure_any_member_can_stop("one", &guest)?;
    clusters.delete(CLUSTER)?;
    clusters.ensure_nothing_left("one")
}

pub(crate) fn non_voting_member_is_replaced() -> Result<()> {
    let clusters = fresh_namespace("not-voting")?;
    let plane = clusters.control_plane("one");
    clusters.apply([replicated(json!({}))])?;
    let guest = clusters.guest("one")?;
    let writer = Writer::start(&guest)?;
    until_whole(&plane)?;
    until_settled(&clusters)?;

    pause(&clusters)?;
    take_vote_from_etcd_1(&plane)?;
    resume(&clusters)?;
    until_event(&clusters, "EtcdMemberRemoved", "etcd-1 does not vote")?;
    plane.until("poddisruptionbudget/etcd", "no eviction", |it| {
        *it.at("/spec/maxUnavailable") == 0
    })?;
    until_event(&clusters, "EtcdMemberPromoted", "etcd-1")?;
    clusters.ensure_any_member_can_stop("one", &guest)?;
    assert_eq!(*plane.get("poddisruptionbudget/etcd")?.at("/spec/maxUnavailable"), 1);

    ["pod/etcd-0", "pod/etcd-1"].iter().try_for_each(|pod| plane.stop_etcd(pod).map(drop))?;
    let within_a_minute = clusters.clone().waiting(Duration::from_secs(60));
    within_a_minute.until_says(CLUSTER, "Degraded", "True", "etcd has no quorum")?;
    plane.delete("pod/etcd-0 pod/etcd-1")?;
    clusters.until_says(CLUSTER, "Degraded", "False", "")?;
    writer.ensure_nothing_lost()?;
    clusters.delete(CLUSTER)
}

/// Replaces it by hand, and updates it while it is a learner.
fn take_vote_from_etcd_1(plane: &Cluster) -> Result<()> {
    // etcd refuses a change until its members have been connected for a while.
    let change = |words: String| {
        wait_until(&words, WAIT_TIMEOUT, || {
            Ok(plane.run(&format!("{ETCDCTL} member {words}")).is_ok())
        })
    };
    let url = |name: &str| format!("https://{name}.etcd.{}.svc:2380", plane.namespace);
    let id = |name: &str| -> Result<String> {
        let list = plane.run(&format!("{ETCDCTL} member list"))?;
        let line = list.lines().find(|line| line.contains(&url(name))).context("not listed")?;
        Ok(line.split(',').take(1).collect())
    };
    let update = |name| change(format!("update {} --peer-urls={}", id(name)?, url(name)));
    ["etcd-0", "etcd-2"].into_iter().try_for_each(update)?;
    change(format!("remove {}", id("etcd-1")?))?;
    change(format!("add etcd-1 --learner --peer-urls={}", url("etcd-1")))?;
    plane.delete("pvc/data-etcd-1 pod/etcd-1 --wait=false")?;
    wait_until("the learner to start", WAIT_TIMEOUT, || {
        Ok(plane.run(&format!("{ETCDCTL} member list"))?.contains("started, etcd-1,"))
    })?;
    update("etcd-1")
}

pub(crate) fn recovery_from_a_full_database() -> Result<()> {
    let clusters = fresh_namespace("full-etcd")?;
    clusters.apply([hosted_cluster("one", json!({}))])?;
    let guest = clusters.guest("one")?;
    let writer = Writer::start(&guest)?;
    let fill = |number: usize| {
        let mut ballast =
            config_map(&format!("ballast-{number}"), json!({ "x": "x".repeat(500_000) }));
        ballast = merged(ballast, json!({ "metadata": { "labels": { "ballast": "yes" } } }));
        guest.command("create --validate=false --filename=-").feed(&ballast.to_string())
    };
    (0..27).try_for_each(|number| fill(number).map(drop))?;
    let size = &format!("{ETCDCTL} endpoint status --write-out=json");
    let status = Object(serde_json::from_str(&clusters.control_plane("one").run(size)?)?);
    let size = status.at("/0/Status/dbSizeInUse").as_u64().context("no size")?;
    let quota = (size * 100 / 82).max(16 << 20).to_string();
    annotate(&clusters, "hangar.dev/etcd-quota", Some(&quota))?;
    clusters.until(CLUSTER, "a warning, with the new quota in force", |cluster| {
        cluster.says("EtcdHasSpace", "False", "80%") && cluster.says("Progressing", "False", "")
    })?;
    writer.until_writing()?;

    // Defragmenting may make room once or twice, so the writing goes on until it cannot.
    let mut next = 27;
    wait_until("etcd to be full, and to say so", WAIT_TIMEOUT, || {
        next += 1;
        let refusal = fill(next).err().map(|error| format!("{error:#}")).unwrap_or_default();
        Ok(refusal.contains("database space exceeded")
            && clusters.get(CLUSTER)?.says("Degraded", "True", "etcd is full"))
    })?;
    guest.delete("configmaps --selector=ballast=yes --wait=false")?;
    clusters.until(CLUSTER, "room", |c| c.is("EtcdHasSpace") && !c.is("Degraded"))?;
    writer.ensure_nothing_lost()?;
    clusters.delete(CLUSTER)
}
