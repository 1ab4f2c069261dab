//! From a release's name to what runs.

use hangar_crds::release::{ReleaseSpec, Version};
use serde::{Deserialize, Serialize};

/// How many minor versions a kubelet may be behind its API server.
const MAX_SKEW: i64 = 3;
/// The oldest patch of each minor that etcd supports an upgrade from. Earlier ones can leave the
/// member list in a state that the next minor does not start with.
const ETCD_UPGRADES_FROM: [Version; 2] =
    [Version { major: 3, minor: 5, patch: 32 }, Version { major: 3, minor: 6, patch: 11 }];

/// A Release as it stood when a spec first named it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pinned {
    /// The name in the spec.
    pub reference: String,
    /// The Release's spec at that time.
    pub spec: ReleaseSpec,
}

/// Why a release cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReleaseError {
    /// No Release answers to the name.
    #[error(
        "no Release answers to {reference:?}: add one that lists it in spec.answersTo, or name \
         one that exists ({known})"
    )]
    Unknown {
        /// The name in the spec.
        reference: String,
        /// One name of each Release that exists, for the message.
        known: String,
    },
    /// The control plane would go back to an older minor.
    #[error(
        "the control plane runs {from} and cannot go back to {to}: name a release of {}.{} again",
        from.major, from.minor
    )]
    Downgrade {
        /// The newest version that has run.
        from: Version,
        /// The version that is asked for.
        to: Version,
    },
    /// The control plane would skip a minor.
    #[error(
        "the control plane runs {from} and cannot skip to {to}: go one minor at a time, to {}.{} \
         first",
        from.major, from.minor.saturating_add(1)
    )]
    Skip {
        /// The newest version that has run.
        from: Version,
        /// The version that is asked for.
        to: Version,
    },
    /// Workers would break Kubernetes' version skew policy.
    #[error(
        "workers of {workers} cannot join a control plane of {control_plane}: name a release \
         that is not newer, and at most three minors older"
    )]
    Skew {
        /// The version that is asked for workers.
        workers: Version,
        /// The API server's version.
        control_plane: Version,
    },
    /// etcd would go back to an older minor, or skip one.
    #[error(
        "etcd runs {from} and cannot go to {to}: name a release whose etcd is of the same minor, \
         or the next"
    )]
    Etcd {
        /// The newest etcd that has run.
        from: Version,
        /// The version in the tag of the release's etcd image.
        to: Version,
    },
    /// etcd would leave its minor from too early a patch.
    #[error(
        "etcd runs {from} and cannot go to {to} from there: first name a release whose etcd is \
         {least} or a later patch"
    )]
    EtcdPatch {
        /// The newest etcd that has run.
        from: Version,
        /// The version in the tag of the release's etcd image.
        to: Version,
        /// The earliest patch that etcd supports the upgrade from.
        least: Version,
    },
    /// The upgrade would leave a pool too far behind.
    #[error(
        "the NodePool {pool} is at {workers}, which is more than three minors behind \
         {control_plane}: upgrade it first"
    )]
    PoolBehind {
        /// The NodePool's name.
        pool: String,
        /// The oldest version that the pool runs or asks for.
        workers: Version,
        /// The version that is asked for the control plane.
        control_plane: Version,
    },
}

impl ReleaseError {
    /// Whether workers would be newer than the control plane, which upgrading the control plane
    /// would fix.
    pub fn is_ahead(&self) -> bool {
        matches!(self, Self::Skew { workers, control_plane } if workers > control_plane)
    }
}

/// What `reference` stands for. One that is already pinned is not looked up again, so editing a
/// Release changes no cluster.
pub fn resolve<'a>(
    reference: &str,
    pinned: impl IntoIterator<Item = &'a Pinned>,
    releases: &[ReleaseSpec],
) -> Result<Pinned, ReleaseError> {
    if let Some(pinned) = pinned.into_iter().find(|pinned| pinned.reference == reference) {
        return Ok(pinned.clone());
    }
    let answers = releases.iter().filter_map(|release| {
        let exactness = release.answers_to.iter().filter_map(|entry| exactness(entry, reference));
        Some(((exactness.max()?, release.version), release))
    });
    match answers.max_by_key(|&(rank, _)| rank) {
        Some((_, spec)) => Ok(Pinned { reference: reference.into(), spec: spec.clone() }),
        None => {
            let known: Vec<_> =
                releases.iter().filter_map(|r| r.answers_to.first().cloned()).collect();
            let known = if known.is_empty() { "there are none".into() } else { known.join(", ") };
            Err(ReleaseError::Unknown { reference: reference.into(), known })
        }
    }
}

fn exactness(entry: &str, reference: &str) -> Option<usize> {
    match entry.strip_suffix('*') {
        Some(prefix) => reference.starts_with(prefix).then_some(prefix.len()),
        None => (entry == reference).then_some(usize::MAX),
    }
}

/// Kubernetes migrates stored objects one minor at a time, and only forwards.
pub(crate) fn check_upgrade(from: Version, to: Version) -> Result<(), ReleaseError> {
    match to.minors_ahead_of(from) {
        ..0 => Err(ReleaseError::Downgrade { from, to }),
        0 | 1 => Ok(()),
        2.. => Err(ReleaseError::Skip { from, to }),
    }
}

/// The version in an image's tag, if it has one.
pub fn version_in_tag(image: &str) -> Option<Version> {
    let tagged = image.split('@').next()?.rsplit('/').next()?;
    tagged.split_once(':')?.1.parse().ok()
}

/// etcd also converts its files one minor at a time. An image whose tag is not a version is not
/// checked.
pub(crate) fn check_etcd_upgrade(from: Version, image: &str) -> Result<(), ReleaseError> {
    let Some(to) = version_in_tag(image) else { return Ok(()) };
    check_upgrade(from, to).map_err(|_| ReleaseError::Etcd { from, to })?;
    let is_leaving = to.minors_ahead_of(from) > 0;
    let is_unmet = |least: &Version| least.minors_ahead_of(from) == 0 && from < *least;
    match ETCD_UPGRADES_FROM.into_iter().find(is_unmet) {
        Some(least) if is_leaving => Err(ReleaseError::EtcdPatch { from, to, least }),
        _ => Ok(()),
    }
}

/// A pool that is ahead only waits, but one that is left behind would break.
pub(crate) fn check_pool(pool: &str, workers: Version, to: Version) -> Result<(), ReleaseError> {
    if to.minors_ahead_of(workers) > MAX_SKEW {
        return Err(ReleaseError::PoolBehind { pool: pool.into(), workers, control_plane: to });
    }
    Ok(())
}

pub(crate) fn check_skew(workers: Version, control_plane: Version) -> Result<(), ReleaseError> {
    let is_supported = (0..=MAX_SKEW).contains(&control_plane.minors_ahead_of(workers));
    if is_supported { Ok(()) } else { Err(ReleaseError::Skew { workers, control_plane }) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::releases;

    fn version_of(reference: &str, releases: &[ReleaseSpec]) -> Option<String> {
        resolve(reference, [], releases).ok().map(|pinned| pinned.spec.version.to_string())
    }

    #[test]
    fn the_charts_releases_answer_to_minors_patches_and_openshift_tags() {
        let openshift = |tag| format!("quay.io/openshift-release-dev/ocp-release:{tag}");
        for (reference, version) in [
            ("kubernetes:v1.34".into(), Some("1.34.3")),
            ("kubernetes:v1.29.4".into(), Some("1.29.4")),
            (openshift("4.16.0-x86_64"), Some("1.29.4")),
            (openshift("4.21.7-multi"), Some("1.34.3")),
            (openshift("4.14.3-multi"), None),
            (openshift("4.210.0"), None),
            ("kubernetes:v1.34.2".into(), None),
            ("kubernetes:v1.35".into(), None),
        ] {
            assert_eq!(version_of(&reference, &releases()).as_deref(), version, "{reference}");
        }
    }

    #[test]
    fn the_most_exact_answer_wins_and_then_the_highest_version() {
        let mut releases = releases();
        releases[0].answers_to = vec!["mirror:a".into(), "mirror:*".into()];
        releases[1].answers_to = vec!["mirror:*".into()];
        assert_eq!(version_of("mirror:a", &releases).unwrap(), "1.29.4");
        assert_eq!(version_of("mirror:b", &releases).unwrap(), "1.30.3");
    }

    #[test]
    fn a_pinned_release_outlives_its_release_object() {
        let pinned = resolve("kubernetes:v1.33", [], &releases()).unwrap();
        assert_eq!(resolve("kubernetes:v1.33", [&pinned], &[]), Ok(pinned.clone()));
        assert!(resolve("kubernetes:v1.34", [&pinned], &[]).is_err());
    }

    #[test]
    fn etcd_moves_by_one_minor_where_its_tag_tells() {
        for (image, is_allowed) in [
            ("registry.k8s.io/etcd:3.5.9-0", true),
            ("quay.io/coreos/etcd:v3.6.4", true),
            ("mirror:5000/etcd:3.7.0@sha256:00", false),
            ("registry.k8s.io/etcd:3.4.30-0", false),
            ("mirror:5000/etcd@sha256:00", true),
            ("etcd:latest", true),
        ] {
            let checked = check_etcd_upgrade("3.5.32".parse().unwrap(), image);
            assert_eq!(checked.is_ok(), is_allowed, "{image}");
        }
    }

    #[test]
    fn etcd_leaves_a_minor_only_from_a_late_patch() {
        for (from, to, least) in [
            ("3.5.16", "3.5.33", None),
            ("3.5.31", "3.6.14", Some("3.5.32")),
            ("3.5.32", "3.6.14", None),
            ("3.6.10", "3.7.0", Some("3.6.11")),
            ("3.6.11", "3.7.0", None),
        ] {
            let asked = match check_etcd_upgrade(from.parse().unwrap(), &format!("etcd:{to}-0")) {
                Err(ReleaseError::EtcdPatch { least, .. }) => Some(least.to_string()),
                other => other.map(|()| None).unwrap(),
            };
            assert_eq!(asked.as_deref(), least, "{from} to {to}");
        }
    }

    #[test]
    fn upgrades_and_skew_follow_the_kubernetes_policy() {
        let minor = |minor| Version { major: 1, minor, patch: 0 };
        let allowed = |check: fn(_, _) -> Result<(), _>| -> Vec<_> {
            (25..40).filter(|&other| check(minor(32), minor(other)).is_ok()).collect()
        };
        assert_eq!(allowed(check_upgrade), [32, 33]);
        assert_eq!(allowed(check_skew), [32, 33, 34, 35]);
    }
}
