//! The first stage of validation: what shows in the manifests, without a network or credentials.

pub(crate) mod agent;
pub(crate) mod aws;
mod cluster;
pub(crate) mod edits;
pub(crate) mod kubevirt;
pub(crate) mod migration;
pub(crate) mod nutanix;
pub(crate) mod pool;
pub(crate) mod powervc;
mod publishing;
pub(crate) mod workloads;

use std::collections::BTreeMap;

use hangar_crds::{
    HostedCluster, NodePool, names::label, platform::PlatformType, release::Version,
};

use crate::{Catalog, Network, Platform, Problems, SupportQuery, fields, syntax};

/// Labels that Hangar, its network policies and Kubernetes' controllers select on.
const RESERVED_LABELS: [&str; 9] = [
    label::MANAGED_BY,
    label::COMPONENT,
    label::NODE_POOL,
    label::HOSTNAME,
    "cdi.kubevirt.io",
    "controller-revision-hash",
    "kubevirt.io",
    "pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
];
const RESERVED_LABEL_PREFIX: &str = "hangar.dev/";

impl Catalog {
    pub(crate) fn validate_cluster(
        &self,
        cluster: &HostedCluster,
        version: Option<Version>,
    ) -> Result<Network, Problems> {
        let mut problems = Problems::default();
        if let Some(platform) = self.require(cluster.spec.platform.kind, &mut problems) {
            let target = SupportQuery { version, arch: None };
            problems.append(fields::CLUSTER.review(cluster, platform, target).refused);
            platform.cluster_checks.iter().for_each(|check| check(cluster, &mut problems));
        }
        cluster::check(cluster, &mut problems);
        let network = Network::parse(&cluster.spec.networking);
        publishing::check(cluster, network.as_ref().ok(), &mut problems);
        workloads::check(cluster, network.as_ref().ok(), &mut problems);
        match network {
            Ok(network) => problems.or(network),
            Err(in_network) => {
                problems.append(in_network);
                Err(problems)
            }
        }
    }

    pub(crate) fn validate_pool(
        &self,
        pool: &NodePool,
        cluster: Option<&HostedCluster>,
        version: Option<Version>,
    ) -> Result<(), Problems> {
        let mut problems = Problems::default();
        if let Some(platform) = self.require(pool.spec.platform.kind, &mut problems) {
            // A wrong architecture is one problem, not one for each feature.
            let arch = problems.note("spec.arch", pool::architecture(pool, platform));
            problems.append(
                fields::POOL.review(pool, platform, SupportQuery { version, arch }).refused,
            );
            platform.pool_checks.iter().for_each(|check| check(pool, &mut problems));
        }
        pool::check(pool, cluster, &mut problems);
        problems.or(())
    }

    pub(crate) fn ignored_in_cluster(&self, cluster: &HostedCluster) -> Problems {
        let review = |platform| fields::CLUSTER.review(cluster, platform, SupportQuery::default());
        self.platform(cluster.spec.platform.kind).map(review).unwrap_or_default().ignored
    }

    pub(crate) fn ignored_in_pool(&self, pool: &NodePool) -> Problems {
        let review = |platform| {
            let target =
                SupportQuery { version: None, arch: pool::architecture(pool, platform).ok() };
            fields::POOL.review(pool, platform, target)
        };
        self.platform(pool.spec.platform.kind).map(review).unwrap_or_default().ignored
    }

    fn require(&self, kind: PlatformType, problems: &mut Problems) -> Option<&Platform> {
        let unknown = || format!("{kind} is not available: choose another platform");
        problems.note("spec.platform.type", self.platform(kind).ok_or_else(unknown))
    }
}

/// `blocks` pairs each platform with whether the manifest has its block.
fn check_platform_blocks(
    kind: PlatformType,
    blocks: [(PlatformType, bool); 5],
    problems: &mut Problems,
) {
    for (other, _) in blocks.into_iter().filter(|&(of, is_set)| is_set && of != kind) {
        problems.add(
            format!("spec.platform.{}", other.to_string().to_lowercase()),
            format!("is for {other}, but the type is {kind}: remove it"),
        );
    }
}

/// Labels that Hangar puts on objects beside its own.
fn check_extra_labels(path: &str, labels: &BTreeMap<String, String>, problems: &mut Problems) {
    syntax::check_labels(path, labels, problems);
    for key in labels.keys() {
        if key.starts_with(RESERVED_LABEL_PREFIX) || RESERVED_LABELS.contains(&key.as_str()) {
            problems.add(path, format!("Hangar or Kubernetes sets {key} itself: remove it"));
        }
    }
}

/// The positions of the items whose key an earlier item already has.
pub(crate) fn duplicate_indexes<'a, T, K: PartialEq>(
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> Vec<usize> {
    let keys: Vec<_> = items.iter().map(key).collect();
    let is_duplicate =
        |&(index, key): &(usize, &K)| keys.iter().take(index).any(|other| other == key);
    keys.iter().enumerate().filter(is_duplicate).map(|(index, _)| index).collect()
}
