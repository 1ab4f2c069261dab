//! The last spec that passed validation. It stays in force while a newer one is refused, or waits.

use std::collections::BTreeMap;

use hangar_crds::{HostedCluster, backup::OWNED_ELSEWHERE, hosted_cluster::HostedClusterSpec};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

/// The parts of a HostedCluster that Hangar acts on only once they are valid together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    /// The spec, without `pausedUntil` and the fields that nothing acts on.
    pub spec: HostedClusterSpec,
    /// The `hangar.dev` and HyperShift annotations that came with it.
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

impl Accepted {
    /// What would be recorded if `cluster` were accepted now.
    pub fn of(cluster: &HostedCluster) -> Self {
        let spec = HostedClusterSpec {
            paused_until: None,
            // Nothing acts on these, so editing them writes nothing.
            capabilities: None,
            channel: None,
            update_service: None,
            olm_catalog_placement: None,
            operator_configuration: None,
            monitoring: None,
            auto_node: None,
            ..cluster.spec.clone()
        };
        Self { spec, annotations: annotations_to_accept(cluster) }
    }

    /// Returns `latest` with this spec and these annotations. Its pause and its owned-elsewhere
    /// annotation are kept: they only stop Hangar from acting, so they apply even to a refused
    /// spec.
    pub fn in_place_of(&self, latest: &HostedCluster) -> HostedCluster {
        let mut cluster = HostedCluster {
            metadata: latest.metadata.clone(),
            spec: self.spec.clone(),
            status: latest.status.clone(),
        };
        cluster.spec.paused_until.clone_from(&latest.spec.paused_until);
        restore_annotations(&mut cluster, self.annotations.clone());
        cluster
    }
}

/// The annotations of a cluster or a pool that are accepted or refused together with its spec.
pub(crate) fn annotations_to_accept(object: &impl ResourceExt) -> BTreeMap<String, String> {
    let mut annotations = object.annotations().clone();
    annotations.retain(|key, _| needs_acceptance(key));
    annotations
}

/// Replaces those annotations of `object` with the `accepted` ones, and leaves the rest.
pub(crate) fn restore_annotations(
    object: &mut impl ResourceExt,
    accepted: BTreeMap<String, String>,
) {
    let annotations = object.annotations_mut();
    annotations.retain(|key, _| !needs_acceptance(key));
    annotations.extend(accepted);
}

fn needs_acceptance(annotation: &str) -> bool {
    let (domain, _) = annotation.split_once('/').unwrap_or_default();
    (domain == "hangar.dev" || domain.ends_with("hypershift.openshift.io"))
        && annotation != OWNED_ELSEWHERE
}

#[cfg(test)]
mod tests {
    use hangar_crds::names::annotation::{ETCD_QUOTA, HIBERNATE, RESTART_DATE};
    use serde_json::json;

    use super::*;
    use crate::samples::{NOW, cluster};

    fn annotated(mut cluster: HostedCluster, annotations: &[(&str, &str)]) -> HostedCluster {
        let annotations = annotations.iter().map(|&(key, value)| (key.into(), value.into()));
        cluster.annotations_mut().extend(annotations);
        cluster
    }

    #[test]
    fn only_a_pause_and_a_loss_of_ownership_get_past_the_accepted_spec() {
        let accepted = annotated(cluster(json!({})), &[(ETCD_QUOTA, "4Gi"), ("team", "a")]);
        let latest = annotated(
            cluster(json!({ "pausedUntil": "true", "nodeSelector": { "disk": "fast" } })),
            &[(HIBERNATE, "true"), (RESTART_DATE, "now"), (OWNED_ELSEWHERE, "x"), ("team", "b")],
        );
        let in_force = Accepted::of(&accepted).in_place_of(&latest);
        assert!(in_force.pause(NOW).is_some() && in_force.spec.node_selector.is_empty());
        assert_eq!(
            json!(in_force.annotations()),
            json!({ ETCD_QUOTA: "4Gi", OWNED_ELSEWHERE: "x", "team": "b" })
        );
    }
}
