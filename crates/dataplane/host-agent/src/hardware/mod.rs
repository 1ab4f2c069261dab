//! What the server is made of, as `/sys` and `/proc` say.

mod disks;

use std::{
    fs,
    path::{Path, PathBuf},
};

use hangar_crds::bare_metal_host::{Bios, Cpu, Firmware, Hardware, Nic, SystemVendor};
use ipnet::IpNet;

pub(crate) use self::disks::{Drive, drives};

/// A directory of files that each hold one value.
#[derive(Clone, Debug)]
pub(crate) struct SysfsDir(PathBuf);

/// A network interface with a device behind it.
pub(crate) struct Port {
    pub name: String,
    pub mac: String,
    dir: SysfsDir,
}

/// `addresses` is what `ip -o address` prints.
pub(crate) fn inventory(root: &SysfsDir, addresses: &str) -> Hardware {
    let dmi = |name| root.at("sys/class/dmi/id").text(name);
    let bios =
        Bios { vendor: dmi("bios_vendor"), version: dmi("bios_version"), date: dmi("bios_date") };
    Hardware {
        hostname: root.text("proc/sys/kernel/hostname").filter(|name| name != "(none)"),
        system_vendor: Some(SystemVendor {
            manufacturer: dmi("sys_vendor"),
            product_name: dmi("product_name"),
            serial_number: dmi("product_serial"),
        }),
        firmware: Some(Firmware { bios: Some(bios) }),
        cpu: Some(cpu(root)),
        ram_mebibytes: installed_memory(root).or_else(|| usable_memory(root)),
        nics: ports(root).iter().flat_map(|port| nics(port, addresses)).collect(),
        storage: drives(root).into_iter().map(|drive| drive.disk).collect(),
    }
}

pub(crate) fn ports(root: &SysfsDir) -> Vec<Port> {
    let physical = root.children("sys/class/net").into_iter().filter(|dir| dir.has("device"));
    let port = |dir: SysfsDir| Some(Port { name: dir.name(), mac: dir.text("address")?, dir });
    physical.filter_map(port).collect()
}

/// One for each routable address of the port, or one with none.
fn nics(port: &Port, addresses: &str) -> Vec<Nic> {
    let Port { name, mac, dir } = port;
    let ids = dir.text("device/vendor").zip(dir.text("device/device"));
    let nic = Nic {
        name: Some(name.clone()),
        mac: Some(mac.clone()),
        model: ids.map(|(vendor, device)| format!("{vendor} {device}")),
        pci_address: dir.pci_address(),
        speed_gbps: dir.number("speed").map(|megabits: u32| i64::from(megabits) / 1000),
        ..Nic::default()
    };
    let own = addresses.lines().filter(|line| line.contains("scope global")).filter_map(|line| {
        let mut words = line.split_whitespace().skip(1);
        // A VLAN's addresses count as its port's.
        words.next()?.split(['.', '@']).next().filter(|interface| interface == name)?;
        Some(Nic {
            ip: Some(words.nth(1)?.parse::<IpNet>().ok()?.addr().to_string()),
            ..nic.clone()
        })
    });
    let own: Vec<Nic> = own.collect();
    if own.is_empty() { vec![nic] } else { own }
}

fn cpu(root: &SysfsDir) -> Cpu {
    let info = root.text("proc/cpuinfo").unwrap_or_default();
    let first = |key| values(&info, key).next();
    let peak = root.number("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
    let mut flags: Vec<_> = first("flags").unwrap_or_default().split_whitespace().collect();
    flags.sort_unstable();
    Cpu {
        arch: Some(std::env::consts::ARCH.into()),
        model: first("model name").map(Into::into),
        count: Some(values(&info, "processor").count() as i64),
        clock_megahertz: (peak.map(|kilohertz: f64| kilohertz / 1000.0))
            .or_else(|| first("cpu MHz")?.parse().ok()),
        flags: flags.into_iter().map(Into::into).collect(),
    }
}

/// The sum of SMBIOS's memory devices. The kernel's own figure leaves out what firmware keeps.
fn installed_memory(root: &SysfsDir) -> Option<i64> {
    let mebibytes = |device: SysfsDir| {
        let raw = fs::read(device.0.join("raw")).ok()?;
        match u16::from_le_bytes(*raw.get(0x0c..)?.first_chunk()?) {
            0xffff => None,
            0x7fff => Some(i64::from(u32::from_le_bytes(*raw.get(0x1c..)?.first_chunk()?))),
            kibibytes @ 0x8000.. => Some(i64::from(kibibytes & 0x7fff) / 1024),
            size => Some(size.into()),
        }
    };
    let entries = root.children("sys/firmware/dmi/entries").into_iter();
    let devices = entries.filter(|entry| entry.name().starts_with("17-"));
    devices.map(mebibytes).sum::<Option<i64>>().filter(|sum| *sum > 0)
}

fn usable_memory(root: &SysfsDir) -> Option<i64> {
    let info = root.text("proc/meminfo")?;
    let kibibytes: i64 = values(&info, "MemTotal").next()?.trim_end_matches(" kB").parse().ok()?;
    Some(kibibytes / 1024)
}

/// The value of each line `key: value`.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

impl SysfsDir {
    pub(crate) fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub(crate) fn children(&self, path: &str) -> Vec<Self> {
        let entries = fs::read_dir(self.0.join(path)).into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        // So that sdb comes before sdaa.
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        paths.into_iter().map(Self).collect()
    }

    pub(crate) fn text(&self, path: &str) -> Option<String> {
        self.text_from(path, 0)
    }

    fn text_from(&self, path: &str, offset: usize) -> Option<String> {
        let bytes = fs::read(self.0.join(path)).ok()?;
        let text = String::from_utf8_lossy(bytes.get(offset..)?).replace('\0', "");
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn number<T: std::str::FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    fn at(&self, path: impl AsRef<Path>) -> Self {
        Self(self.0.join(path))
    }

    fn has(&self, path: &str) -> bool {
        self.0.join(path).exists()
    }

    pub(crate) fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Its device, and each one through which that is attached.
    fn device_ancestors(&self) -> Vec<Self> {
        let device = fs::canonicalize(self.0.join("device")).unwrap_or_default();
        device.ancestors().map(Self::new).collect()
    }

    fn pci_address(&self) -> Option<String> {
        let is_pci = |name: &String| name.matches(':').count() == 2 && name.contains('.');
        self.device_ancestors().iter().map(Self::name).find(is_pci)
    }
}

#[cfg(test)]
pub(crate) mod tests;
