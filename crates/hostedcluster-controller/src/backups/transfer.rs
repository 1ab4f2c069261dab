//! Taking a backup, or checking one that is stored.

use hangar_backup::{Address, Error::Invalid, Head, Repository, Summary, objects};
use hangar_blueprint::record::{self, Record};
use hangar_controller_kit::Context;
use hangar_crds::{
    Backup, HostedCluster,
    backup::{BackupPhase, BackupStatus},
    names::ClusterId,
};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Pod, Secret},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{ResourceExt, api::ListParams};
use serde_json::json;

use super::{Storage, status_with};
use crate::{
    Error,
    etcd::{EtcdTarget, Leader},
    validate::Blocked,
    workloads::{PodState, Workloads},
};

pub(super) struct Transfer {
    context: Context,
    id: ClusterId,
    repository: Repository,
    address: Address,
    /// None for a backup that exists already.
    live: Option<LiveCluster>,
}

struct LiveCluster {
    cluster: HostedCluster,
    secret: Secret,
    record: Record,
    leader: Leader,
}

fn waiting(what: impl std::fmt::Display) -> Error {
    Error::Unfinished(format!("waiting for {what}"))
}

/// Waiting helps only a cluster that has yet to be given its record.
fn without_record(cluster: &HostedCluster) -> Error {
    let lost = Blocked::LostRecord(cluster.id().control_plane_namespace());
    let mut conditions = cluster.status.iter().flat_map(|status| &status.conditions);
    if cluster.metadata.deletion_timestamp.is_some() {
        Invalid("the cluster is being deleted, and its data is gone".into()).into()
    } else if conditions.any(|condition| condition.reason == lost.reason()) {
        Invalid(lost.to_string()).into()
    } else {
        waiting("the cluster to start")
    }
}

/// The record's Secret, unless another cluster holds the namespace that this one's name gives.
pub(super) async fn record_of(context: &Context, id: &ClusterId) -> kube::Result<Option<Secret>> {
    let secrets = context.api::<Secret>(&id.control_plane_namespace());
    let secret = secrets.get_opt(record::SECRET).await?;
    Ok(secret.filter(|secret| ClusterId::owner_of(&secret.metadata).as_ref() == Some(id)))
}

impl Transfer {
    pub(super) async fn prepare(storage: &Storage, backup: &Backup) -> Result<Self, Error> {
        let context = storage.context.clone();
        let id = backup.cluster_id();
        let spec = &backup.spec;
        let mut address: Address = spec.storage.url.parse()?;
        let repository = storage.open(&id.namespace, &spec.storage).await?;
        let mut live = None;
        if !spec.existing {
            // With the UID in it, a later Backup of this name overwrites nothing.
            let name =
                format!("{}-{:.8}.backup", backup.name_any(), backup.uid().unwrap_or_default());
            address = address.child(&id.namespace).child(&id.name).child(&name);
            live = Some(LiveCluster::find(&context, &id).await?);
        }
        Ok(Self { context, id, repository, address, live })
    }

    /// Returns a Pending status if the transfer is to be tried again.
    pub(super) async fn run(self) -> Result<BackupStatus, Error> {
        let Self { context, id, repository, address, live } = self;
        let Some(LiveCluster { cluster, secret, record, leader }) = live else {
            let (Head { summary, .. }, size) = repository.load(&address, std::io::sink()).await?;
            if summary.cluster != id {
                let other = summary.cluster;
                let remedy = format!("it is a backup of {other}: use that namespace and name");
                return Err(Invalid(remedy).into());
            }
            return Ok(completed(summary, &address, size));
        };
        let taken_at = Timestamp::now();
        let snapshot = leader.snapshot().await?;
        // Otherwise the snapshot could hold Secrets under a key that the record lacks.
        if record_of(&context, &id).await?.is_none_or(|now| now.data != secret.data) {
            return Ok(status_with(BackupPhase::Pending, "the cluster's keys have just changed"));
        }
        let summary = Summary {
            cluster: id,
            mark: record.mark.clone(),
            taken_at,
            version: record.control_plane_release.spec.version,
            revision: leader.revision.try_into().unwrap_or(i64::MAX),
        };
        let head = Head {
            summary: summary.clone(),
            record: json!(Secret { data: secret.data, ..Secret::default() }).to_string().into(),
            objects: objects::gather(&context.client, &cluster, Some(&record)).await?,
        };
        let size = repository.save(&address, head, snapshot).await?;
        Ok(completed(summary, &address, size))
    }
}

impl LiveCluster {
    async fn find(context: &Context, id: &ClusterId) -> Result<Self, Error> {
        let cluster = context.api::<HostedCluster>(&id.namespace).get_opt(&id.name).await?;
        let absent = || waiting(format!("the HostedCluster {}, which does not exist", id.name));
        let cluster = cluster.ok_or_else(absent)?;
        if cluster.spec.etcd.managed.is_none() {
            let remedy = "the cluster's etcd is unmanaged: back it up yourself, with the Secret";
            return Err(Invalid(format!("{remedy} {}", record::SECRET)).into());
        }
        let secret = record_of(context, id).await?.ok_or_else(|| without_record(&cluster))?;
        let record = Record::from_secret(&secret)?;
        if record.maintenance.is_asleep {
            return Err(waiting("the cluster to wake from its hibernation"));
        }
        if record.maintenance.recovery.is_some() {
            return Err(waiting("etcd to finish its recovery"));
        }
        let own = ListParams::default().labels(&id.selector());
        let pods = context.api::<Pod>(&id.control_plane_namespace()).list(&own).await?;
        let pods = pods.into_iter().filter_map(|pod| Some((pod.name_any(), PodState::of(pod)?)));
        let workloads = Workloads { pods: pods.collect(), ..Workloads::default() };
        let target = EtcdTarget::new(&record.in_force(&cluster), &record, &workloads)
            .ok_or_else(|| waiting("etcd to run"))?;
        let leader = Leader::find(target).await.ok_or_else(|| waiting("etcd to have a quorum"))?;
        Ok(Self { cluster, secret, record, leader })
    }
}

fn completed(summary: Summary, address: &Address, size: u64) -> BackupStatus {
    BackupStatus {
        phase: BackupPhase::Completed,
        message: None,
        url: Some(address.to_string()),
        size_bytes: size.try_into().ok(),
        taken_at: Timestamp::from_second(summary.taken_at.as_second()).ok().map(Time),
        version: Some(summary.version.to_string()),
        mark: Some(summary.mark),
        revision: Some(summary.revision),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::cluster;

    #[test]
    fn a_backup_waits_for_a_record_only_if_one_may_come() {
        let is_final = |cluster: &HostedCluster, words: &str| {
            let error = without_record(cluster);
            assert!(error.to_string().contains(words), "{error}");
            matches!(error, Error::Backup(error) if !error.is_transient())
        };
        let mut cluster = cluster(json!({}));
        assert!(!is_final(&cluster, "waiting for the cluster to start"));
        let lost =
            json!({ "type": "Degraded", "status": "True", "reason": "RecordLost", "message": "" });
        cluster.status = serde_json::from_value(json!({ "conditions": [lost] })).unwrap();
        assert!(is_final(&cluster, "cluster-record is gone"));
        cluster.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        assert!(is_final(&cluster, "being deleted"));
    }
}
