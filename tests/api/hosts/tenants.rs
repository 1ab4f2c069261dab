//! Hosts and servers that more than one namespace has to do with.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use hangar_host_protocol::Task;
use hangar_stand_ins::bmc::mac;
use hangar_tests::{manifests::merged, rack::Rack};
use libtest_mimic::Trial;
use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};

use super::{edit, installed, tasks, until_error, until_settled};
use crate::harness::{Site, site};

const REGISTRATION: &str = "registration error";

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_server_is_erased_before_it_runs_for_another_namespace,
        data_that_was_kept_does_not_pass_to_a_host_in_another_namespace,
        the_agent_is_told_of_a_disk_that_a_neighbour_has_too,
        a_host_that_only_names_a_server_holds_up_no_other_namespace,
        a_server_in_use_is_not_taken_by_another_namespace_under_any_address,
    ]
}

/// The server's address through a port that is forwarded to its BMC.
fn second_address(site: &Site, rack: &Rack, system: usize) -> Result<Value> {
    let bmc = rack.bmc.front.address;
    let listener = site.runtime.block_on(TcpListener::bind(SocketAddr::new(bmc.ip(), 0)))?;
    let port = listener.local_addr()?.to_string();
    site.runtime.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            tokio::spawn(async move {
                copy_bidirectional(&mut near, &mut TcpStream::connect(bmc).await?).await
            });
        }
    });
    let address = rack.bmc.bmc_address(system).replace(&bmc.to_string(), &port);
    Ok(json!({ "bmc": { "address": address } }))
}

fn a_server_is_erased_before_it_runs_for_another_namespace() -> Result<()> {
    let site = site()?;
    let (hosts, rack, _running) = (&site.hosts, site.rack(1)?, site.controller());
    let claim =
        |namespace| merged(installed(), json!({ "consumerRef": { "namespace": namespace } }));
    let release = || {
        edit(hosts, "lent", json!({ "image": null, "online": false }))?;
        until_settled(hosts, "lent", "available")
    };
    hosts.apply(rack.host(0, "lent", json!({})))?;
    until_settled(hosts, "lent", "available")?;
    for _ in 0..2 {
        edit(hosts, "lent", claim("team-a"))?;
        until_settled(hosts, "lent", "provisioned")?;
        release()?;
    }
    assert_eq!(tasks(&rack, 0).split_off(2), ["erase", "write", "clean", "write", "clean"]);

    rack.agents.stall_erasures(true);
    edit(hosts, "lent", claim("team-b"))?;
    let host = hosts.until_says("bmh/lent", "Progressing", "True", "2048 of 4096 GiB")?;
    assert_eq!(host.text("/status/tenant"), "team-a");
    rack.agents.stall_erasures(false);
    let host = until_settled(hosts, "lent", "provisioned")?;
    assert_eq!(host.text("/status/tenant"), "team-b");
    assert_eq!(tasks(&rack, 0).split_off(7), ["erase", "write"]);
    let pin = host.text("/metadata/annotations/hangar.dev~1root-disk");
    assert_eq!(pin, r#"{"disk":{"serialNumber":"S000000000"}}"#);
    Ok(())
}

fn data_that_was_kept_does_not_pass_to_a_host_in_another_namespace() -> Result<()> {
    let site = site()?;
    let (rack, _running) = (site.rack(1)?, site.controller());
    let hints = json!({ "deviceName": "/dev/nvme0n1" });
    let kept = json!({ "automatedCleaningMode": "disabled", "rootDeviceHints": hints });
    let kept = merged(installed(), kept);
    site.hosts.apply(rack.host(0, "kept", kept.clone()))?;
    until_settled(&site.hosts, "kept", "provisioned")?;
    site.hosts.delete("bmh/kept")?;

    site.others.apply(rack.host(0, "kept", merged(kept, second_address(&site, &rack, 0)?)))?;
    until_error(&site.others, "kept", "provisioning error", "data of the namespace enrolled")?;
    assert_eq!(tasks(&rack, 0), ["inspect", "write", "inspect"]);
    edit(&site.others, "kept", json!({ "automatedCleaningMode": "metadata" }))?;
    until_settled(&site.others, "kept", "provisioned")?;
    assert_eq!(tasks(&rack, 0).split_off(3), ["erase", "write"]);
    Ok(())
}

fn the_agent_is_told_of_a_disk_that_a_neighbour_has_too() -> Result<()> {
    let site = site()?;
    let (rack, _running) = (site.rack(3)?, site.controller());
    let inventory = json!({ "storage": [{ "name": "/dev/sda", "wwnWithExtension": "0x1" }] });
    let given = json!({ "inspect.metal3.io/hardwaredetails": inventory.to_string() });
    let enrolments = [
        (&site.hosts, "first", None),
        (&site.others, "stranger", None),
        (&site.hosts, "second", Some("first")),
    ];
    for (system, (hosts, name, expected)) in enrolments.into_iter().enumerate() {
        let spec = json!({ "inspectionMode": "disabled", "bootMACAddress": mac(800 + system) });
        let [secret, host] = rack.host(system, name, spec);
        hosts.apply([secret, merged(host, json!({ "metadata": { "annotations": given } }))])?;
        until_settled(hosts, name, "available")?;
        let Some(Task::Clean(job)) = rack.agents.history(system).tasks.pop() else {
            bail!("{name} was not cleaned");
        };
        assert_eq!(job.sharing.other_hosts.into_values().next().as_deref(), expected, "{name}");
    }
    Ok(())
}

fn a_host_that_only_names_a_server_holds_up_no_other_namespace() -> Result<()> {
    let site = site()?;
    let (rack, elsewhere, _running) = (site.rack(2)?, site.rack(1)?, site.controller());
    let in_use = |spec| merged(json!({ "externallyProvisioned": true }), spec);
    let same_mac = json!({ "bootMACAddress": mac(700) });
    site.others.apply(elsewhere.host(0, "same-mac", in_use(same_mac.clone())))?;
    until_settled(&site.others, "same-mac", "externally provisioned")?;
    let [secret, host] = rack.host(0, "no-login", in_use(json!({})));
    site.others.apply([merged(secret, json!({ "stringData": { "password": "wrong" } })), host])?;
    until_error(&site.others, "no-login", REGISTRATION, "rejected the username or password")?;

    site.hosts.apply(rack.host(0, "rightful", same_mac))?;
    until_settled(&site.hosts, "rightful", "available").map(drop)
}

fn a_server_in_use_is_not_taken_by_another_namespace_under_any_address() -> Result<()> {
    let site = site()?;
    let (rack, _running) = (site.rack(2)?, site.controller());
    let (in_use, alias) =
        (json!({ "externallyProvisioned": true }), second_address(&site, &rack, 0)?);
    site.hosts.apply(rack.host(0, "running", in_use.clone()))?;
    until_settled(&site.hosts, "running", "externally provisioned")?;
    site.others.apply(rack.host(0, "alias", alias))?;
    until_error(&site.others, "alias", REGISTRATION, "enrolled/running has the same BMC System")?;

    // As in the middle of a move, it has never logged in.
    let [secret, host] = rack.host(1, "paused", in_use);
    let paused = json!({ "metadata": { "annotations": { "baremetalhost.metal3.io/paused": "" } } });
    site.hosts.apply([secret, merged(host, paused)])?;
    site.others.apply(rack.host(1, "eager", json!({})))?;
    until_error(&site.others, "eager", REGISTRATION, "enrolled/paused has the same BMC System")?;
    assert_eq!((rack.bmc.server(0).boots, rack.bmc.server(1).boots), (0, 0));
    Ok(())
}
