//! The lab's one server: a UEFI machine that QEMU emulates, on the guest machines' network.
//!
//! ```text
//! disk.raw        blank at first, and sparse
//! nvram.fd        the firmware's variables
//! console.log     its serial port, across all boots
//! ```

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use serde_json::{Value, json};

use crate::boot::disk;
use crate::network::Network;
use crate::{registry, tools};

/// The MAC address of its only network interface.
pub const MAC: &str = "52:54:00:48:47:01";
/// The hostname that DHCP gives it.
pub const HOSTNAME: &str = "server-0";
/// Emulating a second costs more than it gives.
pub const CORES: u32 = 1;
/// The memory that QEMU gives it.
pub const MEMORY_MIB: u32 = 2048;
/// The system serial number that its firmware reports.
pub const SERIAL_NUMBER: &str = "LAB-0001";
/// The size of its only disk: 8 GiB.
pub const DISK_BYTES: u64 = 8 << 30;
/// The serial number that its disk reports.
pub const DISK_SERIAL_NUMBER: &str = "LAB-DISK-1";
/// The World Wide Name that its disk reports.
pub const DISK_WWN: &str = "0x5000c50015ea71ad";

/// The server is smaller than Hangar's defaults allow.
pub(crate) const CHART_VALUES: &str =
    "bareMetal.minimums.cores=1,bareMetal.minimums.memory=1Gi,bareMetal.minimums.disk=4G";

/// The server's files. Running it needs root, and the lab's network.
pub struct Server {
    directory: PathBuf,
}

/// A disk image that makes the server a node.
pub struct DiskImage {
    /// Where the server downloads the image.
    pub url: String,
    /// The URL of a file with the image's checksum.
    pub checksum_url: String,
}

/// Fetches what the server needs, which it cannot do from inside the lab.
pub fn install() -> Result<()> {
    [tools::emulator, tools::disk_tools].iter().try_for_each(|tool| tool().map(drop))?;
    disk::modules().map(drop)
}

/// The address that DHCP gives the server. Machines' addresses start above it.
pub fn address() -> Ipv4Addr {
    Network::GUESTS.address(5)
}

/// An address that DHCP gives to no one.
pub fn static_address() -> Ipv4Addr {
    Network::GUESTS.address(4)
}

/// OpenStack's `network_data.json`, which gives the server [`static_address`].
pub fn network_data() -> Value {
    let network = Network::GUESTS;
    let route = json!({ "network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": network.gateway() });
    json!({
        "links": [{ "id": "port", "type": "phy", "ethernet_mac_address": MAC, "mtu": network.mtu }],
        "networks": [{
            "link": "port",
            "type": "ipv4",
            "ip_address": static_address(),
            "netmask": "255.255.255.0",
            "routes": [route],
        }],
        "services": [{ "type": "dns", "address": Network::MANAGEMENT.gateway() }],
    })
}

/// Builds the node's disk image unless it is cached, and serves it.
pub fn publish_disk_image() -> Result<DiskImage> {
    let directory = disk::build()?;
    let publish = |name| registry::publish_file(name, &directory.join(name));
    Ok(DiskImage { url: publish(disk::IMAGE)?, checksum_url: publish(disk::CHECKSUMS)? })
}

/// A DHCP server that answers this one machine.
pub fn start_dhcp() -> Result<Child> {
    let network = Network::GUESTS;
    let child = Command::new(tools::emulator()?.join("launchers/dnsmasq"))
        .args(["--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping"])
        .arg(format!("--interface={}", network.bridge()))
        .arg(format!("--dhcp-range={},static", network.address(0)))
        .arg(format!("--dhcp-host={MAC},{},{HOSTNAME},infinite", address()))
        .arg(format!("--dhcp-option=option:dns-server,{}", Network::MANAGEMENT.gateway()))
        .arg(format!("--dhcp-option=option:mtu,{}", network.mtu))
        .spawn()?;
    Ok(child)
}

impl Server {
    /// The server whose files are in `directory`. This creates and starts nothing.
    pub fn in_directory(directory: &Path) -> Self {
        Self { directory: directory.into() }
    }

    /// The path of its disk, a raw image.
    pub fn disk(&self) -> PathBuf {
        self.directory.join("disk.raw")
    }

    /// The path of the log of its serial console.
    pub fn console(&self) -> PathBuf {
        self.directory.join("console.log")
    }

    /// Gives it a blank disk, and firmware that has never run.
    pub fn assemble(&self) -> Result<()> {
        File::create(self.disk())?.set_len(DISK_BYTES)?;
        let variables = tools::emulator()?.join("usr/share/OVMF/OVMF_VARS.fd");
        Ok(fs::write(self.directory.join("nvram.fd"), fs::read(variables)?)?)
    }

    /// Boots from `cd`, or else as the firmware's variables say. Killing the child cuts the power.
    pub fn power_on(&self, cd: Option<&Path>) -> Result<Child> {
        let (root, port) = (tools::emulator()?, Network::GUESTS.tap(address())?);
        let mut qemu = Command::new(root.join("launchers/qemu-system-x86_64"));
        let firmware = root.join("usr/share/OVMF/OVMF_CODE.fd");
        let hardware = format!(
            "-nodefaults -no-user-config -display none -accel tcg -smp {CORES} -m {MEMORY_MIB}
             -machine q35,sata=off,smbus=off,i8042=off -smbios type=1,serial={SERIAL_NUMBER}
             -boot menu=on,splash-time=0 -device virtio-rng-pci,addr=4
             -drive if=pflash,format=raw,unit=1,file=nvram.fd
             -chardev file,id=console,path=console.log,append=on -serial chardev:console
             -netdev tap,id=net,ifname={port},script=no,downscript=no
             -device virtio-net-pci,netdev=net,mac={MAC},romfile=,addr=2
             -device virtio-scsi-pci,addr=3
             -drive if=none,id=disk,format=raw,file=disk.raw,cache=unsafe,discard=unmap
             -device scsi-hd,drive=disk,serial={DISK_SERIAL_NUMBER},wwn={DISK_WWN}"
        );
        qemu.args(hardware.split_whitespace()).arg("-L").arg(root.join("usr/share/qemu"));
        let mut read_only = |options: &str, file: &Path| {
            qemu.arg("-drive")
                .arg(format!("{options},format=raw,readonly=on,file={}", file.display()));
        };
        read_only("if=pflash,unit=0", &firmware);
        if let Some(cd) = cd {
            read_only("if=none,id=cd", cd);
            qemu.args(["-device", "scsi-cd,drive=cd,bootindex=0"]);
        }
        Ok(qemu.current_dir(&self.directory).stdin(Stdio::null()).spawn()?)
    }
}
