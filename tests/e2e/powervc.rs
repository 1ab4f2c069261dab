//! PowerVC, played by OpenStack's own services.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    clouds::{Cloud, inventory},
    process::wait_until,
};
use hangar_stand_ins::hypervisor;
use serde_json::json;

use crate::clouds::run_example_cluster;

pub(crate) fn workers_join_with_site_addresses() -> Result<()> {
    run_example_cluster(Cloud::PowerVc, |clusters, _| {
        wait_until("the Ignition configs to leave Swift", Duration::from_secs(120), || {
            Ok(inventory(Cloud::PowerVc)?.others.iter().all(|other| other.starts_with("port ")))
        })?;
        let (ports, booted) =
            (inventory(Cloud::PowerVc)?.others, hypervisor::machines(Cloud::PowerVc)?);
        let machines = clusters.within("clusters-hcp01").list("machines.hangar.dev")?;
        ensure!((machines.len(), ports.len()) == (2, 2), "{machines:?} have {ports:?}");
        for machine in machines {
            let address = booted.get(machine.name()).context("it has not booted")?.address();
            assert_eq!(machine.text("/spec/template/userData"), "Ignition");
            assert_eq!(machine.at("/spec/pinnedAddresses"), &json!([address]));
            let is_neutrons = ports.iter().any(|port| port.ends_with(&format!(" {address}")));
            ensure!(!is_neutrons, "{address} is among {ports:?}");
        }
        Ok(())
    })
}

pub(crate) fn day_two_operations() -> Result<()> {
    crate::clouds::day_two(Cloud::PowerVc)
}
