//! Release: what a release name stands for.

use std::{borrow::Cow, fmt, str::FromStr};

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{common::Arch, platform::PlatformType};

/// What to run for a cluster or pool whose `spec.release.image` is in `answersTo`.
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hangar.dev",
    version = "v1alpha1",
    kind = "Release",
    doc = "A Kubernetes version and the images that run it. A cluster copies its Release when it \
           first names it, so later edits change no running cluster.",
    derive = "PartialEq",
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(name = "Answers To", type_ = "string", json_path = ".spec.answersTo")
)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseSpec {
    /// The Kubernetes version, such as `1.34.3`.
    pub version: Version,
    /// Values of `spec.release.image` that mean this Release. A trailing `*` matches any rest.
    /// Where several Releases answer, the most exact entry wins, then the highest version.
    #[schemars(length(min = 1, max = 64), inner(length(min = 1, max = 253)))]
    pub answers_to: Vec<String>,
    /// The components' images.
    pub images: Images,
    /// Where first boot gets a kubelet when the node image has none of this minor version.
    #[serde(default)]
    pub kubelet: Vec<KubeletDownload>,
    /// Node images. The first for a platform and architecture is the default there.
    #[serde(default)]
    pub node_images: Vec<NodeImage>,
}

/// Images with the paths and users of the Kubernetes project's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Images {
    /// etcd 3.5 or later.
    pub etcd: String,
    /// The API server.
    pub kube_apiserver: String,
    /// The controller manager.
    pub kube_controller_manager: String,
    /// The scheduler.
    pub kube_scheduler: String,
    /// kube-proxy, which workers pull.
    pub kube_proxy: String,
    /// CoreDNS, which workers pull.
    pub coredns: String,
}

/// The kubelet binary for one architecture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
// Any change to this CRD makes `helm install` conflict with the one that an uninstall left behind.
#[schemars(description = "")]
pub struct KubeletDownload {
    /// The architecture that the binary runs on.
    pub arch: Arch,
    /// Where workers download the binary.
    #[schemars(pattern(r"^https?://\S+$"))]
    pub url: String,
    /// The binary's SHA-256, in hex.
    #[schemars(pattern(r"^[0-9a-f]{64}$"))]
    pub sha256: String,
}

/// A disk image with systemd, a container runtime, and cloud-init or Ignition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeImage {
    /// The platform that boots it.
    pub platform: PlatformType,
    /// The architecture that it is built for.
    #[serde(default)]
    pub arch: Arch,
    /// The image, as its platform names images. For KubeVirt, a container disk. For Agent, a URL,
    /// with the checksum at the same URL plus `.sha256sum`.
    pub image: String,
    /// The form of user data that it reads.
    #[serde(default)]
    pub user_data: UserDataFormat,
}

/// The form of user data that a node image reads at first boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UserDataFormat {
    /// A cloud-config document, for cloud-init.
    #[default]
    CloudInit,
    /// An Ignition config, as Fedora CoreOS and Flatcar read.
    Ignition,
}

/// A Kubernetes version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    /// The 1 in `1.34.3`.
    pub major: u16,
    /// The 34 in `1.34.3`.
    pub minor: u16,
    /// The 3 in `1.34.3`.
    pub patch: u16,
}

impl Version {
    /// How many minor versions `self` is ahead of `other`.
    pub fn minors_ahead_of(self, other: Self) -> i64 {
        let rank = |v: Self| (i64::from(v.major) << 16) + i64::from(v.minor);
        rank(self) - rank(other)
    }
}

/// The error for text that cannot be parsed as a [`Version`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a version such as 1.34.3")]
pub struct InvalidVersion(String);

impl FromStr for Version {
    type Err = InvalidVersion;

    /// Also reads versions as components report them: `v1.34.3+abc`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.trim_start_matches('v').split(['.', '-', '+']).map(str::parse);
        match (parts.next(), parts.next(), parts.next()) {
            (Some(Ok(major)), Some(Ok(minor)), Some(Ok(patch))) => Ok(Self { major, minor, patch }),
            _ => Err(InvalidVersion(text.into())),
        }
    }
}

impl TryFrom<String> for Version {
    type Error = InvalidVersion;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl JsonSchema for Version {
    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": r"^[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}$" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_order_by_number_not_by_text() {
        let version = |text: &str| text.parse::<Version>().unwrap();
        assert!(version("1.9.10") < version("v1.10.2+dirty"));
        assert_eq!(version("1.31.0").minors_ahead_of(version("1.34.3")), -3);
        assert_eq!("1.34".parse::<Version>(), Err(InvalidVersion("1.34".into())));
    }
}
