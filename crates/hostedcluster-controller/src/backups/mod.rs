//! Takes and checks Backups, makes them on schedule, and notices when one is restored elsewhere.
//!
//! A transfer outlasts any reconcile, so each has a task, whose end wakes its Backup.

mod cron;
mod owner;
mod schedule;
mod transfer;

use std::{collections::HashMap, time::Duration};

use hangar_backup::{Address, Repository};
use hangar_controller_kit::{Action, Cache, Context, Key, Queue, Reconciler, Waker, write_status};
use hangar_crds::{
    Backup, HostedCluster,
    backup::{BackupPhase, BackupStatus, BackupStorage, SCHEDULE},
};
use hangar_egress::Guard;
use ipnet::IpNet;
use jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use self::{schedule::Schedules, transfer::Transfer};
use crate::Error;

/// Each holds up to 15 MiB.
const TRANSFERS: usize = 4;
/// Up to this many, a namespace that has none under way need not wait for others' slow storage.
const FIRST_TRANSFERS: usize = 16;
const TRANSFERS_PER_NAMESPACE: usize = 2;
const TRANSFER_DEADLINE: Duration = Duration::from_secs(3600);

/// The way to tenants' storage.
#[derive(Clone)]
pub(crate) struct Storage {
    pub(crate) context: Context,
    pub(crate) exempt: Vec<IpNet>,
}

impl Storage {
    pub(crate) async fn open(
        &self,
        namespace: &str,
        storage: &BackupStorage,
    ) -> Result<Repository, Error> {
        let found = self.context.read(namespace, Repository::secrets(storage)).await?;
        Ok(Repository::open(storage, &found, &Guard::new(&self.exempt))?)
    }
}

/// What is kept of every Backup.
#[derive(Clone, PartialEq)]
struct Listed {
    cluster: String,
    schedule: Option<String>,
    phase: BackupPhase,
    created: Option<Timestamp>,
    /// The folder of a completed one.
    folder: Option<Address>,
}

impl Listed {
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
    waker: Waker<Backup>,
    all: Cache<Listed>,
    /// One that has ended stays until the cache shows how, so that it is not run twice.
    tasks: Mutex<HashMap<Key, Task>>,
}

struct Task {
    uid: Option<String>,
    status: watch::Receiver<BackupStatus>,
    _handle: AbortOnDropHandle<()>,
}

/// Runs until shutdown. A change of a Backup wakes its cluster, which may be waiting for it.
pub(crate) async fn run(storage: Storage, clusters: Waker<HostedCluster>) {
    let ((queue, waker), (schedules, on_change)) = (Queue::new(), Queue::new());
    let (context, siblings) = (storage.context.clone(), waker.clone());
    let all = Cache::watch(
        Api::all(context.client.clone()),
        |backup: Backup| Some(Listed::of(&backup)),
        move |key: &Key, listed: &Listed| {
            clusters.wake(&key.namespace, &listed.cluster);
            listed.schedule.iter().for_each(|name| on_change.wake(&key.namespace, name));
            siblings.wake_within(&key.namespace, |other: &Backup| {
                other.spec.cluster_name == listed.cluster
            });
        },
    );
    if context.shutdown.run_until_cancelled(all.synced()).await.is_some() {
        let backups = Backups { storage: storage.clone(), waker, all, tasks: Mutex::default() };
        let schedules = schedules.run("backupschedule", Schedules(storage), context.clone());
        futures::join!(queue.run("backup", backups, context), schedules);
    }
}

fn saying(phase: BackupPhase, message: impl ToString) -> BackupStatus {
    BackupStatus { phase, message: Some(message.to_string()), ..BackupStatus::default() }
}

impl Reconciler for Backups {
    type Object = Backup;
    type Error = Error;
    /// A tenant's storage may hang.
    const PER_NAMESPACE: usize = 8;

    async fn reconcile(&self, backup: &Backup) -> Result<Action, Error> {
        let key = Key::of(backup);
        if matches!(backup.phase(), BackupPhase::Completed | BackupPhase::Failed) {
            self.forget(&key);
            return self.watch_owner(backup).await;
        }
        let (status, next) = match self.advance(backup).await {
            Ok(status) => (status, Ok(Action::await_change())),
            Err(Error::Backup(error)) if !error.is_transient() => {
                (saying(BackupPhase::Failed, error), Ok(Action::await_change()))
            }
            Err(error) => (saying(BackupPhase::Pending, &error), Err(error)),
        };
        let (context, object) = (&self.storage.context, backup.object_ref(&()));
        if write_status(&context.api(&key.namespace), backup, backup.status.as_ref(), &status)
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

    fn forget(&self, key: &Key) {
        let ended = self.tasks.lock().remove(key);
        if ended.is_some() {
            self.waker.wake_where(|backup| backup.phase() == BackupPhase::Pending);
        }
    }
}

impl Backups {
    async fn advance(&self, backup: &Backup) -> Result<BackupStatus, Error> {
        let key = Key::of(backup);
        let known = self.tasks.lock().get(&key).map(|t| (t.uid.clone(), t.status.borrow().clone()));
        match known {
            Some((uid, status)) if uid == backup.uid() && status.phase != BackupPhase::Pending => {
                return Ok(status);
            }
            _ => self.forget(&key),
        }
        let transfer = Transfer::prepare(&self.storage, backup).await?;
        Ok(self.start(backup, transfer))
    }

    fn start(&self, backup: &Backup, transfer: Transfer) -> BackupStatus {
        let (key, mut tasks) = (Key::of(backup), self.tasks.lock());
        let neighbours = tasks.keys().filter(|other| other.namespace == key.namespace).count();
        let limit = if neighbours == 0 { FIRST_TRANSFERS } else { TRANSFERS };
        if tasks.len() >= limit || neighbours >= TRANSFERS_PER_NAMESPACE {
            return saying(BackupPhase::Pending, "waiting for other backups to finish");
        }
        let running = BackupStatus { phase: BackupPhase::Running, ..BackupStatus::default() };
        let (report, status) = watch::channel(running.clone());
        let (waker, woken) = (self.waker.clone(), key.clone());
        let _handle = AbortOnDropHandle::new(tokio::spawn(async move {
            report.send_replace(match timeout(TRANSFER_DEADLINE, transfer.run()).await {
                Ok(Ok(status)) => status,
                Ok(Err(error)) => saying(BackupPhase::Failed, error),
                Err(_) => saying(BackupPhase::Failed, "it took more than an hour"),
            });
            waker.wake(&woken.namespace, &woken.name);
        }));
        tasks.insert(key, Task { uid: backup.uid(), status, _handle });
        running
    }
}
