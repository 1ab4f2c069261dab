//! Takes and checks Backups, makes them on schedule, and notices when one is restored elsewhere.
//!
//! A transfer outlasts any reconcile, so each runs in a task, which enqueues its Backup when it
//! ends.

mod cron;
mod deadline;
mod metrics;
mod owner;
mod plan;
mod schedule;
mod transfer;

use std::collections::HashMap;

use hangar_backup::{Address, Repository};
use hangar_controller_kit::{
    Action, Cache, Context, Key, Process, Queue, QueueHandle, Reconciler, TimedOut, write_status,
};
use hangar_crds::{
    Backup, HostedCluster,
    backup::{BackupPhase, BackupStatus, BackupStorage, SCHEDULE},
};
use hangar_egress::Egress;
use jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use self::{metrics::Metrics, schedule::Schedules, transfer::Transfer};
use crate::Error;

/// How many transfers run at once. Each holds up to 15 MiB.
const MAX_TRANSFERS: usize = 4;
/// The higher limit for a namespace's first transfer, so that it need not wait for other tenants'
/// slow storage.
const MAX_FIRST_TRANSFERS: usize = 16;
const MAX_TRANSFERS_PER_NAMESPACE: usize = 2;

/// Opens tenants' backup repositories.
#[derive(Clone)]
pub(crate) struct Storage {
    pub(crate) context: Context,
    pub(crate) egress: Egress,
}

impl Storage {
    pub(crate) async fn open(
        &self,
        namespace: &str,
        storage: &BackupStorage,
    ) -> Result<Repository, Error> {
        let found = self.context.read(namespace, Repository::secrets(storage)).await?;
        Ok(Repository::open(storage, &found, &self.egress)?)
    }
}

/// What is kept of every Backup.
#[derive(Clone, PartialEq)]
struct BackupSummary {
    cluster: String,
    schedule: Option<String>,
    phase: BackupPhase,
    created: Option<Timestamp>,
    /// The folder of a completed one.
    folder: Option<Address>,
}

impl BackupSummary {
    fn of(backup: &Backup) -> Self {
        let address = backup.stored_at().and_then(|url| url.parse::<Address>().ok());
        Self {
            cluster: backup.spec.cluster_name.clone(),
            schedule: backup.labels().get(SCHEDULE).cloned(),
            phase: backup.phase(),
            created: backup.creation_timestamp().map(|time| time.0),
            folder: address.map(|address| address.parent()),
        }
    }
}

struct Backups {
    storage: Storage,
    queue: QueueHandle<Backup>,
    all: Cache<BackupSummary>,
    /// A finished task stays until the cache shows its Backup's final status, so that the transfer
    /// is not run twice.
    tasks: Mutex<HashMap<Key, Task>>,
}

struct Task {
    uid: Option<String>,
    status: watch::Receiver<BackupStatus>,
    _handle: AbortOnDropHandle<()>,
}

impl Task {
    fn is_running(&self) -> bool {
        self.status.borrow().phase == BackupPhase::Running
    }
}

/// Runs until shutdown. A change of a Backup enqueues its cluster, whose restore may be waiting for
/// it.
pub(crate) async fn run(process: &Process, storage: Storage, clusters: QueueHandle<HostedCluster>) {
    let (backup_queue, queue) = Queue::new();
    let (schedules, on_change) = Queue::new();
    let context = storage.context.clone();
    let siblings = queue.clone();
    let all = Cache::watch(
        Api::all(context.client.clone()),
        |backup: Backup| Some(BackupSummary::of(&backup)),
        move |key: &Key, summary: &BackupSummary| {
            clusters.enqueue(&key.namespace, &summary.cluster);
            if let Some(name) = &summary.schedule {
                on_change.enqueue(&key.namespace, name);
            }
            siblings.enqueue_within(&key.namespace, |other: &Backup| {
                other.spec.cluster_name == summary.cluster
            });
        },
    );
    if context.shutdown.run_until_cancelled(all.synced()).await.is_some() {
        let backups = Backups { storage: storage.clone(), queue, all, tasks: Mutex::default() };
        let metrics = Metrics::default();
        process.collect(metrics.clone());
        let schedules =
            schedules.run("backupschedule", Schedules { storage, metrics }, context.clone());
        futures::join!(backup_queue.run("backup", backups, context), schedules);
    }
}

fn status_with(phase: BackupPhase, message: impl ToString) -> BackupStatus {
    BackupStatus { phase, message: Some(message.to_string()), ..BackupStatus::default() }
}

impl Reconciler for Backups {
    type Object = Backup;
    type Error = Error;
    /// A tenant's storage may hang.
    const PER_NAMESPACE: Option<usize> = Some(8);

    async fn reconcile(&self, backup: &Backup) -> Result<Action, Error> {
        let key = Key::of(backup);
        if matches!(backup.phase(), BackupPhase::Completed | BackupPhase::Failed) {
            self.forget(&key);
            return self.watch_owner(backup).await;
        }
        let now = Timestamp::now();
        let (status, next) = match self.advance(backup, now).await {
            Ok(status) => (status, Ok(Action::await_change())),
            Err(Error::Backup(error)) if !error.is_transient() => {
                (status_with(BackupPhase::Failed, error), Ok(Action::await_change()))
            }
            Err(error) => (status_with(BackupPhase::Pending, &error), Err(error)),
        };
        self.report(backup, status, next, now).await
    }

    /// A Backup has no conditions. One whose transfer has started reports how that goes.
    async fn report_timeout(&self, backup: &Backup) -> Result<(), Error> {
        let has_ended = matches!(backup.phase(), BackupPhase::Completed | BackupPhase::Failed);
        if has_ended || self.tasks.lock().contains_key(&Key::of(backup)) {
            return Ok(());
        }
        let status = status_with(BackupPhase::Pending, TimedOut);
        let next = Ok(Action::await_change());
        self.report(backup, status, next, Timestamp::now()).await.map(drop)
    }

    fn forget(&self, key: &Key) {
        let removed = self.tasks.lock().remove(key);
        if removed.is_some_and(|task| task.is_running()) {
            enqueue_pending(&self.queue);
        }
    }
}

fn enqueue_pending(queue: &QueueHandle<Backup>) {
    queue.enqueue_where(|backup| backup.phase() == BackupPhase::Pending);
}

/// Only transfers under way count, and not those whose outcome has yet to be written.
fn has_room(tasks: &HashMap<Key, Task>, namespace: &str) -> bool {
    let running = || tasks.iter().filter(|(_, task)| task.is_running());
    let neighbours = running().filter(|(other, _)| other.namespace == namespace).count();
    let limit = if neighbours == 0 { MAX_FIRST_TRANSFERS } else { MAX_TRANSFERS };
    running().count() < limit && neighbours < MAX_TRANSFERS_PER_NAMESPACE
}

fn queued() -> BackupStatus {
    status_with(BackupPhase::Pending, "waiting for other backups to finish")
}

impl Backups {
    /// Writes `status` and gives `next`, unless the Backup has waited for too long and so fails.
    async fn report(
        &self,
        backup: &Backup,
        mut status: BackupStatus,
        mut next: Result<Action, Error>,
        now: Timestamp,
    ) -> Result<Action, Error> {
        if status.phase == BackupPhase::Pending {
            match deadline::may_wait(backup, self.successor(backup).as_deref(), now) {
                Ok(left) => next = next.and(Ok(Action::requeue(left))),
                Err(why) => {
                    let message = format!("{why}: {}", status.message.unwrap_or_default());
                    status = status_with(BackupPhase::Failed, message);
                    next = Ok(Action::await_change());
                }
            }
        }
        let context = &self.storage.context;
        let object = backup.object_ref(&());
        if write_status(
            &context.api(&Key::of(backup).namespace),
            backup,
            backup.status.as_ref(),
            &status,
        )
        .await?
        {
            let note = status.message.as_ref().or(status.url.as_ref()).cloned().unwrap_or_default();
            match status.phase {
                BackupPhase::Completed => context.event(&object, "BackupCompleted", &note).await,
                BackupPhase::Failed => context.warning(&object, "BackupFailed", &note).await,
                BackupPhase::Pending | BackupPhase::Running => {}
            }
        }
        next
    }

    async fn advance(&self, backup: &Backup, now: Timestamp) -> Result<BackupStatus, Error> {
        let key = Key::of(backup);
        let known = self.tasks.lock().get(&key).map(|t| (t.uid.clone(), t.status.borrow().clone()));
        match known {
            Some((uid, status)) if uid == backup.uid() && status.phase != BackupPhase::Pending => {
                return Ok(status);
            }
            _ => self.forget(&key),
        }
        if !deadline::may_start(backup, now) {
            let message = "it was interrupted, and is too old to start again: create another";
            return Ok(status_with(BackupPhase::Failed, message));
        }
        if !has_room(&self.tasks.lock(), &key.namespace) {
            return Ok(queued());
        }
        let transfer = Transfer::prepare(&self.storage, backup).await?;
        Ok(self.start(backup, transfer))
    }

    /// The name of a later Backup that the same schedule made.
    fn successor(&self, backup: &Backup) -> Option<String> {
        let own = BackupSummary::of(backup);
        let key = Key::of(backup);
        own.schedule.as_ref()?;
        let mut all = self.all.within(&key.namespace).into_iter();
        let next = all.find(|(_, other)| {
            (&other.cluster, &other.schedule) == (&own.cluster, &own.schedule)
                && other.created > own.created
        });
        next.map(|(name, _)| name)
    }

    fn start(&self, backup: &Backup, transfer: Transfer) -> BackupStatus {
        let key = Key::of(backup);
        let mut tasks = self.tasks.lock();
        // Another may have started while this one was prepared.
        if !has_room(&tasks, &key.namespace) {
            return queued();
        }
        let running = BackupStatus { phase: BackupPhase::Running, ..BackupStatus::default() };
        let (report, status) = watch::channel(running.clone());
        let queue = self.queue.clone();
        let own_key = key.clone();
        let _handle = AbortOnDropHandle::new(tokio::spawn(async move {
            report.send_replace(match timeout(deadline::TIMEOUT, transfer.run()).await {
                Ok(Ok(status)) => status,
                Ok(Err(error)) => status_with(BackupPhase::Failed, error),
                Err(_) => status_with(BackupPhase::Failed, "it took more than an hour"),
            });
            queue.enqueue(&own_key.namespace, &own_key.name);
            enqueue_pending(&queue);
        }));
        tasks.insert(key, Task { uid: backup.uid(), status, _handle });
        running
    }
}
