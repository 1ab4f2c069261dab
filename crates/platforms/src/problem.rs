//! Findings about a manifest.

use std::fmt;

/// One finding: where it is, and its cause and remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub path: String,
    pub message: String,
}

/// All findings at once, so that one edit can fix them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn one(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self(vec![Problem { path: path.into(), message: message.into() }])
    }

    pub fn add(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.0.push(Problem { path: path.into(), message: message.into() });
    }

    /// The value of a check that passed. A failure is kept as a finding at `path`.
    pub fn note<T>(&mut self, path: impl Into<String>, checked: Result<T, String>) -> Option<T> {
        checked.map_err(|message| self.add(path, message)).ok()
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }

    /// `value`, unless anything was found.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let findings: Vec<_> = self.iter().map(Problem::to_string).collect();
        f.write_str(&findings.join("; "))
    }
}

impl std::error::Error for Problems {}

#[cfg(test)]
impl Problems {
    #[track_caller]
    pub(crate) fn assert_only(&self, expected: &str) {
        let matches = self.0.len() == 1 && self.to_string().contains(expected);
        assert!(matches, "expected only {expected:?}, found {:#?}", self.0);
    }
}
