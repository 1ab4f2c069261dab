//! The watches on BareMetalHosts, and the queues of the namespaces that are managed.

use std::{fmt::Debug, sync::Arc};

use futures::future::join_all;
use hangar_controller_kit::{
    Cache, Context, Key, Queue, QueueHandle, Reconciler, Reflected, Trigger,
};
use hangar_crds::BareMetalHost;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Resource, api::ObjectMeta, core::PartialObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::host::{
    reconciler,
    registry::{HostRegistry, HostSummary},
};

/// What the watch keeps of a BareMetalHost. Most of a whole one is its hardware inventory.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = BareMetalHost)]
#[serde(try_from = "Box<RawValue>")]
pub(super) struct CachedHost {
    pub metadata: ObjectMeta,
    /// None if the object is malformed. It is cached all the same, so that it does not count as
    /// deleted, and keeps its server and its Secrets.
    summary: Option<Arc<HostSummary>>,
}

impl TryFrom<Box<RawValue>> for CachedHost {
    type Error = serde_json::Error;

    fn try_from(json: Box<RawValue>) -> serde_json::Result<Self> {
        if let Ok(host) = serde_json::from_str::<BareMetalHost>(json.get()) {
            let summary = Some(Arc::new(HostSummary::of(&host)));
            return Ok(Self { metadata: host.metadata, summary });
        }
        let metadata = serde_json::from_str::<PartialObjectMeta>(json.get())?.metadata;
        tracing::error!(metadata.namespace, metadata.name, "cannot read this object");
        Ok(Self { metadata, summary: None })
    }
}

/// The queues of one kind. A watch covers one namespace or all, so each `--namespace` has its own.
pub(super) struct Queues<K: Resource<DynamicType = ()> + Clone + 'static> {
    context: Context,
    scopes: Vec<Scope<K>>,
}

struct Scope<K: Resource<DynamicType = ()> + Clone + 'static> {
    api: Api<K>,
    objects: Reflected<K>,
    queue: Queue<K>,
    handle: QueueHandle<K>,
}

/// Asks for a reconcile on whichever of the [`Queues`] has the object.
pub(super) struct QueueHandles<K>(Vec<QueueHandle<K>>);

impl<K> Queues<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    /// With no `namespaces`, one queue covers them all.
    pub(super) fn new(context: &Context, namespaces: &[String]) -> Self {
        let scopes = apis(context, namespaces).map(|api| {
            let objects = Reflected::default();
            let (queue, handle) = Queue::over(&objects);
            Scope { api, objects, queue, handle }
        });
        Self { context: context.clone(), scopes: scopes.collect() }
    }

    pub(super) fn handles(&self) -> QueueHandles<K> {
        QueueHandles(self.scopes.iter().map(|scope| scope.handle.clone()).collect())
    }

    /// Starts the watches, as [`Reflected::fill`] does. `changed` says why the object is to be
    /// reconciled, if it is.
    pub(super) fn watch(
        &self,
        trim: fn(&mut K),
        changed: impl Fn(&Key, Option<&K>, Option<&K>) -> Option<Trigger> + Clone + Send + 'static,
    ) -> Vec<Cache<Arc<K>>> {
        let watch = |scope: &Scope<K>| {
            let handle = scope.handle.clone();
            let changed = changed.clone();
            scope.objects.fill(scope.api.clone(), trim, move |key, old, new| {
                if let Some(trigger) = changed(key, old, new) {
                    handle.with_trigger(trigger).enqueue(&key.namespace, &key.name);
                }
            })
        };
        self.scopes.iter().map(watch).collect()
    }

    /// Runs until shutdown.
    pub(super) async fn run(
        self,
        controller: &'static str,
        reconciler: impl Reconciler<Object = K> + Clone,
    ) {
        let Self { context, scopes } = self;
        let run =
            |scope: Scope<K>| scope.queue.run(controller, reconciler.clone(), context.clone());
        join_all(scopes.into_iter().map(run)).await;
    }
}

impl<K> Default for QueueHandles<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K> QueueHandles<K> {
    pub(super) fn enqueue(&self, Key { namespace, name }: &Key, trigger: Trigger) {
        if let Some(queue) = self.0.iter().find(|queue| queue.contains(namespace, name)) {
            queue.with_trigger(trigger).enqueue(namespace, name);
        }
    }
}

fn apis<K>(context: &Context, namespaces: &[String]) -> impl Iterator<Item = Api<K>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    let all = namespaces.is_empty().then(|| Api::all(context.client.clone()));
    namespaces.iter().map(|namespace| context.api(namespace)).chain(all)
}

/// Keeps `registry` up to date, and enqueues each host that changes.
pub(super) fn watch_hosts(
    queues: &Queues<CachedHost>,
    registry: &Arc<HostRegistry>,
) -> Vec<Cache<Arc<CachedHost>>> {
    let registry = Arc::clone(registry);
    let trim = |host: &mut CachedHost| {
        host.metadata.labels = None;
        host.metadata.owner_references = None;
    };
    queues.watch(trim, move |_, old, new| {
        if let Some(summary) = new.and_then(|host| host.summary.as_ref()) {
            registry.update(summary);
        }
        let old = old.map(|host| &host.metadata);
        let new = new.map(|host| &host.metadata);
        let gone = old.filter(|old| new.is_none_or(|new| new.uid != old.uid));
        if let Some(uid) = gone.and_then(|gone| gone.uid.as_deref()) {
            remove_host(&registry, uid);
        }
        Some(Trigger::between(old, new))
    })
}

/// Closes a deleted host's BMC session, and only then lets another host have its server.
///
/// `Reconciler::forget` cannot do this: it misses a host that goes before its first reconcile.
fn remove_host(registry: &Arc<HostRegistry>, uid: &str) {
    let Some(handle) = registry.handle(uid) else { return };
    let registry = Arc::clone(registry);
    tokio::spawn(async move {
        reconciler::close_session(&handle).await;
        registry.remove(&handle);
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_malformed_host_is_cached_without_a_summary() {
        for (online, has_summary) in [(json!(true), true), (json!([]), false)] {
            let metadata = json!({ "namespace": "rack", "name": "one", "uid": "u" });
            let host = json!({
                "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost",
                "metadata": metadata, "spec": { "online": online },
            });
            let cached: CachedHost = serde_json::from_str(&host.to_string()).unwrap();
            assert_eq!(cached.metadata.uid.as_deref(), Some("u"));
            assert_eq!(cached.summary.is_some(), has_summary);
        }
    }
}
