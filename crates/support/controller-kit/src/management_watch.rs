//! Watches on the management cluster, which run on kube-runtime's `watcher`.

use std::{borrow::Cow, fmt, marker::PhantomData, pin::pin, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::{
    Api, Resource,
    api::ObjectMeta,
    core::DynamicResourceScope,
    runtime::watcher::{self, watcher},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned, de::Error as _};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    ListWatch,
    list_watch::{CALL_DEADLINE, Event, Failure, PAGE, Sink, decode, is_expired},
};

/// The jitter can double each pause.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(300))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();
/// A watch that has gone without a failure for this long starts its back-off afresh.
const RECOVERED_AFTER: Duration = Duration::from_secs(2);

/// Gives `sink` each event of `source`, for ever.
pub(crate) async fn follow<K>(source: ListWatch<K>, mut sink: impl Sink<K>)
where
    K: Resource + DeserializeOwned + 'static,
{
    let config = watcher::Config {
        label_selector: source.label_selector.clone(),
        field_selector: source.field_selector.clone(),
        ..watcher::Config::default().page_size(PAGE)
    };
    let mut pauses = RETRIES.build();
    loop {
        let api = Api::<Undecoded<K>>::all_with(source.clients.client(), &source.path);
        let mut events = pin!(watcher(api, config.clone()));
        let mut is_listing = true;
        let mut resumed = Instant::now();
        loop {
            // kube-runtime puts a deadline on a watch, but none on a list.
            let deadline = if is_listing { CALL_DEADLINE } else { Duration::MAX };
            let failure = match timeout(deadline, events.next()).await {
                Ok(Some(Ok(event))) => {
                    is_listing =
                        matches!(event, watcher::Event::Init | watcher::Event::InitApply(_));
                    match forward(event, &mut sink) {
                        Ok(()) => continue,
                        Err(failure) => failure,
                    }
                }
                Ok(Some(Err(error))) => failure_of(error),
                Ok(None) => Failure::Expired,
                Err(late) => late.into(),
            };
            if !matches!(failure, Failure::Expired) {
                tracing::warn!(resource = source.path, error = %failure, "watch failed");
                sink(Event::Failed(&failure)).ok();
            }
            if resumed.elapsed() > RECOVERED_AFTER {
                pauses = RETRIES.build();
            }
            sleep(pauses.next().unwrap_or_default()).await;
            resumed = Instant::now();
            // The watcher goes on from its last version, which helps only after a failed call.
            if !matches!(failure, Failure::Api(_)) {
                break;
            }
        }
    }
}

fn forward<K: DeserializeOwned>(
    event: watcher::Event<Undecoded<K>>,
    sink: &mut impl Sink<K>,
) -> Result<(), Failure> {
    match event {
        watcher::Event::Init => sink(Event::Listing),
        watcher::Event::InitApply(object) => match decode(&object.json) {
            Ok(object) => sink(Event::Item(object)),
            Err(_) => Ok(()),
        },
        watcher::Event::InitDone => sink(Event::Listed),
        watcher::Event::Apply(object) => match decode(&object.json) {
            Ok(object) => sink(Event::Changed(object)),
            Err(_) => sink(Event::Gone(&object.metadata)),
        },
        watcher::Event::Delete(object) => sink(Event::Gone(&object.metadata)),
    }
}

fn failure_of(error: watcher::Error) -> Failure {
    let error = match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error,
        watcher::Error::WatchError(status) => kube::Error::Api(status),
        _ => return Failure::InvalidResponse,
    };
    match error {
        kube::Error::Api(status) if is_expired(&status) => Failure::Expired,
        kube::Error::SerdeError(_) => Failure::InvalidResponse,
        other => other.into(),
    }
}

/// An object of which only the name and version are read, so that a malformed one fails no list.
///
/// kube's `DeserializeGuard` does the same, but builds and copies a tree of every object first.
struct Undecoded<K> {
    metadata: ObjectMeta,
    json: Box<RawValue>,
    kind: PhantomData<fn() -> K>,
}

#[derive(Deserialize)]
struct Identified {
    metadata: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    namespace: Option<String>,
    name: Option<String>,
    resource_version: Option<String>,
}

impl<'de, K> Deserialize<'de> for Undecoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Identified { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        let Identity { namespace, name, resource_version } = metadata;
        let metadata = ObjectMeta { namespace, name, resource_version, ..ObjectMeta::default() };
        Ok(Self { metadata, json, kind: PhantomData })
    }
}

impl<K> Clone for Undecoded<K> {
    fn clone(&self) -> Self {
        Self { metadata: self.metadata.clone(), json: self.json.clone(), kind: PhantomData }
    }
}

impl<K> fmt::Debug for Undecoded<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metadata.name.fmt(f)
    }
}

/// Its dynamic type is the path of its collection, which is all that a list or a watch asks for.
impl<K: Resource> Resource for Undecoded<K> {
    type DynamicType = String;
    type Scope = DynamicResourceScope;

    fn url_path(path: &String, _: Option<&str>) -> String {
        path.clone()
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn kind(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn group(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn version(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
