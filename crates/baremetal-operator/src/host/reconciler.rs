//! The task that looks after one host.

use std::{pin::pin, sync::Arc, time::Duration};

use hangar_controller_kit::explain;
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{Credentials, NamespacedRef, OperationalStatus},
};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use crate::host::{
    HostController,
    api::{is_conflict, is_held},
    bmc::{self, BmcConnection, BmcTarget},
    last_tenant,
    registry::{AgentSession, HostHandle, HostSummary, System},
    secrets,
    state_machine::{
        self, BmcAction, Failure, LoginError, Next, Observed, Outcome, Poll, PowerChange, agent,
        handover, spec,
    },
};

/// For the reads and writes between two acts.
pub(super) const API_TIMEOUT: Duration = Duration::from_secs(60);
/// An agent's report or an edit explains this many in a row. A webhook can answer so for ever.
pub(super) const MAX_CONFLICT_RETRIES: usize = 2;
/// A host whose BMC takes longer goes on without its turn, so that it delays no other.
const SLOW: Duration = Duration::from_millis(500);
const SLOW_POLL: Duration = Duration::from_secs(60);
const CLOSE_POLL: Duration = Duration::from_secs(2);
const CLOSE_DEADLINE: Duration = Duration::from_secs(5);

pub(super) struct HostReconciler {
    controller: Arc<HostController>,
    handle: Arc<HostHandle>,
    /// The version of the BMC's Secret that was last read, and what it held.
    secret: Option<(Credentials, Result<hangar_redfish::Credentials, LoginError>)>,
    connection: Option<Box<BmcConnection>>,
    shutdown_requested_at: Option<Timestamp>,
    outcome: Option<Outcome>,
    was_paused: bool,
    /// The tenant that is known to be on record for the link's server.
    recorded: Option<String>,
}

pub(super) async fn within<T>(
    limit: Duration,
    calls: impl Future<Output = T>,
) -> Result<T, String> {
    timeout(limit, calls).await.map_err(|_| format!("the API did not answer in {limit:?}"))
}

impl HostReconciler {
    pub(super) fn new(controller: Arc<HostController>, handle: Arc<HostHandle>) -> Self {
        let secret = None;
        let connection = None;
        let shutdown_requested_at = None;
        let outcome = None;
        Self {
            controller,
            handle,
            secret,
            connection,
            shutdown_requested_at,
            outcome,
            was_paused: false,
            recorded: None,
        }
    }

    /// Until the host is gone, or the process stops.
    pub(super) async fn run(mut self) {
        let shutdown = self.controller.context.shutdown.clone();
        if shutdown.run_until_cancelled(self.keep()).await.is_some() {
            self.controller.registry.remove(&self.handle);
            self.controller.count_hosts();
        }
        if let Some(connection) = self.connection.take() {
            Box::pin(timeout(CLOSE_DEADLINE, connection.close())).await.ok();
        }
    }

    /// Large futures are boxed, and made only in turn, so that a waiting host takes little memory.
    async fn keep(&mut self) {
        let controller = Arc::clone(&self.controller);
        let mut retries = controller.context.retries();
        loop {
            let turn = controller.turns.acquire().await.ok();
            let span = self.handle.span();
            let started = Instant::now();
            let outcome = Box::pin(self.pass(turn).instrument(span)).await;
            controller.meter.reconciled(outcome.is_ok(), started.elapsed());
            match outcome {
                Ok(None) => return,
                Ok(Some((until, poll))) => {
                    retries = controller.context.retries();
                    self.rest(until, poll).await;
                }
                Err(error) => {
                    tracing::warn!(parent: self.handle.span(), error, "will retry");
                    retries.pause().await;
                }
            }
        }
    }

    /// Takes the host as far as it can go now, and says how to rest, unless the host is gone.
    async fn pass(
        &mut self,
        mut turn: Option<impl Sized>,
    ) -> Result<Option<(Option<Timestamp>, Poll)>, String> {
        let mut conflicts = 0;
        loop {
            let competitors = self
                .system()
                .map(|it| self.controller.registry.unverified_competitors(&self.handle, it));
            if let Some(competitors) = competitors.filter(|competitors| !competitors.is_empty()) {
                turn.take();
                self.controller.verify_competitors(&competitors).await?;
            }
            let (host, next) = match within(API_TIMEOUT, self.decide()).await? {
                Ok(Some(decided)) => decided,
                Ok(None) => return Ok(None),
                Err(error) if is_conflict(&error) && conflicts < MAX_CONFLICT_RETRIES => {
                    conflicts += 1;
                    continue;
                }
                Err(error) => return Err(explain(&error)),
            };
            conflicts = 0;
            let action = match next {
                Next::Perform(action) => action,
                Next::Wait(until, poll) => return Ok(Some((until, poll))),
                Next::Release => return Ok(Some((None, Poll::Never))),
            };
            let mut acting = pin!(self.action(&host, action));
            if timeout(SLOW, &mut acting).await.is_err() {
                turn.take();
                acting.await;
            }
        }
    }

    /// Observes, plans and records.
    async fn decide(&mut self) -> kube::Result<Option<(BareMetalHost, Next)>> {
        let controller = Arc::clone(&self.controller);
        let Some(host) = controller.read(&self.handle).await? else { return Ok(None) };
        if std::mem::replace(&mut self.was_paused, host.is_paused()) {
            self.handle.session.lock().heartbeat.quiet_since = Timestamp::now();
        }
        if host.is_paused() || host.metadata.deletion_timestamp.is_some() && !is_held(&host) {
            return Ok(Some((host, Next::Wait(None, Poll::Never))));
        }
        let observed = self.observe(&host).await?;
        let plan = state_machine::plan(&host, &observed, &controller.plan_context(&host));

        let is_detached = plan.status.operational_status == Some(OperationalStatus::Detached);
        let host = controller.write_status(host, plan.status).await?;
        // A failure counts once. A success may be needed again, to take off an annotation.
        self.outcome.take_if(|outcome| outcome.result.is_err());
        for note in &plan.skipped_steps {
            controller.context.warning(&host.object_ref(&()), "DeletionIncomplete", note).await;
        }
        let host = controller
            .write_metadata(host, plan.disks, plan.root_disk, &plan.handled_annotations)
            .await?;
        self.outcome = None;
        self.follow_operation(&host);
        self.connection.take_if(|_| is_detached);
        match observed.duplicate {
            None => self.record_tenant(&host).await?,
            Some(_) => self.recorded = None,
        }
        if plan.next == Next::Release {
            controller.release(&host).await?;
        }
        Ok(Some((host, plan.next)))
    }

    async fn observe(&mut self, host: &BareMetalHost) -> kube::Result<Observed> {
        self.follow_operation(host);
        self.read_secret(host).await?;
        self.hold_secrets(host).await?;
        let login = self.set_bmc_target(host);
        self.connection.take_if(|_| login.is_err());
        let contact = self.connection.as_ref().and_then(|connection| connection.contact.clone());
        let system = contact.as_ref().map(|contact| &contact.system);
        let duplicate = self.controller.registry.claim(&HostSummary::of(host), system).err();
        let duplicate = duplicate.map(|duplicate| duplicate.to_string());
        self.shutdown_requested_at
            .take_if(|_| contact.as_ref().is_some_and(|contact| !contact.is_on));
        let last_tenant = match system.filter(|_| handover::needs_last_tenant(host)) {
            Some(system) => last_tenant::read(&self.controller.context, system).await?,
            None => None,
        };
        let agent = self.handle.session.lock().heartbeat;
        let outcome = self.outcome.clone();
        Ok(Observed {
            login,
            contact,
            duplicate,
            last_tenant,
            agent,
            shutdown_requested_at: self.shutdown_requested_at,
            outcome,
        })
    }

    fn system(&self) -> Option<&System> {
        Some(&self.connection.as_ref()?.contact.as_ref()?.system)
    }

    async fn record_tenant(&mut self, host: &BareMetalHost) -> kube::Result<()> {
        if let Some((tenant, system)) = handover::occupant(host).zip(self.system())
            && self.recorded.as_deref() != Some(tenant)
        {
            last_tenant::write(&self.controller.context, system, &self.handle.uid, tenant).await?;
            self.recorded = Some(tenant.into());
        }
        Ok(())
    }

    async fn read_secret(&mut self, host: &BareMetalHost) -> kube::Result<()> {
        let context = &self.controller.context;
        let namespace = &self.handle.key.namespace;
        let name = spec::bmc(host).map_or("", |bmc| &bmc.credentials_name);
        let at = |credentials_version| Credentials {
            credentials: Some(NamespacedRef {
                name: Some(name.into()),
                namespace: Some(namespace.clone()),
            }),
            credentials_version,
        };
        let cached =
            self.controller.secrets.get(namespace, name).map(|observed| at(observed.version));
        if cached.is_some() && cached.as_ref() == self.secret.as_ref().map(|(read, _)| read) {
            return Ok(());
        }
        let secret = match secrets::read(context, namespace, name).await? {
            Some(secret) if host.metadata.deletion_timestamp.is_none() => {
                Some(secrets::hold(context, secret).await?)
            }
            secret => secret,
        };
        self.secret = secret.map(|it| (at(it.resource_version()), bmc::credentials(&it)));
        Ok(())
    }

    async fn hold_secrets(&self, host: &BareMetalHost) -> kube::Result<()> {
        let context = &self.controller.context;
        let namespace = &self.handle.key.namespace;
        for name in secrets::needed_for_deletion(host) {
            let observed = self.controller.secrets.get(namespace, name);
            if observed.is_some_and(|observed| !observed.is_held)
                && let Some(secret) = secrets::read(context, namespace, name).await?
            {
                secrets::hold(context, secret).await?;
            }
        }
        Ok(())
    }

    /// Points the link at the BMC that the spec names, and says with which Secret.
    fn set_bmc_target(&mut self, host: &BareMetalHost) -> Result<Credentials, LoginError> {
        spec::address(host)?;
        let bmc = spec::bmc(host);
        let (version, credentials) = self.secret.clone().ok_or_else(|| {
            let name = bmc.map_or("", |bmc| &bmc.credentials_name);
            LoginError::NoSecret(name.into())
        })?;
        let target = BmcTarget::of(host, credentials?)?;
        if self.connection.as_ref().is_none_or(|connection| connection.target != target) {
            // What the old login came to says nothing about the new one.
            self.outcome.take_if(|outcome| matches!(outcome.result, Err(Failure::Login(_))));
            self.connection = Some(Box::new(BmcConnection::new(target)));
            self.recorded = None;
        }
        Ok(version)
    }

    fn follow_operation(&self, host: &BareMetalHost) {
        let operation = agent::operation(host).map(|operation| operation.id.clone());
        let mut session = self.handle.session.lock();
        if session.operation != operation {
            *session = AgentSession::new(operation);
        }
    }

    async fn action(&mut self, host: &BareMetalHost, action: BmcAction) {
        let Some(connection) = &mut self.connection else { return };
        let result = connection.perform(&self.controller, host, &action).await;
        match action {
            BmcAction::BootAgent => {
                self.handle.session.lock().heartbeat.quiet_since = Timestamp::now()
            }
            // There is no shutdown to wait for.
            BmcAction::Power(PowerChange::ShutDown) if result.is_err() => {
                self.shutdown_requested_at = Some(Timestamp::MIN)
            }
            BmcAction::Power(PowerChange::ShutDown) => {
                self.shutdown_requested_at = Some(Timestamp::now())
            }
            _ => {}
        }
        self.outcome = Some(Outcome { action, position: state_machine::position(host), result });
    }

    async fn rest(&mut self, until: Option<Timestamp>, poll: Poll) {
        self.shutdown_requested_at.take_if(|_| poll != Poll::Closely);
        let handle = Arc::clone(&self.handle);
        loop {
            let contact =
                self.connection.as_mut().and_then(|connection| connection.contact.as_mut());
            contact.into_iter().for_each(|contact| contact.is_fresh = false);
            let left = until.map_or(Duration::MAX, |until| {
                until.duration_since(Timestamp::now()).try_into().unwrap_or_default()
            });
            let period = match poll {
                Poll::Never => Duration::MAX,
                // Hosts that settled together drift apart.
                Poll::Slowly => {
                    SLOW_POLL + SLOW_POLL / 2048 * u32::from(state_machine::jitter(&handle.uid))
                }
                Poll::Closely => CLOSE_POLL,
            };
            let is_woken = timeout(left.min(period), handle.enqueue.notified()).await.is_ok();
            if is_woken || left <= period || Box::pin(self.has_news()).await {
                return;
            }
        }
    }

    /// Asks the BMC alone, so that a settled host costs the API server nothing.
    async fn has_news(&mut self) -> bool {
        let Some(connection) = &mut self.connection else { return true };
        let gist = |connection: &BmcConnection| {
            connection.contact.as_ref().map(|it| (it.is_on, it.health.reason))
        };
        let before = gist(connection);
        if let Err(failure) = connection.contact(&self.controller).await {
            let action = BmcAction::Contact;
            let position = Default::default();
            self.outcome = Some(Outcome { action, position, result: Err(failure) });
        }
        gist(connection) != before
    }
}
