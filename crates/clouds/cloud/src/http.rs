//! The guarded HTTP client of [`hangar_egress`], with its errors as a cloud's [`Error`].

use std::time::Duration;

use bytes::Bytes;
use hangar_egress::{BuildError, Client, Egress, USE_A_PUBLIC_CA, origin, read_body};
use leaky_bucket::RateLimiter;
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap},
};
use serde::de::DeserializeOwned;
use url::Url;

use crate::{Error, ErrorClass};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 32 << 20;
const GIVE_A_BUNDLE: &str =
    "give the CA bundle that signed its certificate, and use a name that the certificate holds";

/// The TLS settings for one endpoint, as PEM.
#[derive(Clone, Copy, Default)]
pub struct Tls<'a> {
    /// The CA bundle that verifies the server. Without one, the system's roots do.
    pub ca_bundle: Option<&'a str>,
    /// A client certificate and its key.
    pub identity: Option<&'a str>,
}

/// A pool of connections. It follows no redirect with credentials.
#[derive(Clone)]
pub struct Http {
    client: Client,
    /// What to do about a certificate that is not trusted.
    remedy: &'static str,
}

/// A complete HTTP response, of any status.
#[derive(Clone, Debug)]
pub struct HttpResponse {
    /// The status, which may be an error's.
    pub status: StatusCode,
    /// The headers as the server sent them.
    pub headers: HeaderMap,
    /// The whole body, of at most 32 MiB.
    pub body: Bytes,
    origin: String,
}

/// A token bucket. Callers are served in the order in which they arrive.
pub struct RateLimit(RateLimiter);

impl Http {
    /// Makes a client that goes through the admin's proxies and address guard.
    pub fn new(egress: &Egress, tls: Tls) -> Result<Self, Error> {
        let client = client(egress, tls).map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self { client, remedy: GIVE_A_BUNDLE })
    }

    /// Makes a client for downloads from servers for which the user cannot give a CA bundle.
    pub fn public(egress: &Egress) -> Result<Self, Error> {
        Ok(Self { remedy: USE_A_PUBLIC_CA, ..Self::new(egress, Tls::default())? })
    }

    /// Starts a request for [`Http::send`].
    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url)
    }

    /// Sends a request and reads the whole response. It times out after 30 s, unless the request
    /// has a timeout of its own.
    pub async fn send(&self, request: RequestBuilder) -> Result<HttpResponse, Error> {
        let sent = self.client.send(request, Some(REQUEST_TIMEOUT)).await;
        let mut response = sent.map_err(|error| self.error(&error))?;
        let body = read_body(&mut response, MAX_RESPONSE_BYTES).await;
        Ok(HttpResponse {
            body: body.map_err(|error| self.error(&error))?,
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            origin: origin(response.url()),
        })
    }

    /// A GET with no credentials, which may therefore follow redirects.
    pub async fn download(&self, url: Url) -> Result<Response, Error> {
        self.client.download(url, HeaderMap::new()).await.map_err(|error| self.error(&error))
    }

    fn error(&self, error: &hangar_egress::Error) -> Error {
        match error {
            hangar_egress::Error::Certificate { .. } => {
                Error::invalid(format!("{error}: {}", self.remedy))
            }
            _ if error.is_transient() => Error::transient(error.to_string()),
            _ => Error::invalid(error.to_string()),
        }
    }
}

fn client(egress: &Egress, tls: Tls) -> Result<Client, BuildError> {
    let mut builder = egress.client()?;
    if let Some(pem) = tls.ca_bundle {
        builder = builder.trust_only(pem)?;
    }
    if let Some(pem) = tls.identity {
        builder = builder.identity(pem)?;
    }
    builder.build()
}

impl HttpResponse {
    /// Parses the body. One that does not match `T` gives [`HttpResponse::unexpected`].
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|_| self.unexpected())
    }

    /// The first value of a header. None if it is missing or is not ASCII.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The error for a response that is not the API's own, such as a proxy's page. The body is
    /// never quoted: a tenant could otherwise read any server that Hangar can reach.
    pub fn unexpected(&self) -> Error {
        let Self { status, origin, .. } = self;
        if *status == StatusCode::TOO_MANY_REQUESTS {
            return Error::new(
                ErrorClass::Throttled,
                format!("{origin} asks for fewer calls: waiting"),
            );
        }
        let is_html = self.header(CONTENT_TYPE.as_str()).is_some_and(|kind| kind.contains("html"));
        let form = if is_html { "a web page" } else { "something that is not the API's answer" };
        Error::transient(format!(
            "{origin} answered {status} with {form}: check the endpoint, and any proxy before it"
        ))
    }
}

impl RateLimit {
    /// Makes a full bucket of `burst` tokens, which gains `per_second` tokens each second.
    pub fn new(per_second: u32, burst: usize) -> Self {
        let interval = Duration::from_secs(1) / per_second.clamp(1, 1000);
        Self(RateLimiter::builder().interval(interval).refill(1).max(burst).initial(burst).build())
    }

    /// Waits for a token and takes it.
    pub async fn wait(&self) {
        self.0.acquire_one().await;
    }
}
