//! Roles and bindings in the hosted cluster.

use hangar_crds::names::ClusterId;
use k8s_openapi::api::{
    core::v1::ServiceAccount,
    rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleRef, Subject},
};

use super::NAMESPACE;
use crate::{
    Manifest,
    component::{API_SERVER_USER, BOOTSTRAP_GROUP, TUNNEL_USER},
    manifest::{cluster_wide, named, strings},
};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// A new kubelet may ask for a certificate, but nothing here approves one: that would let any
/// token's holder claim any node's name.
pub(super) fn joining(cluster: &ClusterId) -> Vec<Manifest> {
    let new_kubelets = subject("Group", BOOTSTRAP_GROUP);
    let api_server = subject("User", API_SERVER_USER);
    vec![
        binding(cluster, "hangar:kubelet-bootstrap", "system:node-bootstrapper", new_kubelets),
        binding(cluster, "hangar:kubelet-api", "system:kubelet-api-admin", api_server),
    ]
}

/// The tunnel admits an agent only while its Node exists.
pub(super) fn tunnel(cluster: &ClusterId) -> Vec<Manifest> {
    let name = "hangar:tunnel";
    vec![
        read_only_role(cluster, name, &[("", &["nodes"])]),
        binding(cluster, name, name, subject("User", TUNNEL_USER)),
    ]
}

/// A ServiceAccount that is bound to an existing ClusterRole.
pub(super) fn account(cluster: &ClusterId, name: &str, role: &str) -> Vec<Manifest> {
    let account = ServiceAccount { metadata: named(NAMESPACE, name), ..ServiceAccount::default() };
    let subject = Subject {
        api_group: None,
        kind: "ServiceAccount".into(),
        name: name.into(),
        namespace: Some(NAMESPACE.into()),
    };
    vec![
        Manifest::new(cluster, account),
        binding(cluster, &format!("hangar:{name}"), role, subject),
    ]
}

/// A service account that may list and watch the given resources of each API group.
pub(super) fn read_only_account(
    cluster: &ClusterId,
    name: &str,
    watched: &[(&str, &[&str])],
) -> Vec<Manifest> {
    let role = format!("hangar:{name}");
    [vec![read_only_role(cluster, &role, watched)], account(cluster, name, &role)].concat()
}

fn read_only_role(cluster: &ClusterId, name: &str, watched: &[(&str, &[&str])]) -> Manifest {
    let rules = watched.iter().map(|&(group, resources)| PolicyRule {
        api_groups: Some(strings([group])),
        resources: Some(strings(resources)),
        verbs: strings(["list", "watch"]),
        ..PolicyRule::default()
    });
    let role = ClusterRole {
        metadata: cluster_wide(name),
        rules: Some(rules.collect()),
        aggregation_rule: None,
    };
    Manifest::new(cluster, role)
}

fn subject(kind: &str, name: &str) -> Subject {
    Subject {
        api_group: Some(RBAC_GROUP.into()),
        kind: kind.into(),
        name: name.into(),
        namespace: None,
    }
}

fn binding(cluster: &ClusterId, name: &str, role: &str, subject: Subject) -> Manifest {
    let role_ref =
        RoleRef { api_group: RBAC_GROUP.into(), kind: "ClusterRole".into(), name: role.into() };
    let binding = ClusterRoleBinding {
        metadata: cluster_wide(name),
        role_ref,
        subjects: Some(vec![subject]),
    };
    Manifest::new(cluster, binding)
}
