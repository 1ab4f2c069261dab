//! Reads a document field by field, and reports every field that was left unread.

use hangar_validation::Problems;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub(super) struct Fields<'a> {
    place: &'a str,
    path: String,
    remaining: Map<String, Value>,
    problems: &'a mut Problems,
}

impl Fields<'_> {
    pub(super) fn read(
        place: &str,
        value: Value,
        problems: &mut Problems,
        read: impl FnOnce(&mut Fields),
    ) {
        Fields { place, path: String::new(), remaining: Map::new(), problems }
            .descend("", value, read);
    }

    pub(super) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let value = self.remaining.remove(name).filter(|value| !value.is_null())?;
        // The parser's own message would quote the value.
        serde_json::from_value(value).map_err(|_| self.refuse(name, "has the wrong type")).ok()
    }

    pub(super) fn object(&mut self, name: &str, read: impl FnOnce(&mut Fields)) {
        if let Some(value) = self.take(name) {
            self.descend(name, value, read);
        }
    }

    pub(super) fn each(&mut self, name: &str, mut read: impl FnMut(&mut Fields)) {
        for (index, item) in self.take::<Vec<_>>(name).into_iter().flatten().enumerate() {
            self.descend(&format!("{name}[{index}]"), item, &mut read);
        }
    }

    pub(super) fn rest(&mut self) -> Map<String, Value> {
        std::mem::take(&mut self.remaining)
    }

    /// Ignores fields that make no difference.
    pub(super) fn skip(&mut self, names: &[&str]) {
        self.remaining.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// Ignores a field if it has the value that applies anyway.
    pub(super) fn skip_if(&mut self, name: &str, usual: impl Into<Value>) {
        if self.remaining.get(name) == Some(&usual.into()) {
            self.remaining.remove(name);
        }
    }

    pub(super) fn refuse(&mut self, name: &str, why: impl Into<String>) {
        let parts = [self.place, &self.path_to(name)].map(|part| format!("{part:.300}"));
        self.problems.add(parts.join(", ").trim_end_matches(", "), why);
    }

    fn path_to(&self, name: &str) -> String {
        format!("{}.{name}", self.path).trim_matches('.').into()
    }

    fn descend(&mut self, name: &str, value: Value, read: impl FnOnce(&mut Fields)) {
        let Value::Object(remaining) = value else { return self.refuse(name, "must be a mapping") };
        let mut inner = Fields {
            place: self.place,
            path: self.path_to(name),
            remaining,
            problems: self.problems,
        };
        read(&mut inner);
        for (name, _) in inner.rest().iter().filter(|(_, value)| is_set(value)) {
            inner.refuse(name, "cannot be used: remove it, or build it into the node image");
        }
    }
}

/// Whether a value is anything but empty. Generated manifests spell out every empty field.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(is_set),
        _ => ![json!(null), json!(false), json!(""), json!([])].contains(value),
    }
}
