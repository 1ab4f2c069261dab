//! Certificates, CAs and keys being replaced under a steady writer.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    process::{Run, wait_until},
    registry::PROBE_IMAGE,
};
use hangar_pki::{Credential, certificates_der};
use hangar_tests::{
    Cluster, Object, Writer,
    lab::{file_on, fresh_namespace},
    manifests::{hosted_cluster, merged, node_pool, object, secret},
};
use jiff::Timestamp;
use serde_json::{Value, json};

const CLUSTER: &str = "hostedcluster/one";
const KUBECONFIG: &str = "one-admin-kubeconfig";
const ACTIVE: &str = "RotationActive";
const WAIT_TIMEOUT: Duration = Duration::from_secs(240);
const LIFETIME: Duration = Duration::from_mins(10);
const KUBELET_CERTIFICATES: [&str; 2] = [
    "/var/lib/kubelet/pki/kubelet-client-current.pem",
    "/var/lib/kubelet/pki/kubelet-server-current.pem",
];

/// A copy of the admin kubeconfig as it is now.
pub(crate) fn admin(clusters: &Cluster, copy: &str) -> Result<Cluster> {
    clusters.with_kubeconfig(copy, &clusters.secret(KUBECONFIG, "kubeconfig")?)
}

/// Starts a web server by a Deployment, which takes the controller manager and the scheduler too.
fn serve(guest: &Cluster, name: &str) -> Result<()> {
    let shell = "echo served >/tmp/index.html; echo started; exec httpd -f -p 8080 -h /tmp";
    let container = json!({ "name": "web", "image": PROBE_IMAGE, "command": ["sh", "-c", shell] });
    let pod = json!({ "terminationGracePeriodSeconds": 0, "containers": [container] });
    let labels = json!({ "app": name });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    guest.apply([object("apps/v1", "Deployment", name, json!({ "spec": spec }))])?;
    guest.until_is(&format!("deployment/{name}"), "Available").map(drop)
}

/// Waits until kubectl prints `words`, and otherwise fails with what it last said.
pub(crate) fn until_prints(guest: &Cluster, arguments: &str, words: &str) -> Result<()> {
    let mut last = String::new();
    let waited = wait_until(arguments, WAIT_TIMEOUT, || {
        last = guest.run(arguments).unwrap_or_else(|error| format!("{error:#}"));
        Ok(last.contains(words))
    });
    waited.context(last)
}

/// Each takes the tunnel, that node's agent, and trust both ways with its kubelet.
fn until_every_node_gives_logs(guest: &Cluster, nodes: usize) -> Result<()> {
    let system = guest.within("kube-system");
    let agents = system.names("pods --selector=k8s-app=hangar-node-agent")?;
    assert_eq!(agents.len(), nodes);
    agents
        .iter()
        .try_for_each(|pod| until_prints(&system, &format!("logs {pod}"), "serving the API"))
}

/// Each object's UID, with the restarts of its container if it is a pod.
fn identities(cluster: &Cluster, kind: &str) -> Result<BTreeSet<String>> {
    let restarts = "/status/containerStatuses/0/restartCount";
    let identity =
        |o: &Object| format!("{} {} {}", o.name(), o.at("/metadata/uid"), o.at(restarts));
    Ok(cluster.list(kind)?.iter().map(identity).collect())
}

pub(crate) fn accepts_token(guest: &Cluster, token: &str) -> Result<bool> {
    let review = json!({ "spec": { "token": token.trim() } });
    let review = object("authentication.k8s.io/v1", "TokenReview", "review", review);
    let answer = guest
        .command("create --validate=false --output=json --filename=-")
        .feed(&review.to_string())?;
    Ok(*Object(serde_json::from_str(&answer)?).at("/status/authenticated") == true)
}

fn refusal(outcome: Result<String>) -> String {
    outcome.err().map(|error| format!("{error:#}")).unwrap_or_default()
}

pub(crate) fn stored_token() -> Value {
    let annotations = json!({ "kubernetes.io/service-account.name": "default" });
    let body = json!({ "type": "kubernetes.io/service-account-token", "metadata": { "annotations": annotations } });
    object("v1", "Secret", "stored-token", body)
}

pub(crate) fn cas_and_keys_are_replaced() -> Result<()> {
    let clusters = fresh_namespace("rotation")?;
    let plane = clusters.control_plane("one");
    let replicated = json!({ "controllerAvailabilityPolicy": "HighlyAvailable" });
    clusters.apply([hosted_cluster("one", replicated), node_pool("workers", "one", json!({}))])?;
    let grow = |size: usize| {
        clusters.patch("nodepool/workers", json!({ "spec": { "replicas": size } }))?;
        clusters.until_pool_has("workers", size)
    };
    let rotate = |flags: &str| clusters.hcp(&format!("rotate one {flags}"));
    let loaded_keys = || {
        let servers = plane.get("deployment/kube-apiserver")?;
        anyhow::Ok(servers.text("/metadata/annotations/hangar.dev~1encryption-keys").to_owned())
    };
    let old = clusters.guest("one")?;
    grow(1)?;
    serve(&old, "early")?;
    // More than one page of them.
    old.apply((0..120).map(|n| secret(&format!("s{n}"), json!({ "n": n.to_string() }))))?;
    old.apply([stored_token()])?;
    old.until("secret/stored-token", "a token", |secret| secret.at("/data/token").is_string())?;
    let old_tokens = [old.run("create token default")?, old.secret("stored-token", "token")?];
    let (old_key, old_authority) = (loaded_keys()?, plane.secret("tunnel", "client-ca.crt")?);
    let (first_machine, first_pod) = (identities(&plane, "machines")?, identities(&old, "pods")?);
    let old_writer = Writer::start(&old)?;
    ensure!(refusal(rotate("--complete")?.read()).contains("no rotation to complete"));

    rotate("")?.run()?;
    clusters.until_is(CLUSTER, ACTIVE)?;
    ensure!(refusal(rotate("--complete")?.read()).contains("not prepared yet"));
    grow(2)?;
    rotate("--wait --timeout=12m")?.run()?;
    let new = admin(&clusters, "new")?;
    for guest in [&old, &new] {
        until_every_node_gives_logs(guest, 2)?;
    }
    for token in &old_tokens {
        ensure!(accepts_token(&new, token)?, "an old token was refused before the second request");
    }

    new.apply([object("v1", "Node", "absent", json!({}))])?;
    rotate("--complete")?.run()?;
    let held = clusters.until_says(
        CLUSTER,
        ACTIVE,
        "True",
        "2 of 3 Nodes have confirmed; waiting for absent",
    )?;
    assert_eq!(held.condition(ACTIVE).text("/reason"), "Prepared");
    let new_writer = Writer::start_in(&new, "later-numbers")?;
    old_writer.ensure_nothing_lost()?;
    let (early_writes, early_failures) =
        (new.within("numbers").names("configmaps")?, old_writer.failures_beyond_etcd_restarts());
    drop(old_writer);
    new.delete("node/absent")?;
    rotate("--complete --wait --timeout=12m")?.run()?;

    ensure!(refusal(old.run("get namespaces")).contains("unknown authority"));
    let unverified = refusal(old.run("get --raw=/api --insecure-skip-tls-verify"));
    ensure!(unverified.contains("must be logged in"), "the old admin got: {unverified}");
    for token in &old_tokens {
        ensure!(!accepts_token(&new, token)?, "an old token still works");
    }
    ensure!(accepts_token(&new, &new.secret("stored-token", "token")?)?);
    let key = loaded_keys()?;
    ensure!(key != old_key && !key.contains(','), "{old_key} became {key}");
    assert_eq!((new.names("secrets")?.len(), new.secret("s99", "n")?), (121, "99".into()));
    let system = new.within("kube-system");
    let extensions = system.get("configmap/extension-apiserver-authentication")?;
    for name in ["client-ca-file", "requestheader-client-ca-file"] {
        assert_eq!(certificates_der(extensions.text(&format!("/data/{name}"))).len(), 1, "{name}");
    }

    grow(3)?;
    let authority = plane.secret("tunnel", "client-ca.crt")?;
    ensure!(authority != old_authority && certificates_der(&authority).len() == 1);
    for node in new.list("nodes")? {
        assert_eq!(
            file_on(node.name(), "/etc/kubernetes/hangar/client-ca.crt")?.trim(),
            authority.trim()
        );
    }
    until_every_node_gives_logs(&new, 3)?;
    // A pod from before has a new token, and kube-proxy and CoreDNS learn of a new Service.
    new.run("expose deployment/early --port=8080")?;
    until_prints(
        &new,
        "exec deployment/early -- kubectl auth whoami",
        "system:serviceaccount:default",
    )?;
    until_prints(&new, "exec deployment/early -- timeout 3 wget -qO- http://early:8080", "served")?;
    assert_eq!(identities(&new, "pods")?, first_pod);
    ensure!(identities(&plane, "machines")?.is_superset(&first_machine));
    assert_eq!(system.names("pods --selector=k8s-app=hangar-trust")?, [""; 0]);

    let stored = BTreeSet::from_iter(new.within("numbers").names("configmaps")?);
    ensure!(stored.is_superset(&BTreeSet::from_iter(early_writes)));
    new_writer.ensure_nothing_lost()?;
    assert_eq!([early_failures, new_writer.failures_beyond_etcd_restarts()].concat(), [""; 0]);
    clusters.delete("hostedcluster/one")
}

pub(crate) fn certificates_renew_without_restart() -> Result<()> {
    let clusters = fresh_namespace("renewal")?;
    let plane = clusters.control_plane("one");
    let brief =
        json!({ "metadata": { "annotations": { "hangar.dev/certificate-lifetime": "10m" } } });
    clusters.apply([
        merged(hosted_cluster("one", json!({})), brief),
        node_pool("workers", "one", json!({})),
    ])?;
    let first = clusters.guest("one")?;
    clusters.until_pool_has("workers", 1)?;
    until_every_node_gives_logs(&first, 1)?;
    let node = first.list("nodes")?.pop().context("there is no Node")?;
    let mut last_expiry = Timestamp::MIN;
    for path in KUBELET_CERTIFICATES {
        let file = file_on(node.name(), path)?;
        let (certificate, key) = file.split_at(file.rfind("-----BEGIN").context("no key")?);
        last_expiry = last_expiry.max(Credential::parse(certificate, key)?.expires_at()?);
    }
    ensure!(last_expiry <= Timestamp::now() + LIFETIME, "a kubelet's lasts until {last_expiry}");
    let (pods, machines) = (identities(&plane, "pods")?, identities(&plane, "machines")?);

    // The next one outlasts the kubelet's first, and so does the writer.
    let kubeconfig = format!("secret/{KUBECONFIG}");
    let issued = clusters.get(&kubeconfig)?;
    clusters.until(&kubeconfig, "a renewal", |secret| secret.at("/data") != issued.at("/data"))?;
    let writer = Writer::start(&admin(&clusters, "second")?)?;
    wait_until(
        "the first certificates to expire",
        LIFETIME,
        || Ok(Timestamp::now() > last_expiry),
    )?;
    ensure!(refusal(first.run("get --raw=/api")).contains("must be logged in"));
    writer.ensure_nothing_lost()?;
    assert_eq!(writer.failures(), [""; 0]);

    let latest = admin(&clusters, "latest")?;
    serve(&latest, "late")?;
    until_prints(&latest, "logs deployment/late", "started")?;
    assert_eq!((identities(&plane, "pods")?, identities(&plane, "machines")?), (pods, machines));
    clusters.delete("hostedcluster/one")
}
