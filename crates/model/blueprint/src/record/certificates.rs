//! A cluster's CAs, and the certificates that they issue.

use hangar_crds::hosted_cluster::Endpoint;
use hangar_pki::{CertificateAuthority, Credential, Error, Identity, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    component::{API_SERVER_USER, FRONT_PROXY_USER, TUNNEL_EGRESS, TUNNEL_USER},
    strategy::names,
    validated::ValidatedCluster,
};

const ADMINS: Option<&str> = Some("system:masters");

/// A CA for each purpose, so that a certificate for one is not accepted for another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authorities {
    /// Signs the serving certificates of the API server, kubelets, ingress, and the tunnel's port
    /// for agents.
    pub serving: CertificateAuthority,
    /// Signs the client certificates of users, components and kubelets.
    pub client: CertificateAuthority,
    /// Signs the certificates of etcd's members and clients.
    pub etcd: CertificateAuthority,
    /// Signs the certificate that the API server presents to aggregated APIs.
    pub front_proxy: CertificateAuthority,
    /// Signs both ends of the connection from the API servers to the tunnel.
    pub tunnel: CertificateAuthority,
}

impl Authorities {
    pub(super) fn generate(now: Timestamp) -> Result<Self, Error> {
        // The time in the name distinguishes a CA from its successor while both are trusted.
        let named =
            |name| CertificateAuthority::generate(&format!("{name}-ca@{}", now.as_second()), now);
        Ok(Self {
            serving: named("serving")?,
            client: named("client")?,
            etcd: named("etcd")?,
            front_proxy: named("front-proxy")?,
            tunnel: named("tunnel")?,
        })
    }
}

/// The certificates that Hangar issues for a cluster, each with its key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leaves {
    /// The API server's serving certificate.
    pub api_server: Credential,
    /// The serving and peer certificate that all etcd members share.
    pub etcd_member: Credential,
    /// The API server's client certificate for etcd.
    pub etcd_client: Credential,
    /// The API server's client certificate for aggregated APIs.
    pub front_proxy: Credential,
    /// The API server's client certificate for kubelets.
    pub kubelet_client: Credential,
    /// kube-controller-manager's client certificate.
    pub controller_manager: Credential,
    /// kube-scheduler's client certificate.
    pub scheduler: Credential,
    /// The client certificate in the admin's kubeconfig.
    pub admin: Credential,
    /// The client certificate of Hangar's own controllers.
    pub operator: Credential,
    /// The tunnel's serving certificate for node agents.
    pub tunnel_agents: Credential,
    /// The tunnel's serving certificate for API servers.
    pub tunnel_egress: Credential,
    /// The tunnel's client certificate for the API.
    pub tunnel_client: Credential,
    /// The API server's client certificate for the tunnel, in the egress selection `cluster`.
    pub cluster_egress: Credential,
    /// The same for the egress selection `controlplane`.
    pub control_plane_egress: Credential,
    /// The wildcard certificate for the user's ingress controller, if the cluster has a domain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ingress: Option<Credential>,
}

impl Leaves {
    /// The certificates that last a year at most. The tunnel's last as long as a CA.
    pub fn renewable(&self) -> [&Credential; 9] {
        [
            &self.api_server,
            &self.etcd_member,
            &self.etcd_client,
            &self.front_proxy,
            &self.kubelet_client,
            &self.controller_manager,
            &self.scheduler,
            &self.admin,
            &self.operator,
        ]
    }

    /// When the first of those, or the one for ingress, is due for renewal.
    pub fn next_renewal(&self) -> Option<Timestamp> {
        let leaves = self.renewable().into_iter().chain(&self.ingress);
        leaves.flat_map(Credential::renew_at).min()
    }

    /// Keeps each of `current` that is still right, and issues the rest.
    pub(super) fn ensure(
        current: Option<&Self>,
        authorities: &Authorities,
        validated: &ValidatedCluster,
        endpoint: Option<&Endpoint>,
        tunnel_name: &str,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let Authorities { serving, client, etcd, front_proxy, tunnel } = authorities;
        let life = validated.inputs.operations.certificate_lifetime;
        let leaf =
            |field: fn(&Self) -> &Credential, ca: &CertificateAuthority, identity: Identity| {
                ca.ensure(current.map(field), &identity.shortened(life), now)
            };
        let user = |name| Identity::client(name, None);
        let domain = validated.cluster.domain();
        // `api.<domain>` is added only to the certificate, so that no API server restarts for it:
        // existing clusters had a domain before this name was served.
        let mut api_names = validated.api_server_names(endpoint);
        api_names
            .extend(domain.as_deref().map(names::api).filter(|name| !api_names.contains(name)));
        let api_server = Identity::server("kube-apiserver", api_names);
        let ingress = domain.map(|domain| {
            let identity =
                Identity::server("ingress", vec![names::wildcard(&domain)]).shortened(life);
            serving.ensure(current.and_then(|leaves| leaves.ingress.as_ref()), &identity, now)
        });
        let member =
            Identity { usage: Usage::Peer, ..Identity::server("etcd", validated.etcd_names()) };
        let tunnel_at = |name: &str| Identity::server("tunnel", vec![name.into()]).lasting();
        Ok(Self {
            api_server: leaf(|l| &l.api_server, serving, api_server)?,
            etcd_member: leaf(|l| &l.etcd_member, etcd, member)?,
            etcd_client: leaf(|l| &l.etcd_client, etcd, user("kube-apiserver"))?,
            front_proxy: leaf(|l| &l.front_proxy, front_proxy, user(FRONT_PROXY_USER))?,
            kubelet_client: leaf(|l| &l.kubelet_client, client, user(API_SERVER_USER))?,
            controller_manager: leaf(
                |l| &l.controller_manager,
                client,
                user("system:kube-controller-manager"),
            )?,
            scheduler: leaf(|l| &l.scheduler, client, user("system:kube-scheduler"))?,
            admin: leaf(|l| &l.admin, client, Identity::client("system:admin", ADMINS))?,
            operator: leaf(|l| &l.operator, client, Identity::client("system:hangar", ADMINS))?,
            tunnel_agents: leaf(|l| &l.tunnel_agents, serving, tunnel_at(tunnel_name))?,
            tunnel_egress: leaf(|l| &l.tunnel_egress, tunnel, tunnel_at(TUNNEL_EGRESS))?,
            tunnel_client: leaf(|l| &l.tunnel_client, client, user(TUNNEL_USER).lasting())?,
            cluster_egress: leaf(|l| &l.cluster_egress, tunnel, user("cluster").lasting())?,
            control_plane_egress: leaf(
                |l| &l.control_plane_egress,
                tunnel,
                user("controlplane").lasting(),
            )?,
            ingress: ingress.transpose()?,
        })
    }
}
