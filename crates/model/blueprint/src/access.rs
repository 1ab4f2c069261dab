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

/// The Secret in the control plane namespace that holds an [`Access`].
pub const SECRET: &str = "cluster-access";
const KEY: &str = "access.json";

/// How to reach a cluster and join workers to it. It holds no CA's key.
///
/// It is not a kubeconfig, because anyone who can write to the namespace could make a kubeconfig
/// run a program.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    /// The cluster's mark, which every cloud resource carries.
    pub mark: String,
    /// Where workers reach the API.
    pub endpoint: Endpoint,
    /// The SNI name in which node agents wrap pods' connections to the API. None unless the API is
    /// behind a router.
    pub envelope_name: Option<String>,
    /// Where node agents dial the tunnel. None until it is published.
    pub tunnel_endpoint: Option<Endpoint>,
    /// The name that node agents send as SNI, and expect in the tunnel's certificate.
    pub tunnel_server_name: String,
    /// What the names from `spec.dns` resolve to. None for a cluster with no domain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<Names>,
    /// The CA bundle that verifies the API server, in PEM.
    pub serving_ca: String,
    /// The CA bundle by which kubelets verify their clients, in PEM.
    pub client_ca: String,
    /// A digest of the CA bundle that pods are given. Add-ons that read the bundle only at start
    /// restart when it changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods_trust: Option<String>,
    /// The client certificate of Hangar's controllers, which is in `system:masters`.
    pub operator: Credential,
    /// The release that the add-ons run.
    pub release: Pinned,
    /// The release that the control plane runs.
    pub control_plane_release: Pinned,
    /// The cluster-wide settings for workers.
    pub node: NodeInputs,
    /// The last accepted spec, which is acted on in place of the HostedCluster's latest.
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

    /// Reads the Secret [`SECRET`].
    pub fn from_secret(secret: &Secret) -> Result<Self, Error> {
        let access = secret_value(secret, KEY).and_then(|bytes| serde_json::from_slice(bytes).ok());
        access.ok_or(Error::Unreadable(SECRET))
    }

    pub(crate) fn manifest(&self, cluster: &ClusterId) -> Manifest {
        let metadata = named(&cluster.control_plane_namespace(), SECRET);
        Manifest::new(cluster, secret(metadata, [(KEY.into(), json!(self).to_string())].into()))
    }
}
