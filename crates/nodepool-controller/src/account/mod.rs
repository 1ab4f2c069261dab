//! Each cluster's cloud account.
//!
//! ```text
//! the tenant's Secret ── credentials ──▶ Secret cloud-account ── poller ──▶ poll, sweep, release
//! ```
//!
//! Everything works from the copy, which has a finalizer. So machines can be deleted after their
//! cluster's inputs are gone, and never through credentials that lead somewhere else.

mod adoption;
mod credentials;
mod poller;
mod stored;

use std::{collections::HashMap, sync::Arc};

use hangar_cloud::{Account, ErrorClass, InstanceCache, Provider, State};
use hangar_controller_kit::fingerprint;
use hangar_crds::{
    machine::MachinePhase,
    names::{
        CLOUD_ACCOUNT, ClusterId,
        annotation::{CONTROL_PLANE_OF, EXPOSED},
    },
    platform::PlatformType,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;

use self::stored::StoredAccount;
pub(crate) use self::{credentials::CredentialsReconciler, poller::InstancePoller};
use crate::{EVICTION_TIMEOUT, Error, Shared};

/// A transient error is reported once this many polls in a row have failed.
const FAILURE_THRESHOLD: u32 = 3;

/// The fingerprint of the Secret's resource version when a session was last checked against it.
type SecretVersion = u64;

/// The state of every cluster's account.
#[derive(Default)]
pub(crate) struct Accounts {
    sessions: Mutex<HashMap<ClusterId, (SecretVersion, Arc<CloudSession>)>>,
    /// Why the tenant's current credentials are not the stored ones.
    credential_errors: Mutex<HashMap<ClusterId, hangar_cloud::Error>>,
}

/// An opened cloud account, and what its polls have found.
pub(crate) struct CloudSession {
    stored: StoredAccount,
    pub(crate) instance_cache: InstanceCache,
    usage: Mutex<Usage>,
    health: Mutex<Health>,
    /// By key: when each instance was first seen waiting for a drain.
    evicting: Mutex<HashMap<String, Timestamp>>,
}

/// What an account's Secret says of it, apart from how to open it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// It is being released, so nothing more may be made in it.
    pub(crate) is_closing: bool,
    /// It may hold load balancers, also if its credentials can no longer see them.
    pub(crate) has_exposed: bool,
}

/// The results of an account's polls.
#[derive(Clone, Default)]
struct Health {
    last_poll: Option<Timestamp>,
    is_established: bool,
    has_listed: bool,
    failures: u32,
    poll_error: Option<hangar_cloud::Error>,
}

impl CloudSession {
    pub(crate) fn account(&self) -> &Account {
        &self.stored.account
    }

    pub(crate) fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    pub(crate) fn mark(&self) -> &str {
        &self.stored.account.mark
    }

    /// Whether a poll has succeeded. Until then, a missing instance proves nothing.
    pub(crate) fn has_listed(&self) -> bool {
        self.health.lock().has_listed
    }

    /// The keys of instances that have waited too long for their drain. The time is kept here, so
    /// that a cluster which is down or hostile cannot hold up the owner of the host.
    fn overdue_evictions(&self, now: Timestamp) -> Vec<String> {
        let instances = self.instance_cache.instances();
        let mut evicting = self.evicting.lock();
        let waiting = instances.iter().filter(|instance| instance.state == State::Evicting);
        *evicting = waiting
            .map(|i| (i.key.clone(), evicting.get(&i.key).copied().unwrap_or(now)))
            .collect();
        let overdue = evicting
            .iter()
            .filter(|(_, since)| now.duration_since(**since).unsigned_abs() > EVICTION_TIMEOUT);
        overdue.map(|(key, _)| key.clone()).collect()
    }

    /// Why the cloud cannot be listed, if that has lasted or needs a person.
    pub(crate) fn poll_error(&self) -> Option<hangar_cloud::Error> {
        let health = self.health.lock();
        let is_lasting = health.failures >= FAILURE_THRESHOLD;
        health.poll_error.clone().filter(|error| is_lasting || error.class.needs_user_action())
    }
}

impl Accounts {
    pub(crate) fn with_mark(&self, mark: &str) -> Option<ClusterId> {
        let sessions = self.sessions.lock();
        sessions.iter().find(|(_, (_, session))| session.mark() == mark).map(|(id, _)| id.clone())
    }
}

impl Shared {
    pub(crate) fn provider(
        &self,
        platform: PlatformType,
    ) -> Result<&dyn Provider, hangar_cloud::Error> {
        let missing = || {
            hangar_cloud::Error::invalid(format!("this Hangar cannot make machines on {platform}"))
        };
        self.options.providers.get(&platform).map(|provider| &**provider).ok_or_else(missing)
    }

    /// Polls the cluster's cloud, and retries the machines that it refused, since it may have room
    /// now.
    pub(crate) fn on_cloud_change(&self, id: &ClusterId) {
        self.queues.enqueue_poller(id);
        for machine in self.machines(id).cached() {
            if machine.phase() == MachinePhase::Failed && machine.spec.provider_id.is_none() {
                self.queues.machines.enqueue(&id.control_plane_namespace(), &machine.name_any());
            }
        }
    }

    /// The account that the cluster's machines are in.
    pub(crate) async fn account(&self, id: &ClusterId) -> Result<Arc<CloudSession>, Error> {
        let cached = self.watches.secrets.get(&id.control_plane_namespace(), CLOUD_ACCOUNT);
        let known = self.accounts.sessions.lock().get(id).cloned();
        if let (Some((_, cached)), Some((version, session))) = (&cached, &known)
            && cached == version
        {
            return Ok(Arc::clone(session));
        }
        let Some((secret, stored)) = self.stored_account(id).await? else {
            let error = self.accounts.credential_errors.lock().get(id).cloned();
            let waiting =
                hangar_cloud::Error::new(ErrorClass::Transient, "checking the cloud account");
            return Err(error.unwrap_or(waiting).into());
        };
        let mut accounts = self.accounts.sessions.lock();
        let session = match accounts.get(id).filter(|(_, session)| session.stored == stored) {
            Some((_, same)) => Arc::clone(same),
            None => {
                let cloud = self.provider(stored.account.platform.kind)?.open(&stored.account)?;
                let instance_cache = InstanceCache::new(cloud, Timestamp::now());
                Arc::new(CloudSession {
                    stored,
                    instance_cache,
                    usage: Mutex::default(),
                    health: Mutex::default(),
                    evicting: Mutex::default(),
                })
            }
        };
        *session.usage.lock() = Usage {
            is_closing: secret.metadata.deletion_timestamp.is_some(),
            has_exposed: secret.annotations().contains_key(EXPOSED),
        };
        accounts.insert(
            id.clone(),
            (fingerprint(&secret.metadata.resource_version), Arc::clone(&session)),
        );
        Ok(session)
    }

    /// Like [`Shared::account`], but fails if the credentials or the polls have an error for its
    /// pools to report.
    pub(crate) async fn healthy_account(&self, id: &ClusterId) -> Result<Arc<CloudSession>, Error> {
        let account = self.account(id).await?;
        let error = self.accounts.credential_errors.lock().get(id).cloned();
        error.or(account.poll_error()).map_or(Ok(account), |poll_error| Err(poll_error.into()))
    }

    /// Records on the account's Secret whether the cloud may hold load balancers.
    pub(crate) async fn note_exposure(
        &self,
        id: &ClusterId,
        has_exposed: bool,
    ) -> kube::Result<()> {
        let annotations = json!({ EXPOSED: has_exposed.then_some("true") });
        let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
        let secrets = self.context.api::<Secret>(&id.control_plane_namespace());
        secrets.patch(CLOUD_ACCOUNT, &PatchParams::default(), &patch).await.map(drop)
    }

    async fn stored_account(
        &self,
        id: &ClusterId,
    ) -> Result<Option<(Secret, StoredAccount)>, Error> {
        let namespace = id.control_plane_namespace();
        let Some(secret) = self.context.api::<Secret>(&namespace).get_opt(CLOUD_ACCOUNT).await?
        else {
            return Ok(None);
        };
        // Whoever has a namespace of that name must not be able to act as the cluster.
        let namespaces = Api::<Namespace>::all(self.context.client.clone());
        let namespace = namespaces.get_metadata(&namespace).await?;
        if namespace.annotations().get(CONTROL_PLANE_OF) != Some(&id.to_string()) {
            return Ok(None);
        }
        let stored =
            StoredAccount::from_secret(&secret).filter(|stored| stored.account.cluster == *id);
        Ok(Some((secret, stored.ok_or(Error::UnreadableAccount)?)))
    }
}
