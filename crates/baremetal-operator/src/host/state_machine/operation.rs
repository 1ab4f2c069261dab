//! Runs an operation, which is one boot of the agent, and records the outcome of BMC actions.

use hangar_crds::bare_metal_host::{Provisioned, Stage, State, annotation};

use super::{
    BmcAction, Failure, Flow, Next, Outcome, Poll, PowerChange, StateMachine, annotations::Reboots,
    position, spec, status_builder::after,
};
use crate::host::inventory;

impl StateMachine<'_> {
    pub(super) fn run_agent(&mut self) -> Flow {
        match self.builder.stage() {
            None => {
                let policy = self.builder.context.policy;
                if let Some(fault) = spec::cannot_boot_agent(self.host, policy) {
                    return self.block_on_fault(self.builder.work_error(), &fault);
                }
                self.await_retry()?;
                self.builder.start_operation(Stage::Booting);
                Flow::Continue(())
            }
            Some(Stage::Booting) => self.attempt(BmcAction::BootAgent),
            Some(Stage::Working) => self.await_agent(),
            Some(Stage::Succeeded) => {
                self.await_retry()?;
                self.eject_media()
            }
            Some(Stage::Abandoned) => self.eject_media(),
        }
    }

    fn await_agent(&mut self) -> Flow {
        if Reboots::forced(self.host).once {
            self.handled_annotations.push(annotation::REBOOT);
            self.builder.start_operation(Stage::Booting);
            return Flow::Continue(());
        }
        let heartbeat = self.observed.agent;
        let context = self.builder.context;
        let timeout = context.policy.agent_timeout;
        let deadline = after(heartbeat.quiet_since, timeout);
        if context.now < deadline {
            return Flow::Break(Next::Wait(Some(deadline), Poll::Never));
        }
        self.builder.abandon(if heartbeat.has_called {
            format!("the agent made no progress for {timeout:?}: see the server's console")
        } else {
            format!(
                "the agent never called in {timeout:?}: see on the server's console whether it \
                 booted the virtual CD, which secure boot prevents, got an address, and can reach \
                 the host controller"
            )
        });
        Flow::Continue(())
    }

    /// Ejects the agent's media. The server is left off, so that a new system starts only once that
    /// is recorded, and an old one does not start at all.
    pub(super) fn eject_media(&self) -> Flow {
        let needs_restart = match self.builder.state() {
            _ if self.builder.stage() != Some(Stage::Succeeded) => false,
            State::Provisioning => true,
            // No agent has taken the place of the old system.
            state @ State::Deprovisioning => !spec::is_cleaned(self.host, state),
            _ => false,
        };
        let change = if spec::stays_on(self.host) {
            needs_restart.then_some(PowerChange::Restart)
        } else {
            Some(PowerChange::Off)
        };
        Flow::Break(Next::Perform(BmcAction::EjectMedia(change)))
    }

    pub(super) fn record_outcome(&mut self) {
        let Some(Outcome { action, position: planned_at, result }) = &self.observed.outcome else {
            return;
        };
        let builder = &mut self.builder;
        let is_current = *planned_at == position(self.host);
        match (action, result) {
            (BmcAction::Contact, Err(Failure::Login(message))) => {
                builder.status.tried_credentials = self.observed.login.clone().ok();
                builder.fail(builder.login_error(), message);
            }
            _ if !is_current => {}
            // The error to show is the one for which it was abandoned.
            (BmcAction::EjectMedia(_), _) if builder.stage() == Some(Stage::Abandoned) => {
                builder.status.operation = None;
            }
            (BmcAction::Power(PowerChange::ShutDown), Err(_)) => {}
            (_, Err(Failure::Data(message))) => {
                builder.fail(builder.work_error(), message);
                builder.status.operation = None;
            }
            // Not a login error, which the next login would clear even if its user may only read.
            (_, Err(Failure::Bmc(message) | Failure::Login(message))) => {
                builder.fail(builder.work_error(), message);
                if *action == BmcAction::BootAgent {
                    builder.set_stage(Stage::Abandoned);
                }
            }
            (BmcAction::ReadInventory, Ok(hardware)) => {
                builder.status.hardware = hardware.clone().map(|it| inventory::bounded(*it));
                builder.enter(State::Preparing);
            }
            (BmcAction::BootAgent, Ok(_)) if builder.stage() == Some(Stage::Booting) => {
                builder.set_stage(Stage::Working);
            }
            (BmcAction::BootLive(_) | BmcAction::EjectMedia(_), Ok(_)) => self.conclude(),
            (BmcAction::Power(PowerChange::Restart | PowerChange::RestartSoftly), Ok(_)) => {
                self.handled_annotations.push(annotation::REBOOT)
            }
            (BmcAction::Contact | BmcAction::BootAgent | BmcAction::Power(_), Ok(_)) => {}
        }
    }

    fn conclude(&mut self) {
        let builder = &mut self.builder;
        builder.status.operation = None;
        match builder.state() {
            State::Provisioning => {
                builder.status.provisioning_fail_count = 0;
                builder.enter(State::Provisioned);
            }
            State::Preparing | State::Deprovisioning => {
                builder.enter(State::Available);
                let Provisioned { state, id, .. } = std::mem::take(builder.provisioned());
                *builder.provisioned() = Provisioned { state, id, ..Provisioned::default() };
            }
            _ => {}
        }
    }
}
