//! VIPs that the workers hold, and one that the site's own load balancer serves, on Nutanix.

use std::{fs, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    Machine,
    clouds::{self, Cloud, Inventory},
    process::{Run, wait_until},
    registry::HAPROXY_IMAGE,
    tools,
};
use hangar_stand_ins::hypervisor;
use hangar_tests::{
    Cluster, Object, checkout,
    lab::fresh_namespace,
    manifests::{merged, services},
};
use serde_json::{Value, json};

use super::{
    Background, CLEAN_UP, CLUSTER, WAIT_TIMEOUT, curl, curl_by_name, name_in, nodes,
    resolve_inside, run_ingress, until_answers, with_domain,
};

/// Between the addresses that the lab gives its machines and those that its clouds do.
const INGRESS_VIPS: [&str; 2] = ["10.201.0.126", "10.201.0.127"];
const API_VIP: &str = "10.202.0.250";
/// One of the lab's own, where a test can listen.
const SITES_VIP: &str = "10.203.0.250";

pub(crate) fn vip_moves_to_a_healthy_worker() -> Result<()> {
    let [vip, others_vip] = INGRESS_VIPS;
    let (clusters, others) = (fresh_namespace("vip")?, fresh_namespace("other-vip")?);
    create(&clusters, json!({ "apiVIP": API_VIP, "ingressVIP": vip }), json!({}), 2)?;
    create(&others, json!({ "ingressVIP": others_vip }), json!({}), 1)?;
    let (guest, other_guest) = (clusters.guest("one")?, others.guest("one")?);
    assert_eq!(clusters.get(CLUSTER)?.text("/status/controlPlaneEndpoint/host"), API_VIP);
    for (clusters, guest, size) in [(&clusters, &guest, 2), (&others, &other_guest, 1)] {
        run_ingress(guest, HAPROXY_IMAGE)?;
        clusters.until_pool_has("one", size)?;
    }
    let (shop, neighbour) = (name_in(&clusters, "shop.apps"), nodes(&other_guest)?.concat());
    let mut request = curl_by_name(&clusters, &guest, &shop, &format!("{vip}:443"), "/")?;
    let mut others_request = curl(&format!("http://{others_vip}"));
    until_answers(&mut others_request, |answer| answer == neighbour)?;
    until_all_stand(&guest)?;
    let first = until_answers(&mut request, |node| holders(vip).is_ok_and(|all| all == [node]))?;
    let names = [(&*name_in(&clusters, "api"), API_VIP), (&shop, vip)];
    resolve_inside(&guest, &worker(&first)?, names)?;
    // Had they heard each other, one of the two clusters would have yielded by now.
    assert_eq!(holders(others_vip)?, [&*neighbour]);
    // The kubelet takes the first of these for its node's address, and the VIP is the lower one.
    let own = worker(&first)?.command("getent")?.args(["ahostsv4", &first]).read()?;
    ensure!(!own.contains(vip), "{first} takes the VIP for its own: {own}");

    // The worker lives on, and its ingress controller does not.
    let pods = format!("pods --selector=app=ingress --field-selector=spec.nodeName={first}");
    guest.run(&format!("taint node {first} lab.test/no-ingress:NoSchedule"))?;
    guest.within("kube-system").delete(&pods)?;
    let second = until_answers(&mut request, |node| node != first)?;
    wait_until("one holder", WAIT_TIMEOUT, || Ok(holders(vip)? == [&*second]))?;
    guest.run(&format!("taint node {first} lab.test/no-ingress-"))?;
    until_all_stand(&guest)?;

    let holder = until_answers(&mut request, |node| holders(vip).is_ok_and(|all| all == [node]))?;
    worker(&holder)?.power_off()?;
    let died = Instant::now();
    until_answers(&mut request, |node| node != holder)?;
    eprintln!("the ingress VIP answered {:.1?} after its worker's power was cut", died.elapsed());
    assert_eq!(
        (others_request.read()?, holders(others_vip)?),
        (neighbour.clone(), vec![neighbour])
    );

    others
        .patch(CLUSTER, json!({ "spec": { "platform": { "nutanix": { "ingressVIP": null } } } }))?;
    wait_until("the VIP to be given up", WAIT_TIMEOUT, || Ok(holders(others_vip)?.is_empty()))?;
    finish(&[clusters, others])
}

pub(crate) fn user_managed_load_balancer() -> Result<()> {
    let clusters = fresh_namespace("user-managed")?;
    let (api_name, shop) = (name_in(&clusters, "api"), name_in(&clusters, "shop.apps"));
    let vips = json!({ "apiVIP": SITES_VIP, "ingressVIP": SITES_VIP, "loadBalancer": { "type": "UserManaged" } });
    // So the worker must resolve this name before it can join.
    let named = json!({ "type": "LoadBalancer", "loadBalancer": { "hostname": api_name } });
    create(&clusters, vips, services(named, Value::Null), 1)?;
    clusters.until(CLUSTER, "backends for all four", |cluster| {
        let frontends = cluster.items("/status/loadBalancer/frontends");
        frontends.len() == 4
            && frontends.iter().all(|frontend| !frontend.items("/backends").is_empty())
    })?;
    let _haproxy = start_haproxy(&clusters)?;
    ensure!(
        clusters
            .control_plane("one")
            .names("services --field-selector=spec.type=LoadBalancer")?
            .is_empty()
    );

    let guest = clusters.guest("one")?;
    guest.run(&format!(
        "config set-cluster one --server=https://{SITES_VIP}:6443 --tls-server-name={api_name}"
    ))?;
    clusters.until_pool_has("one", 1)?;
    run_ingress(&guest, HAPROXY_IMAGE)?;
    let node = nodes(&guest)?.concat();
    until_answers(&mut curl(&format!("http://{SITES_VIP}")), |answer| answer == node)?;
    let mut secure = curl_by_name(&clusters, &guest, &shop, &format!("{SITES_VIP}:443"), "/")?;
    until_answers(&mut secure, |answer| answer == node)?;
    resolve_inside(&guest, &worker(&node)?, [(&api_name, SITES_VIP), (&shop, SITES_VIP)])?;
    ensure!(holders(SITES_VIP)?.is_empty());

    clusters.patch(CLUSTER, json!({ "spec": { "pausedUntil": "true" } }))?;
    clusters.until_says(CLUSTER, "ReconciliationActive", "False", "")?;
    clusters.control_plane("one").delete("deployment/kube-apiserver --cascade=foreground")?;
    clusters.run(&format!("annotate {CLUSTER} {CLEAN_UP} hangar.dev/cleanup-timeout=5s"))?;
    finish(std::slice::from_ref(&clusters))?;
    let names_it = |event: &Object| {
        event.text("/reason") == "CleanUpAbandoned"
            && event
                .text("/message")
                .contains("gave up after 5s on a cluster that cannot be reached")
    };
    clusters.until("events", "the warning", names_it).map(drop)
}

/// Applies the Nutanix example as the cluster and the pool `one`.
fn create(clusters: &Cluster, vips: Value, spec: Value, workers: usize) -> Result<()> {
    let example = clouds::start(Cloud::Nutanix)?.on(&checkout("deploy/examples/nutanix.yaml"))?;
    let spec = with_domain(clusters, merged(json!({ "platform": { "nutanix": vips } }), spec));
    let named = |spec| json!({ "metadata": { "name": "one" }, "spec": spec });
    let adapt = |object: Object| {
        let changes = match object.text("/kind") {
            "Namespace" => return None,
            "HostedCluster" => named(spec.clone()),
            "NodePool" => named(json!({ "clusterName": "one", "replicas": workers })),
            _ => json!({}),
        };
        Some(merged(merged(object.0, changes), json!({ "metadata": { "namespace": null } })))
    };
    clusters.apply(example.into_iter().map(Object).filter_map(adapt))
}

fn finish(all: &[Cluster]) -> Result<()> {
    for clusters in all {
        clusters.run(&format!("delete {CLUSTER} nodepool/one --wait=false"))?;
    }
    for clusters in all {
        clusters.delete("hostedclusters,nodepools --all")?;
        clusters.ensure_nothing_left("one")?;
    }
    assert_eq!(clouds::inventory(Cloud::Nutanix)?, Inventory::default());
    wait_until("the machines to go", WAIT_TIMEOUT, || {
        Ok(hypervisor::machines(Cloud::Nutanix)?.is_empty())
    })
}

fn running_workers() -> Result<Vec<(String, Machine)>> {
    let running = hypervisor::machines(Cloud::Nutanix)?.into_values().filter(Machine::is_running);
    running
        .map(|machine| Ok((machine.command("hostname")?.read()?.trim().into(), machine)))
        .collect()
}

fn worker(node: &str) -> Result<Machine> {
    let found = running_workers()?.into_iter().find(|(name, _)| name == node);
    found.map(|(_, machine)| machine).with_context(|| format!("{node} is not running"))
}

/// The workers, of any cluster, that have the address.
fn holders(vip: &str) -> Result<Vec<String>> {
    let mut holders = Vec::new();
    for (name, machine) in running_workers()? {
        let held = machine.command("ip")?.args(["address", "show", "to", vip]).read()?;
        holders.extend((!held.is_empty()).then_some(name));
    }
    Ok(holders)
}

fn until_all_stand(guest: &Cluster) -> Result<()> {
    for node in nodes(guest)? {
        until_answers(worker(&node)?.command("pgrep")?.arg("keepalived"), |_| true)?;
    }
    Ok(())
}

/// With the configuration that the documentation's template makes of the cluster's status.
fn start_haproxy(clusters: &Cluster) -> Result<Background> {
    let page = fs::read_to_string(checkout("docs/workloads.md"))?;
    let block = page.split_once("```haproxy\n").and_then(|(_, rest)| rest.split_once("```"));
    let (template, config) = (clusters.scratch("haproxy.tmpl"), clusters.scratch("haproxy.cfg"));
    fs::write(&template, block.context("the page has no template for HAProxy")?.0)?;
    let output = format!("--output=go-template-file={}", template.display());
    fs::write(&config, clusters.run(&format!("get {CLUSTER} {output}"))?)?;

    let root = tools::haproxy()?;
    let mut haproxy = Command::new(root.join("usr/sbin/haproxy"));
    Background::start(
        haproxy.env("LD_LIBRARY_PATH", root.join("usr/lib/x86_64-linux-gnu")).arg("-f").arg(config),
    )
}
