//! All that is shown of one cluster.

use std::collections::BTreeMap;

use hangar_blueprint::component::Component;
use hangar_crds::{HostedCluster, Machine, NodePool, conditions::Condition};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::ResourceExt;
use serde::Serialize;

use crate::view::{PoolView, Summary};

/// A cluster with its components, pools and conditions.
#[derive(Serialize)]
pub struct Detail {
    /// What lists show of it.
    #[serde(flatten)]
    pub summary: Summary,
    /// The control plane's workloads. None if the user may not read the control plane's namespace.
    pub components: Option<Vec<ComponentView>>,
    /// The NodePools that name this cluster.
    pub pools: Vec<PoolView>,
    /// The HostedCluster's conditions, including those of an earlier generation.
    pub conditions: Vec<Condition>,
}

/// One Deployment or StatefulSet of the control plane.
#[derive(Serialize)]
pub struct ComponentView {
    /// The workload's name, such as `etcd`.
    pub name: &'static str,
    /// Its ready replicas, or 0 if it does not exist.
    pub ready: i32,
    /// The replicas that the cluster's spec calls for.
    pub desired: i32,
}

impl Detail {
    /// `machines` and `workloads` are None if they could not be read.
    pub fn of(
        cluster: &HostedCluster,
        pools: &[NodePool],
        machines: Option<&[Machine]>,
        workloads: Option<(&[Deployment], &[StatefulSet])>,
    ) -> Self {
        let pools = pools.iter().map(|pool| PoolView::of(pool, machines).in_cluster(cluster));
        let pools: Vec<_> = pools.collect();
        Self {
            summary: Summary::of(cluster, &pools),
            components: workloads.map(|(deployments, stateful_sets)| {
                components(cluster, deployments, stateful_sets)
            }),
            conditions: cluster.status.iter().flat_map(|s| s.conditions.clone()).collect(),
            pools,
        }
    }
}

fn components(
    cluster: &HostedCluster,
    deployments: &[Deployment],
    stateful_sets: &[StatefulSet],
) -> Vec<ComponentView> {
    let of_deployments = deployments
        .iter()
        .map(|d| (d.name_any(), d.status.as_ref().and_then(|s| s.ready_replicas)));
    let of_sets = stateful_sets
        .iter()
        .map(|s| (s.name_any(), s.status.as_ref().and_then(|s| s.ready_replicas)));
    let ready: BTreeMap<_, _> = of_deployments.chain(of_sets).collect();
    let view = |component: Component| ComponentView {
        name: component.name(),
        ready: ready.get(component.name()).copied().flatten().unwrap_or(0),
        desired: component.replicas(cluster),
    };
    Component::ALL.map(view).into_iter().filter(|view| view.desired > 0).collect()
}
