//! Machines as KubeVirt virtual machines, in their cluster's control plane namespace.

mod overlap;
mod status;
mod vm;

use std::sync::OnceLock;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use hangar_cloud::{Class, Cloud, Deletion, Error, Hint, Instance};
use hangar_controller_kit::{Cache, Key, delete, explain};
use hangar_crds::{
    Machine,
    names::{ClusterId, label},
};
use hangar_platforms::Network;
use k8s_openapi::api::{core::v1::Secret, storage::v1::StorageClass};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams},
    runtime::watcher,
};
use tokio::sync::broadcast;

use crate::status::{RunningVm, Vm};

const VM: &str = "VirtualMachine";
const VMI: &str = "VirtualMachineInstance";
/// A hint that is lost to a burst is made up for by the controller's periodic look.
const HINT_BACKLOG: usize = 4096;

pub struct KubeVirt {
    client: Client,
    /// Started on first use, since most management clusters have no KubeVirt to watch.
    watches: OnceLock<Watches>,
    hints: broadcast::Sender<Hint>,
}

struct Watches {
    vms: Cache<Vm>,
    running: Cache<RunningVm>,
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("kubevirt.io", "v1", kind))
}

impl KubeVirt {
    pub fn new(client: Client) -> Self {
        Self { client, watches: OnceLock::new(), hints: broadcast::Sender::new(HINT_BACKLOG) }
    }

    fn watches(&self) -> &Watches {
        self.watches.get_or_init(|| Watches {
            vms: self.watch(VM, Vm::summarize),
            running: self.watch(VMI, RunningVm::summarize),
        })
    }

    fn watch<V>(&self, kind: &str, summarize: fn(DynamicObject) -> Option<V>) -> Cache<V>
    where
        V: Clone + PartialEq + Send + Sync + 'static,
    {
        let hints = self.hints.clone();
        let hint = move |key: &Key, _: &V| {
            hints.send(Hint { namespace: key.namespace.clone(), machine: key.name.clone() }).ok();
        };
        let api = Api::all_with(self.client.clone(), &resource(kind));
        Cache::watch(api, watcher::Config::default().labels(label::MARK), summarize, hint)
    }

    fn api(&self, resource: &ApiResource, machine: &Machine) -> Api<DynamicObject> {
        let namespace = machine.spec.cluster.control_plane_namespace();
        Api::namespaced_with(self.client.clone(), &namespace, resource)
    }

    /// The object of this name, if it is the machine's.
    async fn find(
        &self,
        resource: &ApiResource,
        name: &str,
        machine: &Machine,
    ) -> Result<Option<DynamicObject>, Error> {
        let found = match self.api(resource, machine).get(name).await {
            // Also the answer, though with no reason given, when KubeVirt is not installed.
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
            found => found.map_err(classify)?,
        };
        Ok((found.labels().get(label::MACHINE_KEY) == Some(&machine.spec.key)).then_some(found))
    }

    async fn ensure(
        &self,
        resource: &ApiResource,
        object: &DynamicObject,
        machine: &Machine,
    ) -> Result<(), Error> {
        match self.api(resource, machine).create(&PostParams::default(), object).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                let (kind, name) = (&resource.kind, object.name_any());
                let taken = format!(
                    "a {kind} named {name} exists and is not this machine's: delete the Machine"
                );
                self.find(resource, &name, machine)
                    .await?
                    .map(drop)
                    .ok_or(Error::new(Class::Invalid, taken))
            }
            created => created.map(drop).map_err(classify),
        }
    }
}

#[async_trait]
impl Cloud for KubeVirt {
    async fn prepare(&self, sample: &Machine, network: &Network) -> Result<(), Error> {
        let invalid = |message: String| Err(Error::new(Class::Invalid, message));
        for (product, group) in [("KubeVirt", "kubevirt.io/v1"), ("CDI", "cdi.kubevirt.io/v1beta1")]
        {
            match self.client.list_api_group_resources(group).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {
                    return invalid(format!(
                        "the management cluster does not serve {group}: install {product}"
                    ));
                }
                served => served.map_err(classify)?,
            };
        }
        let used = overlap::infrastructure_ranges(&self.client).await.map_err(classify)?;
        let mut problems = overlap::check(network, &used).err().unwrap_or_default();

        let pool = sample.spec.template.platform.kubevirt.as_ref();
        if let Some(class) =
            pool.and_then(|pool| pool.root_volume.persistent.storage_class.as_ref())
        {
            let classes = Api::<StorageClass>::all(self.client.clone());
            let classes = classes.list_metadata(&ListParams::default()).await.map_err(classify)?;
            if !classes.iter().any(|known| known.name_any() == *class) {
                let path = "spec.platform.kubevirt.rootVolume.persistent.storageClass";
                problems.add(
                    path,
                    format!("there is no StorageClass {class}: create it, or name another"),
                );
            }
        }
        // KubeVirt's webhooks know which devices and features this installation permits.
        let (vms, dry_run) =
            (self.api(&resource(VM), sample), PostParams { dry_run: true, field_manager: None });
        match vms.create(&dry_run, &vm::virtual_machine(sample)).await.map_err(classify) {
            Err(refusal) if refusal.class == Class::Invalid => {
                problems.add("spec.platform.kubevirt", refusal.message)
            }
            answer => drop(answer?),
        }
        problems.or(()).or_else(|problems| invalid(problems.to_string()))
    }

    async fn create(&self, machine: &Machine, user_data: &str) -> Result<Option<String>, Error> {
        let secrets = ApiResource::erase::<Secret>(&());
        self.ensure(&secrets, &vm::user_data_secret(machine, user_data), machine).await?;
        self.ensure(&resource(VM), &vm::virtual_machine(machine), machine).await?;
        Ok(Some(format!("kubevirt://{}", machine.name_any())))
    }

    async fn observe(&self, cluster: &ClusterId, mark: &str) -> Result<Vec<Instance>, Error> {
        let (Watches { vms, running }, namespace) =
            (self.watches(), cluster.control_plane_namespace());
        futures::join!(vms.synced(), running.synced());
        let marked = vms.within(&namespace).into_iter().filter(|(_, vm)| vm.mark == mark);
        Ok(marked.map(|(name, vm)| vm.into_instance(running.get(&namespace, &name))).collect())
    }

    async fn exists(&self, machine: &Machine) -> Result<bool, Error> {
        Ok(self.find(&resource(VM), &machine.name_any(), machine).await?.is_some())
    }

    fn changes(&self) -> BoxStream<'static, Hint> {
        Box::pin(stream::unfold(self.hints.subscribe(), async |mut hints| {
            loop {
                match hints.recv().await {
                    Ok(hint) => return Some((hint, hints)),
                    Err(broadcast::error::RecvError::Lagged(_)) => {}
                    Err(broadcast::error::RecvError::Closed) => return None,
                }
            }
        }))
    }

    // There is no `joined`: KubeVirt needs the user data Secret each time that it starts the VM.

    async fn delete(&self, machine: &Machine) -> Result<Deletion, Error> {
        let name = machine.name_any();
        if let Some(vm) = self.find(&resource(VM), &name, machine).await? {
            self.watches();
            if vm.metadata.deletion_timestamp.is_none() {
                delete(&self.api(&resource(VM), machine), &name).await.map_err(classify)?;
            }
            return Ok(Deletion::WaitingFor(format!("the {VM} {name}")));
        }
        // The VM's DataVolume and its running instance follow it, and the Node must outlast them.
        if self.find(&resource(VMI), &name, machine).await?.is_some() {
            return Ok(Deletion::WaitingFor(format!("the {VMI} {name}")));
        }
        let (secrets, secret) = (ApiResource::erase::<Secret>(&()), vm::secret_name(machine));
        if self.find(&secrets, &secret, machine).await?.is_some() {
            delete(&self.api(&secrets, machine), &secret).await.map_err(classify)?;
        }
        Ok(Deletion::Finished)
    }
}

fn classify(error: kube::Error) -> Error {
    let class = match &error {
        kube::Error::Api(status) => match status.code {
            429 => Class::Throttled,
            403 if status.message.contains("exceeded quota") => Class::Capacity,
            401 | 403 => Class::Auth,
            400 | 422 => Class::Invalid,
            _ => Class::Transient,
        },
        _ => Class::Transient,
    };
    Error::new(class, explain(&error))
}
