//! Machines as Nutanix virtual machines, through Prism Central's v4 API.
//!
//! Every change there is a task, asked for under a request id that makes asking again harmless.
//! A cluster's VMs are listed by the mark in their names, and are its own if they have its category.

mod category;
mod create;
mod credentials;
mod delete;
mod image;
mod lookup;
mod plan;
mod prism;
mod project;
mod storage;
mod survey;
mod task;
mod vm;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use hangar_cloud::{
    Account, Cloud, Creation, Deletion, DriverLogin, DriverSetup, Egress, Error, Instance,
    InstanceRef, Preparation, Provider, Sessions,
};
use hangar_crds::{
    Machine,
    names::ClusterId,
    platform::nutanix::{self, FailureDomain},
};
use hangar_validation::Network;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    credentials::Credentials,
    prism::{Login, Prism},
    task::AttemptLog,
};
pub use crate::{
    survey::{Choice, PrismInventory},
    vm::is_uuid,
};

/// How long Prism Central's reads may take to show what a task has done.
const LAG: Duration = Duration::from_secs(30);

/// The [`Provider`] for the Nutanix platform.
pub struct Nutanix {
    egress: Egress,
    sessions: Sessions<Login, Prism>,
}

impl Nutanix {
    /// Makes the provider. It reaches Prism Central through the proxies and guard of `egress`.
    pub fn new(egress: &Egress) -> Self {
        Self { egress: egress.clone(), sessions: Sessions::default() }
    }
}

impl Provider for Nutanix {
    fn open(&self, account: &Account) -> Result<Arc<dyn Cloud>, Error> {
        let nutanix::Cluster { prism_central, failure_domains, .. } = settings(account)?;
        let secret = &prism_central.credentials_secret.name;
        let login = Login {
            origin: prism::origin(&prism_central.address, prism_central.port)?,
            credentials: Credentials::parse(account.require("credentials")?, secret)?,
            trust_bundle: account.trust_bundle.clone(),
        };
        let connect = |login: &Login| Prism::connect(login, &self.egress);
        Ok(Arc::new(Cluster {
            prism: self.sessions.share(login, connect)?,
            id: account.cluster.clone(),
            mark: account.mark.clone(),
            domains: failure_domains.clone(),
            category: Mutex::default(),
            region: Mutex::default(),
            attempts: AttemptLog::default(),
        }))
    }

    fn storage_driver(&self, account: &Account, login: &DriverLogin) -> Result<DriverSetup, Error> {
        storage::setup(&settings(account)?.prism_central, login)
    }
}

fn settings(account: &Account) -> Result<&nutanix::Cluster, Error> {
    let missing = || Error::invalid("the cluster has no spec.platform.nutanix: add it");
    account.platform.nutanix.as_deref().ok_or_else(missing)
}

/// One hosted cluster's share of a Prism Central.
struct Cluster {
    prism: Arc<Prism>,
    id: ClusterId,
    mark: String,
    domains: Vec<FailureDomain>,
    /// Its category's UUID, as last read.
    category: Mutex<Option<String>>,
    region: Mutex<Option<String>>,
    attempts: AttemptLog,
}

impl Cluster {
    /// Prism Central's name, as Nutanix's own cloud controller manager has it.
    async fn region(&self) -> Result<String, Error> {
        if let Some(known) = self.region.lock().clone() {
            return Ok(known);
        }
        let name = self.prism.prism_central().await?.name;
        Ok(self.region.lock().insert(name).clone())
    }
}

#[async_trait]
impl Cloud for Cluster {
    async fn identity(&self) -> Result<String, Error> {
        Ok(format!("the Prism Central {}", self.prism.prism_central().await?.ext_id))
    }

    async fn establish(&self) -> Result<(), Error> {
        self.ensure_category().await.map(drop)
    }

    async fn prepare(&self, sample: &Machine, _: &Network) -> Result<Preparation, Error> {
        self.capacity(&sample.spec.template).await
    }

    async fn create(&self, machine: &Machine, user_data: &str) -> Result<Creation, Error> {
        self.launch(machine, user_data).await
    }

    async fn observe(&self) -> Result<Vec<Instance>, Error> {
        let vms = self.vms(None).await?;
        let region = self.region().await?;
        let now = Timestamp::now();
        Ok(vms.iter().filter_map(|vm| vm.instance(&self.mark, &region, now)).collect())
    }

    async fn exists(&self, machine: &Machine) -> Result<bool, Error> {
        let id = vm::id_in(machine.spec.provider_id.as_deref().unwrap_or_default())?;
        Ok(self.vm(id).await?.is_some())
    }

    async fn delete(&self, instance_ref: InstanceRef<'_>) -> Result<Deletion, Error> {
        self.remove(instance_ref).await
    }

    async fn discard(&self, duplicate: &Instance) -> Result<(), Error> {
        self.remove_vm(&duplicate.key, vm::id_in(&duplicate.provider_id)?).await.map(drop)
    }

    async fn release(&self) -> Result<Deletion, Error> {
        self.remove_category().await
    }

    fn lag(&self) -> Duration {
        LAG
    }
}
