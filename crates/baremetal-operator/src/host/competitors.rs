//! Verifies other namespaces' claims on a server, before a host takes it.
//!
//! Anyone can name a MAC address or a BMC, so such a claim counts only with a login. A host that is
//! paused, detached or just restored has not logged in, and would lose a server that is in use. So
//! its login is tried on its behalf, once, and only to read.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::timeout;

use crate::host::{
    HostController,
    bmc::{self, BmcConnection, BmcTarget},
    reconciler::{ReconcileError, with_api_timeout},
    registry::{HostHandle, HostSummary, System},
    secrets,
    state_machine::spec,
};

/// The longest that a competing host whose BMC hangs can delay another.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

impl HostController {
    pub(super) async fn verify_competitors(
        &self,
        competitors: &[Arc<HostHandle>],
    ) -> Result<(), ReconcileError> {
        let checks = competitors.iter().map(|competitor| self.verify_competitor(competitor));
        join_all(checks).await.into_iter().collect()
    }

    async fn verify_competitor(&self, handle: &HostHandle) -> Result<(), ReconcileError> {
        if let Some((host, target)) = with_api_timeout(self.login_of(handle)).await?
            && let Some(system) = self.system_at(target).await
        {
            // If it is refused, its own reconcile reports that.
            self.registry.claim(&host, Some(&system)).ok();
        }
        self.registry.mark_verified(handle);
        Ok(())
    }

    async fn login_of(
        &self,
        handle: &HostHandle,
    ) -> kube::Result<Option<(HostSummary, BmcTarget)>> {
        let host = match self.read(handle).await {
            // Its owner could keep it unreadable for ever, which must not block this host.
            Ok(None) | Err(kube::Error::SerdeError(_)) => return Ok(None),
            Ok(Some(host)) => host,
            Err(error) => return Err(error),
        };
        let name = spec::bmc(&host).map_or("", |bmc| &bmc.credentials_name);
        let secret = secrets::read(&self.context, &handle.key.namespace, name).await?;
        let target = secret.and_then(|it| BmcTarget::of(&host, bmc::credentials(&it).ok()?).ok());
        Ok(target.map(|target| (HostSummary::of(&host), target)))
    }

    async fn system_at(&self, target: BmcTarget) -> Option<System> {
        let mut connection = BmcConnection::new(target);
        timeout(LOGIN_TIMEOUT, connection.contact(self)).await.ok()?.ok()?;
        // Dropping the connection closes its session.
        connection.contact.map(|contact| contact.system)
    }
}
