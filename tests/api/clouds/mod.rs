//! Each backend against its peer: the contract that all of them keep, and what only it does.

mod api_server;
mod aws;
mod baremetal;
mod contract;
mod kills;
mod kubevirt;
mod nutanix;
mod operator;
mod peer;
mod powervc;

use libtest_mimic::Trial;

pub(crate) fn trials() -> Vec<Trial> {
    let backends = [
        powervc::trials(),
        nutanix::trials(),
        aws::trials(),
        kubevirt::trials(),
        baremetal::trials(),
    ];
    backends.into_iter().flatten().collect()
}
