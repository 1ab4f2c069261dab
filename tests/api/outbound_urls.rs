//! The URLs that a spec has its control plane call: where their names lead, and what they open.

use std::fs;

use anyhow::Result;
use hangar_tests::{
    Environment, Management, Role,
    manifests::{merged, object},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{Hosted, node_port};

const WAY_OUT: &str = "networkpolicy/kube-apiserver-out";

pub(crate) fn trials() -> Vec<Trial> {
    trials![a_url_opens_one_port_and_leads_to_nothing_reserved]
}

fn logging_in_at(host: &str) -> Value {
    let provider = json!({
        "name": "login",
        "issuer": { "issuerURL": format!("https://{host}"), "audiences": ["kubernetes"] },
        "claimMappings": { "username": { "claim": "sub" } },
    });
    let authentication = json!({ "type": "OIDC", "oidcProviders": [provider] });
    merged(node_port(), json!({ "configuration": { "authentication": authentication } }))
}

fn service(target_port: u16) -> Value {
    let ports = json!([{ "port": 443, "targetPort": target_port }]);
    object(
        "v1",
        "Service",
        "dex",
        json!({ "spec": { "selector": { "app": "dex" }, "ports": ports } }),
    )
}

/// No pod runs here, so nothing connects to these names. The controller looks only in its own file.
fn a_url_opens_one_port_and_leads_to_nothing_reserved() -> Result<()> {
    let (management, etc) = (Management::with_chart()?, tempfile::tempdir()?);
    fs::write(etc.path().join("nsswitch.conf"), "hosts: files\n")?;
    fs::write(etc.path().join("hosts"), "127.0.0.1 near.test\n192.0.2.7 far.test\n")?;
    // Until the management API's addresses are known, no policy leads anywhere.
    let api = json!({
        "addressType": "IPv4",
        "endpoints": [{ "addresses": ["192.0.2.5"] }],
        "ports": [{ "port": 6443 }],
    });
    let slice = object("discovery.k8s.io/v1", "EndpointSlice", "kubernetes", api);
    management.admin.within("default").apply([slice])?;
    let environment = Environment { etc: Some(etc.path()), ..Environment::default() };
    let controller = Role::start_in(&management, "hostedcluster-controller", &[], environment)?;
    controller.until_leads()?;
    management.until_served(&["hostedclusters"])?;

    let hosted = Hosted::named(&management.admin, "team", "one")?;
    hosted.sibling("two").publish(json!({}))?;
    for (host, words) in [
        ("near.test", "issuerURL: near.test resolves to a reserved address"),
        ("dex.hangar-system.svc", "the namespace hangar-system is Hangar's"),
        ("etcd.team-two.svc.cluster.local:2379", "the namespace team-two is"),
    ] {
        hosted.apply(logging_in_at(host))?;
        hosted.until_says("ValidConfiguration", "False", words)?;
    }
    assert_eq!(hosted.plane.names("statefulsets")?, [""; 0]);
    hosted.publish(logging_in_at("far.test"))?;
    hosted.plane.until(WAY_OUT, "a way out", |_| true)?;

    hosted.plane.apply([service(5556)])?;
    hosted.apply(logging_in_at("dex.team-one.svc"))?;
    hosted.until_applied()?;
    assert_eq!(hosted.plane.names(WAY_OUT)?, [""; 0]);

    // The policy follows a Service that comes later, and changes.
    hosted.apply(logging_in_at("dex.team.svc"))?;
    hosted.until_applied()?;
    for port in [5556, 5557] {
        hosted.home.apply([service(port)])?;
        let pods = json!({
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": "team" } },
            "podSelector": { "matchLabels": { "app": "dex" } },
        });
        let egress = json!([{ "to": [pods], "ports": [{ "protocol": "TCP", "port": port }] }]);
        hosted.plane.until(WAY_OUT, "one port", |policy| *policy.at("/spec/egress") == egress)?;
    }
    Ok(())
}
