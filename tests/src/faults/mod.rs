//! Runs a scenario against controllers whose API server misbehaves, and checks after each step that
//! all is as it was in an undisturbed run.

mod clusters;
mod hosts;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use hangar_stand_ins::fault_proxy::FaultProxy;
pub use hangar_stand_ins::fault_proxy::{Fault, Plan};
use tokio::runtime::Runtime;

pub use self::{clusters::Clusters, hosts::Hosts};
use crate::{Management, Role};

/// Only a failure takes this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);
/// What a scenario looks at is spread over several servers, and cannot be watched as one.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const RESTART_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// A state counts once it has been seen this often in a row.
const STABLE_POLLS: u32 = 3;
/// A leader that has lost its lease notices within a few seconds.
const OVERLAP: Duration = Duration::from_secs(4);

/// Every fault but death, each often enough to meet most steps.
pub const FAULTS: [(Fault, u32); 7] = [
    (Fault::LostAnswer, 40),
    (Fault::Conflict, 15),
    (Fault::TooManyRequests, 40),
    (Fault::ServerError, 40),
    (Fault::DelayedEvent, 6),
    (Fault::BrokenWatch, 25),
    (Fault::DroppedEvents, 25),
];

/// A user's steps, which end with everything deleted.
pub trait Scenario {
    /// One action of the user's.
    type Step: Copy + std::fmt::Debug + 'static;
    /// The steps, in the order in which they are taken.
    const STEPS: &[Self::Step];
    /// The roles of `hangar` that run under faults.
    const CONTROLLERS: &[&str];

    /// The API server that the controllers work against.
    fn management(&self) -> &Management;
    /// The runtime that serves the fault proxies.
    fn runtime(&self) -> &Runtime;
    /// Starts `controller` behind `proxy`. With `is_rival`, it is a second, overlapping leader.
    fn start(&self, controller: &str, proxy: SocketAddr, is_rival: bool) -> Result<Role>;
    /// Takes `step`, without waiting for its effect.
    fn take(&mut self, step: Self::Step) -> Result<()>;
    /// Whether the controllers have finished what `step` asked for.
    fn is_done(&self, step: Self::Step) -> Result<bool>;
    /// A line for each fact, with nothing in it that is random.
    fn state(&self) -> Result<Vec<String>>;
}

/// Starts the lines that two leaders may change, since each can make what the other then removes.
const TOTAL: &str = "in all:";

/// Runs a scenario under faults, and compares each step's state with that of an undisturbed run.
pub struct FaultRunner<S> {
    leaders: Vec<ProxiedRole>,
    /// They run only during an overlap.
    rivals: Vec<ProxiedRole>,
    /// The state after each step of an undisturbed run.
    expected: Vec<Vec<String>>,
    scenario: S,
}

struct ProxiedRole {
    role: Role,
    fault_proxy: FaultProxy,
}

impl<S: Scenario> FaultRunner<S> {
    /// Starts the controllers, and runs the scenario undisturbed.
    pub fn record_baseline(scenario: S) -> Result<Self> {
        let leaders = start_controllers(&scenario, false)?;
        let mut runner = Self { leaders, rivals: Vec::new(), expected: Vec::new(), scenario };
        for &step in S::STEPS {
            runner.scenario.take(step)?;
            let state = runner.until(None, |scenario, _| scenario.is_done(step));
            runner.expected.push(state?.map_err(|last| anyhow::anyhow!("{step:?}: {last:#?}"))?);
        }
        Ok(runner)
    }

    /// Runs it under `plan`, and perhaps with a second leader at the start of each step.
    pub fn run_with_faults(&mut self, plan: &Plan, leaders_overlap: bool) -> Result<()> {
        if leaders_overlap && self.rivals.is_empty() {
            let admin = &self.scenario.management().admin;
            admin.run("create role rivals --resource=leases --verb=get,patch")?;
            admin.run("create rolebinding rivals --role=rivals --group=system:serviceaccounts")?;
            self.rivals = start_controllers(&self.scenario, true)?;
        }
        self.leaders.iter().for_each(|proxied| proxied.fault_proxy.follow(plan.clone()));
        for (&step, expected) in S::STEPS.iter().zip(self.expected.clone()) {
            if leaders_overlap {
                self.rivals.iter_mut().try_for_each(|rival| rival.role.restart())?;
            }
            self.scenario.take(step)?;
            let differences = |state: &[String]| {
                let mut counts = BTreeMap::<_, i32>::new();
                for (lines, sign) in [(state, 1), (&expected, -1)] {
                    lines.iter().for_each(|line| *counts.entry(line.clone()).or_default() += sign);
                }
                counts.retain(|line, n| *n != 0 && !(leaders_overlap && line.starts_with(TOTAL)));
                counts
            };
            let overlap_ends = leaders_overlap.then(|| Instant::now() + OVERLAP);
            if let Err(last) =
                self.until(overlap_ends, |_, state| Ok(differences(state).is_empty()))?
            {
                let logs = String::from_iter(self.roles().map(Role::log_tail));
                bail!(
                    "{step:?} under {plan:?} ends with more or fewer of {:#?}\n{logs}",
                    differences(&last)
                );
            }
        }
        Ok(())
    }

    /// The controllers' processes, without the second leaders.
    pub fn roles(&self) -> impl Iterator<Item = &Role> {
        self.leaders.iter().map(|proxied| &proxied.role)
    }

    /// How often each fault has happened so far.
    pub fn tally(&self) -> BTreeMap<Fault, u32> {
        let mut tally = BTreeMap::new();
        for (fault, count) in self.leaders.iter().flat_map(|proxied| proxied.fault_proxy.tally()) {
            *tally.entry(fault).or_default() += count;
        }
        tally
    }

    /// The state that passes `test` and lasts, or else the last one seen.
    fn until(
        &mut self,
        mut overlap_ends: Option<Instant>,
        test: impl Fn(&S, &[String]) -> Result<bool>,
    ) -> Result<Result<Vec<String>, Vec<String>>> {
        let (deadline, mut last, mut looks) = (Instant::now() + WAIT_TIMEOUT, Vec::new(), 0);
        while looks < STABLE_POLLS {
            let next_look = Instant::now() + POLL_INTERVAL;
            while Instant::now() < next_look {
                for ProxiedRole { role, fault_proxy } in &mut self.leaders {
                    fault_proxy.execute(|| role.kill())?;
                    role.keep_running()?;
                }
                sleep(RESTART_CHECK_INTERVAL);
            }
            if overlap_ends.take_if(|end| *end < Instant::now()).is_some() {
                self.rivals.iter_mut().try_for_each(|rival| rival.role.kill())?;
            }
            let state = self.scenario.state()?;
            let holds = overlap_ends.is_none() && test(&self.scenario, &state)?;
            looks = if holds && (looks == 0 || state == last) { looks + 1 } else { 0 };
            if !holds && Instant::now() > deadline {
                return Ok(Err(state));
            }
            last = state;
        }
        Ok(Ok(last))
    }
}

fn start_controllers<S: Scenario>(scenario: &S, is_rival: bool) -> Result<Vec<ProxiedRole>> {
    let (origin, authority) = scenario.management().origin()?;
    let start = |controller: &&str| {
        let fault_proxy =
            scenario.runtime().block_on(FaultProxy::start(&origin, &authority, is_rival))?;
        let role = scenario.start(controller, fault_proxy.address, is_rival)?;
        role.until_leads().with_context(|| format!("{controller} does not start"))?;
        Ok(ProxiedRole { role, fault_proxy })
    };
    S::CONTROLLERS.iter().map(start).collect()
}

/// The type and status of each condition.
fn conditions(object: &crate::Object) -> impl Iterator<Item = String> {
    object.items("/status/conditions").into_iter().map(|condition| {
        let kind = condition.text("/type");
        format!("{} is {kind}: {}", object.name(), object.condition(kind).text("/status"))
    })
}
