//! The pod that upgrades one node in place, and the Secret that tells it how.

use hangar_crds::Machine;
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Container, Pod, PodSpec, Secret, SecretVolumeSource, Volume},
};
use kube::ResourceExt;
use serde_json::json;

use super::node_job;
pub use super::{NAMESPACE, node_agent::NAME as NODE_AGENT};
use crate::{
    manifest::{self, named},
    user_data::Upgrade,
    workload::{flag, mount},
};

pub(super) const NAME: &str = "hangar-upgrade";

/// The name of both the pod and the Secret for `machine`.
pub fn name(machine: &Machine) -> String {
    format!("{NAME}-{}", machine.name_any())
}

/// The Secret from which the pod reads `upgrade`.
pub fn secret(machine: &Machine, upgrade: &Upgrade) -> Secret {
    let files = [("upgrade.json".into(), json!(upgrade).to_string())];
    manifest::secret(named(NAMESPACE, &name(machine)), files.into())
}

/// The pod that upgrades `machine`. It runs the node agent's image, which every node has already,
/// under any taint. It exits with success once it has a result, even if the upgrade failed.
pub fn pod(machine: &Machine, node_agent: DaemonSet) -> Pod {
    let agent = node_agent.spec.and_then(|spec| spec.template.spec).unwrap_or_default();
    let container = Container {
        name: "upgrade".into(),
        image: agent.containers.into_iter().find_map(|container| container.image),
        args: Some(vec!["upgrade-node".into(), flag("upgrade", "/upgrade/upgrade.json")]),
        volume_mounts: Some(vec![mount("upgrade", "/upgrade")]),
        ..Container::default()
    };
    let secret = SecretVolumeSource { secret_name: Some(name(machine)), ..Default::default() };
    let instructions = Volume { name: "upgrade".into(), secret: Some(secret), ..Volume::default() };
    let spec = PodSpec {
        priority_class_name: agent.priority_class_name,
        tolerations: agent.tolerations,
        ..node_job::pod_spec(machine.node_name(), container, Some(instructions))
    };
    Pod { metadata: named(NAMESPACE, &name(machine)), spec: Some(spec), status: None }
}
