//! The chart's limits on what tenants may ask for.

use anyhow::Result;
use hangar_lab::process::{Run, wait_until};
use hangar_tests::{
    Management,
    manifests::{hosted_cluster, node_pool},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{PATIENCE, refused, render_chart};

const LIMITS: &str = r#"--show-only=templates/tenants.yaml --set-json=tenants={"allowedTolerations":["planes"],"allowedHostDevices":[],"allowedNetworks":["{namespace}/*"]}"#;

pub(crate) fn trials() -> Vec<Trial> {
    trials![only_what_the_chart_allows_can_be_added, a_release_without_the_values_limits_nothing]
}

fn tolerating(name: &str, toleration: Value) -> Value {
    hosted_cluster(name, json!({ "tolerations": [toleration] }))
}

fn pool(name: &str, kubevirt: Value) -> Value {
    node_pool(name, "one", json!({ "platform": { "kubevirt": kubevirt } }))
}

fn only_what_the_chart_allows_can_be_added() -> Result<()> {
    let management = Management::with_definitions()?;
    let team = management.admin.namespace("team")?;
    let with_gpu = |name| pool(name, json!({ "hostDevices": [{ "deviceName": "a.test/gpu" }] }));
    let on = |network| pool("wired", json!({ "additionalNetworks": [{ "name": network }] }));
    team.apply([with_gpu("earlier")])?;
    management.admin.command("create --filename=-").feed(&render_chart(LIMITS)?)?;

    for (object, words) in [
        (tolerating("one", json!({ "key": "other" })), ["\"other\"", "tenants.allowedTolerations"]),
        (tolerating("one", json!({ "operator": "Exists" })), ["\"\"", "spec.tolerations"]),
        (with_gpu("later"), ["a.test/gpu", "tenants.allowedHostDevices"]),
        (on("team-b/storage"), ["team-b/storage", "tenants.allowedNetworks"]),
    ] {
        let try_out =
            || team.command("create --dry-run=server --filename=-").feed(&object.to_string());
        // Nothing tells when the API server has taken up a policy.
        wait_until("a refusal", PATIENCE, || Ok(try_out().is_err()))?;
        refused(try_out(), &words)?;
    }
    team.apply([
        tolerating("one", json!({ "key": "planes" })),
        hosted_cluster("plain", json!({})),
        node_pool("plain", "plain", json!({})),
        on("team/storage"),
    ])?;
    team.patch("nodepool/earlier", json!({ "spec": { "replicas": 2 } }))
}

fn a_release_without_the_values_limits_nothing() -> Result<()> {
    assert_eq!(render_chart("--set=tenants=null")?, render_chart("")?);
    Ok(())
}
