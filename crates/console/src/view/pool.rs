//! The state of a pool and of its machines.

use hangar_crds::{
    HostedCluster, Machine, NodePool,
    conditions::{
        RECONCILIATION_ACTIVE, UPDATE_PENDING,
        cluster::HIBERNATING,
        pool::{READY, UPDATING_CONFIG, UPDATING_VERSION},
    },
    machine::MachinePhase,
    node_pool::AutoScaling,
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::view::{Cause, Conditions, NOT_OBSERVED, State, first_cause};

/// The state of a NodePool.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolView {
    /// The NodePool's name.
    pub name: String,
    /// The state of `cause`, or Ready if there is none.
    pub state: State,
    /// Why it is not Ready.
    pub cause: Option<Cause>,
    /// Which changes wait for its next rollout. They do not keep it from being Ready.
    pub update_pending: Option<String>,
    /// The release that its spec asks for.
    pub release: String,
    /// The version of its oldest kubelet.
    pub version: Option<String>,
    /// Machines whose Nodes are Ready.
    pub ready: i32,
    /// The spec's replicas, or else the autoscaler's target.
    pub desired: i32,
    /// Machines that are made from its current settings.
    pub updated: i32,
    /// Machines that a rollout has yet to reach.
    pub outdated: i32,
    /// The autoscaler's bounds. None for a pool of fixed size.
    pub auto_scaling: Option<AutoScaling>,
    /// Its Machines. None if they were not read.
    pub machines: Option<Vec<MachineView>>,
}

/// The state of one Machine.
#[derive(Serialize)]
pub struct MachineView {
    /// The Machine's name.
    pub name: String,
    /// The phase in its status.
    pub phase: MachinePhase,
    /// The Kubernetes version in its template.
    pub version: String,
    /// The first address in its status.
    pub address: Option<String>,
    /// The message in its status, which explains the phase.
    pub message: Option<String>,
    /// The Machine's creation timestamp.
    pub created: Option<Timestamp>,
}

impl PoolView {
    /// `machines` are those of the whole cluster.
    pub fn of(pool: &NodePool, machines: Option<&[Machine]>) -> Self {
        let name = pool.name_any();
        let cause = cause(pool);
        let spec = &pool.spec;
        let status = pool.status.clone().unwrap_or_default();
        let own = |all: &[Machine]| {
            all.iter().filter(|m| m.spec.pool == name).map(MachineView::of).collect()
        };
        let autoscaled =
            spec.auto_scaling.map(|bounds| status.target_replicas.unwrap_or(bounds.min));
        Self {
            machines: machines.map(own),
            state: cause.as_ref().map_or(State::Ready, |cause| cause.state),
            release: spec.release.image.clone(),
            version: status.version,
            ready: status.replicas,
            desired: spec.replicas.or(autoscaled).unwrap_or(0),
            updated: status.updated_replicas,
            outdated: status.old_replicas,
            auto_scaling: spec.auto_scaling,
            update_pending: Conditions::of_pool(pool)
                .message_if(UPDATE_PENDING, true)
                .map(String::from),
            name,
            cause,
        }
    }

    /// Shows the pool as Hibernating while its cluster is, since waiting for the control plane is
    /// then no progress.
    pub(super) fn in_cluster(self, cluster: &HostedCluster) -> Self {
        let is_hibernating =
            Conditions::of_cluster(cluster).message_if(HIBERNATING, true).is_some();
        match self.state {
            State::Ready | State::Progressing if is_hibernating => {
                Self { state: State::Hibernating, cause: None, ..self }
            }
            _ => self,
        }
    }
}

impl MachineView {
    fn of(machine: &Machine) -> Self {
        let status = machine.status.clone().unwrap_or_default();
        Self {
            name: machine.name_any(),
            phase: status.phase,
            version: machine.spec.template.version.to_string(),
            address: status.addresses.into_iter().next(),
            message: status.message,
            created: machine.creation_timestamp().map(|time| time.0),
        }
    }
}

fn cause(pool: &NodePool) -> Option<Cause> {
    let conditions = Conditions::of_pool(pool);
    let unready = conditions.message_if(READY, false);
    let is_deleted = pool.metadata.deletion_timestamp.is_some();
    first_cause(
        format!("NodePool {}", pool.name_any()),
        [
            (State::Deleting, is_deleted.then(|| unready.unwrap_or("deleting"))),
            (State::Paused, conditions.message_if(RECONCILIATION_ACTIVE, false)),
            (State::Failing, conditions.validation_error()),
            (State::Progressing, conditions.message_if(UPDATING_VERSION, true)),
            (State::Progressing, conditions.message_if(UPDATING_CONFIG, true)),
            (State::Progressing, unready),
            (
                State::Progressing,
                conditions.message_if(READY, true).is_none().then_some(NOT_OBSERVED),
            ),
        ],
    )
}
