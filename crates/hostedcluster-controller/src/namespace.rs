//! Who may use a control plane namespace.

use hangar_crds::names::{
    ClusterId,
    annotation::{CONTROL_PLANE_OF, CREATED_BY_HANGAR},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ObjectMeta;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NamespaceState {
    control_plane_of: Option<String>,
    /// If false, the user made it, and Hangar never deletes it.
    pub(crate) is_created_by_hangar: bool,
    pub(crate) is_terminating: bool,
}

impl NamespaceState {
    pub(crate) fn of(namespace: &ObjectMeta) -> Self {
        let annotation = |name| namespace.annotations.as_ref()?.get(name).cloned();
        Self {
            control_plane_of: annotation(CONTROL_PLANE_OF),
            is_created_by_hangar: annotation(CREATED_BY_HANGAR)
                .is_some_and(|value| value == "true"),
            is_terminating: namespace.deletion_timestamp.is_some(),
        }
    }

    pub(crate) fn hosts_a_control_plane(&self) -> bool {
        self.control_plane_of.is_some()
    }

    /// Whether it is annotated as this cluster's. Only someone who may edit namespaces can do that,
    /// which a tenant may not.
    pub(crate) fn is_for(&self, cluster: &ClusterId) -> bool {
        self.control_plane_of == Some(cluster.to_string())
    }

    /// Why `cluster` may not use it, and what to do.
    pub(crate) fn refusal(&self, cluster: &ClusterId) -> String {
        let name = cluster.control_plane_namespace();
        match &self.control_plane_of {
            Some(_) => format!(
                "the namespace {name} is for another cluster's control plane: give this cluster \
                 another name"
            ),
            None => format!(
                "the namespace {name} exists and is not this cluster's: give the cluster another \
                 name, or if the namespace was made for it, annotate the namespace with \
                 {CONTROL_PLANE_OF}={cluster}"
            ),
        }
    }
}

pub(crate) fn manifest(cluster: &ClusterId) -> Namespace {
    let annotations =
        [(CONTROL_PLANE_OF.into(), cluster.to_string()), (CREATED_BY_HANGAR.into(), "true".into())];
    let metadata = ObjectMeta {
        name: Some(cluster.control_plane_namespace()),
        labels: Some(cluster.labels()),
        annotations: Some(annotations.into()),
        ..ObjectMeta::default()
    };
    Namespace { metadata, ..Namespace::default() }
}
