//! Logging in to the BMC, and making sure which server is behind it.

use hangar_crds::bare_metal_host::{ErrorType, State, annotation};
use hangar_host_protocol::pin;

use super::{
    BmcAction, Contact, DiskState, Flow, Next, Poll, StateMachine, adoption, annotations, spec,
};
use crate::host::registry::System;

impl<'a> StateMachine<'a> {
    /// Continues only if the BMC accepts the current credentials, and no other host has the server.
    pub(super) fn contact(&mut self) -> Flow<&'a Contact> {
        let observed = self.observed;
        if observed.duplicate.is_some() {
            self.give_up_server()?;
        }
        let login = match (&observed.login, &observed.duplicate) {
            (Err(error), _) => {
                return self.block_on_fault(self.builder.login_error(), &error.to_string());
            }
            (_, Some(fault)) => return self.block_on_fault(self.builder.login_error(), fault),
            (Ok(login), None) => login,
        };
        let was_login_tried = self.builder.status.tried_credentials.as_ref() == Some(login);
        let Some(contact) = &observed.contact else {
            if was_login_tried && self.builder.has_login_error() {
                self.await_retry()?;
            }
            return Flow::Break(Next::Perform(BmcAction::Contact));
        };
        // Another user may be allowed what the last was not.
        if self.builder.has_login_error() || !was_login_tried {
            self.builder.clear_error();
        }
        let status = &mut self.builder.status;
        status.tried_credentials = Some(login.clone());
        status.good_credentials = Some(login.clone());
        status.powered_on = contact.is_on;
        if status.system.as_deref().is_some_and(|old| System::parse(old).url != contact.system.url)
        {
            // It may be the same server at a new address, so disks that are kept stay protected.
            self.is_unpinned = !pin::keeps_data(self.host) && self.disks != Some(DiskState::InUse);
            self.forget_server()?;
        }
        self.builder.status.system = Some(contact.system.to_string());
        Flow::Continue(contact)
    }

    /// Gives the server up to another host. A host that is in use keeps its `status.system`.
    fn give_up_server(&mut self) -> Flow {
        self.builder.status.operation = None;
        self.builder.status.tenant = None;
        if self.builder.status.system.is_some() && self.disks != Some(DiskState::InUse) {
            self.forget_server()?;
            self.builder.status.system = None;
        }
        Flow::Continue(())
    }

    /// Drops the inventory and the operation, which may have been another server's.
    fn forget_server(&mut self) -> Flow {
        use State::{Available, Inspecting, Preparing, Registering};
        self.builder.status.operation = None;
        self.builder.status.tenant = None;
        if !matches!(self.builder.state(), Registering | Inspecting | Preparing | Available) {
            return Flow::Continue(());
        }
        self.builder.status.hardware = None;
        self.builder.enter(Registering);
        if self.disks != Some(DiskState::Free) {
            return Flow::Continue(());
        }
        // The record is written after the status, which must show the old server until then.
        self.disks = Some(DiskState::ToClean);
        Flow::Break(Next::Wait(Some(self.builder.context.now), Poll::Never))
    }

    pub(super) fn register(&mut self) -> Flow {
        let state = match spec::cannot_boot_media(self.host) {
            _ if spec::is_external(self.host) => State::ExternallyProvisioned,
            _ if self.disks == Some(DiskState::InUse) => return self.await_owner(),
            // The address may be corrected only in this state.
            Some(fault) => return self.block_on_fault(ErrorType::Registration, &fault),
            None if self.builder.status.hardware.is_some() => State::Preparing,
            None if annotations::is_inspected(self.host) => State::Inspecting,
            None => State::Preparing,
        };
        self.enter(state)
    }

    /// The disks are in use, and only a person can say by what.
    fn await_owner(&mut self) -> Flow {
        if adoption::is_adopted(self.host, self.disks) {
            self.adopt();
            return Flow::Continue(());
        }
        let fault = format!(
            "the disks are in use, and there is no image or consumerRef: set spec.image to keep \
             what the server runs, or annotate the host with {}=to-clean to wipe it",
            annotation::DISKS
        );
        self.block_on_fault(ErrorType::Registration, &fault)
    }
}
