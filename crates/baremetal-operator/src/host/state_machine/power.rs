//! The power of a host on which no agent runs.

use hangar_crds::bare_metal_host::{CleaningMode, ErrorType, State, annotation};

use super::{
    BmcAction, Contact, Flow, Next, Poll, PowerChange, StateMachine, annotations::Reboots, spec,
    status_builder::after,
};

impl StateMachine<'_> {
    pub(super) fn reconcile_power(&mut self, contact: &Contact) -> Flow {
        refresh(contact)?;
        let is_available = self.builder.state() == State::Available;
        let reboots =
            if is_available { Reboots::forced(self.host) } else { Reboots::all(self.host) };
        let stays_on = spec::stays_on(self.host);
        if reboots.once && !contact.is_on {
            self.handled_annotations.push(annotation::REBOOT);
        }
        let is_rebooting = reboots.once && !self.handled_annotations.contains(&annotation::REBOOT);
        let should_run = self.host.spec.online && !is_rebooting && (stays_on || !reboots.is_held);
        match (contact.is_on, should_run) {
            (true, _) if stays_on && is_rebooting => {
                let how =
                    if reboots.is_hard { PowerChange::Restart } else { PowerChange::RestartSoftly };
                self.attempt(BmcAction::Power(how))
            }
            (true, false) if !stays_on => {
                let is_blank = is_available
                    && self.host.spec.automated_cleaning_mode == CleaningMode::Metadata;
                self.power_off(reboots.is_hard || is_blank)
            }
            // Some BMCs keep a choice of boot device for one boot only.
            (false, true) => self.attempt(
                self.live_image().map_or(BmcAction::Power(PowerChange::On), BmcAction::BootLive),
            ),
            _ => {
                if self.builder.status.error_type == Some(ErrorType::PowerManagement) {
                    self.builder.clear_error();
                    return Flow::Continue(());
                }
                Flow::Break(Next::Wait(None, Poll::Slowly))
            }
        }
    }

    pub(super) fn power_off_before_delete(&mut self, contact: &Contact) -> Flow {
        refresh(contact)?;
        if contact.is_on && !spec::stays_on(self.host) {
            self.power_off(!spec::is_external(self.host))
        } else {
            self.enter(State::Deleting)
        }
    }

    fn power_off(&self, is_hard: bool) -> Flow {
        let context = self.builder.context;
        let deadline = self
            .observed
            .shutdown_requested_at
            .map(|at| after(at, context.policy.shutdown_timeout));
        match deadline {
            _ if is_hard => self.attempt(BmcAction::Power(PowerChange::Off)),
            None => self.attempt(BmcAction::Power(PowerChange::ShutDown)),
            Some(end) if context.now < end => Flow::Break(Next::Wait(Some(end), Poll::Closely)),
            Some(_) => self.attempt(BmcAction::Power(PowerChange::Off)),
        }
    }

    /// The URL of the recorded image, if it is one to boot and not to write.
    pub(super) fn live_image(&self) -> Option<String> {
        let is_ours = matches!(self.builder.state(), State::Provisioning | State::Provisioned);
        let image = self.builder.status.provisioning.as_ref()?.image.as_ref()?;
        (is_ours && spec::is_live(image)).then(|| image.url.clone())
    }
}

fn refresh(contact: &Contact) -> Flow {
    if contact.is_fresh {
        Flow::Continue(())
    } else {
        Flow::Break(Next::Perform(BmcAction::Contact))
    }
}
