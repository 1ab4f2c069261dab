//! Reconciles one BareMetalHost.
//!
//! ```text
//! observe (I/O) → plan (pure) → report status → apply one BMC action ─┐
//!    ▲────────────────────────────────────────────────────────────────┘
//! ```
//!
//! The status is written before the action, so that a process which is killed between the two
//! resumes where it was. A reconcile ends with the first plan that has nothing for the BMC to do.

use std::{sync::Arc, time::Duration};

use hangar_controller_kit::{Action, Reconciler, explain, release_slot_if_slow};
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{Credentials, NamespacedRef, OperationalStatus},
};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use tokio::time::timeout;

use crate::host::{
    HostController,
    api::{is_conflict, is_held},
    bmc::{self, BmcConnection, BmcTarget},
    last_tenant,
    registry::{AgentSession, HostHandle, HostSummary, System},
    secrets,
    state_machine::{
        self, BmcAction, Failure, LoginError, Next, Observed, Outcome, Plan, Poll, Position,
        PowerChange, agent, handover, spec,
    },
    watches::CachedHost,
};

/// How often a write that conflicts is tried again at once. An agent's report or an edit explains
/// this many conflicts in a row, but a webhook can answer with one for ever.
pub(super) const MAX_CONFLICT_RETRIES: usize = 2;
/// For all the Kubernetes calls between two BMC actions.
const API_TIMEOUT: Duration = Duration::from_secs(60);
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(60);
const FAST_POLL_INTERVAL: Duration = Duration::from_secs(2);
const LOGOUT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct HostReconciler(pub(super) Arc<HostController>);

/// Why a reconcile is retried. A BMC's failure is not among these: it is recorded in the status.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReconcileError {
    #[error("{}", explain(.0))]
    Api(#[from] kube::Error),
    #[error("the API did not answer in {API_TIMEOUT:?}")]
    ApiTimeout,
}

/// What one reconcile of a host leaves for the next. A restart loses it, which is safe.
#[derive(Default)]
pub(super) struct HostMemory {
    secret: Option<BmcSecret>,
    connection: Option<Box<BmcConnection>>,
    shutdown_requested_at: Option<Timestamp>,
    /// The result of the last action, until a plan has recorded it.
    outcome: Option<Outcome>,
    was_paused: bool,
    /// The tenant that is known to be on record for the connection's server.
    recorded_tenant: Option<String>,
    /// Set if the host's timer is only for a poll of the BMC.
    polling: Option<Wait>,
}

/// The BMC's Secret, as it was last read.
#[derive(Clone)]
struct BmcSecret {
    /// Its name and resource version.
    reference: Credentials,
    login: Result<hangar_redfish::Credentials, LoginError>,
}

#[derive(Clone, Copy)]
struct Wait {
    until: Option<Timestamp>,
    poll: Poll,
}

/// One reconcile of one host.
struct Reconcile<'a> {
    controller: &'a HostController,
    handle: &'a HostHandle,
    memory: &'a mut HostMemory,
}

impl Reconciler for HostReconciler {
    type Object = CachedHost;
    type Error = ReconcileError;
    /// This also sets how many reconciles may wait for slow BMCs, polls among them.
    const CONCURRENCY: usize = 64;
    /// Only a backstop. Each call has a timeout, but a BMC may take minutes over each of several.
    const TIMEOUT: Duration = Duration::from_mins(60);

    async fn reconcile(&self, host: &CachedHost) -> Result<Action, ReconcileError> {
        let controller = &*self.0;
        let Some(handle) = host.uid().and_then(|uid| controller.registry.handle(&uid)) else {
            return Ok(Action::await_change());
        };
        let mut memory = handle.memory.lock().await;
        let mut reconcile = Reconcile { controller, handle: &handle, memory: &mut memory };
        // Every action is safe to repeat, so shutdown does not wait for a BMC.
        let finished = controller.context.shutdown.run_until_cancelled(reconcile.run()).await;
        finished.unwrap_or(Ok(Action::await_change()))
    }

    /// An error in a host's status drives its state machine, so the queue's Event is the only report.
    async fn report_timeout(&self, _: &CachedHost) -> Result<(), ReconcileError> {
        Ok(())
    }
}

/// Logs out of the host's BMC, once any reconcile under way has ended.
pub(super) async fn close_session(handle: &HostHandle) {
    let connection = handle.memory.lock().await.connection.take();
    if let Some(connection) = connection {
        Box::pin(timeout(LOGOUT_TIMEOUT, connection.close())).await.ok();
    }
}

pub(super) async fn with_api_timeout<T>(
    calls: impl Future<Output = kube::Result<T>>,
) -> Result<T, ReconcileError> {
    let result = timeout(API_TIMEOUT, calls).await.map_err(|_| ReconcileError::ApiTimeout)?;
    Ok(result?)
}

impl Reconcile<'_> {
    async fn run(&mut self) -> Result<Action, ReconcileError> {
        let has_changed = self.handle.take_changed();
        if let Some(wait) = self.memory.polling.take()
            && !has_changed
            && !self.poll_bmc().await
        {
            return Ok(self.wait(wait));
        }
        let mut conflicts = 0;
        loop {
            self.verify_competitors().await?;
            match with_api_timeout(self.next_step()).await {
                Ok(Some((host, Next::Perform(action)))) => {
                    conflicts = 0;
                    self.apply(&host, action).await;
                }
                Ok(Some((_, Next::Wait(until, poll)))) => {
                    return Ok(self.wait(Wait { until, poll }));
                }
                Ok(Some((_, Next::Release)) | None) => {
                    return Ok(self.wait(Wait { until: None, poll: Poll::Never }));
                }
                Err(ReconcileError::Api(error))
                    if is_conflict(&error) && conflicts < MAX_CONFLICT_RETRIES =>
                {
                    conflicts += 1
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Observes, plans and reports. Returns the host as it was written and what to do next, or None
    /// if the host is gone, paused or already released.
    async fn next_step(&mut self) -> kube::Result<Option<(BareMetalHost, Next)>> {
        // The cache has only a summary, and a step that wipes a disk needs a fresh read anyway.
        let Some(host) = self.controller.read(self.handle).await? else { return Ok(None) };
        // Time spent paused does not count against the agent.
        if std::mem::replace(&mut self.memory.was_paused, host.is_paused()) {
            self.handle.session.lock().heartbeat.quiet_since = Timestamp::now();
        }
        if host.is_paused() || host.metadata.deletion_timestamp.is_some() && !is_held(&host) {
            return Ok(None);
        }
        self.sync_agent_session(&host);
        self.protect_secrets(&host).await?;
        let observed = self.observe(&host).await?;
        let plan = state_machine::plan(&host, &observed, &self.controller.plan_context(&host));
        let next = plan.next.clone();
        let host = self.report(host, &observed, plan).await?;
        Ok(Some((host, next)))
    }

    async fn observe(&mut self, host: &BareMetalHost) -> kube::Result<Observed> {
        let login = self.set_bmc_target(host);
        self.memory.connection.take_if(|_| login.is_err());
        let contact = self.memory.connection.as_ref().and_then(|it| it.contact.clone());
        let system = contact.as_ref().map(|contact| &contact.system);
        let duplicate = self.controller.registry.claim(&HostSummary::of(host), system).err();
        if contact.as_ref().is_some_and(|contact| !contact.is_on) {
            self.memory.shutdown_requested_at = None;
        }
        let last_tenant = match system.filter(|_| handover::needs_last_tenant(host)) {
            Some(system) => last_tenant::read(&self.controller.context, system).await?,
            None => None,
        };
        Ok(Observed {
            login,
            contact,
            duplicate: duplicate.map(|duplicate| duplicate.to_string()),
            last_tenant,
            agent: self.handle.session.lock().heartbeat,
            shutdown_requested_at: self.memory.shutdown_requested_at,
            outcome: self.memory.outcome.clone(),
        })
    }

    /// Writes the plan's status, Events and metadata, and the record of the server's tenant.
    async fn report(
        &mut self,
        host: BareMetalHost,
        observed: &Observed,
        plan: Plan,
    ) -> kube::Result<BareMetalHost> {
        let controller = self.controller;
        let is_detached = plan.status.operational_status == Some(OperationalStatus::Detached);
        let host = controller.write_status(host, plan.status).await?;
        // A failure counts once. A success may be needed again, to remove an annotation.
        self.memory.outcome.take_if(|outcome| outcome.result.is_err());
        for note in &plan.skipped_steps {
            controller.context.warning(&host.object_ref(&()), "DeletionIncomplete", note).await;
        }
        let host = controller
            .write_metadata(host, plan.disks, plan.root_disk, &plan.handled_annotations)
            .await?;
        self.memory.outcome = None;
        self.sync_agent_session(&host);
        self.memory.connection.take_if(|_| is_detached);
        if observed.duplicate.is_some() {
            self.memory.recorded_tenant = None;
        } else {
            self.record_tenant(&host).await?;
        }
        if plan.next == Next::Release {
            controller.release(&host).await?;
        }
        Ok(host)
    }

    /// Performs `action`, and keeps its outcome for the next plan.
    async fn apply(&mut self, host: &BareMetalHost, action: BmcAction) {
        let Some(connection) = &mut self.memory.connection else { return };
        let result = release_slot_if_slow(connection.perform(self.controller, host, &action)).await;
        match action {
            BmcAction::BootAgent => {
                self.handle.session.lock().heartbeat.quiet_since = Timestamp::now()
            }
            BmcAction::Power(PowerChange::ShutDown) => {
                // After a request that failed, there is no shutdown to wait for.
                let since = if result.is_ok() { Timestamp::now() } else { Timestamp::MIN };
                self.memory.shutdown_requested_at = Some(since);
            }
            _ => {}
        }
        self.memory.outcome =
            Some(Outcome { action, position: state_machine::position(host), result });
    }

    /// Ends the reconcile, and asks for another at the end of the wait or at the next poll.
    fn wait(&mut self, wait: Wait) -> Action {
        self.memory.shutdown_requested_at.take_if(|_| wait.poll != Poll::Closely);
        if let Some(contact) = self.memory.connection.as_mut().and_then(|it| it.contact.as_mut()) {
            contact.is_fresh = false;
        }
        let left = wait.until.map(|until| {
            Duration::try_from(until.duration_since(Timestamp::now())).unwrap_or_default()
        });
        // The jitter keeps hosts that settled together from being polled together.
        let jitter = SLOW_POLL_INTERVAL / 2048 * u32::from(state_machine::jitter(&self.handle.uid));
        let interval = match wait.poll {
            Poll::Never => None,
            Poll::Slowly => Some(SLOW_POLL_INTERVAL + jitter),
            Poll::Closely => Some(FAST_POLL_INTERVAL),
        };
        let next_poll = interval.filter(|&interval| left.is_none_or(|left| interval < left));
        self.memory.polling = next_poll.map(|_| wait);
        next_poll.or(left).map_or_else(Action::await_change, Action::requeue)
    }

    /// Says whether the power or the health has changed. It asks only the BMC, so that a settled
    /// host costs the API server nothing.
    async fn poll_bmc(&mut self) -> bool {
        let Some(connection) = &mut self.memory.connection else { return true };
        let reading = |connection: &BmcConnection| {
            connection.contact.as_ref().map(|it| (it.is_on, it.health.reason))
        };
        let before = reading(connection);
        if let Err(failure) = release_slot_if_slow(connection.contact(self.controller)).await {
            self.memory.outcome = Some(Outcome {
                action: BmcAction::Contact,
                position: Position::default(),
                result: Err(failure),
            });
        }
        reading(connection) != before
    }

    async fn verify_competitors(&self) -> Result<(), ReconcileError> {
        let Some(system) = self.system() else { return Ok(()) };
        let competitors = self.controller.registry.unverified_competitors(self.handle, system);
        release_slot_if_slow(self.controller.verify_competitors(&competitors)).await
    }

    fn system(&self) -> Option<&System> {
        Some(&self.memory.connection.as_ref()?.contact.as_ref()?.system)
    }

    async fn record_tenant(&mut self, host: &BareMetalHost) -> kube::Result<()> {
        if let Some((tenant, system)) = handover::occupant(host).zip(self.system())
            && self.memory.recorded_tenant.as_deref() != Some(tenant)
        {
            last_tenant::write(&self.controller.context, system, &self.handle.uid, tenant).await?;
            self.memory.recorded_tenant = Some(tenant.into());
        }
        Ok(())
    }

    /// Puts the finalizer on the Secrets that the host's deletion needs.
    async fn protect_secrets(&mut self, host: &BareMetalHost) -> kube::Result<()> {
        self.refresh_bmc_secret(host).await?;
        let context = &self.controller.context;
        let namespace = &self.handle.key.namespace;
        for name in secrets::needed_for_deletion(host) {
            let cached = self.controller.secrets.get(namespace, name);
            if cached.is_some_and(|cached| !secrets::is_held(&*cached))
                && let Some(secret) = secrets::read(context, namespace, name).await?
            {
                secrets::hold(context, secret).await?;
            }
        }
        Ok(())
    }

    /// Reads the BMC's Secret again if it has changed. The finalizer goes on first, since that too
    /// changes the version which the status records.
    async fn refresh_bmc_secret(&mut self, host: &BareMetalHost) -> kube::Result<()> {
        let context = &self.controller.context;
        let namespace = &self.handle.key.namespace;
        let name = spec::bmc(host).map_or("", |bmc| &bmc.credentials_name);
        let reference = |credentials_version| Credentials {
            credentials: Some(NamespacedRef {
                name: Some(name.into()),
                namespace: Some(namespace.clone()),
            }),
            credentials_version,
        };
        let cached =
            self.controller.secrets.get(namespace, name).map(|it| reference(it.resource_version()));
        if self.memory.secret.as_ref().is_some_and(|read| Some(&read.reference) == cached.as_ref())
        {
            return Ok(());
        }
        let secret = match secrets::read(context, namespace, name).await? {
            Some(secret) if host.metadata.deletion_timestamp.is_none() => {
                Some(secrets::hold(context, secret).await?)
            }
            secret => secret,
        };
        self.memory.secret = secret.map(|secret| BmcSecret {
            reference: reference(secret.resource_version()),
            login: bmc::credentials(&secret),
        });
        Ok(())
    }

    /// Points the connection at the BMC that the spec names, and says which Secret it logs in with.
    fn set_bmc_target(&mut self, host: &BareMetalHost) -> Result<Credentials, LoginError> {
        spec::address(host)?;
        let name = spec::bmc(host).map_or("", |bmc| &bmc.credentials_name);
        let memory = &mut *self.memory;
        let secret = memory.secret.clone().ok_or_else(|| LoginError::NoSecret(name.into()))?;
        let target = BmcTarget::of(host, secret.login?)?;
        if memory.connection.as_ref().is_none_or(|connection| connection.target != target) {
            // A failure of the old login says nothing about the new one.
            memory.outcome.take_if(|outcome| matches!(outcome.result, Err(Failure::Login(_))));
            memory.connection = Some(Box::new(BmcConnection::new(target)));
            memory.recorded_tenant = None;
        }
        Ok(secret.reference)
    }

    /// Starts a new agent session whenever the host's operation changes.
    fn sync_agent_session(&self, host: &BareMetalHost) {
        let operation = agent::operation(host).map(|operation| operation.id.clone());
        let mut session = self.handle.session.lock();
        if session.operation != operation {
            *session = AgentSession::new(operation);
        }
    }
}
