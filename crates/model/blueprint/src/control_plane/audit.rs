//! The API server's audit policy, and where its events go.

use hangar_crds::hosted_cluster::{Audit, AuditProfile};
use serde_json::{Value, json};

use super::pod::Program;
use crate::validated::ValidatedCluster;

pub(super) fn add(server: &mut Program, validated: &ValidatedCluster) {
    let configuration = validated.cluster.spec.configuration.as_ref();
    let audit = configuration.and_then(|c| c.api_server.as_ref()?.audit.clone());
    let webhook = validated.inputs.audit_webhook.as_ref().map(|webhook| &webhook.kubeconfig);
    if audit.is_none() && webhook.is_none() {
        return;
    }
    server.config(
        "audit-policy-file",
        "audit.json",
        &policy(&audit.unwrap_or_default()).to_string(),
    );
    match webhook {
        Some(webhook) => server
            .config("audit-webhook-config-file", "audit-webhook.json", webhook)
            .flag("audit-webhook-batch-max-wait", "5s"),
        None => server.flag("audit-log-path", "-"),
    };
}

fn policy(audit: &Audit) -> Value {
    let noise = [
        json!({
            "level": "None",
            "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"],
        }),
        json!({ "level": "None", "resources": [{ "group": "", "resources": ["events"] }] }),
    ];
    let for_groups = audit.custom_rules.iter().flat_map(|custom| {
        rules(custom.profile).into_iter().map(|mut rule| {
            if let Some(fields) = rule.as_object_mut() {
                fields.insert("userGroups".into(), json!([custom.group]));
            }
            rule
        })
    });
    let rules: Vec<_> = noise.into_iter().chain(for_groups).chain(rules(audit.profile)).collect();
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "omitManagedFields": true,
        "rules": rules,
    })
}

/// The first rule that matches a request decides, and the last of these matches all.
fn rules(profile: AuditProfile) -> Vec<Value> {
    let metadata = json!({ "level": "Metadata" });
    let no_credentials = json!({
        "level": "Metadata",
        "resources": [
            { "group": "", "resources": ["secrets", "serviceaccounts/token"] },
            { "group": "authentication.k8s.io", "resources": ["tokenreviews"] },
        ],
    });
    let writes = ["create", "update", "patch", "delete", "deletecollection"];
    match profile {
        AuditProfile::None => vec![json!({ "level": "None" })],
        AuditProfile::Default => vec![metadata],
        AuditProfile::WriteRequestBodies => {
            vec![no_credentials, json!({ "level": "RequestResponse", "verbs": writes }), metadata]
        }
        AuditProfile::AllRequestBodies => {
            vec![no_credentials, json!({ "level": "RequestResponse" })]
        }
    }
}
