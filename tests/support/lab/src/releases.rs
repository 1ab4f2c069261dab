//! The Releases that the chart ships. The lab packs its images under the names given there.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

const CHART_RELEASES: &str = include_str!("../../../../charts/hangar/files/releases.yaml");

/// What the lab reads of a Release's spec.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    /// The Kubernetes version, such as `1.34.3`.
    pub version: String,
    pub(crate) images: ComponentImages,
    #[serde(default)]
    pub(crate) node_images: Vec<NodeImageName>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ComponentImages {
    pub etcd: String,
    pub kube_apiserver: String,
    pub kube_controller_manager: String,
    pub kube_scheduler: String,
    pub kube_proxy: String,
    pub coredns: String,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct NodeImageName {
    pub image: String,
}

impl Release {
    /// Every release, oldest first.
    pub fn all() -> Result<Vec<Self>> {
        let by_name: BTreeMap<String, Self> =
            serde_saphyr::from_str(CHART_RELEASES).context("cannot read the chart's releases")?;
        let mut releases: Vec<Self> = by_name.into_values().collect();
        releases.sort_by_cached_key(|release| {
            release.version.split('.').flat_map(str::parse).collect::<Vec<u32>>()
        });
        Ok(releases)
    }

    /// The release that the management cluster and the node image run. It is always packed.
    pub fn newest() -> Result<Self> {
        Self::all()?.pop().context("the chart has no releases")
    }

    /// The oldest release.
    pub fn oldest() -> Result<Self> {
        Self::all()?.into_iter().next().context("the chart has no releases")
    }

    /// The release of a minor such as `1.29`, or of an exact version.
    pub fn find(version: &str) -> Result<Self> {
        let minor = format!("{version}.");
        Self::all()?
            .into_iter()
            .find(|release| release.version == version || release.version.starts_with(&minor))
            .with_context(|| format!("the chart has no release for Kubernetes {version}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_found_by_minor_or_version_but_not_by_a_prefix_of_either() {
        let newest = Release::newest().unwrap().version;
        let (minor, _) = newest.rsplit_once('.').unwrap();
        assert_eq!(Release::find(minor).unwrap().version, newest);
        assert_eq!(Release::find(&newest).unwrap().version, newest);
        assert!(Release::find(&minor[..minor.len() - 1]).is_err());
    }
}
