//! The lab's network: one namespace that routes between two bridges, and has no route out.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, setns};
use serde::{Deserialize, Serialize};

use crate::paths;
use crate::process::Run;

/// The management API's port, on the lab's own addresses and on the host's loopback.
pub const API_PORT: u16 = 16443;

/// The management cluster's Service addresses.
pub const SERVICE_RANGE: &str = "10.96.0.0/16";

/// The management cluster's pod addresses. Each node has a /24 of them.
pub const POD_RANGE: &str = "10.244.0.0/16";

pub(crate) const LOAD_BALANCER_RANGE: &str = "10.202.0.0/24";

/// The addresses that LoadBalancer Services get.
pub fn load_balancer_addresses() -> impl Iterator<Item = Ipv4Addr> + Clone {
    (1..=254).map(|host| Ipv4Addr::new(10, 202, 0, host))
}

/// On a namespace: its load balancers are proxies that drop a connection idle for this long.
pub const PROXY_IDLE_SECONDS: &str = "lab.test/proxy-idle-seconds";

/// The lab's own addresses, on which those proxies listen.
const PROXY_RANGE: &str = "10.203.0.0/24";

/// The address of the proxy that takes the place of a load balancer's `address`.
pub fn proxy_of(address: Ipv4Addr) -> Ipv4Addr {
    let [.., host] = address.octets();
    Ipv4Addr::new(10, 203, 0, host)
}

/// A name that starts with `prefix`, and that the lab resolves to `address`.
pub fn hostname(prefix: &str, address: Ipv4Addr) -> String {
    format!("{prefix}.{}.lab.test", address.to_string().replace('.', "-"))
}

/// A bridge that machines plug into, with the addresses 10.`octet`.0.0/24.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Network {
    octet: u8,
    pub(crate) mtu: u16,
}

impl Network {
    pub(crate) const MANAGEMENT: Self = Self { octet: 200, mtu: 1500 };
    /// Narrow, as it is for virtual machines that themselves run on an overlay.
    pub(crate) const GUESTS: Self = Self { octet: 201, mtu: 1400 };

    pub(crate) fn address(self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, self.octet, 0, host)
    }

    pub(crate) fn gateway(self) -> Ipv4Addr {
        self.address(1)
    }

    pub(crate) fn bridge(self) -> String {
        format!("lab{}", self.octet)
    }

    /// Adds a port for an emulated machine to this network, and gives its name.
    pub(crate) fn tap(self, address: Ipv4Addr) -> Result<String> {
        let (port, bridge, mtu) = (port(address), self.bridge(), self.mtu);
        unplug(address);
        ip(&format!("tuntap add {port} mode tap"))?;
        ip(&format!("link set {port} mtu {mtu} master {bridge} up")).map(|()| port)
    }

    /// Gives the caller's fresh network namespace an `eth0` on this network.
    pub(crate) fn plug(self, address: Ipv4Addr) -> Result<()> {
        let (port, mac, mtu) = (port(address), mac(address), self.mtu);
        let (lab, gateway) = (namespace(), self.gateway());
        let commands = format!(
            "link set lo up
             link add eth0 address {mac} mtu {mtu} type veth peer name {port} mtu {mtu} netns {}
             address add {address}/24 dev eth0
             link set eth0 up
             route add default via {gateway}\n",
            lab.display()
        );
        Command::new("ip").args(["-batch", "-"]).feed(&commands)?;
        ip(&format!("link set {port} master {} up", self.bridge()))
    }
}

/// Frees a machine's port at once; the kernel would take its time.
pub(crate) fn unplug(address: Ipv4Addr) {
    // The only failure is that the port has gone already.
    ip(&format!("link delete {}", port(address))).ok();
}

pub(crate) fn create() -> Result<()> {
    File::create(namespace())?;
    Command::new("unshare").arg(format!("--net={}", namespace().display())).arg("true").read()?;
    for (setting, value) in [
        ("ip_forward", 1),
        // Whatever tries to leave the lab is told so at once, every time.
        ("icmp_ratelimit", 0),
        ("conf/all/rp_filter", 0),
        ("conf/default/rp_filter", 0),
        ("conf/all/send_redirects", 0),
        ("conf/default/send_redirects", 0),
    ] {
        command("tee").arg(format!("/proc/sys/net/ipv4/{setting}")).feed(&value.to_string())?;
    }
    ip("link set lo up")?;
    ip(&format!("route add local {PROXY_RANGE} dev lo"))?;
    fs::write(resolv_conf(), format!("nameserver {}\n", Network::MANAGEMENT.gateway()))?;
    for network in [Network::MANAGEMENT, Network::GUESTS] {
        let (bridge, gateway, mtu) = (network.bridge(), network.gateway(), network.mtu);
        ip(&format!("link add {bridge} address {} mtu {mtu} up type bridge", mac(gateway)))?;
        ip(&format!("address add {gateway}/24 dev {bridge}"))?;
    }
    // As if workers were behind NAT. Answers to them still pass: they come from a Service's address.
    let to_guests = format!("from {POD_RANGE} to {}/24", Network::GUESTS.address(0));
    ip(&format!("rule add {to_guests} blackhole"))?;
    // The router reaches KubeVirt's VMs, which are pods, at their node ports. The later rule wins.
    ip(&format!("rule add {to_guests} ipproto tcp dport 30000-32767 lookup main"))
}

/// Lets go of the namespace. It ends, with its bridges, when its last process does.
pub(crate) fn release() {
    // After a crash or a reboot it may not be mounted.
    umount2(&namespace(), MntFlags::MNT_DETACH).ok();
}

/// Routes the CIDR `range` through `via`, in place of any earlier route to it.
pub fn route(range: &str, via: Ipv4Addr) -> Result<()> {
    ip(&format!("route replace {range} via {via}"))
}

/// Moves this thread into the lab's network.
pub(crate) fn enter() -> Result<()> {
    setns(File::open(namespace())?, CloneFlags::CLONE_NEWNET).context("cannot enter the lab")
}

/// Whether this process is in the lab's network.
pub(crate) fn is_entered() -> bool {
    let inode = |path: PathBuf| path.metadata().map(|found| found.ino()).ok();
    inode(namespace()).is_some_and(|lab| Some(lab) == inode("/proc/self/ns/net".into()))
}

/// A command that runs in the lab's network.
pub(crate) fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net={}", namespace().display())).arg("--").arg(program);
    command
}

/// Like [`command`], and with the lab's resolver in place of the host's.
pub(crate) fn resolving_command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    const SCRIPT: &str = r#"mount --bind "$0" /etc/resolv.conf; exec "$@""#;
    let mut command = command("unshare");
    command.args(["--mount", "--propagation=slave", "sh", "-c", SCRIPT]);
    command.arg(resolv_conf()).arg(program);
    command
}

fn resolv_conf() -> PathBuf {
    paths::state("resolv.conf")
}

fn ip(arguments: &str) -> Result<()> {
    command("ip").args(arguments.split(' ')).read().map(drop)
}

fn namespace() -> PathBuf {
    paths::state("network")
}

fn port(address: Ipv4Addr) -> String {
    format!("to{:08x}", address.to_bits())
}

/// Derived from the address, so that neighbours' caches stay right when an address is reused.
fn mac(address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    format!("02:00:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}
