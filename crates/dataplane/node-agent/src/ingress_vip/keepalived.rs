//! keepalived, as a child process.

use std::{collections::BTreeSet, fmt, io, net::Ipv4Addr, path::Path, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    fs,
    process::{Child, Command},
    time::{Instant, timeout},
};

use crate::Error;

const CONFIG: &str = "/run/keepalived/keepalived.conf";
const PARENT_PID: &str = "/run/keepalived/parent.pid";
const VRRP_PID: &str = "/run/keepalived/vrrp.pid";
/// No reload is sent for this long, since SIGHUP kills keepalived until it has set up its handlers.
const STARTUP_DELAY: Duration = Duration::from_secs(2);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// What keepalived is configured with. It displays as `keepalived.conf`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Settings {
    pub(super) vip: Ipv4Addr,
    pub(super) interface: String,
    pub(super) node_address: Ipv4Addr,
    pub(super) peers: BTreeSet<Ipv4Addr>,
}

/// Advertisements go only to the cluster's own nodes, so no other cluster or router on the network
/// hears them, and all can have one router id.
///
/// A silent holder is replaced after three intervals, and at these priorities at most half another.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vip, interface, node_address, peers } = self;
        let priority = node_address.to_bits() % 127 + 128;
        // With no peer it would fall back to multicast. Nothing listens at the VIP.
        let peers = if peers.is_empty() { &BTreeSet::from([*vip]) } else { peers };
        let peers: String = peers.iter().map(|peer| format!("        {peer}\n")).collect();
        write!(
            f,
            "vrrp_instance ingress {{
    version 3
    interface {interface}
    virtual_router_id 1
    priority {priority}
    advert_int 1
    state BACKUP
    nopreempt
    unicast_src_ip {node_address}
    unicast_peer {{
{peers}    }}
    virtual_ipaddress {{
        {vip}/32
    }}
}}
"
        )
    }
}

pub(super) struct Keepalived {
    process: Child,
    started: Instant,
    settings: Settings,
}

impl Keepalived {
    pub(super) async fn start(settings: Settings) -> Result<Self, Error> {
        write(&settings).await?;
        // A killed keepalived leaves its PID files, which would keep the next from starting.
        for stale in [PARENT_PID, VRRP_PID] {
            fs::remove_file(stale).await.ok();
        }
        let process = Command::new("/usr/sbin/keepalived")
            .args(["--dont-fork", "--log-console", "--no-syslog", "--vrrp"])
            .args(["--use-file", CONFIG, "--pid", PARENT_PID, "--vrrp_pid", VRRP_PID])
            .kill_on_drop(true)
            .spawn()
            .map_err(Error::Keepalived)?;
        Ok(Self { process, started: Instant::now(), settings })
    }

    /// Applies `settings` if they have changed. A reload keeps the VIP where it is.
    pub(super) async fn reload(&mut self, settings: Settings) -> Result<(), Error> {
        if let Some(status) = self.process.try_wait().map_err(Error::Keepalived)? {
            return Err(Error::Keepalived(io::Error::other(format!("it ended with {status}"))));
        }
        if settings != self.settings && self.started.elapsed() > STARTUP_DELAY {
            write(&settings).await?;
            self.signal(Signal::SIGHUP);
            self.settings = settings;
        }
        Ok(())
    }

    pub(super) async fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        if timeout(STOP_TIMEOUT, self.process.wait()).await.is_err() {
            self.process.kill().await.ok();
        }
    }

    fn signal(&self, signal: Signal) {
        if let Some(id) = self.process.id().and_then(|id| id.try_into().ok()) {
            // It may have ended a moment ago.
            kill(Pid::from_raw(id), signal).ok();
        }
    }
}

/// Replaces the file by a rename, since keepalived may still be reading it for the last reload.
async fn write(settings: &Settings) -> Result<(), Error> {
    let path = Path::new(CONFIG);
    let temporary = Path::new(CONFIG).with_extension("tmp");
    fs::write(&temporary, settings.to_string()).await.map_err(Error::file(&temporary))?;
    fs::rename(&temporary, path).await.map_err(Error::file(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_alone_still_does_not_multicast() {
        let with = |peers: &[[u8; 4]]| {
            let vip = [192, 0, 2, 50].into();
            let node_address = [192, 0, 2, 1].into();
            let peers = peers.iter().copied().map(Ipv4Addr::from).collect();
            let text = Settings { vip, interface: "eth0".into(), node_address, peers }.to_string();
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        assert!(with(&[]).contains("unicast_peer { 192.0.2.50 }"));
        assert!(
            with(&[[192, 0, 2, 3], [192, 0, 2, 2]])
                .contains("unicast_peer { 192.0.2.2 192.0.2.3 }")
        );
    }
}
