//! Whether a cluster or a pool can be acted on.
//!
//! The controllers, the webhook and hcp all decide this here. They differ only in how many of the
//! facts they can see, and a fact that is not known refuses nothing.

mod cluster;
mod pool;

use std::{fmt, iter};

use hangar_validation::Problems;

pub use self::{
    cluster::{ClusterFacts, PoolVersions, ResolvedSpec, running, validate_cluster},
    pool::{PoolFacts, validate_pool},
};
use crate::{inputs::InputError, machine::NoImage, manifest::strings, release::ReleaseError};

const RELEASE: &str = "spec.release.image";

/// One reason why a spec cannot be acted on.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Finding {
    /// Fields of the spec are wrong.
    #[error(transparent)]
    Invalid(#[from] Problems),
    /// A Secret or ConfigMap that it names is missing or wrong.
    #[error(transparent)]
    Inputs(#[from] InputError),
    /// A release cannot be used. Holds the path of the field that names it.
    #[error("{1}")]
    Release(&'static str, ReleaseError),
    /// The pool has no node image.
    #[error(transparent)]
    Image(#[from] NoImage),
}

impl Finding {
    /// Whether only an edit can fix it. Otherwise it waits for a Secret, a ConfigMap or a Release.
    pub fn is_refusal(&self) -> bool {
        !matches!(
            self,
            Self::Inputs(InputError::Missing(_))
                | Self::Release(_, ReleaseError::Unknown { .. })
                | Self::Image(_)
        )
    }

    /// The finding as messages, each with the path of its field.
    pub fn problems(&self) -> Problems {
        match self {
            Self::Invalid(problems)
            | Self::Inputs(InputError::Invalid(problems) | InputError::Missing(problems)) => {
                problems.clone()
            }
            Self::Release(path, error) => Problems::one(*path, error.to_string()),
            Self::Image(error) => Problems::one("spec.platform", error.to_string()),
        }
    }
}

/// At least one finding, in the order in which they are best fixed.
#[derive(Debug, PartialEq)]
pub struct Findings {
    /// The one to fix first.
    pub first: Finding,
    rest: Vec<Finding>,
}

impl Findings {
    /// All of them, in that order.
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        iter::once(&self.first).chain(&self.rest)
    }

    /// The problems of the findings that are `wanted`.
    pub fn problems(&self, wanted: impl Fn(&Finding) -> bool) -> Problems {
        let mut problems = Problems::default();
        self.iter().filter(|&one| wanted(one)).for_each(|one| problems.append(one.problems()));
        problems
    }
}

impl From<Finding> for Findings {
    fn from(first: Finding) -> Self {
        Self { first, rest: Vec::new() }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&strings(self.iter()).join("; "))
    }
}

impl std::error::Error for Findings {}
