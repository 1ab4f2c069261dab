//! Notices that a cluster has been restored on another management cluster.

use std::time::Duration;

use hangar_backup::Address;
use hangar_blueprint::record::Record;
use hangar_controller_kit::Action;
use hangar_crds::{Backup, HostedCluster, backup::OWNED_ELSEWHERE};
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{BackupSummary, Backups, transfer::record_of};
use crate::Error;

/// Short enough to stop the cluster here before it sweeps or repairs machines that another
/// management cluster now owns.
const OWNER_CHECK_INTERVAL: Duration = Duration::from_secs(60);

impl Backups {
    /// Polls the storage for a new owner. Of a cluster's Backups in one folder, only the newest
    /// polls.
    pub(super) async fn watch_owner(&self, backup: &Backup) -> Result<Action, Error> {
        let id = backup.cluster_id();
        let own = BackupSummary::of(backup);
        let name = backup.name_any();
        let has_successor = self.all.within(&id.namespace).iter().any(|(other_name, other)| {
            (&other.cluster, &other.folder) == (&own.cluster, &own.folder)
                && (other.created, other_name) > (own.created, &name)
        });
        let mark = backup.status.as_ref().and_then(|status| status.mark.as_deref());
        let Some((url, mark)) = backup.stored_at().zip(mark).filter(|_| !has_successor) else {
            return Ok(Action::await_change());
        };
        self.check_owner(backup, &url.parse()?, mark).await?;
        Ok(Action::requeue(OWNER_CHECK_INTERVAL))
    }

    async fn check_owner(
        &self,
        backup: &Backup,
        stored: &Address,
        mark: &str,
    ) -> Result<(), Error> {
        let context = &self.storage.context;
        let id = backup.cluster_id();
        let clusters = context.api::<HostedCluster>(&id.namespace);
        let cluster = clusters.get_opt(&id.name).await?;
        let Some(cluster) = cluster.filter(|cluster| !cluster.is_owned_elsewhere()) else {
            return Ok(());
        };
        let repository = self.storage.open(&id.namespace, &backup.spec.storage).await?;
        // A restore on this management cluster writes the owner file before the record, so the
        // holder is compared as well as the epoch.
        let owner = repository.owner(stored, mark).await?;
        let Some(owner) =
            owner.filter(|owner| Some(&owner.holder) != cluster.metadata.uid.as_ref())
        else {
            return Ok(());
        };
        let Some(secret) = record_of(context, &id).await? else { return Ok(()) };
        let record = Record::from_secret(&secret)?;
        if record.mark == mark && record.owner_epoch < owner.epoch {
            let note = format!("restored elsewhere, with the owner epoch {}", owner.epoch);
            let metadata =
                json!({ "uid": cluster.uid(), "annotations": { OWNED_ELSEWHERE: note } });
            let patch = Patch::Merge(json!({ "metadata": metadata }));
            clusters.patch(&id.name, &PatchParams::default(), &patch).await?;
            context.warning(&cluster.object_ref(&()), "OwnedElsewhere", &note).await;
        }
        Ok(())
    }
}
