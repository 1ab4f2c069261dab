//! Replaces a refused edit with the last accepted values. Backed up as it is, the edit would keep
//! the restored cluster from starting.

use std::collections::{BTreeMap, BTreeSet};

use hangar_blueprint::{accepted::Accepted, accepted_pool, inputs::Reference, record::Record};
use hangar_crds::{HostedCluster, NodePool, hosted_cluster::SourceKind};
use k8s_openapi::ByteString;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

pub(crate) fn cluster(mut object: DynamicObject, record: &Record) -> DynamicObject {
    if let Ok(latest) = object.clone().try_parse::<HostedCluster>() {
        let in_force = record.in_force(&latest);
        let asked = json!({ "spec": Accepted::of(&latest).spec });
        let accepted = json!({ "spec": Accepted::of(&in_force).spec });
        undo_edit(&mut object.data, &asked, &accepted);
        object.metadata = in_force.metadata;
    }
    object
}

pub(crate) fn pool(mut object: DynamicObject) -> DynamicObject {
    if let Ok(latest) = object.clone().try_parse::<NodePool>() {
        let asked = json!({ "spec": latest.spec });
        let in_force = accepted_pool::in_force(latest);
        undo_edit(&mut object.data, &asked, &json!({ "spec": in_force.spec }));
        object.metadata = in_force.metadata;
    }
    object
}

/// Changes only what differs, since `stored` also has the fields that Hangar does not read.
fn undo_edit(stored: &mut Value, asked: &Value, accepted: &Value) {
    match (stored, asked, accepted) {
        _ if asked == accepted => {}
        (Value::Object(fields), Value::Object(old), Value::Object(new)) => {
            let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            for key in keys {
                match (&asked[key], &accepted[key]) {
                    (asked, accepted) if asked == accepted => {}
                    (_, accepted) if is_unset(accepted) => drop(fields.remove(key)),
                    (asked, accepted) => {
                        undo_edit(fields.entry(key).or_insert(Value::Null), asked, accepted);
                    }
                }
            }
        }
        (stored, ..) => *stored = without_unset(accepted),
    }
}

/// A type writes an empty list for one that was left out, and a schema may refuse that.
fn is_unset(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

fn without_unset(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, field)| !is_unset(field));
            set.map(|(key, field)| (key.clone(), without_unset(field))).collect()
        }
        Value::Array(items) => items.iter().map(without_unset).collect(),
        other => other.clone(),
    }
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
        let is_binary = object.data.get("binaryData").is_some_and(|all| all.get(key).is_some());
        let (field, value) = match (source.kind, str::from_utf8(bytes)) {
            (SourceKind::Secret, _) => ("data", encoded()),
            (SourceKind::ConfigMap, Ok(text)) if !is_binary => ("data", json!(text)),
            (SourceKind::ConfigMap, _) => ("binaryData", encoded()),
        };
        let fields = object.data.as_object_mut();
        if let Some(Value::Object(values)) = fields.map(|all| all.entry(field).or_insert(json!({})))
        {
            values.insert(key.clone(), value);
        }
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_undone_and_what_hangar_only_stores_stays() {
        let mut stored = json!({ "size": 0, "added": ["a"], "part": { "own": 2, "foreign": 1 } });
        let asked =
            json!({ "size": 0, "added": ["a"], "part": { "own": 2 }, "gone": null, "none": [] });
        let gone = json!({ "label": "", "list": [], "maybe": null });
        let accepted =
            json!({ "size": 3, "added": [], "part": { "own": 1 }, "gone": gone, "none": [] });
        undo_edit(&mut stored, &asked, &accepted);
        let part = json!({ "own": 1, "foreign": 1 });
        assert_eq!(stored, json!({ "size": 3, "part": part, "gone": { "label": "" } }));
    }

    #[test]
    fn accepted_values_replace_edited_ones_and_bring_back_an_object_that_is_gone() {
        let accepted = BTreeMap::from([("key".into(), b"good".into())]);
        let edited = json!({ "metadata": { "name": "a" }, "data": { "key": "bad", "other": "x" } });
        for (kind, found, data) in [
            (SourceKind::ConfigMap, edited, json!({ "key": "good", "other": "x" })),
            (SourceKind::Secret, json!(null), json!({ "key": "Z29vZA==" })),
        ] {
            let found = serde_json::from_value(found).unwrap();
            let source = Reference { kind, name: "a".into() };
            let saved = json!(input(found, &source, &accepted));
            assert_eq!(saved, json!({ "metadata": { "name": "a" }, "data": data }));
        }
    }
}
