//! An object to apply, of any kind.

use std::collections::BTreeMap;

use hangar_crds::names::ClusterId;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta},
};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The annotation that says which manifest an object was last applied from.
pub const DIGEST: &str = "hangar.dev/digest";

const TEMPLATE: &str = "/spec/template";

/// A short fingerprint of `value`.
pub fn digest(value: &impl Serialize) -> String {
    hex::encode(Sha256::digest(json!(value).to_string()).first_chunk::<8>().unwrap_or(&[0; 8]))
}

/// An object as Hangar wants it, labelled for its cluster and stamped with its digest.
#[derive(Clone, PartialEq)]
pub struct Manifest {
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub name: String,
    pub digest: String,
    pub body: Value,
}

impl Manifest {
    pub fn new<K>(cluster: &ClusterId, object: K) -> Self
    where
        K: Resource<DynamicType = ()> + Serialize,
    {
        Self::stamped(cluster, ApiResource::erase::<K>(&()), object)
    }

    /// For an object whose kind is known only at run time.
    pub fn dynamic(cluster: &ClusterId, resource: ApiResource, object: DynamicObject) -> Self {
        Self::stamped(cluster, resource, object)
    }

    fn stamped(
        cluster: &ClusterId,
        resource: ApiResource,
        mut object: impl Resource + Serialize,
    ) -> Self {
        object.meta_mut().labels.get_or_insert_default().extend(cluster.labels());
        let digest = digest(&object);
        let meta = object.meta_mut();
        meta.annotations.get_or_insert_default().insert(DIGEST.into(), digest.clone());
        let (namespace, name) = (meta.namespace.clone(), meta.name.clone().unwrap_or_default());
        Self { resource, namespace, name, digest, body: json!(object) }
    }

    /// A workload's pod template.
    pub fn template(&self) -> &Value {
        self.body.pointer(TEMPLATE).unwrap_or(&Value::Null)
    }

    /// This workload, with other pods.
    pub fn with_template(&self, template: Value) -> Self {
        let (mut body, digest) = (self.body.clone(), digest(&(&self.digest, &template)));
        let stamp = format!("/metadata/annotations/{}", DIGEST.replace('/', "~1"));
        for (pointer, value) in [(TEMPLATE, template), (&stamp, json!(digest))] {
            if let Some(field) = body.pointer_mut(pointer) {
                *field = value;
            }
        }
        Self { body, digest, ..self.clone() }
    }
}

pub(crate) fn named(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: Some(namespace.into()), ..cluster_wide(name) }
}

pub(crate) fn cluster_wide(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

/// File names and their text.
pub type Files = BTreeMap<String, String>;

pub(crate) fn secret(metadata: ObjectMeta, files: Files) -> Secret {
    let data = files.into_iter().map(|(name, text)| (name, ByteString(text.into()))).collect();
    Secret { metadata, data: Some(data), ..Secret::default() }
}

/// The files in a Secret that Hangar made, which are all text.
pub fn files_in(secret: Secret) -> Files {
    let text = |(name, ByteString(bytes))| Some((name, String::from_utf8(bytes).ok()?));
    secret.data.into_iter().flatten().filter_map(text).collect()
}

/// The value under `key` in a Secret.
pub(crate) fn secret_value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

/// A list field, absent when empty, as the API server would store it.
pub(crate) fn listed<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

pub(crate) fn strings<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

pub(crate) fn commas<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    strings(items).join(",")
}

pub(crate) fn map<const N: usize>(entries: [(&str, &str); N]) -> BTreeMap<String, String> {
    entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}
