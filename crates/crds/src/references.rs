//! The Secrets and ConfigMaps that a spec names.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::hosted_cluster::SourceKind;

/// A Secret or ConfigMap in the cluster's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    /// Whether the object is a Secret or a ConfigMap.
    pub kind: SourceKind,
    /// The object's name as the spec gives it, which may not be well formed.
    pub name: String,
}

impl Reference {
    /// Whether an object could have this name. One that could not must stay out of URLs.
    pub fn is_well_formed(&self) -> bool {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c);
        self.name.chars().all(is_allowed) && !self.name.starts_with('.')
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

/// The keys and values of each referenced object that exists.
pub type Contents = BTreeMap<Reference, BTreeMap<String, Vec<u8>>>;
