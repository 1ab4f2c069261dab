//! One HTTP exchange with a BMC: bounded in time and size, and never with another origin.

use std::{net::SocketAddr, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use hangar_egress::{Client, origin, read_body};
use reqwest::{
    Method, RequestBuilder, StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderValue, IF_MATCH, LOCATION},
    tls::TlsInfo,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::{Credentials, Error, Refusal, Timeouts};

pub(crate) const TOKEN: &str = "x-auth-token";
const MAX_RESPONSE_BYTES: usize = 512 << 10;
const MAX_REDIRECTS: usize = 4;

/// Sends requests to one BMC. It follows redirects itself, because they carry the login and so must
/// stay within the origin.
#[derive(Clone)]
pub(crate) struct Transport {
    pub client: Client,
    pub base: Url,
    pub timeouts: Timeouts,
}

#[derive(Clone)]
pub(crate) struct Request<'a> {
    pub method: Method,
    pub link: &'a str,
    pub body: Option<&'a Value>,
    pub if_match: Option<&'a str>,
    /// For a request that takes longer than most.
    pub timeout: Option<Duration>,
}

/// How a request is authenticated.
#[derive(Clone, Copy)]
pub(crate) enum Auth<'a> {
    Anonymous,
    Password(&'a Credentials),
    Token(&'a HeaderValue),
}

/// A complete HTTP response, of any status.
pub(crate) struct Response {
    pub method: Method,
    pub path: String,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Null, unless it is JSON.
    pub body: Value,
    pub peer: Option<Peer>,
}

/// The server that answered. Unlike anything in a response's body, another BMC cannot fake it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// The IP address and port that the connection reached.
    pub address: SocketAddr,
    /// The SHA-256 digest of its certificate, if it has shown that it has the key.
    pub certificate: Option<String>,
}

impl Peer {
    fn of(response: &reqwest::Response) -> Option<Self> {
        let address = response.remote_addr()?;
        let tls = response.extensions().get::<TlsInfo>();
        let certificate = tls.and_then(TlsInfo::peer_certificate);
        Some(Self {
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            certificate: certificate.map(|der| hex::encode(digest(&SHA256, der))),
        })
    }
}

impl<'a> Request<'a> {
    pub(crate) fn new(method: Method, link: &'a str) -> Self {
        Self { method, link, body: None, if_match: None, timeout: None }
    }

    pub(crate) fn post(link: &'a str, body: &'a Value) -> Self {
        Self { body: Some(body), ..Self::new(Method::POST, link) }
    }
}

impl Transport {
    pub(crate) fn origin(&self) -> String {
        origin(&self.base)
    }

    pub(crate) async fn send(
        &self,
        request: &Request<'_>,
        auth: Auth<'_>,
    ) -> Result<Response, Error> {
        let mut url = locate(&self.base, request.link)?;
        // Compression makes ETags weak, but some iLOs refuse to do without it.
        let mut wants_identity = true;
        for _ in 0..=MAX_REDIRECTS {
            let mut builder = self.prepare(request, url.clone(), auth);
            if wants_identity {
                builder = builder.header(ACCEPT_ENCODING, "identity");
            }
            let response = self.exchange(request.method.clone(), builder).await?;
            match (response.status.as_u16(), response.header(LOCATION.as_str())) {
                (406, _) if wants_identity => wants_identity = false,
                (301 | 302 | 307 | 308, Some(next)) => url = redirected(&url, next)?,
                _ => return Ok(response),
            }
        }
        Err(Error::InvalidResponse(format!("{} redirects without end", self.origin())))
    }

    fn prepare(&self, request: &Request, url: Url, auth: Auth) -> RequestBuilder {
        let mut builder = (self.client.request(request.method.clone(), url))
            .timeout(request.timeout.unwrap_or(self.timeouts.request))
            .header(ACCEPT, "application/json")
            .header("odata-version", "4.0");
        if let Some(body) = request.body {
            builder = builder.json(body);
        }
        if let Some(etag) = request.if_match {
            builder = builder.header(IF_MATCH, etag);
        }
        match auth {
            Auth::Anonymous => builder,
            Auth::Password(login) => builder.basic_auth(&login.username, Some(&login.password)),
            Auth::Token(token) => builder.header(TOKEN, token),
        }
    }

    async fn exchange(&self, method: Method, request: RequestBuilder) -> Result<Response, Error> {
        let sent = self.client.send(request, None).await;
        let mut response = sent.map_err(|error| self.error(&error))?;
        let body = read_body(&mut response, MAX_RESPONSE_BYTES)
            .await
            .map_err(|error| self.error(&error))?;
        // Decoded leniently, because firmware passes on whatever bytes are in a part's name.
        let (text, _, _) = encoding_rs::UTF_8.decode(&body);
        Ok(Response {
            method,
            path: response.url().path().into(),
            status: response.status(),
            peer: Peer::of(&response),
            headers: std::mem::take(response.headers_mut()),
            body: serde_json::from_str(&text).unwrap_or_default(),
        })
    }

    fn error(&self, error: &hangar_egress::Error) -> Error {
        use hangar_egress::Error as Http;

        let origin = self.origin();
        let is_handshake = |cause: &str| {
            ["corrupt message", "fatal alert", "peer is incompatible"]
                .iter()
                .any(|sign| cause.contains(sign))
        };
        match error {
            Http::ReservedHost(_) | Http::ReservedAddress { .. } => {
                Error::Address(error.to_string())
            }
            Http::Timeout(_) => {
                Error::Timeout(format!("{error}: check the BMC, and the route to it"))
            }
            Http::Certificate { .. } => Error::Tls(format!(
                "{error}: give the BMC a certificate that the hub trusts, or set \
                 disableCertificateVerification"
            )),
            Http::Unreachable { cause, .. } if is_handshake(cause) => Error::Tls(format!(
                "{origin} does not speak TLS 1.2 or later with modern ciphers ({cause}): update \
                 its firmware, or add +http to the scheme if it has no TLS"
            )),
            Http::Unreachable { cause, .. } | Http::Malformed(cause) => Error::Unreachable(
                format!("cannot reach {origin} ({cause}): check the address, and the route to it"),
            ),
            Http::TooLarge { .. } | Http::TooManyRedirects(_) => {
                Error::InvalidResponse(error.to_string())
            }
        }
    }
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
    }

    pub(crate) fn refusal(&self) -> Refusal {
        Refusal::new(format!("{} {:.200}", self.method, self.path), self.status, &self.body)
    }
}

/// Resolves a link against `base`, and keeps only its path and query. A BMC behind NAT puts an
/// address in its links that the hub cannot reach.
fn locate(base: &Url, link: &str) -> Result<Url, Error> {
    let malformed =
        |_| Error::InvalidResponse(format!("{} gave a link that is no URL", origin(base)));
    let named = base.join(link).map_err(malformed)?;
    let mut url = base.clone();
    url.set_path(named.path());
    url.set_query(named.query());
    Ok(url)
}

fn redirected(from: &Url, location: &str) -> Result<Url, Error> {
    match from.join(location) {
        Ok(next) if next.origin() == from.origin() => locate(from, next.as_str()),
        elsewhere => Err(Error::InvalidResponse(format!(
            "{} redirects to {:.200}, where the password is not sent",
            origin(from),
            elsewhere.map_or("no URL".into(), |url| origin(&url))
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_link_nor_a_redirect_leaves_the_origin() {
        let base: Url = "https://bmc:8443/redfish/v1".parse().unwrap();
        for link in ["/a?b", "https://other/a?b", "//other/a?b", "http://me@bmc:8443/a?b"] {
            assert_eq!(locate(&base, link).unwrap().as_str(), "https://bmc:8443/a?b");
        }
        assert_eq!(locate(&base, "https://a//other/b").unwrap().origin(), base.origin());
        assert_eq!(redirected(&base, "/a").unwrap().as_str(), "https://bmc:8443/a");
        for location in ["https://bmc/a", "http://bmc:8443/a", "//other/a", "https://["] {
            assert!(redirected(&base, location).is_err(), "{location}");
        }
    }
}
