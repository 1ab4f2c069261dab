//! What starts a pass.

use std::sync::Arc;

use hangar_controller_kit::{Cache, ListWatch};
use hangar_crds::{Provisioning, provisioning};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodTemplate, Secret, Service},
};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::provisioning::{NAME, TEMPLATE, manifests::POD_SELECTOR};

pub(super) struct Watches {
    changed: Arc<Notify>,
    _versions: [Cache<String>; 6],
}

impl Watches {
    /// Returns once no later change can go unseen.
    pub(super) async fn start(client: &Client) -> Self {
        let changed = Arc::new(Notify::new());
        let client = || client.clone();
        let pods = ListWatch::from(Api::<Pod>::default_namespaced(client()));
        let versions = [
            named::<Provisioning>(Api::all(client()), provisioning::NAME, &changed),
            named::<PodTemplate>(Api::default_namespaced(client()), TEMPLATE, &changed),
            named::<Deployment>(Api::default_namespaced(client()), NAME, &changed),
            named::<Service>(Api::default_namespaced(client()), NAME, &changed),
            named::<Secret>(Api::default_namespaced(client()), NAME, &changed),
            watch(pods.labelled(POD_SELECTOR), &changed),
        ];
        for cache in &versions {
            cache.synced().await;
        }
        Self { changed, _versions: versions }
    }

    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }
}

/// RBAC can limit such a watch to that name.
fn named<K>(api: Api<K>, name: &str, changed: &Arc<Notify>) -> Cache<String>
where
    K: Resource + DeserializeOwned + 'static,
{
    watch(ListWatch::from(api).named(name), changed)
}

fn watch<K>(source: ListWatch<K>, changed: &Arc<Notify>) -> Cache<String>
where
    K: Resource + DeserializeOwned + 'static,
{
    let changed = Arc::clone(changed);
    Cache::watch(source, |object: K| object.resource_version(), move |_, _| changed.notify_one())
}
