//! The client for a hosted cluster, which counts each response against the budget before kube
//! decodes it.

use std::{pin::pin, sync::Arc};

use axum::body::HttpBody;
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Either, Full};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tower::BoxError;

use crate::{Budget, Reservation, decoded::decoded_size, gate::release_slot_if_slow};

/// An error's words are a webhook's to choose, and are copied into logs and conditions.
const MAX_ERROR: usize = 16 << 10;
const WHAT: &str = "answers to single calls";

/// On a request whose caller reads the answer in pieces, and reserves memory for them.
#[derive(Clone)]
pub(crate) struct Streamed;

/// A client that makes its calls with `send`. Nothing tells when a decoded answer is dropped, so a
/// page of a list counts until the next is asked for, anything else that is read for as long as the
/// client lives, and the answer to a write only as it arrives.
pub(crate) fn client<F, B>(
    budget: &Arc<Budget>,
    send: impl Fn(Request<Body>) -> F + Send + 'static,
) -> Client
where
    F: Future<Output = Result<Response<B>, BoxError>> + Send + 'static,
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let budget = Arc::clone(budget);
    let [page, rest] = [(); 2].map(|()| Arc::new(Mutex::new(Vec::new())));
    let call = move |request: Request<Body>| {
        let is_streamed = request.extensions().get::<Streamed>().is_some();
        let query = request.uri().query().unwrap_or_default();
        let held = (request.method() == Method::GET).then(|| {
            let is_page = query.split('&').any(|pair| pair.starts_with("limit="));
            if is_page {
                page.lock().clear();
            }
            Arc::clone(if is_page { &page } else { &rest })
        });
        let response = send(request);
        let mut lease = budget.lease(WHAT);
        release_slot_if_slow(Box::pin(async move {
            let (head, body) = response.await?.into_parts();
            if is_streamed && head.status.is_success() {
                return Ok::<_, BoxError>(Response::from_parts(head, Either::Left(body)));
            }
            let limit = if head.status.is_success() { usize::MAX } else { MAX_ERROR };
            let mut bytes = read(body, limit, &mut lease).await?;
            if bytes.len() > limit {
                bytes.truncate(limit);
                bytes = String::from_utf8_lossy(&bytes).into_owned().into();
            }
            // kube makes one more copy before it decodes.
            lease.resize(bytes.capacity() + bytes.len() + decoded_size(&bytes))?;
            if let Some(held) = held {
                held.lock().push(lease);
            }
            Ok(Response::from_parts(head, Either::Right(Full::new(Bytes::from(bytes)))))
        }))
    };
    Client::new(tower::service_fn(call), "default")
}

/// Reads to the end, or until there is more than `limit`.
pub(crate) async fn read(
    body: impl HttpBody<Data = Bytes, Error: Into<BoxError>>,
    limit: usize,
    lease: &mut Reservation,
) -> Result<Vec<u8>, BoxError> {
    let mut body = pin!(body);
    let mut bytes = Vec::new();
    while bytes.len() <= limit {
        let Some(frame) = body.frame().await else { break };
        let chunk = frame.map_err(Into::into)?.into_data().unwrap_or_default();
        let needed = bytes.len() + chunk.len();
        if needed > bytes.capacity() {
            let capacity = needed.max(bytes.capacity() * 3 / 2);
            lease.resize(capacity)?;
            bytes.reserve_exact(capacity - bytes.len());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use futures::stream;
    use k8s_openapi::api::core::v1::Pod;
    use kube::api::{Api, ListParams, Patch, PatchParams};
    use serde_json::json;

    use super::*;
    use crate::explain;

    /// Answers every call with `text`, as many times over as `times` says.
    fn pods(budget: &Arc<Budget>, code: u16, text: String, times: usize) -> Api<Pod> {
        let chunk = Bytes::from(text);
        Api::default_namespaced(client(budget, move |_| {
            let chunks = std::iter::repeat_n(chunk.clone(), times).map(Ok::<_, BoxError>);
            let body = axum::body::Body::from_stream(stream::iter(chunks));
            std::future::ready(Ok(Response::builder().status(code).body(body).unwrap()))
        }))
    }

    fn pod(containers: usize) -> String {
        json!({ "spec": { "containers": vec![json!({}); containers] } }).to_string()
    }

    #[tokio::test]
    async fn an_answer_is_refused_for_its_length_or_for_what_it_decodes_to() {
        let budget = Budget::new(|| {});
        for (text, times) in [(" ".repeat(1 << 20), usize::MAX), (pod(100_000), 1)] {
            let error = pods(&budget, 200, text, times).get("a").await.unwrap_err();
            assert!(explain(&error).contains("memory budget of 128 MiB"), "{error}");
        }
        pods(&budget, 200, pod(1), 1).get("a").await.unwrap();
    }

    #[tokio::test]
    async fn what_is_read_adds_up_but_pages_and_writes_do_not() {
        let api = pods(&Budget::new(|| {}), 200, pod(6_000), 1);
        let page = ListParams::default().limit(1);
        let patch = Patch::Merge(json!({}));
        for _ in 0..2 {
            api.patch("a", &PatchParams::default(), &patch).await.unwrap();
        }
        api.get("a").await.unwrap();
        api.get("a").await.unwrap_err();

        let list = format!(r#"{{"metadata":{{}},"items":[{}]}}"#, pod(6_000));
        let api = pods(&Budget::new(|| {}), 200, list, 1);
        for _ in 0..2 {
            api.list(&page).await.unwrap();
        }
        api.list(&ListParams::default()).await.unwrap_err();
    }

    #[tokio::test]
    async fn answers_count_together_while_their_clients_live() {
        let budget = Budget::new(|| {});
        let [first, second] = [(); 2].map(|()| pods(&budget, 200, pod(6_000), 1));
        first.get("a").await.unwrap();
        second.get("a").await.unwrap_err();
        drop(first);
        // The client's task has to end.
        tokio::task::yield_now().await;
        second.get("a").await.unwrap();
    }

    #[tokio::test]
    async fn an_endless_error_is_cut_and_keeps_its_code() {
        let api = pods(&Budget::new(|| {}), 429, "€".repeat(1000), usize::MAX);
        let Err(kube::Error::Api(status)) = api.get("a").await else { panic!("not a refusal") };
        assert_eq!(status.code, 429);
        assert!((MAX_ERROR..MAX_ERROR + 4).contains(&status.message.len()));
    }
}
