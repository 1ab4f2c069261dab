//! The pod that restarts one node's kubelet after a restore.

use k8s_openapi::api::core::v1::Container;

use super::{image, node_job};
use crate::{Manifest, digest, validated::ValidatedCluster, workload::flag};

pub(super) const NAME: &str = "hangar-restart";

/// Selects the pods that [`pod`] makes.
pub fn selector() -> String {
    format!("k8s-app={NAME}")
}

/// The pod for `node`, which succeeds once the restarted kubelet reports to the API. Each `restore`
/// gets a pod of its own.
pub fn pod(validated: &ValidatedCluster, node: &str, restore: &str) -> Manifest {
    let container = Container {
        name: "restart".into(),
        image: image(validated, &validated.operator_config.agent_image),
        args: Some(vec!["restart-kubelet".into(), flag("node", node)]),
        ..Container::default()
    };
    node_job::pod(validated, NAME, &digest(&(node, restore)), node.into(), container)
}
