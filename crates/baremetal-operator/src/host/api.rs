//! Reads and writes a BareMetalHost. Each write fails with a conflict if the object has changed
//! since it was read, so nothing is recorded that was decided on stale data.

use std::fmt::Debug;

use hangar_blueprint::digest;
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{BareMetalHostStatus, FINALIZER, annotation},
};
use jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::host::{
    HostController, data,
    registry::HostHandle,
    state_machine::{DiskState, PlanContext},
};

impl HostController {
    /// Reads the host from the API server. None if it is gone, even if another has taken its name.
    pub(super) async fn read(&self, handle: &HostHandle) -> kube::Result<Option<BareMetalHost>> {
        let host = self.context.api::<BareMetalHost>(&handle.key.namespace);
        let host = host.get_opt(&handle.key.name).await?;
        Ok(host.filter(|host| host.metadata.uid.as_ref() == Some(&handle.uid)))
    }

    pub(super) fn plan_context(&self, host: &BareMetalHost) -> PlanContext<'_> {
        let namespace = host.namespace().unwrap_or_default();
        let version = |name| self.secrets.get(&namespace, name)?.resource_version();
        let versions: Vec<_> = data::names(host).map(version).collect();
        let remedies =
            [annotation::SHARED_DISKS, annotation::OWN_DISKS, annotation::SKIP_ERASE_AFTER];
        let remedies = remedies.map(|key| host.annotations().get(key));
        let inputs = digest(&(host.metadata.generation, versions, remedies));
        PlanContext { now: Timestamp::now(), policy: &self.policy, inputs }
    }

    /// Writes `status` if it differs, logs a new state, and publishes an Event for a new error.
    pub(super) async fn write_status(
        &self,
        host: BareMetalHost,
        status: BareMetalHostStatus,
    ) -> kube::Result<BareMetalHost> {
        if host.status.as_ref() == Some(&status) {
            return Ok(host);
        }
        let metadata = json!({ "resourceVersion": host.resource_version() });
        let patch = Patch::Merge(json!({ "metadata": metadata, "status": status }));
        let api = self.api_of(&host);
        let params = PatchParams::default();
        let written = api.patch_status(&host.name_any(), &params, &patch).await?;

        if written.state() != host.state() {
            tracing::info!(state = %written.state(), "entered a new state");
        }
        let old_error = host.status.as_ref().and_then(|old| old.error_message.as_ref());
        if let Some(error) = status.error_message.as_ref().filter(|&new| Some(new) != old_error) {
            self.context.warning(&host.object_ref(&()), "HostError", error).await;
        }
        Ok(written)
    }

    /// Adds the finalizer, updates the annotations about the disks, and removes the `handled_annotations`
    /// annotations.
    pub(super) async fn write_metadata(
        &self,
        host: BareMetalHost,
        disks: DiskState,
        root_disk: Option<String>,
        handled_annotations: &[&str],
    ) -> kube::Result<BareMetalHost> {
        let handled_annotations =
            handled_annotations.iter().filter(|&&key| host.annotations().contains_key(key));
        let mut annotations: Map<_, _> =
            handled_annotations.map(|&key| (key.into(), Value::Null)).collect();
        if DiskState::of(&host) != Some(disks) {
            annotations.insert(annotation::DISKS.into(), disks.as_str().into());
        }
        if host.annotations().get(annotation::ROOT_DISK) != root_disk.as_ref() {
            annotations.insert(annotation::ROOT_DISK.into(), root_disk.into());
        }
        let lacks_finalizer = !is_held(&host) && host.metadata.deletion_timestamp.is_none();
        if annotations.is_empty() && !lacks_finalizer {
            return Ok(host);
        }
        let mut finalizers = host.finalizers().to_vec();
        if lacks_finalizer {
            finalizers.push(FINALIZER.into());
        }
        let changes = json!({ "annotations": annotations, "finalizers": finalizers });
        patch_metadata(&self.api_of(&host), &host, changes).await
    }

    pub(super) async fn release(&self, host: &BareMetalHost) -> kube::Result<()> {
        let others: Vec<_> = host.finalizers().iter().filter(|&name| name != FINALIZER).collect();
        patch_metadata(&self.api_of(host), host, json!({ "finalizers": others })).await.map(drop)
    }

    fn api_of(&self, host: &BareMetalHost) -> Api<BareMetalHost> {
        self.context.api(&host.namespace().unwrap_or_default())
    }
}

pub(super) fn is_held(host: &BareMetalHost) -> bool {
    host.finalizers().iter().any(|name| name == FINALIZER)
}

pub(super) fn is_conflict(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_conflict())
}

pub(super) async fn patch_metadata<K>(
    api: &Api<K>,
    object: &K,
    mut changes: Value,
) -> kube::Result<K>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    if let Some(fields) = changes.as_object_mut() {
        fields.insert("resourceVersion".into(), json!(object.resource_version()));
    }
    let patch = Patch::Merge(json!({ "metadata": changes }));
    api.patch(&object.name_any(), &PatchParams::default(), &patch).await
}
