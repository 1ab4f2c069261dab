//! Detaches a host, after finishing whatever must not be left half done.

use hangar_crds::bare_metal_host::{Stage, State};

use super::{
    Act, Flow, Life, Next, Poll, Switch,
    annotations::{Detachment, Reboots},
};

impl Life<'_> {
    /// Goes on unless the host is detached and has nothing to finish.
    pub(super) fn detach(&mut self) -> Flow {
        let Some(detachment) = Detachment::of(self.host) else { return Flow::Continue(()) };
        let is_deleted = self.host.metadata.deletion_timestamp.is_some();
        if !detachment.force && !is_deleted {
            if self.winds_up_operation() {
                return Flow::Continue(());
            }
            if self.awaits_first_boot() {
                return Flow::Break(Next::Act(Act::Power(Switch::On)));
            }
        }
        self.draft.is_detached = true;
        self.draft.status.operation = None;
        if let Some(contact) = &self.seen.contact {
            self.draft.status.powered_on = contact.is_on;
        }
        self.draft.clear_error();
        Flow::Break(if is_deleted && !detachment.delays_deletion() {
            Next::Release
        } else {
            Next::Rest(None, Poll::Never)
        })
    }

    /// An inspection or an installation finishes. Anything else only has its CD ejected.
    fn winds_up_operation(&mut self) -> bool {
        if self.draft.stage().is_none_or(|stage| stage == Stage::Booting) {
            return false;
        }
        if !matches!(self.draft.state(), State::Inspecting | State::Provisioning) {
            self.draft.set_stage(Stage::Abandoned);
        }
        // Detaching is how the address of a BMC that was lost is corrected.
        let is_cut_off = self.seen.login.is_err() || self.draft.has_login_error();
        !(is_cut_off && self.draft.stage() == Some(Stage::Abandoned))
    }

    fn awaits_first_boot(&self) -> bool {
        (self.host.state(), self.draft.state()) == (State::Provisioning, State::Provisioned)
            && self.seen.contact.as_ref().is_some_and(|contact| !contact.is_on)
            && self.host.spec.online
            && !Reboots::all(self.host).is_held
    }
}
