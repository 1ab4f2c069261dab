//! Reads and writes the Machines of one cluster.

use std::sync::Arc;

use hangar_controller_kit::Cache;
use hangar_crds::{Machine, names::ClusterId};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::Shared;

/// A client and a cache, limited to one cluster's Machines.
pub(crate) struct MachineApi<'a> {
    pub(crate) api: Api<Machine>,
    /// Held while a machine is given an address or a name that no other may have.
    pub(crate) assignment_lock: &'a Mutex<()>,
    cache: &'a Cache<Arc<Machine>>,
    cluster: ClusterId,
}

impl Shared {
    pub(crate) fn machines(&self, cluster: &ClusterId) -> MachineApi<'_> {
        MachineApi {
            api: self.context.api(&cluster.control_plane_namespace()),
            assignment_lock: &self.assignment_lock,
            cache: &self.watches.machines,
            cluster: cluster.clone(),
        }
    }
}

impl MachineApi<'_> {
    pub(crate) fn cached(&self) -> Vec<Arc<Machine>> {
        let all = self.cache.within(&self.cluster.control_plane_namespace()).into_iter();
        all.map(|(_, machine)| machine).filter(|m| m.spec.cluster == self.cluster).collect()
    }

    /// Unlike the cache, this includes our own last write.
    pub(crate) async fn fresh(&self) -> kube::Result<Vec<Arc<Machine>>> {
        let all = self.api.list(&ListParams::default()).await?.into_iter();
        Ok(all.filter(|m| m.spec.cluster == self.cluster).map(Arc::new).collect())
    }

    /// Merges `spec` into the Machine's, and replaces `machine` with the result.
    pub(crate) async fn record(&self, machine: &mut Machine, spec: Value) -> kube::Result<()> {
        let patch = Patch::Merge(json!({ "spec": spec }));
        *machine = self.api.patch(&machine.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }
}
