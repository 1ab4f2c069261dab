//! The create form, from the table of features.

use std::{cmp::Reverse, collections::BTreeMap};

use hangar_blueprint::release::resolve;
use hangar_crds::{common::Arch, platform::PlatformType, release::ReleaseSpec};
use hangar_validation::{CATALOG, Platform, Support, SupportLevel, SupportQuery, form::Question};
use serde::{Deserialize, Serialize};

use crate::{Failure, Order, name::NamespacedName};

/// The choices that the rest of the form depends on. One that is absent or not available becomes
/// the first that is.
#[derive(Deserialize)]
pub(crate) struct Selection {
    platform: Option<PlatformType>,
    release: Option<String>,
    arch: Option<Arch>,
}

#[derive(Serialize)]
pub(crate) struct Form {
    platform: PlatformType,
    release: String,
    arch: Arch,
    platforms: Vec<PlatformType>,
    releases: Vec<String>,
    architectures: &'static [Arch],
    sections: Vec<Section>,
}

#[derive(Serialize)]
struct Section {
    title: &'static str,
    fields: Vec<Field>,
}

#[derive(Serialize)]
struct Field {
    #[serde(flatten)]
    question: Question,
    level: Option<SupportLevel>,
    /// Why it cannot be answered.
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Submission {
    namespace: String,
    name: String,
    platform: PlatformType,
    release: String,
    arch: Arch,
    answers: BTreeMap<String, String>,
}

/// The newest first.
pub(crate) fn release_names(mut releases: Vec<ReleaseSpec>) -> Vec<String> {
    releases.sort_by_key(|release| Reverse(release.version));
    releases.into_iter().filter_map(|release| release.answers_to.into_iter().next()).collect()
}

fn platform(kind: Option<PlatformType>) -> Result<&'static Platform, Failure> {
    let found = CATALOG.0.iter().find(|platform| kind.is_none_or(|kind| kind == platform.kind));
    found.ok_or_else(|| Failure::Malformed("there is no such platform".into()))
}

fn target(release: &str, arch: Arch, releases: &[ReleaseSpec]) -> SupportQuery {
    let version = resolve(release, [], releases).ok().map(|pinned| pinned.spec.version);
    SupportQuery { version, arch: Some(arch) }
}

fn chosen_or_first<T: Clone + PartialEq>(chosen: Option<T>, all: &[T]) -> Option<T> {
    chosen.filter(|chosen| all.contains(chosen)).or_else(|| all.first().cloned())
}

impl Selection {
    pub(crate) fn form(self, releases: &[ReleaseSpec]) -> Result<Form, Failure> {
        let platform = platform(self.platform)?;
        let names = release_names(releases.to_vec());
        let none = "the management cluster has no Release: install Hangar's chart, or add one";
        let release = chosen_or_first(self.release, &names).ok_or(Failure::Refused(none.into()))?;
        let arch = chosen_or_first(self.arch, platform.architectures).unwrap_or_default();
        let target = target(&release, arch, releases);
        let field = |&question: &Question| {
            let support = question.support(platform, target);
            let reason = match support {
                Some(Support::Off(limit)) => Some(limit.reason(platform.kind)),
                _ => None,
            };
            Field { question, level: support.map(Support::level), reason }
        };
        let sections = platform.form().into_iter().filter(|(_, questions)| !questions.is_empty());
        Ok(Form {
            sections: sections
                .map(|(title, all)| Section { title, fields: all.iter().map(field).collect() })
                .collect(),
            platform: platform.kind,
            platforms: CATALOG.0.iter().map(|platform| platform.kind).collect(),
            architectures: platform.architectures,
            releases: names,
            release,
            arch,
        })
    }
}

impl Submission {
    pub(crate) fn order(self, releases: &[ReleaseSpec]) -> Result<Order, Failure> {
        let Self { namespace, name, platform: kind, release, arch, answers } = self;
        let id = NamespacedName { namespace: namespace.try_into()?, name: name.try_into()? }.id();
        let parts = platform(Some(kind))?.fill(&answers, target(&release, arch, releases));
        let parts = parts.map_err(|problems| Failure::Malformed(problems.to_string()))?;
        Ok(Order { id, platform: kind, release, arch, parts })
    }
}
