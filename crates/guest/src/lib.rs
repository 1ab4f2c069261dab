//! Connections to hosted clusters, and their watches.
//!
//! A hosted cluster belongs to its tenant, and may be slow, dead or hostile. Every call to one has
//! a deadline, and its watches run in tasks of their own, so that it delays no other cluster.

use std::{collections::HashMap, ops::Deref, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_blueprint::{access::Access, control_plane::internal_host};
use hangar_crds::names::ClusterId;
use kube::{Client, Config, config::AuthInfo};
use parking_lot::Mutex;

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cluster's credentials cannot be used: {0}")]
    Credentials(String),
    #[error("the cluster's API did not answer within {DEADLINE:?}")]
    Deadline,
}

/// Gives up on `calls` to a hosted cluster if they take too long.
pub async fn with_deadline<T>(calls: impl Future<Output = T>) -> Result<T, Error> {
    tokio::time::timeout(DEADLINE, calls).await.map_err(|_| Error::Deadline)
}

/// A hosted cluster's client, and the watches `W` that a controller keeps on it.
pub struct Guest<W> {
    pub client: Client,
    watches: W,
    /// The certificates that the client was made with.
    trust: [String; 2],
}

impl<W> Deref for Guest<W> {
    type Target = W;

    fn deref(&self) -> &W {
        &self.watches
    }
}

/// One connection for each hosted cluster.
pub struct Guests<W>(Mutex<HashMap<ClusterId, Arc<Guest<W>>>>);

impl<W> Default for Guests<W> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<W> Guests<W> {
    /// The connection to `cluster`, made anew with `watch` if there is none for these credentials.
    pub fn connect(
        &self,
        cluster: &ClusterId,
        port: u16,
        access: &Access,
        watch: impl FnOnce(&Client) -> W,
    ) -> Result<Arc<Guest<W>>, Error> {
        let trust = [access.serving_ca.clone(), access.operator.certificate.clone()];
        let mut guests = self.0.lock();
        if let Some(guest) = guests.get(cluster).filter(|guest| guest.trust == trust) {
            return Ok(Arc::clone(guest));
        }
        let client = client(cluster, port, access)?;
        let guest = Arc::new(Guest { watches: watch(&client), client, trust });
        guests.insert(cluster.clone(), Arc::clone(&guest));
        Ok(guest)
    }

    /// Ends the connection to `cluster`, and its watches.
    pub fn disconnect(&self, cluster: &ClusterId) {
        self.0.lock().remove(cluster);
    }

    pub fn disconnect_where(&self, is_finished: impl Fn(&ClusterId) -> bool) {
        self.0.lock().retain(|cluster, _| !is_finished(cluster));
    }
}

/// The address comes from the cluster's name, never from anything that its tenant can write.
fn client(cluster: &ClusterId, port: u16, access: &Access) -> Result<Client, Error> {
    let unusable = |cause: &dyn std::error::Error| Error::Credentials(cause.to_string());
    let url = format!("https://{}:{port}", internal_host(cluster));
    let mut config = Config::new(url.parse().map_err(|cause| unusable(&cause))?);
    config.root_cert = Some(hangar_pki::certificates_der(&access.serving_ca));
    config.auth_info = AuthInfo {
        client_certificate_data: Some(BASE64_STANDARD.encode(&access.operator.certificate)),
        client_key_data: Some(BASE64_STANDARD.encode(access.operator.key.pem()).into()),
        ..AuthInfo::default()
    };
    config.connect_timeout = Some(CONNECT_DEADLINE);
    // An eviction that a disruption budget refuses is a 429, which the client would retry for minutes.
    config.default_retry = false;
    Client::try_from(config).map_err(|cause| unusable(&cause))
}
