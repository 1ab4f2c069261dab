//! The chart's limits on what tenants may ask for.

use anyhow::{Result, ensure};
use hangar_lab::process::{Run, wait_until};
use hangar_tests::{
    Management,
    manifests::{hosted_cluster, node_pool, object},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{Hosted, WAIT_TIMEOUT, refused, render_chart};

const LIMITS: &str = r#"--show-only=templates/tenants.yaml --set-json=tenants={"allowedTolerations":["planes"],"allowedHostDevices":[],"allowedNetworks":["{namespace}/*"]}"#;

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        only_what_the_chart_allows_can_be_added,
        a_pool_is_refused_the_networks_of_other_namespaces,
        so_is_each_vm_unless_the_chart_allows_them,
        a_release_without_the_values_has_the_default_limits,
    ]
}

fn tolerating(name: &str, toleration: Value) -> Value {
    hosted_cluster(name, json!({ "tolerations": [toleration] }))
}

fn pool(name: &str, kubevirt: Value) -> Value {
    node_pool(name, "one", json!({ "platform": { "kubevirt": kubevirt } }))
}

fn only_what_the_chart_allows_can_be_added() -> Result<()> {
    let management = Management::with_crds()?;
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
        wait_until("a refusal", WAIT_TIMEOUT, || Ok(try_out().is_err()))?;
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

fn a_pool_is_refused_the_networks_of_other_namespaces() -> Result<()> {
    let here = Hosted::new("wired")?;
    here.apply(json!({ "pausedUntil": "true" }))?;
    let secret = json!({ "name": "infra", "key": "kubeconfig" });
    let credentials = json!({ "infraKubeConfigSecret": secret, "infraNamespace": "vms" });
    let platform = json!({ "kubevirt": { "credentials": credentials } });
    here.sibling("away").apply(json!({ "pausedUntil": "true", "platform": platform }))?;
    let try_out = |cluster: &str, network: &str| {
        let kubevirt = json!({ "additionalNetworks": [{ "name": network }] });
        let pool = node_pool("wired", cluster, json!({ "platform": { "kubevirt": kubevirt } }));
        here.home.command("create --dry-run=server --filename=-").feed(&pool.to_string())
    };

    wait_until("a refusal", WAIT_TIMEOUT, || Ok(try_out("one", "infra/vlan7").is_err()))?;
    for foreign in ["infra/vlan7", "wired-away/vlan7", "default/vlan7"] {
        refused(try_out("one", foreign), &[foreign, "tenants.allowedNetworks"])?;
    }
    for own in ["vlan7", "wired/vlan7", "wired-one/vlan7"] {
        try_out("one", own)?;
    }
    // These are another cluster's namespaces, whose own admin decides.
    try_out("away", "vms/vlan7").map(drop)
}

fn so_is_each_vm_unless_the_chart_allows_them() -> Result<()> {
    let management = Management::with_platform_apis()?;
    let plane = management.admin.namespace("team-one")?;
    plane.run("annotate namespace/team-one hangar.dev/control-plane-of=team/one")?;
    let try_out = |network: &str| {
        let networks = json!([{ "name": "a", "pod": {} }, { "name": "b", "multus": { "networkName": network } }]);
        let instance = json!({ "domain": { "devices": {} }, "networks": networks });
        let spec = json!({ "spec": { "template": { "spec": instance } } });
        let mut create = plane.command("create --dry-run=server --filename=-");
        create.arg("--as=system:serviceaccount:hangar-system:hangar-nodepool-controller");
        create.feed(&object("kubevirt.io/v1", "VirtualMachine", "vm", spec).to_string())
    };

    wait_until("a refusal", WAIT_TIMEOUT, || Ok(try_out("infra/vlan7").is_err()))?;
    refused(try_out("infra/vlan7"), &["infra/vlan7", "a network of team,"])?;
    for own in ["vlan7", "team/vlan7", "team-one/vlan7"] {
        try_out(own)?;
    }
    let more = r#"--set-json=tenants.allowedNetworks=["*","infra/{namespace}-*"]"#;
    let policies = render_chart(&format!("--show-only=templates/networks.yaml {more}"))?;
    management.admin.command("apply --filename=-").feed(&policies)?;
    wait_until("the new limit", WAIT_TIMEOUT, || Ok(try_out("infra/team-a").is_ok()))?;
    refused(try_out("infra/vlan7"), &["infra/vlan7"])?;

    let all = render_chart(r#"--set-json=tenants.allowedNetworks=["*/*"]"#)?;
    ensure!(!all.contains("allowedNetworks"), "a policy still limits networks");
    Ok(())
}

fn a_release_without_the_values_has_the_default_limits() -> Result<()> {
    assert_eq!(render_chart("--set=tenants=null")?, render_chart("")?);
    Ok(())
}
