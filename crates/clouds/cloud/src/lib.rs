//! The interface between nodepool-controller and the platforms that make machines.
//!
//! ```text
//! Provider ── opens an Account as a ──▶ Cloud ◀── InstanceCache ◀── nodepool-controller
//! ```
//!
//! A backend implements [`Provider`] once for its platform, and [`Cloud`] for one cluster's share
//! of an account there. The controller names no platform. It creates, lists and deletes instances
//! through an [`InstanceCache`], which allows for reads that trail writes.
//!
//! # Expected flow
//!
//! 1. For a cluster: [`Provider::open`], [`Cloud::identity`] and [`Cloud::establish`]. From then
//!    on [`Cloud::observe`] is polled.
//! 2. For a pool: [`Cloud::prepare`], until it is ready.
//! 3. For a new machine: [`Cloud::reserve`], then [`Cloud::create`] until it finishes, and
//!    [`Cloud::joined`] once its Node has registered.
//! 4. For a deleted machine: [`Cloud::delete`], until it finishes.
//! 5. For a deleted cluster: [`Cloud::release`], until it finishes.
//!
//! # Guarantees
//!
//! If the process is killed between any two calls, the next one carries on. Any duplicate or
//! orphaned instance that this leaves is deleted by [`InstanceCache::sweep`]. An instance is never
//! reported as gone merely because the cloud could not be read.
//!
//! # Assumptions
//!
//! The controller records each step in a `Machine` before it takes it, and the backend keeps the
//! guarantees of [`Cloud`]. Nobody else puts a cluster's mark on a resource, or takes it off.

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
    error::{Error, ErrorClass},
    http::{Http, HttpResponse, RateLimit, Tls},
    instance::{Addresses, FailureDomain, Instance, MachineCapacity, Shape, State, Topology},
    instance_cache::{InstanceCache, Presence},
    workloads::{Balancer, DriverConfig, DriverLogin, DriverSetup, Exposure, Ingress, Port},
};

/// A platform's backend. One value serves every cluster on that platform.
///
/// # Guarantees
///
/// - No method waits for the platform, so each is cheap and works while the platform is down.
/// - Two accounts share a client or a token only if their credentials are the same.
///
/// # Assumptions
///
/// - An account may be opened many times, and a [`Cloud`] may be dropped at any time.
/// - The caller also polls: [`Provider::changes`] gives hints, which may be lost or repeated.
pub trait Provider: Send + Sync {
    /// Returns the [`Cloud`] for one cluster's account, or says what is wrong with its settings or
    /// credentials. Accounts with the same endpoint and credentials share a client and a rate
    /// limit: see [`Sessions`].
    fn open(&self, account: &Account) -> Result<Arc<dyn Cloud>, Error>;

    /// Streams the marks of clusters whose instances have changed. It is empty where the platform
    /// cannot be watched.
    fn changes(&self) -> BoxStream<'static, String> {
        Box::pin(futures::stream::empty())
    }

    /// Returns the most load balancers that [`Cloud::expose`] makes for a cluster with these
    /// settings.
    fn load_balancer_limit(&self, _platform: &ClusterPlatform) -> usize {
        0
    }

    /// Renders the Secret and ConfigMap that the platform's own CSI driver reads in a cluster.
    fn storage_driver(
        &self,
        account: &Account,
        _login: &DriverLogin,
    ) -> Result<DriverSetup, Error> {
        Err(Error::invalid(format!("Hangar knows no storage driver for {}", account.platform.kind)))
    }
}

/// One cluster's share of a cloud account.
///
/// # Guarantees
///
/// An implementation must keep these. The contract tests in `tests/api/clouds` check them.
///
/// - Every call is safe to repeat, in this process or a later one, and may be cancelled at any
///   `await`. Slow work is done one step a call, and reported as `WaitingFor`.
/// - What it creates for the cluster carries the cluster's mark, and for a machine that machine's
///   key too, so that it can be found again without a provider ID.
/// - It changes and deletes nothing that lacks the mark.
/// - Something counts as absent only on the API's own word. Any other response is an error.
///
/// # Assumptions
///
/// - The Machine and its user data are stored before the first [`Cloud::create`], and each later
///   call gets the same user data.
/// - [`Cloud::create`] is never called for a machine once its provider ID is recorded.
/// - The last `provider_state` may not have been recorded, so a call can get an earlier one.
/// - Calls for different machines run concurrently.
/// - [`Cloud::release`] is called only when the cluster has no Machine and no listed instance.
///
/// # Caveats
///
/// A new instance may be missing from reads for [`Cloud::lag`], so [`Cloud::delete`] can finish
/// before it shows. [`InstanceCache`] waits that time out.
///
/// # Errors
///
/// The [`ErrorClass`] of an error decides the retry. A call whose outcome is unknown must fail as
/// [`ErrorClass::Transient`], because any other class from [`Cloud::create`] tells the caller that the
/// call made no instance. Messages are shown to the tenant, and must hold no secret.
#[async_trait]
pub trait Cloud: Send + Sync {
    /// Names the account that the credentials lead to, such as `AWS account 1234 in eu-west-1`. The
    /// name is stored and compared, because with another account's credentials every machine would
    /// seem gone.
    async fn identity(&self) -> Result<String, Error>;

    /// Creates what all of the cluster's machines share, such as a security group.
    /// [`Cloud::release`] removes it.
    async fn establish(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Checks that a machine like `sample` could be created, and reports its size and failure
    /// domains. Work that outlasts a call, such as an image import, goes on in the background.
    async fn prepare(&self, sample: &Machine, network: &Network) -> Result<Preparation, Error>;

    /// Reserves hardware for a machine before its user data is written. Returns the name that its
    /// Node must have, if the hardware dictates one.
    async fn reserve(&self, _machine: &Machine) -> Result<Option<String>, Error> {
        Ok(None)
    }

    /// Takes one step towards an instance that boots from `user_data`.
    async fn create(&self, machine: &Machine, user_data: &str) -> Result<Creation, Error>;

    /// Lists every instance that carries the cluster's mark. The list may trail by [`Cloud::lag`].
    async fn observe(&self) -> Result<Vec<Instance>, Error>;

    /// Returns a placeholder for a machine's instance, on a platform that has none to list.
    fn presumed(&self, _machine: &Machine) -> Option<Instance> {
        None
    }

    /// Reads the instance of a machine that has a provider ID but was not listed. Only the API's
    /// own "not found" gives `false`: a bare 404, which a proxy may send, is an error.
    async fn exists(&self, machine: &Machine) -> Result<bool, Error>;

    /// Says why a machine's instance is gone, if the platform remembers.
    async fn cause_of_loss(&self, _machine: &Machine) -> Result<Option<String>, Error> {
        Ok(None)
    }

    /// Lets an instance in [`State::Evicting`] stop and start again, now that it is drained.
    async fn restart(&self, _machine: &Machine) -> Result<(), Error> {
        Ok(())
    }

    /// Removes what the machine needed only to boot, once its Node has registered.
    async fn joined(&self, _machine: &Machine) -> Result<(), Error> {
        Ok(())
    }

    /// Takes one step in deleting everything with the machine's key: instances, ports, disks and
    /// user data.
    async fn delete(&self, instance_ref: InstanceRef<'_>) -> Result<Deletion, Error>;

    /// Deletes a machine's duplicate instance, and nothing that its recorded instance uses.
    async fn discard(&self, duplicate: &Instance) -> Result<(), Error>;

    /// Takes one step in deleting everything else that carries the cluster's mark.
    async fn release(&self) -> Result<Deletion, Error>;

    /// Takes one step towards having exactly the `wanted` load balancers and ingress. Returns, by
    /// key, where each load balancer can be reached so far, or why it could not be made.
    async fn expose(
        &self,
        _wanted: &Exposure,
    ) -> Result<BTreeMap<String, Result<Vec<Ingress>, Error>>, Error> {
        Ok(BTreeMap::new())
    }

    /// Returns the annotations that the platform's own programs, such as its CSI driver, need on a
    /// Node.
    fn node_annotations(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Returns the longest time that a new instance may be missing from reads.
    fn lag(&self) -> Duration;

    /// Returns the shortest time between two lists. It is zero where they come from a watch.
    fn poll_interval(&self) -> Duration {
        Duration::from_secs(2)
    }
}

/// The result of [`Cloud::prepare`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preparation {
    /// Names what is under way, such as `the import of the image x`.
    WaitingFor(String),
    /// Machines can be created, and will have this size and placement.
    Ready(MachineCapacity),
}

/// The result of one step of [`Cloud::create`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Creation {
    /// The instance is not complete, so the call must be repeated.
    WaitingFor {
        /// Names what is under way, for the Machine's status.
        what: String,
        /// Recorded as the Machine's `provider_state` before the next call, unless Hangar is killed
        /// first.
        provider_state: Option<String>,
    },
    /// The instance exists, though it may not be running yet.
    Finished {
        /// The ID to record in the Machine, after which `create` is not called again.
        provider_id: String,
    },
}

/// How to find what is left of a machine. Only the key is always known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstanceRef<'a> {
    /// The machine's key, which each of its cloud resources carries.
    pub key: &'a str,
    /// None if the creation never finished, or Hangar was killed before recording it.
    pub provider_id: Option<&'a str>,
    /// What the last recorded [`Creation::WaitingFor`] held.
    pub provider_state: Option<&'a str>,
    /// The format of the machine's user data. None for an instance that has no Machine.
    pub user_data: Option<UserDataFormat>,
}

/// The result of one step of [`Cloud::delete`] or [`Cloud::release`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// Names what is still there.
    WaitingFor(String),
    /// The cloud shows nothing left.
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
