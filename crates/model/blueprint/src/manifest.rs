//! Small constructors for the parts of Kubernetes objects.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;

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

/// A list field, which is absent when empty, as the API server would store it.
pub(crate) fn non_empty<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    let items: Vec<T> = items.into_iter().collect();
    (!items.is_empty()).then_some(items)
}

pub(crate) fn strings<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

pub(crate) fn comma_separated<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    strings(items).join(",")
}

pub(crate) fn map<const N: usize>(entries: [(&str, &str); N]) -> BTreeMap<String, String> {
    entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}
