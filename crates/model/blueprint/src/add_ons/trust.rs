//! How a rotation reaches workers: a pod for each node, and a restart of some add-ons.

use hangar_crds::names::annotation::TRUST;
use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{coredns, image, kube_proxy, node_job};
use crate::{
    Manifest,
    access::Access,
    digest,
    inputs::Subject,
    record::{Record, Stage},
    validated::ValidatedCluster,
    workload::flag,
};

pub(super) const NAME: &str = "hangar-trust";

/// Selects the pods that [`Trust::pod`] makes.
pub fn renewal_pod_selector() -> String {
    format!("k8s-app={NAME}")
}

/// Selects the add-ons' pods that read the cluster's CA bundle only at start.
pub fn restart_selector() -> String {
    format!("k8s-app in ({},{})", kube_proxy::NAME, coredns::WELL_KNOWN_NAME)
}

pub(super) fn annotate_for_restart(pod: &mut PodTemplateSpec, access: &Access) {
    if let Some(trust) = &access.pods_trust {
        let annotations = pod.metadata.get_or_insert_default().annotations.get_or_insert_default();
        annotations.insert(TRUST.into(), trust.clone());
    }
}

/// The CAs that every kubelet must use in one stage of a rotation. None of it is secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trust {
    /// The CA bundle that verifies the API server, in PEM.
    pub serving_cas: String,
    /// The CA bundle that verifies the kubelet's clients, in PEM.
    pub client_cas: String,
    /// The CA that must have signed the kubelet's serving certificate.
    pub serving_issuer: String,
    /// The CA that must have signed the kubelet's client certificate.
    pub client_issuer: String,
    /// A digest of the key that must have signed the tokens of the node's pods, once there is a new
    /// one.
    pub token_key: Option<String>,
}

impl Trust {
    /// None if the stage asks nothing of nodes.
    pub fn of(record: &Record) -> Option<Self> {
        let rotation = record.rotations.current.as_ref()?;
        let has_new_tokens =
            rotation.request.has(Subject::ServiceAccountKey) && rotation.stage > Stage::Trusting;
        let is_needed = rotation.request.has(Subject::Authorities)
            || has_new_tokens && rotation.stage < Stage::Dropping;
        is_needed.then(|| Self {
            serving_cas: record.trusted(|all| &all.serving),
            client_cas: record.trusted(|all| &all.client),
            serving_issuer: record.authorities.serving.certificate().into(),
            client_issuer: record.authorities.client.certificate().into(),
            token_key: has_new_tokens.then(|| digest(&record.token_keys.current())),
        })
    }

    /// The pod that applies this to `node`. It runs the node agent's image once, with privileges
    /// that the agent itself lacks.
    pub fn pod(&self, validated: &ValidatedCluster, node: &impl ResourceExt) -> Manifest {
        let container = Container {
            name: "renew".into(),
            image: image(validated, &validated.operator_config.agent_image),
            args: Some(vec![
                "renew-node".into(),
                flag("node", node.name_any()),
                flag("trust", json!(self)),
            ]),
            ..Container::default()
        };
        // The name depends on the stage and the Node's UID, so that an earlier pod's success does
        // not count for another stage, or for a later Node of the same name.
        node_job::pod(validated, NAME, &digest(&(self, node.uid())), node.name_any(), container)
    }
}
