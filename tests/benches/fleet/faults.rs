//! The whole sweep of faults, and the soak.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use hangar_tests::faults::{Clusters, FAULTS, FaultRunner, Hosts, Plan, Scenario};

/// A run kills a controller at every so many writes, so as many runs kill it after each.
const STRIDE: u64 = 8;
const SEEDS: u64 = 3;
const SOAK: Duration = Duration::from_mins(30);
/// How much more memory the soak's last third may take than its middle one.
const GROWTH: f64 = 1.05;

pub(crate) fn sweep() -> Result<()> {
    both(|| sweep_of("clusters", Clusters::new()?), || sweep_of("hosts", Hosts::new()?))
}

pub(crate) fn soak() -> Result<()> {
    both(|| soak_of("clusters", Clusters::new()?), || soak_of("hosts", Hosts::new()?))
}

/// Both mostly wait.
fn both(one: fn() -> Result<()>, other: fn() -> Result<()>) -> Result<()> {
    let report = |error: &anyhow::Error| eprintln!("{error:#}");
    let other = thread::spawn(move || other().inspect_err(report));
    one().inspect_err(report).and(other.join().map_err(|_| anyhow!("a story panicked"))?)
}

fn sweep_of(name: &str, scenario: impl Scenario) -> Result<()> {
    let mut runner = FaultRunner::record_baseline(scenario)?;
    let faulty = |seed| Plan { seed, faults: FAULTS.into(), deaths: None };
    let deaths =
        (1..=STRIDE).map(|first| Plan { deaths: Some((first, STRIDE)), ..Plan::default() });
    let alone = (1..=SEEDS).map(faulty).chain(deaths).map(|plan| (plan, false));
    let overlapping = [Plan::default(), faulty(SEEDS + 1)].map(|plan| (plan, true));
    for (plan, leaders_overlap) in overlapping.into_iter().chain(alone) {
        let (Plan { seed, deaths, .. }, start) = (&plan, Instant::now());
        runner.run_with_faults(&plan, leaders_overlap)?;
        let took = start.elapsed();
        println!(
            "{name}: seed {seed}, deaths {deaths:?}, two leaders {leaders_overlap}: the same in {took:.0?}"
        );
    }
    let tally = runner.tally();
    println!("{name}: {tally:?}");
    ensure!(tally.len() > FAULTS.len(), "some fault never happened");
    Ok(())
}

fn soak_of(name: &str, scenario: impl Scenario) -> Result<()> {
    let (mut runner, start, mut samples) =
        (FaultRunner::record_baseline(scenario)?, Instant::now(), Vec::new());
    for seed in (100..).take_while(|_| start.elapsed() < SOAK) {
        runner.run_with_faults(&Plan { seed, faults: FAULTS.into(), deaths: None }, false)?;
        let memory = runner.roles().map(|role| Ok(role.usage()?.anonymous_mib));
        samples.push(memory.sum::<Result<f64>>()?);
    }
    let thirds = samples.chunks(samples.len().div_ceil(3));
    let means = Vec::from_iter(thirds.map(|part| part.iter().sum::<f64>() / part.len() as f64));
    println!("{name}: {} lives under {:?}", samples.len(), runner.tally());
    println!("{name}: anonymous memory in each third of {SOAK:?}: {means:.1?} MiB");
    ensure!(matches!(*means, [_, middle, last] if last <= middle * GROWTH), "memory grows");
    Ok(())
}
