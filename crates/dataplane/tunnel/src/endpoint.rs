//! A `HOST:PORT` address, and how to connect to it.

use std::{
    fmt, io,
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU16,
    str::FromStr,
    time::Duration,
};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

use crate::Error;

/// Applies to the lookup and to each address, so that a dead address does not hide the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_NAME_LENGTH: usize = 254;

/// Keeps quiet connections open through load balancers that drop those idle for a minute.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(20))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

/// Says why an address may not be connected to.
pub type Guard = fn(IpAddr) -> Result<(), String>;

/// `HOST:PORT`, where the host is a name, an IPv4 address or a bracketed IPv6 address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// In lower case, and without brackets.
    host: String,
    port: NonZeroU16,
}

impl Endpoint {
    /// Connects to the first address that answers. `guard` checks the resolved addresses that are
    /// dialled, so that DNS rebinding cannot get past it.
    pub async fn connect(&self, guard: Guard) -> io::Result<TcpStream> {
        let mut failure = io::Error::other("the name has no address");
        for address in
            timeout(CONNECT_TIMEOUT, lookup_host((&*self.host, self.port.get()))).await??
        {
            if let Err(reason) = guard(address.ip()) {
                failure = io::Error::other(reason);
                continue;
            }
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(socket)) => return Self::tune(&socket).map(|()| socket),
                Ok(Err(error)) => failure = error,
                Err(elapsed) => failure = elapsed.into(),
            }
        }
        Err(failure)
    }

    /// Gives an accepted socket the options that [`Self::connect`] sets.
    pub fn tune(socket: &TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        SockRef::from(socket).set_tcp_keepalive(&KEEPALIVE)
    }

    /// The host, unless it is a name.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok().map(|address: IpAddr| address.to_canonical())
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.rsplit_once(':')
            .and_then(|(host, port)| {
                Some(Self { host: parse_host(host)?, port: port.parse().ok()? })
            })
            .ok_or_else(|| Error::Endpoint(text.chars().take(MAX_NAME_LENGTH).collect()))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

fn parse_host(host: &str) -> Option<String> {
    let is_name_character = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().ok().map(|address| address.to_string()),
        None => ((1..=MAX_NAME_LENGTH).contains(&host.len())
            && host.chars().all(is_name_character))
        .then(|| host.to_ascii_lowercase()),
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
    fn spellings_of_one_host_are_equal() {
        let parse = |text: &str| text.parse::<Endpoint>().unwrap();
        assert_eq!(parse("API.example.com:1"), parse("api.example.com:1"));
        assert_eq!(parse("[2001:DB8:0::1]:1"), parse("[2001:db8::1]:1"));
        assert_eq!(parse("[::ffff:192.0.2.1]:1").address(), parse("192.0.2.1:1").address());
    }

    #[test]
    fn refuses_anything_else() {
        let long = format!("{}:1", "a".repeat(MAX_NAME_LENGTH + 1));
        for text in
            ["", "api", ":1", "api:0", "api:65536", "::1:1", "[api]:1", "https://api:1", &long]
        {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
