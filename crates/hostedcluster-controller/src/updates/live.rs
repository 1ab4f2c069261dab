//! Reads a component's workload and files whole, which the watches do not keep.

use hangar_blueprint::{DIGEST, Files, component::Component, files_in};
use hangar_controller_kit::{Applier, Context};
use hangar_crds::names::{ClusterId, label};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::Secret,
};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde_json::Value;

/// `kubectl rollout restart` sets it, and must go on owning it.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub(crate) struct Live {
    /// None if putting it back would restart its pods in any case.
    pub(super) workload: Option<AppliedWorkload>,
    pub(super) files: Files,
}

pub(super) struct AppliedWorkload {
    /// The digest of the manifest that it was applied from.
    pub(super) digest: String,
    pub(super) template: Value,
}

impl Live {
    pub(crate) async fn read(
        context: &Context,
        applier: &Applier,
        id: &ClusterId,
        component: Component,
    ) -> kube::Result<Self> {
        let namespace = id.control_plane_namespace();
        let name = component.name();
        let kind = match component {
            Component::Etcd => ApiResource::erase::<StatefulSet>(&()),
            _ => ApiResource::erase::<Deployment>(&()),
        };
        let workload = applier.api(&kind, Some(&namespace)).get_opt(name).await?;
        let secret = context.api::<Secret>(&namespace).get_opt(name).await?;
        Ok(Self {
            workload: workload.filter(|_| secret.is_some()).and_then(applied),
            files: secret.map(files_in).unwrap_or_default(),
        })
    }

    /// The files that would go, or change. Certificates and keys are not held back from changing.
    pub(super) fn files_unlike<'a>(
        &'a self,
        rendered: &'a Files,
    ) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.files.iter().filter(|&(name, text)| {
            rendered.get(name).is_none_or(|new| new != text && !text.starts_with("-----BEGIN"))
        })
    }
}

fn applied(mut workload: DynamicObject) -> Option<AppliedWorkload> {
    if is_edited(&workload) || workload.data.pointer("/spec/replicas")? == 0 {
        return None;
    }
    let mut template = workload.data.pointer_mut("/spec/template")?.take();
    let metadata = template.get_mut("metadata")?.as_object_mut()?;
    // Older API servers add it, as null.
    metadata.remove("creationTimestamp");
    metadata.get_mut("annotations")?.as_object_mut()?.remove(RESTARTED_AT);
    Some(AppliedWorkload { digest: workload.annotations().get(DIGEST)?.clone(), template })
}

/// Whether someone else has taken over its image or its flags while Hangar was down.
fn is_edited(workload: &DynamicObject) -> bool {
    let name = workload.name_any();
    let container = format!(r#"/f:spec/f:template/f:spec/f:containers/k:{{"name":"{name}"}}"#);
    let entries = workload.managed_fields().iter();
    let own = entries.filter(|entry| entry.manager.as_deref() == Some(label::HANGAR));
    own.filter_map(|entry| entry.fields_v1.as_ref()).any(|owned| {
        ["image", "args"].iter().any(|f| owned.0.pointer(&format!("{container}/f:{f}")).is_none())
    })
}
