//! Pieces of pods that the control plane and the add-ons share.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        Capabilities, EnvVar, EnvVarSource, HTTPGetAction, ObjectFieldSelector, PodAffinityTerm,
        Probe, ResourceRequirements, SeccompProfile, SecurityContext, ServicePort, VolumeMount,
    },
    apimachinery::pkg::{
        api::resource::Quantity, apis::meta::v1::LabelSelector, util::intstr::IntOrString,
    },
};

use crate::manifest::{non_empty, strings};

/// The user of distroless images.
pub(crate) const NON_ROOT: i64 = 65532;

/// On a pod template: a digest of the files that its program reads only once.
pub(crate) const CONFIG_DIGEST: &str = "hangar.dev/config-digest";

/// A read-only container with no privilege but `capabilities`.
pub(crate) fn restricted_security_context(capabilities: &[&str]) -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities {
            add: non_empty(strings(capabilities)),
            drop: Some(strings(["ALL"])),
        }),
        seccomp_profile: Some(SeccompProfile {
            type_: "RuntimeDefault".into(),
            localhost_profile: None,
        }),
        ..SecurityContext::default()
    }
}

pub(crate) fn resource_requests(cpu: &str, memory: &str) -> ResourceRequirements {
    let requests = [("cpu", cpu), ("memory", memory)].map(|(k, v)| (k.into(), Quantity(v.into())));
    ResourceRequirements { requests: Some(requests.into()), ..ResourceRequirements::default() }
}

pub(crate) fn http_probe(scheme: &str, port: i32, path: &str) -> Probe {
    Probe {
        http_get: Some(HTTPGetAction {
            scheme: Some(scheme.into()),
            port: IntOrString::Int(port),
            path: Some(path.into()),
            ..HTTPGetAction::default()
        }),
        timeout_seconds: Some(10),
        ..Probe::default()
    }
}

pub(crate) fn env_from_field(name: &str, field: &str) -> EnvVar {
    let field_ref = Some(ObjectFieldSelector { field_path: field.into(), api_version: None });
    let value_from = Some(EnvVarSource { field_ref, ..EnvVarSource::default() });
    EnvVar { name: name.into(), value: None, value_from }
}

pub(crate) fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..VolumeMount::default() }
}

pub(crate) fn label_selector(labels: BTreeMap<String, String>) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

/// Pods with `labels` that share the node label `topology_key`.
pub(crate) fn affinity_term(
    topology_key: &str,
    labels: BTreeMap<String, String>,
) -> PodAffinityTerm {
    PodAffinityTerm {
        topology_key: topology_key.into(),
        label_selector: Some(label_selector(labels)),
        ..PodAffinityTerm::default()
    }
}

pub(crate) fn service_port(name: &str, protocol: &str, port: i32) -> ServicePort {
    ServicePort {
        name: Some(name.into()),
        protocol: Some(protocol.into()),
        port,
        ..ServicePort::default()
    }
}

/// `--name=value`. The kubelet expands `$(NAME)` in arguments, so `$` is escaped.
pub(crate) fn flag(name: &str, value: impl ToString) -> String {
    format!("--{name}={}", value.to_string().replace('$', "$$"))
}
