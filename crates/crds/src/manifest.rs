//! An object to apply, of any kind.

use kube::{
    Resource,
    api::{ApiResource, DynamicObject},
};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::names::ClusterId;

/// The annotation that says which manifest an object was last applied from.
pub const DIGEST: &str = "hangar.dev/digest";

const TEMPLATE: &str = "/spec/template";

/// The first 8 bytes of the SHA-256 of `value`'s JSON, in hex.
pub fn digest(value: &impl Serialize) -> String {
    hex::encode(Sha256::digest(json!(value).to_string()).first_chunk::<8>().unwrap_or(&[0; 8]))
}

/// An object as Hangar wants it, labelled for its cluster and annotated with its digest.
#[derive(Clone, PartialEq)]
pub struct Manifest {
    /// The object's group, version, kind and plural, which give its URL.
    pub resource: ApiResource,
    /// The object's namespace, or `None` if it is cluster-scoped.
    pub namespace: Option<String>,
    /// The object's `metadata.name`.
    pub name: String,
    /// The value of its [`DIGEST`] annotation.
    pub digest: String,
    /// The whole object, as it is sent to the API server.
    pub body: Value,
}

impl Manifest {
    /// Labels `object` for `cluster`, and annotates it with its digest.
    pub fn new<K>(cluster: &ClusterId, object: K) -> Self
    where
        K: Resource<DynamicType = ()> + Serialize,
    {
        Self::with_metadata(cluster, ApiResource::erase::<K>(&()), object)
    }

    /// For an object whose kind is known only at run time.
    pub fn dynamic(cluster: &ClusterId, resource: ApiResource, object: DynamicObject) -> Self {
        Self::with_metadata(cluster, resource, object)
    }

    fn with_metadata(
        cluster: &ClusterId,
        resource: ApiResource,
        mut object: impl Resource + Serialize,
    ) -> Self {
        object.meta_mut().labels.get_or_insert_default().extend(cluster.labels());
        let digest = digest(&object);
        let meta = object.meta_mut();
        meta.annotations.get_or_insert_default().insert(DIGEST.into(), digest.clone());
        let namespace = meta.namespace.clone();
        let name = meta.name.clone().unwrap_or_default();
        Self { resource, namespace, name, digest, body: json!(object) }
    }

    /// A workload's pod template.
    pub fn template(&self) -> &Value {
        self.body.pointer(TEMPLATE).unwrap_or(&Value::Null)
    }

    /// A copy of this workload with another pod template, and a digest that covers both.
    pub fn with_template(&self, template: Value) -> Self {
        let mut body = self.body.clone();
        let digest = digest(&(&self.digest, &template));
        let digest_pointer = format!("/metadata/annotations/{}", DIGEST.replace('/', "~1"));
        for (pointer, value) in [(TEMPLATE, template), (&digest_pointer, json!(digest))] {
            if let Some(field) = body.pointer_mut(pointer) {
                *field = value;
            }
        }
        Self { body, digest, ..self.clone() }
    }
}
