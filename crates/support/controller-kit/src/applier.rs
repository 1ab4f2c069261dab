//! Keeping objects as their manifests say, without writing to those that already are.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use hangar_crds::{
    manifest::{DIGEST, Manifest},
    names::{ClusterId, label},
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, PartialObjectMeta, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::{
    Cache, ClientFactory, Key, ListWatch, Store, cache::latest, delete, explain, fingerprint,
    owner_of,
};

/// A connection keeps room for as many calls as it has ever carried at once.
const CONCURRENCY: usize = 4;
/// In a hosted cluster anyone can give an object Hangar's labels, and another owner to each.
const OWNER_SIZE: usize = 320;
const FIELD_MANAGER: &str = "hangar";
/// A definition that was just applied takes a moment to be served.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// Which object could not be applied, and why.
#[derive(Debug, thiserror::Error)]
#[error("cannot apply {kind} {name}: {}", explain(source))]
pub struct ApplyError {
    kind: String,
    name: String,
    source: kube::Error,
}

impl ApplyError {
    /// The fault without the API server's words for it, which can quote the manifest's values.
    pub fn without_values(&self) -> String {
        let reason = match &self.source {
            kube::Error::Api(status) => format!("{} {}", status.code, status.reason),
            other => explain(other),
        };
        format!("cannot apply {} {}: {}", self.kind, self.name, reason.trim_end())
    }
}

/// The objects that Hangar applies to one API server.
///
/// Each kind is watched, as metadata only, from its first use. An object is read only when it has
/// changed since it was last found right, and written only when it is wrong.
pub struct Applier {
    server: ClientFactory,
    /// By the fingerprint of their resource.
    kinds: Mutex<HashMap<u64, Watch>>,
    shared: Arc<Shared>,
}

/// With when it started.
type Watch = (Arc<Cache<Seen>>, Instant);

/// What the watches of all kinds report to.
struct Shared {
    /// By the fingerprint of its kind and key, each object as it was last found right.
    verified: Mutex<HashMap<u64, Verified>>,
    changed: Box<dyn Fn(&ClusterId) + Send + Sync>,
}

/// Versions and digests are fingerprints.
#[derive(Clone, PartialEq)]
struct Seen {
    owner: Arc<ClusterId>,
    version: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Verified {
    digest: u64,
    version: u64,
}

impl Applier {
    /// `changed` is told whose object was changed or deleted.
    pub fn new(
        server: ClientFactory,
        changed: impl Fn(&ClusterId) + Send + Sync + 'static,
    ) -> Self {
        let shared = Shared { verified: Mutex::default(), changed: Box::new(changed) };
        Self { server, kinds: Mutex::default(), shared: shared.into() }
    }

    /// Applies several at once. One that fails holds back no other.
    pub async fn apply_all(
        &self,
        manifests: impl IntoIterator<Item = &Manifest>,
    ) -> Result<(), ApplyError> {
        let applying: Vec<_> = manifests.into_iter().map(|manifest| self.apply(manifest)).collect();
        let outcomes: Vec<_> = stream::iter(applying).buffered(CONCURRENCY).collect().await;
        outcomes.into_iter().collect()
    }

    /// Makes the object match `manifest`, by server-side apply, unless it does already.
    pub async fn apply(&self, manifest: &Manifest) -> Result<(), ApplyError> {
        let failed = |source| ApplyError {
            kind: manifest.resource.kind.clone(),
            name: manifest.name.clone(),
            source,
        };
        let kind = self.kind(&manifest.resource).await.map_err(failed)?;
        let key = Key::new(manifest.namespace.as_deref().unwrap_or_default(), &manifest.name);
        let place = fingerprint(&(fingerprint(&manifest.resource), &key));
        let verified = |version| Verified { digest: fingerprint(&manifest.digest), version };
        let seen = kind.get(&key.namespace, &key.name).map(|seen| verified(seen.version));
        let last = self.shared.verified.lock().get(&place).copied();
        if seen.is_some() && seen == last {
            return Ok(());
        }
        // The cache may lack what was applied a moment ago.
        let live = Box::pin(self.converge(manifest, seen.or(last).is_some())).await;
        let version = fingerprint(&live.map_err(failed)?);
        self.shared.verified.lock().insert(place, verified(version));
        Ok(())
    }

    /// Gives the version at which the object is right.
    async fn converge(&self, manifest: &Manifest, may_exist: bool) -> kube::Result<Option<String>> {
        let api = self.api(&manifest.resource, manifest.namespace.as_deref());
        if may_exist && let Some(mut live) = api.get_opt(&manifest.name).await? {
            // The rest is moved and not copied, since its size is a hosted cluster's to choose.
            let mut whole = std::mem::replace(&mut live.data, json!({}));
            live.metadata.managed_fields = None;
            if let (Some(whole), Value::Object(head)) = (whole.as_object_mut(), json!(live)) {
                whole.extend(head);
            }
            if contains(&whole, &manifest.body) {
                return Ok(live.metadata.resource_version);
            }
        }
        tracing::debug!(kind = manifest.resource.kind, name = manifest.name, "applying");
        let params = PatchParams::apply(FIELD_MANAGER).force().validation_strict();
        let applied = api.patch(&manifest.name, &params, &Patch::Apply(&manifest.body)).await?;
        Ok(applied.metadata.resource_version)
    }

    /// Deletes what was applied for `owner` as `resource` in `namespace`, and is not in `wanted`.
    pub async fn prune(
        &self,
        owner: &ClusterId,
        resource: &ApiResource,
        namespace: &str,
        wanted: &[Manifest],
    ) -> kube::Result<()> {
        for (name, seen) in self.kind(resource).await?.within(namespace) {
            let is_it = |m: &Manifest| {
                (&m.resource, m.namespace.as_deref(), &m.name) == (resource, Some(namespace), &name)
            };
            if *seen.owner == *owner && !wanted.iter().any(is_it) {
                delete(&self.api(resource, Some(namespace)), &name).await?;
            }
        }
        Ok(())
    }

    /// The cluster that an object was applied for, if there is such an object.
    pub async fn owner(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> kube::Result<Option<Arc<ClusterId>>> {
        Ok(self.kind(resource).await?.get(namespace, name).map(|seen| seen.owner))
    }

    /// The objects of a kind, in one namespace or in all.
    pub fn api(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.server.client(), namespace, resource),
            None => Api::all_with(self.server.client(), resource),
        }
    }

    /// Waits until `resource` is being watched, so that no later change to an object goes unseen.
    async fn kind(&self, resource: &ApiResource) -> kube::Result<Arc<Cache<Seen>>> {
        let watch = || (Arc::new(self.watch(resource)), Instant::now());
        let (kind, start) =
            self.kinds.lock().entry(fingerprint(resource)).or_insert_with(watch).clone();
        timeout_at(start + LIST_TIMEOUT, kind.synced()).await.ok();
        let unlisted = |cause| format!("its kind cannot be listed: {cause}").into();
        kind.listed().await.map(|()| kind).map_err(|cause| kube::Error::Service(unlisted(cause)))
    }

    fn watch(&self, resource: &ApiResource) -> Cache<Seen> {
        let summarize = |object: PartialObjectMeta<DynamicObject>| {
            let version = fingerprint(&object.metadata.resource_version);
            let seen = Seen { owner: owner_of(&object.metadata)?, version };
            object.annotations().contains_key(DIGEST).then_some(seen)
        };
        let store = Store::default();
        let shared = Arc::clone(&self.shared);
        let kind = fingerprint(resource);
        let known = store.clone();
        let changed = move |key: &Key, seen: &Seen| {
            if known.get(&key.namespace, &key.name).is_none() {
                shared.verified.lock().remove(&fingerprint(&(kind, key)));
            }
            // Whoever uses a kind waits for its first list.
            if !known.is_in_first_list() {
                (shared.changed)(&seen.owner);
            }
        };
        let source = ListWatch::all_with(&self.server, resource).labelled(label::MANAGED);
        let source = source.called("objects with Hangar's labels");
        store.fill_by(source, Seen::eq, |_| OWNER_SIZE, summarize, latest(changed))
    }
}

/// Whether `live` says everything that `wanted` does. The API server adds defaults, and drops what
/// is empty.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) if live.is_object() || live.is_null() => fields
            .iter()
            .all(|(name, field)| contains(live.get(name).unwrap_or(&Value::Null), field)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(l, w)| contains(l, w))
        }
        (Value::Null, _) => [Value::Null, json!(""), json!([])].contains(wanted),
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_not_drift_but_edits_are() {
        let wanted = json!({ "args": ["a"], "ports": [{ "port": 1 }], "type": "", "labels": {} });
        for (live, is_right) in [
            (
                json!({ "args": ["a"], "ports": [{ "port": 1, "protocol": "TCP" }], "uid": "u" }),
                true,
            ),
            (json!({ "args": ["a", "b"], "ports": [{ "port": 1 }] }), false),
            (json!({ "args": ["a"], "ports": [{ "port": 2 }] }), false),
            (json!({ "args": ["a"] }), false),
        ] {
            assert_eq!(contains(&live, &wanted), is_right, "{live}");
        }
    }
}
