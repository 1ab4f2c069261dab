//! Makes a schedule's Backups when they are due, and deletes those beyond its retention.

use std::{cmp::Reverse, time::Duration};

use hangar_controller_kit::{
    Action, ConditionUpdate, Conditions, Key, Reconciler, TimedOut, delete, explain,
    write_condition, write_status,
};
use hangar_crds::{
    Backup, BackupSchedule, HostedCluster,
    backup::{BackupScheduleStatus, SCHEDULE, SCHEDULE_READY},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    ResourceExt,
    api::{ListParams, PostParams},
};
use tokio::time::timeout;

use super::{
    Storage,
    metrics::{Metrics, Sample},
    plan::{MAX_NAME, backup, plan},
};
use crate::Error;

/// The HostedCluster is not watched, and may wake from hibernation or stop being owned elsewhere.
const RESYNC_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
/// Storage that hangs must leave the reconcile time to write its status.
const PRUNING_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Schedules {
    pub(super) storage: Storage,
    pub(super) metrics: Metrics,
}

impl Reconciler for Schedules {
    type Object = BackupSchedule;
    type Error = Error;
    const PER_NAMESPACE: Option<usize> = Some(8);

    /// A failure to create or to prune is no error, since backing off would delay the next Backup.
    async fn reconcile(&self, schedule: &BackupSchedule) -> Result<Action, Error> {
        let context = &self.storage.context;
        let id = schedule.cluster_id();
        let now = Timestamp::now();
        let cluster = context.api::<HostedCluster>(&id.namespace).get_opt(&id.name).await?;
        let backups = self.newest_first(schedule).await?;
        let plan = plan(schedule, cluster.as_ref(), &backups, now);

        let created = if plan.is_due { self.create(schedule, now).await } else { Ok(()) };
        let pruned = self.prune(schedule, &plan.expired).await;
        let is_scheduled = plan.is_due && created.is_ok();
        let longest =
            if created.is_ok() && pruned.is_ok() { RESYNC_INTERVAL } else { RETRY_INTERVAL };
        let ready = match (created, pruned) {
            (Err(failure), _) => failure,
            (_, Err(failure)) if plan.ready.is_true() => failure,
            _ => plan.ready,
        };
        let sample = Sample {
            cluster: id.clone(),
            is_ready: ready.is_true(),
            is_stopped: plan.is_stopped,
            last_success: plan.last_success,
            overdue_at: plan.overdue_at,
        };
        self.metrics.note(&Key::of(schedule), sample);

        let old = schedule.status.clone().unwrap_or_default();
        let mut conditions = Conditions::new(&old.conditions, schedule.metadata.generation, now);
        conditions.set(SCHEDULE_READY, ready);
        let status = BackupScheduleStatus {
            last_scheduled_at: is_scheduled
                .then(|| conditions.now())
                .or(old.last_scheduled_at.clone()),
            conditions: conditions.finish(),
            last_completed_at: plan.last_success.map(Time),
            next_at: plan.next.map(Time),
        };
        write_status(&context.api(&id.namespace), schedule, Some(&old), &status).await?;
        let pause = plan.next.map_or(longest, |next| next.duration_since(Timestamp::now()));
        Ok(Action::requeue(pause.min(longest).try_into().unwrap_or_default()))
    }

    async fn report_timeout(&self, schedule: &BackupSchedule) -> Result<(), Error> {
        let api = self.storage.context.api::<BackupSchedule>(&schedule.cluster_id().namespace);
        write_condition(&api, &schedule.name_any(), SCHEDULE_READY, Some(TimedOut.condition()))
            .await?;
        Ok(())
    }

    fn forget(&self, key: &Key) {
        self.metrics.forget(key);
    }
}

impl Schedules {
    async fn newest_first(&self, schedule: &BackupSchedule) -> kube::Result<Vec<Backup>> {
        let id = schedule.cluster_id();
        let name = schedule.name_any();
        if name.len() > MAX_NAME {
            return Ok(Vec::new());
        }
        let own = ListParams::default().labels(&format!("{SCHEDULE}={name}"));
        let mut backups = self.storage.context.api::<Backup>(&id.namespace).list(&own).await?.items;
        backups.retain(|backup| backup.cluster_id() == id);
        backups.sort_by_key(|backup| Reverse((backup.creation_timestamp(), backup.name_any())));
        Ok(backups)
    }

    async fn create(
        &self,
        schedule: &BackupSchedule,
        now: Timestamp,
    ) -> Result<(), ConditionUpdate> {
        let api = self.storage.context.api::<Backup>(&schedule.cluster_id().namespace);
        let refused = |error| {
            let message = format!("cannot create a Backup: {}", explain(&error));
            ConditionUpdate::new(false, "SchedulingFailed", message)
        };
        api.create(&PostParams::default(), &backup(schedule, now)).await.map(drop).map_err(refused)
    }

    /// Deletes the expired Backups. A failure to delete one does not stop the others.
    async fn prune(
        &self,
        schedule: &BackupSchedule,
        expired: &[&Backup],
    ) -> Result<(), ConditionUpdate> {
        let mut failure = None;
        let pruning = async {
            for backup in expired {
                if let Err(error) = self.remove(schedule, backup).await {
                    failure.get_or_insert(format!("cannot delete {}: {error}", backup.name_any()));
                }
            }
        };
        let late = timeout(PRUNING_TIMEOUT, pruning).await.err();
        let failure = failure.or(late.map(|_| "the storage is slow to delete old backups".into()));
        failure.map_or(Ok(()), |message| Err(ConditionUpdate::new(false, "PruningFailed", message)))
    }

    /// The stored object goes first, since nothing else remembers it.
    async fn remove(&self, schedule: &BackupSchedule, backup: &Backup) -> Result<(), Error> {
        let namespace = backup.cluster_id().namespace;
        let storage = &self.storage;
        if let Some(url) = backup.stored_at() {
            let own = &backup.spec.storage;
            let current = &schedule.spec.storage;
            let repository = match storage.open(&namespace, own).await {
                // A Backup cannot be edited, so it names a renamed Secret by the old name.
                Err(Error::Backup(_)) if own.url == current.url => {
                    storage.open(&namespace, current).await?
                }
                opened => opened?,
            };
            repository.store.delete(&url.parse()?).await?;
        }
        delete(&storage.context.api::<Backup>(&namespace), &backup.name_any()).await?;
        Ok(())
    }
}
