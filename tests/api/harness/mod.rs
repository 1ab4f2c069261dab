//! The servers that tests share. Each starts when it is first needed.

mod etcd;
mod hosted;
mod hosts;
mod webhook;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
pub(crate) use hangar_tests::{Management, Role, get, render_chart};
use libtest_mimic::Trial;

pub(crate) use self::{
    hosted::{CLUSTER, ETCD, Hosted, node_port, versions},
    hosts::Site,
    webhook::{Admission, warnings},
};

/// Only a failure takes this long.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

static RUNNING: Shared<Hangar> = Shared::new(Hangar::start);
static SITE: Shared<Site> = Shared::new(Site::start);
static IDLE: Shared<Management> = Shared::new(Management::with_crds);
static WITH_PLATFORM_APIS: Shared<Management> = Shared::new(Management::with_platform_apis);

/// A whole installation.
pub(crate) struct Hangar {
    pub(crate) clusters: Role,
    pub(crate) pools: Role,
    pub(crate) admission: Admission,
    pub(crate) management: Management,
}

impl Hangar {
    fn start() -> Result<Self> {
        let management = Management::with_chart()?;
        let [clusters, pools] = management.run_controllers()?;
        let admission = Admission::start(&management)?;
        Ok(Self { clusters, pools, admission, management })
    }

    pub(crate) fn roles(&self) -> [&Role; 3] {
        [&self.clusters, &self.pools, &self.admission.role]
    }
}

/// The installation, in which each test keeps to namespaces of its own.
pub(crate) fn hangar() -> Result<Arc<Hangar>> {
    RUNNING.get()
}

/// A server with the CRDs, where no controller acts on what is stored.
pub(crate) fn idle() -> Result<Arc<Management>> {
    IDLE.get()
}

/// A server with the chart, KubeVirt's CRDs and the hosts', and no controller.
pub(crate) fn with_platform_apis() -> Result<Arc<Management>> {
    WITH_PLATFORM_APIS.get()
}

pub(crate) fn site() -> Result<Arc<Site>> {
    SITE.get()
}

pub(crate) fn show_logs() {
    if let Some(Ok(site)) = &*SITE.slot() {
        eprintln!("{}", site.controller().log());
    }
    if let Some(Ok(hangar)) = &*RUNNING.slot() {
        hangar.roles().iter().for_each(|role| eprintln!("{}", role.log()));
    }
}

/// Statics are never dropped, and would leave their files behind.
pub(crate) fn stop() {
    RUNNING.slot().take();
    SITE.slot().take();
    IDLE.slot().take();
    WITH_PLATFORM_APIS.slot().take();
}

/// A trial that runs `case` on a runtime of its own.
pub(crate) fn async_trial<F: Future<Output = Result<()>>>(
    name: String,
    case: impl FnOnce() -> F + Send + 'static,
) -> Trial {
    Trial::test(name, move || {
        // An error means that another trial came first.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(case()).map_err(|error| format!("{error:#}").into())
    })
}

/// Checks that `text` holds every one of `parts`.
pub(crate) fn mentions(text: &str, parts: &[&str]) -> Result<()> {
    let missing: Vec<_> = parts.iter().filter(|&part| !text.contains(part)).collect();
    ensure!(missing.is_empty(), "expected {missing:?} in: {text}");
    Ok(())
}

/// Checks that a command failed, and that its complaint holds every one of `parts`.
pub(crate) fn refused<T>(outcome: Result<T>, parts: &[&str]) -> Result<()> {
    let Err(error) = outcome else { bail!("expected a refusal with {parts:?}") };
    // What comes first is the command itself, whose arguments must not count.
    match error.to_string().split_once("` failed ") {
        Some((_, complaint)) => mentions(complaint, parts),
        None => Err(error),
    }
}

struct Shared<T> {
    start: fn() -> Result<T>,
    slot: Mutex<Option<Result<Arc<T>>>>,
}

impl<T> Shared<T> {
    const fn new(start: fn() -> Result<T>) -> Self {
        Self { start, slot: Mutex::new(None) }
    }

    fn get(&self) -> Result<Arc<T>> {
        match self.slot().get_or_insert_with(|| (self.start)().map(Arc::new)) {
            Ok(shared) => Ok(Arc::clone(shared)),
            Err(error) => Err(anyhow!("the shared server did not start: {error:#}")),
        }
    }

    fn slot(&self) -> MutexGuard<'_, Option<Result<Arc<T>>>> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
