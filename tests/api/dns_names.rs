//! The names that `spec.dns` gives.

use anyhow::{Result, ensure};
use hangar_tests::manifests::{merged, services};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{CLUSTER, Hosted, node_port};

const PUBLISHED: &str = "NamesPublished";

pub(crate) fn trials() -> Vec<Trial> {
    trials![a_domain_is_published_for_the_first_and_stops_no_other]
}

/// What external-dns would read in the control plane's namespace, as `NAME TARGET`.
fn records(hosted: &Hosted) -> Result<Vec<String>> {
    let services = hosted.plane.list("services")?;
    let records = services.iter().map(|service| {
        let annotation = |key| {
            service.text(&format!("/metadata/annotations/external-dns.alpha.kubernetes.io~1{key}"))
        };
        ["hostname", "target"].map(annotation).join(" ")
    });
    Ok(records.filter(|record| record != " ").collect())
}

fn a_domain_is_published_for_the_first_and_stops_no_other() -> Result<()> {
    let (first, second) = (Hosted::new("named-first")?, Hosted::new("named-second")?);
    let agent = json!({ "agentNamespace": "hosts", "ingressVIP": "192.0.2.9" });
    let named = json!({ "platform": { "type": "Agent", "agent": agent }, "dns": { "baseDomain": "names.test" } });
    let expected = ["api.one.names.test 127.0.0.1", "*.apps.one.names.test 192.0.2.9"];
    first.apply(merged(node_port(), named.clone()))?;
    first.until_says(PUBLISHED, "True", "*.apps.one.names.test leads to 192.0.2.9")?;
    assert_eq!(records(&first)?, expected);

    second.apply(merged(node_port(), named))?;
    let cluster = second.until_says(PUBLISHED, "False", "*.apps.one.names.test belongs to")?;
    ensure!(cluster.is("ReconciliationSucceeded") && records(&second)?.is_empty(), "{cluster:?}");
    let inside = json!({ "type": "LoadBalancer", "loadBalancer": { "hostname": "shop.apps.one.names.test" } });
    let third = second.sibling("two");
    third.apply(services(inside, Value::Null))?;
    third.until_says(
        "ValidConfiguration",
        "False",
        "belongs to a cluster that claimed it first",
    )?;
    third.home.patch(&third.object(), json!({ "spec": { "pausedUntil": "true" } }))?;
    third.until_says("ReconciliationActive", "False", "")?;

    first.home.patch(CLUSTER, json!({ "spec": { "dns": null } }))?;
    second.until_says(PUBLISHED, "True", "")?;
    assert_eq!((records(&first)?.len(), records(&second)?), (0, expected.map(String::from).into()));
    Ok(())
}
