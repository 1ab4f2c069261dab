//! The transitions between Metal3's provisioning states.

use hangar_crds::bare_metal_host::{ErrorType, InspectionMode, Stage, State, annotation};
use hangar_host_protocol::pin;

use super::{
    BmcAction, Contact, Flow, Next, Poll, StateMachine, agent, annotations,
    handover::{self, Handover},
    spec,
    status_builder::after,
};

/// A deletion skips a step that has failed more often than this.
const MAX_DELETION_FAILURES: i64 = 3;
/// A deletion also skips a step that a standing fault has blocked for this many times
/// `--first-retry`.
const DELETION_TIMEOUT_FACTOR: u32 = 10;

impl StateMachine<'_> {
    pub(super) fn step(&mut self) -> Flow {
        self.detach()?;
        if self.follow_spec() {
            return Flow::Continue(());
        }
        match self.builder.state() {
            State::None | State::Unmanaged => return Flow::Break(Next::Wait(None, Poll::Never)),
            State::Deleting => return Flow::Break(Next::Release),
            _ => {}
        }
        let contact = self.contact()?;
        if self.builder.stage() == Some(Stage::Abandoned) {
            return self.eject_media();
        }
        match self.builder.state() {
            State::Registering => self.register(),
            State::Inspecting => self.inspect(),
            State::Preparing | State::Deprovisioning => self.clean(),
            State::Available => self.step_available(contact),
            State::Provisioning => self.provision(),
            State::PoweringOffBeforeDelete => self.power_off_before_delete(contact),
            _ => self.reconcile_power(contact),
        }
    }

    /// Makes a transition that the spec alone decides, and says whether there was one.
    fn follow_spec(&mut self) -> bool {
        use State::*;
        let is_external = spec::is_external(self.host);
        let is_ready_to_delete = spec::is_ready_to_delete(self.host);
        let state = match self.builder.state() {
            Unmanaged | Registering if is_ready_to_delete => Deleting,
            Unmanaged if spec::bmc(self.host).is_some() => Registering,
            Registering if spec::bmc(self.host).is_none() => Unmanaged,
            Inspecting | Preparing | Available | Provisioning | Provisioned | Deprovisioning
                if is_external =>
            {
                ExternallyProvisioned
            }
            // An inspection interrupted its deprovisioning, which has to be finished.
            Inspecting | Preparing if is_ready_to_delete && self.has_image() => Deprovisioning,
            Inspecting | Preparing | Available | ExternallyProvisioned if is_ready_to_delete => {
                PoweringOffBeforeDelete
            }
            ExternallyProvisioned if !is_external => {
                self.adopt();
                return true;
            }
            Provisioning | Provisioned if is_ready_to_delete || self.is_withdrawn() => {
                Deprovisioning
            }
            _ => return false,
        };
        self.builder.enter(state);
        self.builder.set_stage(Stage::Abandoned);
        self.builder.status.provisioning_fail_count = 0;
        true
    }

    fn has_image(&mut self) -> bool {
        self.builder.provisioned().image.as_ref().is_some_and(|image| !image.url.is_empty())
    }

    /// Whether the spec no longer asks for what was put on the host.
    fn is_withdrawn(&mut self) -> bool {
        let wanted = spec::image(self.host).map(|image| &image.url);
        let provisioned = self.builder.provisioned();
        let installed = provisioned.image.as_ref().map(|it| &it.url).filter(|url| !url.is_empty());
        let method = provisioned.custom_deploy.as_ref().filter(|it| !it.method.is_empty());
        match (installed, method) {
            // It was adopted only because it had a consumerRef.
            (None, None) => wanted.is_some() || self.host.spec.consumer_ref.is_none(),
            (_, None) => installed != wanted,
            (_, Some(_)) => installed != wanted || method != spec::custom_deploy(self.host),
        }
    }

    fn inspect(&mut self) -> Flow {
        if !annotations::is_inspected(self.host) {
            return self.enter(State::Preparing);
        }
        self.handled_annotations.push(annotation::INSPECT);
        let is_fast = self.host.spec.inspection_mode == Some(InspectionMode::Fast);
        if is_fast && self.builder.stage().is_none() {
            return self.attempt(BmcAction::ReadInventory);
        }
        self.run_agent()
    }

    fn clean(&mut self) -> Flow {
        let state = self.builder.state();
        if spec::is_cleaned(self.host, state) {
            // A disk that was taken out fails every cleaning, until the inventory is made anew.
            let has_failed = self.builder.stage().is_none() && self.builder.status.retry.is_some();
            let may_inspect = has_failed && !spec::is_ready_to_delete(self.host);
            if may_inspect && annotations::asks_for_inspection(self.host) {
                return self.enter(State::Inspecting);
            }
            return self.run_agent();
        }
        match (state, self.builder.stage()) {
            (State::Preparing, None) => return self.enter(State::Available),
            // Without cleaning, its media must still be ejected and its system stopped.
            (_, None) => self.builder.start_operation(Stage::Succeeded),
            (_, Some(_)) => self.builder.set_stage(Stage::Succeeded),
        }
        self.run_agent()
    }

    fn step_available(&mut self, contact: &Contact) -> Flow {
        if annotations::asks_for_inspection(self.host) {
            return self.enter(State::Inspecting);
        }
        match (self.cannot_install(), spec::image(self.host)) {
            (Some(fault), _) => self.builder.note_fault(ErrorType::Provisioning, fault),
            (None, Some(image)) if self.host.spec.online => {
                self.builder.provisioned().image = Some(image.clone());
                return self.enter(State::Provisioning);
            }
            (None, _) => {}
        }
        self.reconcile_power(contact)
    }

    fn provision(&mut self) -> Flow {
        if let Some(stage) = self.builder.stage() {
            if stage != Stage::Succeeded && !self.has_work_for_agent() {
                self.builder.set_stage(Stage::Abandoned);
            }
            return self.run_agent();
        }
        // A disk that was taken out or replaced fails every attempt, until the inventory is made anew.
        let status = &self.builder.status;
        let has_failed = status.retry.is_some() || status.provisioning_fail_count > 0;
        let is_stuck = has_failed || self.cannot_install().is_some();
        if is_stuck && annotations::asks_for_inspection(self.host) {
            return self.enter(State::Inspecting);
        }
        if let Some(fault) = self.cannot_install() {
            return self.block_on_fault(ErrorType::Provisioning, &fault);
        }
        self.record_attempt();
        if let Some(remedy) = self.builder.exhausted() {
            self.builder.note_fault(ErrorType::Provisioning, remedy);
            return Flow::Break(Next::Wait(None, Poll::Never));
        }
        if self.handover() == Handover::Keep {
            self.builder.status.tenant = Some(handover::tenant(self.host).into());
        }
        match self.live_image().filter(|_| handover::is_done(self.host, &self.builder.status)) {
            Some(url) => self.attempt(BmcAction::BootLive(url)),
            None => self.run_agent(),
        }
    }

    /// Whether the erasure or the writing that an agent was booted for is still wanted.
    fn has_work_for_agent(&self) -> bool {
        let status = &self.builder.status;
        agent::is_as_asked(self.host, status)
            && if handover::is_done(self.host, status) {
                self.live_image().is_none()
            } else {
                self.handover() == Handover::Erase
            }
    }

    /// Records which image the next operation writes, and to which disk.
    fn record_attempt(&mut self) {
        let image = spec::image(self.host).cloned();
        let hints = pin::hints(self.host, &self.builder.status).ok().flatten();
        let provisioned = self.builder.provisioned();
        let has_same_hints = provisioned.root_device_hints == hints;
        provisioned.image = image.clone();
        provisioned.root_device_hints = hints;
        provisioned.boot_mode = Some(spec::boot_mode(self.host));
        let status = &mut self.builder.status;
        if !has_same_hints || status.last_attempted_image != image {
            status.last_attempted_image = image;
            status.provisioning_fail_count = 0;
        }
        status.hardware_profile.clone_from(&self.host.spec.hardware_profile);
    }

    /// Skips a step of a deletion that cannot be done, and says whether it did.
    pub(super) fn skip_failed_deletion_step(&mut self) -> bool {
        let Some(deleted) = &self.host.metadata.deletion_timestamp else { return false };
        let status = &self.builder.status;
        let context = self.builder.context;
        let Some(cause) = &status.error_message else { return false };
        let timeout = context.policy.first_retry.saturating_mul(DELETION_TIMEOUT_FACTOR);
        let is_hopeless = match status.retry {
            Some(_) => {
                status.error_count > MAX_DELETION_FAILURES && self.builder.retry_at().is_some()
            }
            None => context.now >= after(deleted.0, timeout),
        };
        let (undone, state) = match self.builder.state() {
            State::Deprovisioning if is_hopeless => ("wiped", State::PoweringOffBeforeDelete),
            State::PoweringOffBeforeDelete if is_hopeless => ("powered off", State::Deleting),
            _ => return false,
        };
        self.skipped_steps.push(format!("the host is deleted without being {undone}: {cause}"));
        self.builder.enter(state);
        self.builder.set_stage(Stage::Abandoned);
        true
    }

    pub(super) fn enter(&mut self, state: State) -> Flow {
        self.builder.enter(state);
        Flow::Continue(())
    }

    /// Ends the plan with `action`, unless an earlier failure is still backing off.
    pub(super) fn attempt(&self, action: BmcAction) -> Flow {
        self.await_retry()?;
        Flow::Break(Next::Perform(action))
    }

    pub(super) fn await_retry(&self) -> Flow {
        match self.builder.retry_at() {
            Some(at) => Flow::Break(Next::Wait(Some(at), Poll::Never)),
            None => Flow::Continue(()),
        }
    }

    /// Ends the plan with a standing fault, which is checked again after `--first-retry`.
    pub(super) fn block_on_fault<T>(&mut self, kind: ErrorType, fault: &str) -> Flow<T> {
        self.builder.set_fault(kind, fault);
        let context = self.builder.context;
        Flow::Break(Next::Wait(Some(after(context.now, context.policy.first_retry)), Poll::Never))
    }
}
