//! The single edits that lead from one state of a cluster's objects to another.

use std::{collections::BTreeSet, fmt};

use serde_json::Value;

use crate::json::{merged, nested};

/// One changed field. A list changes as a whole.
pub(super) struct Change {
    /// `Kind/name`, and then the field.
    path: Vec<String>,
    old: Value,
    new: Value,
}

pub(super) fn between(old: &Value, new: &Value, path: &[String]) -> Vec<Change> {
    let is_branch = |value: &Value| value.is_object() || value.is_null();
    let is_whole_object = path.len() == 1 && (old.is_null() || new.is_null());
    let keys: BTreeSet<_> =
        [old, new].into_iter().filter_map(Value::as_object).flat_map(|o| o.keys()).collect();
    if old == new {
        return Vec::new();
    }
    if is_whole_object || keys.is_empty() || !is_branch(old) || !is_branch(new) {
        return vec![Change { path: path.into(), old: old.clone(), new: new.clone() }];
    }
    let within = |key: &String| {
        let [old, new] = [old, new].map(|side| side.get(key).unwrap_or(&Value::Null));
        between(old, new, &[path, std::slice::from_ref(key)].concat())
    };
    keys.into_iter().flat_map(within).collect()
}

impl Change {
    pub(super) fn applied_to(&self, state: &Value) -> Value {
        merged(state.clone(), nested(&self.path, self.new.clone()))
    }

    pub(super) fn undone_in(&self, state: &Value) -> Value {
        merged(state.clone(), nested(&self.path, self.old.clone()))
    }
}

/// Shows only the path, because the values may be a Secret's.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_slice() {
            [object, field @ ..] if !field.is_empty() => write!(f, "{object} {}", field.join(".")),
            path => f.write_str(&path.concat()),
        }
    }
}
