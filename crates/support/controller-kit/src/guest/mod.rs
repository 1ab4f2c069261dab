//! Connections to hosted clusters, and their watches.
//!
//! A hosted cluster belongs to its tenant, and may be slow, dead or hostile. Every call to one has
//! a deadline, its watches run in tasks of their own, and what is held of it counts against one
//! [`Budget`], so that it delays no other cluster.

mod connection;

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, Weak},
    time::Duration,
};

use crate::{Budget, ClientFactory, Store, fingerprint};
use hangar_crds::{login::ApiLogin, names::ClusterId};
use kube::Client;
use parking_lot::Mutex;

use crate::guest::connection::GuestConnection;

const DEADLINE: Duration = Duration::from_secs(15);

/// Why a hosted cluster's API could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its certificates or its key cannot be parsed.
    #[error("the cluster's credentials cannot be used: {0}")]
    Credentials(String),
    /// A call took too long.
    #[error("the cluster's API did not answer within {DEADLINE:?}")]
    Deadline,
    /// A watch has had no list.
    #[error("cannot list the cluster's {kind}: {cause:.512}")]
    Unlisted {
        /// What is watched, as a plural.
        kind: &'static str,
        /// The last failure.
        cause: String,
    },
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
    server: ClientFactory,
    budget: Arc<Budget>,
    watches: W,
    /// Of the port and the certificates that the connection was made with.
    login_fingerprint: u64,
}

impl<W> Guest<W> {
    /// Where to start further watches on the cluster.
    pub fn server(&self) -> &ClientFactory {
        &self.server
    }

    /// What everything that is held of the cluster counts against.
    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// A client whose responses count against the budget for as long as it lives.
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
    connections: Arc<Mutex<HashMap<u64, Weak<GuestConnection>>>>,
    budgets: Arc<Budgets>,
}

struct Budgets {
    /// By the fingerprint of their cluster.
    known: Mutex<HashMap<u64, Weak<Budget>>>,
    changed: Box<dyn Fn(&ClusterId) + Send + Sync>,
}

impl<W> Default for Guests<W> {
    fn default() -> Self {
        Self::new(|_| {})
    }
}

impl<W> Guests<W> {
    /// `on_budget` is told whose budget is new, or may have been exceeded or ceased to be.
    pub fn new(on_budget: impl Fn(&ClusterId) + Send + Sync + 'static) -> Self {
        let budgets = Budgets { known: Mutex::default(), changed: Box::new(on_budget) }.into();
        Self { guests: Mutex::default(), connections: Arc::default(), budgets }
    }

    /// Other watches, over the same connections and within the same budgets.
    pub fn beside<T>(other: &Guests<T>) -> Self {
        let connections = Arc::clone(&other.connections);
        let budgets = Arc::clone(&other.budgets);
        Self { guests: Mutex::default(), connections, budgets }
    }

    /// None while nothing is held of `cluster`.
    pub fn budget(&self, cluster: &ClusterId) -> Option<Arc<Budget>> {
        self.budgets.known.lock().get(&fingerprint(cluster))?.upgrade()
    }

    fn budget_or_new(&self, cluster: &ClusterId) -> Arc<Budget> {
        let mut known = self.budgets.known.lock();
        if let Some(budget) = known.get(&fingerprint(cluster)).and_then(Weak::upgrade) {
            return budget;
        }
        let budgets = Arc::clone(&self.budgets);
        let id = cluster.clone();
        let budget = Budget::new(move || (budgets.changed)(&id));
        known.retain(|_, budget| budget.strong_count() > 0);
        known.insert(fingerprint(cluster), Arc::downgrade(&budget));
        (self.budgets.changed)(cluster);
        budget
    }

    /// The connection to `cluster`, made anew with `watch` if there is none for these credentials.
    pub fn connect(
        &self,
        cluster: &ClusterId,
        login: &ApiLogin,
        watch: impl FnOnce(&ClientFactory) -> W,
    ) -> Result<Arc<Guest<W>>, Error> {
        let login_fingerprint = fingerprint(&(cluster, login));
        let mut guests = self.guests.lock();
        if let Some(guest) =
            guests.get(cluster).filter(|guest| guest.login_fingerprint == login_fingerprint)
        {
            return Ok(Arc::clone(guest));
        }
        let connection = self.connection(login_fingerprint, login)?;
        // It retries nothing: an eviction that a disruption budget refuses is a 429.
        let budget = self.budget_or_new(cluster);
        let server = ClientFactory::hosted(Arc::clone(&budget), move |call| {
            Arc::clone(&connection).send(call)
        });
        let guest = Arc::new(Guest { watches: watch(&server), server, budget, login_fingerprint });
        guests.insert(cluster.clone(), Arc::clone(&guest));
        Ok(guest)
    }

    fn connection(
        &self,
        login_fingerprint: u64,
        login: &ApiLogin,
    ) -> Result<Arc<GuestConnection>, Error> {
        let mut connections = self.connections.lock();
        if let Some(connection) = connections.get(&login_fingerprint).and_then(Weak::upgrade) {
            return Ok(connection);
        }
        let connection = GuestConnection::new(login);
        let connection =
            Arc::new(connection.map_err(|cause| Error::Credentials(cause.to_string()))?);
        connections.retain(|_, connection| connection.strong_count() > 0);
        connections.insert(login_fingerprint, Arc::downgrade(&connection));
        Ok(connection)
    }

    /// Ends the watches on `cluster`, and with the last of them the connection.
    pub fn disconnect(&self, cluster: &ClusterId) {
        self.guests.lock().remove(cluster);
    }

    /// Disconnects from every cluster that `is_finished`.
    pub fn disconnect_where(&self, is_finished: impl Fn(&ClusterId) -> bool) {
        self.guests.lock().retain(|cluster, _| !is_finished(cluster));
    }
}
