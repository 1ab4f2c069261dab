//! The platform `None`, where a machine is only user data until its user boots a server from it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use hangar_cloud::{
    Account, Addresses, Cloud, Creation, Deletion, Error, Instance, InstanceRef, MachineCapacity,
    Preparation, Provider, State, Topology,
};
use hangar_crds::Machine;
use hangar_validation::Network;
use kube::ResourceExt;

/// The provider of the platform `None`. It creates and deletes nothing.
pub struct OwnServers;

impl Provider for OwnServers {
    fn open(&self, _: &Account) -> Result<Arc<dyn Cloud>, Error> {
        Ok(Arc::new(Self))
    }
}

fn provider_id(machine: &Machine) -> String {
    format!("none://{}", machine.name_any())
}

#[async_trait]
impl Cloud for OwnServers {
    async fn identity(&self) -> Result<String, Error> {
        Ok("the user's own servers".into())
    }

    async fn prepare(&self, _: &Machine, _: &Network) -> Result<Preparation, Error> {
        Ok(Preparation::Ready(MachineCapacity::default()))
    }

    async fn create(&self, machine: &Machine, _: &str) -> Result<Creation, Error> {
        Ok(Creation::Finished { provider_id: provider_id(machine) })
    }

    async fn observe(&self) -> Result<Vec<Instance>, Error> {
        Ok(Vec::new())
    }

    fn presumed(&self, machine: &Machine) -> Option<Instance> {
        let awaited = || {
            let namespace = machine.namespace().unwrap_or_default();
            let secret = machine.user_data_secret();
            State::Changing(format!(
                "yours to start: boot a server from the key userdata of the Secret {namespace}/{secret}"
            ))
        };
        Some(Instance {
            key: machine.spec.key.clone(),
            machine_name: Some(machine.name_any()),
            provider_id: provider_id(machine),
            state: if machine.spec.registered { State::Running } else { awaited() },
            addresses: Addresses::Unknown,
            topology: Topology::default(),
        })
    }

    async fn exists(&self, _: &Machine) -> Result<bool, Error> {
        Ok(true)
    }

    async fn delete(&self, _: InstanceRef<'_>) -> Result<Deletion, Error> {
        Ok(Deletion::Finished)
    }

    async fn discard(&self, _: &Instance) -> Result<(), Error> {
        Ok(())
    }

    async fn release(&self) -> Result<Deletion, Error> {
        Ok(Deletion::Finished)
    }

    fn lag(&self) -> Duration {
        Duration::ZERO
    }

    fn poll_interval(&self) -> Duration {
        Duration::ZERO
    }
}
