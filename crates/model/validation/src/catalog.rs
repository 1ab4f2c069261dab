//! The shape of the table of features, and the questions that it answers.

use std::ops::RangeInclusive;

use hangar_crds::{
    HostedCluster, NodePool, common::Arch, platform::PlatformType, release::Version,
};

use crate::{Feature, Problems, SupportLevel, form::Question};

/// The Kubernetes minors that the chart has a Release for. Others run, but are unsupported.
pub(crate) const SHIPPED_MINORS: RangeInclusive<u16> = 29..=34;

/// Every platform.
#[derive(Debug)]
pub struct Catalog(pub &'static [Platform]);

#[derive(Debug)]
pub struct Platform {
    pub kind: PlatformType,
    /// Its `platform_type` in the feature API.
    pub name: &'static str,
    /// Its own entry among the features there.
    pub id: &'static str,
    pub architectures: &'static [Arch],
    /// In groups, so that platforms can share some.
    pub offers: &'static [&'static [Offer]],
    pub cluster_checks: &'static [fn(&HostedCluster, &mut Problems)],
    pub pool_checks: &'static [fn(&NodePool, &mut Problems)],
    /// What a form must ask for a cluster on it.
    pub questions: &'static [Question],
    /// Its steps after installation, relative to `docs/`.
    pub page: Option<&'static str>,
}

/// A feature that a platform enables.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub feature: Feature,
    pub level: SupportLevel,
    /// The first Kubernetes minor that has it. None means all.
    pub since: Option<u16>,
    /// None means all of the platform's.
    pub architectures: Option<&'static [Arch]>,
}

/// What a question is about. What is not known limits nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub version: Option<Version>,
    pub arch: Option<Arch>,
}

/// What keeps a feature off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Platform,
    Architecture(Arch),
    Release { since: u16 },
}

/// Ordered from least to most, so that the best of several platforms is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    Off(Limit),
    On(SupportLevel),
}

impl Limit {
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
    pub fn level(self) -> SupportLevel {
        match self {
            Self::Off(_) => SupportLevel::Unavailable,
            Self::On(level) => level,
        }
    }
}

impl Offer {
    pub const fn new(feature: Feature, level: SupportLevel) -> Self {
        Self { feature, level, since: None, architectures: None }
    }

    pub const fn since(self, minor: u16) -> Self {
        Self { since: Some(minor), ..self }
    }

    pub const fn only_on(self, architectures: &'static [Arch]) -> Self {
        Self { architectures: Some(architectures), ..self }
    }
}

impl Platform {
    pub fn offer(&self, feature: Feature) -> Option<&Offer> {
        self.offers.iter().copied().flatten().find(|offer| offer.feature == feature)
    }

    pub fn support(&self, feature: Feature, target: Target) -> Support {
        let offer = self.offer(feature).filter(|offer| offer.level != SupportLevel::Unavailable);
        let Some(offer) = offer else { return Support::Off(Limit::Platform) };
        let architectures = offer.architectures.unwrap_or(self.architectures);
        if let Some(arch) = target.arch.filter(|arch| !architectures.contains(arch)) {
            return Support::Off(Limit::Architecture(arch));
        }
        match (target.version.map(|version| version.minor), offer.since) {
            (Some(minor), Some(since)) if minor < since => Support::Off(Limit::Release { since }),
            (Some(minor), _) if !SHIPPED_MINORS.contains(&minor) => {
                Support::On(SupportLevel::Unsupported)
            }
            _ => Support::On(offer.level),
        }
    }
}

impl Catalog {
    pub fn platform(&self, kind: PlatformType) -> Option<&Platform> {
        self.0.iter().find(|platform| platform.kind == kind)
    }

    /// A feature's support on one platform, or without one, on whichever has the most.
    pub fn support(&self, feature: Feature, on: Option<PlatformType>, target: Target) -> Support {
        let platforms = self.0.iter().filter(|platform| on.is_none_or(|on| on == platform.kind));
        let best = platforms.map(|platform| platform.support(feature, target)).max();
        best.unwrap_or(Support::Off(Limit::Platform))
    }

    /// Every feature by its id. Until a platform is chosen, each platform is a feature too, and
    /// is as well supported as making machines on it.
    pub fn features(
        &self,
        on: Option<PlatformType>,
        target: Target,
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

    use super::{Limit::*, Support::*, *};
    use crate::{
        CATALOG,
        Feature::{Autoscaling, Machines, Oidc},
        SupportLevel::*,
        fixtures::{cluster, pool, version},
        page::Page,
    };

    fn target(minor: u16, arch: Arch) -> Target {
        Target { version: version(minor), arch: Some(arch) }
    }

    #[test]
    fn support_depends_on_platform_release_and_architecture() {
        let (kubevirt, aws) = (Some(PlatformType::KubeVirt), Some(PlatformType::AWS));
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
            Offer::new(Machines, DevPreview).since(32),
            Offer::new(Autoscaling, TechPreview).only_on(&[Arch::S390x]),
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
        catalog.ignored_in_pool(&pool("ppc64le")).assert_only("autoscaling is not available");
        let problems = catalog.validate_cluster(&cluster(json!({ "platform": platform })), None);
        problems.unwrap_err().assert_only("spec.sshKey: mainframes need one");

        let features: Vec<_> = catalog.features(None, target(34, Arch::S390x)).collect();
        assert!(features.contains(&("MAINFRAME_PLATFORM", On(DevPreview))));
        assert!(features.contains(&("AUTOSCALING", On(TechPreview))));
        assert!(features.contains(&("PROXY", Off(Platform))));
        assert!(Page(&catalog).to_string().contains("| dev-preview, from 1.32 |"));
    }
}
