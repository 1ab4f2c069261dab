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
    Controller,
    api::{is_held, is_superseded},
    bmc::{self, Link, Target},
    last_tenant,
    registry::{Seat, Summary, System, Visit},
    secrets,
    state_machine::{
        self, Act, Failure, LoginError, Next, Outcome, Poll, Seen, Switch, agent, handover, spec,
    },
};

/// For the reads and writes between two acts.
pub(crate) const API_DEADLINE: Duration = Duration::from_secs(60);
/// An agent's report or an edit explains this many in a row. A webhook can answer so for ever.
pub(crate) const CONFLICTS: usize = 2;
/// A host whose BMC takes longer goes on without its turn, so that it delays no other.
const SLOW: Duration = Duration::from_millis(500);
const SLOW_POLL: Duration = Duration::from_secs(60);
const CLOSE_POLL: Duration = Duration::from_secs(2);
const CLOSE_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Keeper {
    controller: Arc<Controller>,
    seat: Arc<Seat>,
    /// The version of the BMC's Secret that was last read, and what it held.
    secret: Option<(Credentials, Result<hangar_redfish::Credentials, LoginError>)>,
    link: Option<Box<Link>>,
    asked_off: Option<Timestamp>,
    outcome: Option<Outcome>,
    was_paused: bool,
    /// The tenant that is known to be on record for the link's server.
    recorded: Option<String>,
}

pub(crate) async fn within<T>(
    limit: Duration,
    calls: impl Future<Output = T>,
) -> Result<T, String> {
    timeout(limit, calls).await.map_err(|_| format!("the API did not answer in {limit:?}"))
}

impl Keeper {
    pub(crate) fn new(controller: Arc<Controller>, seat: Arc<Seat>) -> Self {
        let secret = None;
        let link = None;
        let asked_off = None;
        let outcome = None;
        Self {
            controller,
            seat,
            secret,
            link,
            asked_off,
            outcome,
            was_paused: false,
            recorded: None,
        }
    }

    /// Until the host is gone, or the process stops.
    pub(crate) async fn run(mut self) {
        let shutdown = self.controller.context.shutdown.clone();
        if shutdown.run_until_cancelled(self.keep()).await.is_some() {
            self.controller.fleet.remove(&self.seat);
            self.controller.count_hosts();
        }
        if let Some(link) = self.link.take() {
            Box::pin(timeout(CLOSE_DEADLINE, link.close())).await.ok();
        }
    }

    /// Large futures are boxed, and made only in turn, so that a waiting host takes little memory.
    async fn keep(&mut self) {
        let controller = Arc::clone(&self.controller);
        let mut retries = controller.context.retries();
        loop {
            let turn = controller.turns.acquire().await.ok();
            let span = self.seat.span();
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
                    tracing::warn!(parent: self.seat.span(), error, "will retry");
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
            let rivals =
                self.system().map(|it| self.controller.fleet.untried_rivals(&self.seat, it));
            if let Some(rivals) = rivals.filter(|rivals| !rivals.is_empty()) {
                turn.take();
                self.controller.try_rivals(&rivals).await?;
            }
            let (host, next) = match within(API_DEADLINE, self.decide()).await? {
                Ok(Some(decided)) => decided,
                Ok(None) => return Ok(None),
                Err(error) if is_superseded(&error) && conflicts < CONFLICTS => {
                    conflicts += 1;
                    continue;
                }
                Err(error) => return Err(explain(&error)),
            };
            conflicts = 0;
            let act = match next {
                Next::Act(act) => act,
                Next::Rest(until, poll) => return Ok(Some((until, poll))),
                Next::Release => return Ok(Some((None, Poll::Never))),
            };
            let mut acting = pin!(self.act(&host, act));
            if timeout(SLOW, &mut acting).await.is_err() {
                turn.take();
                acting.await;
            }
        }
    }

    /// Observes, plans and records.
    async fn decide(&mut self) -> kube::Result<Option<(BareMetalHost, Next)>> {
        let controller = Arc::clone(&self.controller);
        let Some(host) = controller.read(&self.seat).await? else { return Ok(None) };
        if std::mem::replace(&mut self.was_paused, host.is_paused()) {
            self.seat.visit.lock().heard.quiet_since = Timestamp::now();
        }
        if host.is_paused() || host.metadata.deletion_timestamp.is_some() && !is_held(&host) {
            return Ok(Some((host, Next::Rest(None, Poll::Never))));
        }
        let seen = self.observe(&host).await?;
        let plan = state_machine::plan(&host, &seen, &controller.moment(&host));

        let is_detached = plan.status.operational_status == Some(OperationalStatus::Detached);
        let host = controller.write_status(host, plan.status).await?;
        // A failure counts once. A success may be needed again, to take off an annotation.
        self.outcome.take_if(|outcome| outcome.result.is_err());
        for note in &plan.given_up {
            controller.context.warning(&host.object_ref(&()), "DeletionIncomplete", note).await;
        }
        let host = controller.write_metadata(host, plan.disks, plan.root_disk, &plan.spent).await?;
        self.outcome = None;
        self.follow_operation(&host);
        self.link.take_if(|_| is_detached);
        match seen.twin {
            None => self.record_tenant(&host).await?,
            Some(_) => self.recorded = None,
        }
        if plan.next == Next::Release {
            controller.release(&host).await?;
        }
        Ok(Some((host, plan.next)))
    }

    async fn observe(&mut self, host: &BareMetalHost) -> kube::Result<Seen> {
        self.follow_operation(host);
        self.read_secret(host).await?;
        self.hold_secrets(host).await?;
        let login = self.aim(host);
        self.link.take_if(|_| login.is_err());
        let contact = self.link.as_ref().and_then(|link| link.contact.clone());
        let system = contact.as_ref().map(|contact| &contact.system);
        let twin = self.controller.fleet.claim(&Summary::of(host), system).err();
        let twin = twin.map(|duplicate| duplicate.to_string());
        self.asked_off.take_if(|_| contact.as_ref().is_some_and(|contact| !contact.is_on));
        let last_tenant = match system.filter(|_| handover::needs_last_tenant(host)) {
            Some(system) => last_tenant::read(&self.controller.context, system).await?,
            None => None,
        };
        let agent = self.seat.visit.lock().heard;
        let outcome = self.outcome.clone();
        Ok(Seen { login, contact, twin, last_tenant, agent, asked_off: self.asked_off, outcome })
    }

    fn system(&self) -> Option<&System> {
        Some(&self.link.as_ref()?.contact.as_ref()?.system)
    }

    async fn record_tenant(&mut self, host: &BareMetalHost) -> kube::Result<()> {
        if let Some((tenant, system)) = handover::occupant(host).zip(self.system())
            && self.recorded.as_deref() != Some(tenant)
        {
            last_tenant::write(&self.controller.context, system, &self.seat.uid, tenant).await?;
            self.recorded = Some(tenant.into());
        }
        Ok(())
    }

    async fn read_secret(&mut self, host: &BareMetalHost) -> kube::Result<()> {
        let context = &self.controller.context;
        let namespace = &self.seat.key.namespace;
        let name = spec::bmc(host).map_or("", |bmc| &bmc.credentials_name);
        let at = |credentials_version| Credentials {
            credentials: Some(NamespacedRef {
                name: Some(name.into()),
                namespace: Some(namespace.clone()),
            }),
            credentials_version,
        };
        let cached = self.controller.secrets.get(namespace, name).map(|seen| at(seen.version));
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
        let namespace = &self.seat.key.namespace;
        for name in secrets::to_hold(host) {
            let seen = self.controller.secrets.get(namespace, name);
            if seen.is_some_and(|seen| !seen.is_held)
                && let Some(secret) = secrets::read(context, namespace, name).await?
            {
                secrets::hold(context, secret).await?;
            }
        }
        Ok(())
    }

    /// Points the link at the BMC that the spec names, and says with which Secret.
    fn aim(&mut self, host: &BareMetalHost) -> Result<Credentials, LoginError> {
        spec::address(host)?;
        let bmc = spec::bmc(host);
        let (version, credentials) = self.secret.clone().ok_or_else(|| {
            let name = bmc.map_or("", |bmc| &bmc.credentials_name);
            LoginError::NoSecret(name.into())
        })?;
        let target = Target::of(host, credentials?)?;
        if self.link.as_ref().is_none_or(|link| link.target != target) {
            // What the old login came to says nothing about the new one.
            self.outcome.take_if(|outcome| matches!(outcome.result, Err(Failure::Login(_))));
            self.link = Some(Box::new(Link::new(target)));
            self.recorded = None;
        }
        Ok(version)
    }

    fn follow_operation(&self, host: &BareMetalHost) {
        let operation = agent::operation(host).map(|operation| operation.id.clone());
        let mut visit = self.seat.visit.lock();
        if visit.operation != operation {
            *visit = Visit::new(operation);
        }
    }

    async fn act(&mut self, host: &BareMetalHost, act: Act) {
        let Some(link) = &mut self.link else { return };
        let result = link.perform(&self.controller, host, &act).await;
        match act {
            Act::BootAgent => self.seat.visit.lock().heard.quiet_since = Timestamp::now(),
            // There is no shutdown to wait for.
            Act::Power(Switch::ShutDown) if result.is_err() => {
                self.asked_off = Some(Timestamp::MIN)
            }
            Act::Power(Switch::ShutDown) => self.asked_off = Some(Timestamp::now()),
            _ => {}
        }
        self.outcome = Some(Outcome { act, position: state_machine::position(host), result });
    }

    async fn rest(&mut self, until: Option<Timestamp>, poll: Poll) {
        self.asked_off.take_if(|_| poll != Poll::Closely);
        let seat = Arc::clone(&self.seat);
        loop {
            let contact = self.link.as_mut().and_then(|link| link.contact.as_mut());
            contact.into_iter().for_each(|contact| contact.is_fresh = false);
            let left = until.map_or(Duration::MAX, |until| {
                until.duration_since(Timestamp::now()).try_into().unwrap_or_default()
            });
            let period = match poll {
                Poll::Never => Duration::MAX,
                // Hosts that settled together drift apart.
                Poll::Slowly => {
                    SLOW_POLL + SLOW_POLL / 2048 * u32::from(state_machine::spread(&seat.uid))
                }
                Poll::Closely => CLOSE_POLL,
            };
            let is_woken = timeout(left.min(period), seat.enqueue.notified()).await.is_ok();
            if is_woken || left <= period || Box::pin(self.has_news()).await {
                return;
            }
        }
    }

    /// Asks the BMC alone, so that a settled host costs the API server nothing.
    async fn has_news(&mut self) -> bool {
        let Some(link) = &mut self.link else { return true };
        let gist = |link: &Link| link.contact.as_ref().map(|it| (it.is_on, it.health.reason));
        let before = gist(link);
        if let Err(failure) = link.contact(&self.controller).await {
            let act = Act::Contact;
            let position = Default::default();
            self.outcome = Some(Outcome { act, position, result: Err(failure) });
        }
        gist(link) != before
    }
}
