//! What hostedcluster-controller hands to nodepool-controller.

use hangar_crds::{hosted_cluster::Endpoint, login::ApiLogin, names::ClusterId};
use hangar_pki::Credential;
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Error, Manifest,
    accepted::Accepted,
    component::internal_host,
    inputs::NodeInputs,
    manifest::{named, secret, secret_value},
    record::Record,
    release::Pinned,
    strategy::Names,
};

pub const SECRET: &str = "cluster-access";
const KEY: &str = "access.json";

/// How to reach a cluster and join workers to it. It holds no authority's key.
///
/// It is not a kubeconfig on purpose: whoever can write to the namespace could point one of those
/// at a program to run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    pub mark: String,
    pub endpoint: Endpoint,
    /// Where a router is in the way, the name that node agents address pods' connections with.
    pub envelope_name: Option<String>,
    pub tunnel_endpoint: Option<Endpoint>,
    pub tunnel_server_name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<Names>,
    pub serving_ca: String,
    pub client_ca: String,
    /// Add-ons that read their authorities only once restart when this changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods_trust: Option<String>,
    pub operator: Credential,
    pub release: Pinned,
    pub control_plane_release: Pinned,
    pub node: NodeInputs,
    /// What to act on, in place of the HostedCluster's latest spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Box<Accepted>>,
}

impl Access {
    /// How a controller on the management cluster reaches the API of `cluster`.
    pub fn login(&self, cluster: &ClusterId, port: u16) -> ApiLogin<'_> {
        ApiLogin {
            host: internal_host(cluster),
            port,
            serving_ca: &self.serving_ca,
            certificate: &self.operator.certificate,
            key: self.operator.key.pem(),
        }
    }

    /// None until the API has been published.
    pub fn new(record: &Record, node: &NodeInputs) -> Option<Self> {
        Some(Self {
            mark: record.mark.clone(),
            endpoint: record.endpoint.clone()?,
            envelope_name: (record.api_strategy.as_ref())
                .and_then(|strategy| strategy.is_route().then(|| record.envelope_name())),
            tunnel_endpoint: record.tunnel_endpoint.clone(),
            tunnel_server_name: record.tunnel_server_name.clone(),
            names: record.names.clone(),
            serving_ca: record.trusted(|all| &all.serving),
            client_ca: record.trusted(|all| &all.client),
            pods_trust: record.rotations.pods_trust.clone(),
            operator: record.leaves.operator.clone(),
            release: record.release.clone(),
            control_plane_release: record.control_plane_release.clone(),
            node: node.clone(),
            accepted: record.accepted.clone(),
        })
    }

    pub fn from_secret(secret: &Secret) -> Result<Self, Error> {
        let access = secret_value(secret, KEY).and_then(|bytes| serde_json::from_slice(bytes).ok());
        access.ok_or(Error::Unreadable(SECRET))
    }

    pub(crate) fn manifest(&self, cluster: &ClusterId) -> Manifest {
        let metadata = named(&cluster.control_plane_namespace(), SECRET);
        Manifest::new(cluster, secret(metadata, [(KEY.into(), json!(self).to_string())].into()))
    }
}
