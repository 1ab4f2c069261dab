//! The types of the feature table, and the lookups on it.

use std::ops::RangeInclusive;

use hangar_crds::{
    HostedCluster, NodePool, common::Arch, platform::PlatformType, release::Version,
};

use crate::{Feature, Problems, SupportLevel, form::Question};

/// The Kubernetes minors that the chart has a Release for. Others run, but are unsupported.
pub(crate) const SHIPPED_MINORS: RangeInclusive<u16> = 29..=34;

/// The feature table, with one entry for each platform.
#[derive(Debug)]
pub struct Catalog(pub &'static [Platform]);

/// One platform's features, checks and form questions.
#[derive(Debug)]
pub struct Platform {
    /// The `spec.platform.type` that selects it.
    pub kind: PlatformType,
    /// Its `platform_type` in the feature API.
    pub name: &'static str,
    /// The ID under which the feature API lists the platform itself as a feature.
    pub id: &'static str,
    /// The architectures that its workers can have. The first is the default.
    pub architectures: &'static [Arch],
    /// Its features, in groups so that platforms can share some.
    pub offers: &'static [&'static [FeatureSupport]],
    /// Checks that apply only to a HostedCluster on this platform.
    pub cluster_checks: &'static [fn(&HostedCluster, &mut Problems)],
    /// Checks that apply only to a NodePool on this platform.
    pub pool_checks: &'static [fn(&NodePool, &mut Problems)],
    /// What a form must ask for a cluster on it.
    pub questions: &'static [Question],
    /// The page with its steps after installation, relative to `docs/`.
    pub page: Option<&'static str>,
}

/// A feature that a platform enables.
#[derive(Clone, Copy, Debug)]
pub struct FeatureSupport {
    pub(crate) feature: Feature,
    pub(crate) level: SupportLevel,
    /// The first Kubernetes minor that has it. None means all.
    pub(crate) since: Option<u16>,
}

/// The release and architecture that support is looked up for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SupportQuery {
    /// The Kubernetes version. With None, no feature is limited by release.
    pub version: Option<Version>,
    /// The workers' architecture. With None, no feature is limited by architecture.
    pub arch: Option<Arch>,
}

/// Why a feature is off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnavailableReason {
    /// The platform does not have the feature.
    Platform,
    /// The platform has no workers of this architecture.
    Architecture(Arch),
    /// The Kubernetes version is too old.
    Release {
        /// The first Kubernetes minor that has the feature.
        since: u16,
    },
}

/// Whether a feature is available. It is ordered from least to most, so that the best of several
/// platforms is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    /// It is unavailable, for this reason.
    Off(UnavailableReason),
    /// It is available, at this level.
    On(SupportLevel),
}

impl UnavailableReason {
    /// Why a feature is off, such as "not on AWS".
    pub fn reason(self, platform: PlatformType) -> String {
        match self {
            Self::Platform => format!("not on {platform}"),
            Self::Architecture(arch) => format!("not for {arch}"),
            Self::Release { since } => format!("needs Kubernetes 1.{since}"),
        }
    }
}

impl Support {
    /// The level that the feature API reports.
    pub fn level(self) -> SupportLevel {
        match self {
            Self::Off(_) => SupportLevel::Unavailable,
            Self::On(level) => level,
        }
    }
}

impl FeatureSupport {
    /// Offers `feature` on every Kubernetes version.
    pub const fn new(feature: Feature, level: SupportLevel) -> Self {
        Self { feature, level, since: None }
    }

    /// Limits the offer to Kubernetes 1.`minor` and later.
    pub const fn since(self, minor: u16) -> Self {
        Self { since: Some(minor), ..self }
    }
}

impl Platform {
    pub(crate) fn offer(&self, feature: Feature) -> Option<&FeatureSupport> {
        self.offers.iter().copied().flatten().find(|offer| offer.feature == feature)
    }

    /// How well this platform supports `feature` for `target`.
    pub fn support(&self, feature: Feature, target: SupportQuery) -> Support {
        let offer = self.offer(feature).filter(|offer| offer.level != SupportLevel::Unavailable);
        let Some(offer) = offer else { return Support::Off(UnavailableReason::Platform) };

        if let Some(arch) = target.arch.filter(|arch| !self.architectures.contains(arch)) {
            return Support::Off(UnavailableReason::Architecture(arch));
        }
        match (target.version.map(|version| version.minor), offer.since) {
            (Some(minor), Some(since)) if minor < since => {
                Support::Off(UnavailableReason::Release { since })
            }
            (Some(minor), _) if !SHIPPED_MINORS.contains(&minor) => {
                Support::On(SupportLevel::Unsupported)
            }
            _ => Support::On(offer.level),
        }
    }
}

impl Catalog {
    /// The entry for `kind`, or None if this catalog lacks it.
    pub fn platform(&self, kind: PlatformType) -> Option<&Platform> {
        self.0.iter().find(|platform| platform.kind == kind)
    }

    /// A feature's support on the platform `on`. With None, it is the best of any platform.
    pub fn support(
        &self,
        feature: Feature,
        on: Option<PlatformType>,
        target: SupportQuery,
    ) -> Support {
        let platforms = self.0.iter().filter(|platform| on.is_none_or(|on| on == platform.kind));
        let best = platforms.map(|platform| platform.support(feature, target)).max();
        best.unwrap_or(Support::Off(UnavailableReason::Platform))
    }

    /// The support of every feature, by its ID. If `on` is None, each platform is listed as a
    /// feature too, at its level for [`Feature::Machines`].
    pub fn features(
        &self,
        on: Option<PlatformType>,
        target: SupportQuery,
    ) -> impl Iterator<Item = (&'static str, Support)> {
        let features =
            Feature::ALL.map(|feature| (feature.id(), self.support(feature, on, target)));
        let platforms = (self.0.iter().filter(move |_| on.is_none()))
            .map(move |platform| (platform.id, platform.support(Feature::Machines, target)));
        features.into_iter().chain(platforms)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Support::*, UnavailableReason::*, *};
    use crate::{
        CATALOG,
        Feature::{Autoscaling, Machines, Oidc},
        SupportLevel::*,
        fixtures::{cluster, pool, version},
        page::Page,
    };

    fn target(minor: u16, arch: Arch) -> SupportQuery {
        SupportQuery { version: version(minor), arch: Some(arch) }
    }

    #[test]
    fn support_depends_on_platform_release_and_architecture() {
        let kubevirt = Some(PlatformType::KubeVirt);
        let aws = Some(PlatformType::AWS);
        for (feature, on, minor, arch, expected) in [
            (Machines, kubevirt, 34, Arch::Amd64, On(TechPreview)),
            (Machines, kubevirt, 27, Arch::Amd64, On(Unsupported)),
            (Machines, kubevirt, 34, Arch::S390x, Off(Architecture(Arch::S390x))),
            (Autoscaling, Some(PlatformType::None), 34, Arch::Amd64, Off(Platform)),
            (Machines, None, 34, Arch::Amd64, On(TechPreview)),
            (Oidc, aws, 30, Arch::Arm64, On(Supported)),
            (Oidc, None, 29, Arch::Amd64, Off(Release { since: 30 })),
        ] {
            let support = CATALOG.support(feature, on, target(minor, arch));
            assert_eq!(support, expected, "{feature:?} {on:?} 1.{minor} {arch}");
        }
    }

    /// A manifest must name some type, so this borrows `None`.
    const MAINFRAME: super::Platform = super::Platform {
        kind: PlatformType::None,
        name: "mainframe",
        id: "MAINFRAME_PLATFORM",
        architectures: &[Arch::S390x, Arch::Ppc64le],
        offers: &[&[
            FeatureSupport::new(Machines, DevPreview).since(32),
            FeatureSupport::new(Autoscaling, TechPreview),
        ]],
        cluster_checks: &[|cluster, problems| {
            if cluster.spec.ssh_key.is_none() {
                problems.add("spec.sshKey", "mainframes need one");
            }
        }],
        pool_checks: &[],
        questions: &[],
        page: Some("mainframe.md"),
    };

    #[test]
    fn a_made_up_platform_needs_only_its_row() {
        let catalog = Catalog(&[MAINFRAME]);
        let platform = json!({ "type": "None" });
        let pool = |arch| {
            pool(json!({
                "platform": platform,
                "arch": arch,
                "autoScaling": { "min": 1, "max": 3 },
            }))
        };
        let validate = |arch, minor| catalog.validate_pool(&pool(arch), None, version(minor));

        assert_eq!(validate("s390x", 32), Ok(()));
        validate("s390x", 31).unwrap_err().assert_only("needs Kubernetes 1.32 or later");
        validate("amd64", 32).unwrap_err().assert_only("use s390x or ppc64le");
        assert!(catalog.ignored_in_pool(&pool("s390x")).is_empty());

        let problems = catalog.validate_cluster(&cluster(json!({ "platform": platform })), None);
        problems.unwrap_err().assert_only("spec.sshKey: mainframes need one");

        let features: Vec<_> = catalog.features(None, target(34, Arch::S390x)).collect();
        assert!(features.contains(&("MAINFRAME_PLATFORM", On(DevPreview))));
        assert!(features.contains(&("AUTOSCALING", On(TechPreview))));
        assert!(features.contains(&("PROXY", Off(Platform))));
        assert!(Page { platforms: catalog.0 }.to_string().contains("| dev-preview, from 1.32 |"));
    }
}
