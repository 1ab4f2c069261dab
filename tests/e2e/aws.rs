//! Workers as EC2 instances.

use anyhow::{Result, ensure};
use hangar_lab::{
    clouds::{self, Cloud, Inventory},
    process::Run,
    product,
};
use hangar_stand_ins::aws::LabRole;
use hangar_tests::{
    checkout,
    lab::fresh_namespace,
    manifests::{config_map, secret},
};
use serde_json::{Value, json};

pub(crate) fn workers_join_and_leave() -> Result<()> {
    crate::clouds::run_example_cluster(Cloud::Aws, |_, _| Ok(()))
}

pub(crate) fn role_is_assumed() -> Result<()> {
    let outcome = run_a_pool_through_a_role();
    set_clouds(&json!({ "environmentSecret": "", "aws": {
        "allowedRoles": { clouds::NAMESPACE: [] },
        "tokenAudience": "",
        "ec2Endpoint": "",
        "stsEndpoint": "",
        "trustBundle": "",
    } }))
    .and(outcome)
}

fn run_a_pool_through_a_role() -> Result<()> {
    let (mut overlay, role) = (clouds::start(Cloud::Aws)?, LabRole::read()?);
    let clusters = fresh_namespace(clouds::NAMESPACE)?;
    let key = json!({ "AWS_ACCESS_KEY_ID": role.key_id, "AWS_SECRET_ACCESS_KEY": role.secret });
    let authority = config_map("aws-ca", json!({ "ca-bundle.crt": role.authority }));
    clusters.within(product::NAMESPACE).apply([secret("aws-key", key), authority])?;
    set_clouds(&json!({ "aws": {
        "allowedRoles": { clouds::NAMESPACE: [role.arn] },
        "tokenAudience": "sts.amazonaws.com",
        "ec2Endpoint": role.endpoint,
        "stsEndpoint": role.endpoint,
        "trustBundle": "aws-ca",
    } }))?;

    overlay.objects.clear();
    overlay.cluster = json!({ "spec": { "platform": { "aws": {
        "credentialsSecret": null,
        "cloudProviderConfig": null,
        "rolesRef": { "nodePoolManagementARN": role.arn },
    } } } });
    overlay.pool = json!({ "spec": { "replicas": 1 } });
    clusters.apply(overlay.on(&checkout("deploy/examples/aws.yaml"))?)?;
    // No IAM provider knows the lab's issuer, and the policy names the projected token's subject.
    let subject =
        format!("system:serviceaccount:{}:hangar-nodepool-controller", product::NAMESPACE);
    clusters.until_says("nodepool/hcp01", "ValidPlatformConfig", "False", &subject)?;

    set_clouds(&json!({ "environmentSecret": "aws-key" }))?;
    clusters.until_pool_has("hcp01", 1)?;
    clusters.delete("hostedcluster/hcp01")?;
    let left = clouds::inventory(Cloud::Aws)?;
    ensure!(left == Inventory::default(), "left in the cloud: {left:?}");
    Ok(())
}

fn set_clouds(values: &Value) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    serde_json::to_writer(&file, &json!({ "clouds": values }))?;
    let mut helm = hangar_lab::command("helm")?;
    helm.args(["upgrade", "hangar"]).arg(checkout("charts/hangar"));
    helm.args(["--namespace", product::NAMESPACE, "--reuse-values", "--wait", "--values"]);
    helm.arg(file.path()).read().map(drop)
}

pub(crate) fn day_two_operations() -> Result<()> {
    crate::clouds::day_two(Cloud::Aws)
}
