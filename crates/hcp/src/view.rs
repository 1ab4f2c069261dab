//! Reads what `hangar-view` makes its views of.

use anyhow::Result;
pub(crate) use hangar_console::view::{
    Cause, ComponentView, Conditions, Detail, MachineView, PoolView, State, Summary,
};
use hangar_crds::{HostedCluster, Machine, NodePool, names::ClusterId};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};

use crate::management::{Management, list, optional};

/// Of one namespace, or of all.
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
        management.parts::<Machine>(id),
        management.parts::<Deployment>(id),
        management.parts::<StatefulSet>(id),
    );
    let (machines, deployments, sets) =
        (optional(machines)?, optional(deployments)?, optional(sets)?);
    let workloads = deployments.as_deref().zip(sets.as_deref());
    Ok(Detail::of(&cluster, &pools?, machines.as_deref(), workloads))
}
