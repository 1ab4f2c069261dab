//! A watch, with the objects that it has seen or the reason why it cannot see them.

use std::{fmt::Debug, pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::{
    Api, Client, Resource,
    core::{DeserializeGuard, NamespaceResourceScope},
    runtime::{
        WatchStreamExt,
        reflector::{self, Store},
        watcher::{self, Config, Event, watcher},
    },
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

/// A watch that lasts longer than this also resets the back-off.
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(8);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(MAX_RETRY_INTERVAL)
    .without_max_times();
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection that has silently died is noticed when its watch is renewed.
const WATCH_TIMEOUT_SECONDS: u32 = 60;

/// Why a page has nothing current to show.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "message", rename_all = "camelCase")]
pub(super) enum Unavailable {
    Loading,
    Unauthorized(String),
    Forbidden(String),
    NotInstalled,
    Unreachable(String),
}

/// The reflector's store, once a list has filled it and for as long as its watch works.
type Seen<K> = Mutex<Result<Store<DeserializeGuard<K>>, Unavailable>>;

/// A cache's objects at one moment, ordered by namespace and name.
pub(super) struct Snapshot<K>(Vec<Arc<DeserializeGuard<K>>>);

/// The objects of one kind, as last seen. Its watch ends when it is dropped.
pub(super) struct Cache<K: Kind> {
    seen: Arc<Seen<K>>,
    _watch: AbortOnDropHandle<()>,
}

/// Starts the caches of one page, and signals `changes` when any of them changes.
pub(super) struct CacheFactory {
    pub(super) client: Client,
    pub(super) changes: watch::Sender<()>,
}

pub(super) trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

impl CacheFactory {
    /// Of one namespace, or of all.
    pub(super) fn cache<K: Kind>(&self, namespace: Option<&str>, config: Config) -> Cache<K> {
        let api = match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let seen = Arc::new(Mutex::new(Err(Unavailable::Loading)));
        let task = run(
            api,
            config.timeout(WATCH_TIMEOUT_SECONDS),
            Arc::clone(&seen),
            self.changes.clone(),
        );
        Cache { seen, _watch: AbortOnDropHandle::new(tokio::spawn(task)) }
    }
}

impl<K: Kind> Cache<K> {
    pub(super) fn snapshot(&self) -> Result<Snapshot<K>, Unavailable> {
        let mut objects = self.seen.lock().clone()?.state();
        objects.sort_by(|a, b| key(a).cmp(&key(b)));
        Ok(Snapshot(objects))
    }

    /// A copy of each object, for kinds of which a page has few.
    pub(super) fn read(&self) -> Result<Vec<K>, Unavailable> {
        Ok(self.snapshot()?.iter().cloned().collect())
    }
}

impl<K> Snapshot<K> {
    /// A malformed object is left out, as the controllers leave it.
    pub(super) fn iter(&self) -> impl Iterator<Item = &K> {
        self.0.iter().filter_map(|object| object.0.as_ref().ok())
    }
}

fn key<K: Kind>(object: &DeserializeGuard<K>) -> (&Option<String>, &Option<String>) {
    (&object.meta().namespace, &object.meta().name)
}

/// Lists again after any failure. A watch that only resumed would not say that it had.
async fn run<K: Kind>(
    api: Api<DeserializeGuard<K>>,
    config: Config,
    seen: Arc<Seen<K>>,
    changes: watch::Sender<()>,
) {
    let mut pauses = BACKOFF.build();
    loop {
        let start = Instant::now();
        if let Some(reason) = follow(api.clone(), config.clone(), &seen, &changes).await {
            *seen.lock() = Err(reason);
            changes.send_replace(());
        }
        if start.elapsed() > MAX_RETRY_INTERVAL {
            pauses = BACKOFF.build();
        }
        sleep(pauses.next().unwrap_or(MAX_RETRY_INTERVAL)).await;
    }
}

/// None if the watch has only fallen too far behind.
async fn follow<K: Kind>(
    api: Api<DeserializeGuard<K>>,
    config: Config,
    seen: &Seen<K>,
    changes: &watch::Sender<()>,
) -> Option<Unavailable> {
    let (store, writer) = reflector::store();
    let mut events = pin!(watcher(api, config).modify(trim).reflect(writer));
    let mut deadline = LIST_TIMEOUT;
    loop {
        let Ok(event) = timeout(deadline, events.next()).await else {
            return Some(Unavailable::Unreachable("it did not answer".into()));
        };
        match event? {
            Err(error) => return unavailable(&error),
            Ok(Event::InitDone) => {
                *seen.lock() = Ok(store.clone());
                deadline = Duration::MAX;
            }
            Ok(_) => {}
        }
        changes.send_replace(());
    }
}

/// These are most of an object's size, and no page shows them.
fn trim<K: Kind>(object: &mut DeserializeGuard<K>) {
    object.meta_mut().managed_fields = None;
    object.meta_mut().annotations = None;
}

fn unavailable(error: &watcher::Error) -> Option<Unavailable> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};

    let status = match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => status,
        InitialListFailed(kube::Error::Auth(cause)) => {
            return Some(Unavailable::Unauthorized(cause.to_string()));
        }
        other => {
            let root_cause = anyhow::Chain::new(other).last();
            return root_cause.map(|cause| Unavailable::Unreachable(cause.to_string()));
        }
    };
    match status.code {
        401 => Some(Unavailable::Unauthorized(status.message.clone())),
        403 => Some(Unavailable::Forbidden(status.message.clone())),
        404 => Some(Unavailable::NotInstalled),
        410 => None,
        _ => Some(Unavailable::Unreachable(status.message.clone())),
    }
}
