//! Hangar's API types, and the names, labels and conditions that all its parts agree on.
//!
//! The CRDs are generated from these types, so a field's doc comment is what `kubectl explain`
//! prints. A type's own doc comment shows only where the type is a list's item.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

pub mod backup;
pub mod bare_metal_host;
pub mod common;
pub mod conditions;
pub mod hosted_cluster;
pub mod hub_platform;
pub mod login;
pub mod machine;
pub mod manifest;
pub mod names;
pub mod node_pool;
pub mod platform;
pub mod provisioning;
pub mod references;
pub mod release;
mod schema;

pub use backup::{Backup, BackupSchedule};
pub use bare_metal_host::BareMetalHost;
pub use hosted_cluster::HostedCluster;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
pub use machine::Machine;
pub use node_pool::NodePool;
pub use provisioning::Provisioning;
pub use release::Release;
pub use schema::{UNLESS_UNCHANGED, definition};

/// The CRDs that hosted clusters and their pools need.
pub fn hosting_crds() -> Vec<CustomResourceDefinition> {
    vec![
        definition::<HostedCluster>(),
        definition::<NodePool>(),
        definition::<Machine>(),
        definition::<Release>(),
        definition::<Backup>(),
        definition::<BackupSchedule>(),
    ]
}

/// The CRDs that provisioning bare metal needs.
pub fn bare_metal_crds() -> Vec<CustomResourceDefinition> {
    vec![definition::<BareMetalHost>(), definition::<Provisioning>()]
}

/// Every CRD that Hangar has.
pub fn all_crds() -> Vec<CustomResourceDefinition> {
    [hosting_crds(), bare_metal_crds()].concat()
}
