//! Workers on the simulated Prism Central.

use anyhow::{Result, ensure};
use hangar_lab::clouds::Cloud;

use crate::clouds::run_example_cluster;

pub(crate) fn workers_join_in_two_prism_elements() -> Result<()> {
    run_example_cluster(Cloud::Nutanix, |clusters, guest| {
        // Prism Central assigned these, and no other is in the kubelets' certificates.
        let nodes = guest.list("nodes")?;
        for machine in clusters.within("clusters-hcp01").list("machines.hangar.dev")? {
            let assigned = machine.text("/status/addresses/0");
            let mut own = nodes.iter().filter(|node| node.name() == machine.name());
            let has_it = own.any(|node| node.text("/status/addresses/0/address") == assigned);
            ensure!(has_it, "no Node {} has the address {assigned:?}", machine.name());
        }
        Ok(())
    })
}

pub(crate) fn day_two_operations() -> Result<()> {
    crate::clouds::day_two(Cloud::Nutanix)
}
