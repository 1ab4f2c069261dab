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

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(8);
const LIST_DEADLINE: Duration = Duration::from_secs(30);
/// A connection that has silently died is noticed when its watch is renewed.
const WATCH_SECONDS: u32 = 60;

/// Why a page has nothing current to show.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "message", rename_all = "camelCase")]
pub(super) enum Gap {
    Loading,
    Unauthorized(String),
    Forbidden(String),
    NotInstalled,
    Unreachable(String),
}

type Objects<K> = BTreeMap<(Option<String>, String), Arc<K>>;
type Seen<K> = Mutex<Result<Objects<K>, Gap>>;

/// Its watch ends when it is dropped.
pub(super) struct Mirror<K> {
    seen: Arc<Seen<K>>,
    _watch: AbortOnDropHandle<()>,
}

/// Starts mirrors, and rings when any of them changes.
pub(super) struct Watches {
    pub(super) client: Client,
    pub(super) bell: watch::Sender<()>,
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

impl Watches {
    /// Of one namespace, or of all. A malformed object is left out, as the controllers leave it.
    pub(super) fn mirror<K: Kind>(&self, namespace: Option<&str>, config: Config) -> Mirror<K> {
        let api = match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let seen = Arc::new(Mutex::new(Err(Gap::Loading)));
        let task = keep(api, config.timeout(WATCH_SECONDS), Arc::clone(&seen), self.bell.clone());
        Mirror { seen, _watch: AbortOnDropHandle::new(tokio::spawn(task)) }
    }
}

impl<K> Mirror<K> {
    pub(super) fn read(&self) -> Result<Vec<Arc<K>>, Gap> {
        self.seen.lock().as_ref().map(|all| all.values().cloned().collect()).map_err(Gap::clone)
    }
}

/// Lists again after any failure. A watch that only resumed would not say that it had.
async fn keep<K: Kind>(
    api: Api<DeserializeGuard<K>>,
    config: Config,
    seen: Arc<Seen<K>>,
    bell: watch::Sender<()>,
) {
    let mut pause = FIRST_RETRY;
    loop {
        let start = Instant::now();
        if let Some(gap) = follow(api.clone(), config.clone(), &seen, &bell).await {
            *seen.lock() = Err(gap);
            bell.send_replace(());
        }
        pause = if start.elapsed() > LAST_RETRY { FIRST_RETRY } else { pause };
        sleep(pause).await;
        pause = LAST_RETRY.min(pause * 2);
    }
}

/// None if the watch has only fallen too far behind.
async fn follow<K: Kind>(
    api: Api<DeserializeGuard<K>>,
    config: Config,
    seen: &Seen<K>,
    bell: &watch::Sender<()>,
) -> Option<Gap> {
    let mut events = pin!(watcher(api, config));
    let (mut listed, mut deadline) = (Objects::new(), LIST_DEADLINE);
    loop {
        let Ok(event) = timeout(deadline, events.next()).await else {
            return Some(Gap::Unreachable("it did not answer".into()));
        };
        match event? {
            Err(error) => return gap(&error),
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
        bell.send_replace(());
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

fn gap(error: &watcher::Error) -> Option<Gap> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};

    let status = match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => status,
        InitialListFailed(kube::Error::Auth(cause)) => {
            return Some(Gap::Unauthorized(cause.to_string()));
        }
        other => {
            let causes =
                std::iter::successors(Some::<&dyn std::error::Error>(other), |e| e.source());
            return causes.last().map(|cause| Gap::Unreachable(cause.to_string()));
        }
    };
    match status.code {
        401 => Some(Gap::Unauthorized(status.message.clone())),
        403 => Some(Gap::Forbidden(status.message.clone())),
        404 => Some(Gap::NotInstalled),
        410 => None,
        _ => Some(Gap::Unreachable(status.message.clone())),
    }
}
