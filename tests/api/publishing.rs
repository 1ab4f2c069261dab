//! Publishing, with the real router in front of servers on loopback.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    process::Command,
    thread,
};

use anyhow::{Result, ensure};
use hangar_lab::{
    Kubectl, free_ports,
    process::{Run, wait_until},
    product::NAMESPACE,
};
use hangar_router::passthrough::Envelope;
use hangar_tests::{
    Cluster, Object,
    manifests::{hosted_cluster, merged, object, services},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{
    CLUSTER, Hosted, Management, Role, WAIT_TIMEOUT, hangar, mentions, refused, render_chart,
};

const ROUTER: &str = "service/hangar-router";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        openshift_gets_passthrough_routes,
        an_installation_decides_defaults_and_limits,
        a_hostname_belongs_to_the_first_until_it_lets_go,
        the_router_follows_claims_and_keeps_its_connections,
        an_ipv6_address_is_right_in_urls_and_certificates,
        the_chart_exposes_the_router_unless_openshift_does,
    ]
}

fn route(hostname: &str) -> Value {
    services(json!({ "type": "Route", "route": { "hostname": hostname } }), Value::Null)
}

fn claims(hosted: &Hosted) -> Result<Vec<Object>> {
    let selector = format!("--selector=hangar.dev/cluster-namespace={}", hosted.home.namespace);
    let claims = hosted.home.within(NAMESPACE).list(&format!("configmaps {selector}"))?;
    let read = |claim: &Object| Ok(Object(serde_json::from_str(claim.text("/data/claim.json"))?));
    claims.iter().map(read).collect()
}

/// With its namespace provided, since here none finishes terminating.
fn deletable(admin: &Cluster, home: &str) -> Result<Hosted> {
    let hosted = Hosted::named(admin, home, "one")?;
    hosted.provide_namespace()?;
    Ok(hosted)
}

fn start_controller(management: &Management, options: &str) -> Result<Role> {
    let options: Vec<_> = options.split_whitespace().map(String::from).collect();
    let controller = Role::start(management, "hostedcluster-controller", &options)?;
    controller.until_leads()?;
    management.until_served(&["hostedclusters"])?;
    Ok(controller)
}

fn a_hostname_belongs_to_the_first_until_it_lets_go() -> Result<()> {
    let admin = &hangar()?.management.admin;
    let rivals = [deletable(admin, "claim-a")?, deletable(admin, "claim-b")?];
    // One asks the router for the name and one asks external-dns, at the same moment.
    let balancer =
        json!({ "type": "LoadBalancer", "loadBalancer": { "hostname": "Contested.test" } });
    let specs = [route("contested.test"), services(balancer, Value::Null)];
    let manifest = |(hosted, spec): (&Hosted, Value)| {
        let metadata = json!({ "metadata": { "namespace": hosted.home.namespace } });
        merged(hosted_cluster("one", spec), metadata).to_string()
    };
    let both: String = rivals.iter().zip(specs).map(manifest).collect();
    Kubectl::new(&admin.kubeconfig)?.command().args(["create", "--filename=-"]).feed(&both)?;

    let is_decided = |cluster: &Object| {
        cluster.is("ReconciliationSucceeded") || cluster.says("ValidConfiguration", "False", "")
    };
    let [a, b] = &rivals;
    let a_won = a.home.until(CLUSTER, "a decision", is_decided)?.is("ReconciliationSucceeded");
    let (winner, loser) = if a_won { (a, b) } else { (b, a) };
    winner.until_applied()?;
    let refusal = loser.until_says("ValidConfiguration", "False", "contested.test belongs to")?;
    ensure!(!refusal.at("/status").to_string().contains(&winner.home.namespace));
    ensure!(loser.plane.names("services")?.is_empty());

    winner.home.delete(CLUSTER)?;
    loser.until_applied()?;
    ensure!(claims(winner)?.is_empty() && winner.plane.names("networkpolicies")?.is_empty());
    ensure!(claims(loser)?.iter().any(|claim| claim.text("/hostname") == "contested.test"));
    Ok(())
}

fn the_router_follows_claims_and_keeps_its_connections() -> Result<()> {
    let (hangar, hosted) = (hangar()?, Hosted::new("followed")?);

    // A cluster's claim leads to its Service, which nothing serves here. So it is paused, and its
    // claim is turned to a server of this test's.
    hosted.apply(route("followed.test"))?;
    let admin = &hangar.management.admin;
    let service = hosted.plane.until("service/kube-apiserver", "the Service", |_| true)?;
    let backend = format!("{}:6443", service.text("/spec/clusterIP"));
    let stored = admin.until("configmaps", "a destination", |claim| {
        [r#""followed.test""#, &backend]
            .iter()
            .all(|part| claim.text("/data/claim.json").contains(part))
    })?;
    hosted.home.patch(CLUSTER, json!({ "spec": { "pausedUntil": "true" } }))?;
    hosted.until_says("ReconciliationActive", "False", "")?;
    let claim = format!("configmap/{}", stored.name());
    admin.delete(&claim)?;

    let [port] = free_ports()?;
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    // Started only now, so that it never knows the Service's address.
    let router = Role::start(&hangar.management, "router", &[format!("--listen={address}")])?;
    router.until_ready()?;
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let turned =
        stored.text("/data/claim.json").replace(&backend, &server.local_addr()?.to_string());
    let metadata = json!({ "labels": { "hangar.dev/hostname-claim": "true" } });
    let body = json!({ "metadata": metadata, "data": { "claim.json": turned } });
    admin.apply([object("v1", "ConfigMap", stored.name(), body)])?;
    thread::spawn(move || {
        for stream in server.incoming().flatten() {
            thread::spawn(move || std::io::copy(&mut &stream, &mut &stream));
        }
    });

    let hello: Envelope = "followed.test".parse()?;
    let echoes = |stream: &mut TcpStream, bytes: &[u8]| {
        let mut echo = vec![0; bytes.len()];
        stream.write_all(bytes).and_then(|()| stream.read_exact(&mut echo)).is_ok() && echo == bytes
    };
    let mut open = TcpStream::connect(address)?;
    wait_until("the route", WAIT_TIMEOUT, || {
        open = TcpStream::connect(address)?;
        Ok(echoes(&mut open, hello.as_bytes()))
    })?;
    admin.delete(&claim)?;
    wait_until("the route to go", WAIT_TIMEOUT, || {
        Ok(!echoes(&mut TcpStream::connect(address)?, hello.as_bytes()))
    })?;
    ensure!(echoes(&mut open, b"still open"));
    ensure!(router.metric(r#"hangar_router_refusals_total{reason="UnknownName"}"#) > Some(0));
    ensure!(router.metric("hangar_router_connections") > Some(0));
    Ok(())
}

fn an_ipv6_address_is_right_in_urls_and_certificates() -> Result<()> {
    let hosted = Hosted::new("ipv6")?;
    let nodes =
        json!({ "type": "NodePort", "nodePort": { "address": "2001:db8::7", "port": 30066 } });
    hosted.apply(services(nodes, json!({ "type": "Route" })))?;
    hosted.until_published()?;
    // The router has no load balancer here, so the tunnel takes the router's node port.
    let port = hosted.home.within(NAMESPACE).get(ROUTER)?.at("/spec/ports/0/nodePort").clone();
    hosted.until_says("InfrastructureReady", "True", &format!("tunnel at [2001:db8::7]:{port}"))?;

    let kubeconfig = hosted.home.secret("one-admin-kubeconfig", "kubeconfig")?;
    mentions(&kubeconfig, &["https://[2001:db8::7]:30066"])?;
    let certificate = hosted.plane.secret("kube-apiserver", "serving.crt")?;
    let names = Command::new("openssl")
        .args(["x509", "-noout", "-ext", "subjectAltName"])
        .feed(&certificate)?;
    mentions(&names, &["IP Address:2001:DB8:0:0:0:0:0:7"])
}

fn an_installation_decides_defaults_and_limits() -> Result<()> {
    let management = Management::with_chart()?;
    let admin = &management.admin;
    admin.apply([object("v1", "Node", "only", json!({}))])?;
    let status = json!({
        "conditions": [{ "type": "Ready", "status": "True" }],
        "addresses": [{ "type": "InternalIP", "address": "192.0.2.7" }],
    });
    admin.patch("node/only --subresource=status", json!({ "status": status }))?;
    let api = json!({
        "addressType": "IPv4",
        "endpoints": [{ "addresses": ["192.0.2.5"] }],
        "ports": [{ "port": 6443 }],
    });
    admin.within("default").apply([object(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        "kubernetes",
        api,
    )])?;

    let mut controller = start_controller(&management, "--denied-cidr=10.9.0.0/16")?;
    let early = Hosted::named(admin, "early", "one")?;
    early.apply(json!({}))?;
    early.until_says("Available", "False", "the Service kube-apiserver to get an address")?;
    admin.patch(ROUTER, json!({ "spec": { "type": "NodePort" } }))?;
    let endpoint = early.until_published()?.at("/status/controlPlaneEndpoint").clone();
    assert_eq!(endpoint.get("host"), Some(&json!("192.0.2.7")));
    let way_out = early.plane.get("networkpolicy/virtual-machines-out")?;
    let closed = way_out.at("/spec/egress/0/to/0/ipBlock/except").to_string();
    mentions(&closed, &["192.0.2.5/32", "10.9.0.0/16", "169.254.0.0/16"])?;

    controller.terminate()?;
    let options =
        "--route-domain=hosted.test --allowed-hostname=*.{namespace}.test --no-network-policies";
    let _controller = start_controller(&management, options)?;
    let late = Hosted::named(admin, "late", "one")?;
    late.apply(json!({}))?;
    let host = late.until_published()?.text("/status/controlPlaneEndpoint/host").to_owned();
    assert_eq!(host, "late-one.hosted.test");
    early.reconcile()?;
    early.until_applied()?;
    assert_eq!(early.home.get(CLUSTER)?.at("/status/controlPlaneEndpoint"), &endpoint);
    ensure!(early.plane.names("networkpolicies")?.is_empty());

    let name = |name| late.apply(json!({ "kubeAPIServerDNSName": name }));
    let holds =
        |name| Ok::<_, anyhow::Error>(claims(&late)?.iter().any(|c| c.text("/hostname") == name));
    name("api.early.test")?;
    late.until_says("ValidConfiguration", "False", "allowedHostnames: use *.late.test")?;
    name("api.late.test")?;
    late.until_applied()?;
    ensure!(holds("api.late.test")? && !holds("api.early.test")?);
    name("")?;
    late.until_applied()?;
    // Claims are pruned from a cache, which may show this one only to a later reconcile.
    wait_until("the claim to go", WAIT_TIMEOUT, || Ok(!holds("api.late.test")?))
}

/// OpenShift is stood in for by a CRD that takes anything, and by this test's answers.
fn openshift_gets_passthrough_routes() -> Result<()> {
    let management = Management::with_chart()?;
    let admin = &management.admin;
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } });
    let spec = json!({
        "group": "route.openshift.io",
        "scope": "Namespaced",
        "names": { "kind": "Route", "plural": "routes" },
        "versions": [version],
    });
    let name = "routes.route.openshift.io";
    admin.apply([object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        name,
        json!({ "spec": spec }),
    )])?;
    management.until_served(&["routes"])?;
    let _controller = start_controller(&management, "")?;

    let hosted = deletable(admin, "openshift")?;
    hosted.apply(json!({}))?;
    hosted.until_says("Available", "False", "to admit the Route kube-apiserver")?;
    let [api, tunnel] =
        ["route/kube-apiserver", "route/tunnel"].map(|route| hosted.plane.get(route));
    let (api, tunnel, pods) = (api?, tunnel?, admin.get("route/openshift-one")?);
    for (route, home, service) in [
        (&api, &hosted.plane, "kube-apiserver"),
        (&tunnel, &hosted.plane, "tunnel"),
        (&pods, admin, "hangar-router"),
    ] {
        assert_eq!(
            (route.text("/spec/tls/termination"), route.text("/spec/to/name")),
            ("passthrough", service)
        );
        let port = home.get(&format!("service/{service}"))?.text("/spec/ports/0/name").to_owned();
        assert_eq!(route.text("/spec/port/targetPort"), port);
    }
    ensure!(
        api.at("/spec/host").is_null() && tunnel.text("/spec/host").ends_with(".hangar.internal")
    );
    let [claim] = &*claims(&hosted)? else {
        anyhow::bail!("only pods' connections need Hangar's router")
    };
    assert_eq!(claim.text("/hostname"), pods.text("/spec/host"));

    let answer = |route, host: &str, condition| {
        let ingress = json!({
            "host": host,
            "routerCanonicalHostname": "router-default.apps.test",
            "conditions": [merged(json!({ "type": "Admitted", "status": "True" }), condition)],
        });
        hosted.plane.patch(route, json!({ "status": { "ingress": [ingress] } }))
    };
    answer(
        "route/kube-apiserver",
        "api.apps.test",
        json!({ "status": "False", "reason": "HostAlreadyClaimed" }),
    )?;
    hosted.until_says(
        "Available",
        "False",
        "rejects the Route kube-apiserver as HostAlreadyClaimed",
    )?;
    answer("route/kube-apiserver", "api.apps.test", json!({}))?;
    answer("route/tunnel", tunnel.text("/spec/host"), json!({}))?;
    let both = "the API is at api.apps.test:443, and the tunnel at router-default.apps.test:443";
    hosted.until_says("InfrastructureReady", "True", both)?;

    let kubevirt = json!({ "baseDomainPassthrough": true });
    hosted.apply(
        json!({ "platform": { "kubevirt": kubevirt }, "dns": { "baseDomain": "wild.test" } }),
    )?;
    hosted.until_says("NamesPublished", "False", "to admit the Route apps")?;
    let apps = hosted.plane.get("route/apps")?;
    let wildcard = ["/spec/host", "/spec/wildcardPolicy", "/spec/to/name"].map(|at| apps.text(at));
    assert_eq!(wildcard, ["https.apps.one.wild.test", "Subdomain", "ingress"]);

    hosted.home.delete(CLUSTER)?;
    assert_eq!(admin.names("routes --all-namespaces")?, [""; 0]);
    Ok(())
}

fn the_chart_exposes_the_router_unless_openshift_does() -> Result<()> {
    let router = |options| render_chart(&format!("--show-only=templates/router.yaml {options}"));
    mentions(&router("")?, &["type: LoadBalancer"])?;
    mentions(&router("--api-versions=route.openshift.io/v1")?, &["type: ClusterIP"])?;
    let values = "--set=publishing.domain=a.test,publishing.nodeAddress=n.test \
                  --set=networkPolicies.enabled=false,networkPolicies.deniedCIDRs[0]=10.0.0.0/8 \
                  --set=publishing.allowedHostnames[0]=*.{namespace}.test";
    let flags = [
        "--route-domain=a.test",
        "--node-address=n.test",
        "--no-network-policies",
        "--denied-cidr=10.0.0.0/8",
        "--allowed-hostname=*.{namespace}.test",
    ];
    mentions(&render_chart(values)?, &flags)?;
    refused(render_chart("--set=publishing.allowedHostnames[0]=a.*.test"), &["allowedHostnames"])
}
