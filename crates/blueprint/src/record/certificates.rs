//! A cluster's authorities, and the certificates that they issue.

use hangar_crds::hosted_cluster::Endpoint;
use hangar_pki::{Authority, Credential, Error, Identity, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::control_plane::{API_SERVER_USER, Design, FRONT_PROXY_USER};

const ADMINS: Option<&str> = Some("system:masters");

/// Kept apart, so that a certificate for one purpose opens no other door.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authorities {
    pub serving: Authority,
    pub client: Authority,
    pub etcd: Authority,
    pub front_proxy: Authority,
}

impl Authorities {
    pub(super) fn generate(now: Timestamp) -> Result<Self, Error> {
        Ok(Self {
            serving: Authority::generate("serving-ca", now)?,
            client: Authority::generate("client-ca", now)?,
            etcd: Authority::generate("etcd-ca", now)?,
            front_proxy: Authority::generate("front-proxy-ca", now)?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leaves {
    pub api_server: Credential,
    pub etcd_member: Credential,
    pub etcd_client: Credential,
    pub front_proxy: Credential,
    pub kubelet_client: Credential,
    pub controller_manager: Credential,
    pub scheduler: Credential,
    pub admin: Credential,
    /// For Hangar's own controllers.
    pub operator: Credential,
}

impl Leaves {
    /// Keeps each of `current` that is still right, and issues the rest.
    pub(super) fn ensure(
        current: Option<&Self>,
        authorities: &Authorities,
        design: &Design,
        endpoint: Option<&Endpoint>,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let Authorities { serving, client, etcd, front_proxy } = authorities;
        let leaf = |field: fn(&Self) -> &Credential, authority: &Authority, identity| {
            authority.ensure(current.map(field), &identity, now)
        };
        let user = |name| Identity::client(name, None);
        let api_server = Identity::server("kube-apiserver", design.api_server_names(endpoint));
        let member =
            Identity { usage: Usage::Peer, ..Identity::server("etcd", design.etcd_names()) };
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
        })
    }
}
