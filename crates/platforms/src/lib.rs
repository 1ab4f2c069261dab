//! What each platform supports, and validation that needs no cluster.

mod address;
mod network;
mod problem;

use hangar_crds::{HostedCluster, NodePool, release::Version};

pub use crate::{
    address::guard_url,
    network::{Network, PodRange},
    problem::{Problem, Problems},
};

pub fn validate_cluster(cluster: &HostedCluster, _: Option<Version>) -> Result<Network, Problems> {
    Network::parse(&cluster.spec.networking)
}

pub fn validate_pool(
    _: &NodePool,
    _: Option<&HostedCluster>,
    _: Option<Version>,
) -> Result<(), Problems> {
    Ok(())
}

pub fn ignored_in_cluster(_: &HostedCluster) -> Problems {
    Problems::default()
}

pub fn ignored_in_pool(_: &NodePool) -> Problems {
    Problems::default()
}
