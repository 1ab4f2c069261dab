//! What all of a process's BMCs share: HTTP clients, CAs and timeouts.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use hangar_egress::{BuildError, Client, ClientBuilder, Guard};
use ipnet::IpNet;
use url::Url;

use crate::{
    Credentials, Error, key_check, resource::Resource, service::Service, transport::Transport,
};

/// Long enough for the requests of one call. A thousand idle TLS connections would take 40 MiB.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// The admin's settings for reaching BMCs.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Loopback and link-local networks in which BMCs are allowed, though they are reserved.
    pub exempt: Vec<IpNet>,
    /// The PEM certificates that verify BMCs. Without any, the system's roots.
    pub ca_bundle: Option<String>,
    /// How long to wait for a BMC.
    pub timeouts: Timeouts,
}

/// How long to wait for a BMC. The defaults are 30 s, 180 s and 3 s.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// The limit for one request, connecting included.
    pub request: Duration,
    /// The limit for one call of a [`Bmc`](crate::Bmc), with all its requests.
    pub call: Duration,
    /// The pause between retries, and the longest pause between polls.
    pub pause: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            request: Duration::from_secs(30),
            call: Duration::from_secs(180),
            pause: Duration::from_secs(3),
        }
    }
}

/// Whether a BMC's certificate is checked, as `disableCertificateVerification` chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verification {
    /// The certificate must name the BMC and be signed by a trusted CA.
    Required,
    /// Any certificate is accepted.
    Disabled,
}

/// The HTTP clients that all BMCs are reached through. It is cheap to clone.
#[derive(Clone)]
pub struct Connector(Arc<Shared>);

struct Shared {
    guard: Guard,
    timeouts: Timeouts,
    /// Accepts any certificate, from a server that proves that it has the key.
    key_checking: Client,
    /// For a BMC whose key or certificate is too old to be checked. It reports no certificate.
    unchecked: Client,
    /// Verifies certificates. If it uses the system's roots, it is built on first use, because they
    /// are large and may be missing.
    verifying: OnceLock<Result<Client, Error>>,
}

impl Connector {
    /// Builds the clients. It fails if the CA bundle is unusable, and connects to nothing.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let guard = Guard::new(&options.exempt);
        let timeouts = options.timeouts;
        let verifying = OnceLock::new();
        if let Some(pem) = &options.ca_bundle {
            let client = builder(&guard, timeouts).trust_only(pem)?.build()?;
            verifying.get_or_init(|| Ok(client));
        }
        let tls = key_check::config().map_err(|error| BuildError::Tls(error.to_string()))?;
        let key_checking = builder(&guard, timeouts)
            .configure(|inner| inner.tls_backend_preconfigured(tls))
            .build()?;
        // No signature is checked, so the certificate proves nothing and must not be reported.
        let unchecked = builder(&guard, timeouts)
            .configure(|inner| inner.tls_danger_accept_invalid_certs(true).tls_info(false))
            .build()?;
        Ok(Self(Arc::new(Shared { guard, timeouts, key_checking, unchecked, verifying })))
    }

    /// Returns the service at `url`'s origin, its root resource, and `url`'s path.
    pub(crate) async fn open(
        &self,
        url: &str,
        credentials: Credentials,
        verification: Verification,
    ) -> Result<(Service, Resource, String), Error> {
        let (transport, path) = self.transport(url, verification)?;
        let (service, root) = match Service::open(transport.clone(), credentials.clone()).await {
            Err(Error::Tls(_)) if verification == Verification::Disabled => {
                let transport = Transport { client: self.0.unchecked.clone(), ..transport };
                Box::pin(Service::open(transport, credentials)).await?
            }
            opened => opened?,
        };
        Ok((service, root, path))
    }

    /// Returns a transport to `url`'s origin, and `url`'s path.
    fn transport(
        &self,
        url: &str,
        verification: Verification,
    ) -> Result<(Transport, String), Error> {
        let Shared { guard, timeouts, key_checking, verifying, .. } = &*self.0;
        let is_usable =
            |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
        let url = Url::parse(url).ok().filter(is_usable).ok_or_else(|| {
            Error::Address("the BMC's address is not a URL without a login: correct it".into())
        })?;
        guard.check_url(&url).map_err(|reserved| Error::Address(reserved.to_string()))?;
        let client = match (url.scheme(), verification) {
            ("https", Verification::Required) => {
                verifying.get_or_init(|| Ok(builder(guard, *timeouts).build()?)).clone()?
            }
            _ => key_checking.clone(),
        };
        let path = url.path().to_owned();
        Ok((Transport { client, base: url, timeouts: *timeouts }, path))
    }
}

/// The settings that all three clients share.
fn builder(guard: &Guard, timeouts: Timeouts) -> ClientBuilder {
    guard.client().configure(|inner| {
        inner
            // A BMC's small processor can take many seconds over a TLS handshake.
            .connect_timeout(timeouts.request)
            .pool_idle_timeout(IDLE_TIMEOUT)
            // Some BMCs look headers up by their usual spelling.
            .http1_title_case_headers()
            // `Peer` reads the server's certificate from the response.
            .tls_info(true)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_or_malformed_address_is_refused() {
        let connector = Connector::new(&Options::default()).unwrap();
        for (url, expected) in [
            ("https://169.254.0.9/redfish/v1", "link-local"),
            ("http://[fe80::1]", "link-local"),
            ("http://localhost", "loopback"),
            ("ftp://bmc", "not a URL"),
            ("https://root:hunter2@bmc", "without a login"),
        ] {
            let Err(Error::Address(why)) = connector.transport(url, Verification::Disabled) else {
                panic!("{url} is accepted");
            };
            assert!(why.contains(expected) && !why.contains("hunter2"), "{why}");
        }
    }
}
