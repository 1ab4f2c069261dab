//! A cluster's life, as far as it goes with no kubelet.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use hangar_lab::process::{Run, wait_until};
use hangar_tests::manifests::{node_pool, object, secret};
use libtest_mimic::Trial;
use serde_json::json;

use super::{json_from, terminal::Terminal, told_by};
use crate::harness::{CLUSTER, Hosted, WAIT_TIMEOUT, hangar, idle, mentions, refused};

const CREATE: &str = "create cluster none --name one --api-server-address 127.0.0.1";

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_cluster_is_created_followed_and_destroyed_with_what_hcp_made_for_it,
        a_creation_that_would_fail_makes_nothing,
        status_leads_with_the_cause_and_needs_only_a_tenants_rights,
        a_dump_holds_no_secret,
        sizing_counts_only_room_that_a_control_plane_could_use,
    ]
}

fn a_cluster_is_created_followed_and_destroyed_with_what_hcp_made_for_it() -> Result<()> {
    let hosted = Hosted::new("hcp-life")?;
    let (home, key) = (&hosted.home, tempfile::NamedTempFile::new()?);
    hosted.provide_namespace()?;
    home.apply([secret("users-own", json!({}))])?;
    fs::write(&key, "ssh-ed25519 AAAA1")?;

    let mut following =
        Terminal::run(home.hcp(CREATE)?.args(["--wait", "--ssh-key"]).arg(key.path()))?;
    following
        .expect("hostedcluster/one created")?
        .expect("the API has an address")?
        .expect("etcd")?;
    refused(home.hcp(CREATE)?.read(), &["hostedcluster/one exists already"])?;
    let add = "create nodepool none --name two --cluster-name one --replicas 0 --wait --timeout 1s";
    refused(home.hcp(add)?.read(), &["nodepool/two created", "stopped waiting"])?;
    refused(
        home.hcp("create nodepool aws --name three --cluster-name one")?.read(),
        &["is on None"],
    )?;
    told_by(&mut home.hcp("destroy nodepool --name two")?)?;
    assert_eq!(home.names("nodepools")?.len(), 1);

    refused(home.hcp("destroy cluster aws --name one")?.read(), &["is on None, not on AWS"])?;
    let destroy = |answer| {
        Terminal::run(&home.hcp("destroy cluster none --name one")?)?
            .answer("[y/N]", answer)?
            .finish()
    };
    ensure!(!destroy("")? && home.get(CLUSTER)?.at("/metadata/deletionTimestamp").is_null());
    ensure!(destroy("y")?);
    assert_eq!(home.names("hostedclusters,nodepools,secrets")?, ["secret/users-own"]);
    ensure!(!following.finish()?, "{}", following.screen());
    refused(home.hcp("destroy cluster --name one")?.read(), &["no HostedCluster one"])?;
    home.hcp("destroy cluster --name one --ignore-not-found")?.read().map(drop)
}

fn a_creation_that_would_fail_makes_nothing() -> Result<()> {
    let (home, key) = (Hosted::new("hcp-taken")?.home, tempfile::NamedTempFile::new()?);
    fs::write(&key, "ssh-ed25519 AAAA1")?;
    home.apply([node_pool("one", "another", json!({}))])?;
    refused(
        home.hcp(CREATE)?.arg("--ssh-key").arg(key.path()).read(),
        &["nodepool/one exists already"],
    )?;
    assert_eq!(home.names("hostedclusters,secrets")?, [""; 0]);

    let unknown =
        "create cluster none --name two --release-image own:1 --cluster-cidr 172.31.0.0/14";
    refused(home.hcp(unknown)?.read(), &["no Release answers", "spec.networking"])
}

fn status_leads_with_the_cause_and_needs_only_a_tenants_rights() -> Result<()> {
    let hosted = Hosted::unchecked("hcp-status")?;
    let home = &hosted.home;
    hosted.publish(json!({}))?;
    home.apply([node_pool("bad", "one", json!({ "nodeLabels": { "a b": "c" } }))])?;
    home.until_says("nodepool/bad", "ValidPlatformConfig", "False", "")?;

    let tree = home.hcp("status one")?.read()?;
    ensure!(
        tree.starts_with("Failing: NodePool bad: spec.nodeLabels") && !tree.contains('\x1b'),
        "{tree}"
    );
    mentions(&tree, &["├─ control plane", "│  ├─ etcd", "└─ pool bad", "0/1 nodes"])?;
    mentions(
        &home.hcp("list")?.read()?,
        &["NAME", "one", "Failing", "KubeVirt", "0/1", "spec.nodeLabels"],
    )?;
    let all = json_from(&mut home.within("default").hcp("list -A")?)?;
    ensure!(all.items("/items").iter().any(|cluster| cluster.text("/namespace") == home.namespace));

    let management = &hangar()?.management;
    management.admin.run("create serviceaccount hcp-tenant")?;
    home.run("create role tenant --verb=get,list,patch --resource=hostedclusters,nodepools")?;
    home.run("create rolebinding tenant --role=tenant --serviceaccount=hangar-system:hcp-tenant")?;
    let tenant = management.kubeconfig_of("hcp-tenant")?;
    let as_tenant = |words| home.hcp(words)?.env("KUBECONFIG", tenant.path()).read();
    wait_until("the role to take effect", WAIT_TIMEOUT, || Ok(as_tenant("list").is_ok()))?;
    mentions(&as_tenant("status one")?, &["Failing: NodePool bad", "you may not read"])?;
    mentions(
        &as_tenant(
            "upgrade one --release-image kubernetes:v1.34.3 --control-plane-only --dry-run",
        )?,
        &["no restart"],
    )?;
    refused(as_tenant("list -A"), &["forbidden"])
}

fn a_dump_holds_no_secret() -> Result<()> {
    let hosted = Hosted::new("hcp-dump")?;
    let pull = json!({ ".dockerconfigjson": r#"{"auths":{"a":{"auth":"registry-password"}}}"# });
    hosted.home.apply([secret("pull", pull)])?;
    let proxy = json!({ "httpProxy": "http://ann:proxy-password@proxy.example.com" });
    hosted.publish(
        json!({ "pullSecret": { "name": "pull" }, "configuration": { "proxy": proxy } }),
    )?;
    hosted.home.run(&format!("annotate {CLUSTER} note=registry-password"))?;
    let about =
        json!({ "apiVersion": "hangar.dev/v1alpha1", "name": "one", "namespace": "hcp-dump" });
    let quoting = json!({ "involvedObject": about, "reason": "Quoted", "message": "guests-words" });
    hosted.home.apply([object("v1", "Event", "quoting", quoting)])?;

    let directory = tempfile::tempdir()?;
    told_by(hosted.home.hcp("dump one")?.current_dir(&directory))?;
    let mut tar = Command::new("tar");
    let all = tar.args(["-xzOf", "hcp-dump-one-dump.tar.gz"]).current_dir(&directory).read()?;
    mentions(
        &all,
        &[
            "kind: StatefulSet",
            "name: cluster-record",
            "@proxy.example.com",
            "reason: Quoted",
            "[removed]",
        ],
    )?;
    let found = Vec::from_iter(
        ["-password", "guests-words", "PRIVATE KEY", "LS0tLS1CRUdJTi"]
            .into_iter()
            .filter(|part| all.contains(part)),
    );
    ensure!(found.is_empty(), "the bundle holds {found:?}");
    Ok(())
}

fn sizing_counts_only_room_that_a_control_plane_could_use() -> Result<()> {
    let home = idle()?.admin.namespace("hcp-sizing")?;
    let node = |name, spec| {
        let status = json!({
            "allocatable": { "cpu": "4", "memory": "16Gi", "pods": "51" },
            "conditions": [{ "type": "Ready", "status": "True" }],
        });
        let body = json!({ "metadata": { "labels": { "for": "sizing" } }, "spec": spec, "status": status });
        object("v1", "Node", name, body)
    };
    let container =
        json!({ "name": "a", "image": "a", "resources": { "requests": { "cpu": "1" } } });
    let pod = json!({ "spec": { "nodeName": "open", "containers": [container] } });
    home.run("create serviceaccount default")?;
    home.apply([
        node("open", json!({})),
        node("cordoned", json!({ "unschedulable": true })),
        node("tainted", json!({ "taints": [{ "key": "gpu", "effect": "NoSchedule" }] })),
        object("v1", "Pod", "busy", pod),
    ])?;
    // The API server taints each new node so.
    home.run("taint nodes --selector=for=sizing node.kubernetes.io/not-ready-")?;

    let sizing = "sizing --node-selector for=sizing --qps 100";
    let single =
        json_from(home.hcp(sizing)?.arg("--control-plane-availability-policy=SingleReplica"))?;
    // Three cores are free. Five pods ask for 0.115, and the load takes 0.9 more.
    assert_eq!(
        single.0,
        json!({ "nodes": 1, "fit": 2, "byRequests": 26, "byPodLimits": 10, "byLoad": 2 })
    );
    assert_eq!(json_from(home.hcp(sizing)?.arg("--tolerate=gpu"))?.at("/nodes"), 2);
    mentions(&home.hcp(sizing)?.read()?, &["room for 0 more HighlyAvailable", "Each needs 3 nodes"])
}
