//! The `Cloud` of one cluster, whose instances are the hosts that it has claimed in one namespace.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use hangar_cloud::{
    Cloud, Creation, Deletion, Error, ErrorClass, Instance, InstanceRef, MachineCapacity,
    Preparation, check_user_data_size, mark_selector,
};
use hangar_crds::{
    BareMetalHost, Machine,
    names::{ClusterId, annotation},
};
use hangar_validation::Network;
use kube::{ResourceExt, core::DeserializeGuard};

use crate::{
    api::Api,
    changes::ChangeFeed,
    claim,
    selection::{Minimums, Request},
};

const MAX_SECRET_BYTES: usize = 1 << 20;

pub(crate) struct HostCloud {
    pub(crate) api: Api,
    pub(crate) cluster: ClusterId,
    pub(crate) mark: String,
    pub(crate) minimums: Minimums,
    pub(crate) changes: Arc<ChangeFeed>,
    /// Serialises claims, so that each sees the last and they spread over the zones.
    pub(crate) claiming: tokio::sync::Mutex<()>,
}

impl HostCloud {
    /// The hosts that carry the mark, and `key` if there is one.
    async fn marked(&self, key: Option<&str>) -> Result<Vec<BareMetalHost>, Error> {
        let Some(hosts) = self.api.hosts(&mark_selector(&self.mark, key)).await? else {
            return Ok(Vec::new());
        };
        self.changes.start();
        // Leaving one out would make its machine seem gone.
        let read = |DeserializeGuard(host): DeserializeGuard<_>| {
            host.map_err(|bad| Error::transient(format!("a claimed host cannot be read: {bad}")))
        };
        hosts.into_iter().map(read).collect()
    }

    async fn host_of(&self, machine: &Machine) -> Result<Option<BareMetalHost>, Error> {
        let hosts = self.marked(Some(&machine.spec.key)).await?.into_iter();
        let held = hosts.filter(|host| claim::holder(host).is_some());
        Ok(held.max_by_key(|host| host.spec.image.is_some()))
    }

    /// Every host that the cluster may claim. Fails if their namespace does not offer them to it.
    async fn candidates(&self) -> Result<Vec<BareMetalHost>, Error> {
        let hosts = &self.api.namespace;
        let tenant = &self.cluster.namespace;
        if hosts != tenant {
            let annotations = self.api.namespace().await?.and_then(|found| found.annotations);
            let admitted = annotations.as_ref().and_then(|all| all.get(annotation::HOSTS_FOR));
            let mut admitted = admitted.into_iter().flat_map(|list| list.split(',')).map(str::trim);
            if !admitted.any(|name| name == tenant || name == "*") {
                return Err(Error::invalid(format!(
                    "the namespace {hosts} does not offer its hosts to clusters in {tenant}: have \
                     its owner annotate it with {}={tenant}",
                    annotation::HOSTS_FOR
                )));
            }
        }
        let hosts = self.api.hosts("").await?.ok_or_else(|| {
            Error::invalid(
                "there is no BareMetalHost API: set the chart's bareMetal.operator.enabled",
            )
        })?;
        Ok(hosts.into_iter().filter_map(|host| host.0.ok()).collect())
    }

    fn request(&self, machine: &Machine) -> Result<Request, Error> {
        let template = &machine.spec.template;
        let asked = template.platform.agent.as_ref().and_then(|p| p.agent_label_selector.as_ref());
        let selector =
            asked.map(|selector| selector.parse()).transpose().map_err(Error::invalid)?;
        Ok(Request {
            selector: selector.unwrap_or_default(),
            arch: template.arch,
            tenant: self.cluster.namespace.clone(),
            minimums: self.minimums,
        })
    }

    /// The machine's host, which is claimed now if it has none.
    async fn claim(&self, machine: &Machine) -> Result<BareMetalHost, Error> {
        let _guard = self.claiming.lock().await;
        if let Some(host) = self.host_of(machine).await? {
            return Ok(host);
        }
        let candidates = self.candidates().await?;
        match self.request(machine)?.choose(&candidates, &self.mark, &machine.spec.key) {
            Ok(host) => self.api.change(host, claim::claim(host, machine)).await,
            Err(shortage) => {
                self.changes.await_host(&self.api.namespace, &self.mark);
                Err(Error::new(ErrorClass::Capacity, shortage.explain(&self.api.namespace)))
            }
        }
    }

    /// Takes a step towards a host that is wiped and free.
    async fn release_host(&self, mut host: BareMetalHost) -> Result<Deletion, Error> {
        if claim::holder(&host).is_some() {
            if host.spec.image.is_some() {
                host = self.api.change(&host, claim::vacate(&host)).await?;
            }
            if claim::awaits_wiping(&host) {
                return Ok(Deletion::WaitingFor(format!("the data on {}", claim::describe(&host))));
            }
        }
        self.api.change(&host, claim::unclaim(&host)).await.map(|_| Deletion::Finished)
    }

    async fn release_hosts(&self, key: Option<&str>) -> Result<Deletion, Error> {
        for host in self.marked(key).await? {
            if let waiting @ Deletion::WaitingFor(_) = self.release_host(host).await? {
                return Ok(waiting);
            }
        }
        self.api.delete_secrets(&mark_selector(&self.mark, key)).await?;
        Ok(Deletion::Finished)
    }
}

#[async_trait]
impl Cloud for HostCloud {
    async fn identity(&self) -> Result<String, Error> {
        Ok(format!("the hosts in the namespace {}", self.api.namespace))
    }

    async fn prepare(&self, sample: &Machine, _: &Network) -> Result<Preparation, Error> {
        let shape = self.request(sample)?.shape(&self.candidates().await?);
        Ok(Preparation::Ready(MachineCapacity { shape, ..MachineCapacity::default() }))
    }

    async fn reserve(&self, machine: &Machine) -> Result<Option<String>, Error> {
        Ok(self.claim(machine).await?.annotations().get(annotation::NODE_NAME).cloned())
    }

    async fn create(&self, machine: &Machine, user_data: &str) -> Result<Creation, Error> {
        check_user_data_size(user_data.len(), MAX_SECRET_BYTES, "a Kubernetes Secret")?;
        let mut host = self.claim(machine).await?;
        if host.spec.image.is_none() && host.metadata.deletion_timestamp.is_none() {
            self.api.store(&claim::user_data_secret(machine, user_data)).await?;
            host = self.api.change(&host, claim::install(machine)).await?;
        }
        let instance = claim::instance(&host).ok_or(Error::transient("its claim was undone"))?;
        Ok(Creation::Finished { provider_id: instance.provider_id })
    }

    async fn observe(&self) -> Result<Vec<Instance>, Error> {
        Ok(self.marked(None).await?.iter().filter_map(claim::instance).collect())
    }

    async fn exists(&self, machine: &Machine) -> Result<bool, Error> {
        Ok(self.host_of(machine).await?.is_some())
    }

    async fn joined(&self, machine: &Machine) -> Result<(), Error> {
        if let Some(host) = self.host_of(machine).await?.filter(|h| h.spec.user_data.is_some()) {
            self.api.change(&host, claim::forget_user_data()).await?;
        }
        self.api.delete_secrets(&mark_selector(&self.mark, Some(&machine.spec.key))).await
    }

    async fn delete(&self, instance_ref: InstanceRef<'_>) -> Result<Deletion, Error> {
        self.release_hosts(Some(instance_ref.key)).await
    }

    async fn discard(&self, duplicate: &Instance) -> Result<(), Error> {
        for host in self.marked(Some(&duplicate.key)).await? {
            if claim::instance(&host).is_some_and(|it| it.provider_id == duplicate.provider_id) {
                self.release_host(host).await?;
            }
        }
        Ok(())
    }

    async fn release(&self) -> Result<Deletion, Error> {
        self.release_hosts(None).await
    }

    fn lag(&self) -> Duration {
        Duration::ZERO
    }
}
