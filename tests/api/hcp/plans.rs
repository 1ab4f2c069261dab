//! What `hcp plan` and `hcp upgrade` predict, beside what the controller then does.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use hangar_lab::process::{Run, wait_until};
use hangar_tests::{
    Object,
    manifests::{hosted_cluster, merged, node_pool, secret},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{CLUSTER, Hosted, WAIT_TIMEOUT, hangar, mentions, node_port, refused};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        exactly_the_predicted_components_restart,
        an_upgrade_is_checked_before_anything_is_changed,
        an_upgrade_that_cannot_patch_a_pool_changes_nothing,
    ]
}

fn templates(hosted: &Hosted) -> Result<BTreeMap<String, Value>> {
    let entry = |owner: &Object| (owner.name().into(), owner.at("/spec/template").clone());
    Ok(hosted.plane.list("statefulsets,deployments")?.iter().map(entry).collect())
}

fn exactly_the_predicted_components_restart() -> Result<()> {
    let hosted = Hosted::new("hcp-plan")?;
    let (home, manifest) = (&hosted.home, |spec| hosted_cluster("one", merged(node_port(), spec)));
    let plan = |object: &Value| home.hcp("plan -f - -o json")?.feed(&object.to_string());
    mentions(
        &home.hcp("plan -f -")?.feed(&manifest(json!({})).to_string())?,
        &["will be created"],
    )?;
    home.apply([manifest(json!({})), secret("pull", json!({ ".dockerconfigjson": "{}" }))])?;
    hosted.until_published()?;
    hosted.run_etcd()?;

    let name = "kubeAPIServerDNSName";
    for (spec, expected, cause) in [
        (json!({ name: "api.example.com", "channel": "fast" }), Some("kube-apiserver"), name),
        (
            json!({ name: "api.example.com", "infrastructureAvailabilityPolicy": "HighlyAvailable" }),
            None,
            "",
        ),
        (json!({}), Some("kube-apiserver"), name),
    ] {
        let (before, changed) = (templates(&hosted)?, manifest(spec));
        let restarts =
            Object(serde_json::from_str(&plan(&changed)?)?).at("/clusters/0/restarts").clone();
        let because = [format!("HostedCluster/one spec.{cause}")];
        let predicted =
            expected.map(|component| json!({ "component": component, "because": because }));
        assert_eq!(restarts, Value::from_iter(predicted));
        assert_eq!(templates(&hosted)?, before);

        home.apply([changed])?;
        hosted.until_applied()?;
        let after = templates(&hosted)?;
        let restarted =
            before.keys().filter(|&component| before.get(component) != after.get(component));
        assert_eq!(Vec::from_iter(restarted), Vec::from_iter(expected));
    }
    let pulling = manifest(json!({ "pullSecret": { "name": "pull" } })).to_string();
    mentions(
        &home.hcp("plan --server-side -f -")?.feed(&pulling)?,
        &["restarts etcd, ", "spec.pullSecret.name"],
    )?;
    refused(
        plan(&manifest(json!({ "issuerURL": "https://a.example.com" }))),
        &["would be refused", "cannot be changed"],
    )?;
    refused(plan(&manifest(json!({ "sshKey": { "name": "absent" } }))), &["would not act"])
}

fn an_upgrade_is_checked_before_anything_is_changed() -> Result<()> {
    let hosted = Hosted::new("hcp-upgrade")?;
    let (home, old) = (&hosted.home, json!({ "release": { "image": "kubernetes:v1.33" } }));
    hosted.publish(old.clone())?;
    home.apply([node_pool("a", "one", old.clone()), node_pool("b", "one", old)])?;
    let upgrade =
        |words: &str| home.hcp(&format!("upgrade one --release-image kubernetes:{words}"))?.read();
    let minors = || -> Result<String> {
        let objects = home.list(&format!("{CLUSTER} nodepool/a nodepool/b"))?;
        Ok(Vec::from_iter(
            objects.iter().map(|o| o.text("/spec/release/image").replace("kubernetes:v1.", "")),
        )
        .join(" "))
    };

    for wrong in ["v1.99", "v1.34 --nodepool a"] {
        refused(upgrade(wrong), &["nothing was changed"])?;
    }
    refused(upgrade("v1.34 --nodepool c"), &["no pool c"])?;
    mentions(
        &upgrade("v1.34 --dry-run")?,
        &["kube-apiserver", "because of HostedCluster/one spec.release.image"],
    )?;
    ensure!(minors()? == "33 33 33");
    for (words, expected) in
        [("--control-plane-only", "34 33 33"), ("--nodepool b", "34 33 34"), ("", "34 34 34")]
    {
        upgrade(&format!("v1.34 {words}"))?;
        assert_eq!(minors()?, expected);
    }
    Ok(())
}

fn an_upgrade_that_cannot_patch_a_pool_changes_nothing() -> Result<()> {
    let hosted = Hosted::new("hcp-half")?;
    let (home, old) = (&hosted.home, json!({ "release": { "image": "kubernetes:v1.33" } }));
    hosted.publish(old.clone())?;
    home.apply([node_pool("a", "one", old.clone()), node_pool("b", "one", old)])?;
    let management = &hangar()?.management;
    management.admin.run("create serviceaccount hcp-half")?;
    for (role, rights) in [
        ("patch", "--verb=patch --resource-name=one --resource-name=a"),
        ("read", "--verb=get,list"),
    ] {
        home.run(&format!("create role {role} {rights} --resource=hostedclusters,nodepools"))?;
        home.run(&format!(
            "create rolebinding {role} --role={role} --serviceaccount=hangar-system:hcp-half"
        ))?;
    }
    let tenant = management.kubeconfig_of("hcp-half")?;
    let as_tenant = |words| home.hcp(words)?.env("KUBECONFIG", tenant.path()).read();
    wait_until("the roles to take effect", WAIT_TIMEOUT, || Ok(as_tenant("list").is_ok()))?;

    let outcome = as_tenant("upgrade one --release-image kubernetes:v1.34");
    refused(outcome, &["nothing was changed", "NodePool b", "forbidden"])?;
    for object in home.list("hostedclusters,nodepools")? {
        assert_eq!(object.text("/spec/release/image"), "kubernetes:v1.33", "{}", object.name());
    }
    Ok(())
}
