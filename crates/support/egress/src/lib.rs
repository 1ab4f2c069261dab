//! The HTTP client for every URL that a tenant chooses. It keeps connections away from loopback,
//! link-local and metadata addresses.
//!
//! ```text
//! Egress (proxies, exempt networks) ──▶ Guard ──▶ ClientBuilder (CAs, identity) ──▶ Client
//! ```

mod client;
mod error;
mod proxy;
mod reserved;

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

pub use crate::{
    client::{Client, ClientBuilder, read_body},
    error::{BuildError, Error, find_cause},
    proxy::Egress,
    reserved::{ReservedKind, guard_address, guard_url, metadata_ranges},
};

/// The remedy for an untrusted certificate on a download, for which a user can name no CA.
pub const USE_A_PUBLIC_CA: &str =
    "serve the file under a public CA and a name that its certificate holds, or over http";

/// Refuses connections to reserved addresses. It checks what a name resolves to, so a DNS record
/// cannot hide such an address.
#[derive(Clone)]
pub struct Guard {
    exempt: Arc<[IpNet]>,
}

/// Why a host may not be reached, and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Reserved(String);

impl Guard {
    /// Makes a guard that allows the admin's `exempt` networks even though they are reserved.
    pub fn new(exempt: &[IpNet]) -> Self {
        Self { exempt: exempt.into() }
    }

    /// Starts a client that uses this guard, and no proxy.
    pub fn client(&self) -> ClientBuilder {
        ClientBuilder::new(self.clone())
    }

    /// Refuses a URL whose host is a reserved address or name. It resolves nothing.
    pub fn check_url(&self, url: &Url) -> Result<(), Reserved> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check(address.into()),
            Some(Host::Ipv6(address)) => self.check(address.into()),
            // A proxy resolves names itself, so the reserved ones are refused as they are.
            _ => guard_url(&origin(url)).map_err(Reserved),
        }
    }

    fn check(&self, address: IpAddr) -> Result<(), Reserved> {
        if self.exempt.iter().any(|network| network.contains(&address)) {
            return Ok(());
        }
        guard_address(address).map_err(Reserved)
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found.iter().try_for_each(|socket| guard.check(socket.ip()))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// The scheme, host and port of a URL. Unlike the rest of it, they hold no secret.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_hosts_are_refused_unless_the_admin_exempts_them() {
        let guard = Guard::new(&["127.0.0.2/32".parse().unwrap()]);
        let passes = |url: &str| guard.check_url(&url.parse().unwrap()).is_ok();
        assert_eq!(
            ["https://10.0.0.1", "https://a.example", "http://127.0.0.2"].map(passes),
            [true; 3]
        );
        let reserved =
            ["http://127.0.0.1", "http://0xa9fe0009", "http://[fe80::1]", "http://metadata"];
        assert_eq!(reserved.map(passes), [false; 4]);
    }
}
