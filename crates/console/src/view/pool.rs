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

use crate::view::{Cause, Conditions, State, UNSEEN, first_cause};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolView {
    pub name: String,
    pub state: State,
    pub cause: Option<Cause>,
    /// What waits for its next rollout. It is Ready all the same.
    pub update_pending: Option<String>,
    pub release: String,
    /// That of its oldest kubelet.
    pub version: Option<String>,
    pub ready: i32,
    pub desired: i32,
    /// Machines that are made from its current settings.
    pub updated: i32,
    /// Machines that a rollout has yet to reach.
    pub outdated: i32,
    pub auto_scaling: Option<AutoScaling>,
    /// None if they were not read.
    pub machines: Option<Vec<MachineView>>,
}

#[derive(Serialize)]
pub struct MachineView {
    pub name: String,
    pub phase: MachinePhase,
    pub version: String,
    pub address: Option<String>,
    pub message: Option<String>,
    pub created: Option<Timestamp>,
}

impl PoolView {
    /// `machines` are those of the whole cluster.
    pub fn of(pool: &NodePool, machines: Option<&[Machine]>) -> Self {
        let (name, cause) = (pool.name_any(), cause(pool));
        let (spec, status) = (&pool.spec, pool.status.clone().unwrap_or_default());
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
                .saying(UPDATE_PENDING, true)
                .map(String::from),
            name,
            cause,
        }
    }

    /// A pool waits for its control plane for as long as that hibernates, which is no progress.
    pub(crate) fn within(self, cluster: &HostedCluster) -> Self {
        let is_asleep = Conditions::of_cluster(cluster).saying(HIBERNATING, true).is_some();
        match self.state {
            State::Ready | State::Progressing if is_asleep => {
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
    let (unready, is_deleted) =
        (conditions.saying(READY, false), pool.metadata.deletion_timestamp.is_some());
    first_cause(
        format!("NodePool {}", pool.name_any()),
        [
            (State::Deleting, is_deleted.then(|| unready.unwrap_or("deleting"))),
            (State::Paused, conditions.saying(RECONCILIATION_ACTIVE, false)),
            (State::Failing, conditions.invalidity()),
            (State::Progressing, conditions.saying(UPDATING_VERSION, true)),
            (State::Progressing, conditions.saying(UPDATING_CONFIG, true)),
            (State::Progressing, unready),
            (State::Progressing, conditions.saying(READY, true).is_none().then_some(UNSEEN)),
        ],
    )
}
