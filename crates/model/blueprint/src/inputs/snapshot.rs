//! The values that were read from a spec's Secrets and ConfigMaps, for when those are gone.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::{Contents, Reference};

/// A copy of each key that was read from a spec's Secrets and ConfigMaps, and of no other.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot(BTreeSet<Entry>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry {
    source: Reference,
    key: String,
    value: Data,
}

/// Text is stored as it is, since bundles of certificates are large.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
enum Data {
    Text(String),
    Bytes(Vec<u8>),
}

impl Snapshot {
    pub(super) fn add(&mut self, source: &Reference, key: &str, bytes: &[u8]) {
        let value = match str::from_utf8(bytes) {
            Ok(text) => Data::Text(text.into()),
            Err(_) => Data::Bytes(bytes.into()),
        };
        self.0.insert(Entry { source: source.clone(), key: key.into(), value });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The copied values, in the form that [`Inputs::read`](super::Inputs::read) takes.
    pub fn contents(&self) -> Contents {
        let mut contents = Contents::new();
        for Entry { source, key, value } in self.0.iter().cloned() {
            let bytes = match value {
                Data::Text(text) => text.into(),
                Data::Bytes(bytes) => bytes,
            };
            contents.entry(source).or_default().insert(key, bytes);
        }
        contents
    }
}

/// Without the values, which are secret.
impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|entry| (&entry.source, &entry.key))).finish()
    }
}
