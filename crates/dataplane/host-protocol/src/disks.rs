//! Recognises several paths to one disk, and disks that a server shares with others.

use std::collections::BTreeMap;

use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{Disk, annotation},
};
use serde::{Deserialize, Serialize};

/// A host's status keeps only this many bytes of a name.
pub const MAX_TEXT: usize = 128;

/// Which of a host's disks are shared with other servers. The lists come from the host's
/// annotations, and name each disk by its WWN, serial number or `by-path` name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sharing {
    /// Other servers use these, so they are never written.
    pub shared: Vec<String>,
    /// These are the server's own, even if they look shared.
    pub own: Vec<String>,
    /// Maps a disk's [`identity`] to the name of another host whose inspection found it too.
    pub other_hosts: BTreeMap<String, String>,
}

impl Sharing {
    /// Reads the host's annotations. `other_hosts` is left empty.
    pub fn of(host: &BareMetalHost) -> Self {
        let list = |key: &str| {
            let text = host.metadata.annotations.as_ref().and_then(|all| all.get(key));
            let names = text.into_iter().flat_map(|text| text.split(',')).map(str::trim);
            names.filter(|name| !name.is_empty()).map(String::from).collect()
        };
        let shared = list(annotation::SHARED_DISKS);
        let own = list(annotation::OWN_DISKS);
        Self { shared, own, other_hosts: BTreeMap::new() }
    }

    /// Whether an annotation says that other servers use `disk`.
    pub fn is_shared(&self, disk: &Disk) -> bool {
        is_listed(disk, &self.shared)
    }

    /// Whether an annotation says that only this server uses `disk`.
    pub fn is_own(&self, disk: &Disk) -> bool {
        is_listed(disk, &self.own)
    }
}

fn is_listed(disk: &Disk, list: &[String]) -> bool {
    stable_names(disk).any(|name| list.iter().any(|listed| listed.eq_ignore_ascii_case(name)))
}

/// The names of a disk that are stable across boots, unlike `/dev/sda`. The most reliable is first.
pub fn stable_names(disk: &Disk) -> impl Iterator<Item = &String> {
    let names = [&disk.wwn_with_extension, &disk.wwn, &disk.serial_number].into_iter().flatten();
    names.chain(by_path(disk)).filter(|name| !name.is_empty())
}

pub(crate) fn by_path(disk: &Disk) -> Option<&String> {
    disk.alternate_names.iter().find(|name| name.starts_with("/dev/disk/by-path/"))
}

/// An ID that is the same through every path to a disk, from any server, or None if the disk has no
/// WWN. A WWN alone is not enough, since some vendors give all their drives the same one.
pub fn identity(disk: &Disk) -> Option<String> {
    let wwn = disk.wwn_with_extension.as_ref().filter(|wwn| !wwn.is_empty())?;
    let serial = disk.serial_number.as_deref().unwrap_or_default();
    Some(format!("{wwn} {serial} {}", disk.size_bytes.unwrap_or(0)))
}

/// If `other` is a second path to `disk`, adds its names to `disk` and returns true.
pub fn merge_path(disk: &mut Disk, other: &Disk) -> bool {
    let is_same = identity(disk).is_some_and(|own| Some(own) == identity(other));
    if is_same {
        disk.alternate_names.extend(other.name.iter().chain(&other.alternate_names).cloned());
    }
    is_same
}

/// The disks that Linux listed, each once. A BMC's list does not count, since it has the drives
/// behind a RAID volume and not the volume.
pub fn distinct(listed: &[Disk]) -> Vec<Disk> {
    let is_device = |disk: &&Disk| disk.name.as_ref().is_some_and(|name| name.starts_with("/dev/"));
    let mut disks: Vec<Disk> = Vec::new();
    for path in listed.iter().filter(is_device) {
        if !disks.iter_mut().any(|disk| merge_path(disk, path)) {
            disks.push(path.clone());
        }
    }
    disks
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn paths_to_one_disk_count_as_one_and_lookalikes_do_not() {
        let disk = |name, wwn, serial| json!({ "name": name, "wwnWithExtension": wwn, "serialNumber": serial });
        let listed: Vec<Disk> = from_value(json!([
            disk("/dev/sda", "0x1", "A"),
            disk("/dev/sdb", "0x1", "B"),
            disk("/dev/sdc", "0x1", "A"),
            disk("/dev/vda", "", "V"),
            disk("/dev/vdb", "", "V"),
            disk("Disk.Bay.0", "0x2", "C"),
        ]))
        .unwrap();
        let disks = distinct(&listed);
        let names: Vec<_> = disks.iter().filter_map(|disk| disk.name.as_deref()).collect();
        assert_eq!(names, ["/dev/sda", "/dev/sdb", "/dev/vda", "/dev/vdb"]);
        assert_eq!(disks[0].alternate_names, ["/dev/sdc"]);
    }
}
