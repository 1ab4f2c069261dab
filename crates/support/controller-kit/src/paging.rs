//! Lists whose length a tenant decides.

use std::{fmt::Debug, sync::Arc};

use futures::{
    StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use kube::{Api, Resource, api::ListParams};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::{Budget, OverBudget, Reservation};

const PAGE: u32 = 100;
/// Room for a few fields of an object, in a list or a map that may be half empty.
const SUMMARY: usize = 1 << 10;

/// The objects that `which` selects, read afresh. Only one page of them is held at a time, and one
/// that does not fit in a hosted cluster's budget is asked for in smaller ones.
pub fn paged<K>(api: Api<K>, which: ListParams) -> BoxStream<'static, kube::Result<K>>
where
    K: Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let first = ListParams { limit: which.limit.or(Some(PAGE)), ..which };
    let pages = stream::try_unfold((api, Some(first)), |(api, params)| async move {
        let Some(params) = params else { return Ok(None) };
        let (items, next) = match (api.list(&params).await, params.limit) {
            (Ok(page), _) => {
                let token = page.metadata.continue_.filter(|token| !token.is_empty());
                (page.items, token.map(|token| params.continue_token(&token)))
            }
            (Err(kube::Error::Service(cause)), Some(size @ 2..)) if cause.is::<OverBudget>() => {
                (Vec::new(), Some(params.limit(size.div_ceil(4))))
            }
            (Err(error), _) => return Err(error),
        };
        Ok(Some((stream::iter(items).map(Ok), (api, next))))
    });
    pages.try_flatten().boxed()
}

/// Lists a hosted cluster's objects for a caller that keeps a summary of each. The summaries count
/// against the cluster's budget until this is dropped.
pub struct Lister(Mutex<Reservation>);

impl Lister {
    /// Starts with nothing counted against `budget`.
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self(budget.lease("listed objects").into())
    }

    /// Like [`paged`], and counts a summary of each object.
    pub fn paged<K>(&self, api: Api<K>, which: ListParams) -> BoxStream<'_, kube::Result<K>>
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let count = |object: K| {
            let metadata = object.meta();
            let mut lease = self.0.lock();
            let names = metadata.name.iter().chain(&metadata.namespace).chain(&metadata.uid);
            let bytes = lease.bytes() + SUMMARY + names.map(String::len).sum::<usize>();
            let fits = lease.resize(bytes).map_err(|over| kube::Error::Service(over.into()));
            ready(fits.map(|()| object))
        };
        paged(api, which).and_then(count).boxed()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use http::{Request, Response};
    use k8s_openapi::api::core::v1::Pod;
    use kube::{ResourceExt, client::Body};
    use serde_json::{Value, json};

    use super::*;
    use crate::{explain, guest_client};

    /// Serves `count` pods, named by their numbers, in pages as large as are asked for.
    fn pods(budget: &Arc<Budget>, count: usize, containers: usize) -> Api<Pod> {
        Api::all(guest_client::client(budget, move |request: Request<Body>| {
            let query = url::form_urlencoded::parse(request.uri().query().unwrap().as_bytes());
            let query: HashMap<_, _> = query.collect();
            let number = |name: &str| query.get(name).map_or(0, |text| text.parse().unwrap());
            let start = number("continue");
            let spec = json!({ "containers": vec![json!({}); containers] });
            let end = count.min(start + number("limit"));
            let pod = |n: usize| json!({ "metadata": { "name": n.to_string() }, "spec": spec });
            let page = json!({
                "metadata": { "continue": (end < count).then(|| end.to_string()) },
                "items": Value::from_iter((start..end).map(pod)),
            });
            ready(Ok(Response::new(Body::from(page.to_string().into_bytes()))))
        }))
    }

    async fn names(pods: BoxStream<'_, kube::Result<Pod>>) -> Result<Vec<String>, String> {
        pods.map_ok(|pod| pod.name_any()).try_collect().await.map_err(|error| explain(&error))
    }

    #[tokio::test]
    async fn pages_shrink_until_they_fit_and_lose_nothing() {
        let list = |count, containers| {
            names(paged(pods(&Budget::new(|| {}), count, containers), ListParams::default()))
        };
        assert_eq!(list(120, 200).await, Ok((0..120).map(|n| n.to_string()).collect()));
        assert!(list(2, 20_000).await.unwrap_err().contains("memory budget of 128 MiB"));
    }

    #[tokio::test]
    async fn what_is_kept_of_lists_adds_up() {
        let budget = Budget::new(|| {});
        let mut rest = budget.lease("other things");
        rest.resize(127 << 20).unwrap();
        let list = async |lister: &Lister| {
            names(lister.paged(pods(&budget, 600, 0), ListParams::default().limit(10))).await
        };
        let lister = Lister::new(&budget);
        assert_eq!(list(&lister).await.unwrap().len(), 600);
        assert!(list(&lister).await.unwrap_err().contains("memory budget"));
        drop(lister);
        assert_eq!(list(&Lister::new(&budget)).await.unwrap().len(), 600);
    }
}
