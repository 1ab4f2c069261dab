use serde_json::{Value, json};

use super::*;
use crate::{
    samples::{settled, validated},
    strategy::Names,
};

fn body(validated: &ValidatedCluster, names: Option<Names>, kind: &str, name: &str) -> Value {
    let access =
        Access { names, ..Access::new(&settled(validated), &validated.inputs.node).unwrap() };
    let all = manifests(validated, &access).unwrap();
    all.into_iter().find(|m| m.resource.kind == kind && m.name == name).unwrap().body
}

#[test]
fn a_cluster_that_asks_for_nothing_gets_nothing_optional() {
    let validated = validated(json!({}));
    assert!(
        optional(&validated, &settled(&validated)).iter().all(|add_on| add_on.manifests.is_empty())
    );
    assert_eq!(
        body(&validated, None, "ConfigMap", "coredns")["data"]["Corefile"],
        include_str!("Corefile")
    );
    let template = &body(&validated, None, "Deployment", "coredns")["spec"]["template"];
    assert_eq!(template["metadata"]["annotations"], Value::Null);
}

#[test]
fn a_name_is_answered_with_the_record_that_fits_its_target() {
    let api = Some("fd00::1".into());
    let apps = Some("lb.test".into());
    let names = Names { domain: "one.test".into(), api, apps };
    let config = body(&validated(json!({})), Some(names), "ConfigMap", "coredns");
    let (api, apps) =
        config["data"]["Corefile"].as_str().unwrap().split_once("apps.one.test:53").unwrap();
    assert!(
        api.contains("api.one.test:53") && api.contains("{{ .Name }} 30 IN AAAA fd00::1"),
        "{api}"
    );
    assert!(apps.contains("{{ .Name }} 30 IN CNAME lb.test."), "{apps}");
}

#[test]
fn no_worker_claims_a_vip_that_the_sites_balancer_serves() {
    for (kind, is_held) in [("ClusterManaged", true), ("UserManaged", false)] {
        let agent = json!({ "agentNamespace": "a", "ingressVIP": "192.0.2.9", "loadBalancer": { "type": kind } });
        let validated = validated(json!({ "platform": { "type": "Agent", "agent": agent } }));
        let agents = body(&validated, None, "DaemonSet", node_agent::NAME).to_string();
        assert_eq!(
            ["--ingress-vip=192.0.2.9", "NET_RAW"].map(|part| agents.contains(part)),
            [is_held; 2]
        );
    }
}
