//! Mistakes, and BMCs and agents that fail.

use anyhow::Result;
use axum::{http::StatusCode, response::IntoResponse};
use hangar_stand_ins::{
    bmc::{Fault, PASSWORD},
    front::Handling,
};
use hangar_tests::{Object, manifests::merged};
use libtest_mimic::Trial;
use serde_json::json;

use super::{edit, installed, tasks, until_error, until_settled};
use crate::harness::site;

const REGISTRATION: &str = "registration error";

pub(super) fn trials() -> Vec<Trial> {
    trials![
        each_correction_takes_effect_at_once,
        two_hosts_never_share_a_server,
        a_failed_write_is_shown_until_the_image_is_corrected,
        secure_boot_is_turned_off_for_the_agent_if_the_bmc_lets_it,
        bmcs_that_hang_delay_no_other_host,
    ]
}

fn each_correction_takes_effect_at_once() -> Result<()> {
    let site = site()?;
    let (hosts, rack, _running) = (&site.hosts, site.rack(2)?, site.controller());
    let point_at = |address: String| edit(hosts, "typos", json!({ "bmc": { "address": address } }));
    let spec = json!({ "inspectionMode": "fast", "bmc": { "address": "ipmi://bmc.example" } });
    let [secret, host] = rack.host(0, "typos", spec);
    hosts.apply([host])?;
    until_error(hosts, "typos", REGISTRATION, "needs IPMI")?;
    point_at(format!("redfish-virtualmedia+{}/redfish/v1/", rack.bmc.front.url()))?;
    until_error(hosts, "typos", REGISTRATION, "does not exist")?;
    hosts.apply([merged(secret, json!({ "stringData": { "password": "wrong" } }))])?;
    let host = until_error(hosts, "typos", REGISTRATION, "rejected the username or password")?;
    assert!(host.at("/status/triedCredentials").is_object());
    assert!(host.at("/status/goodCredentials").is_null());
    hosts.patch("secret/typos", json!({ "stringData": { "password": PASSWORD } }))?;
    until_error(hosts, "typos", REGISTRATION, "end the address with one of")?;
    point_at(format!("redfish+{}", rack.bmc.url(0)))?;
    until_error(hosts, "typos", REGISTRATION, "needs network boot")?;
    point_at(rack.bmc.bmc_address(0))?;

    let host = until_settled(hosts, "typos", "available")?;
    assert_eq!(host.text("/status/operationalStatus"), "OK");
    assert!(host.at("/status/hardware/ramMebibytes").is_number());
    assert_eq!((tasks(&rack, 0), rack.bmc.bad_logins()), (vec!["clean"], 1));
    Ok(())
}

fn two_hosts_never_share_a_server() -> Result<()> {
    let site = site()?;
    let (hosts, rack, _running) = (&site.hosts, site.rack(1)?, site.controller());
    let mac = json!({ "bootMACAddress": "02:00:00:00:00:aa" });
    hosts.apply(rack.host(0, "owner", merged(installed(), mac)))?;
    until_settled(hosts, "owner", "provisioned")?;
    let root = format!("redfish-virtualmedia+{}", rack.bmc.front.url());
    hosts.apply(rack.host(0, "twin", json!({ "bmc": { "address": root } })))?;
    until_error(hosts, "twin", REGISTRATION, "enrolled/owner has the same BMC System")?;
    hosts.apply(rack.host(1, "namesake", json!({ "bootMACAddress": "02:00:00:00:00:AA" })))?;
    until_error(hosts, "namesake", REGISTRATION, "enrolled/owner has the same boot MAC")?;
    hosts.delete("bmh/namesake")?;
    assert_eq!(tasks(&rack, 0), ["inspect", "clean", "erase", "write"]);

    hosts.delete("bmh/owner")?;
    until_settled(hosts, "twin", "available").map(drop)
}

fn a_failed_write_is_shown_until_the_image_is_corrected() -> Result<()> {
    let site = site()?;
    let (hosts, rack, _running) = (&site.hosts, site.rack(1)?, site.controller());
    rack.agents.fail_writes(Some(&format!("the checksum differs {}", "x".repeat(500_000))));
    hosts.apply(rack.host(
        0,
        "corrupt",
        merged(installed(), json!({ "bootMode": "UEFISecureBoot" })),
    ))?;
    until_error(hosts, "corrupt", "provisioning error", "the checksum differs")?;
    let host =
        hosts.until("bmh/corrupt", "power off", |host| host.at("/status/poweredOn") == false)?;
    assert_eq!(host.at("/status/provisioningFailCount"), 1);
    assert!(host.text("/status/errorMessage").len() <= 2000);

    rack.agents.fail_writes(None);
    edit(hosts, "corrupt", json!({ "image": { "checksum": "11" } }))?;
    assert!(until_settled(hosts, "corrupt", "provisioned")?.is("Ready"));
    assert_eq!(tasks(&rack, 0), ["inspect", "clean", "erase", "write", "write"]);
    assert!(rack.bmc.server(0).secure_boot);
    Ok(())
}

fn secure_boot_is_turned_off_for_the_agent_if_the_bmc_lets_it() -> Result<()> {
    let site = site()?;
    let (hosts, rack, _running) = (&site.hosts, site.rack(1)?, site.controller());
    let secure = merged(installed(), json!({ "bootMode": "UEFISecureBoot" }));
    hosts.apply(rack.host(0, "secure", secure))?;
    until_settled(hosts, "secure", "provisioned")?;

    rack.bmc.front.decide(|call| {
        if call.uri.path().ends_with("/keys") {
            Handling::Answer(StatusCode::FORBIDDEN.into_response())
        } else {
            Handling::Pass
        }
    });
    edit(hosts, "secure", json!({ "bootMode": "UEFI", "image": null, "online": false }))?;
    until_settled(hosts, "secure", "available")?;
    assert!(rack.bmc.server(0).secure_boot);

    rack.bmc.behave();
    edit(hosts, "secure", installed())?;
    until_settled(hosts, "secure", "provisioned")?;
    assert!(!rack.bmc.server(0).secure_boot);
    Ok(())
}

/// More of them hang than the controller works on at once.
fn bmcs_that_hang_delay_no_other_host() -> Result<()> {
    const HUNG: usize = 17;
    let site = site()?;
    let (hosts, _running) = (&site.hosts, site.controller());
    let (hung, well) = (site.rack(HUNG)?, site.rack(1)?);
    hung.bmc.misbehave(Fault::Hang, None);
    let login = json!({ "bmc": { "credentialsName": "well" } });
    let [secret, host] = well.host(0, "well", json!({ "externallyProvisioned": true }));
    let waiting = (0..HUNG).map(|n| hung.host(n, &format!("hung-{n}"), login.clone()));
    hosts.apply([secret].into_iter().chain(waiting.map(|[_, host]| host)).chain([host]))?;
    let well = until_settled(hosts, "well", "externally provisioned")?;

    // Had it waited its turn, it would have registered only after one of them had failed.
    let registered = well.text("/status/operationHistory/register/end");
    let is_hung = |host: &Object| host.name().starts_with("hung-");
    for host in hosts.list("bmh")?.into_iter().filter(is_hung) {
        let has_failed = host.at("/status/errorType").is_string();
        assert!(!has_failed || host.text("/status/lastUpdated") > registered);
    }
    Ok(())
}
