//! Reads the objects that the console's views are made from.

use anyhow::Result;
pub(crate) use hangar_console::view::{
    Cause, ComponentView, Conditions, Detail, MachineView, PoolView, State, Summary,
};
use hangar_crds::{HostedCluster, Machine, NodePool, names::ClusterId};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};

use crate::management::{Management, list, optional};

/// A summary of each cluster in `namespace`, or with None in every namespace.
pub(crate) async fn summaries(
    management: &Management,
    namespace: Option<&str>,
) -> Result<Vec<Summary>> {
    let (clusters, pools) = match namespace {
        Some(namespace) => (management.api::<HostedCluster>(namespace), management.api(namespace)),
        None => (management.all(), management.all::<NodePool>()),
    };
    let (clusters, pools) = futures::try_join!(list(&clusters, ""), list(&pools, ""))?;
    Ok(Summary::of_each(&clusters, &pools))
}

pub(crate) async fn detail(management: &Management, id: &ClusterId) -> Result<Detail> {
    let cluster = management.cluster(id).await?;
    let (pools, machines, deployments, sets) = futures::join!(
        management.pools(id),
        management.control_plane_objects::<Machine>(id),
        management.control_plane_objects::<Deployment>(id),
        management.control_plane_objects::<StatefulSet>(id),
    );
    let machines = optional(machines)?;
    let deployments = optional(deployments)?;
    let sets = optional(sets)?;
    let workloads = deployments.as_deref().zip(sets.as_deref());
    Ok(Detail::of(&cluster, &pools?, machines.as_deref(), workloads))
}
