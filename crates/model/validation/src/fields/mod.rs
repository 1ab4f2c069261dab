//! The table of fields: what Hangar does with each part of a manifest.

mod annotations;
mod cluster;
mod document;
mod pool;
#[cfg(test)]
mod tests;

use kube::{ResourceExt, core::object::HasSpec};
use serde::Serialize;

use self::{annotations::Annotation, document::Document};
pub(crate) use self::{annotations::annotation_path, cluster::CLUSTER, pool::POOL};
use crate::{Feature, Platform, Problems, Support, SupportQuery, UnavailableReason};

const KUBERNETES_INSTEAD: &str = "names OpenShift: the upstream Kubernetes that it is built on runs \
                                  instead, with none of OpenShift's components";

pub(crate) struct Table {
    pub(crate) kind: &'static str,
    pub(crate) fields: &'static [Field],
    /// The first entry that matches a key applies.
    pub(crate) annotations: &'static [Annotation],
}

pub(crate) struct Field {
    /// `[]` stands for a list's items. Only an honoured path may hold a choice, as in `{a,b}`.
    pub(crate) path: &'static str,
    pub(crate) treatment: Treatment,
    pub(crate) values: Values,
    /// The entry does not apply while this other path has this value.
    pub(crate) unless: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Treatment {
    Honoured,
    Always(Outcome),
    /// Honoured where the platform offers the feature.
    Requires(Feature, Outcome),
}

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    /// The field has no effect. The text says what happens instead.
    Ignored(&'static str),
    /// The manifest is refused. The text says how to fix it.
    Refused(&'static str),
}

/// The values that an entry is about. Objects are compared as compact JSON.
#[derive(Clone, Copy)]
pub(crate) enum Values {
    Any,
    Only(&'static [&'static str]),
    Except(&'static [&'static str]),
    OpenShiftReleases,
}

#[derive(Default)]
pub(crate) struct FieldReport {
    pub(crate) ignored: Problems,
    pub(crate) refused: Problems,
}

impl Table {
    pub(crate) fn review<K>(
        &self,
        object: &K,
        platform: &Platform,
        target: SupportQuery,
    ) -> FieldReport
    where
        K: ResourceExt + HasSpec<Spec: Serialize>,
    {
        let document = Document::of(object.spec());
        let mut review = FieldReport::default();
        for field in self.fields {
            field.review(&document, platform, target, &mut review);
        }
        for key in object.annotations().keys() {
            let entry = self.annotations.iter().find(|entry| entry.matches(key));
            if let Some(instead) = entry.and_then(|entry| entry.instead) {
                review.ignored.add(annotation_path(key), instead);
            }
        }
        review.ignored.append(self.unknown(object.annotations()));
        review
    }
}

impl Field {
    const fn new(path: &'static str, treatment: Treatment) -> Self {
        Self { path, treatment, values: Values::Any, unless: None }
    }

    const fn when(self, values: Values) -> Self {
        Self { values, ..self }
    }

    const fn unless(self, path: &'static str, value: &'static str) -> Self {
        Self { unless: Some((path, value)), ..self }
    }

    fn review(
        &self,
        document: &Document,
        platform: &Platform,
        target: SupportQuery,
        into: &mut FieldReport,
    ) {
        let (outcome, cause) = match self.treatment {
            Treatment::Honoured => return,
            Treatment::Always(outcome) => (outcome, String::new()),
            Treatment::Requires(feature, outcome) => match platform.support(feature, target) {
                Support::On(_) => return,
                Support::Off(limit) => explain(feature, limit, platform, outcome),
            },
        };
        let (findings, text) = match outcome {
            Outcome::Ignored(instead) => (&mut into.ignored, instead),
            Outcome::Refused(remedy) => (&mut into.refused, remedy),
        };
        for path in self.occurrences(document) {
            findings.add(path, format!("{cause}{text}"));
        }
    }

    fn occurrences(&self, document: &Document) -> impl Iterator<Item = String> {
        let is_exempt = self.unless.is_some_and(|(path, exempting)| {
            document.find(path).iter().any(|(_, value)| value == exempting)
        });
        let found = if is_exempt { Vec::new() } else { document.find(self.path) };
        found.into_iter().filter(|(_, value)| self.values.include(value)).map(|(path, _)| path)
    }
}

fn explain(
    feature: Feature,
    limit: UnavailableReason,
    on: &Platform,
    outcome: Outcome,
) -> (Outcome, String) {
    let platform = on.kind;
    match limit {
        UnavailableReason::Platform => {
            (outcome, format!("{feature} is not available on {platform}: "))
        }
        UnavailableReason::Architecture(arch) => {
            (outcome, format!("{feature} is not available for {arch} on {platform}: "))
        }
        // The report of ignored fields does not know the release, so ignoring would be silent.
        UnavailableReason::Release { since } => (
            Outcome::Refused("choose a later release, or remove this"),
            format!("{feature} needs Kubernetes 1.{since} or later: "),
        ),
    }
}

impl Values {
    fn include(self, value: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Only(values) => values.contains(&value),
            Self::Except(values) => !values.contains(&value),
            Self::OpenShiftReleases => {
                let mut words = value.split(['/', ':', '@', '-']);
                words.any(|word| ["ocp", "okd", "openshift"].contains(&word))
            }
        }
    }
}

const fn honoured(path: &'static str) -> Field {
    Field::new(path, Treatment::Honoured)
}

const fn ignored(path: &'static str, instead: &'static str) -> Field {
    Field::new(path, Treatment::Always(Outcome::Ignored(instead)))
}

const fn refused(path: &'static str, remedy: &'static str) -> Field {
    Field::new(path, Treatment::Always(Outcome::Refused(remedy)))
}

const fn needs(feature: Feature, path: &'static str, otherwise: Outcome) -> Field {
    Field::new(path, Treatment::Requires(feature, otherwise))
}
