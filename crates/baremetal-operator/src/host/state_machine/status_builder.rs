//! Builds a host's next status.

use std::{fmt::Display, time::Duration};

use hangar_blueprint::digest;
use hangar_controller_kit::ConditionUpdate;
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{
        BareMetalHostStatus, ErrorType, Interval, Operation, OperationalStatus, Provisioned, Retry,
        Stage, State,
    },
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{PlanContext, conditions, handover, jitter};

/// In bytes. Messages quote BMCs and agents, whose text can be of any length.
const MAX_MESSAGE: usize = 2000;
const MAX_DOUBLINGS: u32 = 8;
/// Times are stored in whole seconds, so a shorter wait could round down to none.
const MIN_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// An error is a *failure*, which is tried again at `status.retry`, or a *standing fault*, which
/// has no such time: each plan finds it anew, for as long as it lasts.
pub(super) struct StatusBuilder<'a> {
    host: &'a BareMetalHost,
    pub context: &'a PlanContext<'a>,
    pub status: BareMetalHostStatus,
    pub is_detached: bool,
}

impl<'a> StatusBuilder<'a> {
    pub(super) fn new(host: &'a BareMetalHost, context: &'a PlanContext<'a>) -> Self {
        Self { host, context, status: host.status.clone().unwrap_or_default(), is_detached: false }
    }

    pub(super) fn state(&self) -> State {
        self.status.provisioning.as_ref().map_or(State::None, |it| State::parse(&it.state))
    }

    pub(super) fn provisioned(&mut self) -> &mut Provisioned {
        self.status.provisioning.get_or_insert_default()
    }

    pub(super) fn stage(&self) -> Option<Stage> {
        self.status.operation.as_ref().map(|operation| operation.stage)
    }

    pub(super) fn set_stage(&mut self, stage: Stage) {
        if let Some(operation) = &mut self.status.operation {
            operation.stage = stage;
        }
    }

    /// Only one write can succeed against this version of the host, so the id is never reused.
    pub(super) fn start_operation(&mut self, stage: Stage) {
        let id = digest(&(&self.host.metadata.uid, &self.host.metadata.resource_version));
        self.status.operation = Some(Operation {
            id,
            start: self.time(),
            stage,
            fetched_bytes: None,
            erased_bytes: None,
            total_bytes: None,
        });
    }

    /// Changes the state, and clears the old state's error unless it is a login error.
    pub(super) fn enter(&mut self, state: State) {
        let now = self.time();
        if let Some(Some(interval)) = self.interval() {
            interval.end = Some(now.clone());
        }
        self.provisioned().state = state.to_string();
        if let Some(interval) = self.interval() {
            *interval = Some(Interval { start: Some(now), end: None });
        }
        if !self.has_login_error() {
            self.clear_error();
        }
    }

    fn interval(&mut self) -> Option<&mut Option<Interval>> {
        let state = self.state();
        let history = self.status.operation_history.get_or_insert_default();
        match state {
            State::Registering => Some(&mut history.register),
            State::Inspecting => Some(&mut history.inspect),
            State::Provisioning => Some(&mut history.provision),
            State::Deprovisioning => Some(&mut history.deprovision),
            _ => None,
        }
    }

    /// The kind of error that the present state's own work has.
    pub(super) fn work_error(&self) -> ErrorType {
        match self.state() {
            State::Inspecting => ErrorType::Inspection,
            State::Preparing => ErrorType::Preparation,
            State::Provisioning | State::Deprovisioning => ErrorType::Provisioning,
            _ => ErrorType::PowerManagement,
        }
    }

    pub(super) fn login_error(&self) -> ErrorType {
        match self.state() {
            State::Provisioned | State::ExternallyProvisioned => ErrorType::ProvisionedRegistration,
            _ => ErrorType::Registration,
        }
    }

    pub(super) fn has_login_error(&self) -> bool {
        use ErrorType::{ProvisionedRegistration, Registration};
        matches!(self.status.error_type, Some(Registration | ProvisionedRegistration))
    }

    /// Records a failure, and when to retry it.
    pub(super) fn fail(&mut self, kind: ErrorType, message: impl Display) {
        self.set_error(kind, message);
        self.status.error_count = self.status.error_count.saturating_add(1);
        let doublings = u32::try_from(self.status.error_count - 1).unwrap_or(0).min(MAX_DOUBLINGS);
        let least =
            self.context.policy.first_retry.max(MIN_RETRY_INTERVAL).saturating_mul(1 << doublings);
        let uid = self.host.metadata.uid.as_deref().unwrap_or_default();
        let jitter = least / 256 * u32::from(jitter(uid));
        let at = after(self.context.now, least.saturating_add(jitter));
        self.status.retry =
            Some(Retry { at: whole_seconds(at), inputs: self.context.inputs.clone() });
    }

    /// Ends the operation because its agent failed or timed out.
    pub(super) fn abandon(&mut self, mut message: String) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE / 2));
        // A failed erasure does not count against the image, and is retried like a cleaning.
        if self.state() == State::Provisioning && handover::is_done(self.host, &self.status) {
            let failures = self.status.provisioning_fail_count.saturating_add(1);
            self.status.provisioning_fail_count = failures;
            message.extend(self.exhausted().map(|remedy| format!("; {remedy}")));
        }
        self.fail(self.work_error(), message);
        self.set_stage(Stage::Abandoned);
    }

    /// The advice for the user, once the image has failed too often to be tried again.
    pub(super) fn exhausted(&self) -> Option<String> {
        let limit = i64::from(self.context.policy.max_provisioning_retries);
        let failures = self.status.provisioning_fail_count;
        (limit > 0 && failures >= limit).then(|| {
            format!(
                "writing this image failed {failures} times, and is not tried again until \
                 spec.image or spec.rootDeviceHints changes"
            )
        })
    }

    pub(super) fn set_fault(&mut self, kind: ErrorType, message: impl Display) {
        self.set_error(kind, message);
        self.status.error_count = 1;
        self.status.retry = None;
    }

    /// Sets a standing fault, unless there is an error already.
    pub(super) fn note_fault(&mut self, kind: ErrorType, message: impl Display) {
        if self.status.error_type.is_none() {
            self.set_fault(kind, message);
        }
    }

    pub(super) fn take_standing_fault(&mut self) -> Option<(ErrorType, String)> {
        if self.status.retry.is_some() {
            return None;
        }
        let fault = self.status.error_type.zip(self.status.error_message.take());
        self.clear_error();
        fault
    }

    fn set_error(&mut self, kind: ErrorType, message: impl Display) {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        self.status.error_type = Some(kind);
        self.status.error_message = Some(message);
    }

    pub(super) fn clear_error(&mut self) {
        let status = &mut self.status;
        status.error_type = None;
        status.error_message = None;
        status.error_count = 0;
        status.retry = None;
    }

    /// When the last failure may be retried, or None if it may be now.
    pub(super) fn retry_at(&self) -> Option<Timestamp> {
        let retry = self.status.retry.as_ref()?;
        (retry.inputs == self.context.inputs && retry.at.0 > self.context.now).then_some(retry.at.0)
    }

    /// The status, with its conditions. `health` is what the BMC reported, if it has been read.
    pub(super) fn finish(mut self, health: Option<ConditionUpdate>) -> BareMetalHostStatus {
        let state = self.state();
        let now = self.time();
        self.provisioned().state = state.to_string();
        self.status.operational_status = Some(match state {
            _ if self.is_detached => OperationalStatus::Detached,
            _ if self.status.error_type.is_some() => OperationalStatus::Error,
            State::Unmanaged => OperationalStatus::Discovered,
            _ => OperationalStatus::Ok,
        });
        self.status.conditions = conditions::of(self.host, &self, health);
        if self.host.status.as_ref() != Some(&self.status) {
            self.status.last_updated = Some(now);
        }
        self.status
    }

    fn time(&self) -> Time {
        whole_seconds(self.context.now)
    }
}

pub(super) fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// The API stores whole seconds, and a settled status must compare equal to itself.
fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
