//! A cluster that changes its management cluster, and keeps its worker and its kubeconfig.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use hangar_lab::process::Run;
use hangar_tests::{Cluster, Object, Writer, elsewhere::Movable};
use serde_json::json;

use super::{
    CLUSTER, SECRETS, back_up, ensure_refused, replicated, restore, start, until_a_new_pod_runs,
};

fn workers(movable: &Movable) -> Result<[Vec<String>; 2]> {
    Ok([movable.vms.uids("virtualmachines")?, movable.guest.uids("nodes")?])
}

fn ensure_serves(clusters: &Cluster, movable: &Movable, writer: &Writer) -> Result<()> {
    writer.ensure_nothing_lost()?;
    until_a_new_pod_runs(&movable.guest)?;
    clusters.until_is(CLUSTER, "HostedClusterRestoredFromBackup")?;
    clusters.until_pool_has("workers", 1)?;
    assert_eq!(clusters.control_plane("one").names("machines.hangar.dev")?.len(), 1);
    Ok(())
}

/// Machines from a backup may be out of date, so none goes until a person has looked.
fn ensure_machines_are_held(clusters: &Cluster) -> Result<()> {
    clusters.run("scale nodepool/workers --replicas=0")?;
    clusters.until("nodepool/workers", "the new size to be seen", |pool| {
        pool.at("/status/observedGeneration") == pool.at("/metadata/generation")
    })?;
    let machines = clusters.control_plane("one").list("machines.hangar.dev")?;
    let stays = |machine: &Object| machine.at("/metadata/deletionTimestamp").is_null();
    ensure!(machines.iter().any(stays), "a machine was scaled away");
    clusters.run("scale nodepool/workers --replicas=1").map(drop)
}

/// The last owner's deletion is the one that takes the VM.
fn clear(here: &Cluster, movable: &Movable) -> Result<()> {
    movable.there.delete(CLUSTER)?;
    assert_eq!(movable.vms.names("virtualmachines")?, [""; 0]);
    here.delete("hostedclusters --all")
}

pub(crate) fn a_cluster_is_restored_elsewhere_and_its_old_home_lets_go() -> Result<()> {
    let (s3, here) = start("moved")?;
    let movable = Movable::start(&here, [30061, 30062], json!({}))?;
    movable.there.apply(s3.secrets())?;
    let (writer, original) = (Writer::start(&movable.guest)?, workers(&movable)?);

    // Neither of these edits is in force, and with either the restored cluster would only wait.
    here.patch(CLUSTER, json!({ "spec": { "pullSecret": { "name": "absent" } } }))?;
    here.patch("nodepool/workers", json!({ "spec": { "config": [{ "name": "absent" }] } }))?;
    here.until_says(CLUSTER, "ReconciliationSucceeded", "False", "absent")?;

    let before = writer.acknowledged();
    let backup = back_up(&here, "backups")?;
    restore(&movable.there, backup.text("/status/url"))?;
    assert_eq!(movable.there.get("nodepool/workers")?.items("/spec/config").len(), 0);
    movable.lead_there();
    writer.until_writing()?;
    writer.forget_all_but(before);
    ensure_serves(&movable.there, &movable, &writer)?;

    here.until_says(CLUSTER, "Available", "False", "restored elsewhere")?;
    here.delete(CLUSTER)?;
    assert_eq!(here.names("nodepool/workers")?, [""; 0]);
    assert_eq!(workers(&movable)?, original);
    writer.ensure_nothing_lost()?;
    ensure_machines_are_held(&movable.there)?;
    movable.there.hcp("restore one --release")?.read()?;
    clear(&here, &movable)
}

pub(crate) fn a_migration_and_its_rollback_lose_nothing_though_hcp_is_killed_at_every_step()
-> Result<()> {
    let (_s3, here) = start("migrated")?;
    let movable = Movable::start(&here, [30063, 30064], replicated())?;
    let there = &movable.there;
    let (writer, original) = (Writer::start(&movable.guest)?, workers(&movable)?);
    let migrate = |arguments: &str| {
        let to = there.kubeconfig.display();
        here.hcp(&format!("migrate {arguments} --to={to} {SECRETS} --timeout=4m"))
    };
    let only_one_serves = || {
        let serves = |clusters: &Cluster| {
            let pods = clusters.control_plane("one").names("pods")?;
            anyhow::Ok(pods.iter().any(|pod| pod.starts_with("pod/kube-apiserver")))
        };
        // The second look rules out a side that stopped between the first two.
        ensure!(!(serves(&here)? && serves(there)? && serves(&here)?), "both sides serve");
        Ok(())
    };

    let ensure_has_arrived = |clusters: &Cluster| {
        ensure_serves(clusters, &movable, &writer)?;
        clusters.ensure_any_member_can_stop("one", &movable.guest)
    };

    let unmovable = migrate("second --storage=s3://backups")?.read();
    ensure_refused(unmovable.map(drop), "the API has no hostname")?;

    here.run(&format!("annotate {CLUSTER} hangar.dev/deletion-protection=true"))?;
    interrupt(migrate("one --storage=s3://backups --keep-source")?, only_one_serves)?;
    movable.lead_there();
    ensure_has_arrived(there)?;

    interrupt(migrate("one --rollback")?, only_one_serves)?;
    movable.lead_home()?;
    ensure_has_arrived(&here)?;
    assert_eq!(there.names("hostedclusters,nodepools")?, [""; 0]);

    interrupt(migrate("one")?, only_one_serves)?;
    movable.lead_there();
    ensure_has_arrived(there)?;
    assert_eq!(here.names("hostedcluster/one nodepool/workers")?, [""; 0]);
    assert_eq!(there.get(CLUSTER)?.text("/metadata/annotations/hangar.dev~1restore-from"), "");
    assert_eq!(workers(&movable)?, original);
    let protection = "/metadata/annotations/hangar.dev~1deletion-protection";
    assert_eq!(there.get(CLUSTER)?.text(protection), "true");
    there.run(&format!("annotate {CLUSTER} hangar.dev/deletion-protection-"))?;
    clear(&here, &movable)
}

/// Kills hcp after each change that it has not made before, and starts it again until it succeeds.
fn interrupt(mut hcp: Command, check: impl Fn() -> Result<()>) -> Result<()> {
    let mut made = BTreeSet::new();
    loop {
        let mut child = hcp.stderr(Stdio::piped()).spawn()?;
        let mut told = Vec::new();
        let progress = BufReader::new(child.stderr.take().context("hcp has no output")?);
        let mut lines = progress.lines().map_while(Result::ok);
        let has_news = lines.any(|line| {
            told.push(line.clone());
            // Each attempt that has stopped nothing has a rehearsal of its own.
            [" created", " patched", " deleted"].iter().any(|change| line.ends_with(change))
                && !line.contains("rehearsal")
                && made.insert((told.iter().filter(|&earlier| *earlier == line).count(), line))
        });
        if has_news {
            child.kill()?;
        }
        let status = child.wait()?;
        check()?;
        if status.success() {
            ensure!(made.len() > 2, "hcp was killed only after {made:?}");
            return Ok(());
        }
        ensure!(has_news, "hcp failed: {told:#?}");
    }
}
