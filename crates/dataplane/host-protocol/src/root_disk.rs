//! Selects a root disk by Metal3's `rootDeviceHints`.

use hangar_crds::bare_metal_host::{BareMetalHostSpec, Disk, DiskHints};

use crate::disks::by_path;

const GIB: i64 = 1 << 30;

/// Why [`choose`] found no root disk.
#[derive(Debug, thiserror::Error)]
pub enum NoDisk {
    /// No disk qualifies.
    #[error("no disk {wanted}. The server has {found}")]
    NoMatch {
        /// The criterion, as it reads in the message.
        wanted: &'static str,
        /// A summary of each of the server's disks.
        found: String,
    },
    /// More than one disk qualifies, and the caller required exactly one.
    #[error(
        "more than one disk {wanted}, and with cleaning disabled any may hold data: give the root \
         disk's serialNumber or wwn in rootDeviceHints. The server has {found}"
    )]
    Several {
        /// The criterion, as it reads in the message.
        wanted: &'static str,
        /// A summary of each of the server's disks.
        found: String,
    },
}

/// The value of a `spec.hardwareProfile` for which there are no hints.
#[derive(Debug, thiserror::Error)]
#[error("spec.hardwareProfile {0:?} is not known: use rootDeviceHints")]
pub struct UnknownProfile(String);

/// A host's own hints, or else those of its profile.
pub fn hints(spec: &BareMetalHostSpec) -> Result<Option<DiskHints>, UnknownProfile> {
    let own = spec.root_device_hints.as_ref().filter(|hints| **hints != DiskHints::default());
    let named = |name: &str| DiskHints { device_name: Some(name.into()), ..DiskHints::default() };
    let at = |hctl: &str| DiskHints { hctl: Some(hctl.into()), ..DiskHints::default() };
    match spec.hardware_profile.as_deref().unwrap_or_default() {
        _ if own.is_some() => Ok(own.cloned()),
        "" | "unknown" | "empty" => Ok(None),
        "libvirt" => Ok(Some(named("/dev/vda"))),
        "openstack" => Ok(Some(named("/dev/vdb"))),
        "dell" => Ok(Some(at("0:0:0:0"))),
        "dell-raid" => Ok(Some(at("0:2:0:0"))),
        other => Err(UnknownProfile(other.into())),
    }
}

/// The index of the first disk that matches every hint. With no hints, of the smallest that has
/// 4 GiB or more. With `must_be_only`, no other disk may qualify.
pub fn choose(
    disks: &[&Disk],
    hints: Option<&DiskHints>,
    must_be_only: bool,
) -> Result<usize, NoDisk> {
    let hints = hints.filter(|hints| !matches(&Disk::default(), hints));
    let qualifies = |(_, disk): &(usize, &Disk)| match hints {
        Some(hints) => matches(disk, hints),
        None => disk.size_bytes >= Some(4 * GIB),
    };
    let mut candidates: Vec<_> = disks.iter().copied().enumerate().filter(qualifies).collect();
    candidates.sort_by_key(|&(_, disk)| {
        (disk.size_bytes.filter(|_| hints.is_none()), stable_order(disk))
    });

    let wanted = if hints.is_some() { "matches rootDeviceHints" } else { "has 4 GiB or more" };
    let list = || disks.iter().map(|disk| summary(disk)).collect::<Vec<_>>().join("; ");
    match candidates[..] {
        [] if disks.is_empty() => Err(NoDisk::NoMatch { wanted, found: "none".into() }),
        [] => Err(NoDisk::NoMatch { wanted, found: list() }),
        [_, _, ..] if must_be_only => Err(NoDisk::Several { wanted, found: list() }),
        [(index, _), ..] => Ok(index),
    }
}

/// A sort key that is stable across boots, unlike the kernel's device names.
fn stable_order(disk: &Disk) -> [Option<&String>; 4] {
    [
        by_path(disk),
        disk.wwn.as_ref(),
        disk.wwn_with_extension.as_ref(),
        disk.serial_number.as_ref(),
    ]
}

/// Whether `disk` meets every hint that is set. A model or vendor matches as a substring.
pub fn matches(disk: &Disk, hints: &DiskHints) -> bool {
    let holds = |hint: &Option<String>, test: &dyn Fn(&str) -> bool| {
        hint.as_deref().filter(|hint| !hint.is_empty()).is_none_or(test)
    };
    let equals = |hint, fact: &Option<String>| {
        holds(hint, &|hint| fact.as_ref().is_some_and(|fact| fact.eq_ignore_ascii_case(hint)))
    };
    let within = |hint, fact: &Option<String>| {
        let is_in = |hint: &str, fact: &String| fact.to_lowercase().contains(&hint.to_lowercase());
        holds(hint, &|hint| fact.as_ref().is_some_and(|fact| is_in(hint, fact)))
    };
    // udev names the first disk of an ATA port both with and without its `.0`.
    let is_named = |hint: &str| {
        let mut names = disk.name.iter().chain(&disk.alternate_names);
        names.any(|name| name == hint || hint.contains("-ata-") && *name == format!("{hint}.0"))
    };
    holds(&hints.device_name, &is_named)
        && equals(&hints.hctl, &disk.hctl)
        && within(&hints.model, &disk.model)
        && within(&hints.vendor, &disk.vendor)
        && equals(&hints.serial_number, &disk.serial_number)
        && equals(&hints.wwn, &disk.wwn)
        && equals(&hints.wwn_vendor_extension, &disk.wwn_vendor_extension)
        && equals(&hints.wwn_with_extension, &disk.wwn_with_extension)
        && hints.rotational.is_none_or(|hint| disk.rotational == Some(hint))
        && disk.size_bytes.unwrap_or(0) / GIB >= hints.min_size_gigabytes.unwrap_or(0)
}

/// The disk's name, size and identifiers on one line, for messages.
pub fn summary(disk: &Disk) -> String {
    let mut facts = vec![format!("{} GiB", disk.size_bytes.unwrap_or(0) / GIB)];
    for (label, fact) in [
        ("model", &disk.model),
        ("serialNumber", &disk.serial_number),
        ("wwn", &disk.wwn),
        ("hctl", &disk.hctl),
    ] {
        facts.extend(fact.as_ref().map(|fact| format!("{label} {fact}")));
    }
    format!("{} ({})", disk.name.as_deref().unwrap_or_default(), facts.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::Report;

    fn chosen(hints: Value) -> Result<usize, String> {
        let disks = [
            json!({ "name": "/dev/sda", "sizeBytes": 900 * GIB, "model": "PERC H755", "vendor": "DELL",
                "rotational": true, "hctl": "0:2:0:0", "wwn": "0x6a", "wwnVendorExtension": "0x2b",
                "wwnWithExtension": "0x6a2b", "alternateNames": [] }),
            json!({ "name": "/dev/sdb", "sizeBytes": 200 * GIB, "rotational": false,
                "serialNumber": "S45", "alternateNames": ["/dev/disk/by-path/pci-0000:00:17.0-ata-2.0"] }),
            json!({ "name": "/dev/sdc", "sizeBytes": GIB, "alternateNames": [] }),
        ]
        .map(|disk| from_value::<Disk>(disk).unwrap());
        let hints: Option<DiskHints> = from_value(hints).unwrap();
        choose(&disks.each_ref(), hints.as_ref(), false).map_err(|error| error.to_string())
    }

    #[test]
    fn each_hint_chooses_its_disk() {
        for (hints, index) in [
            (json!(null), 1),
            (json!({ "deviceName": "", "minSizeGigabytes": 0 }), 1),
            (json!({ "deviceName": "/dev/sdc" }), 2),
            (json!({ "deviceName": "/dev/disk/by-path/pci-0000:00:17.0-ata-2" }), 1),
            (json!({ "model": "h755", "vendor": "Dell", "hctl": "0:2:0:0" }), 0),
            (
                json!({ "wwn": "0x6A", "wwnVendorExtension": "0x2b", "wwnWithExtension": "0x6a2b" }),
                0,
            ),
            (json!({ "serialNumber": "S45" }), 1),
            (json!({ "rotational": false }), 1),
            (json!({ "minSizeGigabytes": 900 }), 0),
        ] {
            assert_eq!(chosen(hints.clone()), Ok(index), "{hints}");
        }
    }

    #[test]
    fn the_choice_among_equals_does_not_depend_on_the_kernels_order() {
        let roomy = DiskHints { min_size_gigabytes: Some(5), ..DiskHints::default() };
        for (key, values) in [
            ("alternateNames", [json!(["/dev/disk/by-path/a"]), json!(["/dev/disk/by-path/b"])]),
            ("wwn", [json!("0x1"), json!("0x2")]),
            ("serialNumber", [json!("A"), json!("B")]),
        ] {
            let [first, second] = values
                .map(|it| from_value::<Disk>(json!({ key: it, "sizeBytes": 9 * GIB })).unwrap());
            for hints in [None, Some(&roomy)] {
                assert_eq!(choose(&[&first, &second], hints, false).unwrap(), 0, "{key}");
                assert_eq!(choose(&[&second, &first], hints, false).unwrap(), 1, "{key}");
                let careful = choose(&[&first, &second], hints, true);
                assert!(matches!(careful, Err(NoDisk::Several { .. })), "{key}");
            }
        }
    }

    #[test]
    fn a_spoilt_inventory_does_no_harm() {
        let disk = json!({ "name": "/dev/sda", "sizeBytes": 9 * GIB, "model": "A", "alternateNames": ["b"] });
        let sample = json!({ "report": "inspected", "storage": [disk], "ramMebibytes": 1 });
        let hints = from_value(json!({ "model": "a", "minSizeGigabytes": 5 })).unwrap();
        hangar_generators::json(&sample, 1 << 20, |report| {
            let Ok(Report::Inspected(hardware)) = from_value(report) else { return false };
            let disks: Vec<_> = hardware.storage.iter().collect();
            [None, Some(&hints)].map(|hints| choose(&disks, hints, false).is_ok()) == [true; 2]
        });
    }

    #[test]
    fn hints_that_match_nothing_list_the_disks_and_choose_none() {
        for hints in [
            json!({ "deviceName": "/dev/sd" }),
            json!({ "serialNumber": "S4" }),
            json!({ "minSizeGigabytes": i64::MAX }),
            json!({ "model": "PERC", "rotational": false }),
        ] {
            let message = chosen(hints).unwrap_err();
            assert!(
                message.contains("/dev/sdb (200 GiB, serialNumber S45); /dev/sdc"),
                "{message}"
            );
        }
    }
}
