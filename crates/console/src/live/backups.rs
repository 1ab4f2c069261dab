//! A cluster's backups. A management cluster may not have the CRD, and the page does without it.

use std::cmp::Reverse;

use jiff::Timestamp;
use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};

use super::cache::Unavailable;

const MAX_BACKUPS: usize = 10;

/// Only the fields that are shown.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "hangar.dev", version = "v1alpha1", kind = "Backup", namespaced)]
#[kube(status = "BackupStatus", schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub(super) struct BackupSpec {
    cluster_name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BackupStatus {
    phase: Option<String>,
    message: Option<String>,
    url: Option<String>,
    size_bytes: Option<i64>,
    taken_at: Option<Timestamp>,
    version: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Backups {
    /// The newest first.
    latest: Vec<BackupView>,
    /// How many more there are.
    older: usize,
    /// Why none is shown.
    gap: Option<Unavailable>,
}

#[derive(Serialize)]
struct BackupView {
    name: String,
    /// The moment whose data it holds, or else when it was asked for.
    time: Option<Timestamp>,
    #[serde(flatten)]
    status: BackupStatus,
}

impl Backups {
    pub(super) fn of(cluster: &str, in_namespace: Result<Vec<Backup>, Unavailable>) -> Self {
        let own = in_namespace.iter().flatten().filter(|one| one.spec.cluster_name == cluster);
        let mut latest: Vec<_> = own.map(BackupView::of).collect();
        latest.sort_by_key(|backup| Reverse(backup.time));
        let older = latest.len().saturating_sub(MAX_BACKUPS);
        latest.truncate(MAX_BACKUPS);
        Self { latest, older, gap: in_namespace.err() }
    }
}

impl BackupView {
    fn of(backup: &Backup) -> Self {
        let status = backup.status.clone().unwrap_or_default();
        let time = status.taken_at.or(backup.creation_timestamp().map(|time| time.0));
        Self { name: backup.name_any(), time, status }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_newest_of_its_own_are_shown_and_the_rest_are_counted() {
        let backup = |cluster: &str, day: usize| {
            let status = json!({ "takenAt": format!("2026-01-{day:02}T00:00:00Z") });
            let metadata = json!({ "name": "b" });
            let spec = json!({ "clusterName": cluster });
            from_value(json!({ "metadata": metadata, "spec": spec, "status": status })).unwrap()
        };
        let all = (1..=12).map(|day| backup("one", day)).chain([backup("other", 20)]);
        let Backups { latest, older, .. } = Backups::of("one", Ok(all.collect()));
        assert_eq!((latest.len(), older), (10, 2));
        assert_eq!(json!(latest[0].time), "2026-01-12T00:00:00Z");
    }
}
