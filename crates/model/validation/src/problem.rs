//! Findings about a manifest.

use std::fmt;

/// One finding: where it is, and its cause and remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The field's path, such as `spec.taints[0].key`.
    pub path: String,
    /// What is wrong, and then how to fix it.
    pub message: String,
}

/// All findings at once, so that one edit can fix them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// A list with a single problem.
    pub fn one(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self(vec![Problem { path: path.into(), message: message.into() }])
    }

    /// Records a problem with the field at `path`.
    pub fn add(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.0.push(Problem { path: path.into(), message: message.into() });
    }

    /// Returns the value of a check that passed, or records its error as a problem at `path`.
    pub fn note<T>(
        &mut self,
        path: impl Into<String>,
        checked: Result<T, impl fmt::Display>,
    ) -> Option<T> {
        checked.map_err(|error| self.add(path, error.to_string())).ok()
    }

    /// Adds all of `other`'s problems after these.
    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Whether no problem was found.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The problems, in the order in which they were found.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }

    /// Removes the `known` problems. One whose item has only moved within its list is still known.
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

    /// Removes the problems at any path where `errors` has one.
    pub fn without_paths_in(mut self, errors: &Self) -> Self {
        self.0.retain(|problem| errors.iter().all(|other| other.path != problem.path));
        self
    }

    /// Returns `value` if there are no problems, and otherwise the problems.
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
