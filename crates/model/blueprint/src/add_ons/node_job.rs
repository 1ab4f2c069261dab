//! A pod that runs one task as root on a node, with the node's files mounted at `/host`.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, SecurityContext, Toleration, Volume};
use kube::{ResourceExt, api::ObjectMeta};

use super::{NAMESPACE, host_volume, restart, trust, upgrade};
use crate::{
    Manifest,
    manifest::{map, named},
    validated::ValidatedCluster,
    workload::{flag, mount},
};

/// Whether `pod` is one that Hangar created to restart, upgrade or re-key its node.
pub fn is_node_job(pod: &Pod) -> bool {
    let name = pod.name_any();
    let kinds = [restart::NAME, trust::NAME, upgrade::NAME];
    pod.namespace().as_deref() == Some(NAMESPACE)
        && kinds.iter().any(|kind| name.starts_with(&format!("{kind}-")))
}

/// The pod `<app>-<suffix>`, which runs under any taint.
pub(super) fn pod(
    validated: &ValidatedCluster,
    app: &str,
    suffix: &str,
    node: String,
    container: Container,
) -> Manifest {
    let any_taint = Toleration { operator: Some("Exists".into()), ..Toleration::default() };
    let spec = PodSpec {
        priority_class_name: Some("system-node-critical".into()),
        tolerations: Some(vec![any_taint]),
        ..pod_spec(node, container, None)
    };
    let labels = Some(map([("k8s-app", app)]));
    let metadata = ObjectMeta { labels, ..named(NAMESPACE, &format!("{app}-{suffix}")) };
    Manifest::new(&validated.id, Pod { metadata, spec: Some(spec), status: None })
}

pub(super) fn pod_spec(node: String, mut container: Container, volume: Option<Volume>) -> PodSpec {
    container.args.get_or_insert_default().push(flag("host", "/host"));
    container.volume_mounts.get_or_insert_default().insert(0, mount("host", "/host"));
    container.security_context = Some(SecurityContext {
        privileged: Some(true),
        run_as_user: Some(0),
        run_as_group: Some(0),
        ..SecurityContext::default()
    });
    PodSpec {
        containers: vec![container],
        volumes: Some([host_volume("host", "/", "Directory")].into_iter().chain(volume).collect()),
        node_name: Some(node),
        host_network: Some(true),
        host_pid: Some(true),
        restart_policy: Some("OnFailure".into()),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        dns_policy: Some("Default".into()),
        ..PodSpec::default()
    }
}
