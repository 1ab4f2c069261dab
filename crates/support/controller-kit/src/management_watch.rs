//! Watches on the management cluster, which run on kube-runtime's `watcher`.

use std::{borrow::Cow, fmt, marker::PhantomData, pin::pin, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use http::Request;
use http_body_util::{LengthLimitError, Limited};
use kube::{
    Api, Client, Resource,
    api::ObjectMeta,
    client::Body,
    core::DynamicResourceScope,
    runtime::watcher::{self, watcher},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned, de::Error as _};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    ListWatch,
    list_watch::{CALL_DEADLINE, Event, Failure, MAX_PAGE_BYTES, PAGE, Sink, decode, is_expired},
};

/// The jitter can double each pause.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(300))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();
/// A watch that has gone without a failure for this long starts its back-off afresh.
const RECOVERED_AFTER: Duration = Duration::from_secs(2);
const MIN_WATCH_INTERVAL: Duration = Duration::from_millis(300);

/// Gives `sink` each event of `source`, for ever.
pub(crate) async fn follow<K>(source: ListWatch<K>, mut sink: impl Sink<K>)
where
    K: Resource + DeserializeOwned + 'static,
{
    let api = Api::<Undecoded<K>>::all_with(bounded(source.clients.client()), &source.path);
    let mut page_size = PAGE;
    let mut pauses = RETRIES.build();
    loop {
        let config = watcher::Config {
            label_selector: source.label_selector.clone(),
            field_selector: source.field_selector.clone(),
            ..watcher::Config::default().page_size(page_size)
        };
        let mut events = pin!(watcher(api.clone(), config));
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
            if !is_listing && resumed.elapsed() > RECOVERED_AFTER {
                pauses = RETRIES.build();
            }
            sleep(pauses.next().unwrap_or_default()).await;
            resumed = Instant::now();
            // The watcher goes on from its last version, which helps only after a failed call.
            if !matches!(failure, Failure::Api(_)) {
                break;
            }
        }
        // One tenant's large objects must not keep everyone's from being listed.
        page_size = if is_listing { (page_size / 10).max(1) } else { PAGE };
    }
}

/// `client`, with two limits that the watcher lacks: on the size of a page, and on how fast it
/// reconnects to a server that ends each watch at once.
fn bounded(client: Client) -> Client {
    let mut last_watch = None::<Instant>;
    let send = move |request: Request<Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let now = Instant::now();
        let start = last_watch.filter(|_| is_watch).map_or(now, |last| last + MIN_WATCH_INTERVAL);
        if is_watch {
            last_watch = Some(start.max(now));
        }
        let client = client.clone();
        async move {
            if start > now {
                sleep_until(start).await;
            }
            let limit = if is_watch { usize::MAX } else { MAX_PAGE_BYTES };
            client
                .send(request)
                .await
                .map(|response| response.map(|body| Limited::new(body, limit)))
        }
    };
    Client::new(tower::service_fn(send), "default")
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
        // kube reads a line that is no event as a Status with no code, and would skip it.
        kube::Error::Api(status) if status.code == 0 => Failure::InvalidResponse,
        kube::Error::SerdeError(_) => Failure::InvalidResponse,
        kube::Error::Service(cause) if cause.is::<LengthLimitError>() => Failure::InvalidResponse,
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use http::Response;
    use k8s_openapi::api::core::v1::ConfigMap;
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;
    use crate::Cache;

    type Queries = Arc<Mutex<Vec<String>>>;

    /// Watches a server that gives `respond` each query, and notes the queries.
    fn watch(respond: fn(&str) -> Vec<u8>) -> (Cache<()>, Queries) {
        let queries = Queries::default();
        let seen = Arc::clone(&queries);
        let server = tower::service_fn(move |request: Request<Body>| {
            let query = request.uri().query().unwrap_or_default();
            seen.lock().push(query.into());
            std::future::ready(Ok::<_, tower::BoxError>(Response::new(Body::from(respond(query)))))
        });
        let api = Api::<ConfigMap>::all(Client::new(server, "default"));
        (Cache::watch(api, |_| Some(()), |_, ()| {}), queries)
    }

    fn page() -> Vec<u8> {
        let items =
            json!([{ "metadata": { "name": "a" } }, { "metadata": { "name": "b" }, "data": 7 }]);
        json!({ "metadata": { "resourceVersion": "7" }, "items": items }).to_string().into()
    }

    #[tokio::test]
    async fn pages_shrink_until_they_fit_and_a_malformed_object_is_left_out() {
        let (cache, _) = watch(|query| {
            if query.contains("limit=100") {
                [page(), vec![b' '; MAX_PAGE_BYTES]].concat()
            } else if query.contains("limit=") {
                page()
            } else {
                Vec::new()
            }
        });
        cache.synced().await;
        assert_eq!(cache.within(""), [("a".to_owned(), ())]);
    }

    #[tokio::test]
    async fn a_server_that_ends_each_watch_at_once_is_not_called_in_a_loop() {
        let start = Instant::now();
        let (_cache, queries) =
            watch(|query| if query.contains("limit=") { page() } else { Vec::new() });
        while queries.lock().len() < 4 {
            tokio::task::yield_now().await;
        }
        assert!(start.elapsed() >= MIN_WATCH_INTERVAL * 2);
    }

    #[tokio::test]
    async fn a_line_that_is_no_event_brings_a_new_list() {
        let (_cache, queries) =
            watch(|query| if query.contains("limit=") { page() } else { b"{}\n".into() });
        while queries.lock().len() < 3 {
            tokio::task::yield_now().await;
        }
        assert!(queries.lock()[2].contains("limit=100"), "{:?}", queries.lock());
    }
}
