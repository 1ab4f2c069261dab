//! Reconciles that keep failing, and reconciles that never end.

use std::{
    net::{Ipv4Addr, TcpListener},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use hangar_lab::process::wait_until;
use hangar_tests::{
    Cluster, Object,
    manifests::{hosted_cluster, merged, node_pool, object, refusing_webhook, secret},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{CLUSTER, Hosted, WAIT_TIMEOUT, node_port};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
/// By then the retries are at least half of this apart.
const FAILING_FOR: Duration = Duration::from_secs(20);

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_reconcile_that_times_out_says_so,
        a_refusal_whose_words_vary_backs_off_until_a_user_acts,
    ]
}

fn in_namespace(namespace: &str) -> Value {
    json!({ "matchLabels": { "kubernetes.io/metadata.name": namespace } })
}

/// Has a policy refuse every new Deployment in `within`'s namespace, in words that never repeat.
pub(crate) fn refuse_deployments(within: &Cluster) -> Result<()> {
    let rule = json!({
        "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"],
        "operations": ["CREATE"],
    });
    let (name, selector) = (&within.namespace, in_namespace(&within.namespace));
    let policy = json!({ "spec": {
        "matchConstraints": { "resourceRules": [rule], "namespaceSelector": selector },
        "validations": [{ "expression": "false", "messageExpression": "'refused ' + object.metadata.uid" }],
    } });
    let binding = json!({ "spec": { "policyName": name, "validationActions": ["Deny"] } });
    within.apply([
        object(ADMISSION, "ValidatingAdmissionPolicy", name, policy),
        object(ADMISSION, "ValidatingAdmissionPolicyBinding", name, binding),
    ])?;
    // Nothing tells when the API server has taken up a policy.
    wait_until("the policy", WAIT_TIMEOUT, || {
        let tried = within.run("create deployment probe --image=probe --dry-run=server");
        Ok(tried.is_err_and(|error| error.to_string().contains("refused ")))
    })
}

/// How often `object` is written in the next `span`.
pub(crate) fn writes_within(cluster: &Cluster, object: &str, span: Duration) -> usize {
    let mut versions = 0usize;
    let count = |_: &Object| {
        versions += 1;
        false
    };
    // It waits in vain, which is the point.
    cluster.clone().waiting(span).until(object, "nothing", count).ok();
    versions.saturating_sub(1)
}

fn a_refusal_whose_words_vary_backs_off_until_a_user_acts() -> Result<()> {
    let acts = [
        ("retried-edit", CLUSTER, json!({ "spec": { "channel": "stable" } })),
        ("retried-secret", "secret/key", json!({ "metadata": { "labels": { "new": "yes" } } })),
    ];
    thread::scope(|scope| {
        let cases = acts.map(|(home, what, edit)| scope.spawn(move || back_off(home, what, &edit)));
        cases.into_iter().try_for_each(|case| case.join().map_err(|_| anyhow!("it panicked"))?)
    })
}

fn back_off(home: &str, what: &str, edit: &Value) -> Result<()> {
    let hosted = Hosted::new(home)?;
    hosted.provide_namespace()?;
    refuse_deployments(&hosted.plane)?;
    hosted.home.apply([secret("key", json!({ "id_rsa.pub": "ssh-ed25519 AAAA" }))])?;
    hosted.apply(merged(node_port(), json!({ "sshKey": { "name": "key" } })))?;
    hosted.until_says("ReconciliationSucceeded", "False", "refused ")?;

    let writes = writes_within(&hosted.home, CLUSTER, FAILING_FOR);
    eprintln!("{home}: {writes} writes in {FAILING_FOR:?}");
    ensure!((2..=30).contains(&writes), "{writes} writes in {FAILING_FOR:?}");

    // Any change may bring one retry forward, but only an edit brings a third so soon.
    let (mut versions, mut edited) = (0, None);
    hosted.home.until(CLUSTER, "three retries", |_| {
        edited.get_or_insert_with(|| hosted.home.patch(what, edit.clone()).map(|_| Instant::now()));
        versions += 1;
        versions > 4
    })?;
    let took = edited.context("nothing was edited")??.elapsed();
    ensure!(took < FAILING_FOR / 2, "three retries took {took:?} after an edit of {what}");
    Ok(())
}

fn a_reconcile_that_times_out_says_so() -> Result<()> {
    let (hosted, silent) =
        (Hosted::new("timed-out")?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    let url = format!("https://{}", silent.local_addr()?);
    // Together they hold up the write of a finalizer for over a minute, but no write of a status.
    let rule = json!({
        "apiGroups": ["hypershift.openshift.io"], "apiVersions": ["v1beta1"],
        "resources": ["hostedclusters", "nodepools"], "operations": ["UPDATE"],
    });
    let slow = (0..7).map(|n| {
        json!({
            "name": format!("slow-{n}.lab.test"), "clientConfig": { "url": url }, "rules": [rule],
            "namespaceSelector": in_namespace("timed-out"), "failurePolicy": "Ignore",
            "admissionReviewVersions": ["v1"], "sideEffects": "None",
        })
    });
    let probe = Object(refusing_webhook("slow", json!({ "url": url }))).at("/webhooks/0").clone();
    let probe = merged(probe, json!({ "timeoutSeconds": 1 }));
    let webhooks = json!({ "webhooks": Value::from_iter(slow.chain([probe])) });
    hosted.home.apply([object(ADMISSION, "MutatingWebhookConfiguration", "slow", webhooks)])?;
    wait_until("the webhooks", WAIT_TIMEOUT, || {
        Ok(hosted.home.run("create configmap slow --dry-run=server").is_err())
    })?;
    hosted.home.apply([hosted_cluster("one", node_port()), node_pool("one", "one", json!({}))])?;

    let words = "timed out, and will be retried: look for a slow admission webhook";
    hosted.until_says("ReconciliationSucceeded", "False", words)?;
    hosted.home.until_says("nodepool/one", "Ready", "False", words)?;

    // Calls that are under way end with the listener.
    hosted.home.delete("mutatingwebhookconfiguration/slow")?;
    drop(silent);
    hosted.until_published()?;
    hosted.home.until_says("nodepool/one", "Ready", "False", "to be available").map(drop)
}
