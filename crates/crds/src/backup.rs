//! Backup and BackupSchedule, and the annotations that a restore leaves on a cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    HostedCluster,
    common::LocalRef,
    conditions::{Condition, ConditionStatus},
    names::ClusterId,
    schema::{DNS_NAME, immutable, keyed_by},
};

/// On a HostedCluster: a new value, `BACKUP` or `BACKUP/any-text`, restores it from that Backup.
/// No machine is removed, repaired or scaled away until [`MACHINES_HELD`] is false for that value.
pub const RESTORE_FROM: &str = "hangar.dev/restore-from";
/// On a HostedCluster: its API stops here, and its machines are left alone, also if it is deleted.
pub const OWNED_ELSEWHERE: &str = "hangar.dev/owned-elsewhere";
/// On a HostedCluster: the Secret with the credentials for an `s3://` `restoreSnapshotURL`.
pub const SNAPSHOT_CREDENTIALS: &str = "hangar.dev/snapshot-credentials";
/// The label on a Backup that names the BackupSchedule which made it, and which prunes it.
pub const SCHEDULE: &str = "hangar.dev/backup-schedule";
/// A HostedCluster's condition, once a restore has been asked for.
pub const RESTORED: &str = "HostedClusterRestoredFromBackup";
/// That condition's reason when the cluster stays as it was.
pub const RESTORE_REFUSED: &str = "RestoreRefused";
/// That condition's reason from the switch to the restored data until the control plane serves it.
pub const RESTORE_STARTING: &str = "Starting";
/// That condition's reason while the API serves the restored data and the workers come back.
pub const RESTORE_REJOINING: &str = "Rejoining";
/// A HostedCluster's condition under [`RESTORE_FROM`]: the restore keeps every machine.
pub const MACHINES_HELD: &str = "MachinesHeld";
/// That condition's reason while the instances made since the backup are given Machines.
pub const ADOPTING: &str = "AdoptingInstances";
/// On a cluster's cloud account: the value of [`RESTORE_FROM`] for which every instance has a Machine.
pub const ADOPTED_FOR: &str = "hangar.dev/instances-adopted-for";
/// The reason of a cluster's `Available` and a schedule's `Ready` under [`OWNED_ELSEWHERE`].
pub const STOPPED: &str = "OwnedElsewhere";
/// A BackupSchedule's condition: it is valid, and its backups are neither failing nor overdue.
pub const SCHEDULE_READY: &str = "Ready";

/// What to back up, and where. It cannot be changed.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hangar.dev",
    version = "v1alpha1",
    kind = "Backup",
    namespaced,
    status = "BackupStatus",
    doc = "One encrypted copy of a hosted cluster's etcd, keys and objects, in S3 storage. \
           Deleting it leaves the stored copy.",
    derive = "PartialEq",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Bytes", type_ = "integer", json_path = ".status.sizeBytes"),
    printcolumn(name = "Taken", type_ = "date", json_path = ".status.takenAt"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message")
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = immutable)]
pub struct BackupSpec {
    /// The HostedCluster, in the same namespace.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME))]
    pub cluster_name: String,
    /// Where the backup is stored.
    pub storage: BackupStorage,
    /// Takes no backup, and checks the stored one whose whole URL is `storage.url`.
    #[serde(default)]
    pub existing: bool,
}

/// The S3 bucket that holds backups, and the Secrets to reach it and to encrypt them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStorage {
    /// `s3://BUCKET` or `s3://BUCKET/PREFIX`.
    #[schemars(length(max = 700), pattern(r"^s3://[^/]+"))]
    pub url: String,
    /// A Secret with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, and as needed `AWS_REGION`,
    /// `AWS_ENDPOINT_URL`, `AWS_SESSION_TOKEN` and `ca.crt`.
    pub credentials_secret: LocalRef,
    /// A Secret whose `key` has at least 32 random bytes. Keep a copy elsewhere: without it the
    /// backup cannot be read.
    pub key_secret: LocalRef,
}

/// The backup's progress and result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupStatus {
    /// `Completed` and `Failed` are final. A Backup that cannot start fails within an hour.
    pub phase: BackupPhase,
    /// What it waits for, or why it failed.
    pub message: Option<String>,
    /// The stored object's `s3://` URL.
    pub url: Option<String>,
    /// The stored object's size in bytes.
    pub size_bytes: Option<i64>,
    /// The moment whose data it holds.
    pub taken_at: Option<Time>,
    /// The Kubernetes version that the control plane ran.
    pub version: Option<String>,
    /// The cluster's random mark, which tells it from others of its name.
    pub mark: Option<String>,
    /// etcd's revision at the time.
    pub revision: Option<i64>,
}

/// How far a Backup has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BackupPhase {
    /// It has not started. `status.message` says what it waits for.
    #[default]
    Pending,
    /// It is being taken or checked.
    Running,
    /// It is stored in full, and can be restored.
    Completed,
    /// It ended with an error, and is not retried.
    Failed,
}

/// What to back up, when and where.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hangar.dev",
    version = "v1alpha1",
    kind = "BackupSchedule",
    namespaced,
    status = "BackupScheduleStatus",
    doc = "Makes Backups of a hosted cluster at set times, and deletes the oldest. Deleting it \
           leaves its Backups.",
    derive = "PartialEq",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Schedule", type_ = "string", json_path = ".spec.schedule"),
    printcolumn(name = "Last", type_ = "date", json_path = ".status.lastCompletedAt"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[0].message")
)]
#[serde(rename_all = "camelCase")]
pub struct BackupScheduleSpec {
    /// The HostedCluster, in the same namespace.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME), transform = immutable)]
    pub cluster_name: String,
    /// Five cron fields in UTC, such as `0 */6 * * *`, or `@hourly`, `@daily`, `@weekly` or `@monthly`.
    #[schemars(length(min = 1, max = 200))]
    pub schedule: String,
    /// How many completed backups are kept. Older ones are deleted, from the storage too.
    #[serde(default = "default_retention")]
    #[schemars(range(min = 1, max = 1000))]
    pub retention: i32,
    /// Makes and deletes no backups for now.
    #[serde(default)]
    pub suspend: bool,
    /// Where the backups are stored.
    pub storage: BackupStorage,
}

fn default_retention() -> i32 {
    7
}

/// What Hangar last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupScheduleStatus {
    /// `Ready` is false if the schedule is invalid or stopped, its last backup failed, or its newest
    /// completed one is two periods old.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// When it last made a Backup.
    pub last_scheduled_at: Option<Time>,
    /// When the newest completed backup was taken.
    pub last_completed_at: Option<Time>,
    /// When the next backup is due.
    pub next_at: Option<Time>,
}

impl Backup {
    /// The HostedCluster that this is a backup of.
    pub fn cluster_id(&self) -> ClusterId {
        ClusterId::new(self.namespace().unwrap_or_default(), &self.spec.cluster_name)
    }

    /// The phase in its status, or `Pending` if it has no status yet.
    pub fn phase(&self) -> BackupPhase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    /// The stored object's URL, once it is known to be whole.
    pub fn stored_at(&self) -> Option<&str> {
        self.status.as_ref().filter(|s| s.phase == BackupPhase::Completed)?.url.as_deref()
    }
}

impl BackupSchedule {
    /// The HostedCluster that this schedule backs up.
    pub fn cluster_id(&self) -> ClusterId {
        ClusterId::new(self.namespace().unwrap_or_default(), &self.spec.cluster_name)
    }
}

/// Whether another management cluster owns the HostedCluster with this metadata.
pub fn is_owned_elsewhere(cluster: &ObjectMeta) -> bool {
    cluster.annotations.as_ref().is_some_and(|all| all.contains_key(OWNED_ELSEWHERE))
}

impl HostedCluster {
    /// The name of the Backup in [`RESTORE_FROM`].
    pub fn backup_to_restore(&self) -> Option<&str> {
        self.annotations().get(RESTORE_FROM)?.split('/').next()
    }

    /// Whether it has the annotation [`OWNED_ELSEWHERE`].
    pub fn is_owned_elsewhere(&self) -> bool {
        is_owned_elsewhere(&self.metadata)
    }

    /// Whether no machine of its may be removed. A [`MACHINES_HELD`] condition about an earlier
    /// restore request does not release them.
    pub fn holds_machines(&self) -> bool {
        let is_released = |request: &String| {
            self.condition(MACHINES_HELD).is_some_and(|condition| {
                condition.status == ConditionStatus::False
                    && condition.message.starts_with(&format!("{request}: "))
            })
        };
        self.is_owned_elsewhere()
            || self.annotations().get(RESTORE_FROM).is_some_and(|request| !is_released(request))
    }

    /// The value of [`RESTORE_FROM`], while that restore waits for the instances that are newer than
    /// the backup to be given Machines.
    pub fn restore_awaiting_adoption(&self) -> Option<&str> {
        let request = self.annotations().get(RESTORE_FROM)?;
        let held = self.condition(MACHINES_HELD).filter(|held| held.reason == ADOPTING)?;
        held.message.starts_with(&format!("{request}: ")).then_some(request)
    }

    /// Whether a restore is at a stage where the Node objects may still be those of the backup.
    pub fn is_rejoining(&self) -> bool {
        let condition = self.condition(RESTORED);
        condition.is_some_and(|condition| {
            [RESTORE_STARTING, RESTORE_REJOINING].contains(&&*condition.reason)
        })
    }
}
