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
    cache::Watches,
    cluster::Cluster,
    feed::{Page, respond},
    lists::{Clusters, Hosts},
};
use crate::name::{Name, Place};

#[derive(Clone, PartialEq, Deserialize)]
struct Scope {
    /// None means all.
    namespace: Option<Name>,
}

#[derive(Clone)]
struct Watched {
    page: Arc<dyn Page>,
    bell: watch::Receiver<()>,
}

struct Live {
    client: Client,
    /// The latest list of clusters outlives its page, so that going back to it lists nothing again.
    clusters: Mutex<Option<(Scope, Watched)>>,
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
    let start = || (scope.clone(), live.watch(|watches| Clusters::new(watches, scope.namespace())));
    latest.get_or_insert_with(start).1.clone().respond()
}

async fn cluster(State(live): State<Arc<Live>>, Query(place): Query<Place>) -> Response {
    live.watch(|watches| Cluster::new(watches, place.id())).respond()
}

async fn hosts(State(live): State<Arc<Live>>, Query(scope): Query<Scope>) -> Response {
    live.watch(|watches| Hosts::new(watches, scope.namespace())).respond()
}

impl Live {
    fn watch<P: Page>(&self, page: impl FnOnce(&Watches) -> P) -> Watched {
        let (sender, bell) = watch::channel(());
        let page = page(&Watches { client: self.client.clone(), bell: sender });
        Watched { page: Arc::new(page), bell }
    }
}

impl Watched {
    fn respond(self) -> Response {
        respond(self.page, self.bell)
    }
}

impl Scope {
    fn namespace(&self) -> Option<&str> {
        self.namespace.as_ref().map(Name::as_str)
    }
}
