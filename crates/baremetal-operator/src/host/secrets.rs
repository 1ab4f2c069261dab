//! Watching Secrets without their data, and holding those that a host's deletion needs.

use std::{collections::HashMap, sync::Arc};

use hangar_blueprint::inputs::Reference;
use hangar_controller_kit::{Cache, Context, Key};
use hangar_crds::{BareMetalHost, hosted_cluster::SourceKind};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Resource, ResourceExt, core::PartialObjectMeta};
use serde_json::json;
use tokio::sync::mpsc;

use crate::host::{
    HostController, api::patch_metadata, registry::HostRegistry, state_machine::spec,
};

/// The same as Metal3's, so that it is also removed from a Secret that was migrated from there.
const FINALIZER: &str = "baremetalhost.metal3.io/secret";

#[derive(Clone, PartialEq)]
pub(super) struct Sighting {
    pub version: Option<String>,
    pub is_held: bool,
}

pub(super) struct Secrets(Vec<Cache<Sighting>>);

impl Secrets {
    pub(super) fn watch(
        apis: impl Iterator<Item = Api<PartialObjectMeta<Secret>>>,
        registry: &Arc<HostRegistry>,
    ) -> Self {
        let watch = |api| {
            let registry = Arc::clone(registry);
            let summarize = |secret: PartialObjectMeta<Secret>| {
                Some(Sighting { version: secret.resource_version(), is_held: is_held(&secret) })
            };
            Cache::watch(api, summarize, move |key, observed| {
                registry.enqueue_users_of(key);
                if observed.is_held {
                    registry.loose_secrets.send(key.clone()).ok();
                }
            })
        };
        Self(apis.map(watch).collect())
    }

    pub(super) async fn synced(&self) {
        futures::future::join_all(self.0.iter().map(|cache| cache.synced())).await;
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Sighting> {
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

fn is_held(secret: &impl Resource) -> bool {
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

/// Lets go of each Secret in `loose` that no host needs.
pub(super) async fn release(controller: &HostController, mut loose: mpsc::UnboundedReceiver<Key>) {
    let mut failing = HashMap::new();
    while let Some(key) = loose.recv().await {
        let mut retries = failing.remove(&key).unwrap_or_else(|| controller.context.retries());
        if controller.registry.holds(&key) {
            continue;
        }
        if let Err(error) = let_go(&controller.context, &key).await {
            tracing::warn!(key.namespace, key.name, %error, "cannot let go of a Secret");
            let pause = retries.pause();
            let again = controller.registry.loose_secrets.clone();
            failing.insert(key.clone(), retries);
            tokio::spawn(async move {
                pause.await;
                again.send(key).ok();
            });
        }
    }
}

async fn let_go(context: &Context, key: &Key) -> kube::Result<()> {
    let Some(secret) = read(context, &key.namespace, &key.name).await?.filter(is_held) else {
        return Ok(());
    };
    let others: Vec<_> = secret.finalizers().iter().filter(|&name| name != FINALIZER).collect();
    let api = context.api(&key.namespace);
    patch_metadata(&api, &secret, json!({ "finalizers": others })).await.map(drop)
}
