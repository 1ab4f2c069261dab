//! Takes fields out of an install-config.yaml, so that what is left can be accounted for.

use std::{collections::BTreeSet, fmt::Display};

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{check::nearest, files::Document, json::at, output};

/// Paths are such as `compute[0].name`.
pub(super) struct Fields {
    pub(super) document: Document,
    /// Every path that was asked for, whether or not it was there.
    asked: BTreeSet<String>,
}

impl Fields {
    pub(super) fn new(document: Document) -> Self {
        Self { document, asked: BTreeSet::new() }
    }

    pub(super) fn peek(&self, path: &str) -> &Value {
        at(&self.document.value, &pointer(path))
    }

    /// Removes and parses a field. Returns None if it is absent or empty.
    fn take<T: DeserializeOwned>(&mut self, path: &str, form: &str) -> Result<Option<T>> {
        self.asked.insert(path.into());
        let value = self.document.value.pointer_mut(&pointer(path)).map(Value::take);
        let parsed = value.filter(|value| !is_empty(value)).map(serde_json::from_value).transpose();
        // The parser's error would quote the value.
        parsed.map_err(|_| self.error_at(path, format!("must be {form}")))
    }

    pub(super) fn text(&mut self, path: &str) -> Result<Option<String>> {
        self.take(path, "text: put it in quotes")
    }

    pub(super) fn require(&mut self, path: &str) -> Result<String> {
        self.text(path)?.ok_or_else(|| self.missing(path))
    }

    pub(super) fn number(&mut self, path: &str) -> Result<Option<u32>> {
        self.take(path, "a whole number, with no quotes")
    }

    pub(super) fn texts(&mut self, path: &str) -> Result<Vec<String>> {
        Ok(self.take(path, "a list of texts")?.unwrap_or_default())
    }

    /// Takes a field unparsed, for a part that has the same shape in a manifest and is checked
    /// there.
    pub(super) fn whole(&mut self, path: &str) -> Result<Value> {
        Ok(self.take(path, "")?.unwrap_or_default())
    }

    /// The path of each item of a list.
    pub(super) fn items(&mut self, path: &str) -> Result<Vec<String>> {
        self.asked.insert(path.into());
        match self.peek(path) {
            Value::Array(items) => Ok((0..items.len()).map(|i| format!("{path}[{i}]")).collect()),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.error_at(path, "must be a list")),
        }
    }

    /// Drops a field, with a warning if it was set.
    pub(super) fn leave_out(&mut self, path: &str, why: impl Display) {
        if self.whole(path).is_ok_and(|value| !value.is_null()) {
            self.left_out(path, why);
        }
    }

    /// Drops a field, with a warning unless it has its `usual` value.
    pub(super) fn leave_out_unless(&mut self, path: &str, usual: &str, why: &str) {
        if self.whole(path).is_ok_and(|value| !value.is_null() && value != usual) {
            self.left_out(path, why);
        }
    }

    pub(super) fn left_out(&self, path: &str, why: impl Display) {
        output::warn(self.error_at(path, format!("left out: {why}")));
    }

    pub(super) fn error_at(&self, path: &str, message: impl Display) -> anyhow::Error {
        let file = self.document.file.as_deref().unwrap_or_default();
        let line = self.document.line(path);
        anyhow!("{file}:{line}: {path}: {message}")
    }

    /// The error for a missing field, which points at a misspelt one if there is any.
    pub(super) fn missing(&self, path: &str) -> anyhow::Error {
        self.misspelling().unwrap_or_else(|| self.error_at(path, "is missing: add it"))
    }

    /// Refuses an unread field that looks like a typo, and warns of the other unread fields.
    pub(super) fn finish(&self) -> Result<()> {
        if let Some(typo) = self.misspelling() {
            return Err(typo);
        }
        for path in self.unread("", &self.document.value) {
            self.left_out(&path, "a hosted cluster has no such setting");
        }
        Ok(())
    }

    fn misspelling(&self) -> Option<anyhow::Error> {
        self.unread("", &self.document.value).into_iter().find_map(|path| {
            let key_at = path.rfind('.').map_or(0, |dot| dot + 1);
            let (parent, key) = path.split_at(key_at);
            let siblings = self.asked.iter().filter_map(|other| other.strip_prefix(parent));
            let meant = nearest(key, siblings.filter_map(|rest| rest.split(['.', '[']).next()))?;
            let is_typo = key != meant
                && strsim::osa_distance(&key.to_lowercase(), &meant.to_lowercase()) <= 2;
            is_typo.then(|| {
                self.error_at(&path, format!("there is no such field; did you mean {meant}?"))
            })
        })
    }

    /// The outermost paths within which nothing was read.
    fn unread(&self, path: &str, value: &Value) -> Vec<String> {
        let was_entered = path.is_empty()
            || self
                .asked
                .iter()
                .filter_map(|other| other.strip_prefix(path))
                .any(|rest| rest.starts_with(['.', '[']));
        let dot = if path.is_empty() { "" } else { "." };
        match value {
            _ if is_empty(value) => Vec::new(),
            Value::Object(fields) if was_entered => fields
                .iter()
                .flat_map(|(key, field)| self.unread(&format!("{path}{dot}{key}"), field))
                .collect(),
            Value::Array(items) if was_entered => items
                .iter()
                .zip(0..)
                .flat_map(|(item, i)| self.unread(&format!("{path}[{i}]"), item))
                .collect(),
            _ => vec![path.into()],
        }
    }
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace(['.', '['], "/").replace(']', ""))
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_empty),
        Value::Object(fields) => fields.values().all(is_empty),
        _ => false,
    }
}
