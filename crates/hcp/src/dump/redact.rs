//! Takes secrets out of whatever goes into a bundle. Secrets themselves never go in, but a log, an
//! event or a spec may repeat one.

use std::{cmp::Reverse, collections::BTreeSet};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use regex::Regex;
use serde_json::Value;

use crate::create::LAST_APPLIED;

pub(super) const REMOVED: &str = "[removed]";
/// A shorter value would match all over unrelated text.
const MIN_SECRET_LENGTH: usize = 6;
/// Private keys, JSON web tokens, bootstrap tokens, bearer tokens, and the login in a URL.
const SECRET_PATTERNS: &str = r"(?xs)
    -----BEGIN[A-Z\ ]*PRIVATE\ KEY-----.*?(-----END[A-Z\ ]*-----|\z)
    | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    | \b[a-z0-9]{6}\.[a-z0-9]{16}\b
    | (?<before>Bearer\ )[\w.~+/=-]{8,}
    | (?<scheme>://)[^\s/]+(?<at>@)";
/// A setting within a file that a Secret holds, in JSON, YAML or INI.
const SETTING: &str = r#"(?xi)
    (?:pass|secret|token|auth|key)(?:word|_?id|-data)?["']?\ *[:=]\ *
    (?:"((?:[^"\\]|\\.)*)" | '([^']*)' | ([^\s"'{\[][^\n]*))"#;

pub(super) struct Redactor {
    /// The longest come first, so that no part of one is left by the removal of another.
    known: BTreeSet<(Reverse<usize>, String)>,
    patterns: Regex,
    setting: Regex,
}

impl Redactor {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            known: BTreeSet::new(),
            patterns: Regex::new(SECRET_PATTERNS)?,
            setting: Regex::new(SETTING)?,
        })
    }

    pub(super) fn learn(&mut self, secret: &Secret) {
        for bytes in secret.data.iter().flat_map(|data| data.values()) {
            let text = String::from_utf8_lossy(&bytes.0);
            let settings = self
                .setting
                .captures_iter(&text)
                .filter_map(|found| found.iter().skip(1).flatten().next());
            let settings = settings.flat_map(|found| {
                let unescaped = serde_json::from_str(&format!("\"{}\"", found.as_str()));
                [found.as_str().to_owned(), unescaped.unwrap_or_default()]
            });
            let values = settings.chain([text.to_string(), BASE64_STANDARD.encode(&bytes.0)]);
            let values = values
                .map(|value| value.trim().to_owned())
                .filter(|value| value.len() >= MIN_SECRET_LENGTH);
            self.known.extend(values.map(|value| (Reverse(value.len()), value)));
        }
    }

    pub(super) fn text(&self, text: &str) -> String {
        let present = self.known.iter().filter(|(_, value)| text.contains(value));
        let text = present.fold(text.to_owned(), |text, (_, value)| text.replace(value, REMOVED));
        self.patterns.replace_all(&text, format!("${{before}}${{scheme}}{REMOVED}${{at}}")).into()
    }

    /// Redacts every string, and drops nulls, `managedFields` and the last applied configuration.
    pub(super) fn value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => (fields.into_iter())
                .filter(|(key, field)| {
                    !field.is_null() && key != "managedFields" && key != LAST_APPLIED
                })
                .map(|(key, field)| (key, self.value(field)))
                .collect(),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn a_secret_is_removed_whole_encoded_and_setting_by_setting() {
        let files = [
            "whole-value\n",
            r#"{"auths":{"quay.io":{"auth":"in-json","password":"a\"quoted"}},"image":"stays:1"}"#,
            "auth:\n  password: in yaml\n  auth_url: https://stays.example\naws_secret_access_key = in-ini",
        ];
        let data =
            files.iter().zip(0..).map(|(text, n)| (format!("{n}"), ByteString((*text).into())));
        let mut redactor = Redactor::new().unwrap();
        redactor.learn(&Secret { data: Some(data.collect()), ..Secret::default() });
        for secret in
            ["whole-value", "d2hvbGUtdmFsdWUK", "in-json", "a\"quoted", "in yaml", "in-ini"]
        {
            assert_eq!(redactor.text(&format!("<{secret}>")), "<[removed]>", "{secret}");
        }
        let plain = "quay.io stays:1 https://stays.example/a@b kube-apiserver.clusters.svc";
        assert_eq!(redactor.text(plain), plain);
    }

    #[test]
    fn what_looks_like_a_secret_is_removed_unseen() {
        let redactor = Redactor::new().unwrap();
        for (text, expected) in [
            ("http://ann:p@ss@proxy:3128/", "http://[removed]@proxy:3128/"),
            ("token abcdef.0123456789abcdef.", "token [removed]."),
            ("Bearer 0123456789", "Bearer [removed]"),
            ("eyJhbGciOiJub25l.eyJzdWIiOiJh.c2ln!", "[removed]!"),
            (
                "a -----BEGIN EC PRIVATE KEY-----\nb\n-----END EC PRIVATE KEY----- c",
                "a [removed] c",
            ),
        ] {
            assert_eq!(redactor.text(text), expected);
        }
    }
}
