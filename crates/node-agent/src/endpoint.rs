use std::{
    fmt,
    net::{Ipv6Addr, SocketAddr},
    num::NonZeroU16,
    str::FromStr,
};

use crate::Error;

/// `HOST:PORT`, where the host is a name, an IPv4 address or a bracketed IPv6 address.
#[derive(Clone, Debug)]
pub struct Endpoint(String);

impl Endpoint {
    pub(crate) async fn resolve(&self) -> std::io::Result<impl Iterator<Item = SocketAddr>> {
        tokio::net::lookup_host(&self.0).await
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.rsplit_once(':')
            .filter(|(host, port)| is_host(host) && port.parse::<NonZeroU16>().is_ok())
            .map(|_| Self(text.to_owned()))
            .ok_or_else(|| Error::Endpoint(text.to_owned()))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn is_host(host: &str) -> bool {
    let is_name_character = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(is_name_character),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_names_and_addresses() {
        for text in ["api.example.com:6443", "192.0.2.1:443", "[2001:db8::1]:6443"] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn refuses_anything_else() {
        for text in ["", "api", ":1", "api:0", "api:65536", "::1:1", "[api]:1", "https://api:1"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
