//! Kubernetes' grammars for names, labels and durations.

use std::{collections::BTreeMap, time::Duration};

use kube::core::duration::ParseError;

use crate::Problems;

pub(crate) const MAX_LABEL_LENGTH: usize = 63;
const MAX_SUBDOMAIN_LENGTH: usize = 253;
/// Go's own limit, which also keeps a deadline within what a timestamp can hold.
const MAX_DURATION: Duration = Duration::from_nanos(i64::MAX.unsigned_abs());
const LABEL_GRAMMAR: &str =
    "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

/// Why Kubernetes would refuse a label.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum LabelError {
    #[error("{0:?} is not a label key: use an optional DNS name and '/', then {LABEL_GRAMMAR}")]
    Key(String),
    #[error("{0:?} is not a label value: use {LABEL_GRAMMAR}")]
    Value(String),
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && is_subdomain(text) && !text.contains('.')
}

/// Whether a Node can have this name, which must also be valid as a label value and a host name.
pub fn is_host_name(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && is_subdomain(text)
}

pub(crate) fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_LENGTH
        && !text.contains(|c: char| c.is_ascii_uppercase())
        && text.split('.').all(|part| is_word(part, "-"))
}

/// Letters and digits, with `punctuation` allowed between them.
fn is_word(text: &str, punctuation: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || punctuation.contains(c))
}

fn is_label_word(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && is_word(text, "-_.")
}

pub(crate) fn label_key(key: &str) -> Result<(), LabelError> {
    match key.split_once('/') {
        Some((prefix, name)) if is_subdomain(prefix) && is_label_word(name) => Ok(()),
        None if is_label_word(key) => Ok(()),
        _ => Err(LabelError::Key(key.into())),
    }
}

pub(crate) fn label_value(value: &str) -> Result<(), LabelError> {
    if value.is_empty() || is_label_word(value) {
        return Ok(());
    }
    Err(LabelError::Value(value.into()))
}

/// Records a problem at `path` for each label whose key or value Kubernetes would refuse.
pub fn check_labels(path: &str, labels: &BTreeMap<String, String>, problems: &mut Problems) {
    for (key, value) in labels {
        problems.note(path, label_key(key).and_then(|()| label_value(value)));
    }
}

/// Reads a duration as Go writes them, such as `1h30m` or `0.5s`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // kube also accepts an empty text, a sign, a last 0 without a unit, and the Greek letter mu,
    // none of which the CRDs' pattern does.
    let is_plain = !text.contains(['+', '-', '\u{3bc}']);
    let has_unit = text == "0" || text.ends_with(char::is_alphabetic);
    let malformed = || format!("{text:?} is not a duration: write one such as 90s or 1h30m");
    if !is_plain || !has_unit {
        return Err(malformed());
    }
    match text.parse::<kube::core::Duration>().map(Duration::from) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) | Err(ParseError::Overflow) => {
            Err(format!("{text} is longer than 292 years: use 0s for no limit"))
        }
        Err(_) => Err(malformed()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_keys_follow_kubernetes() {
        for key in ["a", "Tier_1.x", "example.com/tier", &"a".repeat(63)] {
            assert_eq!(label_key(key), Ok(()));
        }
        for key in ["", "-a", "a b", "/a", "a/", "a/b/c", "Example.com/a", "é", &"a".repeat(64)] {
            assert!(label_key(key).is_err(), "{key}");
        }
    }

    #[test]
    fn durations_follow_go() {
        for (text, millis) in
            [("0", 0), ("0s", 0), ("1h30m", 5_400_000), ("1.5s", 1500), ("2000µs", 2)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "s", "1d", "-1s", "+1s", "-0", "1h30", "1h0", "1..2s", "9e99h"] {
            assert!(parse_duration(text).unwrap_err().contains("not a duration"), "{text}");
        }
        for text in ["2562048h", "99999999999999999999h"] {
            assert!(parse_duration(text).unwrap_err().contains("292 years"), "{text}");
        }
    }
}
