use std::collections::BTreeMap;

use hangar_blueprint::control_plane::Component;
use hangar_crds::{HostedCluster, Machine, NodePool, conditions::Condition};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::ResourceExt;
use serde::Serialize;

use crate::view::{PoolView, Summary};

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub summary: Summary,
    /// None if the user may not look into the control plane's namespace.
    pub components: Option<Vec<ComponentView>>,
    pub pools: Vec<PoolView>,
    pub conditions: Vec<Condition>,
}

#[derive(Serialize)]
pub struct ComponentView {
    pub name: &'static str,
    pub ready: i32,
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
        let pools = pools.iter().map(|pool| PoolView::of(pool, machines).within(cluster));
        let pools = Vec::from_iter(pools);
        Self {
            summary: Summary::of(cluster, &pools),
            components: workloads.map(|(deployments, sets)| components(cluster, deployments, sets)),
            conditions: cluster.status.iter().flat_map(|s| s.conditions.clone()).collect(),
            pools,
        }
    }
}

fn components(
    cluster: &HostedCluster,
    deployments: &[Deployment],
    sets: &[StatefulSet],
) -> Vec<ComponentView> {
    let of_deployments = deployments
        .iter()
        .map(|d| (d.name_any(), d.status.as_ref().and_then(|s| s.ready_replicas)));
    let of_sets =
        sets.iter().map(|s| (s.name_any(), s.status.as_ref().and_then(|s| s.ready_replicas)));
    let ready = BTreeMap::from_iter(of_deployments.chain(of_sets));
    let view = |component: Component| ComponentView {
        name: component.name(),
        ready: ready.get(component.name()).copied().flatten().unwrap_or(0),
        desired: component.replicas(cluster),
    };
    Component::ALL.map(view).into_iter().filter(|view| view.desired > 0).collect()
}
