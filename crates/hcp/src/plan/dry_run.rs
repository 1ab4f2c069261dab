//! Has the API server say what an apply would store, with its defaults and its rules.

use anyhow::{Context, Result};
use hangar_crds::HostedCluster;
use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    create::LAST_APPLIED,
    files::Document,
    json::{merged, text},
    management::{Management, call},
};

/// Whether the document is of a kind that a controller reads.
pub(super) fn is_relevant(document: &Document) -> bool {
    is_cluster_or_pool(document)
        || text(&document.value, "/apiVersion") == "v1"
            && ["Secret", "ConfigMap"].contains(&document.kind())
}

pub(super) fn is_cluster_or_pool(document: &Document) -> bool {
    text(&document.value, "/apiVersion") == HostedCluster::api_version(&())
        && ["HostedCluster", "NodePool"].contains(&document.kind())
}

/// The object that applying `document` would change.
pub(super) async fn stored(
    management: &Management,
    document: &Document,
    namespace: &str,
) -> Result<Option<DynamicObject>> {
    let (api, _) = management.dynamic(document.value.clone(), namespace)?;
    call(api.get_opt(document.name())).await
}

/// Returns what an apply would store: a server-side apply if there is a `manager`, and otherwise a
/// plain `kubectl apply`.
pub(super) async fn apply(
    management: &Management,
    document: &Document,
    namespace: &str,
    manager: Option<&str>,
) -> Result<Value> {
    let manifest =
        merged(document.value.clone(), json!({ "metadata": { "namespace": namespace } }));
    let (api, _) = management.dynamic(manifest.clone(), namespace)?;
    // Its namespace may not exist yet either. The offline checks have seen it.
    let Some(live) = call(api.get_opt(document.name())).await? else { return Ok(manifest) };

    let (parameters, patch) = match manager {
        Some(manager) => (PatchParams::apply(manager).force(), Patch::Apply(manifest)),
        None => {
            let last = live
                .annotations()
                .get(LAST_APPLIED)
                .and_then(|text| serde_json::from_str(text).ok());
            (
                PatchParams::default(),
                Patch::Merge(with_removals(manifest, &last.unwrap_or_default())),
            )
        }
    };
    let stored = call(api.patch(document.name(), &parameters.dry_run(), &patch)).await;
    let file = document.file.as_deref().unwrap_or_default();
    let line = document.line("spec");
    Ok(json!(stored.with_context(|| format!("{file}:{line}: the apply would be refused"))?))
}

/// A merge patch that also removes what was `last` applied and is no longer in the manifest.
fn with_removals(manifest: Value, last: &Value) -> Value {
    let (Value::Object(fields), Value::Object(last)) = (&manifest, last) else { return manifest };
    let removed = last.keys().map(|key| (key, Value::Null));
    let kept = fields.iter().map(|(key, field)| {
        (key, with_removals(field.clone(), last.get(key).unwrap_or(&Value::Null)))
    });
    removed.chain(kept).collect()
}
