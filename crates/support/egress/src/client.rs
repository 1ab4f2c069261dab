//! The HTTP client, which checks every URL and every address that it connects to.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use reqwest::{
    Certificate, Identity, Method, Request, RequestBuilder, Response,
    header::{HeaderMap, LOCATION},
    redirect::Policy,
};
use url::Url;

use crate::{BuildError, Error, Guard, error::root_cause, origin};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long each server of a download may take to send its response's headers.
const DOWNLOAD_HEADERS_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;

/// The settings of a [`Client`]. [`Guard::client`] and [`Egress::client`](crate::Egress::client)
/// start one that trusts the system's roots.
pub struct ClientBuilder {
    inner: reqwest::ClientBuilder,
    guard: Guard,
}

/// A pool of connections that never reaches a reserved address, and follows no redirect with
/// credentials. It is cheap to clone.
#[derive(Clone)]
pub struct Client {
    inner: reqwest::Client,
    guard: Guard,
}

impl ClientBuilder {
    pub(crate) fn new(guard: Guard) -> Self {
        let inner = reqwest::Client::builder()
            .user_agent(concat!("hangar/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(Policy::none())
            .dns_resolver(guard.clone())
            .no_proxy();
        Self { inner, guard }
    }

    /// Trusts the CAs in `pem` in place of the system's roots.
    pub fn trust_only(self, pem: &str) -> Result<Self, BuildError> {
        let roots = certificates(pem)?;
        if roots.is_empty() {
            return Err(BuildError::CaBundle);
        }
        Ok(self.configure(|inner| inner.tls_certs_only(roots)))
    }

    /// Trusts the CAs in `pem` as well as the system's roots.
    pub fn trust_also(self, pem: &str) -> Result<Self, BuildError> {
        let roots = certificates(pem)?;
        Ok(self.configure(|inner| inner.tls_certs_merge(roots)))
    }

    /// Presents a client certificate. `pem` holds both the certificate and its key.
    pub fn identity(self, pem: &str) -> Result<Self, BuildError> {
        let identity = Identity::from_pem(pem.as_bytes()).map_err(|_| BuildError::Identity)?;
        Ok(self.configure(|inner| inner.identity(identity)))
    }

    /// Changes any other of reqwest's settings. The resolver and the redirect policy must be left
    /// alone, because the guard depends on them.
    pub fn configure(
        self,
        change: impl FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder,
    ) -> Self {
        Self { inner: change(self.inner), guard: self.guard }
    }

    /// Loads the roots and makes the client. It connects to nothing yet.
    pub fn build(self) -> Result<Client, BuildError> {
        let inner = self.inner.build().map_err(|error| BuildError::Tls(root_cause(&error)))?;
        Ok(Client { inner, guard: self.guard })
    }
}

impl Client {
    /// Starts a request. Pass it to [`Client::send`]: reqwest's own `send` would not check its URL.
    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.inner.request(method, url)
    }

    /// Sends a request, and returns a response of any status. `timeout` applies if the request has
    /// none of its own, and lasts until the end of the body.
    pub async fn send(
        &self,
        request: RequestBuilder,
        timeout: Option<Duration>,
    ) -> Result<Response, Error> {
        let mut request = request.build().map_err(|error| Error::Malformed(root_cause(&error)))?;
        *request.timeout_mut() = request.timeout().copied().or(timeout);
        self.execute(request).await
    }

    /// Like [`Client::send`], for a request that is already built.
    pub async fn execute(&self, request: Request) -> Result<Response, Error> {
        self.guard.check_url(request.url()).map_err(Error::ReservedHost)?;
        let origin = origin(request.url());
        self.inner.execute(request).await.map_err(|error| Error::from_reqwest(&origin, &error))
    }

    /// Sends a GET and follows its redirects. Every server on the way sees `headers`, so they must
    /// hold no credentials. Reading the body has no timeout.
    pub async fn download(&self, mut url: Url, headers: HeaderMap) -> Result<Response, Error> {
        for _ in 0..MAX_REDIRECTS {
            let request = self.request(Method::GET, url.clone()).headers(headers.clone());
            let response = tokio::time::timeout(DOWNLOAD_HEADERS_TIMEOUT, self.send(request, None))
                .await
                .map_err(|_| Error::Timeout(origin(&url)))??;
            let location = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
            match location.filter(|_| response.status().is_redirection()).map(|to| url.join(to)) {
                Some(Ok(next)) => url = next,
                _ => return Ok(response),
            }
        }
        Err(Error::TooManyRedirects(origin(&url)))
    }
}

/// Reads a response's whole body, and fails as soon as that exceeds `limit` bytes.
pub async fn read_body(response: &mut Response, limit: usize) -> Result<Bytes, Error> {
    let origin = origin(response.url());
    let mut body = BytesMut::new();
    while let Some(chunk) =
        response.chunk().await.map_err(|error| Error::from_reqwest(&origin, &error))?
    {
        if body.len() + chunk.len() > limit {
            return Err(Error::TooLarge { origin, limit });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.freeze())
}

fn certificates(pem: &str) -> Result<Vec<Certificate>, BuildError> {
    Certificate::from_pem_bundle(pem.as_bytes()).map_err(|_| BuildError::CaBundle)
}
