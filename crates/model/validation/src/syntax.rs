//! Kubernetes' grammars for names, labels and durations.

use std::{collections::BTreeMap, time::Duration};

use crate::Problems;

pub(crate) const MAX_LABEL_LENGTH: usize = 63;
const MAX_SUBDOMAIN_LENGTH: usize = 253;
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
    let invalid = || format!("{text:?} is not a duration: write one such as 90s or 1h30m");
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    if text == "0" {
        return Ok(Duration::ZERO);
    }

    let mut rest = text;
    let mut seconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(invalid)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let number: f64 = number.parse().map_err(|_| invalid())?;
        seconds += number * seconds_in(unit).ok_or_else(invalid)?;
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    // Go's own limit, which also keeps a deadline within what a timestamp can hold.
    let duration = Duration::try_from_secs_f64(seconds).ok();
    let duration = duration.filter(|duration| i64::try_from(duration.as_nanos()).is_ok());
    duration.ok_or_else(|| format!("{text} is longer than 292 years: use 0s for no limit"))
}

fn seconds_in(unit: &str) -> Option<f64> {
    match unit {
        "ns" => Some(1e-9),
        "us" | "µs" => Some(1e-6),
        "ms" => Some(1e-3),
        "s" => Some(1.0),
        "m" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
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
        for text in ["", "5", "s", "1d", "-1s", "1h30", "1..2s", "2562048h", "9e99h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
