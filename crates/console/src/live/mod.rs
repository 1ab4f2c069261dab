//! Pages that follow the management cluster.

mod backups;
mod cache;
mod cluster;
mod feed;
mod lists;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Query, State},
    response::Response,
    routing::get,
};
use kube::Client;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;

use self::{
    cache::CacheFactory,
    cluster::Cluster,
    feed::{Page, respond},
    lists::{Clusters, Hosts},
};
use crate::name::{Name, NamespacedName};

#[derive(Clone, PartialEq, Deserialize)]
struct Scope {
    /// None means all.
    namespace: Option<Name>,
}

#[derive(Clone)]
struct WatchedPage {
    page: Arc<dyn Page>,
    changes: watch::Receiver<()>,
}

struct Live {
    client: Client,
    /// The latest list of clusters outlives its page, so that going back to it lists nothing again.
    clusters: Mutex<Option<(Scope, WatchedPage)>>,
}

pub(crate) fn routes(client: Client) -> Router {
    Router::new()
        .route("/live/clusters", get(clusters))
        .route("/live/cluster", get(cluster))
        .route("/live/hosts", get(hosts))
        .with_state(Arc::new(Live { client, clusters: Mutex::default() }))
}

async fn clusters(State(live): State<Arc<Live>>, Query(scope): Query<Scope>) -> Response {
    let mut latest = live.clusters.lock();
    latest.take_if(|(kept, _)| *kept != scope);
    let start = || (scope.clone(), live.watch(|caches| Clusters::new(caches, scope.namespace())));
    let (_, page) = latest.get_or_insert_with(start);
    page.clone().respond()
}

async fn cluster(State(live): State<Arc<Live>>, Query(name): Query<NamespacedName>) -> Response {
    live.watch(|caches| Cluster::new(caches, name.id())).respond()
}

async fn hosts(State(live): State<Arc<Live>>, Query(scope): Query<Scope>) -> Response {
    live.watch(|caches| Hosts::new(caches, scope.namespace())).respond()
}

impl Live {
    fn watch<P: Page>(&self, page: impl FnOnce(&CacheFactory) -> P) -> WatchedPage {
        let (sender, changes) = watch::channel(());
        let page = page(&CacheFactory { client: self.client.clone(), changes: sender });
        WatchedPage { page: Arc::new(page), changes }
    }
}

impl WatchedPage {
    fn respond(self) -> Response {
        respond(self.page, self.changes)
    }
}

impl Scope {
    fn namespace(&self) -> Option<&str> {
        self.namespace.as_ref().map(Name::as_str)
    }
}
