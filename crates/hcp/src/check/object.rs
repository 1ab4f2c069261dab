//! Checks of an object's kind and metadata, and the reading of Secrets and ConfigMaps.

use std::collections::BTreeMap;

use hangar_blueprint::inputs::Reference;
use hangar_crds::hosted_cluster::SourceKind;
use hangar_validation::{Problems, check_labels};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Resource;
use serde_json::{Value, from_value};

use super::suggestion;
use crate::{
    files::Document,
    json::{at, text},
};

const PARTS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub(crate) fn namespace_of<'a>(document: &'a Document, default: &'a str) -> &'a str {
    Some(text(&document.value, "/metadata/namespace")).filter(|n| !n.is_empty()).unwrap_or(default)
}

/// Whether the document is a `K`, even with a typo in its kind or group, which would otherwise go
/// unchecked. The group matters because other projects have kinds of the same names.
pub(super) fn is_meant_as<K: Resource<DynamicType = ()>>(document: &Document) -> bool {
    let group = text(&document.value, "/apiVersion").split('/').next().unwrap_or_default();
    let is_near = |given: &str, own: &str| {
        strsim::osa_distance(&given.to_lowercase(), &own.to_lowercase()) <= 2
    };
    is_near(document.kind(), &K::kind(&())) && (group.is_empty() || is_near(group, &K::group(&())))
}

pub(super) fn check_envelope<K: Resource<DynamicType = ()>>(object: &Value) -> Problems {
    let mut problems = Problems::default();
    for (field, own) in [("apiVersion", K::api_version(&())), ("kind", K::kind(&()))] {
        if text(object, &format!("/{field}")) != own {
            problems.add(field, format!("must be {own}"));
        }
    }
    for (pointer, prefix, known) in [("", "", &PARTS[..]), ("/metadata", "metadata.", &METADATA)] {
        let keys = at(object, pointer).as_object().into_iter().flat_map(|fields| fields.keys());
        for key in keys.filter(|key| !known.contains(&key.as_str())) {
            let hint = suggestion(key, known.iter().copied());
            problems.add(format!("{prefix}{key}"), format!("there is no such field{hint}"));
        }
    }
    for map in ["labels", "annotations"] {
        let entries = at(object, &format!("/metadata/{map}")).as_object().into_iter().flatten();
        for (key, _) in entries.filter(|(_, value)| !value.is_string()) {
            problems.add(format!("metadata.{map}[{key}]"), "must be text: put it in quotes");
        }
    }
    let labels = from_value(at(object, "/metadata/labels").clone()).unwrap_or_default();
    check_labels("metadata.labels", &labels, &mut problems);
    if let Some(namespace) = at(object, "/metadata/namespace").as_str().filter(|n| !n.is_empty()) {
        problems.note("metadata.namespace", check_name(namespace));
    }
    match text(object, "/metadata/name") {
        "" => problems.add("metadata.name", "is missing, or is not text: add one"),
        name => drop(problems.note("metadata.name", check_name(name))),
    }
    problems
}

pub(crate) fn check_name(name: &str) -> Result<(), &'static str> {
    let is_label = |label: &str| {
        let is_plain = label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        is_plain && !label.is_empty() && label.trim_matches('-') == label
    };
    let remedy = "must be lower-case letters and digits, with only - and . between";
    if name.split('.').all(is_label) { Ok(()) } else { Err(remedy) }
}

type Data = BTreeMap<String, Vec<u8>>;

/// The name and data of a Secret or a ConfigMap, or None for any other kind.
pub(crate) fn contents_of(object: &Value) -> Option<Result<(Reference, Data), Problems>> {
    let (kind, parts) = match (text(object, "/apiVersion"), text(object, "/kind")) {
        ("v1", "Secret") => {
            let secret = from_value::<Secret>(object.clone());
            (SourceKind::Secret, secret.map(|secret| (secret.data, secret.string_data)))
        }
        ("v1", "ConfigMap") => {
            let map = from_value::<ConfigMap>(object.clone());
            (SourceKind::ConfigMap, map.map(|map| (map.binary_data, map.data)))
        }
        _ => return None,
    };
    // The parser's error would quote the value.
    let Ok((binary, plain)) = parts else {
        let remedy = "each value must be text, and in a Secret's data, base64";
        return Some(Err(Problems::one("data", remedy)));
    };
    let binary = binary.into_iter().flatten().map(|(key, bytes)| (key, bytes.0));
    let plain = plain.into_iter().flatten().map(|(key, text)| (key, text.into()));
    let reference = Reference { kind, name: text(object, "/metadata/name").into() };
    Some(Ok((reference, binary.chain(plain).collect())))
}
