//! What Hangar needs from a platform that makes machines.
//!
//! The node pool controller names no platform: it records each step in a `Machine` before taking
//! it, and may be killed between any two calls. So every call takes one step, and is safe to repeat.

use std::{collections::BTreeMap, net::IpAddr};

use async_trait::async_trait;
use futures::stream::BoxStream;
use hangar_crds::{
    Machine,
    names::{ClusterId, label},
};
use hangar_platforms::Network;

#[async_trait]
pub trait Cloud: Send + Sync {
    /// Checks that a machine like `sample` could be made, before the first is.
    async fn prepare(&self, sample: &Machine, network: &Network) -> Result<(), Error>;

    /// Takes a step towards an instance that boots from `user_data`, and gives its provider ID once
    /// it has one. After that ID is recorded, this is never called for the machine again.
    async fn create(&self, machine: &Machine, user_data: &str) -> Result<Option<String>, Error>;

    /// Every instance that carries the cluster's mark. The list may lag: see [`Cloud::exists`].
    async fn observe(&self, cluster: &ClusterId, mark: &str) -> Result<Vec<Instance>, Error>;

    /// Asks the platform itself, for an instance that [`Cloud::observe`] did not list.
    async fn exists(&self, machine: &Machine) -> Result<bool, Error>;

    /// Hints that an instance has changed, where the platform can be watched.
    fn changes(&self) -> BoxStream<'static, Hint> {
        Box::pin(futures::stream::empty())
    }

    /// Drops what the machine needed only to boot.
    async fn joined(&self, _machine: &Machine) -> Result<(), Error> {
        Ok(())
    }

    /// Takes a step towards nothing left. It finds things by the machine's key, so it works with
    /// or without a provider ID.
    async fn delete(&self, machine: &Machine) -> Result<Deletion, Error>;
}

/// A machine as its platform sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The key of its `Machine`.
    pub key: String,
    pub state: State,
    /// The only addresses that its kubelet gets a certificate for.
    pub addresses: Vec<IpAddr>,
    /// Topology labels for its Node.
    pub node_labels: BTreeMap<String, String>,
}

/// Each text is the platform's own word for what is happening.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Starting(String),
    Running,
    /// It will not run until someone acts.
    Stuck(String),
}

/// The `Machine` whose instance has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hint {
    pub namespace: String,
    pub machine: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// Names what is still there.
    WaitingFor(String),
    Finished,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub class: Class,
    /// The cause and the remedy. It is shown to the tenant, so it holds no secret.
    pub message: String,
}

/// Decides whether and how soon a call is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Throttled,
    Transient,
    Auth,
    Capacity,
    Invalid,
}

impl Error {
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self { class, message: message.into() }
    }
}

/// The labels or tags that tie a cloud resource to its cluster and machine.
pub fn marks(machine: &Machine) -> BTreeMap<String, String> {
    BTreeMap::from([
        (label::MARK.into(), machine.spec.mark.clone()),
        (label::MACHINE_KEY.into(), machine.spec.key.clone()),
    ])
}
