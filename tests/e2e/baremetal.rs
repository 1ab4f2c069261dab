//! A worker on an emulated UEFI server, whose BMC is sushy-tools, from a hub on AWS.

use std::{
    cell::LazyCell,
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use hangar_lab::{
    clouds::{self, Cloud, Inventory, merged},
    process::Run,
    server::{self, Server},
    tools,
};
use hangar_tests::{Cluster, Object, checkout, lab::fresh_namespace, manifests::secret};
use serde_json::{Value, json};

/// The other clouds' examples take turns in theirs, and this one would keep them waiting.
const NAMESPACE: &str = "baremetal";
const HOST: &str = "baremetalhost/server-0";
/// Places on the disk that neither cleaning nor the image reaches.
const OLD_DATA: [u64; 2] = [(6 << 30) + 12_345, (7 << 30) + (100 << 20)];
/// The server's processor is emulated.
const WAIT_TIMEOUT: Duration = Duration::from_secs(900);

pub(crate) fn server_lifecycle() -> Result<()> {
    let overlay = clouds::start(Cloud::BareMetal)?;
    let hub = fresh_namespace(NAMESPACE)?.waiting(WAIT_TIMEOUT);
    let example = overlay.on(&checkout("deploy/examples/baremetal.yaml"))?;
    hub.apply(example.into_iter().map(Object).filter_map(in_own_namespace))?;
    the_hub_counts_as_aws(&hub)?;

    has_the_servers_inventory(&until_in(&hub, "available")?)?;
    ensure!(partitions()?.is_empty(), "the disk is not blank");

    let file = File::options().read(true).write(true).open(disk())?;
    OLD_DATA.iter().try_for_each(|offset| file.write_all_at(b"left", *offset))?;
    hub.run("scale nodepool/hcp01 --replicas=1")?;
    let host = until_in(&hub, "provisioned")?;
    was_erased_and_pinned(&host, &file)?;
    ensure!(host.text("/spec/consumerRef/kind") == "Machine", "{}", host.at("/spec"));
    let written = partitions()?;
    let labels: Vec<String> =
        written.iter().map(|start| label_at(*start)).collect::<Result<_>>()?;
    ensure!(labels == ["vfat", "root ext4", "config-2 vfat"], "the disk has {labels:?}");

    hub.until_pool_has("hcp01", 1)?;
    let guest = hub.guest("hcp01")?;
    let node = guest.until("nodes", "a Ready node", |node| node.is("Ready"))?;
    let address = node.text("/status/addresses/0/address");
    ensure!(address == server::address().to_string(), "the node is at {address}");

    hub.apply([secret("static", json!({ "networkData": server::network_data().to_string() }))])?;
    hub.patch(HOST, json!({ "spec": { "preprovisioningNetworkDataName": "static" } }))?;
    let boots = agent_boots()?.len();

    // Scaled only once the node is watched, since it is cordoned for just a moment.
    let scaled = LazyCell::new(|| hub.run("scale nodepool/hcp01 --replicas=0"));
    guest.until("nodes", "the drain", |node| {
        scaled.is_err() || node.at("/spec/unschedulable") == true
    })?;
    ensure!(scaled.is_ok(), "{scaled:?}");
    hub.until(HOST, "its release", |host| state(host) == "available" && is_free_and_off(host))?;
    guest.until_gone(&format!("node/{}", node.name()))?;
    let left = clouds::inventory(Cloud::BareMetal)?;
    ensure!(left == Inventory::default(), "the server still has {:?}", left.others);
    is_wiped(&written)?;
    was_wiped_in_one_boot_without_dhcp(&agent_boots()?.split_off(boots))?;

    hub.delete(&format!("hostedcluster/hcp01 {HOST}"))?;
    hub.delete("provisioning/provisioning-configuration")?;
    hub.ensure_nothing_left("hcp01")
}

fn in_own_namespace(object: Object) -> Option<Value> {
    let spec = match object.text("/kind") {
        "Namespace" => return None,
        "HostedCluster" => {
            json!({ "spec": { "platform": { "agent": { "agentNamespace": NAMESPACE } } } })
        }
        _ => json!({}),
    };
    Some(merged(merged(object.0, spec), json!({ "metadata": { "namespace": NAMESPACE } })))
}

fn the_hub_counts_as_aws(hub: &Cluster) -> Result<()> {
    let managed = json!({ "spec": { "provisioningNetwork": "Managed" } });
    let refusal = hub.patch("provisioning/provisioning-configuration", managed).err();
    let refusal = refusal.context("a Managed network was admitted")?.to_string();
    ensure!(refusal.contains("AWS"), "{refusal}");
    Ok(())
}

/// Fails at once if the host has an error, which would otherwise be retried for minutes.
fn until_in(hub: &Cluster, wanted: &str) -> Result<Object> {
    let has_failed = |host: &Object| !host.text("/status/errorType").is_empty();
    let host = hub.until(HOST, wanted, |host| state(host) == wanted || has_failed(host))?;
    ensure!(!has_failed(&host), "{}", host.text("/status/errorMessage"));
    Ok(host)
}

fn state(host: &Object) -> &str {
    host.text("/status/provisioning/state")
}

fn is_free_and_off(host: &Object) -> bool {
    host.at("/spec/consumerRef").is_null() && host.at("/status/poweredOn") == false
}

fn has_the_servers_inventory(host: &Object) -> Result<()> {
    for (pointer, expected) in [
        ("hostname", json!(server::HOSTNAME)),
        ("systemVendor/manufacturer", json!("QEMU")),
        ("systemVendor/serialNumber", json!(server::SERIAL_NUMBER)),
        ("cpu/arch", json!("x86_64")),
        ("cpu/count", json!(server::CORES)),
        ("ramMebibytes", json!(server::MEMORY_MIB)),
        ("nics/0/mac", json!(server::MAC)),
        ("nics/0/ip", json!(server::address())),
        ("storage/0/sizeBytes", json!(server::DISK_BYTES)),
        ("storage/0/serialNumber", json!(server::DISK_SERIAL_NUMBER)),
        ("storage/0/wwn", json!(server::DISK_WWN)),
        ("storage/0/alternateNames", json!(["/dev/disk/by-path/pci-0000:00:03.0-scsi-0:0:0:0"])),
        // The virtual CD is no disk.
        ("storage/1", Value::Null),
    ] {
        let found = host.at(&format!("/status/hardware/{pointer}"));
        ensure!(*found == expected, "{pointer} is {found}, not {expected}");
    }
    Ok(())
}

/// Nobody knows who had the server before it was enrolled.
fn was_erased_and_pinned(host: &Object, disk: &File) -> Result<()> {
    for offset in OLD_DATA {
        let mut found = [1; 4];
        disk.read_exact_at(&mut found, offset)?;
        ensure!(found == [0; 4], "the disk still has {found:?} at {offset}");
    }
    // Overwriting would add minutes.
    let boot = agent_boots()?.pop().unwrap_or_default();
    ensure!(boot.contains("erased /dev/sda by discarding"), "the agent said:\n{boot}");
    let pin = host.text("/metadata/annotations/hangar.dev~1root-disk");
    ensure!(pin.contains(server::DISK_WWN), "the root disk is {pin:?}");
    ensure!(host.text("/status/tenant") == NAMESPACE, "{}", host.at("/status"));
    Ok(())
}

/// The hub heard of the wipe, so the only address that the agent had must have worked.
fn was_wiped_in_one_boot_without_dhcp(boots: &[String]) -> Result<()> {
    let [boot] = boots else { bail!("the agent booted {} times", boots.len()) };
    let given = format!("is given {}/24", server::static_address());
    let leased = format!("has the address {}/", server::address());
    ensure!(boot.contains(&given) && !boot.contains(&leased), "the agent said:\n{boot}");
    Ok(())
}

/// What the console showed from each start of the agent to the next.
fn agent_boots() -> Result<Vec<String>> {
    let console = fs::read(Server::in_directory(&Cloud::BareMetal.directory()).console())?;
    let console = String::from_utf8_lossy(&console);
    Ok(console.split("hangar: host agent ").skip(1).map(Into::into).collect())
}

/// No table, no backup of one, and no file system where a partition was.
fn is_wiped(former: &[u64]) -> Result<()> {
    let left: BTreeSet<String> =
        [0].iter().chain(former).map(|start| label_at(*start)).collect::<Result<_>>()?;
    ensure!(partitions()?.is_empty() && left == [String::new()].into(), "the disk has {left:?}");
    let mut end = vec![1; 1 << 20];
    File::open(disk())?.read_exact_at(&mut end, server::DISK_BYTES - (1 << 20))?;
    ensure!(end.iter().all(|byte| *byte == 0), "the end of the disk is not blank");
    Ok(())
}

/// Where each starts, in bytes.
fn partitions() -> Result<Vec<u64>> {
    let mut sfdisk = Command::new(tools::disk_tools()?.join("sfdisk"));
    let starts = sfdisk.args(["--list", "--quiet", "--output=Start"]).arg(disk()).read()?;
    starts.split_whitespace().skip(1).map(|sector| Ok(sector.parse::<u64>()? * 512)).collect()
}

/// The label and type of the file system or partition table there.
fn label_at(offset: u64) -> Result<String> {
    let mut blkid = Command::new(tools::disk_tools()?.join("blkid"));
    blkid.args("--probe --output=value -s LABEL -s TYPE -s PTTYPE".split(' '));
    let output = blkid.arg(format!("--offset={offset}")).arg(disk()).output()?;
    // It exits with 2 if it finds nothing.
    ensure!(matches!(output.status.code(), Some(0 | 2)), "blkid failed: {output:?}");
    Ok(String::from_utf8(output.stdout)?.trim().replace('\n', " "))
}

fn disk() -> PathBuf {
    Server::in_directory(&Cloud::BareMetal.directory()).disk()
}
