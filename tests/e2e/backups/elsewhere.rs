//! A cluster that changes its management cluster, and keeps its worker and its kubeconfig.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use hangar_lab::{process::Run, registry::PROBE_IMAGE};
use hangar_tests::{Cluster, Writer, elsewhere::Movable};
use serde_json::json;

use super::{
    CLUSTER, SECRETS, back_up, begin_roll, ensure_refused, finish_roll, replicated, restore, start,
    until_a_new_pod_runs,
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

/// The last owner's deletion is the one that takes the VM.
fn clear(here: &Cluster, movable: &Movable) -> Result<()> {
    movable.there.delete(CLUSTER)?;
    assert_eq!(movable.vms.names("virtualmachines")?, [""; 0]);
    here.delete("hostedclusters --all")
}

pub(crate) fn restore_on_another_management_cluster() -> Result<()> {
    let (s3, here) = start("moved")?;
    let movable = Movable::start(&here, [30061, 30062], json!({}))?;
    movable.there.apply(s3.secrets())?;
    let (writer, guest) = (Writer::start(&movable.guest)?, &movable.guest);
    guest.run(&format!("create deployment web --image={PROBE_IMAGE} -- sleep 9999"))?;
    guest.until_is("deployment/web", "Available")?;

    // Neither of these edits is in force, and with either the restored cluster would only wait.
    here.patch(CLUSTER, json!({ "spec": { "pullSecret": { "name": "absent" } } }))?;
    here.patch("nodepool/workers", json!({ "spec": { "config": [{ "name": "absent" }] } }))?;
    here.until_says(CLUSTER, "ReconciliationSucceeded", "False", "absent")?;

    let before = writer.acknowledged();
    let backup = back_up(&here, "backups")?;
    here.patch("nodepool/workers", json!({ "spec": { "config": null } }))?;
    let saved_machine = begin_roll(&here)?;
    finish_roll(&here, &saved_machine)?;
    let todays_node = guest.names("nodes")?.concat();
    let todays_machine = todays_node.replace("node/", "machine/");

    let (there, plane) = (&movable.there, movable.there.control_plane("one"));
    restore(there, backup.text("/status/url"))?;
    assert_eq!(there.get("nodepool/workers")?.items("/spec/config").len(), 0);
    // Until the address moves no worker can report, and the restore holds every machine.
    plane.until(&todays_machine, "today's worker to be adopted", |_| true)?;
    plane.until_gone(&saved_machine)?;
    there.until_says(CLUSTER, "MachinesHeld", "True", "the workers are back")?;

    movable.lead_there();
    let moved = Instant::now();
    writer.until_writing()?;
    writer.forget_all_but(before);
    guest.until("pods --selector=app=web", "the application to run on today's worker", |pod| {
        pod.is("Ready") && format!("node/{}", pod.text("/spec/nodeName")) == todays_node
    })?;
    eprintln!("moved: the application ran {:.0?} after the address moved", moved.elapsed());
    there.until_says(CLUSTER, "MachinesHeld", "False", "no machine is held")?;
    assert_eq!(there.names("events --field-selector=reason=RestoreIncomplete")?, [""; 0]);

    // Nothing says what the adopted worker was made from, so its pool replaces it.
    plane.until_gone(&todays_machine)?;
    ensure_serves(there, &movable, &writer)?;
    let settled = workers(&movable)?;
    assert_eq!(settled.each_ref().map(Vec::len), [1, 1]);

    here.until_says(CLUSTER, "Available", "False", "restored elsewhere")?;
    here.delete(CLUSTER)?;
    assert_eq!(here.names("nodepool/workers")?, [""; 0]);
    assert_eq!(workers(&movable)?, settled);
    writer.ensure_nothing_lost()?;
    clear(&here, &movable)
}

pub(crate) fn interrupted_migration_loses_nothing() -> Result<()> {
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
