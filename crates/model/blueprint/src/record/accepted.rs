//! The last spec that passed validation. It stays in force while a newer one is refused, or waits.

use std::collections::BTreeMap;

use hangar_crds::{HostedCluster, backup::OWNED_ELSEWHERE, hosted_cluster::HostedClusterSpec};
use hangar_validation::Network;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::{
    control_plane::{OperatorConfig, ValidatedCluster},
    inputs::{Contents, Inputs},
    publishing::{Published, Publishing},
};

/// The parts of a HostedCluster that Hangar acts on only once they are valid together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    pub spec: HostedClusterSpec,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

impl Accepted {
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
        let mut annotations = cluster.annotations().clone();
        annotations.retain(|key, _| needs_acceptance(key));
        Self { spec, annotations }
    }

    /// `latest`, with this in place of what it asks for. A pause and a loss of ownership only stop
    /// Hangar from acting, so they hold whatever else is wrong.
    pub fn in_place_of(&self, latest: &HostedCluster) -> HostedCluster {
        let mut cluster = HostedCluster {
            metadata: latest.metadata.clone(),
            spec: self.spec.clone(),
            status: latest.status.clone(),
        };
        cluster.spec.paused_until.clone_from(&latest.spec.paused_until);
        cluster.annotations_mut().retain(|key, _| !needs_acceptance(key));
        cluster.annotations_mut().extend(self.annotations.clone());
        cluster
    }
}

pub(crate) fn needs_acceptance(annotation: &str) -> bool {
    let (domain, _) = annotation.split_once('/').unwrap_or_default();
    (domain == "hangar.dev" || domain.ends_with("hypershift.openshift.io"))
        && annotation != OWNED_ELSEWHERE
}

impl Record {
    /// This record, with the spec of `validated` as the accepted one.
    pub(super) fn accepting(self, validated: &ValidatedCluster) -> Self {
        Self {
            accepted: Some(Box::new(Accepted::of(&validated.cluster))),
            accepted_inputs: validated.inputs.snapshot.clone(),
            ..self
        }
    }

    /// The cluster as Hangar acts on it. A record that has no accepted spec yet leaves it as it is.
    pub fn in_force(&self, latest: &HostedCluster) -> HostedCluster {
        self.accepted.as_ref().map_or_else(|| latest.clone(), |spec| spec.in_place_of(latest))
    }

    /// The design of the accepted spec, if the objects that it names are usable in `contents`.
    ///
    /// The spec is not validated again, so a cluster runs on under rules that have become stricter.
    pub fn accepted_cluster(
        &self,
        latest: &HostedCluster,
        contents: &Contents,
        operator_config: &OperatorConfig,
        seen: &Published,
    ) -> Option<ValidatedCluster> {
        let cluster = self.accepted.as_ref()?.in_place_of(latest);
        let network = Network::parse(&cluster.spec.networking).ok()?;
        let chosen = self.api_strategy.as_ref();
        Some(ValidatedCluster {
            id: cluster.id(),
            publishing: Publishing::unchecked(
                &cluster,
                &network,
                &operator_config.publishing,
                seen,
                chosen,
            ),
            inputs: Inputs::read(&cluster, contents).ok()?,
            release: self.release.clone(),
            control_plane_release: self.control_plane_release.clone(),
            operator_config: operator_config.clone(),
            maintenance: self.maintenance.clone(),
            network,
            cluster,
        })
    }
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
