//! Connections to hosted clusters, and their watches.
//!
//! A hosted cluster belongs to its tenant, and may be slow, dead or hostile. Every call to one has
//! a deadline, and its watches run in tasks of their own, so that it delays no other cluster.

mod link;

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, Weak},
    time::Duration,
};

use hangar_blueprint::{access::Access, control_plane::internal_host};
use hangar_controller_kit::{Server, Store, fingerprint, making_way};
use hangar_crds::names::ClusterId;
use kube::Client;
use parking_lot::Mutex;

use crate::link::Link;

const DEADLINE: Duration = Duration::from_secs(15);

/// The most objects of one kind that are followed in a hosted cluster. It is twice the Nodes, and
/// as many Services, as Kubernetes itself is tested with.
pub const MAX_OBJECTS: usize = 10_000;
/// As many as Kubernetes itself is tested with.
pub const MAX_PODS: usize = 150_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cluster's credentials cannot be used: {0}")]
    Credentials(String),
    #[error("the cluster's API did not answer within {DEADLINE:?}")]
    Deadline,
    #[error("cannot list the cluster's {kind}: {cause:.512}")]
    Unlisted { kind: &'static str, cause: String },
}

/// Gives up on `calls` to a hosted cluster if they take too long.
pub async fn with_deadline<T>(calls: impl Future<Output = T>) -> Result<T, Error> {
    tokio::time::timeout(DEADLINE, calls).await.map_err(|_| Error::Deadline)
}

/// Waits for a cache of `kind` to be filled, unless that is known to fail.
pub async fn listed<V>(kind: &'static str, cache: &Store<V>) -> Result<(), Error> {
    with_deadline(cache.listed()).await?.map_err(|cause| Error::Unlisted { kind, cause })
}

/// A hosted cluster's API, and the watches `W` that a controller keeps on it.
pub struct Guest<W> {
    server: Server,
    watches: W,
    /// Of the port and the certificates that the connection was made with.
    terms: u64,
}

impl<W> Guest<W> {
    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn client(&self) -> Client {
        self.server.client()
    }
}

impl<W> Deref for Guest<W> {
    type Target = W;

    fn deref(&self) -> &W {
        &self.watches
    }
}

/// The watches `W` on each hosted cluster.
pub struct Guests<W> {
    guests: Mutex<HashMap<ClusterId, Arc<Guest<W>>>>,
    /// By the fingerprint of their cluster and terms.
    links: Arc<Mutex<HashMap<u64, Weak<Link>>>>,
}

impl<W> Default for Guests<W> {
    fn default() -> Self {
        Self { guests: Mutex::default(), links: Arc::default() }
    }
}

impl<W> Guests<W> {
    /// Other watches, over the same connections.
    pub fn beside<T>(other: &Guests<T>) -> Self {
        Self { guests: Mutex::default(), links: Arc::clone(&other.links) }
    }

    /// The connection to `cluster`, made anew with `watch` if there is none for these credentials.
    pub fn connect(
        &self,
        cluster: &ClusterId,
        port: u16,
        access: &Access,
        watch: impl FnOnce(&Server) -> W,
    ) -> Result<Arc<Guest<W>>, Error> {
        let terms = fingerprint(&(cluster, port, &access.serving_ca, &access.operator.certificate));
        let mut guests = self.guests.lock();
        if let Some(guest) = guests.get(cluster).filter(|guest| guest.terms == terms) {
            return Ok(Arc::clone(guest));
        }
        let link = self.link(terms, cluster, port, access)?;
        // It retries nothing: an eviction that a disruption budget refuses is a 429.
        let server = Server::pinged(move || {
            let link = Arc::clone(&link);
            let send = move |call| making_way(Box::pin(Arc::clone(&link).send(call)));
            Client::new(tower::service_fn(send), "default")
        });
        let guest = Arc::new(Guest { watches: watch(&server), server, terms });
        guests.insert(cluster.clone(), Arc::clone(&guest));
        Ok(guest)
    }

    /// The address comes from the cluster's name, never from anything that its tenant can write.
    fn link(
        &self,
        terms: u64,
        cluster: &ClusterId,
        port: u16,
        access: &Access,
    ) -> Result<Arc<Link>, Error> {
        let mut links = self.links.lock();
        if let Some(link) = links.get(&terms).and_then(Weak::upgrade) {
            return Ok(link);
        }
        let link = Link::new(internal_host(cluster), port, access);
        let link = Arc::new(link.map_err(|cause| Error::Credentials(cause.to_string()))?);
        links.retain(|_, link| link.strong_count() > 0);
        links.insert(terms, Arc::downgrade(&link));
        Ok(link)
    }

    /// Ends the watches on `cluster`, and with the last of them the connection.
    pub fn disconnect(&self, cluster: &ClusterId) {
        self.guests.lock().remove(cluster);
    }

    pub fn disconnect_where(&self, is_finished: impl Fn(&ClusterId) -> bool) {
        self.guests.lock().retain(|cluster, _| !is_finished(cluster));
    }
}
