//! The accepted spec that a record holds.

use hangar_crds::HostedCluster;
use hangar_validation::Network;

use super::Record;
use crate::{
    accepted::Accepted,
    inputs::{Contents, Inputs},
    strategy::{Published, Publishing},
    validated::{OperatorConfig, ValidatedCluster},
};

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

    /// The cluster under its accepted spec. None if there is no such spec, or if the objects that
    /// it names are not usable in `contents`.
    ///
    /// The spec is not validated again, so a cluster runs on under rules that have become stricter.
    pub fn accepted_cluster(
        &self,
        latest: &HostedCluster,
        contents: &Contents,
        operator_config: &OperatorConfig,
        observed: &Published,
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
                observed,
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
