//! What a round does on the management cluster: deleting a member's pod or PVC, and Events.

use std::fmt::Debug;

use hangar_controller_kit::Context;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Preconditions},
};
use serde::de::DeserializeOwned;

use super::{EtcdTarget, round::MemberResources, target::MemberSlot};

/// One control plane's pods and PVCs.
pub(super) struct ControlPlaneResources<'a> {
    context: &'a Context,
    target: &'a EtcdTarget,
    namespace: String,
}

impl<'a> ControlPlaneResources<'a> {
    pub(super) fn new(context: &'a Context, target: &'a EtcdTarget) -> Self {
        Self { context, target, namespace: target.id.control_plane_namespace() }
    }
}

impl MemberResources for ControlPlaneResources<'_> {
    async fn restart(&self, slot: &MemberSlot) -> kube::Result<()> {
        let uid = slot.pod.as_ref().and_then(|pod| pod.uid.clone());
        delete_exactly(&self.context.api::<Pod>(&self.namespace), &slot.member.name, uid).await
    }

    async fn discard(&self, slot: &MemberSlot) -> kube::Result<()> {
        if let Some(pod) = &slot.pod {
            // The volume may be the next pod's already.
            let named =
                ListParams::default().fields(&format!("metadata.name={}", slot.member.name));
            let fresh = self.context.api::<Pod>(&self.namespace).list_metadata(&named).await?;
            if !fresh.iter().any(|fresh| fresh.metadata.uid == pod.uid) {
                return Ok(());
            }
        }
        let pvcs = self.context.api::<PersistentVolumeClaim>(&self.namespace);
        let uid = slot.pvc.as_ref().and_then(|pvc| pvc.uid.clone());
        delete_exactly(&pvcs, &slot.member.pvc_name(), uid).await?;
        self.restart(slot).await
    }

    async fn event(&self, reason: &'static str, note: &str) {
        self.context.event(&self.target.object, reason, note).await;
    }
}

/// Deletes the object that was seen, and no successor of the same name.
async fn delete_exactly<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
    uid: Option<String>,
) -> kube::Result<()> {
    let Some(uid) = uid else { return Ok(()) };
    let same = Preconditions { uid: Some(uid), resource_version: None };
    match api.delete_opt(name, &DeleteParams::default().preconditions(same)).await {
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
        result => result.map(drop),
    }
}
