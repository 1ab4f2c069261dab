//! Detaches a host, after finishing whatever must not be left half done.

use hangar_crds::bare_metal_host::{Stage, State};

use super::{
    BmcAction, Flow, Next, Poll, PowerChange, StateMachine,
    annotations::{Detachment, Reboots},
};

impl StateMachine<'_> {
    /// Goes on unless the host is detached and has nothing to finish.
    pub(super) fn detach(&mut self) -> Flow {
        let Some(detachment) = Detachment::of(self.host) else { return Flow::Continue(()) };
        let is_deleted = self.host.metadata.deletion_timestamp.is_some();
        if !detachment.force && !is_deleted {
            if self.must_finish_operation() {
                return Flow::Continue(());
            }
            if self.awaits_first_boot() {
                return Flow::Break(Next::Perform(BmcAction::Power(PowerChange::On)));
            }
        }
        self.builder.is_detached = true;
        self.builder.status.operation = None;
        if let Some(contact) = &self.observed.contact {
            self.builder.status.powered_on = contact.is_on;
        }
        self.builder.clear_error();
        Flow::Break(if is_deleted && !detachment.delays_deletion() {
            Next::Release
        } else {
            Next::Wait(None, Poll::Never)
        })
    }

    /// An inspection or an installation finishes. Anything else only has its CD ejected.
    fn must_finish_operation(&mut self) -> bool {
        if self.builder.stage().is_none_or(|stage| stage == Stage::Booting) {
            return false;
        }
        if !matches!(self.builder.state(), State::Inspecting | State::Provisioning) {
            self.builder.set_stage(Stage::Abandoned);
        }
        // Detaching is how the address of a BMC that was lost is corrected.
        let is_cut_off = self.observed.login.is_err() || self.builder.has_login_error();
        !(is_cut_off && self.builder.stage() == Some(Stage::Abandoned))
    }

    fn awaits_first_boot(&self) -> bool {
        (self.host.state(), self.builder.state()) == (State::Provisioning, State::Provisioned)
            && self.observed.contact.as_ref().is_some_and(|contact| !contact.is_on)
            && self.host.spec.online
            && !Reboots::all(self.host).is_held
    }
}
