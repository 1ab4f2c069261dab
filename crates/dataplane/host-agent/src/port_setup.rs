//! What to do for each port as it appears: follow the network data, or else ask DHCP.

use std::{collections::BTreeSet, net::IpAddr};

use crate::network_data::{Addressing, NetworkConfig};

/// The metric of the boot port's routes from DHCP, which win over those of other ports.
const BOOT_PORT_METRIC: usize = 100;

pub(crate) struct PortSetup {
    config: Option<NetworkConfig>,
    boot_mac: Option<String>,
    seen: BTreeSet<String>,
    /// Whether a port that the network data names has appeared.
    is_config_applied: bool,
    /// A DHCP step for each port that the network data does not name.
    fallback: Vec<Step>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Log(String),
    /// The arguments of a call of `ip`.
    Ip(String),
    NameServer(IpAddr),
    Dhcp {
        interface: String,
        metric: usize,
    },
}

impl PortSetup {
    pub(crate) fn new(config: Option<NetworkConfig>, boot_mac: Option<String>) -> Self {
        Self {
            config,
            boot_mac,
            seen: BTreeSet::new(),
            is_config_applied: false,
            fallback: Vec::new(),
        }
    }

    /// The steps that bring a port up, or none if it has been seen before.
    pub(crate) fn connect(&mut self, port: &str, mac: &str) -> Vec<Step> {
        if !self.seen.insert(port.into()) {
            return Vec::new();
        }
        let is_boot_port = self.boot_mac.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(mac));
        let metric = BOOT_PORT_METRIC + if is_boot_port { 0 } else { self.seen.len() };
        let dhcp = Step::Dhcp { interface: port.into(), metric };
        let mut steps =
            vec![Step::Log(format!("{port} is {mac}")), Step::Ip(format!("link set {port} up"))];
        match &self.config {
            None => steps.push(dhcp),
            Some(config) if !config.macs().contains(mac) => self.fallback.push(dhcp),
            Some(config) => {
                if !self.is_config_applied {
                    steps.extend(config.name_servers.iter().copied().map(Step::NameServer));
                }
                steps.extend(steps_for(config, port, mac, metric));
                self.is_config_applied = true;
            }
        }
        steps
    }

    /// Falls back to DHCP if the network data fits no port, so that the hub can be told of that.
    pub(crate) fn settle(&mut self) -> Vec<Step> {
        if self.is_config_applied || self.fallback.is_empty() {
            return Vec::new();
        }
        let reason =
            Step::Log("trying DHCP, since the network data names none of the ports".into());
        [reason].into_iter().chain(self.fallback.drain(..)).collect()
    }
}

fn steps_for(config: &NetworkConfig, port: &str, mac: &str, metric: usize) -> Vec<Step> {
    let mut steps = Vec::new();
    for connection in config.connections.iter().filter(|connection| connection.mac == mac) {
        let interface = connection.interface(port);
        let last = match connection.addressing {
            Addressing::Static(own) => Some(Step::Log(format!("{interface} is given {own}"))),
            Addressing::Dhcp => Some(Step::Dhcp { interface, metric }),
            Addressing::Slaac => None,
        };
        for step in connection.commands(port).into_iter().map(Step::Ip).chain(last) {
            // Two networks on one VLAN both ask for it.
            if !steps.contains(&step) {
                steps.push(step);
            }
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "52:54:00:00:00:0a";
    const B: &str = "52:54:00:00:00:0b";

    fn with_a_plan_for_a() -> PortSetup {
        let data = format!(
            "links:
- {{id: a, ethernet_mac_address: '{A}'}}
- {{id: v, type: vlan, vlan_link: a, vlan_id: 7}}
networks: [{{link: v, type: ipv6, ip_address: 'fd00::5/64'}}, {{link: v, type: ipv4_dhcp}}]
services: [{{type: dns, address: 10.0.0.2}}]"
        );
        PortSetup::new(Some(NetworkConfig::parse(&data).unwrap()), None)
    }

    fn ip(arguments: &str) -> Step {
        Step::Ip(arguments.into())
    }

    fn dhcp(interface: &str, metric: usize) -> Step {
        Step::Dhcp { interface: interface.into(), metric }
    }

    #[test]
    fn without_a_plan_each_port_asks_once_and_the_boot_port_wins() {
        let mut setup = PortSetup::new(None, Some(B.to_uppercase()));
        assert_eq!(setup.connect("eth0", A)[1..], [ip("link set eth0 up"), dhcp("eth0", 101)]);
        assert_eq!(setup.connect("eth1", B)[1..], [ip("link set eth1 up"), dhcp("eth1", 100)]);
        assert_eq!((setup.connect("eth0", A), setup.settle()), (vec![], vec![]));
    }

    #[test]
    fn a_plan_is_followed_on_its_port_and_other_ports_get_no_address() {
        let mut setup = with_a_plan_for_a();
        assert_eq!(setup.connect("eth0", B)[1..], [ip("link set eth0 up")]);
        assert_eq!(
            setup.connect("eth1", A)[1..],
            [
                ip("link set eth1 up"),
                Step::NameServer([10, 0, 0, 2].into()),
                ip("link add link eth1 name eth1.7 type vlan id 7"),
                ip("link set eth1.7 up"),
                ip("address add fd00::5/64 dev eth1.7"),
                Step::Log("eth1.7 is given fd00::5/64".into()),
                dhcp("eth1.7", 102),
            ]
        );
        assert_eq!(setup.settle(), []);
    }

    #[test]
    fn a_plan_that_fits_no_port_gives_way_to_dhcp_until_its_port_appears() {
        let mut setup = with_a_plan_for_a();
        setup.connect("eth0", B);
        assert_eq!(setup.settle()[1..], [dhcp("eth0", 101)]);
        assert_eq!(setup.settle(), []);
        assert!(setup.connect("eth1", A).contains(&ip("address add fd00::5/64 dev eth1.7")));
    }
}
