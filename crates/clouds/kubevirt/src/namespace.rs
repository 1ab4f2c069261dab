//! One cluster's VMs, in the namespace that holds them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use hangar_cloud::{
    Cloud, Creation, Deletion, Error, ErrorClass, Exposure, Ingress, Instance, InstanceRef,
    Preparation, check_user_data_size, mark_selector, marks,
};
use hangar_crds::{Machine, names::ClusterId};
use hangar_validation::Network;
use kube::{
    ResourceExt,
    api::{DynamicObject, PostParams},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    api::{Api, DATA_VOLUME, Kind, SECRET, VM, VMI},
    host_ports::{Balancers, PortRange},
    model::{VmObject, VmiObject},
    preflight,
    server::Server,
    size,
    status::{VmSummary, VmiSummary, provider_id},
    storage, vm,
    watches::Watches,
};

const MAX_SECRET_BYTES: usize = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct VmNamespace {
    pub(crate) api: Api,
    pub(crate) cluster: ClusterId,
    pub(crate) mark: String,
    /// Only on the management cluster.
    pub(crate) watches: Option<Arc<Watches>>,
    pub(crate) load_balancer_limit: usize,
    pub(crate) balancers: Arc<Balancers>,
    /// What a load balancer may take where it answers on the nodes' addresses.
    pub(crate) host_ports: Arc<[PortRange]>,
    pub(crate) makes_network_policies: bool,
    pub(crate) policy_refreshed_at: Mutex<Instant>,
}

impl VmNamespace {
    pub(crate) fn cluster_selector(&self) -> String {
        mark_selector(&self.mark, None)
    }

    fn machine_selector(&self, key: &str) -> String {
        mark_selector(&self.mark, Some(key))
    }

    /// The object of this name, if it is the machine's.
    async fn find(
        &self,
        kind: Kind,
        name: &str,
        machine: &Machine,
    ) -> Result<Option<DynamicObject>, Error> {
        let is_own = |found: &DynamicObject| {
            marks(machine).iter().all(|(key, value)| found.labels().get(key) == Some(value))
        };
        Ok(self.api.get(kind, name).await?.filter(is_own))
    }

    /// Creates the object unless the machine has it already. The fixed name makes a repeat safe,
    /// and the labels tell the machine's object from another of the same name.
    async fn ensure(
        &self,
        kind: Kind,
        object: DynamicObject,
        machine: &Machine,
    ) -> Result<(), Error> {
        let name = object.name_any();
        if self.api.create(kind, &object, &PostParams::default()).await?
            || self.find(kind, &name, machine).await?.is_some()
        {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a {} named {name} exists and is not this machine's: delete the Machine",
            kind.name
        )))
    }

    /// Deletes the objects with these labels, each kind before those that it uses. The garbage
    /// collector would delete the VMIs and DataVolumes, but deletion must not finish while a guest
    /// still runs or a disk is still held.
    async fn delete_labelled(&self, labels: &str) -> Result<Deletion, Error> {
        for kind in [VM, VMI, DATA_VOLUME, SECRET] {
            let found = self.api.list(kind, labels).await?;
            for object in &found {
                self.api.delete(kind, object).await?;
            }
            if !found.is_empty()
                && let Some(left) = self.api.list(kind, labels).await?.first()
            {
                return Ok(Deletion::WaitingFor(format!(
                    "the {} {:.253}",
                    kind.name,
                    left.name_any()
                )));
            }
        }
        Ok(Deletion::Finished)
    }
}

#[async_trait]
impl Cloud for VmNamespace {
    async fn identity(&self) -> Result<String, Error> {
        let Api { server, namespace } = &self.api;
        Ok(match server {
            Server::Management(_) => server.name().into(),
            // Not the server's URL, which may change, or come to lead to another cluster.
            Server::External(_) => {
                format!(
                    "the namespace {namespace} with the UID {:.64}",
                    self.api.own_namespace().await?.uid().unwrap_or_default()
                )
            }
        })
    }

    async fn prepare(&self, sample: &Machine, network: &Network) -> Result<Preparation, Error> {
        preflight::check(&self.api, sample, network).await?;
        // Done here too, so that VMs that are already running get the policy.
        self.ensure_isolation_policy().await?;
        Ok(Preparation::Ready(size::capacity(&vm::virtual_machine(sample))))
    }

    async fn create(&self, machine: &Machine, user_data: &str) -> Result<Creation, Error> {
        check_user_data_size(user_data.len(), MAX_SECRET_BYTES, "a Kubernetes Secret")?;
        self.ensure_isolation_policy().await?;
        self.ensure(SECRET, vm::user_data_secret(machine, user_data), machine).await?;
        self.ensure(VM, vm::virtual_machine(machine), machine).await?;
        Ok(Creation::Finished { provider_id: provider_id(&machine.name_any()) })
    }

    async fn observe(&self) -> Result<Vec<Instance>, Error> {
        if let Some(watches) = &self.watches {
            return watches.instances(&self.api, &self.mark).await;
        }
        let vms = self.api.list_as::<VmObject>(VM, &self.cluster_selector()).await?;
        let running = self.api.list_as::<VmiObject>(VMI, &self.cluster_selector()).await?;
        if !vms.is_empty() {
            self.refresh_isolation_policy().await;
        }
        let named =
            |mut vmi: VmiObject| Some((vmi.metadata.name.take()?, VmiSummary::summarize(vmi)?));
        let mut running: HashMap<_, _> = running.into_iter().filter_map(named).collect();
        let instance = |mut vm: VmObject| {
            let name = vm.metadata.name.take()?;
            Some(VmSummary::summarize(vm)?.into_instance(&name, running.remove(&name)))
        };
        Ok(vms.into_iter().filter_map(instance).collect())
    }

    async fn exists(&self, machine: &Machine) -> Result<bool, Error> {
        Ok(self.find(VM, &machine.name_any(), machine).await?.is_some())
    }

    async fn restart(&self, machine: &Machine) -> Result<(), Error> {
        // The caller may still be seeing the instance that an earlier call deleted.
        let summarize = |vmi| VmiSummary::summarize(VmiObject::of(vmi)?);
        match &self.find(VMI, &machine.name_any(), machine).await? {
            Some(vmi) if summarize(vmi).is_some_and(|vmi| vmi.is_evicting()) => {
                self.api.delete(VMI, vmi).await
            }
            _ => Ok(()),
        }
    }

    // There is no `joined`: KubeVirt needs the user data Secret each time that it starts the VM.

    async fn delete(&self, instance_ref: InstanceRef<'_>) -> Result<Deletion, Error> {
        self.delete_labelled(&self.machine_selector(instance_ref.key)).await
    }

    async fn discard(&self, duplicate: &Instance) -> Result<(), Error> {
        let vms = self.api.list(VM, &self.machine_selector(&duplicate.key)).await?;
        match vms.iter().find(|vm| provider_id(&vm.name_any()) == duplicate.provider_id) {
            Some(vm) => self.api.delete(VM, vm).await,
            None => Ok(()),
        }
    }

    async fn release(&self) -> Result<Deletion, Error> {
        let services = match self.delete_services().await {
            // A Role may leave Services out. Credentials that are bad altogether fail below.
            Err(error) if error.class == ErrorClass::Auth => Vec::new(),
            deleted => deleted?,
        };
        if let Some(left) = services.first() {
            return Ok(Deletion::WaitingFor(format!("the Service {:.253}", left.name_any())));
        }
        let deletion = self.delete_labelled(&self.cluster_selector()).await?;
        if deletion == Deletion::Finished {
            self.delete_policies(|_| true).await?;
        }
        Ok(deletion)
    }

    async fn expose(
        &self,
        wanted: &Exposure,
    ) -> Result<BTreeMap<String, Result<Vec<Ingress>, Error>>, Error> {
        self.sync_services(wanted).await
    }

    fn node_annotations(&self) -> BTreeMap<String, String> {
        [(storage::VM_NAMESPACE.into(), self.api.namespace.clone())].into()
    }

    fn lag(&self) -> Duration {
        Duration::ZERO
    }

    fn poll_interval(&self) -> Duration {
        if self.watches.is_some() { Duration::ZERO } else { POLL_INTERVAL }
    }
}
