//! Watches Secrets without their data, and keeps a finalizer on those that a host's deletion needs.
//!
//! A host's reconcile adds the finalizer, and [`SecretReconciler`] removes it.

use std::sync::Arc;

use hangar_blueprint::inputs::Reference;
use hangar_controller_kit::{Action, Cache, Context, Key, Reconciler, Trigger};
use hangar_crds::{BareMetalHost, hosted_cluster::SourceKind};
use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, ResourceExt, core::PartialObjectMeta};
use serde_json::json;

use crate::host::{
    HostController, api::patch_metadata, reconciler::ReconcileError, registry::HostRegistry,
    state_machine::spec, watches::Queues,
};

/// The same as Metal3's, so that it is also removed from a Secret that was migrated from there.
const FINALIZER: &str = "baremetalhost.metal3.io/secret";

pub(super) type SecretMetadata = PartialObjectMeta<Secret>;

/// The metadata of every Secret in the managed namespaces.
pub(super) struct Secrets(Vec<Cache<Arc<SecretMetadata>>>);

/// Removes the finalizer from a Secret that no host needs.
#[derive(Clone)]
pub(super) struct SecretReconciler(pub(super) Arc<HostController>);

impl Secrets {
    pub(super) fn watch(queues: &Queues<SecretMetadata>, registry: &Arc<HostRegistry>) -> Self {
        let registry = Arc::clone(registry);
        let trim = |secret: &mut SecretMetadata| {
            secret.types = None;
            secret.metadata.labels = None;
            secret.metadata.annotations = None;
            secret.metadata.owner_references = None;
        };
        Self(queues.watch(trim, move |key, _, new| {
            registry.enqueue_users_of(key);
            // A queue must also be told of an object that is gone, or it never forgets it.
            new.is_none_or(is_held).then_some(Trigger::Change)
        }))
    }

    pub(super) async fn synced(&self) {
        futures::future::join_all(self.0.iter().map(|cache| cache.synced())).await;
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Arc<SecretMetadata>> {
        self.0.iter().find_map(|cache| cache.get(namespace, name))
    }
}

/// Reads a Secret. A malformed name could lead out of `namespace`, so it counts as not found.
pub(super) async fn read(
    context: &Context,
    namespace: &str,
    name: &str,
) -> kube::Result<Option<Secret>> {
    let reference = Reference { kind: SourceKind::Secret, name: name.into() };
    if !name.is_empty() && reference.is_well_formed() {
        context.api(namespace).get_opt(name).await
    } else {
        Ok(None)
    }
}

pub(super) fn is_held(secret: &impl Resource) -> bool {
    secret.finalizers().iter().any(|name| name == FINALIZER)
}

/// The Secrets without which the host could not be wiped.
pub(super) fn needed_for_deletion(host: &BareMetalHost) -> impl Iterator<Item = &str> {
    let login = spec::bmc(host).map(|bmc| bmc.credentials_name.as_str());
    login.into_iter().chain(host.spec.preprovisioning_network_data_name.as_deref())
}

pub(super) async fn hold(context: &Context, secret: Secret) -> kube::Result<Secret> {
    if is_held(&secret) || secret.metadata.deletion_timestamp.is_some() {
        return Ok(secret);
    }
    let finalizers = [secret.finalizers(), &[FINALIZER.into()]].concat();
    let api = context.api(&secret.namespace().unwrap_or_default());
    patch_metadata(&api, &secret, json!({ "finalizers": finalizers })).await
}

impl Reconciler for SecretReconciler {
    type Object = SecretMetadata;
    type Error = ReconcileError;

    async fn reconcile(&self, secret: &SecretMetadata) -> Result<Action, ReconcileError> {
        let key = Key::of(secret);
        if is_held(secret) && !self.0.registry.holds(&key) {
            release(&self.0.context, &key).await?;
        }
        Ok(Action::await_change())
    }

    /// A Secret has no status.
    async fn report_timeout(&self, _: &SecretMetadata) -> Result<(), ReconcileError> {
        Ok(())
    }
}

async fn release(context: &Context, key: &Key) -> kube::Result<()> {
    let Some(secret) = read(context, &key.namespace, &key.name).await?.filter(is_held) else {
        return Ok(());
    };
    let others: Vec<_> = secret.finalizers().iter().filter(|&name| name != FINALIZER).collect();
    let api = context.api(&key.namespace);
    patch_metadata(&api, &secret, json!({ "finalizers": others })).await.map(drop)
}
