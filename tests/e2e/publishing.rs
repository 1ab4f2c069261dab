//! Every way of publishing a cluster, with workers that depend on it.

use std::{net::Ipv4Addr, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    Machine, NODES, check_network,
    network::{PROXY_IDLE_SECONDS, hostname},
    process::{Run, wait_until},
    product::NAMESPACE,
    registry::PROBE_IMAGE,
};
use hangar_tests::{
    Cluster,
    lab::fresh_namespace,
    manifests::{hosted_cluster, merged, namespace, node_pool, object, services},
};
use serde_json::{Value, json};

const CLUSTER: &str = "hostedcluster/one";
const ROUTER: &str = "service/hangar-router";
const WORKERS: &str = "10.201.0.0/24";
/// Where these tests connect from.
const TESTS: &str = "10.200.0.1/32";
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) fn through_the_router() -> Result<()> {
    let clusters = fresh_namespace("routed")?;
    let hangar = clusters.within(NAMESPACE);
    let router = address_of(&hangar, ROUTER)?;
    let route = json!({ "type": "Route", "route": { "hostname": hostname("api", router) } });
    let spec = merged(
        services(route, json!({ "type": "Route" })),
        json!({ "kubeAPIServerDNSName": hostname("public", router) }),
    );
    let guest = start(&clusters, spec, 2)?;

    let own = clusters.control_plane("one").list("services")?;
    ensure!(own.iter().all(|service| service.text("/spec/type") == "ClusterIP"));
    // Its pod calls `kubernetes.default`, and its output comes through the tunnel.
    check_network(&guest.kubeconfig)?;
    let custom = clusters.secret("one-custom-admin-kubeconfig", "kubeconfig")?;
    clusters.with_kubeconfig("custom", &custom)?.run("get --raw=/readyz")?;

    let policy =
        |policy| hangar.patch(ROUTER, json!({ "spec": { "externalTrafficPolicy": policy } }));
    policy("Local")?;
    admits_only_allowed_clients(&clusters, &guest).and(policy("Cluster"))?;
    finish(&clusters)?;
    ensure!(hangar.names("configmaps --selector=hangar.dev/cluster-namespace=routed")?.is_empty());
    Ok(())
}

pub(crate) fn through_a_named_load_balancer() -> Result<()> {
    // Less than the usual minute, and more than the half minute between client-go's pings.
    const IDLE_SECONDS: u32 = 40;
    let clusters = fresh_namespace("proxied")?;
    let annotations = json!({
        "hangar.dev/control-plane-of": "proxied/one",
        PROXY_IDLE_SECONDS: IDLE_SECONDS.to_string(),
    });
    let metadata = json!({ "metadata": { "annotations": annotations } });
    clusters.apply([merged(namespace("proxied-one"), metadata)])?;
    let guest = start(&clusters, json!({}), 1)?;
    let host = clusters.get(CLUSTER)?.text("/status/controlPlaneEndpoint/host").to_owned();
    ensure!(host.ends_with(".lab.test"), "{host}");

    // The pod's own watch and the stream of its log are both silent for longer than the limit.
    let script = format!(
        "kubectl get --raw '/api/v1/namespaces/default/secrets?watch=1&timeoutSeconds={}' \
         && echo outlasted",
        IDLE_SECONDS + 10
    );
    let container =
        json!({ "name": "quiet", "image": PROBE_IMAGE, "command": ["sh", "-c", script] });
    let pod = json!({ "spec": { "restartPolicy": "Never", "containers": [container] } });
    guest.run("create rolebinding quiet --clusterrole=edit --serviceaccount=default:default")?;
    guest.apply([object("v1", "Pod", "quiet", pod)])?;
    guest.until_is("pod/quiet", "Ready")?;
    assert_eq!(guest.run("logs quiet --follow")?.trim(), "outlasted");

    clusters.delete(CLUSTER)?;
    clusters.delete("namespace/proxied-one")
}

pub(crate) fn through_two_load_balancers() -> Result<()> {
    let clusters = fresh_namespace("balanced")?;
    let balancer = json!({ "type": "LoadBalancer" });
    let guest = start(&clusters, services(balancer.clone(), balancer), 1)?;
    let tunnel = address_of(&clusters.control_plane("one"), "service/tunnel")?;
    clusters.until_says(CLUSTER, "InfrastructureReady", "True", &format!("tunnel at {tunnel}:"))?;
    admits_only_allowed_clients(&clusters, &guest)?;
    finish(&clusters)
}

pub(crate) fn through_dual_stack_node_ports() -> Result<()> {
    let clusters = fresh_namespace("dual-stack")?;
    let on = |node, port| -> Result<Value> {
        let node_port = json!({ "address": Machine::find(node)?.address(), "port": port });
        Ok(json!({ "type": "NodePort", "nodePort": node_port }))
    };
    let networking = json!({
        "networkType": "Other",
        "clusterNetwork": [{ "cidr": "10.132.0.0/14" }, { "cidr": "fd01::/48" }],
        "serviceNetwork": [{ "cidr": "172.31.0.0/16" }, { "cidr": "fd02::/112" }],
    });
    let spec = services(on(NODES[0], 0)?, on(NODES[1], 30091)?);
    let guest = start(&clusters, merged(spec, json!({ "networking": networking })), 1)?;
    clusters.until_says(CLUSTER, "InfrastructureReady", "True", ":30091")?;

    let node = guest.until("nodes", "ranges", |node| node.at("/spec/podCIDRs").is_array())?;
    assert_eq!(node.at("/spec/podCIDRs"), &json!(["10.132.0.0/23", "fd01::/64"]));
    let spec = json!({ "ipFamilyPolicy": "RequireDualStack", "ports": [{ "port": 80 }] });
    guest.apply([object("v1", "Service", "both", json!({ "spec": spec }))])?;
    let address = guest.get("service/both")?.text("/spec/clusterIPs/1").to_owned();
    ensure!(address.starts_with("fd02::"), "{address}");
    let worker = Machine::find(node.name())?;
    wait_until("kube-proxy's IPv6 rules", WAIT_TIMEOUT, || {
        Ok(worker.command("ip6tables-save")?.read()?.contains(&address))
    })?;
    finish(&clusters)
}

/// Waits until the API server reaches every worker's kubelet, which takes the tunnel.
fn start(clusters: &Cluster, spec: Value, workers: usize) -> Result<Cluster> {
    let has_pod_network = spec.pointer("/networking/networkType").is_none();
    let pool = node_pool("one", "one", json!({ "replicas": workers }));
    clusters.apply([hosted_cluster("one", spec), pool])?;
    let guest = clusters.guest("one")?;
    if has_pod_network {
        clusters.until_pool_has("one", workers)?;
    } else {
        guest.until("nodes", "a worker", |_| true)?;
    }
    for node in guest.list("nodes")? {
        let health = format!("get --raw=/api/v1/nodes/{}/proxy/healthz", node.name());
        wait_until("a kubelet's answer", WAIT_TIMEOUT, || Ok(guest.run(&health).is_ok()))?;
    }
    Ok(guest)
}

fn finish(clusters: &Cluster) -> Result<()> {
    clusters.delete(CLUSTER)
}

pub(crate) fn address_of(cluster: &Cluster, service: &str) -> Result<Ipv4Addr> {
    const ADDRESS: &str = "/status/loadBalancer/ingress/0/ip";
    let service = cluster.until(service, "an address", |seen| seen.at(ADDRESS).is_string())?;
    Ok(service.text(ADDRESS).parse()?)
}

/// Tries the API from here, from a worker, and through that worker's agent as its pods do.
fn admits_only_allowed_clients(clusters: &Cluster, guest: &Cluster) -> Result<()> {
    let worker = Machine::find(guest.list("nodes")?.first().context("no worker")?.name())?;
    let cluster = clusters.get(CLUSTER)?;
    let endpoint = |part| format!("/status/controlPlaneEndpoint/{part}");
    let api = format!("{}:{}", cluster.text(&endpoint("host")), cluster.at(&endpoint("port")));
    let reaches = |mut timeout: Command, api: &str| {
        timeout.args(["3", "openssl", "s_client", "-connect", api]).feed("").is_ok()
    };
    for (allowed, expected) in [(WORKERS, [false, true, true]), (TESTS, [true, false, false])] {
        let networking = json!({ "apiServer": { "allowedCIDRBlocks": [allowed] } });
        clusters.patch(CLUSTER, json!({ "spec": { "networking": networking } }))?;
        wait_until(&format!("only {allowed} to be admitted"), WAIT_TIMEOUT, || {
            let reached = [
                reaches(Command::new("timeout"), &api),
                reaches(worker.command("timeout")?, &api),
                reaches(worker.command("timeout")?, "172.20.0.1:6443"),
            ];
            Ok(reached == expected)
        })?;
    }
    Ok(())
}
