//! Verifies other namespaces' claims on a server, before a host takes it.
//!
//! Anyone can name a MAC address or a BMC, so such a claim counts only with a login. A host that is
//! paused, detached or just restored has not logged in, and would lose a server that is in use. So
//! its login is tried on its behalf, once, and only to read.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use hangar_controller_kit::explain;
use tokio::time::timeout;

use crate::host::{
    Controller,
    bmc::{self, Link, Target},
    reconciler::{API_DEADLINE, within},
    registry::{Seat, Summary, System},
    secrets,
    state_machine::spec,
};

/// The longest that a competing host whose BMC hangs can delay another.
const LOGIN_DEADLINE: Duration = Duration::from_secs(60);

impl Controller {
    pub(crate) async fn try_rivals(&self, rivals: &[Arc<Seat>]) -> Result<(), String> {
        let trials = rivals.iter().map(|rival| self.try_rival(rival));
        join_all(trials).await.into_iter().collect()
    }

    async fn try_rival(&self, seat: &Seat) -> Result<(), String> {
        let read = within(API_DEADLINE, self.login_of(seat)).await?;
        if let Some((host, target)) = read.map_err(|error| explain(&error))?
            && let Some(system) = self.system_at(target).await
        {
            // If it is refused, its own reconcile reports that.
            self.fleet.claim(&host, Some(&system)).ok();
        }
        self.fleet.note_trial(seat);
        Ok(())
    }

    async fn login_of(&self, seat: &Seat) -> kube::Result<Option<(Summary, Target)>> {
        let host = match self.read(seat).await {
            // Its owner could keep it unreadable for ever, which must not block this host.
            Ok(None) | Err(kube::Error::SerdeError(_)) => return Ok(None),
            Ok(Some(host)) => host,
            Err(error) => return Err(error),
        };
        let name = spec::bmc(&host).map_or("", |bmc| &bmc.credentials_name);
        let secret = secrets::read(&self.context, &seat.key.namespace, name).await?;
        let target = secret.and_then(|it| Target::of(&host, bmc::credentials(&it).ok()?).ok());
        Ok(target.map(|target| (Summary::of(&host), target)))
    }

    async fn system_at(&self, target: Target) -> Option<System> {
        let mut link = Link::new(target);
        timeout(LOGIN_DEADLINE, link.contact(self)).await.ok()?.ok()?;
        // Dropping the connection closes its session.
        link.contact.map(|contact| contact.system)
    }
}
