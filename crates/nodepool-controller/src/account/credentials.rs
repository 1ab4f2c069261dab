//! Keeps the stored account up with the tenant's settings, as long as they lead to the same place.

use std::sync::Arc;

use hangar_blueprint::{inputs::Reference, yaml::text};
use hangar_cloud::Account;
use hangar_controller_kit::{Action, Key, Reconciler, TimedOut, Trigger, delete};
use hangar_crds::{
    HostedCluster,
    hosted_cluster::SourceKind,
    names::{CLOUD_ACCOUNT, ClusterId},
};
use hangar_validation::validate_cluster;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;

use super::stored::Stored;
use crate::{Error, Shared};

const TRUST_BUNDLE: &str = "ca-bundle.crt";

pub(crate) struct Keeper(pub(crate) Arc<Shared>);

impl Reconciler for Keeper {
    type Object = HostedCluster;
    type Error = Error;

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let kept = self.keep(&self.0.in_force(cluster)).await;
        match &kept {
            Ok(()) => self.complain(&cluster.id(), None),
            Err(Error::Cloud(error)) => self.complain(&cluster.id(), Some(error.clone())),
            Err(_) => {}
        }
        match kept {
            Ok(()) => Ok(Action::await_change()),
            Err(error) => error.retry(),
        }
    }

    /// The cluster's pools repeat a complaint in their conditions.
    async fn report_timeout(&self, cluster: &HostedCluster) -> Result<(), Error> {
        self.complain(&cluster.id(), Some(hangar_cloud::Error::transient(TimedOut.to_string())));
        Ok(())
    }

    fn forget(&self, key: &Key) {
        self.complain(&ClusterId::new(&key.namespace, &key.name), None);
    }
}

impl Keeper {
    async fn keep(&self, cluster: &HostedCluster) -> Result<(), Error> {
        let (shared, id) = (&self.0, cluster.id());
        let Ok(provider) = shared.provider(cluster.spec.platform.kind) else { return Ok(()) };
        let stored = shared.stored_account(&id).await?.map(|(_, stored)| stored);
        let is_going = cluster.metadata.deletion_timestamp.is_some();
        let is_paused = cluster.pause(Timestamp::now()).is_some();
        // While a cluster is deleted, new credentials may be what it takes to finish.
        let mark = match (shared.access(&id).await?, &stored) {
            (_, None) if is_going && shared.machines_of(&id).is_empty() => return Ok(()),
            (_, Some(_)) if is_paused && !is_going => return Ok(()),
            (Some(access), _) => access.mark.clone(),
            (None, Some(stored)) => stored.account.mark.clone(),
            (None, None) => return Ok(()),
        };
        // Its own conditions say what is wrong. Credentials for unchanged settings still get through.
        let is_new =
            stored.as_ref().is_none_or(|old| old.account.platform != cluster.spec.platform);
        if is_new && validate_cluster(cluster, None).is_err() {
            return Ok(());
        }
        let account = self.read(cluster, mark).await?;
        if stored.as_ref().is_some_and(|stored| stored.account == account) {
            return Ok(());
        }
        let cloud = provider.open(&account)?;
        let new = Stored { identity: cloud.identity().await?, account };
        // Credentials that cannot even list could never release the account again.
        cloud.observe().await?;

        let secrets = shared.context.api::<Secret>(&id.control_plane_namespace());
        match stored {
            None => drop(secrets.create(&PostParams::default(), &new.to_secret()).await?),
            Some(old)
                if (&old.identity, &old.account.mark) == (&new.identity, &new.account.mark) =>
            {
                let patch = Patch::Merge(json!({ "data": new.to_secret().data }));
                secrets.patch(CLOUD_ACCOUNT, &PatchParams::default(), &patch).await?;
            }
            Some(old) if shared.fresh_machines_of(&id).await?.is_empty() => {
                delete(&secrets, CLOUD_ACCOUNT).await?;
                let leaving = format!("cleaning up in {}, before the move", old.identity);
                return Err(hangar_cloud::Error::transient(leaving).into());
            }
            Some(old) => return Err(hangar_cloud::Error::invalid(misled(&old, &new)).into()),
        }
        // New credentials may be what these have been failing for.
        shared.queues.with_trigger(Trigger::Edit).account_users_of(&id);
        Ok(())
    }

    async fn read(&self, cluster: &HostedCluster, mark: String) -> Result<Account, Error> {
        let (id, platform) = (cluster.id(), cluster.spec.platform.clone());
        let named = |kind, name: Option<&str>| Some(Reference { kind, name: name?.into() });
        let secret = named(SourceKind::Secret, platform.credentials_secret());
        let bundle = named(SourceKind::ConfigMap, platform.trust_bundle());
        let references = Vec::from_iter(secret.iter().chain(&bundle).cloned());
        let contents = self.0.context.read(&id.namespace, references).await?;

        // It may be later in the same repository.
        let missing = |what| hangar_cloud::Error::transient(format!("waiting for the {what}"));
        let keys =
            secret.map(|secret| contents.get(&secret).ok_or_else(|| missing(secret.to_string())));
        let secret = keys.transpose()?.into_iter().flatten();
        let certificates = |bundle: Reference| {
            let found = contents.get(&bundle).and_then(|keys| keys.get(TRUST_BUNDLE));
            found
                .map(|pem| text(pem))
                .ok_or_else(|| missing(format!("key {TRUST_BUNDLE} of the {bundle}")))
        };
        Ok(Account {
            secret: secret.map(|(key, value)| (key.clone(), text(value))).collect(),
            trust_bundle: bundle.map(certificates).transpose()?,
            cluster: id,
            mark,
            platform,
        })
    }

    fn complain(&self, id: &ClusterId, complaint: Option<hangar_cloud::Error>) {
        let mut complaints = self.0.accounts.complaints.lock();
        let before = match complaint.clone() {
            Some(complaint) => complaints.insert(id.clone(), complaint),
            None => complaints.remove(id),
        };
        if before != complaint {
            self.0.queues.workers_of(id);
        }
    }
}

fn misled(old: &Stored, new: &Stored) -> String {
    if old.account.mark != new.account.mark {
        return "Machines of an earlier cluster of this name remain: delete them".into();
    }
    format!(
        "the credentials now lead to {}, but the cluster's machines are in {}: correct them, or \
         scale every pool to 0 first. Until then Hangar keeps using the earlier credentials. If that \
         account is gone for good, remove the finalizers of the Machines and of the Secret {CLOUD_ACCOUNT}",
        new.identity, old.identity
    )
}
