//! Restores to a time when the cluster had other workers, or other CAs and keys.

use std::{
    collections::BTreeMap,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    check_network,
    process::{Run, wait_until},
    registry::PROBE_IMAGE,
};
use hangar_pki::certificates_der;
use hangar_tests::{
    Cluster, Object,
    manifests::{hosted_cluster, node_pool, object},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{SECRETS, WAIT, WAIT_TIMEOUT, back_up, replicated, start};
use crate::rotation::{accepts_token, admin, stored_token, until_prints};

/// From the API serving the backup's data to the application answering as it did then.
const RECOVERY: Duration = Duration::from_secs(60);
const BEFORE: &str = "before";

/// A web server behind a load balancer. It answers with one word.
pub(super) struct Application {
    guest: Cluster,
    address: String,
}

impl Application {
    pub(super) fn start(guest: &Cluster) -> Result<Self> {
        let ports = json!([{ "port": 80, "targetPort": 8080 }]);
        let spec = json!({ "type": "LoadBalancer", "selector": { "app": "web" }, "ports": ports });
        guest
            .apply([deployment(BEFORE), object("v1", "Service", "web", json!({ "spec": spec }))])?;
        let service = guest.until_is("service/web", "hangar.dev/LoadBalancerReady")?;
        let address = service.text("/status/loadBalancer/ingress/0/ip").into();
        let application = Self { guest: guest.clone(), address };
        wait_until("the application", WAIT_TIMEOUT, || Ok(application.says(BEFORE)))?;
        Ok(application)
    }

    /// So that only pods which a restore has brought back can give the first answer.
    fn change(&self) -> Result<()> {
        self.guest.apply([deployment("after")])?;
        self.guest.run("rollout status deployment/web --timeout=4m")?;
        wait_until("its new answer", WAIT_TIMEOUT, || Ok(self.says("after")))
    }

    fn says(&self, word: &str) -> bool {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--max-time", "2", &self.address]);
        curl.read().is_ok_and(|answer| answer.trim() == word)
    }

    /// Restores the cluster `one`, and checks that it works again on today's workers by itself.
    pub(super) fn ensure_restored(&self, clusters: &Cluster, backup: &Object) -> Result<()> {
        let (guest, plane) = (&self.guest, clusters.control_plane("one"));
        self.change()?;
        let (nodes, machines) = (ready_nodes(guest)?, plane.uids("machines,virtualmachines")?);
        let mut hcp =
            clusters.hcp(&format!("restore one --from={} {SECRETS} {WAIT}", backup.name()))?;
        let hcp = hcp.stderr(Stdio::piped()).spawn()?;

        let word = "/spec/template/spec/containers/0/env/0/value";
        wait_until("the API to serve the backup", WAIT_TIMEOUT, || {
            Ok(guest
                .get("deployment/web --request-timeout=3s")
                .is_ok_and(|web| web.text(word) == BEFORE))
        })?;
        let served = Instant::now();
        let answered = wait_until("the application to answer", WAIT_TIMEOUT, || {
            if is_ready(clusters)? {
                assert_eq!(ready_nodes(guest)?, nodes, "the status says Ready too early");
            }
            Ok(self.says(BEFORE))
        });
        let seen =
            || guest.run("get nodes,pods --all-namespaces --output=wide").unwrap_or_default();
        answered.with_context(seen)?;
        let delay = served.elapsed();
        eprintln!("{}: the application answered {delay:.0?} after the API", clusters.namespace);

        let hcp = hcp.wait_with_output()?;
        let told = String::from_utf8(hcp.stderr)?;
        ensure!(hcp.status.success() && !told.contains("--release"), "{told}\n{}", seen());
        assert_eq!(ready_nodes(guest)?, nodes);
        for pod in guest.list("pods --all-namespaces")? {
            let node = pod.text("/spec/nodeName");
            ensure!(node.is_empty() || nodes.contains_key(node), "{} is on {node}", pod.name());
        }
        assert_eq!(clusters.names("events --field-selector=reason=RestoreIncomplete")?, [""; 0]);
        wait_until("the status to say Ready", WAIT_TIMEOUT, || is_ready(clusters))?;
        assert_eq!(plane.uids("machines,virtualmachines")?, machines);
        ensure!(delay < RECOVERY, "the application took {delay:.0?}; hcp said:\n{told}");
        Ok(())
    }
}

fn deployment(word: &str) -> Value {
    let shell = "echo $WORD >/tmp/index.html; exec httpd -f -p 8080 -h /tmp";
    let container = json!({
        "name": "web",
        "image": PROBE_IMAGE,
        "command": ["sh", "-c", shell],
        "env": [{ "name": "WORD", "value": word }],
    });
    let pod = json!({ "terminationGracePeriodSeconds": 0, "containers": [container] });
    let labels = json!({ "app": "web" });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    object("apps/v1", "Deployment", "web", json!({ "spec": spec }))
}

/// What must be the same after a restore, for each Node. One that is not Ready has nothing.
fn ready_nodes(guest: &Cluster) -> Result<BTreeMap<String, Option<Value>>> {
    let entry = |node: &Object| {
        let kept = ["/spec/podCIDRs", "/spec/providerID", "/metadata/labels"].map(|at| node.at(at));
        (node.name().into(), node.is("Ready").then(|| json!(kept)))
    };
    Ok(guest.list("nodes")?.iter().map(entry).collect())
}

fn is_ready(clusters: &Cluster) -> Result<bool> {
    let listed = Object(serde_json::from_str(&clusters.hcp("list --output=json")?.read()?)?);
    let state = listed.text("/items/0/state");
    ensure!(!state.is_empty(), "hcp lists no state: {listed:?}");
    Ok(state == "Ready")
}

/// Has the pool `workers` replace its one machine.
pub(super) fn begin_roll(clusters: &Cluster) -> Result<String> {
    let old = clusters.control_plane("one").names("machines")?.concat();
    let restart = format!("hypershift.openshift.io/restart-date={}", Timestamp::now());
    clusters.run(&format!("annotate nodepool/workers {restart}"))?;
    Ok(old)
}

pub(super) fn finish_roll(clusters: &Cluster, old: &str) -> Result<()> {
    clusters.control_plane("one").until_gone(old)?;
    clusters.until_pool_has("workers", 1).map(drop)
}

fn resize(clusters: &Cluster, size: usize) -> Result<()> {
    clusters.run(&format!("scale nodepool/workers --replicas={size}"))?;
    clusters.until_pool_has("workers", size).map(drop)
}

pub(crate) fn restore_after_a_pool_is_resized() -> Result<()> {
    let (_s3, clusters) = start("resized")?;
    clusters
        .apply([hosted_cluster("one", replicated()), node_pool("workers", "one", json!({}))])?;
    let guest = clusters.guest("one")?;
    let application = Application::start(&guest)?;
    let (first, small) = (guest.names("nodes")?.concat(), back_up(&clusters, "backups")?);

    resize(&clusters, 2)?;
    let large = back_up(&clusters, "backups")?;
    application.ensure_restored(&clusters, &small)?;
    check_network(&guest.kubeconfig)?;
    clusters.ensure_any_member_can_stop("one", &guest)?;

    // The worker that stays has had another Node since this backup, and ran none of its pods.
    let first = first.replace("node/", "machine/");
    let goes_first = format!("annotate {first} cluster.x-k8s.io/delete-machine=yes");
    clusters.control_plane("one").run(&goes_first)?;
    resize(&clusters, 1)?;
    application.ensure_restored(&clusters, &large)?;
    clusters.ensure_any_member_can_stop("one", &guest)?;
    clusters.delete("hostedcluster/one")?;
    clusters.ensure_nothing_left("one")
}

pub(crate) fn restore_after_new_cas_and_keys() -> Result<()> {
    let (_s3, clusters) = start("rekeyed")?;
    clusters.apply([hosted_cluster("one", json!({})), node_pool("workers", "one", json!({}))])?;
    let old = clusters.guest("one")?;
    let address = Application::start(&old)?.address;
    old.apply([stored_token()])?;
    old.until("secret/stored-token", "a token", |secret| secret.at("/data/token").is_string())?;
    let (old_token, backup) =
        (old.secret("stored-token", "token")?, back_up(&clusters, "backups")?);

    for flags in ["", "--complete"] {
        clusters.hcp(&format!("rotate one {flags} --wait --timeout=12m"))?.read()?;
    }
    let guest = admin(&clusters, "new")?;
    Application { guest: guest.clone(), address }.ensure_restored(&clusters, &backup)?;

    ensure!(!accepts_token(&guest, &old_token)?, "the restore has brought an old token back");
    ensure!(accepts_token(&guest, &guest.secret("stored-token", "token")?)?);
    let extensions =
        guest.within("kube-system").get("configmap/extension-apiserver-authentication")?;
    assert_eq!(certificates_der(extensions.text("/data/client-ca-file")).len(), 1);
    // A restored pod trusts the API, and kube-proxy and CoreDNS learn of a new Service.
    guest.run("expose deployment/web --name=later --port=8080")?;
    until_prints(&guest, "exec deployment/web -- kubectl auth whoami", "system:serviceaccount")?;
    until_prints(&guest, "exec deployment/web -- timeout 3 wget -qO- http://later:8080", BEFORE)?;
    clusters.delete("hostedcluster/one")
}
