//! A host controller, for the hosts of two namespaces.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use anyhow::Result;
use hangar_lab::free_ports;
use hangar_tests::{
    Cluster, Environment,
    rack::{Hub, Rack},
};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::{Management, Role, with_platform_apis};

pub(crate) struct Site {
    /// Each test keeps to hosts and a BMC of its own.
    pub(crate) hosts: Cluster,
    pub(crate) others: Cluster,
    pub(crate) runtime: Runtime,
    controller: RwLock<Role>,
    hub: Hub,
    /// Their hosts outlive a test, and must not find another test's BMC on a port that was freed.
    racks: Mutex<Vec<Arc<Rack>>>,
    _management: Arc<Management>,
}

impl Site {
    pub(super) fn start() -> Result<Self> {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let (management, [tls, plain]) = (with_platform_apis()?, free_ports()?);
        let (hosts, hub) = (management.admin.namespace("enrolled")?, Hub::new(tls, Some(plain))?);
        // No test outlasts the first, so whatever is tried again was woken by a change.
        let limits = ["--first-retry=1h", "--shutdown-timeout=1s"].map(String::from);
        let others = management.admin.namespace("enrolled-apart")?;
        let also = vec![format!("--namespace={}", others.namespace)];
        let arguments = [hub.arguments(&hosts.namespace), also, limits.into()].concat();
        let role = Role::start_as(
            &management,
            "hangar-host-controller",
            &arguments,
            Environment::default(),
        )?;
        role.until_leads()?;
        let (runtime, controller) = (Runtime::new()?, role.into());
        Ok(Self {
            hosts,
            others,
            runtime,
            controller,
            hub,
            racks: Mutex::default(),
            _management: management,
        })
    }

    pub(crate) fn rack(&self, servers: usize) -> Result<Arc<Rack>> {
        let rack = Arc::new(self.runtime.block_on(self.hub.rack(servers))?);
        self.racks.lock().push(Arc::clone(&rack));
        Ok(rack)
    }

    /// It is not restarted while this is held.
    pub(crate) fn controller(&self) -> RwLockReadGuard<'_, Role> {
        self.controller.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn controller_alone(&self) -> RwLockWriteGuard<'_, Role> {
        self.controller.write().unwrap_or_else(PoisonError::into_inner)
    }
}
