//! Reads everything that a cluster's next step depends on.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use futures::TryFutureExt;
use hangar_blueprint::{
    component::Component,
    inputs::{Contents, references},
    isolation::Management,
    publishing::Endpoints,
    record::{self, Record},
    strategy::{Published, Settings},
    validated::ValidatedCluster,
    validation::PoolVersions,
};
use hangar_controller_kit::{Applier, Context, QueueHandle, Store};
use hangar_crds::{HostedCluster, names::ClusterId, release::ReleaseSpec};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, api::ApiResource};

use crate::{
    Error, etcd::EtcdMonitors, namespace::NamespaceState, network::NetworkWatches,
    restore::RestoreWatches, updates::Live, watches::Watches, workloads::Workloads,
};

#[derive(Default)]
pub(crate) struct Observed {
    pub(crate) namespace: Option<NamespaceState>,
    pub(crate) record: Option<StoredRecord>,
    pub(crate) contents: Contents,
    pub(crate) pools: Vec<PoolVersions>,
    /// How many machines it has, those that are leaving included.
    pub(crate) machines: usize,
    pub(crate) releases: Vec<ReleaseSpec>,
    /// Secrets of someone else's that have the names of this cluster's kubeconfigs.
    pub(crate) taken_secrets: Vec<String>,
    pub(crate) workloads: Workloads,
    pub(crate) has_restore_job: bool,
    /// Whole workloads. They are read only for the components that a plan asks for.
    pub(crate) live: BTreeMap<Component, Live>,
    pub(crate) published: Published,
    /// The address of each machine that has one.
    pub(crate) workers: Vec<IpAddr>,
    /// Empty while unknown.
    pub(crate) management: Management,
}

impl Observed {
    pub(crate) fn record(&self) -> Option<&Record> {
        self.record.as_ref().map(|stored| &stored.record)
    }

    pub(crate) fn endpoints(&self, validated: &ValidatedCluster) -> Endpoints {
        Endpoints::find(validated, &self.published, self.record())
    }
}

pub(crate) struct StoredRecord {
    pub(crate) record: Record,
    pub(crate) resource_version: Option<String>,
}

/// The read side of the management cluster: the shared caches, and a client for fresh reads.
pub(crate) struct Observer {
    pub(crate) context: Context,
    pub(crate) watches: Watches,
    pub(crate) network: NetworkWatches,
    pub(crate) restores: RestoreWatches,
}

impl Observer {
    pub(crate) fn start(
        context: Context,
        queue: &QueueHandle<HostedCluster>,
        publishing: &Settings,
        etcd: Arc<EtcdMonitors>,
    ) -> Self {
        let watches = Watches::start(&context.client, queue, etcd);
        let namespaces = Store::clone(&watches.namespaces);
        let network = NetworkWatches::start(&context.client, queue, publishing, namespaces);
        let restores = RestoreWatches::start(&context.client, queue);
        Self { context, watches, network, restores }
    }

    pub(crate) async fn synced(&self) {
        futures::join!(self.watches.synced(), self.network.synced());
    }

    /// `applier` knows who owns each Secret that it has applied.
    pub(crate) async fn observe(
        &self,
        applier: &Applier,
        cluster: &HostedCluster,
    ) -> Result<Observed, Error> {
        let id = cluster.id();
        // Workloads first: the record is written before them, so it cannot then seem to be missing.
        let workloads = self.watches.workloads(&id);
        let namespace = self.namespace(&id).await?;
        let record = async {
            match &namespace {
                Some(namespace) if namespace.is_for(&id) => self.record(&id).await,
                _ => Ok(None),
            }
        };
        let (record, contents) = futures::try_join!(
            record,
            self.context.read(&id.namespace, references(cluster)).err_into()
        )?;

        Ok(Observed {
            namespace,
            record,
            contents,
            pools: self.watches.pools(&id),
            machines: self.watches.machine_count(&id),
            has_restore_job: self.restores.has_job(&id),
            releases: self.watches.releases.values().iter().map(|spec| (**spec).clone()).collect(),
            taken_secrets: self.taken_secrets(applier, cluster).await?,
            workloads,
            live: BTreeMap::new(),
            published: self.network.published(cluster),
            workers: self.watches.workers(&id),
            management: self.network.management(),
        })
    }

    async fn taken_secrets(
        &self,
        applier: &Applier,
        cluster: &HostedCluster,
    ) -> kube::Result<Vec<String>> {
        let id = cluster.id();
        let kind = ApiResource::erase::<Secret>(&());
        let mut taken = Vec::new();
        let custom = cluster.spec.kube_api_server_dns_name.as_ref().filter(|name| !name.is_empty());
        let custom = custom.map(|_| id.custom_kubeconfig_secret());
        for name in [Some(id.admin_kubeconfig_secret()), custom].into_iter().flatten() {
            if applier.owner(&kind, &id.namespace, &name).await?.as_deref() != Some(&id)
                && let Some(found) =
                    self.context.api::<Secret>(&id.namespace).get_metadata_opt(&name).await?
                && ClusterId::owner_of(&found.metadata).as_ref() != Some(&id)
            {
                taken.push(name);
            }
        }
        Ok(taken)
    }

    /// Whether the cache shows the control plane namespace as this cluster's.
    pub(crate) fn has_own_namespace(&self, id: &ClusterId) -> bool {
        let namespace = self.watches.namespaces.get("", &id.control_plane_namespace());
        namespace.is_some_and(|namespace| namespace.is_for(id))
    }

    /// The cache may not yet have the namespace that the last reconcile made.
    pub(crate) async fn namespace(
        &self,
        cluster: &ClusterId,
    ) -> kube::Result<Option<NamespaceState>> {
        let name = cluster.control_plane_namespace();
        if let Some(cached) = self.watches.namespaces.get("", &name) {
            return Ok(Some(cached));
        }
        let found =
            Api::<Namespace>::all(self.context.client.clone()).get_metadata_opt(&name).await?;
        Ok(found.map(|found| NamespaceState::of(&found.metadata)))
    }

    pub(crate) async fn record(&self, cluster: &ClusterId) -> Result<Option<StoredRecord>, Error> {
        let secrets = self.context.api::<Secret>(&cluster.control_plane_namespace());
        let Some(secret) = secrets.get_opt(record::SECRET).await? else { return Ok(None) };
        let record = Record::from_secret(&secret)?;
        Ok(Some(StoredRecord { record, resource_version: secret.metadata.resource_version }))
    }
}
