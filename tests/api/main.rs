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
mod crds;
mod deletion_protection;
mod dns_names;
mod drift;
mod guest_limits;
mod harness;
mod hcp;
mod hosts;
mod install;
mod monitoring;
mod namespaces;
mod outbound_urls;
mod pausing;
mod pod_templates;
mod pools;
mod processes;
mod provisioning;
mod publishing;
mod redfish;
mod restores;
mod retries;
mod tenant_limits;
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
        guest_limits::trials(),
        clouds::trials(),
        console::trials(),
        backups::trials(),
        restores::trials(),
        provisioning::trials(),
        redfish::trials(),
        processes::trials(),
        hosts::trials(),
        publishing::trials(),
        crds::trials(),
        deletion_protection::trials(),
        outbound_urls::trials(),
        namespaces::trials(),
        dns_names::trials(),
        validation::trials(),
        pausing::trials(),
        pod_templates::trials(),
        drift::trials(),
        hcp::trials(),
        pools::trials(),
        admission::trials(),
        monitoring::trials(),
        tenant_limits::trials(),
        install::trials(),
    ];
    let conclusion = libtest_mimic::run(&arguments, areas.into_iter().flatten().collect());
    if conclusion.has_failed() {
        harness::show_logs();
    }
    harness::stop();
    conclusion.exit_code()
}
