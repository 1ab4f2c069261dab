//! The calls that nodepool-controller makes, without Kubernetes, so that a test can kill it at any
//! of them. Its Machines are what survives, and its clock is the test's.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use hangar_cloud::{
    Account, Creation, Deletion, Egress, Error, InstanceCache, MachineCapacity, Preparation,
    Presence, Provider, State,
};
use hangar_crds::{Machine, machine::MachineSpec};
use hangar_pki::random;
use hangar_validation::Network;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::peer::{Inventory, Login, SharedPeer};
use crate::harness::WAIT_TIMEOUT;

pub(crate) const SWEEP_AFTER: Duration = Duration::from_secs(60);
/// Stands for the bootstrap token in each machine's user data.
pub(crate) const SECRET: &str = "abcdef.0123456789abcdef";
/// Peers cannot be watched.
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Operator {
    pub(crate) peer: SharedPeer,
    pub(crate) account: Account,
    pub(crate) egress: Egress,
    pub(crate) machines: Vec<Machine>,
    pub(crate) leaving: Vec<Machine>,
    pub(crate) now: Timestamp,
    pub(crate) instance_cache: InstanceCache,
    /// How often it was killed.
    pub(crate) deaths: usize,
    provider: Box<dyn Provider>,
}

impl Operator {
    /// For a new cluster, with a mark of its own.
    pub(crate) async fn new(peer: &SharedPeer) -> Result<Self> {
        let account = Account { mark: random::text::<20>()?, ..peer.account(Login::First).await? };
        let egress = Egress { exempt: vec!["127.0.0.0/8".parse()?], ..Egress::default() };
        let (provider, now) = (peer.provider(&egress)?, Timestamp::now());
        Ok(Self {
            instance_cache: InstanceCache::new(provider.open(&account)?, now),
            peer: Arc::clone(peer),
            machines: Vec::new(),
            leaving: Vec::new(),
            deaths: 0,
            account,
            egress,
            now,
            provider,
        })
    }

    /// With `count` machines running.
    pub(crate) async fn running(peer: &SharedPeer, count: usize) -> Result<Self> {
        let mut operator = Self::new(peer).await?;
        operator.add(count).await?;
        operator.converge().await?;
        Ok(operator)
    }

    pub(crate) fn restart(&mut self) -> Result<()> {
        self.provider = self.peer.provider(&self.egress)?;
        self.instance_cache = InstanceCache::new(self.provider.open(&self.account)?, self.now);
        Ok(())
    }

    pub(crate) async fn log_in(&mut self, login: Login) -> Result<()> {
        self.account =
            Account { mark: self.account.mark.clone(), ..self.peer.account(login).await? };
        self.instance_cache = InstanceCache::new(self.provider.open(&self.account)?, self.now);
        Ok(())
    }

    /// A machine that nothing has been asked for yet.
    pub(crate) fn sample(&self) -> Result<Machine> {
        let spec = MachineSpec {
            cluster: self.account.cluster.clone(),
            pool: "workers".into(),
            mark: self.account.mark.clone(),
            key: random::text::<20>()?,
            template: self.peer.template()?.into(),
            taints: Vec::new(),
            upgrade: None,
            failed_upgrade: None,
            failure_domain: None,
            node_name: None,
            provider_state: None,
            pinned_addresses: Vec::new(),
            provider_id: None,
            registered: false,
        };
        let mut machine = Machine::new(&format!("workers-{}", random::text::<5>()?), spec);
        machine.metadata.namespace = Some(self.account.cluster.control_plane_namespace());
        Ok(machine)
    }

    /// Prepares the pool, and records `count` more machines, taking its failure domains in turn.
    pub(crate) async fn add(&mut self, count: usize) -> Result<MachineCapacity> {
        let network = Network::parse(&Default::default())?;
        let prepare = async |operator: &mut Self| {
            let cloud = operator.instance_cache.cloud();
            cloud.identity().await?;
            cloud.establish().await?;
            Ok(match cloud.prepare(&operator.sample()?, &network).await? {
                Preparation::Ready(offer) => Ok(offer),
                Preparation::WaitingFor(what) => Err(what),
            })
        };
        let offer = self.until(prepare).await?;
        let mut domains = offer.failure_domains.iter().cycle();
        for _ in 0..count {
            let mut machine = self.sample()?;
            machine.spec.failure_domain = domains.next().map(|domain| domain.name.clone());
            self.machines.push(machine);
        }
        Ok(offer)
    }

    /// One reconcile of everything. It gives what is still to happen.
    pub(crate) async fn step(&mut self) -> Result<Vec<String>> {
        let (instance_cache, mut waits) = (&self.instance_cache, Vec::new());
        self.now += Duration::from_secs(1);
        instance_cache.poll().await?;
        for machine in self.machines.iter_mut().filter(|m| m.spec.provider_id.is_none()) {
            match instance_cache.create(machine, &user_data(machine), self.now).await? {
                Creation::Finished { provider_id } => machine.spec.provider_id = Some(provider_id),
                Creation::WaitingFor { what, provider_state } => {
                    machine.spec.provider_state = provider_state;
                    waits.push(what);
                }
            }
        }
        for machine in &mut self.machines {
            match instance_cache.presence(machine, self.now).await? {
                Presence::Listed(instance) if instance.state == State::Running => {
                    if !machine.spec.registered {
                        instance_cache.cloud().joined(machine).await?;
                    }
                    machine.spec.registered = machine.spec.provider_id.is_some();
                }
                Presence::Gone => bail!("{:?} was given up for gone", machine.spec.provider_id),
                other => waits.push(format!("{other:?}")),
            }
        }
        for machine in self.leaving.clone() {
            match instance_cache.delete(&machine, self.now).await? {
                Deletion::Finished => self.leaving.retain(|other| *other != machine),
                Deletion::WaitingFor(what) => waits.push(what),
            }
        }
        let all: Vec<_> =
            self.machines.iter().chain(&self.leaving).cloned().map(Arc::new).collect();
        if instance_cache.needs_sweep(&all) {
            instance_cache.sweep(&all, SWEEP_AFTER, self.now).await.1?;
            waits.push("the sweep".into());
        }
        Ok(waits)
    }

    /// Steps until nothing is left to happen, and checks that exactly the wanted machines exist.
    pub(crate) async fn converge(&mut self) -> Result<Inventory> {
        let settle = async |operator: &mut Self| {
            operator.inventory().await?;
            let waits = operator.step().await?;
            Ok(if waits.is_empty() { Ok(()) } else { Err(waits.join("; ")) })
        };
        self.until(settle).await?;
        let inventory = self.inventory().await?;
        let mut held: Vec<_> =
            inventory.instances.iter().map(|held| (&held.key, held.user_data.clone())).collect();
        let mut wanted: Vec<_> =
            self.machines.iter().map(|m| (&m.spec.key, user_data(m))).collect();
        held.sort();
        wanted.sort();
        ensure!(held == wanted, "the cloud holds {held:?}, and not {wanted:?}");
        Ok(inventory)
    }

    /// Deletes the machines and then the cluster, and checks that each leaves nothing.
    pub(crate) async fn finish(&mut self) -> Result<()> {
        self.leaving.append(&mut self.machines);
        let Inventory { attachments, .. } = self.converge().await?;
        ensure!(attachments.is_empty(), "the machines left {attachments:?}");
        self.release().await
    }

    /// Deletes the cluster alone, and checks that nothing is left.
    pub(crate) async fn release(&mut self) -> Result<()> {
        let release = async |operator: &mut Self| {
            operator.inventory().await?;
            Ok(match operator.instance_cache.release().await? {
                Deletion::Finished => Ok(()),
                Deletion::WaitingFor(what) => Err(what),
            })
        };
        self.until(release).await?;
        let left = self.inventory().await?;
        let is_clean = left.instances.is_empty() && left.attachments.is_empty();
        ensure!(is_clean && left.shared.is_empty(), "the cluster left {left:?}");
        Ok(())
    }

    pub(crate) async fn inventory(&self) -> Result<Inventory> {
        self.peer.inventory(&self.account.mark).await
    }

    /// Repeats `attempt` through waits, passing errors, and the death that a stalled call means.
    pub(crate) async fn until<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<Result<T, String>>,
    ) -> Result<T> {
        let (peer, mut deadline) = (Arc::clone(&self.peer), Instant::now() + WAIT_TIMEOUT);
        loop {
            let outcome = tokio::select! {
                outcome = attempt(self) => Some(outcome),
                () = peer.front().stalled() => None,
            };
            let waiting_for = match outcome {
                Some(Ok(Ok(done))) => return Ok(done),
                Some(Ok(Err(what))) => what,
                Some(Err(error)) => match error.downcast_ref::<Error>() {
                    Some(refusal) if !refusal.class.needs_user_action() => refusal.to_string(),
                    _ => return Err(error),
                },
                None => {
                    self.deaths += 1;
                    self.restart()?;
                    // Each death is at a call further on, so the wait for progress starts again.
                    deadline = Instant::now() + WAIT_TIMEOUT;
                    continue;
                }
            };
            ensure!(Instant::now() < deadline, "still waiting: {waiting_for}");
            self.now += Duration::from_secs(4);
            sleep(PAUSE).await;
        }
    }
}

pub(crate) fn user_data(machine: &Machine) -> String {
    format!("#cloud-config\n# {} é\ntoken: {SECRET}\n", machine.spec.key)
}
