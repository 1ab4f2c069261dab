//! Creates manifests on the management cluster: all of them, or if one would be refused, none.

use anyhow::{Context, Result, bail};
use hangar_crds::names::ClusterId;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, PostParams},
};
use serde_json::{Value, from_value};

use super::{CREATED_FOR, is_secret};
use crate::{
    json::text,
    management::{Management, call, has_status, optional},
    output,
};

/// With it, a later `kubectl apply` knows which fields have been removed.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(super) struct Creation(Vec<(Api<DynamicObject>, DynamicObject)>);

/// Dry-runs every manifest. Only the namespace is really created, because the API server refuses a
/// dry run in a namespace that does not exist.
pub(super) async fn dry_run(
    management: &Management,
    cluster: &ClusterId,
    manifests: &[Value],
) -> Result<Creation> {
    let mut objects = Vec::new();
    for manifest in manifests {
        if text(manifest, "/kind") == "Namespace" {
            ensure_namespace(management, from_value(manifest.clone())?).await?;
            continue;
        }
        let (api, mut object) = management.dynamic(manifest.clone(), &cluster.namespace)?;
        if !is_secret(manifest) {
            object.annotations_mut().insert(LAST_APPLIED.into(), manifest.to_string());
        }
        match call(api.get_opt(&object.name_any())).await? {
            // It is left over from a run that did not finish, so it is replaced.
            Some(old) if old.labels().get(CREATED_FOR) == Some(&cluster.name) => {
                object.metadata.resource_version = old.resource_version();
            }
            Some(_) => bail!(
                "{} exists already in {}: choose another name, or change it with kubectl",
                title(&object),
                cluster.namespace
            ),
            None => {}
        }
        write(&api, &object, true).await?;
        objects.push((api, object));
    }
    Ok(Creation(objects))
}

impl Creation {
    pub(super) async fn perform(self) -> Result<()> {
        for (api, object) in &self.0 {
            write(api, object, false).await?;
            output::progress(format!("{} created", title(object)));
        }
        Ok(())
    }
}

async fn write(api: &Api<DynamicObject>, object: &DynamicObject, dry_run: bool) -> Result<()> {
    let parameters = PostParams { dry_run, field_manager: Some("hcp".into()) };
    let written = match object.resource_version() {
        Some(_) => call(api.replace(&object.name_any(), &parameters, object)).await,
        None => call(api.create(&parameters, object)).await,
    };
    written.map(drop).with_context(|| format!("cannot create {}", title(object)))
}

/// A tenant may be unable to read or make namespaces, and have one all the same.
async fn ensure_namespace(management: &Management, namespace: Namespace) -> Result<()> {
    match optional(call(management.all().create(&PostParams::default(), &namespace)).await) {
        Ok(Some(_)) => output::progress(format!("namespace/{} created", namespace.name_any())),
        Err(error) if !has_status(&error, 409) => return Err(error),
        _ => {}
    }
    Ok(())
}

fn title(object: &DynamicObject) -> String {
    let kind = object.types.as_ref().map(|types| types.kind.to_lowercase());
    format!("{}/{}", kind.unwrap_or_default(), object.name_any())
}
