//! Which objects to watch, and what a watch reports.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use axum::body::HttpBody;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use kube::{Api, Client, Resource, api::ObjectMeta, client::Body, core::Status};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tower::BoxError;

use crate::{
    Budget, OverBudget, Reservation, explain, guest_client, guest_watch, management_watch,
};

pub(crate) const PAGE: u32 = 100;
pub(crate) const MAX_PAGE_BYTES: usize = 64 << 20;
pub(crate) const CALL_DEADLINE: Duration = Duration::from_secs(60);

/// An API server, as a way to get a client for it. A client that is not kept costs nothing.
#[derive(Clone)]
pub struct ClientFactory {
    client: Arc<dyn Fn() -> Client + Send + Sync>,
    /// Only a hosted cluster has one.
    pub(crate) budget: Option<Arc<Budget>>,
}

impl ClientFactory {
    /// A hosted cluster, whose calls `send` makes over a connection that finds out by itself that it
    /// is dead. Its watches need no bookmarks, which would be most of what idle clusters send.
    pub fn hosted<F, B>(
        budget: Arc<Budget>,
        send: impl Fn(Request<Body>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response<B>, BoxError>> + Send + 'static,
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let own = Arc::clone(&budget);
        Self {
            client: Arc::new(move || guest_client::client(&own, send.clone())),
            budget: Some(budget),
        }
    }

    /// A client for this API server.
    pub fn client(&self) -> Client {
        (self.client)()
    }
}

impl From<Client> for ClientFactory {
    fn from(client: Client) -> Self {
        Self { client: Arc::new(move || client.clone()), budget: None }
    }
}

/// Some objects of one kind.
pub struct ListWatch<K> {
    pub(crate) clients: ClientFactory,
    pub(crate) path: String,
    pub(crate) label_selector: Option<String>,
    pub(crate) field_selector: Option<String>,
    what: &'static str,
    kind: PhantomData<fn() -> K>,
}

pub(crate) enum Event<'a, K> {
    /// A list begins, and any earlier one that has not ended is void.
    Listing,
    Item(K),
    Listed,
    Changed(K),
    /// It was deleted, or can no longer be read.
    Gone(&'a ObjectMeta),
    Failed(&'a Failure),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}", explain(.0))]
    Api(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error("the answer is not an API server's, or is too large")]
    InvalidResponse,
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    #[error("the watch has expired")]
    Expired,
}

/// Takes each event. An error starts the list again.
pub(crate) trait Sink<K>: FnMut(Event<K>) -> Result<(), Failure> + Send {}

impl<K, F: FnMut(Event<K>) -> Result<(), Failure> + Send> Sink<K> for F {}

#[derive(Deserialize)]
pub(crate) struct Bare {
    pub(crate) metadata: ObjectMeta,
}

impl<K: Resource> From<Api<K>> for ListWatch<K> {
    fn from(api: Api<K>) -> Self {
        let path = api.resource_url().to_owned();
        Self::at(&api.into_client().into(), path)
    }
}

impl<K: Resource> ListWatch<K> {
    /// The objects in every namespace.
    pub fn all(clients: &ClientFactory) -> Self
    where
        K: Resource<DynamicType = ()>,
    {
        Self::all_with(clients, &())
    }

    /// The objects in every namespace, of a kind that is known only at run time.
    pub fn all_with(clients: &ClientFactory, kind: &K::DynamicType) -> Self {
        Self::at(clients, K::url_path(kind, None))
    }

    fn at(clients: &ClientFactory, path: String) -> Self {
        Self {
            clients: clients.clone(),
            path,
            label_selector: None,
            field_selector: None,
            what: "objects",
            kind: PhantomData,
        }
    }

    /// Only those that match a label selector.
    pub fn labelled(self, selector: &str) -> Self {
        Self { label_selector: Some(selector.into()), ..self }
    }

    /// Only those of this name.
    pub fn named(self, name: &str) -> Self {
        Self { field_selector: Some(format!("metadata.name={name}")), ..self }
    }

    /// `what` names the objects when they are past a budget, as in `pods`.
    pub(crate) fn called(self, what: &'static str) -> Self {
        Self { what, ..self }
    }

    pub(crate) fn reservation(&self) -> Reservation {
        Reservation::new(self.clients.budget.as_ref(), self.what)
    }

    /// Gives `sink` each event, for ever.
    pub(crate) fn follow(self, sink: impl Sink<K> + 'static) -> tokio::task::JoinHandle<()>
    where
        K: DeserializeOwned + 'static,
    {
        if self.clients.budget.is_some() {
            tokio::spawn(guest_watch::Reader { objects: self }.follow(sink))
        } else {
            tokio::spawn(management_watch::follow(self, sink))
        }
    }
}

/// Whether a watch has to start from a new list.
pub(crate) fn is_expired(status: &Status) -> bool {
    // After a restore, the server has not yet reached the version that it once gave.
    status.code == StatusCode::GONE || status.message.contains("Too large resource version")
}

/// One malformed object must not fail the list that holds every other tenant's.
pub(crate) fn decode<K: DeserializeOwned>(object: &RawValue) -> Result<K, Option<Box<ObjectMeta>>> {
    serde_json::from_str(object.get()).map_err(|_| {
        let Bare { metadata } = serde_json::from_str(object.get()).ok()?;
        tracing::error!(metadata.namespace, metadata.name, "cannot read this object");
        Some(Box::new(metadata))
    })
}
