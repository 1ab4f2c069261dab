//! What Hangar needs from a platform that makes machines.
//!
//! ```text
//! Provider ── opens an Account as ──▶ Cloud ◀── is called through ── Fleet ◀── the controller
//! ```
//!
//! The controller names no platform. It records each step in a `Machine` before taking it, and may
//! be killed between any two calls, so every call takes one step and is safe to repeat.

mod account;
mod error;
mod http;
mod instance;
mod instance_cache;
mod sweep;
mod workloads;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::stream::BoxStream;
use hangar_crds::{Machine, names::label, platform::ClusterPlatform, release::UserDataFormat};
pub use hangar_egress::Egress;
use hangar_validation::Network;

pub use crate::{
    account::{Account, Sessions},
    error::{Class, Error},
    http::{Answer, Http, RateLimit, Tls},
    instance::{Addresses, FailureDomain, Instance, MachineCapacity, Shape, State, Topology},
    instance_cache::{InstanceCache, Presence},
    workloads::{Balancer, DriverConfig, DriverLogin, DriverSetup, Exposure, Ingress, Port},
};

/// A platform's backend.
pub trait Provider: Send + Sync {
    /// Reads the account's settings and credentials, and calls nothing. Accounts with the same
    /// endpoint and credentials share a client and a rate limit: see [`Sessions`].
    fn open(&self, account: &Account) -> Result<Arc<dyn Cloud>, Error>;

    /// The marks of clusters whose instances have changed, where the platform can be watched.
    fn changes(&self) -> BoxStream<'static, String> {
        Box::pin(futures::stream::empty())
    }

    /// How many load balancers [`Cloud::expose`] makes for a cluster with these settings.
    fn load_balancer_limit(&self, _platform: &ClusterPlatform) -> usize {
        0
    }

    /// What the platform's own CSI driver reads in a cluster. This calls nothing.
    fn storage_driver(
        &self,
        account: &Account,
        _login: &DriverLogin,
    ) -> Result<DriverSetup, Error> {
        Err(Error::invalid(format!("Hangar knows no storage driver for {}", account.platform.kind)))
    }
}

/// One cluster's share of a cloud account. It touches nothing that lacks the cluster's mark.
#[async_trait]
pub trait Cloud: Send + Sync {
    /// Where the credentials lead, in words such as `AWS account 1234 in eu-west-1`. It is stored
    /// and compared, since through another account's credentials every machine would seem gone.
    async fn identity(&self) -> Result<String, Error>;

    /// Makes what the whole cluster shares. [`Cloud::release`] removes it.
    async fn establish(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Checks that a machine like `sample` could be made, before the first is. Work that outlasts
    /// a call, such as an import, goes on in the background.
    async fn prepare(&self, sample: &Machine, network: &Network) -> Result<Preparation, Error>;

    /// Sets hardware aside for a machine before its user data is written, and gives the name that
    /// its Node must have, if the hardware has one.
    async fn reserve(&self, _machine: &Machine) -> Result<Option<String>, Error> {
        Ok(None)
    }

    /// Takes a step towards an instance that boots from `user_data`, which is the same each time.
    /// Once a provider ID is recorded, this is never called for the machine again.
    async fn create(&self, machine: &Machine, user_data: &str) -> Result<Creation, Error>;

    /// Every instance that carries the mark, from one list. It may trail by [`Cloud::lag`].
    async fn observe(&self) -> Result<Vec<Instance>, Error>;

    /// What stands for a machine's instance, on a platform that has none to list.
    fn presumed(&self, _machine: &Machine) -> Option<Instance> {
        None
    }

    /// Asks about a machine that has a provider ID and was not listed. Only the API's own "not
    /// found" means no: a bare 404 is an error.
    async fn exists(&self, machine: &Machine) -> Result<bool, Error>;

    /// Why the instance of a machine is gone, where the platform remembers.
    async fn cause_of_loss(&self, _machine: &Machine) -> Result<Option<String>, Error> {
        Ok(None)
    }

    /// Lets an instance in [`State::Evicting`] stop and start again, now that it is drained.
    async fn restart(&self, _machine: &Machine) -> Result<(), Error> {
        Ok(())
    }

    /// Drops what the machine needed only to boot.
    async fn joined(&self, _machine: &Machine) -> Result<(), Error> {
        Ok(())
    }

    /// Takes a step towards nothing left with this key: no instance, port, disk or user data.
    async fn delete(&self, instance_ref: InstanceRef<'_>) -> Result<Deletion, Error>;

    /// Deletes a machine's second instance, and nothing that its first one uses.
    async fn discard(&self, duplicate: &Instance) -> Result<(), Error>;

    /// Takes a step towards nothing left with the mark, once no instance is listed.
    async fn release(&self) -> Result<Deletion, Error>;

    /// Takes a step towards exactly these ways in to the cluster's machines. Says, by key, where
    /// each load balancer can be reached so far, or why it could not be made.
    async fn expose(
        &self,
        _wanted: &Exposure,
    ) -> Result<BTreeMap<String, Result<Vec<Ingress>, Error>>, Error> {
        Ok(BTreeMap::new())
    }

    /// What the platform's own programs look for on a Node.
    fn node_annotations(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// The longest that a new instance may be missing from reads.
    fn lag(&self) -> Duration;

    /// The least time between two lists. It is zero where they come from a watch.
    fn poll_interval(&self) -> Duration {
        Duration::from_secs(2)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preparation {
    /// Names what is under way, such as `the import of the image x`.
    WaitingFor(String),
    Ready(MachineCapacity),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Creation {
    WaitingFor {
        what: String,
        /// Recorded as the Machine's `provider_state` before the next call, unless Hangar is killed first.
        provider_state: Option<String>,
    },
    Finished {
        provider_id: String,
    },
}

/// How to find what is left of a machine. Only the key is always known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstanceRef<'a> {
    pub key: &'a str,
    pub provider_id: Option<&'a str>,
    pub provider_state: Option<&'a str>,
    pub user_data: Option<UserDataFormat>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// Names what is still there.
    WaitingFor(String),
    Finished,
}

impl<'a> From<&'a Machine> for InstanceRef<'a> {
    fn from(Machine { spec, .. }: &'a Machine) -> Self {
        Self {
            key: &spec.key,
            provider_id: spec.provider_id.as_deref(),
            provider_state: spec.provider_state.as_deref(),
            user_data: Some(spec.template.user_data),
        }
    }
}

impl<'a> From<&'a Instance> for InstanceRef<'a> {
    fn from(instance: &'a Instance) -> Self {
        Self {
            key: &instance.key,
            provider_id: Some(&instance.provider_id),
            provider_state: None,
            user_data: None,
        }
    }
}

/// The labels or tags that tie a cloud resource to its cluster and machine, where `/` is legal.
pub fn marks(machine: &Machine) -> BTreeMap<String, String> {
    BTreeMap::from([
        (label::MARK.into(), machine.spec.mark.clone()),
        (label::MACHINE_KEY.into(), machine.spec.key.clone()),
    ])
}

/// The label selector for a cluster's objects, or for one machine's.
pub fn mark_selector(mark: &str, key: Option<&str>) -> String {
    let of_machine = key.map(|key| format!(",{}={key}", label::MACHINE_KEY));
    format!("{}={mark}{}", label::MARK, of_machine.unwrap_or_default())
}

/// Refuses user data of `size` bytes, in the form that `cloud` measures, if that is over `limit`.
pub fn check_user_data_size(size: usize, limit: usize, cloud: &str) -> Result<(), Error> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "its user data is {size} bytes, and {cloud} takes at most {limit}: shorten the cluster's \
         pull secret, trust bundle or SSH keys, or the pool's configuration"
    )))
}
