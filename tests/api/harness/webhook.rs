//! The admission service, with the chart's webhook pointed at loopback.

use std::fs;

use anyhow::{Result, ensure};
use hangar_lab::{
    free_ports,
    process::{Run, wait_until},
};
use hangar_tests::{
    Cluster,
    manifests::{hosted_cluster, merged},
};
use serde_json::{Deserializer, Value, json};
use tempfile::NamedTempFile;

use super::{Management, Role, WAIT_TIMEOUT, render_chart};

pub(crate) struct Admission {
    pub(crate) role: Role,
    pub(crate) feature_port: u16,
}

impl Admission {
    /// The label of a namespace where writes go through as they do while the webhook is down.
    pub(crate) const UNCHECKED: &str = "lab.test/unchecked";

    /// Returns once `kubectl apply` gets its verdicts.
    pub(crate) fn start(management: &Management) -> Result<Self> {
        let [webhook_port, feature_port] = free_ports()?;
        install(&management.admin, webhook_port)?;
        let arguments = [
            "--bind-address=127.0.0.1".into(),
            "--webhook-host=127.0.0.1".into(),
            format!("--webhook-port={webhook_port}"),
            format!("--feature-api-port={feature_port}"),
        ];
        let role = Role::start(management, "admission", &arguments)?;
        role.until_ready()?;
        // The API server does not say when it has taken up the caBundle.
        let flawed = hosted_cluster("probe", json!({ "fips": true }));
        let verdict = || warnings(&management.admin, &flawed).err().map(|said| said.to_string());
        let refuses = || Ok(verdict().is_some_and(|said| said.contains("spec.fips")));
        wait_until("the webhook's first refusal", WAIT_TIMEOUT, refuses)?;
        Ok(Self { role, feature_port })
    }
}

fn install(admin: &Cluster, port: u16) -> Result<()> {
    let rendered = render_chart("--show-only=templates/admission.yaml")?;
    let stream =
        admin.command("create --dry-run=client --output=json --filename=-").feed(&rendered)?;
    let mut objects: Vec<Value> =
        Deserializer::from_str(&stream).into_iter().collect::<Result<_, _>>()?;
    let lists = objects.iter_mut().filter_map(|object| object.get_mut("webhooks")?.as_array_mut());
    for webhook in lists.flatten() {
        let path = webhook.pointer("/clientConfig/service/path").and_then(Value::as_str);
        let url = format!("https://127.0.0.1:{port}{}", path.unwrap_or_default());
        // On a busy machine, the chart's short timeout would let writes through.
        let local = json!({
            "clientConfig": { "service": null, "url": url },
            "timeoutSeconds": 30,
            "namespaceSelector": { "matchExpressions": [{ "key": Admission::UNCHECKED, "operator": "DoesNotExist" }] },
        });
        *webhook = merged(webhook.take(), local);
    }
    admin.apply(objects)
}

/// What `kubectl apply` warns of in a dry run, which must succeed.
pub(crate) fn warnings(cluster: &Cluster, object: &Value) -> Result<Vec<String>> {
    let file = NamedTempFile::new()?;
    fs::write(&file, object.to_string())?;
    let output = cluster.command("apply --dry-run=server --filename").arg(file.path()).output()?;
    let said = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "the object was refused: {said}");
    Ok(said.lines().filter_map(|line| line.strip_prefix("Warning: ")).map(String::from).collect())
}
