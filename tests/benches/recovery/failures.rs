//! A highly available cluster, while parts of its management cluster are lost.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use hangar_lab::{NODES, Outage, process::wait_until};
use hangar_tests::{
    Cluster, Writer,
    failures::{LOST, PowerCut, until_hangar_is_back, until_settled, vacate},
    lab::fresh_namespace,
    manifests::hosted_cluster,
};
use serde_json::json;

use crate::gaps::{Gaps, WAIT_TIMEOUT};

const LEASE: &str = "lease/kube-controller-manager";
const OUTAGE: Duration = Duration::from_secs(20);
/// Each has a chance of one in three to be served by the node that is lost.
const WATCHES: usize = 8;

pub(crate) fn measure() -> Result<()> {
    let clusters = fresh_namespace("bench-failures")?;
    vacate(&clusters, LOST)?;
    let spec = json!({ "controllerAvailabilityPolicy": "HighlyAvailable" });
    clusters.apply([hosted_cluster("one", spec)])?;
    let guest = clusters.guest("one")?;
    until_settled(&clusters)?;
    lose_a_zone(&clusters, &guest)?;
    until_settled(&clusters)?;

    let (service, outage) = (Gaps::in_service(&guest)?, Outage::begin()?);
    thread::sleep(OUTAGE);
    println!("the management control plane: longest gap {:.1?}", service.longest()?);

    let (service, cut) = (Gaps::in_service(&guest)?, PowerCut::of(&NODES)?);
    drop((outage, cut));
    println!("all of the management cluster, started again at once: {:.1?}", service.longest()?);
    until_hangar_is_back(&clusters)?;
    clusters.delete("hostedcluster/one")
}

fn lose_a_zone(clusters: &Cluster, guest: &Cluster) -> Result<()> {
    let system = guest.within("kube-system");
    move_leader_to_lost_node(&clusters.control_plane("one"), &system)?;
    let _writer = Writer::start(guest)?;
    let watch = |_| Gaps::in_watch(&guest.within("numbers"), "configmaps");
    let watches = (0..WATCHES).map(watch).collect::<Result<Vec<_>>>()?;
    let holder = system.get(LEASE)?.at("/spec/holderIdentity").clone();
    let service = Gaps::in_service(guest)?;

    let (_cut, since) = (PowerCut::of(&[LOST])?, Instant::now());
    wait_until("a new leader", WAIT_TIMEOUT, || {
        let lease = system.get(&format!("{LEASE} --request-timeout=2s"));
        Ok(lease.is_ok_and(|lease| *lease.at("/spec/holderIdentity") != holder))
    })?;
    let leaderless = since.elapsed();
    clusters.until_says("hostedcluster/one", "EtcdAvailable", "True", "2 of 3 members")?;
    println!("a worker and its zone: longest gap {:.1?} (target 10 s)", service.longest()?);
    let watches = watches.into_iter().map(Gaps::longest).collect::<Result<Vec<_>>>()?;
    println!("  the longest silence of each watch: {watches:.1?}");
    println!("  until the controller manager had a new leader: {leaderless:.1?}");
    Ok(())
}

fn move_leader_to_lost_node(plane: &Cluster, system: &Cluster) -> Result<()> {
    system.until(LEASE, "a first leader", |_| true)?;
    wait_until("a leader on the node that will be lost", WAIT_TIMEOUT, || {
        let lease = system.get(LEASE)?;
        let (holder, _) =
            lease.text("/spec/holderIdentity").split_once('_').context("no holder")?;
        let Ok(pod) = plane.get(&format!("pod/{holder}")) else { return Ok(false) };
        if pod.text("/spec/nodeName") != LOST {
            plane.delete(&format!("pod/{holder}"))?;
        }
        Ok(pod.text("/spec/nodeName") == LOST)
    })?;
    plane.run("rollout status deployment/kube-controller-manager").map(drop)
}
