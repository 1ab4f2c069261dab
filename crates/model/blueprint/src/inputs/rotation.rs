//! What a rotation is asked to replace.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::manifest::comma_separated;

const MAX_LENGTH: usize = 200;

/// Something that a rotation can replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// All of the cluster's CAs, and so all of its certificates.
    Authorities,
    /// The key that signs service account tokens.
    ServiceAccountKey,
    /// The key that encrypts Secrets in etcd.
    EncryptionKey,
}

impl Subject {
    /// Every subject.
    pub const ALL: [Self; 3] = [Self::Authorities, Self::ServiceAccountKey, Self::EncryptionKey];

    /// The subject that is spelled `name` in a request, such as `encryption-key`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|subject| subject.to_string() == name)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The value of the rotation annotation, such as `authorities,encryption-key/2030`. The word after
/// the slash distinguishes it from earlier requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request(String);

impl Request {
    /// The request for `subjects`, with `word` after the slash.
    pub fn new(subjects: &[Subject], word: impl fmt::Display) -> Self {
        Self(format!("{}/{word}", comma_separated(subjects)))
    }

    /// None if `text` is too long, holds white space or names an unknown subject.
    pub fn parse(text: &str) -> Option<Self> {
        let request = Self(text.into());
        let is_valid = text.len() <= MAX_LENGTH
            && !text.contains(char::is_whitespace)
            && request.subjects().all(|subject| subject.is_some());
        is_valid.then_some(request)
    }

    /// Whether it asks to replace `subject`.
    pub fn has(&self, subject: Subject) -> bool {
        self.subjects().any(|listed| listed == Some(subject))
    }

    fn subjects(&self) -> impl Iterator<Item = Option<Subject>> {
        self.0.split('/').next().unwrap_or_default().split(',').map(Subject::named)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
