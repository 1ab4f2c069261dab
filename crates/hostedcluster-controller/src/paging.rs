//! Lists whose length a tenant decides.

use std::fmt::Debug;

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::{Api, api::ListParams};
use serde::de::DeserializeOwned;

const PAGE: u32 = 100;

/// The objects that `which` selects, read afresh. Only one page of them is held at a time.
pub(crate) fn paged<K>(api: Api<K>, which: ListParams) -> BoxStream<'static, kube::Result<K>>
where
    K: Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let pages = stream::try_unfold((api, Some(which.limit(PAGE))), |(api, params)| async move {
        let Some(params) = params else { return Ok::<_, kube::Error>(None) };
        let page = api.list(&params).await?;
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        let next = token.map(|token| params.continue_token(&token));
        Ok(Some((stream::iter(page.items).map(Ok), (api, next))))
    });
    pages.try_flatten().boxed()
}
