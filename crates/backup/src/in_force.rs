//! Puts what is in force in place of an edit that was refused, which would keep a restored cluster
//! from starting.

use std::collections::BTreeMap;

use hangar_blueprint::{
    accepted_pool::{self, AcceptedPool},
    inputs::Reference,
    record::{Accepted, Record},
};
use hangar_crds::{HostedCluster, NodePool, hosted_cluster::SourceKind};
use k8s_openapi::ByteString;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::json;

// An object that is in force is left as it is, with the fields that Hangar only stores.

pub(crate) fn cluster(mut object: DynamicObject, record: &Record) -> DynamicObject {
    if let Ok(latest) = object.clone().try_parse::<HostedCluster>() {
        let in_force = record.in_force(&latest);
        if Accepted::of(&in_force) != Accepted::of(&latest) {
            (object.metadata, object.data["spec"]) = (in_force.metadata, json!(in_force.spec));
        }
    }
    object
}

pub(crate) fn pool(mut object: DynamicObject) -> DynamicObject {
    if let Ok(latest) = object.clone().try_parse::<NodePool>() {
        let in_force = accepted_pool::in_force(latest.clone());
        if AcceptedPool::of(&in_force) != AcceptedPool::of(&latest) {
            (object.metadata, object.data["spec"]) = (in_force.metadata, json!(in_force.spec));
        }
    }
    object
}

/// The Secret or ConfigMap with the values that were last accepted from it, even if it is gone.
pub(crate) fn input(
    found: Option<DynamicObject>,
    source: &Reference,
    accepted: &BTreeMap<String, Vec<u8>>,
) -> DynamicObject {
    let mut object = found.unwrap_or_else(|| DynamicObject {
        types: None,
        metadata: ObjectMeta { name: Some(source.name.clone()), ..ObjectMeta::default() },
        data: json!({}),
    });
    for (key, bytes) in accepted {
        let encoded = || json!(ByteString(bytes.clone()));
        let is_binary = object.data["binaryData"].get(key).is_some();
        let (field, value) = match (source.kind, str::from_utf8(bytes)) {
            (SourceKind::Secret, _) => ("data", encoded()),
            (SourceKind::ConfigMap, Ok(text)) if !is_binary => ("data", json!(text)),
            (SourceKind::ConfigMap, _) => ("binaryData", encoded()),
        };
        object.data[field][key] = value;
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepted_values_replace_edited_ones_and_bring_back_an_object_that_is_gone() {
        let accepted = BTreeMap::from([("key".into(), b"good".into())]);
        let edited = json!({ "metadata": { "name": "a" }, "data": { "key": "bad", "other": "x" } });
        for (kind, found, data) in [
            (SourceKind::ConfigMap, edited, json!({ "key": "good", "other": "x" })),
            (SourceKind::Secret, json!(null), json!({ "key": "Z29vZA==" })),
        ] {
            let (found, source) =
                (serde_json::from_value(found).unwrap(), Reference { kind, name: "a".into() });
            let saved = json!(input(found, &source, &accepted));
            assert_eq!(saved, json!({ "metadata": { "name": "a" }, "data": data }));
        }
    }
}
