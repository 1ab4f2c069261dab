//! Machines as KubeVirt virtual machines: in their cluster's control plane namespace, or in a
//! namespace of an infrastructure cluster that the tenant has a kubeconfig for.
//!
//! The two differ only in how a request travels ([`server`]), and in that the management cluster is
//! watched where another is polled.

mod api;
mod host_ports;
mod json;
mod kubeconfig;
mod model;
mod namespace;
mod overlap;
mod policies;
mod preflight;
mod server;
mod services;
mod size;
mod status;
mod storage;
mod vm;
mod watches;

use std::sync::Arc;

use futures::stream::BoxStream;
use hangar_cloud::{Account, Cloud, DriverLogin, DriverSetup, Egress, Error, Provider, Sessions};
use hangar_crds::platform::{ClusterPlatform, kubevirt::Credentials};
use kube::Client;
use tokio::time::Instant;

pub use crate::host_ports::PortRange;
use crate::{
    api::Api,
    host_ports::Balancers,
    kubeconfig::Login,
    namespace::VmNamespace,
    server::{Server, Session},
    watches::Watches,
};

/// The [`Provider`] for the KubeVirt platform.
pub struct KubeVirt {
    management: Client,
    watches: Arc<Watches>,
    egress: Egress,
    sessions: Sessions<Login, Session>,
    load_balancers_per_cluster: usize,
    /// What is known of the management cluster's load balancers.
    balancers: Arc<Balancers>,
    host_ports: Arc<[PortRange]>,
    makes_network_policies: bool,
}

impl KubeVirt {
    /// Makes the provider. `management` serves the clusters that name no infrastructure cluster.
    pub fn new(management: Client, egress: &Egress) -> Self {
        let watches = Arc::new(Watches::new(management.clone()));
        Self {
            management,
            watches,
            egress: egress.clone(),
            sessions: Sessions::default(),
            load_balancers_per_cluster: 0,
            balancers: Arc::default(),
            host_ports: Arc::default(),
            makes_network_policies: true,
        }
    }

    /// Lets load balancers take these ports where they answer on the nodes' own addresses.
    pub fn with_host_ports(self, allowed: &[PortRange]) -> Self {
        Self { host_ports: allowed.into(), ..self }
    }

    /// Says whether VMs on an external cluster get NetworkPolicies. They do unless told.
    pub fn with_network_policies(self, makes_network_policies: bool) -> Self {
        Self { makes_network_policies, ..self }
    }

    /// Lets each cluster have this many load balancers. Without it, none has any.
    pub fn with_load_balancers(self, per_cluster: usize) -> Self {
        Self { load_balancers_per_cluster: per_cluster, ..self }
    }

    fn external(&self, account: &Account, credentials: &Credentials) -> Result<Api, Error> {
        // Without a kubeconfig, Hangar would use its own rights in a namespace that the tenant
        // chose.
        let secret = credentials.infra_kube_config_secret.as_ref().ok_or_else(|| {
            Error::invalid("spec.platform.kubevirt.credentials names no infraKubeConfigSecret")
        })?;
        let login = Login::parse(account.require(&secret.key)?).map_err(|problem| {
            Error::invalid(format!("the kubeconfig in the Secret {}: {problem}", secret.name))
        })?;
        let session = self.sessions.share(login, |login| Session::new(login, &self.egress))?;
        Ok(Api::new(Server::External(session), credentials.infra_namespace.clone()))
    }
}

impl Provider for KubeVirt {
    fn open(&self, account: &Account) -> Result<Arc<dyn Cloud>, Error> {
        let settings = account.platform.kubevirt.as_deref();
        let (api, watches) = match settings.and_then(|settings| settings.credentials.as_ref()) {
            Some(credentials) => (self.external(account, credentials)?, None),
            None => {
                let server = Server::Management(self.management.clone());
                let api = Api::new(server, account.cluster.control_plane_namespace());
                (api, Some(Arc::clone(&self.watches)))
            }
        };
        let balancers = match &api.server {
            Server::Management(_) => &self.balancers,
            Server::External(session) => &session.balancers,
        };
        Ok(Arc::new(VmNamespace {
            balancers: Arc::clone(balancers),
            host_ports: Arc::clone(&self.host_ports),
            makes_network_policies: self.makes_network_policies,
            policy_refreshed_at: Instant::now().into(),
            api,
            cluster: account.cluster.clone(),
            mark: account.mark.clone(),
            watches,
            load_balancer_limit: self.load_balancer_limit(&account.platform),
        }))
    }

    fn changes(&self) -> BoxStream<'static, String> {
        self.watches.changes()
    }

    fn load_balancer_limit(&self, platform: &ClusterPlatform) -> usize {
        let asked = platform.kubevirt.as_ref().and_then(|kubevirt| kubevirt.max_load_balancers);
        let asked = asked.and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX);
        self.load_balancers_per_cluster.min(asked)
    }

    fn storage_driver(&self, account: &Account, login: &DriverLogin) -> Result<DriverSetup, Error> {
        storage::setup(account, login)
    }
}
