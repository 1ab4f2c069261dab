//! Copies the tenant's cloud settings and credentials to the stored account, as long as they still
//! lead to the account that the machines are in.

use std::sync::Arc;

use hangar_blueprint::{inputs::Reference, yaml::text};
use hangar_cloud::Account;
use hangar_controller_kit::{Action, Context, Key, Reconciler, TimedOut, Trigger, delete};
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

use super::stored::StoredAccount;
use crate::{Error, Shared};

const TRUST_BUNDLE: &str = "ca-bundle.crt";

pub(crate) struct CredentialsReconciler {
    pub(crate) shared: Arc<Shared>,
}

impl Reconciler for CredentialsReconciler {
    type Object = HostedCluster;
    type Error = Error;

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let synced = self.sync_account(&self.shared.in_force(cluster)).await;
        match &synced {
            Ok(()) => self.set_credential_error(&cluster.id(), None),
            Err(Error::Cloud(error)) => {
                self.set_credential_error(&cluster.id(), Some(error.clone()))
            }
            Err(_) => {}
        }
        match synced {
            Ok(()) => Ok(Action::await_change()),
            Err(error) => error.retry(),
        }
    }

    /// The cluster's pools report the error in their conditions.
    async fn report_timeout(&self, cluster: &HostedCluster) -> Result<(), Error> {
        self.set_credential_error(
            &cluster.id(),
            Some(hangar_cloud::Error::transient(TimedOut.to_string())),
        );
        Ok(())
    }

    fn forget(&self, key: &Key) {
        self.set_credential_error(&ClusterId::new(&key.namespace, &key.name), None);
    }
}

impl CredentialsReconciler {
    async fn sync_account(&self, cluster: &HostedCluster) -> Result<(), Error> {
        let shared = &self.shared;
        let id = cluster.id();
        let Ok(provider) = shared.provider(cluster.spec.platform.kind) else { return Ok(()) };
        let stored = shared.stored_account(&id).await?.map(|(_, stored)| stored);
        let is_going = cluster.metadata.deletion_timestamp.is_some();
        let is_paused = cluster.pause(Timestamp::now()).is_some();
        // While a cluster is deleted, new credentials may be what it takes to finish.
        let mark = match (shared.access(&id).await?, &stored) {
            (_, None) if is_going && shared.machines(&id).cached().is_empty() => return Ok(()),
            (_, Some(_)) if is_paused && !is_going => return Ok(()),
            (Some(access), _) => access.mark.clone(),
            (None, Some(stored)) => stored.account.mark.clone(),
            (None, None) => return Ok(()),
        };
        // The cluster's own conditions report an invalid spec. New credentials for unchanged
        // settings are still stored.
        let is_new =
            stored.as_ref().is_none_or(|old| old.account.platform != cluster.spec.platform);
        if is_new && validate_cluster(cluster, None).is_err() {
            return Ok(());
        }
        let account = read_account(&shared.context, cluster, mark).await?;
        if stored.as_ref().is_some_and(|stored| stored.account == account) {
            return Ok(());
        }
        let cloud = provider.open(&account)?;
        let new = StoredAccount { identity: cloud.identity().await?, account };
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
            Some(old) if shared.machines(&id).fresh().await?.is_empty() => {
                delete(&secrets, CLOUD_ACCOUNT).await?;
                let leaving = format!("cleaning up in {}, before the move", old.identity);
                return Err(hangar_cloud::Error::transient(leaving).into());
            }
            Some(old) => {
                return Err(hangar_cloud::Error::invalid(wrong_account_message(&old, &new)).into());
            }
        }
        // These may have been failing for lack of the new credentials, so their back-off ends.
        shared.queues.with_trigger(Trigger::Edit).enqueue_account_users(&id);
        Ok(())
    }

    fn set_credential_error(&self, id: &ClusterId, error: Option<hangar_cloud::Error>) {
        let mut credential_errors = self.shared.accounts.credential_errors.lock();
        let before = match error.clone() {
            Some(error) => credential_errors.insert(id.clone(), error),
            None => credential_errors.remove(id),
        };
        if before != error {
            self.shared.queues.enqueue_workers(id);
        }
    }
}

/// The account as the tenant's spec, Secret and ConfigMap now describe it.
async fn read_account(
    context: &Context,
    cluster: &HostedCluster,
    mark: String,
) -> Result<Account, Error> {
    let id = cluster.id();
    let platform = cluster.spec.platform.clone();
    let named = |kind, name: Option<&str>| Some(Reference { kind, name: name?.into() });
    let secret = named(SourceKind::Secret, platform.credentials_secret());
    let bundle = named(SourceKind::ConfigMap, platform.trust_bundle());
    let references: Vec<_> = secret.iter().chain(&bundle).cloned().collect();
    let contents = context.read(&id.namespace, references).await?;

    // In a GitOps sync it may be applied after the cluster, so this is transient.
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

fn wrong_account_message(old: &StoredAccount, new: &StoredAccount) -> String {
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
