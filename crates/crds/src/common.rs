//! Types that several kinds share.

use std::{borrow::Cow, fmt};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LocalRef {
    /// The object's name. Empty means none.
    #[serde(default)]
    #[schemars(length(max = 253))]
    pub name: String,
}

impl LocalRef {
    /// The name in an optional reference. Rendered manifests often hold `name: ""` for none.
    pub fn name_in(reference: &Option<Self>) -> Option<&str> {
        reference.as_ref().map(|r| r.name.as_str()).filter(|name| !name.is_empty())
    }
}

/// The release to run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseRef {
    /// A name that a Release answers to, such as `kubernetes:v1.34`. It is looked up, not pulled:
    /// `kubectl get releases.hangar.dev` lists the choices.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-zA-Z0-9\[]\S*$"))]
    pub image: String,
}

/// A subtree that is stored unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opaque(pub Map<String, Value>);

impl JsonSchema for Opaque {
    fn schema_name() -> Cow<'static, str> {
        "Opaque".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
    }
}

/// A processor architecture.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    /// 64-bit x86, which `uname -m` calls `x86_64`.
    #[default]
    Amd64,
    /// 64-bit Arm, which `uname -m` calls `aarch64`.
    Arm64,
    /// Little-endian 64-bit IBM Power.
    Ppc64le,
    /// IBM Z.
    S390x,
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// `"true"`, `"false"`, or an RFC 3339 time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::rule(
    r"self in ['true', 'True', 'false', 'False'] || self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2})$')",
    "must be \"true\", \"false\" or a time such as 2030-01-31T08:00:00Z",
))]
pub struct PausedUntil(#[schemars(length(min = 4, max = 35))] pub String);

/// How long reconciliation stays suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Until `pausedUntil` is changed.
    Indefinitely,
    /// Until this time.
    Until(Timestamp),
}

impl PausedUntil {
    /// The pause in force at `now`. An invalid time, such as 31 February, pauses indefinitely,
    /// since the user did ask for a pause.
    pub fn at(&self, now: Timestamp) -> Option<Pause> {
        match (self.0.as_str(), self.0.parse()) {
            ("false" | "False", _) => None,
            (_, Ok(end)) => (now < end).then_some(Pause::Until(end)),
            (_, Err(_)) => Some(Pause::Indefinitely),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_ends_at_its_time() {
        let now: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        let pause = |text: &str| PausedUntil(text.into()).at(now);
        assert_eq!(pause("True"), Some(Pause::Indefinitely));
        assert_eq!(pause("false"), None);
        assert_eq!(pause("2030-01-01T00:00:00Z"), None);
        assert_eq!(pause("2030-01-01T01:00:00+02:00"), None);
        assert_eq!(pause("2030-02-31T00:00:00Z"), Some(Pause::Indefinitely));
        let later = "2030-01-01T00:00:01Z";
        assert_eq!(pause(later), Some(Pause::Until(later.parse().unwrap())));
    }
}
