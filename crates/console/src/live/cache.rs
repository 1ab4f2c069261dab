//! A watch, with the objects that it has seen or the reason why it cannot see them.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    core::{DeserializeGuard, NamespaceResourceScope},
    runtime::watcher::{self, Config, Event, watcher},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(500);
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(8);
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

type Objects<K> = BTreeMap<(Option<String>, String), Arc<K>>;
type Seen<K> = Mutex<Result<Objects<K>, Unavailable>>;

/// The objects of one kind, as last seen. Its watch ends when it is dropped.
pub(super) struct Cache<K> {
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
    /// Of one namespace, or of all. A malformed object is left out, as the controllers leave it.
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

impl<K> Cache<K> {
    pub(super) fn read(&self) -> Result<Vec<Arc<K>>, Unavailable> {
        self.seen
            .lock()
            .as_ref()
            .map(|all| all.values().cloned().collect())
            .map_err(Unavailable::clone)
    }
}

/// Lists again after any failure. A watch that only resumed would not say that it had.
async fn run<K: Kind>(
    api: Api<DeserializeGuard<K>>,
    config: Config,
    seen: Arc<Seen<K>>,
    changes: watch::Sender<()>,
) {
    let mut pause = MIN_RETRY_INTERVAL;
    loop {
        let start = Instant::now();
        if let Some(unavailable) = follow(api.clone(), config.clone(), &seen, &changes).await {
            *seen.lock() = Err(unavailable);
            changes.send_replace(());
        }
        pause = if start.elapsed() > MAX_RETRY_INTERVAL { MIN_RETRY_INTERVAL } else { pause };
        sleep(pause).await;
        pause = MAX_RETRY_INTERVAL.min(pause * 2);
    }
}

/// None if the watch has only fallen too far behind.
async fn follow<K: Kind>(
    api: Api<DeserializeGuard<K>>,
    config: Config,
    seen: &Seen<K>,
    changes: &watch::Sender<()>,
) -> Option<Unavailable> {
    let mut events = pin!(watcher(api, config));
    let mut listed = Objects::new();
    let mut deadline = LIST_TIMEOUT;
    loop {
        let Ok(event) = timeout(deadline, events.next()).await else {
            return Some(Unavailable::Unreachable("it did not answer".into()));
        };
        match event? {
            Err(error) => return unavailable(&error),
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => store(&mut listed, object),
            Ok(Event::InitDone) => {
                *seen.lock() = Ok(std::mem::take(&mut listed));
                deadline = Duration::MAX;
            }
            Ok(Event::Apply(object)) => {
                if let Ok(all) = &mut *seen.lock() {
                    store(all, object);
                }
            }
            Ok(Event::Delete(object)) => {
                if let Ok(all) = &mut *seen.lock() {
                    all.remove(&(object.namespace(), object.name_any()));
                }
            }
        }
        changes.send_replace(());
    }
}

fn store<K: Kind>(all: &mut Objects<K>, object: DeserializeGuard<K>) {
    let key = (object.namespace(), object.name_any());
    match object.0 {
        Ok(mut object) => {
            // They are most of an object's size, and no page shows them.
            (object.meta_mut().managed_fields, object.meta_mut().annotations) = (None, None);
            all.insert(key, Arc::new(object))
        }
        Err(_) => all.remove(&key),
    };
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
            let causes =
                std::iter::successors(Some::<&dyn std::error::Error>(other), |e| e.source());
            return causes.last().map(|cause| Unavailable::Unreachable(cause.to_string()));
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
