//! Naming an object.

use kube::{Resource, api::ObjectMeta, runtime::reflector::ObjectRef};

/// An object's namespace and name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's `metadata.name`.
    pub name: String,
}

impl Key {
    /// The key of the object with this namespace and name.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of an object.
    pub fn of(object: &impl Resource) -> Self {
        Self::of_metadata(object.meta())
    }

    pub(crate) fn of_metadata(metadata: &ObjectMeta) -> Self {
        Self::unpack(&packed(metadata))
    }

    pub(crate) fn to_ref<K: Resource<DynamicType = ()>>(&self) -> ObjectRef<K> {
        let mut object = ObjectRef::new(&self.name);
        object.namespace = Some(self.namespace.clone()).filter(|namespace| !namespace.is_empty());
        object
    }

    pub(crate) fn unpack(packed: &str) -> Self {
        let (namespace, name) = split(packed);
        Self::new(namespace, name)
    }
}

/// A key in one allocation, for the maps that hold one for every object.
pub(crate) fn pack(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}

pub(crate) fn packed(ObjectMeta { namespace, name, .. }: &ObjectMeta) -> String {
    pack(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
}

pub(crate) fn split(packed: &str) -> (&str, &str) {
    packed.split_once('/').unwrap_or(("", packed))
}
