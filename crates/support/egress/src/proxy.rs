//! The admin's proxies, and the guarded client that uses them.

use hyper_util::client::proxy::matcher::Matcher;
use ipnet::IpNet;
use reqwest::{NoProxy, Proxy};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{BuildError, ClientBuilder, Guard};

/// The admin's rules for the way out to tenants' clouds and storage. A proxy's URL may hold a
/// password.
#[derive(clap::Args, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[command(about = None, long_about = None)]
pub struct Egress {
    /// The proxy for plain HTTP URLs.
    #[arg(long, value_name = "URL", env = "HTTP_PROXY", hide_env_values = true)]
    pub http_proxy: Option<String>,
    /// The proxy for HTTPS URLs.
    #[arg(long, value_name = "URL", env = "HTTPS_PROXY", hide_env_values = true)]
    pub https_proxy: Option<String>,
    /// Names and networks to reach without a proxy, separated by commas.
    #[arg(long, value_name = "LIST", env = "NO_PROXY")]
    pub no_proxy: Option<String>,
    /// A loopback or link-local network in which tenants' endpoints may be all the same.
    #[arg(long = "exempt-network", value_name = "CIDR")]
    pub exempt: Vec<IpNet>,
}

/// An environment variable that is set but empty means no proxy.
fn non_empty(proxy: &Option<String>) -> Option<&str> {
    proxy.as_deref().map(str::trim).filter(|url| !url.is_empty())
}

impl Egress {
    /// Starts a client that uses these proxies and exempt networks.
    pub fn client(&self) -> Result<ClientBuilder, BuildError> {
        let proxies = [
            non_empty(&self.http_proxy).map(Proxy::http),
            non_empty(&self.https_proxy).map(Proxy::https),
        ];
        proxies.into_iter().flatten().try_fold(
            Guard::new(&self.exempt).client(),
            |builder, proxy| {
                let exceptions = self.no_proxy.as_deref().and_then(NoProxy::from_string);
                let proxy = proxy.map_err(|_| BuildError::Proxy)?.no_proxy(exceptions);
                Ok(builder.configure(|inner| inner.proxy(proxy)))
            },
        )
    }

    /// The proxy that [`Egress::client`] connects to for `url`, if any, without its password.
    pub fn proxy_for(&self, url: &Url) -> Option<Url> {
        let rules = Matcher::builder()
            .http(non_empty(&self.http_proxy).unwrap_or_default())
            .https(non_empty(&self.https_proxy).unwrap_or_default())
            .no(self.no_proxy.as_deref().unwrap_or_default())
            .build();
        rules.intercept(&crate::origin(url).parse().ok()?)?.uri().to_string().parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_goes_to_the_proxy_for_its_scheme_unless_it_is_excepted() {
        let egress = Egress {
            http_proxy: Some(String::new()),
            https_proxy: Some("http://user:word@proxy.test:3128\n".into()),
            no_proxy: Some(".svc,10.0.0.0/8".into()),
            exempt: Vec::new(),
        };
        assert!(egress.client().is_ok());
        for (url, proxy) in [
            ("https://s3.test/bucket", Some("http://proxy.test:3128/")),
            ("http://s3.test", None),
            ("https://minio.storage.svc:9000", None),
            ("https://10.1.2.3", None),
        ] {
            let found = egress.proxy_for(&url.parse().unwrap());
            assert_eq!(found.as_ref().map(Url::as_str), proxy, "{url}");
        }
    }
}
