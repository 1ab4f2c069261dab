//! Machines: an overlay of the node image, with systemd as PID 1 in namespaces of its own.
//!
//! A machine is a directory, so any process can find it, and it outlives the one that made it:
//!
//! ```text
//! machine.json    its name, flavour and address; written last
//! upper/ work/    its writable layer
//! disk/           the directories that cannot be on an overlay
//! console.log     what it printed before systemd took over
//! pid             its PID 1, as the host numbers it
//! ```

pub(crate) mod firmware;
mod image;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;
use crate::oci::Layer;
use crate::process::{Run, tail, wait_until};
use crate::{network, paths, supervisor};
pub use image::NodeImage;
pub(crate) use image::{Flavour, debian_root, node, prepare_layers};

/// A machine of the running lab, on or off. Using one needs root.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    id: String,
    flavour: Flavour,
    address: Ipv4Addr,
}

impl Machine {
    /// Where a machine keeps its local volumes, as it sees them.
    pub const VOLUMES: &str = "/var/lib/volumes";

    /// Creates a guest machine and powers it on. Returns once systemd runs.
    pub fn boot(id: &str, image: NodeImage, user_data: &str) -> Result<Self> {
        let machine = Self::create(id, image, user_data, None)?;
        machine.power_on()?;
        Ok(machine)
    }

    /// Creates a guest machine that is switched off, and will first boot from `user_data`.
    ///
    /// `id` is its hostname, which `_SUFFIX` may follow to keep two of one name apart. Without an
    /// `address`, it gets the lowest that is free.
    pub fn create(
        id: &str,
        image: NodeImage,
        user_data: &str,
        address: Option<Ipv4Addr>,
    ) -> Result<Self> {
        let metadata = serde_json::json!({ "instance-id": id, "local-hostname": hostname(id) });
        let seed = match image {
            NodeImage::CloudInit => Layer::default()
                .text("/var/lib/cloud/seed/nocloud/user-data", user_data)
                .text("/var/lib/cloud/seed/nocloud/meta-data", &metadata.to_string()),
            NodeImage::Ignition => Layer::default().text("/var/lib/ignition/config.ign", user_data),
        };
        Self::assemble(id, Flavour::Guest(image), seed, address)
    }

    /// Creates a machine whose disk starts with `files`.
    pub(crate) fn assemble(
        id: &str,
        flavour: Flavour,
        files: Layer,
        wanted: Option<Ipv4Addr>,
    ) -> Result<Self> {
        let valid = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        ensure!(id.starts_with(char::is_alphanumeric) && id.chars().all(valid), "bad name {id:?}");
        // Held until the record is written, so that no two machines pick one address.
        let lock = File::open(machines()).context("the lab is not up")?;
        lock.lock()?;
        ensure!(Self::open(id).is_none(), "the machine {id} exists already");
        let taken: Vec<Ipv4Addr> = Self::all()?.iter().map(Self::address).collect();
        let mut addresses = (11..=254).map(|host| flavour.network().address(host));
        let address = addresses.find(|a| !taken.contains(a) && wanted.is_none_or(|w| w == *a));
        let address = address.with_context(|| match wanted {
            Some(wanted) => format!("{wanted} is taken, or is not of the machine's network"),
            None => "no address is free".into(),
        })?;

        let machine = Self { id: id.to_owned(), flavour, address };
        machine.erase()?;
        let name = machine.hostname();
        files
            .text("/etc/hostname", &format!("{name}\n"))
            .text("/etc/hosts", &format!("127.0.0.1 localhost\n{address} {name}\n"))
            .write_directory(&machine.path("upper"))?;
        fs::write(machine.path("machine.json"), serde_json::to_vec(&machine)?)?;
        Ok(machine)
    }

    /// The machine with exactly this id.
    pub fn open(id: &str) -> Option<Self> {
        serde_json::from_slice(&fs::read(machines().join(id).join("machine.json")).ok()?).ok()
    }

    /// The one machine with this id or hostname. A VirtualMachine's hostname is its name.
    pub fn find(name: &str) -> Result<Self> {
        let all = Self::all()?;
        match all.iter().filter(|m| m.id == name || m.hostname() == name).collect::<Vec<_>>()[..] {
            [machine] => Ok(machine.clone()),
            [] => bail!("the lab has no machine named {name}"),
            _ => bail!("several machines are named {name}; say {name}_NAMESPACE"),
        }
    }

    /// Every machine, the management nodes included.
    pub fn all() -> Result<Vec<Self>> {
        let entries = fs::read_dir(machines()).context("the lab is not up")?;
        Ok(entries.flatten().filter_map(|entry| Self::open(entry.file_name().to_str()?)).collect())
    }

    /// The name that it was created under, which is unique in the lab.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The hostname that it boots with, which derives from its id.
    pub fn hostname(&self) -> &str {
        hostname(&self.id)
    }

    /// Its IPv4 address on the lab's network.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// Whether its init process is alive.
    pub fn is_running(&self) -> bool {
        self.pid().is_ok()
    }

    /// The running machine's `/`. Absolute symlinks under it lead back to the host.
    pub fn root(&self) -> Result<PathBuf> {
        Ok(format!("/proc/{}/root", self.pid()?).into())
    }

    /// Where the host sees the machine's [`VOLUMES`](Self::VOLUMES), even when it is off.
    pub fn volumes(&self) -> PathBuf {
        self.disk(Self::VOLUMES)
    }

    /// A command that runs `program` inside the running machine.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.pid()?.to_string(), "--"]).arg(program);
        command.env_clear().env("PATH", paths::SYSTEM_PATH).env("HOME", "/root");
        command.envs(std::env::var("TERM").map(|terminal| ("TERM", terminal)));
        Ok(command)
    }

    /// Boots the machine from its disk, and returns once systemd runs.
    pub fn power_on(&self) -> Result<()> {
        self.power_off()?;
        let console = self.path("console.log");
        let output = File::create(&console)?;
        let mut firmware = supervisor::step("power-on");
        firmware.arg(&self.id).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let booted = firmware.run().and_then(|()| {
            wait_until("systemd to start", Duration::from_secs(60), || {
                Ok(fs::read_to_string(format!("/proc/{}/comm", self.pid()?))? == "systemd\n")
            })
        });
        booted.with_context(|| format!("{} did not boot; {}", self.id, tail(&console)))
    }

    /// Cuts the power. The disk and the address stay.
    pub fn power_off(&self) -> Result<()> {
        self.cgroup()?.destroy()?;
        network::unplug(self.address);
        Ok(())
    }

    /// Cuts the power, and removes the machine with all its files.
    pub fn destroy(self) -> Result<()> {
        self.power_off()?;
        self.erase()
    }

    fn erase(&self) -> Result<()> {
        // The record goes last, so that an interrupted removal can be found and repeated.
        for directory in ["upper", "disk", ""].map(|name| self.path(name)) {
            if directory.exists() {
                fs::remove_dir_all(&directory)
                    .with_context(|| format!("cannot remove {}", directory.display()))?;
            }
        }
        Ok(())
    }

    fn pid(&self) -> Result<u32> {
        let cgroup = self.cgroup()?;
        let recorded = fs::read_to_string(self.path("pid")).unwrap_or_default().parse().ok();
        recorded.filter(|pid| cgroup.holds(*pid)).with_context(|| format!("{} is off", self.id))
    }

    fn cgroup(&self) -> Result<Cgroup> {
        Cgroup::named(&format!("machine-{}", self.id))
    }

    fn disk(&self, mount_point: &str) -> PathBuf {
        self.path("disk").join(Path::new(mount_point).file_name().unwrap_or_default())
    }

    fn path(&self, name: &str) -> PathBuf {
        machines().join(&self.id).join(name)
    }
}

pub(crate) fn machines() -> PathBuf {
    paths::state("machines")
}

fn hostname(id: &str) -> &str {
    id.split_once('_').map_or(id, |(hostname, _)| hostname)
}
