//! How far a reconcile got.

use hangar_blueprint::{
    component::Component, maintenance::MaintenanceState, publishing::Endpoints, release::Pinned,
    validated::ValidatedCluster, validation::running,
};
use hangar_controller_kit::ConditionUpdate;
use hangar_crds::{
    HostedCluster,
    common::Pause,
    hosted_cluster::{Endpoint, LoadBalancerStatus, Running},
};
use jiff::Timestamp;

use crate::{
    add_ons::GuestReport,
    plan::Plan,
    refusal::Refusal,
    restore::{Rejoining, Restoring},
    rotation,
    validate::Blocked,
};

pub(crate) enum Outcome {
    Paused(Pause),
    Blocked(Blocked),
    Failed(String),
    Applied(Box<Applied>),
}

/// What the status needs to know of a reconcile that applied a plan.
pub(crate) struct Applied {
    pub(super) running: Running,
    pub(super) release: Pinned,
    pub(super) control_plane_release: Pinned,
    pub(super) endpoint: Option<Endpoint>,
    pub(super) endpoints: Endpoints,
    pub(super) names: Option<ConditionUpdate>,
    pub(super) load_balancer: Option<LoadBalancerStatus>,
    pub(super) reconsider_at: Option<Timestamp>,
    pub(super) has_custom_kubeconfig: bool,
    pub(super) rolling_out: Option<Component>,
    pub(super) update_pending: ConditionUpdate,
    pub(super) guest: GuestReport,
    restoring: Option<Restoring>,
    pub(super) rejoining: Option<ConditionUpdate>,
    pub(super) maintenance: MaintenanceState,
    /// The RotationActive condition. None if no rotation was ever asked for.
    pub(super) rotation: Option<ConditionUpdate>,
    /// Set if it was an earlier spec that was applied.
    refusal: Option<Refusal>,
}

/// How the operations stand that take many reconciles.
#[derive(Default)]
pub(crate) struct Operations {
    pub(crate) restoring: Option<Restoring>,
    pub(crate) rejoining: Option<Rejoining>,
    pub(crate) rotation: rotation::Report,
}

impl Applied {
    pub(crate) fn new(
        validated: &ValidatedCluster,
        plan: Plan,
        guest: GuestReport,
        operations: Operations,
    ) -> Self {
        let Operations { restoring, rejoining, rotation } = operations;
        let deadlines = [
            validated.publishing.reconsider_at,
            rotation.recheck_at,
            rejoining.as_ref().map(|it| it.recheck_at),
        ];
        Self {
            running: running(&plan.record),
            release: plan.record.release,
            control_plane_release: plan.record.control_plane_release,
            endpoint: plan.record.endpoint,
            endpoints: plan.endpoints,
            names: plan.names,
            load_balancer: plan.load_balancer,
            reconsider_at: deadlines.into_iter().flatten().min(),
            has_custom_kubeconfig: validated.custom_dns_name().is_some(),
            rolling_out: plan.rolling_out,
            update_pending: plan.updates.condition(),
            guest,
            restoring,
            rejoining: rejoining.map(|it| it.condition),
            maintenance: plan.record.maintenance,
            rotation: rotation.condition,
            refusal: None,
        }
    }
}

impl Outcome {
    /// This outcome, as that of the accepted spec if the latest was refused.
    pub(crate) fn with_refusal(self, refusal: Option<Refusal>) -> Self {
        match (self, refusal) {
            (Self::Applied(mut applied), refusal) => {
                applied.refusal = refusal;
                Self::Applied(applied)
            }
            (Self::Failed(error), Some(Refusal { cause, .. })) => {
                Self::Failed(format!("{error}; and the latest spec is not applied: {cause}"))
            }
            (other, _) => other,
        }
    }

    /// Why the latest spec is not applied, whether or not an earlier one is.
    pub(super) fn blocked(&self) -> Option<&Blocked> {
        match self {
            Self::Blocked(blocked) => Some(blocked),
            _ => self.refusal().map(|refusal| &refusal.cause),
        }
    }

    /// The cluster that was acted on.
    pub(super) fn in_force<'a>(&'a self, latest: &'a HostedCluster) -> &'a HostedCluster {
        self.refusal().map_or(latest, |refusal| &refusal.in_force)
    }

    fn refusal(&self) -> Option<&Refusal> {
        if let Self::Applied(applied) = self { applied.refusal.as_ref() } else { None }
    }

    pub(super) fn restoring(&self) -> Option<&Restoring> {
        match self {
            Self::Blocked(Blocked::Restoring(open)) => Some(open),
            Self::Applied(applied) => applied.restoring.as_ref(),
            _ => None,
        }
    }

    /// What failed, if trying again could help.
    pub(crate) fn retry(&self) -> Option<String> {
        if let Some(cause) = self.restoring().and_then(Restoring::retry) {
            return Some(cause);
        }
        let Self::Applied(applied) = self else {
            return if let Self::Failed(cause) = self { Some(cause.clone()) } else { None };
        };
        match &applied.guest {
            GuestReport::Unreachable(cause) | GuestReport::Reached { add_ons: Err(cause), .. } => {
                Some(cause.to_string())
            }
            GuestReport::Reached { custom_manifests: faults, .. } if faults.is_worth_retrying => {
                Some(faults.messages.join("; "))
            }
            _ => None,
        }
    }
}
