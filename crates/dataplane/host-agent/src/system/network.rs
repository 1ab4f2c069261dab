//! Gives each port its addresses, by the steps that [`Wiring`] chooses.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use anyhow::Result;

use super::{BUSYBOX, busybox, complain, root, say};
use crate::{
    checks::Expected,
    hardware,
    port_setup::{Step, Wiring},
};

const DHCP_SCRIPT: &str = "/etc/dhcp.sh";

pub(super) struct Network(Wiring);

impl Network {
    pub(super) fn new(expected: &Expected) -> Result<Self> {
        fs::write(DHCP_SCRIPT, include_str!("../../assets/dhcp.sh"))?;
        fs::set_permissions(DHCP_SCRIPT, Permissions::from_mode(0o755))?;
        // With network data that is of no use, DHCP may still let the hub hear why.
        let plan = expected.plan.clone().unwrap_or_else(|why| {
            say(&format!("trying DHCP, since the network data is of no use: {why}"));
            None
        });
        for part in plan.iter().flat_map(|plan| &plan.unusable) {
            say(&format!("left out {part}"));
        }
        Ok(Self(Wiring::new(plan, expected.boot_mac.clone())))
    }

    pub(super) fn connect_new_ports(&mut self) {
        for port in hardware::ports(&root()) {
            take_all(self.0.connect(&port.name, &port.mac));
        }
    }

    /// For when no more ports are likely to appear.
    pub(super) fn settle(&mut self) {
        take_all(self.0.settle());
    }
}

fn take_all(steps: Vec<Step>) {
    steps.into_iter().for_each(|step| take(step).unwrap_or_else(complain));
}

fn take(step: Step) -> Result<()> {
    match step {
        Step::Say(message) => say(&message),
        Step::Ip(arguments) => drop(busybox(&format!("ip {arguments}"))?),
        Step::NameServer(address) => {
            let mut file = File::options().create(true).append(true).open("/etc/resolv.conf")?;
            file.write_all(format!("nameserver {address}\n").as_bytes())?;
        }
        Step::Dhcp { interface, metric } => start_dhcp(&interface, metric)?,
    }
    Ok(())
}

/// The client asks until it is answered, and renews for good.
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
