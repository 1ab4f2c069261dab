//! The API tier: Hangar's own programs, under the chart's RBAC, against a real API server.
//!
//! Nothing else runs there. No pod starts, no load balancer gets an address, and no namespace
//! finishes terminating, so a cluster gets as far as its manifests and never becomes available.

/// A trial for each function, named after it and its module.
macro_rules! trials {
    ($($test:ident),+ $(,)?) => {
        vec![$({
            let path = concat!(module_path!(), "::", stringify!($test));
            hangar_tests::trial(path.trim_start_matches("api::"), $test)
        }),+]
    };
}

mod admission;
mod api_faults;
mod backups;
mod clouds;
mod console;
mod definitions;
mod deletion;
mod destinations;
mod guests;
mod harness;
mod hcp;
mod hosts;
mod install;
mod monitoring;
mod names;
mod namespaces;
mod operations;
mod pausing;
mod pools;
mod provisioning;
mod publishing;
mod redfish;
mod repair;
mod restores;
mod retries;
mod templates;
mod tenants;
mod validation;

use std::process::ExitCode;

use libtest_mimic::Arguments;

/// Tests mostly wait, so more of them can run at once than a small machine has cores.
const THREADS: usize = 9;

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    // The slowest come first.
    let areas = [
        api_faults::trials(),
        retries::trials(),
        guests::trials(),
        clouds::trials(),
        console::trials(),
        backups::trials(),
        restores::trials(),
        provisioning::trials(),
        redfish::trials(),
        operations::trials(),
        hosts::trials(),
        publishing::trials(),
        definitions::trials(),
        deletion::trials(),
        destinations::trials(),
        namespaces::trials(),
        names::trials(),
        validation::trials(),
        pausing::trials(),
        templates::trials(),
        repair::trials(),
        hcp::trials(),
        pools::trials(),
        admission::trials(),
        monitoring::trials(),
        tenants::trials(),
        install::trials(),
    ];
    let conclusion = libtest_mimic::run(&arguments, areas.into_iter().flatten().collect());
    if conclusion.has_failed() {
        harness::show_logs();
    }
    harness::stop();
    conclusion.exit_code()
}
