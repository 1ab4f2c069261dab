//! Finds what a manifest sets, by path.

use serde::Serialize;
use serde_json::{Value, json};

/// A spec without the values that ask for nothing: null, false, and whatever is empty.
pub(super) struct Document(Value);

impl Document {
    pub(super) fn of(spec: &impl Serialize) -> Self {
        let mut root = json!({ "spec": serde_json::to_value(spec).unwrap_or_default() });
        prune(&mut root);
        Self(root)
    }

    /// Each value at `pattern` as text, with its own path. `[]` stands for every item of a list.
    pub(super) fn find(&self, pattern: &str) -> Vec<(String, String)> {
        let mut found = vec![(String::new(), &self.0)];
        for step in pattern.split('.') {
            found = found.into_iter().flat_map(|(path, at)| descend(&path, at, step)).collect();
        }
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        found.into_iter().map(|(path, value)| (path, text(value))).collect()
    }
}

fn descend<'a>(path: &str, parent: &'a Value, step: &str) -> Vec<(String, &'a Value)> {
    let name = step.trim_end_matches("[]");
    let path = if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    match parent.get(name) {
        Some(Value::Array(items)) if name != step => {
            items.iter().enumerate().map(|(i, item)| (format!("{path}[{i}]"), item)).collect()
        }
        Some(value) => vec![(path, value)],
        None => Vec::new(),
    }
}

/// Removes empty values, and returns whether anything is left. Lists keep all their items, so that
/// indexes still match the manifest.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(is_on) => *is_on,
        Value::Number(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => items.iter_mut().map(prune).filter(|&left| left).count() > 0,
        Value::Object(fields) => {
            fields.retain(|_, field| prune(field));
            !fields.is_empty()
        }
    }
}
