//! Small writes to single objects, each safe against a stale cache.

use std::fmt::Debug;

use hangar_crds::{conditions::Condition, names::FINALIZER};
use jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{ConditionUpdate, Conditions};

/// `object` with Hangar's finalizer on it.
pub async fn add_finalizer<K>(api: &Api<K>, object: &K) -> kube::Result<K>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    if object.finalizers().iter().any(|name| name == FINALIZER) {
        return Ok(object.clone());
    }
    set_finalizers(api, object, [object.finalizers(), &[FINALIZER.into()]].concat()).await
}

/// Removes Hangar's finalizer, unless the object has changed or gone since it was read.
pub async fn remove_finalizer<K>(api: &Api<K>, object: &K) -> kube::Result<()>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let others: Vec<_> =
        object.finalizers().iter().filter(|&name| name != FINALIZER).cloned().collect();
    if others.len() == object.finalizers().len() {
        return Ok(());
    }
    ignore_if_stale(api, object, set_finalizers(api, object, others).await).await.map(drop)
}

async fn set_finalizers<K>(api: &Api<K>, object: &K, finalizers: Vec<String>) -> kube::Result<K>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let metadata =
        json!({ "resourceVersion": object.resource_version(), "finalizers": finalizers });
    let patch = Patch::Merge(json!({ "metadata": metadata }));
    api.patch(&object.name_any(), &PatchParams::default(), &patch).await
}

/// Writes `new` unless it equals `old`, or the object has changed since it was read: that change
/// brings another reconcile. Says whether it wrote.
pub async fn write_status<K, S>(
    api: &Api<K>,
    object: &K,
    old: Option<&S>,
    new: &S,
) -> kube::Result<bool>
where
    K: Resource + Clone + Debug + DeserializeOwned,
    S: Serialize + PartialEq,
{
    if old == Some(new) {
        return Ok(false);
    }
    Ok(patch_status(api, object, new).await?.is_some())
}

/// Merges `new` into the status, and gives the result. None if the object has changed since it was read.
pub async fn patch_status<K>(
    api: &Api<K>,
    object: &K,
    new: &impl Serialize,
) -> kube::Result<Option<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let patch =
        json!({ "metadata": { "resourceVersion": object.resource_version() }, "status": new });
    let written =
        api.patch_status(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
    ignore_if_stale(api, object, written).await
}

/// Sets or removes one condition of the object as it is now, and leaves the rest of its status.
/// Says whether it wrote.
pub async fn write_condition<K>(
    api: &Api<K>,
    name: &str,
    kind: &str,
    update: Option<ConditionUpdate>,
) -> kube::Result<bool>
where
    K: Resource + Clone + Debug + DeserializeOwned + Serialize,
{
    let Some(object) = api.list(&named(name)).await?.items.pop() else { return Ok(false) };
    let stored = json!(object).pointer("/status/conditions").cloned().unwrap_or(json!([]));
    let old: Vec<Condition> = serde_json::from_value(stored).map_err(kube::Error::SerdeError)?;
    let mut conditions = Conditions::new(&old, object.meta().generation, Timestamp::now());
    old.iter().filter(|other| other.kind != kind).for_each(|other| conditions.keep(&other.kind));
    if let Some(update) = update {
        conditions.set(kind, update);
    }
    let [old, new] = [&old, &conditions.finish()].map(|list| json!({ "conditions": list }));
    write_status(api, &object, Some(&old), &new).await
}

/// A controller may list every kind that it watches, but need not be allowed to get it.
fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

async fn ignore_if_stale<K>(
    api: &Api<K>,
    object: &K,
    write: kube::Result<K>,
) -> kube::Result<Option<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    match write {
        Ok(written) => Ok(Some(written)),
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        // A webhook or a proxy can say so too, and then no change brings another reconcile.
        Err(kube::Error::Api(status)) if status.is_conflict() => {
            let live = api.list_metadata(&named(&object.name_any())).await?;
            let is_unchanged =
                live.iter().any(|live| live.resource_version() == object.resource_version());
            if is_unchanged { Err(kube::Error::Api(status)) } else { Ok(None) }
        }
        Err(error) => Err(error),
    }
}

/// Asks for an object's deletion, and says whether there was one.
pub async fn delete<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
) -> kube::Result<bool> {
    Ok(api.delete_opt(name, &DeleteParams::background()).await?.is_some())
}

/// A failed call, in words fit for a condition.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => {
            let causes =
                std::iter::successors(Some::<&dyn std::error::Error>(other), |e| e.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
    }
}
