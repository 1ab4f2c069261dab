//! Machines on real servers.
//!
//! [`BareMetal`] claims BareMetalHosts and tells each what to run, and the host controller does the
//! rest. [`OwnServers`] makes nothing: its user boots a server from each machine's user data.

mod api;
mod changes;
mod claim;
mod host_cloud;
mod own_servers;
mod selection;

use std::sync::Arc;

use futures::stream::BoxStream;
use hangar_cloud::{Account, Cloud, Error, Provider};
use kube::Client;

use crate::{api::Api, changes::ChangeFeed, host_cloud::HostCloud};
pub use crate::{own_servers::OwnServers, selection::Minimums};

/// The provider of the Agent platform, whose machines run on BareMetalHosts.
pub struct BareMetal {
    client: Client,
    minimums: Minimums,
    changes: Arc<ChangeFeed>,
}

impl BareMetal {
    /// `client` is the management cluster's. A host that is below `minimums` is never claimed.
    pub fn new(client: Client, minimums: Minimums) -> Self {
        Self { client, minimums, changes: Arc::default() }
    }
}

impl Provider for BareMetal {
    fn open(
        &self,
        Account { cluster, mark, platform, .. }: &Account,
    ) -> Result<Arc<dyn Cloud>, Error> {
        let named = platform.agent.as_ref().map(|agent| &agent.agent_namespace);
        let namespace = named.filter(|name| !name.is_empty()).unwrap_or(&cluster.namespace);
        Ok(Arc::new(HostCloud {
            api: Api { client: self.client.clone(), namespace: namespace.clone() },
            cluster: cluster.clone(),
            mark: mark.clone(),
            minimums: self.minimums,
            changes: Arc::clone(&self.changes),
            claiming: tokio::sync::Mutex::default(),
        }))
    }

    fn changes(&self) -> BoxStream<'static, String> {
        Arc::clone(&self.changes).follow(self.client.clone())
    }
}
