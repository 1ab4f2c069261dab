//! Manifests as plain JSON.

use serde::Serialize;
use serde_json::{Map, Value};

/// The value at a JSON pointer, or null.
pub(crate) fn at<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    value.pointer(pointer).unwrap_or(&Value::Null)
}

/// The text at a JSON pointer, or an empty one.
pub(crate) fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    at(value, pointer).as_str().unwrap_or_default()
}

pub(crate) fn items<'a>(
    value: &'a Value,
    pointer: &str,
) -> impl Iterator<Item = &'a Value> + use<'a> {
    at(value, pointer).as_array().into_iter().flatten()
}

pub(crate) fn object<V: Serialize>(pairs: &[(String, V)]) -> Value {
    pairs.iter().map(|(key, value)| (key, serde_json::json!(value))).collect::<Value>()
}

/// `{ "a": { "b": value } }` for the path `a`, `b`.
pub(crate) fn nested(path: &[String], value: Value) -> Value {
    path.iter().rev().fold(value, |inner, key| Map::from_iter([(key.clone(), inner)]).into())
}

/// A JSON merge patch: objects merge, null removes, and anything else replaces.
pub(crate) fn merged(base: Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else { return patch };
    let mut fields = if let Value::Object(fields) = base { fields } else { Map::new() };
    for (key, change) in changes {
        let old = fields.remove(&key).unwrap_or_default();
        if !change.is_null() {
            fields.insert(key, merged(old, change));
        }
    }
    fields.into()
}

/// Merges `more` into `base`. Unlike in a merge patch, a null or empty value in it changes nothing.
pub(crate) fn overlay(base: Value, more: Value) -> Value {
    match given(more) {
        Value::Null => base,
        more => merged(base, more),
    }
}

/// Removes nulls, and lists and objects that hold nothing else.
fn given(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            let items: Vec<_> =
                items.into_iter().map(given).filter(|item| !item.is_null()).collect();
            if items.is_empty() { Value::Null } else { items.into() }
        }
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(key, field)| (key, given(field)));
            let fields: Map<_, _> = fields.filter(|(_, field)| !field.is_null()).collect();
            if fields.is_empty() { Value::Null } else { fields.into() }
        }
        scalar => scalar,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn false_and_empty_text_were_given() {
        let flags = json!({ "a": { "b": null, "c": [{ "d": null }] }, "e": false, "f": "" });
        assert_eq!(given(flags), json!({ "e": false, "f": "" }));
    }

    #[test]
    fn a_patch_merges_objects_replaces_lists_and_removes_by_null() {
        let base = json!({ "a": { "b": 1, "c": 2 }, "d": [1, 2] });
        let patch = json!({ "a": { "b": null, "e": 3 }, "d": [3] });
        assert_eq!(merged(base, patch), json!({ "a": { "c": 2, "e": 3 }, "d": [3] }));
    }
}
