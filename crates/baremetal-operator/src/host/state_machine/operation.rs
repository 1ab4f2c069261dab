//! Runs an operation, which is one boot of the agent, and records the outcome of BMC actions.

use hangar_crds::bare_metal_host::{Provisioned, Stage, State, annotation};

use super::{
    Act, Failure, Flow, Life, Next, Outcome, Poll, Switch, annotations::Reboots, position, spec,
    status_builder::after,
};
use crate::host::inventory;

impl Life<'_> {
    pub(super) fn run_agent(&mut self) -> Flow {
        match self.draft.stage() {
            None => {
                let policy = self.draft.moment.policy;
                if let Some(fault) = spec::cannot_boot_agent(self.host, policy) {
                    return self.stall(self.draft.work_error(), &fault);
                }
                self.await_retry()?;
                self.draft.start_operation(Stage::Booting);
                Flow::Continue(())
            }
            Some(Stage::Booting) => self.attempt(Act::BootAgent),
            Some(Stage::Working) => self.await_agent(),
            Some(Stage::Succeeded) => {
                self.await_retry()?;
                self.leave()
            }
            Some(Stage::Abandoned) => self.leave(),
        }
    }

    fn await_agent(&mut self) -> Flow {
        if Reboots::forced(self.host).once {
            self.spent.push(annotation::REBOOT);
            self.draft.start_operation(Stage::Booting);
            return Flow::Continue(());
        }
        let heard = self.seen.agent;
        let moment = self.draft.moment;
        let timeout = moment.policy.agent_timeout;
        let deadline = after(heard.quiet_since, timeout);
        if moment.now < deadline {
            return Flow::Break(Next::Rest(Some(deadline), Poll::Never));
        }
        self.draft.abandon(if heard.has_called {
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
    pub(super) fn leave(&self) -> Flow {
        let needs_restart = match self.draft.state() {
            _ if self.draft.stage() != Some(Stage::Succeeded) => false,
            State::Provisioning => true,
            // No agent has taken the place of the old system.
            state @ State::Deprovisioning => !spec::is_cleaned(self.host, state),
            _ => false,
        };
        let switch = if spec::stays_on(self.host) {
            needs_restart.then_some(Switch::Restart)
        } else {
            Some(Switch::Off)
        };
        Flow::Break(Next::Act(Act::Leave(switch)))
    }

    pub(super) fn absorb_outcome(&mut self) {
        let Some(Outcome { act, position: planned_at, result }) = &self.seen.outcome else {
            return;
        };
        let draft = &mut self.draft;
        let is_current = *planned_at == position(self.host);
        match (act, result) {
            (Act::Contact, Err(Failure::Login(message))) => {
                draft.status.tried_credentials = self.seen.login.clone().ok();
                draft.fail(draft.login_error(), message);
            }
            _ if !is_current => {}
            // The error to show is the one for which it was abandoned.
            (Act::Leave(_), _) if draft.stage() == Some(Stage::Abandoned) => {
                draft.status.operation = None;
            }
            (Act::Power(Switch::ShutDown), Err(_)) => {}
            (_, Err(Failure::Data(message))) => {
                draft.fail(draft.work_error(), message);
                draft.status.operation = None;
            }
            // Not a login error, which the next login would clear even if its user may only read.
            (_, Err(Failure::Bmc(message) | Failure::Login(message))) => {
                draft.fail(draft.work_error(), message);
                if *act == Act::BootAgent {
                    draft.set_stage(Stage::Abandoned);
                }
            }
            (Act::ReadInventory, Ok(hardware)) => {
                draft.status.hardware = hardware.clone().map(|it| inventory::bounded(*it));
                draft.enter(State::Preparing);
            }
            (Act::BootAgent, Ok(_)) if draft.stage() == Some(Stage::Booting) => {
                draft.set_stage(Stage::Working);
            }
            (Act::BootLive(_) | Act::Leave(_), Ok(_)) => self.conclude(),
            (Act::Power(Switch::Restart | Switch::RestartSoftly), Ok(_)) => {
                self.spent.push(annotation::REBOOT)
            }
            (Act::Contact | Act::BootAgent | Act::Power(_), Ok(_)) => {}
        }
    }

    fn conclude(&mut self) {
        let draft = &mut self.draft;
        draft.status.operation = None;
        match draft.state() {
            State::Provisioning => {
                draft.status.provisioning_fail_count = 0;
                draft.enter(State::Provisioned);
            }
            State::Preparing | State::Deprovisioning => {
                draft.enter(State::Available);
                let Provisioned { state, id, .. } = std::mem::take(draft.provisioned());
                *draft.provisioned() = Provisioned { state, id, ..Provisioned::default() };
            }
            _ => {}
        }
    }
}
