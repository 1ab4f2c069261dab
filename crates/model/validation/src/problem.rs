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

    /// These, less the `known` ones. An item that has only moved within its list is still known.
    pub fn without(mut self, known: &Self) -> Self {
        let place = |problem: &Problem| problem.path.replace(|c: char| c.is_ascii_digit(), "");
        for old in known.iter() {
            let has_moved = |new: &Problem| {
                !old.path.starts_with("metadata.")
                    && new.message == old.message
                    && place(new) == place(old)
            };
            let same = self.iter().position(|new| new == old);
            if let Some(index) = same.or_else(|| self.iter().position(has_moved)) {
                self.0.remove(index);
            }
        }
        self
    }

    /// These, less those at a path where there is one of the `graver`.
    pub fn apart_from(mut self, graver: &Self) -> Self {
        self.0.retain(|problem| graver.iter().all(|other| other.path != problem.path));
        self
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_problem_excuses_one_problem_wherever_its_item_has_moved() {
        let at = |paths: &[&str]| {
            let problem = |&path: &&str| Problem { path: path.into(), message: "wrong".into() };
            Problems(paths.iter().map(problem).collect())
        };
        let known = at(&["spec.taints[1]", "metadata.annotations[a1]"]);
        assert_eq!(at(&["spec.taints[0]"]).without(&known), at(&[]));
        assert_eq!(
            at(&["spec.taints[0]", "spec.taints[1]"]).without(&known),
            at(&["spec.taints[0]"])
        );
        let others = at(&["spec.tolerations[1]", "metadata.annotations[a2]"]);
        assert_eq!(others.clone().without(&known), others);
    }
}
