//! An API server that answers every write to a host with a conflict.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use axum::{Json, Router};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_lab::process::wait_until;
use hangar_stand_ins::front::Front;
use hangar_tests::manifests::{merged, object};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use super::until_settled;
use crate::harness::{WAIT_TIMEOUT, site};

const PAUSED: &str = "baremetalhost.metal3.io/paused";
const LABELS: &str = r#"controller="baremetalhost",kind="BareMetalHost""#;

pub(super) fn trials() -> Vec<Trial> {
    trials![a_lasting_conflict_is_counted_and_tried_ever_more_slowly]
}

async fn conflict(Json(review): Json<Value>) -> Json<Value> {
    let status = json!({ "code": 409, "reason": "Conflict", "message": "always" });
    let response =
        json!({ "uid": review.pointer("/request/uid"), "allowed": false, "status": status });
    Json(
        json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }),
    )
}

fn webhook(front: &Front) -> Value {
    let rule = json!({
        "apiGroups": ["metal3.io"], "apiVersions": ["*"], "operations": ["UPDATE"],
        "resources": ["baremetalhosts/status"],
    });
    let webhook = json!({
        "name": "conflicts.test.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": { "url": front.url(), "caBundle": BASE64_STANDARD.encode(&front.authority) },
        "objectSelector": { "matchLabels": { "conflicts": "always" } },
        "rules": [rule],
    });
    let (version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
    object(version, kind, "conflicts", json!({ "webhooks": [webhook] }))
}

fn a_lasting_conflict_is_counted_and_tried_ever_more_slowly() -> Result<()> {
    let site = site()?;
    let (hosts, rack, controller) = (&site.hosts, site.rack(1)?, site.controller());
    let serving = Front::serve("127.0.0.1:0".parse()?, Router::new().fallback(conflict));
    let front = site.runtime.block_on(serving)?;
    let [secret, host] = rack.host(0, "contested", json!({}));
    let marks = json!({ "labels": { "conflicts": "always" }, "annotations": { PAUSED: "" } });
    hosts.apply([webhook(&front), secret, merged(host, json!({ "metadata": marks }))])?;
    let probe = r#"patch bmh/contested --subresource=status --dry-run=server --type=merge --patch={"status":{"errorCount":1}}"#;
    wait_until("the webhook", WAIT_TIMEOUT, || {
        Ok(hosts.run(probe).is_err() && !front.calls().is_empty())
    })?;

    let before = front.calls().len();
    hosts.patch("bmh/contested", json!({ "metadata": { "annotations": { PAUSED: null } } }))?;
    wait_until("a write", WAIT_TIMEOUT, || Ok(front.calls().len() > before))?;
    let (first, span) = (front.calls().len(), Duration::from_secs(3));
    sleep(span);
    let writes = front.calls().len() - first;
    ensure!(writes < 60, "{writes} writes in {span:?}");
    let errors = format!(r#"hangar_reconciles_total{{{LABELS},result="error"}}"#);
    wait_until("an error to be counted", WAIT_TIMEOUT, || {
        Ok(controller.metric(&errors).is_some())
    })?;

    hosts.delete("validatingwebhookconfiguration/conflicts")?;
    until_settled(hosts, "contested", "available")?;
    ensure!(controller.metric(&format!("hangar_objects{{{LABELS}}}")) > Some(0));
    controller.until_reconciled("BareMetalHost")
}
