//! Drives the planner through random histories: edits, failures, stale reports and crashes.
//!
//! The world holds the truth about each machine, and the planner sees only its last report. A
//! failure prints a shortest history, and `PROPTEST_RNG_SEED` picks other histories.

use std::{sync::Arc, time::Duration};

use hangar_crds::{
    machine::{FailedUpgrade, MachinePhase},
    release::UserDataFormat,
};
use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(300);
const POLICY: RepairPolicy = RepairPolicy {
    not_ready_timeout: TIMEOUT,
    startup_timeout: Duration::from_secs(900),
    max_unhealthy: None,
    has_ready_peer: false,
    is_restored: false,
};
/// Machines of this configuration never join, and upgrades to it fail.
const BROKEN: u8 = 0;

#[derive(Clone, Debug)]
enum Event {
    Resize(usize),
    Edit {
        config: u8,
        hardware: u8,
    },
    SetLimits(usize, usize),
    Mark(usize),
    /// A machine joins, finishes its upgrade, or finishes leaving.
    Progress(usize),
    Die(usize),
    Vanish(usize),
    /// Every worker loses the API, or gets it back.
    Partition(bool),
    /// The controller loses sight of the cluster, or gets it back.
    Unobservable(bool),
    /// One machine's report catches up with the truth.
    Report(usize),
    Wait(u64),
    /// A reconcile that crashes after this many writes.
    Reconcile(usize),
    Restart,
}

/// Most events are the pool's ordinary work, so that rollouts get far before the next upset.
fn event(dice: u32) -> Event {
    let kind = dice % 100;
    let n = (dice / 100) as usize;
    match kind {
        0..25 => Event::Report(n),
        25..50 => Event::Reconcile(n % 6),
        50..75 => Event::Progress(n),
        75..82 => Event::Wait(n as u64 % 400),
        82..86 => Event::Edit { config: (n % 4) as u8, hardware: (n / 4 % 2) as u8 },
        86..88 => Event::Resize(n % 7),
        88..90 => Event::Die(n),
        90..93 => Event::Partition(n.is_multiple_of(3)),
        93..96 => Event::Unobservable(n.is_multiple_of(3)),
        96 => Event::SetLimits(n % 3, n / 3 % 3),
        97 => Event::Mark(n),
        98 => Event::Vanish(n),
        _ => Event::Restart,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Truth {
    Booting,
    Alive,
    Dead,
    Vanished,
}

struct Server {
    report: Member,
    truth: Truth,
    upgrade_to: Option<(u8, u8)>,
}

struct World {
    servers: Vec<Server>,
    size: usize,
    template: (u8, u8),
    rolling_update: RollingUpdateLimits,
    is_in_place: bool,
    is_partitioned: bool,
    is_unobservable: bool,
    is_held: bool,
    observed_since: ObservedSince,
    now: Timestamp,
    serial: usize,
}

fn describe((config, hardware): (u8, u8)) -> Arc<MachineTemplate> {
    let sources = [(Source::Config, config.to_string()), (Source::Platform, hardware.to_string())];
    Arc::new(MachineTemplate {
        revision: format!("{config}/{hardware}"),
        sources: sources.into(),
        user_data: if hardware == 0 { UserDataFormat::CloudInit } else { UserDataFormat::Ignition },
        ..MachineTemplate::default()
    })
}

impl World {
    fn new(size: usize, is_in_place: bool) -> Self {
        let mut world = Self {
            servers: Vec::new(),
            size,
            template: (1, 0),
            rolling_update: RollingUpdateLimits { surge: 1, unavailable: 0 },
            is_in_place,
            is_partitioned: false,
            is_unobservable: false,
            is_held: false,
            observed_since: ObservedSince::default(),
            now: Timestamp::UNIX_EPOCH,
            serial: 0,
        };
        world.settle();
        world
    }

    fn happen(&mut self, event: &Event) {
        let count = self.servers.len();
        match *event {
            Event::Resize(size) => self.size = size,
            Event::Edit { config, hardware } => self.template = (config, hardware),
            Event::SetLimits(surge, unavailable) if surge + unavailable > 0 => {
                self.rolling_update = RollingUpdateLimits { surge, unavailable };
            }
            Event::Partition(is_partitioned) => self.is_partitioned = is_partitioned,
            Event::Unobservable(is_unobservable) => self.is_unobservable = is_unobservable,
            Event::Wait(seconds) => self.now += Duration::from_secs(seconds),
            Event::Reconcile(writes) => self.reconcile(writes),
            Event::Restart => self.observed_since = ObservedSince::default(),
            Event::Mark(n) if count > 0 => {
                self.servers[n % count].report.is_marked_for_deletion = true
            }
            Event::Progress(n) if count > 0 => self.progress(n % count),
            Event::Die(n) if count > 0 && self.servers[n % count].truth == Truth::Alive => {
                self.servers[n % count].truth = Truth::Dead;
            }
            Event::Vanish(n) if count > 0 => self.servers[n % count].truth = Truth::Vanished,
            Event::Report(n) if count > 0 => self.report(n % count),
            _ => {}
        }
    }

    fn progress(&mut self, index: usize) {
        let server = &mut self.servers[index];
        let is_broken = server.report.template.revision.starts_with(&BROKEN.to_string());
        match (server.truth, server.upgrade_to) {
            _ if server.report.is_deleting => drop(self.servers.remove(index)),
            _ if self.is_partitioned => {}
            (Truth::Booting, _) if !is_broken => server.truth = Truth::Alive,
            (Truth::Alive, Some(target)) => {
                let template = describe(target);
                if target.0 == BROKEN {
                    let revision = template.revision.clone();
                    let message = String::new();
                    server.report.failed_upgrade = Some(FailedUpgrade { revision, message });
                } else {
                    server.report.template = template;
                }
                (server.upgrade_to, server.report.is_upgrading) = (None, false);
            }
            _ => {}
        }
    }

    fn report(&mut self, index: usize) {
        let Server { report, truth, .. } = &mut self.servers[index];
        let since = match report.health {
            Health::NotReadySince(since) => since,
            _ => self.now,
        };
        (report.phase, report.health) = match *truth {
            _ if self.is_unobservable => (MachinePhase::Unknown, Health::NoKnownFault),
            Truth::Vanished => (MachinePhase::Failed, Health::InstanceGone),
            Truth::Alive if !self.is_partitioned => (MachinePhase::Ready, Health::NoKnownFault),
            _ if !report.has_joined => (MachinePhase::Joining, Health::NoKnownFault),
            _ => (MachinePhase::NotReady, Health::NotReadySince(since)),
        };
        report.has_joined |= report.phase == MachinePhase::Ready;
    }

    fn reconcile(&mut self, mut writes: usize) {
        let template = describe(self.template);
        let members = self.members();
        let goal = Goal {
            size: self.size,
            wanted: (!self.is_unobservable).then_some(&template),
            rolling_update: Some(self.rolling_update),
            in_place: self.is_in_place.then_some(self.rolling_update.unavailable.max(1)),
            holds: Holds::default(),
        };
        let mut step = goal.step(&members);
        self.check_step(&goal, &members, &step);
        let repair = POLICY.plan(&goal, &members, &mut self.observed_since, self.now);
        self.is_held = matches!(repair, Repair::Held(_));
        if let Repair::Replace { name, .. } = repair
            && step == Step::default()
        {
            self.check_repair(&members, &name);
            step.delete.push(name);
        }

        let mut survives = || writes.checked_sub(1).map(|left| writes = left).is_some();
        for Server { report, upgrade_to, .. } in &mut self.servers {
            report.is_deleting |= step.delete.contains(&report.name) && survives();
            if step.upgrade.contains(&report.name) && survives() {
                (*upgrade_to, report.is_upgrading) = (Some(self.template), true);
            }
        }
        for place in
            goal.failure_domains(["a", "b"], &members).take(step.create).take_while(|_| survives())
        {
            self.serial += 1;
            let report = Member {
                name: self.serial.to_string(),
                template: Arc::clone(&template),
                failure_domain: place.map(Into::into),
                created: self.now,
                ..Member::default()
            };
            self.servers.push(Server { report, truth: Truth::Booting, upgrade_to: None });
        }
    }

    fn check_step(&self, goal: &Goal, members: &[Member], step: &Step) {
        let is_taken = |m: &Member| step.delete.contains(&m.name) || step.upgrade.contains(&m.name);
        // Outside a rollout, a machine that is leaving is replaced at once.
        let is_rolling = members.iter().any(|member| goal.needs_replacing(member));
        let counted = members.iter().filter(|member| is_rolling || !member.is_deleting).count();
        let most = self.size + if is_rolling { self.rolling_update.surge } else { 0 };
        assert!(step.create == 0 || counted + step.create <= most, "the surge is exceeded");

        // A mark outranks readiness: the user has chosen what a shrinking pool gives up.
        let ready = members.iter().filter(|member| member.is_ready());
        let left = ready.clone().filter(|m| !is_taken(m) || m.is_marked_for_deletion).count();
        let allowed = goal.in_place.unwrap_or(self.rolling_update.unavailable);
        assert!(left >= ready.count().min(self.size.saturating_sub(allowed)), "too few are Ready");

        let lasting = members.iter().filter(|m| !m.is_deleting && !goal.needs_replacing(m));
        let kept = lasting.clone().filter(|member| !step.delete.contains(&member.name)).count();
        assert!(kept >= lasting.count().min(self.size), "a machine is lost needlessly");
        let made_from = || members.iter().filter(|m| !m.is_deleting).map(|m| &m.template.revision);
        let is_in_mid_rollout = made_from().min() != made_from().max();
        let is_held = self.is_unobservable && is_in_mid_rollout && self.size > 0;
        assert!(!is_held || step.delete.is_empty(), "an outage costs a machine");
        assert!(step.upgrade.is_empty() || goal.failed_upgrade(members).is_none());
    }

    fn check_repair(&self, members: &[Member], name: &str) {
        assert!(!self.is_unobservable && members.iter().all(|m| !m.is_deleting), "repairs overlap");
        let repaired = members.iter().find(|member| member.name == name).unwrap();
        match repaired.health {
            Health::InstanceGone => {}
            Health::NotReadySince(since) => {
                assert!(since + TIMEOUT <= self.now);
                assert!(members.iter().any(Member::is_ready), "a pool that is cut off is repaired");
            }
            Health::NoKnownFault => assert!(!repaired.has_joined, "a healthy machine is repaired"),
        }
    }

    /// With no more faults, and a person deleting what repair will not touch.
    fn settle(&mut self) {
        (self.is_partitioned, self.is_unobservable) = (false, false);
        self.template.0 = self.template.0.max(BROKEN + 1);
        for _ in 0..60 {
            (0..self.servers.len()).rev().for_each(|index| self.progress(index));
            (0..self.servers.len()).for_each(|index| self.report(index));
            self.reconcile(usize::MAX);
            self.now += TIMEOUT;
            if self.has_converged() {
                break;
            }
            if self.is_held {
                let broken =
                    self.servers.iter_mut().filter(|s| s.report.health != Health::NoKnownFault);
                broken.take(1).for_each(|server| server.report.is_deleting = true);
            }
        }
        assert!(self.has_converged(), "{:#?}", self.members());
    }

    fn has_converged(&self) -> bool {
        let template = describe(self.template);
        let is_done = |s: &Server| {
            s.truth == Truth::Alive && s.report.is_ready() && s.report.template == template
        };
        self.servers.len() == self.size && self.servers.iter().all(is_done)
    }

    fn members(&self) -> Vec<Member> {
        self.servers.iter().map(|server| server.report.clone()).collect()
    }
}

fn config() -> ProptestConfig {
    let config = ProptestConfig { cases: 4000, failure_persistence: None, ..Default::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(7), ..config },
        RngSeed::Fixed(_) => config,
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_history_keeps_the_bounds_and_converges(
        size in 0..6usize,
        is_in_place: bool,
        history in prop::collection::vec(any::<u32>().prop_map(event), 0..200),
    ) {
        let mut world = World::new(size, is_in_place);
        history.iter().for_each(|event| world.happen(event));
        world.settle();
    }
}
