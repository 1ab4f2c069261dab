//! Keeps tenants from pointing a control plane at its own host or at a cloud's metadata service.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::{IpNet, Ipv4Net};

const METADATA_NAMES: [&str; 4] =
    ["metadata", "metadata.goog", "metadata.google.internal", "metadata.tencentyun.com"];
/// Metadata services outside the link-local ranges: Alibaba's, Azure's, Oracle's, AWS's, Google's.
const METADATA_ADDRESSES: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];
const LOOPBACK_NAMES: [&str; 3] = ["localhost.localdomain", "ip6-localhost", "ip6-loopback"];

/// Refuses a tenant's URL whose host is loopback, link-local, unspecified or a metadata service,
/// however it is spelt. Names are not resolved. The error never repeats the URL's credentials.
pub fn guard_url(url: &str) -> Result<(), String> {
    let host = host_of(url).ok_or("is not a URL: write one such as https://example.com:8443")?;
    match ReservedKind::host(host) {
        Some(reserved) => Err(format!("{host} is {reserved}: use a routable name or address")),
        None => Ok(()),
    }
}

/// Refuses the same kinds of address, once a tenant's name has been resolved to one.
pub fn guard_address(address: IpAddr) -> Result<(), String> {
    match ReservedKind::address(address) {
        Some(reserved) => Err(format!("{address} is {reserved}: use a routable name or address")),
        None => Ok(()),
    }
}

/// Where clouds serve their metadata, and with it a host's credentials.
pub fn metadata_ranges() -> impl Iterator<Item = IpNet> {
    let link_local = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16);
    METADATA_ADDRESSES.into_iter().map(IpNet::from).chain([link_local.into()])
}

/// Why a name or address cannot be an ordinary host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReservedKind {
    /// `127.0.0.0/8`, `::1`, or a name such as `localhost`.
    Loopback,
    /// `169.254.0.0/16` or `fe80::/10`.
    LinkLocal,
    /// `0.0.0.0/8` or `::`, which reach the local host.
    Unspecified,
    /// `224.0.0.0/4` or `ff00::/8`.
    Multicast,
    /// A name or address of a cloud's metadata service, outside the link-local ranges.
    Metadata,
}

impl ReservedKind {
    /// Classifies a host name, or an address in any notation. None for an ordinary host.
    pub fn host(host: &str) -> Option<Self> {
        let name = host.trim_end_matches('.').to_ascii_lowercase();
        parse_address(&name).map_or_else(|| Self::name(&name), Self::address)
    }

    /// Classifies an address, or the IPv4 address embedded in it. None for an ordinary one.
    pub fn address(address: IpAddr) -> Option<Self> {
        match address {
            _ if address.is_loopback() => Some(Self::Loopback),
            _ if address.is_unspecified() => Some(Self::Unspecified),
            _ if address.is_multicast() => Some(Self::Multicast),
            _ if METADATA_ADDRESSES.contains(&address) => Some(Self::Metadata),
            IpAddr::V4(v4) if v4.is_link_local() => Some(Self::LinkLocal),
            IpAddr::V4(v4) => matches!(v4.octets(), [0, ..]).then_some(Self::Unspecified),
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Some(Self::LinkLocal),
            IpAddr::V6(v6) => Self::address(embedded_ipv4(v6)?.into()),
        }
    }

    fn name(name: &str) -> Option<Self> {
        if name.rsplit('.').next() == Some("localhost") || LOOPBACK_NAMES.contains(&name) {
            return Some(Self::Loopback);
        }
        let is_ec2 = name == "instance-data"
            || name.starts_with("instance-data.") && name.ends_with(".internal");
        (is_ec2 || METADATA_NAMES.contains(&name)).then_some(Self::Metadata)
    }
}

impl fmt::Display for ReservedKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loopback => "loopback",
            Self::LinkLocal => "link-local",
            Self::Unspecified => "unspecified",
            Self::Multicast => "multicast",
            Self::Metadata => "a cloud's metadata service",
        })
    }
}

/// The IPv4 address inside a mapped, compatible or NAT64 address.
fn embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let [.., a, b, c, d] = address.octets();
    let is_nat64 = matches!(address.segments(), [0x64, 0xff9b, 0, 0, 0, 0, _, _]);
    address.to_ipv4().or(is_nat64.then_some(Ipv4Addr::new(a, b, c, d)))
}

/// Extracts the host, but only if every URL parser would agree on it: escapes, zones, backslashes
/// and Unicode are refused.
fn host_of(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    if !scheme.chars().all(|c| c.is_ascii_alphanumeric()) || authority.contains('\\') {
        return None;
    }
    let host_and_port = authority.rsplit('@').next()?;
    let (host, port) = match host_and_port.strip_prefix('[') {
        Some(rest) => rest.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())?,
        None => host_and_port.split_at(host_and_port.find(':').unwrap_or(host_and_port.len())),
    };
    let host_is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c));
    let port_is_plain = port.is_empty() || port.strip_prefix(':')?.parse::<u16>().is_ok();
    (host_is_plain && port_is_plain && !host.trim_matches('.').is_empty()).then_some(host)
}

/// Also reads the forms of `inet_aton`: up to four numbers in any base, the last filling the rest.
fn parse_address(host: &str) -> Option<IpAddr> {
    if let Ok(address) = host.parse() {
        return Some(address);
    }
    let numbers = host.split('.').map(parse_number).collect::<Option<Vec<_>>>()?;
    let (last, leading) = numbers.split_last().filter(|_| numbers.len() <= 4)?;
    let mut octets = last.to_be_bytes();
    for (octet, &number) in octets.iter_mut().zip(leading) {
        *octet = u8::try_from(number).ok().filter(|_| *octet == 0)?;
    }
    Some(octets.into())
}

fn parse_number(text: &str) -> Option<u32> {
    match text.strip_prefix("0x") {
        Some("") => Some(0),
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_hosts_pass() {
        for url in [
            "https://etcd.example.com:2379",
            "https://10.0.0.7/path?next=http://localhost",
            "https://[fd12::7]:443",
            "https://localhost@example.com",
            "https://metadata.example.com",
            "https://127.example.com",
            "https://167772167",
        ] {
            assert_eq!(guard_url(url), Ok(()), "{url}");
        }
    }

    #[test]
    fn special_hosts_are_refused_in_every_spelling() {
        for (expected, hosts) in [
            (
                "loopback",
                &["127.0.0.1", "127.1", "2130706433", "0177.0.0.1", "0X7F.1", "[::1]"][..],
            ),
            (
                "loopback",
                &["LOCALHOST.", "a.localhost:80", "example.com@127.0.0.1", "[::127.0.0.1]"],
            ),
            ("link-local", &["169.254.0.9", "0xa9fe0009", "0251.0376.9", "[fe80::1]"]),
            ("link-local", &["[::ffff:169.254.0.9]", "[::ffff:a9fe:9]", "[64:ff9b::a9fe:9]"]),
            ("unspecified", &["0", "0.0.0.0", "0x", "[::]"]),
            ("metadata", &["Metadata.Google.Internal.", "instance-data", "[fd00:ec2::254]"]),
            ("not a URL", &["", ":443", "[fe80::1%25eth0]", "%31%32%37.0.0.1", "①27.0.0.1"]),
            ("not a URL", &["127.0.0.1\\@example.com", "::1", "[::1", "a:b", " localhost"]),
        ] {
            for host in hosts {
                let refusal = guard_url(&format!("https://{host}/")).unwrap_err();
                assert!(refusal.contains(expected), "{host}: {refusal}");
            }
        }
    }

    #[test]
    fn a_refusal_keeps_credentials_to_itself() {
        for url in ["https://me:hunter2@localhost", "me:hunter2@example.com"] {
            assert!(!guard_url(url).unwrap_err().contains("hunter2"));
        }
    }
}
