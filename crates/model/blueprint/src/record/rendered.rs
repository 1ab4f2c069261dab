//! How each component was last rendered, and what runs in its place until its next restart.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Leaves, Record};
use crate::digest;

/// The last rendering of a control plane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rendered {
    /// The digest of the rest of the record. It is dropped on reading a record that has changed
    /// since, as it does at each stage of a rotation.
    #[serde(rename = "of")]
    record_digest: Option<String>,
    /// Each component's rendering, by the component's name.
    pub components: BTreeMap<String, Rendering>,
}

/// How one component was last rendered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendering {
    /// The digest of the pod template that was rendered.
    pub template: String,
    /// The digest of the workload that was planned, with the held template if there is one.
    pub workload: String,
    /// The template that runs in place of the rendered one, while an update is pending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,
    /// Files that pods of an earlier template still read, and that are now rendered differently or
    /// not at all.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, KeptFile>,
}

/// A pod template that stays in force, since only Hangar's version or settings would change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    /// The template as the API server stores it, with its defaults.
    pub template: Value,
    /// Its digest without those defaults, if that was recorded.
    pub rendered_as: Option<String>,
}

/// The content of a file that is kept for pods of an earlier template.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptFile {
    text: String,
    /// For a certificate or its key, its JSON pointer among the leaves, where it is renewed.
    leaf: Option<String>,
}

impl KeptFile {
    /// Keeps `text`, and notes whether it is a certificate or key among `leaves`.
    pub fn new(text: &str, leaves: &Leaves) -> Self {
        let leaves = json!(leaves);
        let names = leaves.as_object().into_iter().flat_map(|leaves| leaves.keys());
        let mut parts =
            names.flat_map(|name| ["certificate", "key"].map(|p| format!("/{name}/{p}")));
        let leaf = parts.find(|part| leaves.pointer(part).is_some_and(|found| found == text));
        Self { text: text.into(), leaf }
    }

    /// The content to write. For a certificate or key, that is its current version in `leaves`.
    pub fn text(&self, leaves: &Leaves) -> String {
        let renewed = |part: &String| Some(json!(leaves).pointer(part)?.as_str()?.into());
        self.leaf.as_ref().and_then(renewed).unwrap_or_else(|| self.text.clone())
    }
}

/// Without the text, which may be a key.
impl fmt::Debug for KeptFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeptFile").field("leaf", &self.leaf).finish_non_exhaustive()
    }
}

impl Rendered {
    /// Whether it was rendered from the record that holds it, as that is now.
    pub fn is_of_this_record(&self) -> bool {
        self.record_digest.is_some()
    }

    /// Drops the digest if the record has changed since it was rendered. It uses the JSON as
    /// `stored`, to which a later Hangar has added none of its defaults.
    pub(super) fn verify(&mut self, mut stored: Value) {
        if let Some(fields) = stored.as_object_mut() {
            fields.remove("rendered");
        }
        self.record_digest.take_if(|recorded| *recorded != digest(&stored));
    }
}

impl Record {
    /// This record, with what was rendered from it.
    pub fn rendered_as(mut self, components: BTreeMap<String, Rendering>) -> Self {
        self.rendered = None;
        self.rendered = Some(Rendered { record_digest: Some(digest(&self)), components });
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{settled, validated};

    #[test]
    fn a_change_of_the_record_since_it_was_rendered_is_noticed() {
        let validated = validated(json!({}));
        let record = settled(&validated).rendered_as(BTreeMap::new());
        let changed = Record { owner_epoch: 2, ..record.clone() };
        let is_current = [record, changed].map(|record| {
            let stored = Record::from_secret(&record.to_secret(&validated.id)).unwrap();
            stored.rendered.unwrap().is_of_this_record()
        });
        assert_eq!(is_current, [true, false]);
    }
}
