//! OpenStack's `network_data.json`, turned into commands for `ip`.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::{IpNet, ip_mask_to_prefix};
use serde::Deserialize;
use serde_json::Value;

/// The parts of the network data that the agent can apply.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NetworkConfig {
    pub connections: Vec<Connection>,
    pub name_servers: Vec<IpAddr>,
    /// What was left out, and why.
    pub unusable: Vec<String>,
}

/// One of the document's networks, on the port with this MAC address.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Connection {
    pub mac: String,
    mtu: Option<u32>,
    vlan: Option<Vlan>,
    pub addressing: Addressing,
    routes: Vec<(IpNet, IpAddr)>,
}

#[derive(Clone, Debug, PartialEq)]
struct Vlan {
    id: u16,
    mac: Option<String>,
    mtu: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Addressing {
    Static(IpNet),
    Dhcp,
    /// The kernel does this by itself.
    Slaac,
}

/// Why the network data, or one part of it, cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum NetworkDataError {
    #[error("it is not OpenStack's network_data.json: {0}")]
    Syntax(String),
    #[error("it has no networks")]
    NoNetworks,
    #[error("{}", .0.join("; "))]
    AllUnusable(Vec<String>),
    #[error("no link is named {0}")]
    UnknownLink(String),
    #[error("it needs vlan_link, and a vlan_id of 1 to 4094")]
    IncompleteVlan,
    #[error("{link} is a {kind}; the agent needs one physical port")]
    NotPhysical { link: String, kind: String },
    #[error("the type {0} is not supported")]
    UnsupportedType(String),
    #[error("it has no ip_address")]
    NoAddress,
    #[error("{0:?} is not an IP address")]
    InvalidAddress(String),
    #[error("{0} has no netmask")]
    NoNetmask(String),
    #[error("{mask:?} is not a netmask for {address}")]
    InvalidNetmask { mask: String, address: IpAddr },
    #[error("{0} has no ethernet_mac_address")]
    NoMac(String),
    #[error("{0:?} is not a MAC address")]
    InvalidMac(String),
}

impl NetworkDataError {
    /// Keeps only the first line of a parser's error, since later lines would quote the Secret.
    fn syntax(error: impl ToString) -> Self {
        Self::Syntax(error.to_string().lines().take(1).collect())
    }
}

#[derive(Deserialize)]
struct Document {
    links: Vec<Link>,
    networks: Vec<Network>,
    services: Option<Vec<Service>>,
}

#[derive(Deserialize)]
struct Link {
    id: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    ethernet_mac_address: Option<String>,
    mtu: Option<u32>,
    vlan_link: Option<String>,
    vlan_id: Option<u16>,
    vlan_mac_address: Option<String>,
}

#[derive(Deserialize)]
struct Network {
    link: String,
    #[serde(rename = "type")]
    kind: String,
    ip_address: Option<String>,
    netmask: Option<Value>,
    gateway: Option<String>,
    routes: Option<Vec<Route>>,
    services: Option<Vec<Service>>,
    dns_nameservers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Route {
    network: String,
    netmask: Option<Value>,
    gateway: String,
    services: Option<Vec<Service>>,
}

#[derive(Deserialize)]
struct Service {
    #[serde(rename = "type")]
    kind: String,
    address: String,
}

impl NetworkConfig {
    /// Takes YAML too, which Cluster API's Metal3 provider writes.
    pub(crate) fn parse(text: &str) -> Result<Self, NetworkDataError> {
        let (text, ..) = encoding_rs::UTF_8.decode(text.as_bytes());
        let document = if text.trim_start().starts_with('{') {
            serde_json::from_str(&text).map_err(NetworkDataError::syntax)
        } else {
            serde_saphyr::from_str(&text).map_err(NetworkDataError::syntax)
        };
        let document: Document = document?;

        let mut config = Self::default();
        for network in &document.networks {
            match document.connection(network) {
                Ok(connection) => config.connections.push(connection),
                Err(why) => config.unusable.push(format!("the network on {}: {why}", network.link)),
            }
        }
        for server in document.name_servers() {
            match address(server) {
                Ok(server) if config.name_servers.contains(&server) => {}
                Ok(server) => config.name_servers.push(server),
                Err(why) => config.unusable.push(format!("a name server: {why}")),
            }
        }
        if !config.connections.is_empty() {
            Ok(config)
        } else if config.unusable.is_empty() {
            Err(NetworkDataError::NoNetworks)
        } else {
            Err(NetworkDataError::AllUnusable(config.unusable))
        }
    }

    /// The MAC addresses of the ports that it configures.
    pub(crate) fn macs(&self) -> BTreeSet<&str> {
        self.connections.iter().map(|connection| connection.mac.as_str()).collect()
    }
}

impl Document {
    fn connection(&self, network: &Network) -> Result<Connection, NetworkDataError> {
        let link = self.link(&network.link)?;
        let (port, vlan) = match (link.kind.as_deref(), &link.vlan_link, link.vlan_id) {
            (Some("vlan"), Some(parent), Some(id @ 1..=4094)) => {
                let mac = link.vlan_mac_address.as_deref().map(mac).transpose()?;
                (self.link(parent)?, Some(Vlan { id, mac, mtu: link.mtu }))
            }
            (Some("vlan"), ..) => {
                return Err(NetworkDataError::IncompleteVlan);
            }
            _ => (link, None),
        };
        if let Some(kind @ ("bond" | "vlan")) = port.kind.as_deref() {
            return Err(NetworkDataError::NotPhysical { link: port.id.clone(), kind: kind.into() });
        }
        let addressing = match (network.kind.as_str(), &network.ip_address) {
            ("ipv4" | "ipv6", Some(own)) => Addressing::Static(prefixed(own, &network.netmask)?),
            ("ipv4" | "ipv6", None) => return Err(NetworkDataError::NoAddress),
            ("ipv4_dhcp", _) => Addressing::Dhcp,
            ("ipv6_slaac" | "ipv6_dhcpv6-stateless", _) => Addressing::Slaac,
            (other, _) => return Err(NetworkDataError::UnsupportedType(other.into())),
        };
        let mut routes = Vec::new();
        for route in network.routes.iter().flatten() {
            routes.push((prefixed(&route.network, &route.netmask)?, address(&route.gateway)?));
        }
        if let Some(gateway) = network.gateway.as_deref().map(address).transpose()? {
            routes.push((IpNet::new_assert(gateway, 0), gateway));
        }
        let unnamed = || NetworkDataError::NoMac(port.id.clone());
        let mac = mac(port.ethernet_mac_address.as_deref().ok_or_else(unnamed)?)?;
        Ok(Connection { mac, mtu: port.mtu, vlan, addressing, routes })
    }

    fn link(&self, id: &str) -> Result<&Link, NetworkDataError> {
        self.links
            .iter()
            .find(|link| link.id == id)
            .ok_or_else(|| NetworkDataError::UnknownLink(id.into()))
    }

    fn name_servers(&self) -> impl Iterator<Item = &String> {
        let routes = self.networks.iter().flat_map(|network| network.routes.iter().flatten());
        let lists = ([&self.services].into_iter())
            .chain(self.networks.iter().map(|network| &network.services))
            .chain(routes.map(|route| &route.services));
        let services = lists.flatten().flatten().filter(|service| service.kind == "dns");
        let plain = self.networks.iter().flat_map(|network| &network.dns_nameservers).flatten();
        services.map(|service| &service.address).chain(plain)
    }
}

impl Connection {
    pub(crate) fn interface(&self, port: &str) -> String {
        self.vlan.as_ref().map_or(port.into(), |vlan| format!("{port}.{}", vlan.id))
    }

    /// The arguments of each call of `ip`, for a port that is up.
    pub(crate) fn commands(&self, port: &str) -> Vec<String> {
        let own = self.interface(port);
        let mut commands = Vec::new();
        commands.extend(self.mtu.map(|mtu| format!("link set {port} mtu {mtu}")));
        if let Some(Vlan { id, mac, mtu }) = &self.vlan {
            commands.push(format!("link add link {port} name {own} type vlan id {id}"));
            commands.extend(mac.as_ref().map(|mac| format!("link set {own} address {mac}")));
            commands.extend(mtu.map(|mtu| format!("link set {own} mtu {mtu}")));
            commands.push(format!("link set {own} up"));
        }
        if let Addressing::Static(address) = self.addressing {
            commands.push(format!("address add {address} dev {own}"));
        }
        commands.extend(self.routes.iter().map(|(to, gateway)| {
            if gateway.is_unspecified() {
                format!("route add {} dev {own}", to.trunc())
            } else {
                format!("route add {} via {gateway} dev {own} onlink", to.trunc())
            }
        }));
        commands
    }
}

fn address(text: &str) -> Result<IpAddr, NetworkDataError> {
    text.trim().parse().map_err(|_| NetworkDataError::InvalidAddress(text.into()))
}

/// An address with its prefix after a slash, or in `mask` as a length or as an address.
fn prefixed(text: &str, mask: &Option<Value>) -> Result<IpNet, NetworkDataError> {
    let (own, mask) = match (text.split_once('/'), mask) {
        (Some((own, length)), _) => (own, length.to_owned()),
        (None, Some(Value::String(mask))) => (text, mask.clone()),
        (None, Some(length)) => (text, length.to_string()),
        (None, None) => return Err(NetworkDataError::NoNetmask(text.into())),
    };
    let own = address(own)?;
    let mask = mask.trim();
    let length = mask.parse().ok().or_else(|| ip_mask_to_prefix(mask.parse().ok()?).ok());
    let network = length.and_then(|length| IpNet::new(own, length).ok());
    network.ok_or_else(|| NetworkDataError::InvalidNetmask { mask: mask.into(), address: own })
}

fn mac(text: &str) -> Result<String, NetworkDataError> {
    let mac = text.trim().to_lowercase().replace('-', ":");
    let is_pair = |pair: &str| pair.len() == 2 && hex::decode(pair).is_ok();
    let is_valid = mac.len() == 17 && mac.split(':').all(is_pair);
    is_valid.then_some(mac).ok_or_else(|| NetworkDataError::InvalidMac(text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINKS: &str = "links:
- {id: a, type: phy, ethernet_mac_address: 52-54-00-AB-00-01, mtu: 9000}
- {id: v, type: vlan, vlan_link: a, vlan_id: 7, mtu: null}
- {id: b, type: bond, bond_links: [a]}
";

    #[test]
    fn addresses_routes_and_vlans_become_commands() {
        let networks = "networks:
- link: v
  type: ipv4
  ip_address: 10.0.0.5
  netmask: 255.255.255.0
  routes: [{network: 0.0.0.0, netmask: 0.0.0.0, gateway: 10.0.0.1}]
  services: [{type: dns, address: 10.0.0.2}]
- {link: a, type: ipv6, ip_address: 'fd00::5', netmask: 64, gateway: 'fd00::1'}
- {link: b, type: ipv4_dhcp}
services: [{type: dns, address: 10.0.0.2}, {type: ntp, address: 10.0.0.3}]";
        let yaml = format!("{LINKS}{networks}");
        let config = NetworkConfig::parse(&yaml).unwrap();
        assert_eq!(config.connections[0].mac, "52:54:00:ab:00:01");
        assert_eq!(
            config.connections.iter().flat_map(|own| own.commands("eth1")).collect::<Vec<_>>(),
            [
                "link set eth1 mtu 9000",
                "link add link eth1 name eth1.7 type vlan id 7",
                "link set eth1.7 up",
                "address add 10.0.0.5/24 dev eth1.7",
                "route add 0.0.0.0/0 via 10.0.0.1 dev eth1.7 onlink",
                "link set eth1 mtu 9000",
                "address add fd00::5/64 dev eth1",
                "route add ::/0 via fd00::1 dev eth1 onlink",
            ]
        );
        assert_eq!(config.name_servers, [address("10.0.0.2").unwrap()]);
        assert_eq!(
            config.unusable,
            ["the network on b: b is a bond; the agent needs one physical port"]
        );

        let json = serde_saphyr::from_str::<Value>(&yaml).unwrap();
        assert_eq!(NetworkConfig::parse(&format!("\u{feff}{json:#}")), Ok(config));
    }

    #[test]
    fn what_cannot_be_used_is_named() {
        for (network, words) in [
            ("{link: x, type: ipv4_dhcp}", "no link is named x"),
            ("{link: a, type: ipv6_dhcp}", "the type ipv6_dhcp is not supported"),
            ("{link: a, type: ipv4, ip_address: 10.0.0.5}", "10.0.0.5 has no netmask"),
            ("{link: a, type: ipv4, ip_address: 10.0.0.5/33}", "\"33\" is not a netmask"),
            ("", "it has no networks"),
        ] {
            let error = NetworkConfig::parse(&format!("{LINKS}networks: [{network}]")).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
        assert!(
            NetworkConfig::parse("interfaces: []")
                .unwrap_err()
                .to_string()
                .contains("not OpenStack's")
        );
    }
}
