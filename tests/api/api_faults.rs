//! A sample of `cargo xtask bench faults`: one run with every kind of fault at once.

use anyhow::{Result, ensure};
use hangar_tests::faults::{Clusters, FAULTS, Fault, FaultRunner, Hosts, Plan, Scenario};
use libtest_mimic::Trial;

pub(crate) fn trials() -> Vec<Trial> {
    trials![a_clusters_life_ends_the_same_under_faults, a_hosts_life_ends_the_same_under_faults]
}

fn a_clusters_life_ends_the_same_under_faults() -> Result<()> {
    sample(Clusters::new()?)
}

fn a_hosts_life_ends_the_same_under_faults() -> Result<()> {
    sample(Hosts::new()?)
}

fn sample(scenario: impl Scenario) -> Result<()> {
    let mut runner = FaultRunner::record_baseline(scenario)?;
    runner
        .run_with_faults(&Plan { seed: 1, faults: FAULTS.into(), deaths: Some((7, 29)) }, false)?;
    let tally = runner.tally();
    ensure!(
        tally.contains_key(&Fault::Death) && tally.len() > 2,
        "too little went wrong: {tally:?}"
    );
    Ok(())
}
