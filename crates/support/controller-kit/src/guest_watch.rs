//! Watches on a hosted cluster, which count against its budget.
//!
//! kube's watcher holds a client and a buffer, some 30 KiB, where a thousand clusters have fourteen
//! thousand watches. It also takes lines and pages of any length, which a tenant would choose.

use std::time::Duration;

use http::{Request, header::ACCEPT};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{Resource, client::Body, core::Status};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use url::form_urlencoded;

use crate::{
    ListWatch, OverBudget, Reservation,
    backoff::jittered,
    decoded::decoded_size,
    guest_client::{self, Streamed},
    list_watch::{
        Bare, CALL_DEADLINE, Event, Failure, MAX_PAGE_BYTES, PAGE, Sink, decode, is_expired,
    },
};

/// Of a page that could be smaller. A hosted cluster's budget has to hold several lists at once.
const MAX_HOSTED_PAGE_BYTES: usize = 16 << 20;
/// etcd stores at most 1.5 MiB, and JSON is wordier.
const MAX_OBJECT_BYTES: usize = 8 << 20;
const WATCH_SECONDS: std::ops::Range<u32> = 1800..3600;
const FIRST_RETRY: Duration = Duration::from_millis(400);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Lists and watches with no client or buffer of its own.
pub(crate) struct Reader<K> {
    pub(crate) objects: ListWatch<K>,
}

impl<K: Resource> Reader<K> {
    fn reservation(&self) -> Reservation {
        self.objects.reservation()
    }

    /// Room to decode `json` in, and for the copies that summarizing it makes.
    fn reserve_to_decode(&self, json: &[u8]) -> Result<Reservation, OverBudget> {
        let mut reservation = self.reservation();
        reservation.resize(decoded_size(json).saturating_mul(3))?;
        Ok(reservation)
    }

    /// Keeps a hosted cluster whose objects never stop changing to its share of the processor.
    async fn pause_after_decoding(&self, start: Instant) {
        let budget = self.objects.clients.budget.as_ref();
        let pause = budget.map(|budget| budget.pause_after_decoding(start.into_std()));
        if let Some(pause) = pause.filter(|pause| !pause.is_zero()) {
            sleep(pause).await;
        }
    }

    fn url_with<'a>(&self, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
        let ListWatch { path, label_selector, field_selector, .. } = &self.objects;
        form_urlencoded::Serializer::for_suffix(format!("{path}?"), path.len() + 1)
            .extend_pairs(label_selector.iter().map(|selector| ("labelSelector", selector)))
            .extend_pairs(field_selector.iter().map(|selector| ("fieldSelector", selector)))
            .extend_pairs(query)
            .finish()
    }
}

impl<K: Resource + DeserializeOwned> Reader<K> {
    pub(crate) async fn follow(self, mut sink: impl Sink<K>) {
        let mut version = None;
        let mut pause = FIRST_RETRY;
        let mut listing = Duration::ZERO;
        loop {
            let round = match &mut version {
                Some(version) => self.watch(version, &mut sink).await,
                None => {
                    // Boxed, so that a task which only watches holds no room for a list.
                    let start = Instant::now();
                    let listed = Box::pin(self.list(&mut sink)).await;
                    listing = start.elapsed();
                    match listed {
                        Ok(listed) => {
                            version = Some(listed);
                            continue;
                        }
                        Err(failure) => Err(failure),
                    }
                }
            };
            // However a round ends, a server that ends each at once must not make a loop.
            pause = match round {
                Ok(()) => FIRST_RETRY,
                Err(Failure::Expired) => {
                    version = None;
                    // A list so long that it always expires must leave time for other work.
                    listing.clamp(FIRST_RETRY, LONGEST_RETRY)
                }
                Err(failure) => {
                    version.take_if(|_| {
                        matches!(failure, Failure::OverBudget(_) | Failure::InvalidResponse)
                    });
                    tracing::warn!(resource = self.objects.path, error = %failure, "watch failed");
                    sink(Event::Failed(&failure)).ok();
                    (pause * 2).min(LONGEST_RETRY)
                }
            };
            sleep(jittered(pause)).await;
        }
    }

    /// Gives the version to watch from.
    async fn list(&self, sink: &mut impl Sink<K>) -> Result<String, Failure> {
        sink(Event::Listing)?;
        let mut next = None::<String>;
        let mut size = PAGE;
        loop {
            let limit = size.to_string();
            let query =
                [("limit", &*limit)].into_iter().chain(next.iter().map(|n| ("continue", &**n)));
            let body = self.get(self.url_with(query), "PartialObjectMetadataList").await?;
            let limit = if size > 1 { MAX_HOSTED_PAGE_BYTES } else { MAX_PAGE_BYTES };
            let mut reservation = self.reservation();
            let bytes = match timeout(CALL_DEADLINE, whole(body, limit, &mut reservation)).await {
                // One tenant's large objects must not keep everyone's from being listed.
                Err(_) | Ok(Err(_)) if size > 1 => {
                    size /= 10;
                    continue;
                }
                outcome => outcome??,
            };
            let start = Instant::now();
            let metadata = self.take_page(&bytes, sink);
            drop((bytes, reservation));
            self.pause_after_decoding(start).await;
            let metadata = metadata?;
            next = metadata.continue_.filter(|next| !next.is_empty());
            if next.is_none() {
                let version = metadata.resource_version.ok_or(Failure::InvalidResponse)?;
                return sink(Event::Listed).map(|()| version);
            }
        }
    }

    fn take_page(&self, page: &[u8], sink: &mut impl Sink<K>) -> Result<ListMeta, Failure> {
        let page: Page = serde_json::from_slice(page).map_err(|_| Failure::InvalidResponse)?;
        for item in page.items.into_iter().flatten() {
            let _reservation = self.reserve_to_decode(item.get().as_bytes())?;
            if let Ok(object) = decode(item) {
                sink(Event::Item(object))?;
            }
        }
        Ok(page.metadata)
    }

    async fn watch(&self, version: &mut String, sink: &mut impl Sink<K>) -> Result<(), Failure> {
        let url = self.url_with([
            ("watch", "true"),
            ("allowWatchBookmarks", "false"),
            ("timeoutSeconds", &fastrand::u32(WATCH_SECONDS).to_string()),
            ("resourceVersion", version),
        ]);
        let mut body = Box::pin(self.get(url, "PartialObjectMetadata")).await?;
        let mut lines = Lines::default();
        let mut reservation = self.reservation();
        let longest_silence = Duration::from_secs(WATCH_SECONDS.end.into());
        // A stream that breaks or falls silent goes on from the last version, like one that ends.
        while let Ok(Some(Ok(frame))) = timeout(longest_silence, body.frame()).await {
            if let Some(bytes) = frame.data_ref() {
                let start = Instant::now();
                let fed = lines.feed(bytes, |line| {
                    let _reservation = self.reserve_to_decode(line)?;
                    take(line, version, sink)
                });
                // The line is copied once more when it is complete.
                reservation.resize(lines.partial.capacity() + lines.partial.len())?;
                Box::pin(self.pause_after_decoding(start)).await;
                fed?;
            }
        }
        Ok(())
    }

    async fn get(&self, url: String, metadata_kind: &str) -> Result<Body, Failure> {
        let form = if K::metadata_api() {
            format!("application/json;as={metadata_kind};g=meta.k8s.io;v=v1")
        } else {
            "application/json".into()
        };
        let request =
            Request::get(url).header(ACCEPT, form).extension(Streamed).body(Body::empty());
        let request = request.map_err(kube::Error::HttpError)?;
        let client = self.objects.clients.client();
        let (head, body) = timeout(CALL_DEADLINE, client.send(request)).await??.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let said = timeout(CALL_DEADLINE, whole(body, MAX_OBJECT_BYTES, &mut self.reservation()))
            .await??;
        let said = serde_json::from_slice(&said);
        let bare = || Status::failure(&head.status.to_string(), "").with_code(head.status.as_u16());
        Err(refusal(said.unwrap_or_else(|_| bare())))
    }
}

async fn whole(
    body: Body,
    limit: usize,
    reservation: &mut Reservation,
) -> Result<Vec<u8>, Failure> {
    match guest_client::read(body, limit, reservation)
        .await
        .map_err(|error| error.downcast::<OverBudget>())
    {
        Ok(bytes) if bytes.len() > limit => Err(Failure::InvalidResponse),
        Ok(bytes) => Ok(bytes),
        Err(Ok(over)) => Err((*over).into()),
        Err(Err(other)) => Err(kube::Error::Service(other).into()),
    }
}

fn refusal(status: Status) -> Failure {
    if is_expired(&status) { Failure::Expired } else { kube::Error::Api(status.boxed()).into() }
}

fn take<K>(line: &[u8], version: &mut String, sink: &mut impl Sink<K>) -> Result<(), Failure>
where
    K: Resource + DeserializeOwned,
{
    let garbled = |_| Failure::InvalidResponse;
    let Line { kind, object } = serde_json::from_slice(line).map_err(garbled)?;
    let metadata = match kind {
        "ERROR" => return Err(refusal(serde_json::from_str(object.get()).map_err(garbled)?)),
        "ADDED" | "MODIFIED" => match decode::<K>(object) {
            Ok(object) => {
                *version =
                    object.meta().resource_version.clone().ok_or(Failure::InvalidResponse)?;
                return sink(Event::Changed(object));
            }
            Err(metadata) => *metadata.ok_or(Failure::InvalidResponse)?,
        },
        _ => serde_json::from_str::<Bare>(object.get()).map_err(garbled)?.metadata,
    };
    *version = metadata.resource_version.clone().ok_or(Failure::InvalidResponse)?;
    if kind == "BOOKMARK" { Ok(()) } else { sink(Event::Gone(&metadata)) }
}

/// Cuts a stream into lines. It holds memory only while one is incomplete.
#[derive(Default)]
struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    fn feed(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            let (line, rest) = bytes.split_at(end + 1);
            match std::mem::take(&mut self.partial) {
                start if start.is_empty() => take(line)?,
                start => take(&[&start, line].concat())?,
            }
            bytes = rest;
        }
        self.partial.extend_from_slice(bytes);
        if self.partial.len() > MAX_OBJECT_BYTES { Err(Failure::InvalidResponse) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// What the sink is told of one line, and the version that the watch would go on from.
    fn taken(line: &[u8]) -> (String, String) {
        let mut version = "1".to_owned();
        let mut told = String::new();
        let outcome = take(line, &mut version, &mut |event: Event<ConfigMap>| {
            told = match event {
                Event::Changed(_) => "changed".into(),
                Event::Gone(_) => "gone".into(),
                _ => "something else".into(),
            };
            Ok(())
        });
        (outcome.map_or_else(|failure| failure.to_string(), |()| told), version)
    }

    #[test]
    fn each_kind_of_line_is_told_apart() {
        let metadata = json!({ "name": "a", "resourceVersion": "2" });
        for (kind, object, told, version) in [
            ("ADDED", json!({ "metadata": metadata }), "changed", "2"),
            ("MODIFIED", json!({ "metadata": metadata, "data": 7 }), "gone", "2"),
            ("DELETED", json!({ "metadata": metadata }), "gone", "2"),
            ("BOOKMARK", json!({ "metadata": metadata }), "", "2"),
            ("ERROR", json!({ "code": 410 }), "the watch has expired", "1"),
            ("ERROR", json!({ "code": 500, "message": "broken" }), "broken", "1"),
        ] {
            let line = json!({ "type": kind, "object": object }).to_string();
            assert_eq!(taken(line.as_bytes()), (told.into(), version.into()), "{line}");
        }
    }

    #[test]
    fn a_line_without_an_end_is_refused() {
        let mut lines = Lines::default();
        let chunk = vec![b'x'; 1 << 20];
        let refused = (0..100).position(|_| lines.feed(&chunk, |_| Ok(())).is_err());
        assert_eq!(refused, Some(MAX_OBJECT_BYTES >> 20));
    }

    #[tokio::test]
    async fn a_page_that_is_too_large_is_asked_for_in_smaller_ones() {
        let server = tower::service_fn(async |request: Request<Body>| {
            let page = json!({ "metadata": { "resourceVersion": "7" }, "items": [] });
            let body = match request.uri().query() {
                Some("limit=1") => page.to_string().into_bytes(),
                _ => vec![0; MAX_PAGE_BYTES + 1],
            };
            Ok::<_, tower::BoxError>(http::Response::new(Body::from(body)))
        });
        let source = Reader {
            objects: ListWatch::<ConfigMap>::all(&kube::Client::new(server, "default").into()),
        };
        assert_eq!(source.list(&mut |_: Event<ConfigMap>| Ok(())).await.unwrap(), "7");
    }

    proptest! {
            #[test]
            fn lines_do_not_depend_on_where_the_chunks_end(text in "[ab\n]{0,40}", size in 1..9usize) {
                let mut lines = Lines::default();
    let mut found = Vec::new();
                for chunk in text.as_bytes().chunks(size) {
                    lines.feed(chunk, |line| { found.push(line.to_vec()); Ok(()) }).unwrap();
                }
                found.extend((!lines.partial.is_empty()).then_some(lines.partial));
                prop_assert_eq!(found, Vec::from_iter(text.split_inclusive('\n').map(str::as_bytes)));
            }

            #[test]
            fn noise_is_no_event(noise in any::<Vec<u8>>()) {
                prop_assert_eq!(taken(&noise), (Failure::InvalidResponse.to_string(), "1".into()));
            }
        }
}
