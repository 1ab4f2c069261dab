//! Everything that acts on the server itself. BusyBox loads its drivers and sets up its network.

mod devices;
mod hub;
mod network;
mod tasks;
mod uefi;

use std::{
    fs::{self, File},
    io::Write,
    process::Command,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hangar_egress::guard_address;
use hangar_host_protocol::BootConfig;
use jiff::Timestamp;
use nix::{
    mount::{MsFlags, mount},
    sys::wait::wait,
    unistd::Pid,
};

use self::{devices::Devices, hub::Hub, network::Network, tasks::Agent};
use crate::{checks::ExpectedNetwork, hardware::SysfsDir, network_data::NetworkConfig};

/// The argument with which init starts the process that does the work.
pub const WORK: &str = "work";

const SLOT: &str = "/boot-config";
const BUSYBOX: &str = "/bin/busybox";
const DAY: i64 = 24 * 60 * 60;

/// PID 1. The kernel would panic if it ended, so it leaves all that may fail to a child.
pub fn init() -> ! {
    for (kind, path) in [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys")] {
        mount_new(kind, path).unwrap_or_else(log_error);
    }
    loop {
        match Command::new("/init").arg(WORK).env("PATH", "/bin:/sbin").spawn() {
            Ok(worker) => {
                // Orphans come to PID 1, and are reaped here too.
                let worker = Some(Pid::from_raw(worker.id() as i32));
                while wait().is_ok_and(|ended| ended.pid() != worker) {}
                log("the agent ended, and starts again");
            }
            Err(error) => log_error(error.into()),
        }
        thread::sleep(Duration::from_secs(10));
    }
}

/// Does the hub's tasks until it has no more, then waits to be powered off.
pub fn work() -> Result<()> {
    let slot = fs::read(SLOT).context("this program runs only on Hangar's ISO")?;
    serve(&slot).inspect_err(|error| log(&format!("{error:#}")))?;
    log("the operation is over; waiting to be powered off");
    loop {
        thread::park();
    }
}

fn serve(slot: &[u8]) -> Result<()> {
    let config = BootConfig::from_slot(slot)?;
    log(&format!("host agent {}", env!("CARGO_PKG_VERSION")));
    // The operation began minutes ago, so a clock that says otherwise is wrong, and would fail TLS.
    if !(0..DAY).contains(&Timestamp::now().as_second().saturating_sub(config.not_before)) {
        busybox(&format!("date -s @{}", config.not_before)).map_or_else(log_error, drop);
    }
    let network_config = config.network_data.as_deref().map(NetworkConfig::parse).transpose();
    let expected = ExpectedNetwork { boot_mac: config.boot_mac_address.clone(), network_config };
    let devices = Devices::watch(Network::new(&expected)?);
    Agent { hub: Hub::new(config, guard_address)?, devices, expected }.serve();
    Ok(())
}

fn root() -> SysfsDir {
    SysfsDir::new("/")
}

fn mount_new(kind: &str, path: &str) -> Result<()> {
    fs::create_dir_all(path)?;
    mount(Some(kind), path, Some(kind), MsFlags::empty(), None::<&str>)
        .with_context(|| format!("cannot mount {path}"))
}

/// Runs the applet and arguments that are the words of `line`.
fn busybox(line: &str) -> Result<String> {
    let output = Command::new(BUSYBOX).args(line.split(' ')).output()?;
    ensure!(
        output.status.success(),
        "`{line}`: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Writes to the kernel's log, which reaches the screen and the serial console alike.
fn log(message: &str) {
    let line = format!("<2>hangar: {message:.900}\n");
    // There is nowhere else to report that this failed.
    File::options()
        .write(true)
        .open("/dev/kmsg")
        .and_then(|mut kmsg| kmsg.write(line.as_bytes()))
        .ok();
}

fn log_error(error: anyhow::Error) {
    log(&format!("{error:#}"));
}
