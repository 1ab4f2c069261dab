//! A Kubernetes object as JSON.

use serde_json::Value;

/// An object as kubectl printed it, or a part of one. A missing field reads as null or empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Object(pub Value);

impl Object {
    /// The value at a JSON pointer, or null.
    pub fn at(&self, pointer: &str) -> &Value {
        self.0.pointer(pointer).unwrap_or(&Value::Null)
    }

    /// The text at a JSON pointer, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    /// Its `metadata.name`.
    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// The items of the list at a JSON pointer.
    pub fn items(&self, pointer: &str) -> Vec<Self> {
        self.at(pointer).as_array().into_iter().flatten().cloned().map(Self).collect()
    }

    /// The condition of this type, unless it describes an earlier generation of the spec.
    pub fn condition(&self, kind: &str) -> Self {
        let is_current = |condition: &Self| {
            [&Value::Null, self.at("/metadata/generation")]
                .contains(&condition.at("/observedGeneration"))
        };
        let mut conditions = self.items("/status/conditions").into_iter().filter(is_current);
        conditions.find(|condition| condition.text("/type") == kind).unwrap_or(Self(Value::Null))
    }

    /// Whether the condition has this status, and a message that holds `words`.
    pub fn says(&self, kind: &str, status: &str, words: &str) -> bool {
        let condition = self.condition(kind);
        condition.text("/status") == status && condition.text("/message").contains(words)
    }

    /// Whether its condition of the type `kind` is true.
    pub fn is(&self, kind: &str) -> bool {
        self.says(kind, "True", "")
    }

    /// Whether Argo CD would show this HostedCluster or NodePool as failed.
    pub fn reads_as_failed(&self) -> bool {
        let is_judged = |kind: &str| {
            kind.starts_with("Valid")
                || ["UpdateManagementEnabled", "SupportedVersionSkew"].contains(&kind)
        };
        self.items("/status/conditions").iter().any(|condition| {
            match (self.text("/kind"), condition.text("/type"), condition.text("/status")) {
                ("HostedCluster", kind, "True") => kind == "Degraded",
                ("NodePool", kind, "False") => is_judged(kind),
                _ => false,
            }
        })
    }
}
