//! A pool's status.

use hangar_blueprint::{accepted_pool::AcceptedPool, inputs::InputError, release::ReleaseError};
use hangar_cloud::ErrorClass;
use hangar_controller_kit::{ConditionUpdate, Conditions, DEGRADED_AFTER};
use hangar_crds::{
    NodePool,
    common::Pause,
    conditions::{
        ALL_FIELDS_HONORED, RECONCILIATION_ACTIVE, UPDATE_PENDING, VALID_RELEASE_IMAGE, pool::*,
        reason,
    },
    machine::MachinePhase,
    node_pool::NodePoolStatus,
};
use hangar_planner::{
    Member,
    pool::{Goal, Repair},
};
use hangar_validation::ignored_in_pool;
use jiff::Timestamp;

use super::{observe::Observed, rollout, validate::Blocked};
use crate::{Error, sizes::pending_domains};

/// Everything that a pool's status is computed from.
pub(super) struct Report<'a> {
    /// The pool with its latest spec.
    pool: &'a NodePool,
    accepted: Option<&'a AcceptedPool>,
    goal: &'a Goal<'a>,
    /// Unlike the goal's, this is not 0 while the cluster hibernates.
    size: usize,
    members: &'a [Member],
    /// Why the latest spec cannot make machines, if it cannot.
    blocked: Option<&'a Blocked>,
    pause: Option<Pause>,
    outcome: &'a Result<Option<Repair>, Error>,
}

impl<'a> Report<'a> {
    pub(super) fn new(
        latest: &'a NodePool,
        observed: &'a Observed,
        goal: &'a Goal<'a>,
        outcome: &'a Result<Option<Repair>, Error>,
    ) -> Self {
        Self {
            pool: latest,
            accepted: observed.accepted.as_ref(),
            goal,
            size: observed.size(),
            members: &observed.members,
            blocked: observed.resolution.blocked(),
            pause: observed.pause,
            outcome,
        }
    }

    pub(super) fn status(&self, now: Timestamp) -> NodePoolStatus {
        let Self { pool, goal, members, .. } = self;
        let generation = self.pool.metadata.generation;
        let previous = pool.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let mut conditions = Conditions::new(previous, generation, now);

        let is_running =
            |m: &Member| !matches!(m.phase, MachinePhase::Provisioning | MachinePhase::Failed);
        let waited = conditions.set(READY, self.ready(goal));
        conditions.set(ALL_MACHINES_READY, self.all(goal, "machines are running", is_running));
        conditions.set(ALL_NODES_HEALTHY, self.all(goal, "nodes are Ready", Member::is_ready));
        self.validity(&mut conditions, waited >= DEGRADED_AFTER);
        let version = goal.wanted.map(|template| template.version);
        let [of_version, of_config] = rollout::conditions(goal, version, members);
        conditions.set(UPDATING_VERSION, of_version);
        conditions.set(UPDATING_CONFIG, of_config);
        conditions.set(UPDATE_PENDING, rollout::update_pending(goal, members));
        conditions.set(AUTOSCALING_ENABLED, self.autoscaling());
        conditions.set(AUTOREPAIR_ENABLED, self.repair());
        conditions.set(RECONCILIATION_ACTIVE, ConditionUpdate::reconciliation_active(self.pause));
        conditions
            .set(ALL_FIELDS_HONORED, ConditionUpdate::all_fields_honored(&ignored_in_pool(pool)));

        let count =
            |test: &dyn Fn(&Member) -> bool| members.iter().filter(|m| test(m)).map(|_| 1).sum();
        let oldest = members.iter().filter_map(|member| member.kubelet_version).min();
        NodePoolStatus {
            observed_generation: generation,
            replicas: count(&Member::is_ready),
            target_replicas: goal.size.try_into().ok(),
            size: self.size.try_into().ok(),
            pending_failure_domains: pending_domains(pool).to_vec(),
            updated_replicas: count(&|member| !member.is_deleting && !goal.is_outdated(member)),
            old_replicas: count(&|member| goal.is_outdated(member)),
            version: oldest.map(|version| version.to_string()),
            accepted: self.accepted.map(AcceptedPool::to_text),
            conditions: conditions.finish(),
        }
    }

    fn autoscaling(&self) -> ConditionUpdate {
        let size = self.goal.size;
        let bounds = self.pool.spec.auto_scaling;
        let message =
            bounds.map(|b| format!("the size is {size}, between {} and {}", b.min, b.max));
        ConditionUpdate::as_expected(bounds.is_some(), message.unwrap_or_default())
    }

    fn repair(&self) -> ConditionUpdate {
        match self.outcome {
            Ok(Some(Repair::Held(hold))) => {
                ConditionUpdate::new(true, "RepairHeld", format!("nothing is replaced: {hold}"))
            }
            _ => ConditionUpdate::as_expected(self.pool.spec.management.auto_repair, ""),
        }
    }

    fn ready(&self, goal: &Goal) -> ConditionUpdate {
        let nodes = self.all(goal, "nodes are Ready", Member::is_ready);
        match (self.outcome.as_ref().err(), self.blocked) {
            _ if self.pool.metadata.deletion_timestamp.is_some() => ConditionUpdate::new(
                false,
                reason::DELETING,
                format!("deleting{}", self.describe_unready(|_| false)),
            ),
            (Some(failure), _) => ConditionUpdate::new(false, reason::RECONCILE_ERROR, failure),
            (_, Some(blocked))
                if self.accepted.is_some_and(|it| *it != AcceptedPool::of(self.pool)) =>
            {
                let message =
                    format!("{blocked}; until then, no part of the latest edit is applied");
                ConditionUpdate::new(false, blocked_reason(blocked), message)
            }
            (_, Some(blocked)) => ConditionUpdate::new(false, blocked_reason(blocked), blocked),
            _ => nodes,
        }
    }

    /// Whether the pool has its size, and every machine passes `test`.
    fn all(&self, goal: &Goal, what: &str, test: impl Fn(&Member) -> bool) -> ConditionUpdate {
        let passing = self.members.iter().filter(|member| test(member)).count();
        let message = format!("{passing} of {} {what}{}", goal.size, self.describe_unready(test));
        if passing == goal.size && self.members.len() == goal.size {
            ConditionUpdate::as_expected(true, message)
        } else {
            ConditionUpdate::new(false, "WaitingForMachines", message)
        }
    }

    /// What one of the machines that fail `test` is doing: one that may need a person, if any does.
    fn describe_unready(&self, test: impl Fn(&Member) -> bool) -> String {
        use MachinePhase::{Draining, Failed, Upgrading};

        let failing = self.members.iter().filter(|member| !test(member));
        let urgency = |m: &&Member| [Failed, Draining, Upgrading].map(|phase| m.phase == phase);
        match failing.max_by_key(urgency) {
            Some(Member { name, message: Some(message), .. }) => format!("; {name}: {message}"),
            Some(Member { name, phase, .. }) => format!("; {name}: {phase:?}"),
            None => String::new(),
        }
    }

    /// Argo CD reads any of these as failure when false, so what was not checked is unknown.
    fn validity(&self, conditions: &mut Conditions, is_overdue: bool) {
        let at_fault = self.blocked.and_then(|blocked| match blocked {
            Blocked::Invalid(_) => Some(VALID_PLATFORM_CONFIG),
            Blocked::Cloud(error)
                if matches!(error.class, ErrorClass::Invalid | ErrorClass::Auth) =>
            {
                Some(VALID_PLATFORM_CONFIG)
            }
            Blocked::Cloud(_) => is_overdue.then_some(VALID_PLATFORM_CONFIG),
            Blocked::Release(ReleaseError::Skew { .. }) => Some(SUPPORTED_VERSION_SKEW),
            // In a GitOps sync its Release may be applied after the pool.
            Blocked::Release(_) => is_overdue.then_some(VALID_RELEASE_IMAGE),
            Blocked::Config(InputError::Missing(_)) => is_overdue.then_some(VALID_MACHINE_CONFIG),
            Blocked::Config(InputError::Invalid(_)) => Some(VALID_MACHINE_CONFIG),
            Blocked::Image(_) => Some(VALID_PLATFORM_IMAGE),
            Blocked::NoCluster(_)
            | Blocked::Unavailable(_)
            | Blocked::Upgrading(_)
            | Blocked::Preparing(_) => None,
        });
        for kind in [
            VALID_PLATFORM_CONFIG,
            VALID_RELEASE_IMAGE,
            SUPPORTED_VERSION_SKEW,
            VALID_PLATFORM_IMAGE,
            VALID_MACHINE_CONFIG,
        ] {
            let condition = match self.blocked {
                None => ConditionUpdate::as_expected(true, ""),
                Some(blocked) if at_fault == Some(kind) => {
                    ConditionUpdate::new(false, blocked_reason(blocked), blocked)
                }
                Some(_) => ConditionUpdate::unknown("not checked yet"),
            };
            conditions.set(kind, condition);
        }
    }
}

fn blocked_reason(blocked: &Blocked) -> &'static str {
    match blocked {
        Blocked::NoCluster(_) | Blocked::Unavailable(_) | Blocked::Upgrading(_) => {
            reason::WAITING_FOR_AVAILABLE
        }
        Blocked::Invalid(_) | Blocked::Config(_) => reason::INVALID_CONFIGURATION,
        Blocked::Release(_) | Blocked::Image(_) => reason::INVALID_IMAGE,
        Blocked::Preparing(_) => "PlatformPreparing",
        Blocked::Cloud(_) => "PlatformError",
    }
}
