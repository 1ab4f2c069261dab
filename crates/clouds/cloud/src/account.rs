//! The settings and credentials that Hangar needs to reach a cluster's cloud.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::{Arc, Weak},
};

use hangar_crds::{names::ClusterId, platform::ClusterPlatform};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A cluster's platform settings, with copies of what they name. It is stored, so that machines
/// can be deleted after the HostedCluster's own Secrets are gone.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    /// The namespace and name of the HostedCluster.
    pub cluster: ClusterId,
    /// The cluster's random mark, which every one of its cloud resources carries.
    pub mark: String,
    /// The HostedCluster's `spec.platform`.
    pub platform: ClusterPlatform,
    /// The keys of [`ClusterPlatform::credentials_secret`]. Empty if it names none.
    pub secret: BTreeMap<String, String>,
    /// The certificates in [`ClusterPlatform::trust_bundle`].
    pub trust_bundle: Option<String>,
}

impl Account {
    /// Returns the value of `key` in the credentials Secret, or an error that asks for it.
    pub fn require(&self, key: &str) -> Result<&str, Error> {
        let name = self.platform.credentials_secret().unwrap_or_default();
        let found = self.secret.get(key).map(String::as_str);
        found.ok_or_else(|| Error::invalid(format!("the Secret {name} has no key {key}: add it")))
    }
}

/// One client `V` for each login `K`, for as long as any cluster uses it.
pub struct Sessions<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Sessions<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Sessions<K, V> {
    /// Returns the client for `login`, and calls `connect` if no cluster is using one. `login` must
    /// hold the secret as well as the user, or a tenant could borrow another's token.
    pub fn share(
        &self,
        login: K,
        connect: impl FnOnce(&K) -> Result<V, Error>,
    ) -> Result<Arc<V>, Error> {
        let mut sessions = self.0.lock();
        if let Some(session) = sessions.get(&login).and_then(Weak::upgrade) {
            return Ok(session);
        }
        let session = Arc::new(connect(&login)?);
        sessions.retain(|_, session| session.strong_count() > 0);
        sessions.insert(login, Arc::downgrade(&session));
        Ok(session)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_shared_by_one_login_and_ends_with_its_last_user() {
        let sessions = Sessions::default();
        let open = |login, serial| sessions.share(login, |_| Ok(serial)).unwrap();
        let first = open("a", 1);
        assert_eq!((*open("a", 2), *open("b", 3)), (1, 3));
        drop(first);
        assert_eq!(*open("a", 4), 4);
    }
}
