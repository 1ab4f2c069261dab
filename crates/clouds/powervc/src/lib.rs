//! Machines as PowerVC virtual machines.
//!
//! `openstack` is a plain OpenStack client, and `dialect` holds what PowerVC does differently.

mod dialect;
mod ignition;
mod image;
mod launch;
mod marks;
mod openstack;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use hangar_cloud::{
    Account, Cloud, Creation, Deletion, Egress, Error, FailureDomain, Instance, InstanceRef,
    MachineCapacity, Preparation, Provider, Sessions, Shape, Topology,
};
use hangar_crds::{Machine, platform::powervc, release::UserDataFormat};
use hangar_validation::Network;
use ipnet::IpNet;
use tokio::sync::Mutex;

pub use crate::openstack::{Config, extract_cloud};
use crate::{
    image::{Images, Readiness},
    marks::{Marks, server_id},
    openstack::{Client, neutron::Subnet, nova::Server},
};

const DEFAULT_CLOUD: &str = "powervc";

/// The [`Provider`] for the PowerVC platform.
pub struct PowerVc {
    egress: Egress,
    sessions: Sessions<Config, Session>,
}

/// What the clusters with one login share.
struct Session {
    client: Client,
    /// Held while deciding who imports an image.
    importing: Mutex<()>,
}

/// One cluster's share of a PowerVC project.
struct Project {
    session: Arc<Session>,
    marks: Marks,
    subnet: String,
    images: Images,
}

impl PowerVc {
    /// Makes the provider. It reaches PowerVC through the proxies and guard of `egress`.
    pub fn new(egress: &Egress) -> Self {
        Self { egress: egress.clone(), sessions: Sessions::default() }
    }
}

impl Provider for PowerVc {
    fn open(&self, account: &Account) -> Result<Arc<dyn Cloud>, Error> {
        let cluster = account.platform.powervc.as_deref().ok_or_else(no_settings)?;
        account.require("clouds.yaml")?;
        let cloud = cluster.cloud.as_deref().unwrap_or(DEFAULT_CLOUD);
        let config = Config::read(&account.secret, cloud).map_err(|problem| {
            Error::invalid(format!("in the Secret {}, {problem}", cluster.credentials_secret.name))
        })?;
        let session = self.sessions.share(config, |config| {
            tracing::info!("connecting to PowerVC as {config}");
            let client = Client::new(config.clone(), &self.egress)?;
            Ok(Session { client, importing: Mutex::default() })
        })?;
        Ok(Arc::new(Project {
            images: Images::new(Arc::clone(&session), &account.mark, &self.egress),
            marks: Marks { cluster_mark: account.mark.clone() },
            subnet: cluster.machines_subnet.clone(),
            session,
        }))
    }
}

#[async_trait]
impl Cloud for Project {
    async fn identity(&self) -> Result<String, Error> {
        let project = self.client().project().await?;
        let region = self.client().region().await?;
        let region = region.map(|region| format!(" in {region}")).unwrap_or_default();
        Ok(format!("PowerVC project {project}{region}"))
    }

    async fn prepare(&self, sample: &Machine, network: &Network) -> Result<Preparation, Error> {
        let client = self.client();
        let pool = settings(sample)?;
        let template = &sample.spec.template;
        check_overlap(self.subnet().await?.cidr, &network.machines)?;
        let flavor = dialect::compute_template(client, &pool.compute_template).await?;
        dialect::check_host_groups(client, &pool.zones).await?;
        if template.user_data == UserDataFormat::Ignition {
            ignition::check_storage(client, &self.marks.prefix()).await?;
        }
        if let Readiness::WaitingFor(what) = self.images.find(template).await? {
            return Ok(Preparation::WaitingFor(what));
        }
        let domain = |group: &String| FailureDomain { name: group.clone(), zone: group.clone() };
        Ok(Preparation::Ready(MachineCapacity {
            shape: Shape { cores: flavor.vcpus, memory_mib: flavor.ram, ..Shape::default() },
            failure_domains: pool.zones.iter().map(domain).collect(),
            topology: Topology {
                region: client.region().await?,
                zone: None,
                instance_type: Some(flavor.name),
            },
        }))
    }

    async fn create(&self, machine: &Machine, user_data: &str) -> Result<Creation, Error> {
        self.launch(machine, user_data).await
    }

    async fn observe(&self) -> Result<Vec<Instance>, Error> {
        let servers = self.client().servers(&self.marks.prefix()).await?;
        let region = self.client().region().await?;
        let own = |server| self.marks.instance(server, region.as_deref());
        Ok(servers.iter().filter_map(own).collect())
    }

    async fn exists(&self, machine: &Machine) -> Result<bool, Error> {
        Ok(self.recorded(machine.spec.provider_id.as_deref()).await?.is_some())
    }

    async fn joined(&self, machine: &Machine) -> Result<(), Error> {
        match machine.spec.template.user_data {
            UserDataFormat::CloudInit => Ok(()),
            UserDataFormat::Ignition => {
                ignition::remove(self.client(), &self.marks.name(&machine.spec.key)).await
            }
        }
    }

    async fn delete(&self, instance_ref: InstanceRef<'_>) -> Result<Deletion, Error> {
        let mut servers = self.servers_of(instance_ref.key).await?;
        if servers.is_empty() {
            servers.extend(self.recorded(instance_ref.provider_id).await?);
        }
        for server in &servers {
            self.delete_server(server).await?;
        }
        if let Some(Server { id, .. }) = servers.first() {
            return Ok(Deletion::WaitingFor(format!("the virtual machine {id}")));
        }
        let name = self.marks.name(instance_ref.key);
        for port in self.client().ports(Some(&name)).await? {
            self.client().delete_port(&port.id).await?;
        }
        if instance_ref.user_data != Some(UserDataFormat::CloudInit) {
            ignition::remove(self.client(), &name).await?;
        }
        Ok(Deletion::Finished)
    }

    async fn discard(&self, duplicate: &Instance) -> Result<(), Error> {
        match self.recorded(Some(&duplicate.provider_id)).await? {
            Some(server) => self.delete_server(&server).await,
            None => Ok(()),
        }
    }

    async fn release(&self) -> Result<Deletion, Error> {
        let client = self.client();
        let prefix = self.marks.prefix();
        for port in client.ports(None).await?.iter().filter(|port| port.name.starts_with(&prefix)) {
            client.delete_port(&port.id).await?;
        }
        ignition::remove_all(client, &prefix).await?;
        self.images.abandon_imports().await?;
        Ok(Deletion::Finished)
    }

    fn lag(&self) -> Duration {
        launch::CREATE_LAG
    }
}

impl Project {
    fn client(&self) -> &Client {
        &self.session.client
    }

    async fn subnet(&self) -> Result<Subnet, Error> {
        self.client().subnet(&self.subnet).await?.ok_or_else(|| {
            Error::invalid(format!(
                "spec.platform.powervc.machinesSubnet: the project has no subnet {}: give the id \
                 of a subnet, not its name or its network's id",
                self.subnet
            ))
        })
    }

    async fn servers_of(&self, key: &str) -> Result<Vec<Server>, Error> {
        let mut servers = self.client().servers(&self.marks.name(key)).await?;
        servers.retain(|server| self.marks.key_of(server) == Some(key) && !server.is_deleted());
        Ok(servers)
    }

    async fn recorded(&self, provider_id: Option<&str>) -> Result<Option<Server>, Error> {
        let Some(id) = provider_id.and_then(server_id) else { return Ok(None) };
        Ok(self.client().server(id).await?.filter(|server| !server.is_deleted()))
    }

    async fn delete_server(&self, server: &Server) -> Result<(), Error> {
        if self.marks.key_of(server).is_none() {
            return Err(Error::invalid(format!(
                "the virtual machine {} has lost Hangar's metadata: delete it in PowerVC",
                server.id
            )));
        }
        if !server.is_being_deleted() {
            self.client().delete_server(&server.id).await?;
        }
        Ok(())
    }
}

fn settings(machine: &Machine) -> Result<&powervc::Pool, Error> {
    machine.spec.template.platform.powervc.as_deref().ok_or_else(no_settings)
}

fn no_settings() -> Error {
    Error::invalid("spec.platform.powervc is missing: add it")
}

/// A machine whose address is outside `machines` would never get a serving certificate.
fn check_overlap(subnet: IpNet, machines: &[IpNet]) -> Result<(), Error> {
    let overlaps = |range: &IpNet| range.contains(&subnet) || subnet.contains(range);
    if machines.is_empty() || machines.iter().any(overlaps) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "spec.platform.powervc.machinesSubnet is {subnet}, which is outside \
         spec.networking.machineNetwork: correct either"
    )))
}
