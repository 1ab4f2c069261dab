//! From enrolment to deletion.

use anyhow::{Context, Result, bail};
use hangar_host_protocol::{BootConfig, REPORT_PATH, SLOT_SIZE, TASK_PATH, Task};
use hangar_lab::process::wait_until;
use hangar_stand_ins::{
    bmc::{Quirk, mac},
    host_agent,
};
use hangar_tests::{
    Object,
    manifests::{merged, secret},
};
use libtest_mimic::Trial;
use reqwest::{Client, header};
use serde_json::{Value, json};

use super::{edit, installed, tasks, until_error, until_settled};
use crate::harness::{WAIT_TIMEOUT, mentions, site};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_host_is_inspected_installed_wiped_and_deleted,
        media_and_tokens_serve_one_operation,
        power_follows_the_spec_and_the_annotations,
        neither_a_restart_nor_a_lost_status_wipes_a_host,
    ]
}

fn a_host_is_inspected_installed_wiped_and_deleted() -> Result<()> {
    let site = site()?;
    let (hosts, rack, _running) = (&site.hosts, site.rack(1)?, site.controller());
    rack.bmc.press_power(0, true);
    hosts.apply([secret("links", json!({ "networkData": "links: []" }))])?;
    let spec =
        json!({ "bootMACAddress": mac(0), "raid": {}, "preprovisioningNetworkDataName": "links" });
    hosts.apply(rack.host(0, "whole", spec))?;
    let host = until_settled(hosts, "whole", "available")?;
    assert_eq!(host.at("/status/hardware/cpu/count"), 64);
    assert!(host.says("VirtualMachine", "True", "KVM") && host.is("AvailableForProvisioning"));
    assert!(host.says("AllFieldsHonored", "False", "spec.raid"));
    assert!(host.at("/status/operationHistory/inspect/end").is_string());
    assert_eq!(rack.bmc.server(0).media(), None);

    let data =
        json!({ "userData": { "name": "first-boot" }, "metaData": { "name": "first-boot" } });
    edit(hosts, "whole", merged(installed(), data))?;
    until_error(hosts, "whole", "provisioning error", "first-boot in spec.userData does not")?;
    hosts.apply([secret("first-boot", json!({ "userData": "#!x", "metaData": "row: 7" }))])?;
    assert!(until_settled(hosts, "whole", "provisioned")?.is("Ready"));
    let Some(Task::Write(written)) = rack.agents.history(0).tasks.pop() else { bail!("no write") };
    assert_eq!(written.config_drive.user_data.as_deref(), Some(&b"#!x"[..]));
    mentions(&written.config_drive.meta_data, &[r#""row":7"#, r#""local-hostname":"whole""#])?;
    assert_eq!(rack.bmc.server(0).boot_target, "Hdd");

    edit(hosts, "whole", json!({ "image": null, "online": false }))?;
    until_settled(hosts, "whole", "available")?;
    edit(hosts, "whole", installed())?;
    until_settled(hosts, "whole", "provisioned")?;

    // The order in which a namespace's deletion may take them.
    hosts.run("delete secret/whole secret/links --wait=false")?;
    hosts.delete("bmh/whole")?;
    hosts.until_gone("secret/whole")?;
    hosts.until_gone("secret/links")?;
    assert_eq!(tasks(&rack, 0), ["inspect", "clean", "erase", "write", "clean", "write", "clean"]);
    let last = rack.agents.history(0).tasks.pop();
    assert!(matches!(last, Some(Task::Clean(job)) if job.inspected.len() == 4));
    assert!(!rack.bmc.server(0).is_on);
    wait_until("the session to close", WAIT_TIMEOUT, || Ok(rack.bmc.open_sessions() == 0))?;
    assert_eq!(rack.bmc.logins(), 1);
    Ok(())
}

fn media_and_tokens_serve_one_operation() -> Result<()> {
    let site = site()?;
    let (hosts, rack, controller) = (&site.hosts, site.rack(1)?, site.controller());
    rack.agents.stall(true);
    hosts.apply([secret("static", json!({ "networkData": "links: []" }))])?;
    hosts.apply(rack.host(0, "media", json!({ "preprovisioningNetworkDataName": "static" })))?;
    wait_until("an inspection", WAIT_TIMEOUT, || Ok(tasks(&rack, 0) == ["inspect"]))?;
    let (url, boot) = rack.agents.history(0).boots.pop().context("no agent booted")?;
    assert!(url.ends_with(".iso") && !url.contains(['?', '=']));
    assert_eq!(boot.network_data.as_deref(), Some(r#"{"links":[]}"#));

    let bmc = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?;
    let (agent, origin) = host_agent::dial(&boot)?;
    let (ask, report) = (format!("{origin}{TASK_PATH}"), format!("{origin}{REPORT_PATH}"));
    let send =
        |request: reqwest::RequestBuilder| site.runtime.block_on(async { request.send().await });
    let status = |request| send(request).map(|answer| answer.status().as_u16());
    let blank = host_agent::iso();
    assert_eq!(send(bmc.head(&url))?.headers()[header::CONTENT_LENGTH], blank.len().to_string());
    let (plain_origin, path) = url.split_at(url.find("/media/").context("not a media URL")?);
    assert_eq!(
        status(bmc.get(format!("{plain_origin}{TASK_PATH}")).bearer_auth(&boot.token))?,
        404
    );
    let whole = site.runtime.block_on(send(agent.get(format!("{origin}{path}")))?.bytes())?;
    let (before, rest) = whole.split_at((blank.len() - SLOT_SIZE) / 2);
    let (slot, after) = rest.split_at(SLOT_SIZE);
    assert!(blank.starts_with(before) && blank.ends_with(after));
    assert!(BootConfig::from_slot(slot)? == boot);
    assert_eq!(status(bmc.get(&url).header(header::RANGE, "bytes=99999999-"))?, 416);
    assert_eq!(status(bmc.get(url.replace(".iso", "0.iso")))?, 404);
    assert_eq!(status(agent.get(&ask))?, 401);
    assert_eq!(status(agent.post(&report).bearer_auth(&boot.token).body("{"))?, 400);
    let too_long = " ".repeat((1 << 20) + 1);
    assert_eq!(status(agent.post(&report).bearer_auth(&boot.token).body(too_long))?, 413);

    rack.agents.stall(false);
    until_settled(hosts, "media", "available")?;
    wait_until("the ISO to go", WAIT_TIMEOUT, || Ok(status(bmc.head(&url))? == 404))?;
    rack.agents.stall(true);
    edit(hosts, "media", installed())?;
    let host = hosts.until_says("bmh/media", "Progressing", "True", "512 of 1024 MiB")?;
    assert_eq!(status(agent.get(&ask).bearer_auth(&boot.token))?, 401);

    let (url, boot) = rack.agents.history(0).boots.pop().context("no agent booted")?;
    rack.agents.fail_writes(Some(&format!("cannot use {} or {url}", boot.token)));
    rack.agents.stall(false);
    let failed = until_error(hosts, "media", "provisioning error", "cannot use")?;
    let told = json!([host.0, failed.0, hosts.get("events")?.0, controller.log()]).to_string();
    for ticket in [url.trim_end_matches(".iso"), &boot.token] {
        assert!(!told.contains(ticket.rsplit('/').next().context("no proof")?));
    }
    Ok(())
}

fn power_follows_the_spec_and_the_annotations() -> Result<()> {
    let site = site()?;
    let (hosts, rack, _running) = (&site.hosts, site.rack(2)?, site.controller());
    let annotate = |annotations: Value| {
        hosts.patch("bmh/power", json!({ "metadata": { "annotations": annotations } }))
    };
    let until_power = |is_on: bool, boots| {
        hosts.until("bmh/power", "the power", |host| {
            host.at("/metadata/annotations/reboot.metal3.io").is_null()
                && host.at("/status/poweredOn") == is_on
                && rack.bmc.server(0).boots == boots
        })
    };
    hosts.apply(rack.host(0, "power", json!({ "externallyProvisioned": true, "online": true })))?;
    until_settled(hosts, "power", "externally provisioned")?;
    annotate(json!({ "reboot.metal3.io": "" }))?;
    until_power(true, 2)?;
    annotate(json!({ "reboot.metal3.io/fence": r#"{"mode": "hard"}"# }))?;
    until_power(false, 2)?;
    annotate(json!({ "reboot.metal3.io/fence": null }))?;
    until_power(true, 3)?;

    let is_answered = |host: &Object| !host.condition("Manageable").0.is_null();
    rack.bmc.add_quirk(Quirk::IgnoresShutdown);
    annotate(json!({ "baremetalhost.metal3.io/paused": "" }))?;
    edit(hosts, "power", json!({ "online": false }))?;
    // By the end of another host's much longer way, the controller has seen that edit.
    let live = json!({ "url": "https://images.example/live.iso", "format": "live-iso" });
    hosts.apply(rack.host(1, "live", json!({ "online": true, "image": live })))?;
    until_settled(hosts, "live", "provisioned")?;
    assert_eq!(rack.bmc.server(1).media(), Some("https://images.example/live.iso"));
    assert!(rack.bmc.server(0).is_on && !is_answered(&hosts.get("bmh/power")?));
    annotate(json!({ "baremetalhost.metal3.io/paused": null }))?;
    until_power(false, 3)?;
    edit(hosts, "power", json!({ "online": true }))?;
    until_power(true, 4)?;

    annotate(json!({ "baremetalhost.metal3.io/detached": "" }))?;
    hosts.delete("bmh/power")?;
    assert!(rack.bmc.server(0).is_on && tasks(&rack, 0).is_empty());
    Ok(())
}

fn neither_a_restart_nor_a_lost_status_wipes_a_host() -> Result<()> {
    let site = site()?;
    let (hosts, rack, mut controller) = (&site.hosts, site.rack(3)?, site.controller_alone());
    let names = ["settled", "restored", "midway"];
    hosts.apply(
        [rack.host(0, names[0], installed()), rack.host(1, names[1], installed())].concat(),
    )?;
    hosts.apply(rack.host(2, names[2], json!({})))?;
    let settled = until_settled(hosts, "settled", "provisioned")?;
    until_settled(hosts, "restored", "provisioned")?;
    until_settled(hosts, "midway", "available")?;
    rack.agents.stall(true);
    edit(hosts, "midway", installed())?;
    hosts.until_says("bmh/midway", "Progressing", "True", "MiB fetched")?;

    controller.kill()?;
    let backup = hosts.get("bmh/restored")?;
    hosts.patch("bmh/restored", json!({ "metadata": { "finalizers": null } }))?;
    hosts.delete("bmh/restored")?;
    let [_, restored] = rack.host(1, "restored", installed());
    let disks = backup.at("/metadata/annotations/hangar.dev~1disks");
    let annotations = json!({ "metadata": { "annotations": { "hangar.dev/disks": disks } } });
    hosts.apply([merged(restored, annotations)])?;
    rack.agents.stall(false);
    let logins = rack.bmc.logins();
    controller.restart()?;

    for (system, name) in names.into_iter().enumerate() {
        until_settled(hosts, name, "provisioned")?;
        assert_eq!(tasks(&rack, system), ["inspect", "clean", "erase", "write"], "{name}");
        assert_eq!(rack.bmc.server(system).boots, 3, "{name}");
    }
    assert!(hosts.get("bmh/restored")?.says("Provisioned", "True", "adopted"));
    wait_until("each host's login", WAIT_TIMEOUT, || Ok(rack.bmc.logins() == logins + 3))?;
    let version = "/metadata/resourceVersion";
    assert_eq!(hosts.get("bmh/settled")?.at(version), settled.at(version));
    Ok(())
}
