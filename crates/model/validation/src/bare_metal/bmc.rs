//! A BMC's address, whose scheme says how the server is controlled and booted.

use std::{net::Ipv6Addr, str::FromStr};

use crate::syntax::is_dns_label;

const EXAMPLE: &str = "redfish-virtualmedia://bmc.example.com/redfish/v1/Systems/1";

/// A parsed `spec.bmc.address` of a BareMetalHost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BmcAddress {
    pub(super) driver: Driver,
    is_plain_http: bool,
    /// The host, and the port if one is given.
    authority: String,
    path: String,
}

/// The protocol and boot method that an address's scheme selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Driver {
    /// Redfish, booting from a virtual CD.
    VirtualMedia,
    /// Redfish, booting by PXE.
    Pxe,
    /// Redfish, with firmware that downloads what it boots.
    UefiHttp,
    /// IPMI, booting by PXE.
    Ipmi,
    /// IPMI, in front of a virtual machine.
    Libvirt,
}

/// Why an address is unusable. It never repeats the address, which may hold a password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum AddressError {
    #[error("holds a login: put it in the Secret that credentialsName names")]
    HasLogin,
    #[error("{0:?} is not a kind of BMC: write one such as {EXAMPLE}")]
    Scheme(String),
    #[error(
        "has no valid host: give a DNS name of letters, digits and hyphens, an IPv4 address, or \
         an IPv6 address in brackets"
    )]
    Host,
    #[error("has no valid port: give a number from 1 to 65535, or none")]
    Port,
}

impl BmcAddress {
    /// Whether the BMC speaks IPMI rather than Redfish.
    pub fn is_ipmi(&self) -> bool {
        matches!(self.driver, Driver::Ipmi | Driver::Libvirt)
    }

    /// Whether the host boots over the network rather than from virtual media.
    pub fn needs_network_boot(&self) -> bool {
        self.driver != Driver::VirtualMedia
    }

    /// The Redfish service's origin, such as `https://bmc.example.com:8443`. IPMI has none.
    pub fn base_url(&self) -> Option<String> {
        let scheme = if self.is_plain_http { "http" } else { "https" };
        (!self.is_ipmi()).then(|| format!("{scheme}://{}", self.authority))
    }

    /// The path of the Redfish System. None means the BMC's only System.
    pub fn system_path(&self) -> Option<&str> {
        let is_root = matches!(self.path.trim_end_matches('/'), "" | "/redfish/v1");
        (!is_root && !self.is_ipmi()).then_some(&self.path)
    }

    /// The origin followed by the System's path. IPMI has none.
    pub fn url(&self) -> Option<String> {
        Some(self.base_url()? + self.system_path().unwrap_or_default())
    }
}

impl FromStr for BmcAddress {
    type Err = String;

    fn from_str(address: &str) -> Result<Self, String> {
        Self::parse(address).map_err(|error| error.to_string())
    }
}

impl BmcAddress {
    pub(super) fn parse(address: &str) -> Result<Self, AddressError> {
        if address.contains('@') {
            return Err(AddressError::HasLogin);
        }
        let (scheme, rest) = split_scheme(address);
        let scheme = scheme.to_ascii_lowercase();
        let (name, transport) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let unknown = || AddressError::Scheme(scheme.clone());
        let driver = driver(name).ok_or_else(unknown)?;

        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        check_authority(authority)?;
        let is_plain_http = transport == "http";
        let parsed = Self { driver, is_plain_http, authority: authority.into(), path: path.into() };
        match transport {
            "http" | "https" if !parsed.is_ipmi() => Ok(parsed),
            _ if name == scheme => Ok(parsed),
            _ => Err(unknown()),
        }
    }
}

/// A bare host is IPMI, and `scheme:host` may leave out its slashes.
fn split_scheme(address: &str) -> (&str, &str) {
    match address.split_once(':') {
        Some((scheme, rest)) if scheme.starts_with(|c: char| c.is_ascii_alphabetic()) => {
            (scheme, rest.strip_prefix("//").unwrap_or(rest))
        }
        _ => ("ipmi", address),
    }
}

fn driver(scheme: &str) -> Option<Driver> {
    Some(match scheme {
        "redfish-virtualmedia" | "idrac-virtualmedia" | "ilo5-virtualmedia" => Driver::VirtualMedia,
        "redfish" | "idrac-redfish" | "ilo5-redfish" => Driver::Pxe,
        "redfish-uefihttp" => Driver::UefiHttp,
        "ipmi" => Driver::Ipmi,
        "libvirt" => Driver::Libvirt,
        _ => return None,
    })
}

fn check_authority(authority: &str) -> Result<(), AddressError> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None => {
            let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
            name.split('.').all(is_dns_label)
        }
    };
    if !is_host {
        return Err(AddressError::Host);
    }
    match port.map(str::parse::<u16>) {
        None | Some(Ok(1..)) => Ok(()),
        _ => Err(AddressError::Port),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_its_driver_and_url() {
        use Driver::*;
        for (address, driver, url) in [
            (EXAMPLE, VirtualMedia, Some("https://bmc.example.com/redfish/v1/Systems/1")),
            ("idrac-virtualmedia+http://10.0.0.7:80/a", VirtualMedia, Some("http://10.0.0.7:80/a")),
            ("ILO5-VirtualMedia+https://[fd00::7]", VirtualMedia, Some("https://[fd00::7]")),
            ("redfish://[fd00::7]:8443/redfish/v1/", Pxe, Some("https://[fd00::7]:8443")),
            ("redfish:BMC.example.com./", Pxe, Some("https://BMC.example.com.")),
            ("redfish-uefihttp://bmc/redfish/v1", UefiHttp, Some("https://bmc")),
            ("ipmi://bmc:623?privilegelevel=OPERATOR", Ipmi, None),
            ("bmc.example.com", Ipmi, None),
            ("10.0.0.7:623", Ipmi, None),
            ("[fd00::7]:623", Ipmi, None),
            ("libvirt://10.0.0.7:6230/", Libvirt, None),
        ] {
            let parsed: BmcAddress = address.parse().unwrap();
            assert_eq!((parsed.driver, parsed.url().as_deref()), (driver, url), "{address}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (expected, addresses) in [
            ("not a kind of BMC", &["https://bmc", "idrac://bmc", "bmc:623", "ipmi+http://b"][..]),
            ("not a kind of BMC", &["redfish+ftp://bmc", "redfish+://bmc"]),
            ("no valid host", &["", "redfish://", "redfish://a_b", "redfish://fd00::7", "a b"]),
            ("no valid host", &["redfish://[fe80::1%25eth0]", "redfish://é", "redfish://a..b"]),
            ("no valid port", &["redfish://bmc:", "redfish://bmc:0", "redfish://bmc:65536"]),
            ("holds a login", &["redfish://root:hunter2@bmc", "root:hunter2@bmc"]),
        ] {
            for address in addresses {
                let error = address.parse::<BmcAddress>().unwrap_err();
                assert!(
                    error.contains(expected) && !error.contains("hunter2"),
                    "{address}: {error}"
                );
            }
        }
    }

    #[test]
    fn a_spoilt_address_does_no_harm() {
        let sample = "idrac-virtualmedia+https://[fd00::1]:443/redfish/v1/Systems/1";
        hangar_generators::text(sample, 1 << 20, |text| {
            text.parse()
                .is_ok_and(|address: BmcAddress| address.url().zip(address.system_path()).is_some())
        });
    }
}
