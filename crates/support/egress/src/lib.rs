//! Keeps connections that tenants ask for away from loopback, link-local and metadata addresses.

mod proxy;
mod reserved;

use std::{error::Error, net::IpAddr, sync::Arc, time::Duration};

use ipnet::IpNet;
use reqwest::{
    Client, ClientBuilder,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect::Policy,
};
use url::{Host, Url};

pub use crate::{
    proxy::{BadProxy, Egress},
    reserved::{ReservedKind, guard_address, guard_url, metadata_ranges},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Refuses connections to reserved addresses. It checks what a name resolves to, so a DNS record
/// cannot hide such an address.
#[derive(Clone)]
pub struct Guard {
    exempt: Arc<[IpNet]>,
}

/// Why a host may not be reached, and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Reserved(pub String);

/// Why a request got no answer. None holds more of the URL than its host.
pub enum Failure {
    Reserved(Reserved),
    Timeout,
    Certificate(String),
    Other(String),
}

impl Guard {
    /// Makes a guard that allows the admin's `exempt` networks even though they are reserved.
    pub fn new(exempt: &[IpNet]) -> Self {
        Self { exempt: exempt.into() }
    }

    /// A client with no proxy that follows no redirect, and checks the names that it resolves.
    /// An address is not resolved, so each URL must also pass [`Guard::check_url`].
    pub fn client(&self) -> ClientBuilder {
        Client::builder()
            .user_agent(concat!("hangar/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(Policy::none())
            .dns_resolver(self.clone())
            .no_proxy()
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

impl From<&reqwest::Error> for Failure {
    fn from(error: &reqwest::Error) -> Self {
        if let Some(reserved) = causes(error).find_map(|cause| cause.downcast_ref::<Reserved>()) {
            return Self::Reserved(reserved.clone());
        }
        match root_cause(error) {
            _ if error.is_timeout() => Self::Timeout,
            cause if cause.contains("invalid peer certificate") => Self::Certificate(cause),
            cause => Self::Other(cause),
        }
    }
}

/// The scheme, host and port of a URL. Unlike the rest of it, they hold no secret.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Unlike the error itself, it does not repeat the URL.
pub fn root_cause(error: &reqwest::Error) -> String {
    causes(error).skip(1).last().map_or("no cause is known".into(), ToString::to_string)
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    let first: &(dyn Error + 'static) = error;
    std::iter::successors(Some(first), |&error| error.source())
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
