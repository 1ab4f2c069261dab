//! What a cluster says when it waits, is refused, or gets less than it asked for.

mod consistency;
mod rules;

use anyhow::{Result, ensure};
use hangar_tests::manifests::{merged, object, secret};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{CLUSTER, ETCD, Hosted, hangar, mentions, node_port};

pub(crate) fn trials() -> Vec<Trial> {
    let own = trials![
        an_unknown_release_is_awaited,
        a_missing_secret_is_awaited,
        a_missing_load_balancer_is_awaited,
        every_problem_is_reported_at_once_with_its_path,
        what_would_weaken_security_if_ignored_is_refused,
        a_bad_secret_is_named_but_never_quoted,
        someone_elses_secret_is_not_overwritten_by_the_kubeconfig,
        ignored_fields_are_listed_for_as_long_as_they_are_set,
        the_default_pod_network_admits_what_it_lacks,
    ];
    [consistency::trials(), rules::trials(), own].into_iter().flatten().collect()
}

fn waits(hosted: &Hosted, words: &[&str]) -> Result<()> {
    // It may wait for something else first.
    let cluster = hosted.until_says("Available", "False", words.last().unwrap_or(&""))?;
    ensure!(cluster.is("Progressing") && !cluster.reads_as_failed(), "{cluster:?}");
    mentions(&hosted.message_column()?, words)
}

fn is_refused(hosted: &Hosted, words: &[&str]) -> Result<()> {
    let cluster = hosted.until_says("ValidConfiguration", "False", "")?;
    ensure!(cluster.reads_as_failed() && !cluster.is("Progressing"), "{cluster:?}");
    for kind in ["ValidConfiguration", "Degraded"] {
        mentions(cluster.condition(kind).text("/message"), words)?;
    }
    ensure!(!hosted.has_namespace()?, "the cluster was started");
    Ok(())
}

fn an_unknown_release_is_awaited() -> Result<()> {
    let hosted = Hosted::new("unknown-release")?;
    hosted.apply(json!({ "release": { "image": "mirror.example/release:late" } }))?;
    waits(&hosted, &["no Release answers to", "mirror.example/release:late", "kubernetes:v1.34"])?;

    let known = hosted.home.get("release/kubernetes-1.33")?;
    let late =
        object("hangar.dev/v1alpha1", "Release", "late", json!({ "spec": known.at("/spec") }));
    let answers = json!({ "spec": { "answersTo": ["mirror.example/release:late"] } });
    hosted.home.apply([merged(late, answers)])?;
    ensure!(hosted.until_applied()?.is("ValidReleaseImage"));
    let etcd = hosted.plane.get(ETCD)?;
    assert_eq!(etcd.at("/spec/template/spec/containers/0/image"), known.at("/spec/images/etcd"));
    Ok(())
}

fn a_missing_secret_is_awaited() -> Result<()> {
    let hosted = Hosted::new("missing-secret")?;
    hosted.apply(json!({ "pullSecret": { "name": "late" } }))?;
    waits(&hosted, &["spec.pullSecret", "waiting for the Secret late"])?;

    let config = r#"{"auths":{}}"#;
    hosted.home.apply([secret("late", json!({ ".dockerconfigjson": config }))])?;
    hosted.until_applied()?;
    assert_eq!(hosted.plane.secret("pull-secret", ".dockerconfigjson")?, config);
    Ok(())
}

fn a_missing_load_balancer_is_awaited() -> Result<()> {
    let hosted = Hosted::new("no-balancer")?;
    hosted.apply(json!({}))?;
    waits(&hosted, &["waiting for the Service kube-apiserver to get an address", "NodePort"])?;

    let status = json!({ "loadBalancer": { "ingress": [{ "hostname": "api.example" }] } });
    hosted
        .plane
        .patch("service/kube-apiserver --subresource=status", json!({ "status": status }))?;
    let endpoint = json!({ "host": "api.example", "port": 6443 });
    assert_eq!(hosted.until_published()?.at("/status/controlPlaneEndpoint"), &endpoint);
    Ok(())
}

fn every_problem_is_reported_at_once_with_its_path() -> Result<()> {
    let hosted = Hosted::unchecked("problems")?;
    hosted.apply(json!({
        "nodeSelector": { "disk": "-" },
        "tolerations": [{ "operator": "Exists" }, { "key": "a", "tolerationSeconds": 5 }],
        "networking": {
            "clusterNetwork": [{ "cidr": "10.132.0.0/14" }],
            "serviceNetwork": [{ "cidr": "10.133.0.0/16" }],
        },
        "sshKey": { "name": "Not_A_Name" },
    }))?;
    let paths = ["spec.nodeSelector:", "spec.tolerations[1]:", "spec.networking.", "spec.sshKey:"];
    is_refused(&hosted, &paths)?;
    let event =
        hosted.home.until("events", "a warning", |event| event.text("/type") == "Warning")?;
    assert_eq!(event.text("/reason"), "InvalidConfiguration");
    Ok(())
}

fn what_would_weaken_security_if_ignored_is_refused() -> Result<()> {
    let kms = json!({ "secretEncryption": { "type": "kms", "kms": { "provider": "AWS" } } });
    for (namespace, spec, words) in [
        ("fips", json!({ "fips": true }), ["spec.fips:", "not built for FIPS"]),
        ("kms", kms, ["spec.secretEncryption.type:", "use aescbc"]),
    ] {
        let hosted = Hosted::unchecked(namespace)?;
        hosted.apply(spec)?;
        is_refused(&hosted, &words)?;
    }
    Ok(())
}

fn a_bad_secret_is_named_but_never_quoted() -> Result<()> {
    const PASSWORD: &str = "correct-horse";
    let hosted = Hosted::new("bad-secret")?;
    hosted.home.apply([secret("pull", json!({ ".dockerconfigjson": PASSWORD }))])?;
    hosted.apply(json!({ "pullSecret": { "name": "pull" } }))?;
    is_refused(&hosted, &["spec.pullSecret:", "correct .dockerconfigjson in the Secret pull"])?;

    let event =
        hosted.home.until("events", "a warning", |event| event.text("/type") == "Warning")?;
    let log = hangar()?.clusters.log();
    for text in [hosted.home.get(CLUSTER)?.0.to_string(), event.0.to_string(), log] {
        ensure!(text.contains("the Secret pull") && !text.contains(PASSWORD), "{text}");
    }
    Ok(())
}

fn someone_elses_secret_is_not_overwritten_by_the_kubeconfig() -> Result<()> {
    const NAME: &str = "one-admin-kubeconfig";
    let hosted = Hosted::new("taken")?;
    hosted.home.apply([secret(NAME, json!({ "kubeconfig": "mine" }))])?;
    hosted.apply(node_port())?;
    is_refused(&hosted, &[NAME, "exists and is not this cluster's"])?;
    hosted.home.delete(CLUSTER)?;
    assert_eq!(hosted.home.secret(NAME, "kubeconfig")?, "mine");
    Ok(())
}

fn ignored_fields_are_listed_for_as_long_as_they_are_set() -> Result<()> {
    let hosted = Hosted::new("ignored")?;
    hosted.apply(json!({
        "release": { "image": "quay.io/openshift-release-dev/ocp-release:4.21.0-multi" },
        "dns": { "baseDomain": "example.com", "publicZoneID": "Z1" },
    }))?;
    let cluster = hosted.until_applied()?;
    for words in ["spec.release.image: names OpenShift", "publicZoneID: Hangar writes to no zone"] {
        ensure!(cluster.says("AllFieldsHonored", "False", words), "{cluster:?}");
    }
    ensure!(!cluster.reads_as_failed());

    hosted.apply(json!({}))?;
    ensure!(hosted.until_applied()?.is("AllFieldsHonored"));
    Ok(())
}

fn the_default_pod_network_admits_what_it_lacks() -> Result<()> {
    let condition = |namespace, spec: Value| {
        let hosted = Hosted::new(namespace)?;
        hosted.apply(spec)?;
        anyhow::Ok(hosted.until_applied()?.condition("DefaultPodNetwork"))
    };
    let default = condition("default-network", json!({}))?;
    assert_eq!(default.text("/status"), "True");
    let words = ["not OVN", "does not enforce NetworkPolicy", "networkType: Other"];
    mentions(default.text("/message"), &words)?;

    let other = condition("other-network", json!({ "networking": { "networkType": "Other" } }))?;
    assert_eq!(other.text("/status"), "False");
    Ok(())
}
