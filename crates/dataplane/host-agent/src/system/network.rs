//! Gives each port its addresses, by the steps that [`PortSetup`] chooses.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use anyhow::Result;

use super::{BUSYBOX, busybox, log, log_error, root};
use crate::{
    checks::ExpectedNetwork,
    hardware,
    port_setup::{PortSetup, Step},
};

const DHCP_SCRIPT: &str = "/etc/dhcp.sh";

pub(super) struct Network(PortSetup);

impl Network {
    pub(super) fn new(expected: &ExpectedNetwork) -> Result<Self> {
        fs::write(DHCP_SCRIPT, include_str!("../../assets/dhcp.sh"))?;
        fs::set_permissions(DHCP_SCRIPT, Permissions::from_mode(0o755))?;
        // If the network data is unusable, DHCP may still let the agent tell the hub why.
        let network_config = expected.network_config.clone().unwrap_or_else(|why| {
            log(&format!("trying DHCP, since the network data is of no use: {why}"));
            None
        });
        for part in network_config.iter().flat_map(|network_config| &network_config.unusable) {
            log(&format!("left out {part}"));
        }
        Ok(Self(PortSetup::new(network_config, expected.boot_mac.clone())))
    }

    pub(super) fn connect_new_ports(&mut self) {
        for port in hardware::ports(&root()) {
            run_steps(self.0.connect(&port.name, &port.mac));
        }
    }

    /// For when no more ports are likely to appear.
    pub(super) fn settle(&mut self) {
        run_steps(self.0.settle());
    }
}

fn run_steps(steps: Vec<Step>) {
    steps.into_iter().for_each(|step| run_step(step).unwrap_or_else(log_error));
}

fn run_step(step: Step) -> Result<()> {
    match step {
        Step::Log(message) => log(&message),
        Step::Ip(arguments) => drop(busybox(&format!("ip {arguments}"))?),
        Step::NameServer(address) => {
            let mut file = File::options().create(true).append(true).open("/etc/resolv.conf")?;
            file.write_all(format!("nameserver {address}\n").as_bytes())?;
        }
        Step::Dhcp { interface, metric } => start_dhcp(&interface, metric)?,
    }
    Ok(())
}

/// The client asks until it is answered, and renews for ever.
fn start_dhcp(interface: &str, metric: usize) -> Result<()> {
    Command::new(BUSYBOX)
        .args("udhcpc -f -T 2 -A 2 -O mtu -O search -O staticroutes".split(' '))
        .args(["-i", interface, "-s", DHCP_SCRIPT])
        .env("METRIC", metric.to_string())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok(())
}
