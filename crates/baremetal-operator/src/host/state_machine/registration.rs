//! Logging in to the BMC, and making sure which server is behind it.

use hangar_crds::bare_metal_host::{ErrorType, State, annotation};
use hangar_host_protocol::pin;

use super::{Act, Contact, Disks, Flow, Life, Next, Poll, adoption, annotations, spec};
use crate::host::registry::System;

impl<'a> Life<'a> {
    /// Continues only if the BMC accepts the current credentials, and no other host has the server.
    pub(super) fn contact(&mut self) -> Flow<&'a Contact> {
        let seen = self.seen;
        if seen.twin.is_some() {
            self.yield_server()?;
        }
        let login = match (&seen.login, &seen.twin) {
            (Err(error), _) => return self.stall(self.draft.login_error(), &error.to_string()),
            (_, Some(fault)) => return self.stall(self.draft.login_error(), fault),
            (Ok(login), None) => login,
        };
        let was_tried = self.draft.status.tried_credentials.as_ref() == Some(login);
        let Some(contact) = &seen.contact else {
            if was_tried && self.draft.has_login_error() {
                self.await_retry()?;
            }
            return Flow::Break(Next::Act(Act::Contact));
        };
        // Another user may be allowed what the last was not.
        if self.draft.has_login_error() || !was_tried {
            self.draft.clear_error();
        }
        let status = &mut self.draft.status;
        status.tried_credentials = Some(login.clone());
        status.good_credentials = Some(login.clone());
        status.powered_on = contact.is_on;
        if status.system.as_deref().is_some_and(|old| System::parse(old).url != contact.system.url)
        {
            // It may be the same server at a new address, so disks that are kept stay protected.
            self.is_unpinned = !pin::keeps_data(self.host) && self.disks != Some(Disks::InUse);
            self.forget_server()?;
        }
        self.draft.status.system = Some(contact.system.to_string());
        Flow::Continue(contact)
    }

    /// Gives the server up to another host. A host that is in use keeps its `status.system`.
    fn yield_server(&mut self) -> Flow {
        self.draft.status.operation = None;
        self.draft.status.tenant = None;
        if self.draft.status.system.is_some() && self.disks != Some(Disks::InUse) {
            self.forget_server()?;
            self.draft.status.system = None;
        }
        Flow::Continue(())
    }

    /// Drops the inventory and the operation, which may have been another server's.
    fn forget_server(&mut self) -> Flow {
        use State::{Available, Inspecting, Preparing, Registering};
        self.draft.status.operation = None;
        self.draft.status.tenant = None;
        if !matches!(self.draft.state(), Registering | Inspecting | Preparing | Available) {
            return Flow::Continue(());
        }
        self.draft.status.hardware = None;
        self.draft.enter(Registering);
        if self.disks != Some(Disks::Free) {
            return Flow::Continue(());
        }
        // The record is written after the status, which must show the old server until then.
        self.disks = Some(Disks::ToClean);
        Flow::Break(Next::Rest(Some(self.draft.moment.now), Poll::Never))
    }

    pub(super) fn register(&mut self) -> Flow {
        let state = match spec::cannot_boot_media(self.host) {
            _ if spec::is_external(self.host) => State::ExternallyProvisioned,
            _ if self.disks == Some(Disks::InUse) => return self.await_owner(),
            // The address may be corrected only in this state.
            Some(fault) => return self.stall(ErrorType::Registration, &fault),
            None if self.draft.status.hardware.is_some() => State::Preparing,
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
        self.stall(ErrorType::Registration, &fault)
    }
}
