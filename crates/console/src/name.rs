//! Names from the browser. They become parts of URLs and selectors, which nothing escapes.

use hangar_crds::names::ClusterId;
use serde::Deserialize;

use crate::Failure;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Name(String);

/// An object in a namespace.
#[derive(Deserialize)]
pub(crate) struct NamespacedName {
    pub(crate) namespace: Name,
    pub(crate) name: Name,
}

impl TryFrom<String> for Name {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self, Failure> {
        let is_label = |label: &str| {
            let is_plain = label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            is_plain && !label.is_empty() && label.trim_matches('-') == label
        };
        if text.len() <= 253 && text.split('.').all(is_label) {
            return Ok(Self(text));
        }
        let remedy = "use lower-case letters and digits, with only - and . between";
        Err(Failure::Malformed(format!("“{text:.100}” cannot be a name: {remedy}")))
    }
}

impl Name {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl NamespacedName {
    pub(crate) fn id(self) -> ClusterId {
        ClusterId::new(self.namespace.0, self.name.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_a_path_or_a_selector() {
        let is_name = |text: &str| Name::try_from(text.to_owned()).is_ok();
        assert!(["a", "hcp-01", "a.b"].into_iter().all(is_name));
        for text in ["", "..", "a/b", "a?b", "a,b=c", "a%2f", "-a", "A", "é", &"a".repeat(254)] {
            assert!(!is_name(text), "{text}");
        }
    }
}
