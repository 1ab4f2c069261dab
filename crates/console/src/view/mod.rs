//! Clusters, pools and machines as people want to see them. hcp and its console both show these.

mod cluster;
mod detail;
mod pool;
#[cfg(test)]
mod tests;

use hangar_crds::{
    HostedCluster, NodePool,
    conditions::{Condition, ConditionStatus},
};
use serde::Serialize;

pub use self::{
    cluster::Summary,
    detail::{ComponentView, Detail},
    pool::{MachineView, PoolView},
};

/// One word for the conditions of a cluster or a pool, ordered from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    /// It matches its spec, and works.
    Ready,
    /// Its reconciliation is paused.
    Paused,
    /// The cluster is hibernated.
    Hibernating,
    /// Hangar is working towards its spec.
    Progressing,
    /// It is invalid or degraded.
    Failing,
    /// It has a deletion timestamp.
    Deleting,
}

/// Why something is not Ready.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cause {
    /// The state that this puts its subject in.
    pub state: State,
    /// The object's kind and name, such as `NodePool workers`.
    pub subject: String,
    /// The message of the condition behind it.
    pub message: String,
}

/// An object's conditions, without those that describe an earlier spec.
pub struct Conditions<'a> {
    all: &'a [Condition],
    generation: Option<i64>,
}

impl<'a> Conditions<'a> {
    /// Those in a HostedCluster's status.
    pub fn of_cluster(cluster: &'a HostedCluster) -> Self {
        let all = cluster.status.as_ref().map_or(&[][..], |status| &status.conditions);
        Self { all, generation: cluster.metadata.generation }
    }

    /// Those in a NodePool's status.
    pub fn of_pool(pool: &'a NodePool) -> Self {
        let all = pool.status.as_ref().map_or(&[][..], |status| &status.conditions);
        Self { all, generation: pool.metadata.generation }
    }

    fn current(&self) -> impl Iterator<Item = &'a Condition> {
        self.all
            .iter()
            .filter(|c| c.observed_generation.is_none_or(|seen| Some(seen) == self.generation))
    }

    /// The message of the condition, if it has this status.
    pub fn message_if(&self, kind: &str, status: bool) -> Option<&'a str> {
        let found =
            self.current().find(|c| c.kind == kind && c.status == ConditionStatus::from(status));
        found.map(|condition| condition.message.as_str())
    }

    /// The message of the first validation condition that is False, which waiting will not fix.
    pub fn validation_error(&self) -> Option<&'a str> {
        let is_validation = |kind: &str| {
            kind.starts_with("Valid")
                || kind == hangar_crds::conditions::pool::SUPPORTED_VERSION_SKEW
        };
        let found =
            self.current().find(|c| is_validation(&c.kind) && c.status == ConditionStatus::False);
        found.map(|condition| condition.message.as_str())
    }
}

/// The first of `candidates` that has a message.
fn first_cause<const N: usize>(
    subject: String,
    candidates: [(State, Option<&str>); N],
) -> Option<Cause> {
    let (state, message) =
        candidates.into_iter().find_map(|(state, message)| Some((state, message?)))?;
    Some(Cause { state, subject, message: message.into() })
}

const NOT_OBSERVED: &str = "waiting for Hangar to see the latest spec";
