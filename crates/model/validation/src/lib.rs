//! What each platform supports, and validation that needs no cluster.
//!
//! Two tables say what Hangar does. [`CATALOG`] lists each platform's features; the table of
//! fields says which parts of a manifest are honoured, ignored or refused, and which need a
//! feature. Validation, warnings, the feature API, the compatibility page and the console's
//! [`form`] all read them.

mod amounts;
pub mod aws;
pub mod bare_metal;
mod catalog;
mod features;
mod fields;
#[cfg(test)]
mod fixtures;
pub mod form;
mod mirrors;
mod network;
mod page;
mod platforms;
mod problem;
mod spelling;
mod syntax;
mod tuning;
mod validate;

use hangar_crds::{HostedCluster, NodePool, release::Version};

pub use crate::{
    amounts::{Amount, parse_thousandths},
    catalog::{Catalog, FeatureSupport, Platform, Support, SupportQuery, UnavailableReason},
    features::{Feature, SupportLevel},
    mirrors::containerd_mirror,
    network::{ALLOWED_CLIENTS, Network, PodRange},
    platforms::CATALOG,
    problem::{Problem, Problems},
    spelling::{nearest, suggestion},
    syntax::{check_labels, is_host_name, parse_duration},
    tuning::PoolTuning,
    validate::{
        aws::check_aws_region,
        edits::{new_problems_in_cluster, new_problems_in_pool},
        migration::validate_migration,
        nutanix::CLUSTER_CATEGORY as NUTANIX_CLUSTER_CATEGORY,
        workloads::{cleanup_timeout, vip_path},
    },
};

/// Checks everything about a cluster that its manifest alone shows, and returns its parsed network.
/// Without a `version`, nothing is checked against the release.
pub fn validate_cluster(
    cluster: &HostedCluster,
    version: Option<Version>,
) -> Result<Network, Problems> {
    CATALOG.validate_cluster(cluster, version)
}

/// Checks everything about a pool that its manifest and its cluster's show.
pub fn validate_pool(
    pool: &NodePool,
    cluster: Option<&HostedCluster>,
    version: Option<Version>,
) -> Result<(), Problems> {
    CATALOG.validate_pool(pool, cluster, version)
}

/// What the manifest asks for and Hangar does not do, with what happens instead.
pub fn ignored_in_cluster(cluster: &HostedCluster) -> Problems {
    let mut ignored = CATALOG.ignored_in_cluster(cluster);
    mirrors::report_unusable_mirrors(&cluster.spec.image_content_sources, &mut ignored);
    validate::kubevirt::report_unusable_passthrough(cluster, &mut ignored);
    ignored
}

/// What the manifest asks for and Hangar does not do, with what happens instead.
pub fn ignored_in_pool(pool: &NodePool) -> Problems {
    CATALOG.ignored_in_pool(pool)
}

/// The text of `docs/compatibility.md`.
pub fn compatibility_page() -> String {
    page::Page { platforms: CATALOG.0 }.to_string()
}
