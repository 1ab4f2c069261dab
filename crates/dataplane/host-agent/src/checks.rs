//! Whether the server has the ports and the disks that the hub expects.

use anyhow::{Result, bail, ensure};
use hangar_crds::bare_metal_host::Disk;

use crate::network_data::{NetworkConfig, NetworkDataError};

/// A host's status keeps only the start of a long name, as some NVMe drives have.
const COMPARED_CHARACTERS: usize = 100;

/// What the boot configuration says of the server's network.
pub(crate) struct ExpectedNetwork {
    pub boot_mac: Option<String>,
    /// The network data, or why it is of no use.
    pub network_config: Result<Option<NetworkConfig>, NetworkDataError>,
}

/// What identifies a disk across boots, which its device name does not. The most reliable comes
/// first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum DiskId<'a> {
    Wwn(&'a str),
    SerialNumber(&'a str),
    Size(i64),
    Unknown,
}

impl ExpectedNetwork {
    /// `found` are the MAC addresses of the server's ports.
    pub(crate) fn check_ports(&self, found: &[String]) -> Result<()> {
        let has = if found.is_empty() { "no port".into() } else { found.join(", ") };
        if let Some(wanted) = &self.boot_mac {
            ensure!(
                found.iter().any(|mac| mac.eq_ignore_ascii_case(wanted)),
                "the server that booted has {has} and not {wanted}, so it was left alone: \
                 check bmc.address and bootMACAddress"
            );
        }
        match &self.network_config {
            Err(why) => bail!("the agent cannot use its network data: {why}"),
            Ok(Some(network_config))
                if !found.iter().any(|mac| network_config.macs().contains(mac.as_str())) =>
            {
                bail!(
                    "the agent's network data is for {}, and the server has {has}: correct the Secret \
                 in preprovisioningNetworkDataName",
                    network_config.macs().into_iter().collect::<Vec<_>>().join(", ")
                )
            }
            Ok(_) => Ok(()),
        }
    }
}

/// Each disk that was `found` accounts for one that was `inspected`, since identifiers can repeat.
pub(crate) fn check_disks(inspected: &[Disk], mut found: Vec<Disk>) -> Result<()> {
    let has_disks = !found.is_empty();
    let mut absent: Vec<_> = inspected.iter().collect();
    absent.sort_by_key(|disk| DiskId::of(disk));
    absent.retain(|disk| {
        let position = found.iter().position(|other| DiskId::of(disk).matches(other));
        position.map(|position| found.remove(position)).is_none()
    });
    ensure!(
        absent.is_empty(),
        "a disk that was inspected is not found, and so is not clean: check it and its controller, \
         or if it was taken out, annotate the host with inspect.metal3.io. Missing: {}",
        absent.into_iter().map(describe).collect::<Vec<_>>().join("; ")
    );
    ensure!(
        has_disks,
        "the agent finds no disk to clean: check that it has a driver for the disk controller, or \
         for a server without disks, set automatedCleaningMode to disabled"
    );
    Ok(())
}

fn describe(disk: &Disk) -> String {
    let facts = [
        disk.name.clone(),
        disk.size_bytes.map(|size| format!("{} GiB", size >> 30)),
        disk.serial_number.as_ref().map(|serial| format!("serialNumber {serial}")),
        disk.wwn_with_extension.as_ref().map(|wwn| format!("wwn {wwn}")),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

impl<'a> DiskId<'a> {
    fn of(disk: &'a Disk) -> Self {
        let given = |text: &'a Option<String>| text.as_deref().filter(|text| !text.is_empty());
        (given(&disk.wwn_with_extension).map(Self::Wwn))
            .or(given(&disk.serial_number).map(Self::SerialNumber))
            .or(disk.size_bytes.map(Self::Size))
            .unwrap_or(Self::Unknown)
    }

    fn matches(&self, disk: &Disk) -> bool {
        let is_same = |own, other: &Option<String>| {
            other.as_deref().is_some_and(|other| as_stored(own).eq(as_stored(other)))
        };
        match *self {
            Self::Wwn(wwn) => is_same(wwn, &disk.wwn_with_extension),
            Self::SerialNumber(serial) => is_same(serial, &disk.serial_number),
            Self::Size(size) => disk.size_bytes == Some(size),
            Self::Unknown => true,
        }
    }
}

fn as_stored(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| !c.is_control()).take(COMPARED_CHARACTERS)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const A: &str = "52:54:00:00:00:0a";
    const B: &str = "52:54:00:00:00:0b";

    fn says(outcome: Result<()>, words: &str) {
        let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
        assert!(message.contains(words) && message.is_empty() == words.is_empty(), "{message:?}");
    }

    #[test]
    fn the_server_must_have_the_boot_port_and_one_that_the_network_data_names() {
        let links = format!("links: [{{id: a, ethernet_mac_address: '{A}'}}]");
        let on_a = &*format!("{links}\nnetworks: [{{link: a, type: ipv4_dhcp}}]");
        for (boot_mac, data, found, words) in [
            (None, None, &[A][..], ""),
            (Some(&*B.to_uppercase()), Some(on_a), &[A, B], ""),
            (Some(A), None, &[B], &format!("has {B} and not {A}, so it was left alone")),
            (Some(A), Some(on_a), &[], "has no port and not"),
            (Some(B), Some(on_a), &[B], &format!("is for {A}, and the server has {B}")),
            (None, Some("links: 7"), &[A], "cannot use its network data"),
        ] {
            let network_config = data.map(NetworkConfig::parse).transpose();
            let expected = ExpectedNetwork { boot_mac: boot_mac.map(Into::into), network_config };
            says(
                expected.check_ports(&found.iter().map(|&mac| mac.into()).collect::<Vec<_>>()),
                words,
            );
        }
    }

    #[test]
    fn every_inspected_disk_must_be_found_under_whatever_name() {
        let serial = |name, serial| json!({ "name": name, "serialNumber": serial, "sizeBytes": 9 });
        let one = serial("/dev/sda", "S1");
        let two = serial("/dev/sdb", "S2");
        let wwn = |wwn: &str| json!({ "wwnWithExtension": wwn, "serialNumber": "shared" });
        let plain = json!({ "sizeBytes": 9 });
        let long = "n".repeat(140);
        let disks = |list: Value| serde_json::from_value::<Vec<Disk>>(list).unwrap();
        for (inspected, found, words) in [
            (json!([]), json!([one]), ""),
            (json!([one]), json!([serial("/dev/sda", "new"), serial("/dev/sdb", "S1")]), ""),
            (json!([plain, one]), json!([one, plain]), ""),
            (json!([wwn(&long[..128])]), json!([wwn(&long)]), ""),
            (json!([]), json!([]), "finds no disk"),
            (json!([one]), json!([]), "inspect.metal3.io"),
            (json!([one, two]), json!([one]), "Missing: /dev/sdb, 0 GiB, serialNumber S2"),
            (json!([wwn("0x1")]), json!([wwn("0x2")]), "wwn 0x1"),
            (json!([plain, plain]), json!([plain]), "is not found"),
        ] {
            says(check_disks(&disks(inspected), disks(found)), words);
        }
    }
}
