//! HTTP to an endpoint that a tenant chose: verified, bounded, and never to a reserved address.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use hangar_egress::{Egress, Failure, Guard, origin, root_cause};
use leaky_bucket::RateLimiter;
use reqwest::{
    Certificate, Client, Identity, Method, RequestBuilder, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, LOCATION},
};
use serde::de::DeserializeOwned;
use url::Url;

use crate::{Class, Error};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 32 << 20;
const MAX_REDIRECTS: usize = 5;
const GIVE_A_BUNDLE: &str =
    "give the CA bundle that signed its certificate, and use a name that the certificate holds";
const USE_A_PUBLIC_CA: &str =
    "serve the file under a public CA and a name that its certificate holds, or over http";

/// The TLS settings for one endpoint, as PEM.
#[derive(Clone, Copy, Default)]
pub struct Tls<'a> {
    /// The CA bundle that verifies the server. Without one, the system's roots do.
    pub authorities: Option<&'a str>,
    /// A client certificate and its key.
    pub identity: Option<&'a str>,
}

/// A pool of connections. It follows no redirect with credentials.
#[derive(Clone)]
pub struct Http {
    client: Client,
    guard: Guard,
    /// What to do about a certificate that is not trusted.
    remedy: &'static str,
}

/// A complete HTTP response, of any status.
#[derive(Clone, Debug)]
pub struct Answer {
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
        let mut builder = egress.client().map_err(|error| Error::invalid(error.to_string()))?;
        if let Some(pem) = tls.authorities {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            if roots.is_empty() {
                return Err(Error::invalid("the CA bundle holds no certificate: give it as PEM"));
            }
            builder = builder.tls_certs_only(roots);
        }
        if let Some(pem) = tls.identity {
            let unreadable = |_| Error::invalid("the client certificate or its key is not PEM");
            builder = builder.identity(Identity::from_pem(pem.as_bytes()).map_err(unreadable)?);
        }
        let unusable = |error| Error::invalid(format!("cannot set up TLS: {}", root_cause(&error)));
        Ok(Self {
            client: builder.build().map_err(unusable)?,
            guard: egress.guard(),
            remedy: GIVE_A_BUNDLE,
        })
    }

    /// Makes a client for downloads from servers for which the user cannot give a CA bundle.
    pub fn public(egress: &Egress) -> Result<Self, Error> {
        Ok(Self { remedy: USE_A_PUBLIC_CA, ..Self::new(egress, Tls::default())? })
    }

    /// Starts a request for [`Http::send`] or [`Http::stream`].
    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url)
    }

    /// Sends a request and reads the whole response. It times out after 30 s, unless the request
    /// has a timeout of its own.
    pub async fn send(&self, request: RequestBuilder) -> Result<Answer, Error> {
        let mut response = self.execute(request, Some(DEADLINE)).await?;
        let origin = origin(response.url());
        let mut body = BytesMut::new();
        while let Some(chunk) =
            response.chunk().await.map_err(|error| self.failed(&origin, &error))?
        {
            if body.len() + chunk.len() > MAX_ANSWER {
                let limit = MAX_ANSWER >> 20;
                return Err(Error::transient(format!("{origin} answered with over {limit} MiB")));
            }
            body.extend_from_slice(&chunk);
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(Answer { status: response.status(), headers, body: body.freeze(), origin })
    }

    /// Leaves the body, and every deadline but that of connecting, to the caller.
    pub async fn stream(&self, request: RequestBuilder) -> Result<Response, Error> {
        self.execute(request, None).await
    }

    /// A GET with no credentials, which may therefore follow redirects.
    pub async fn download(&self, url: Url) -> Result<Response, Error> {
        self.download_with(url, HeaderMap::new()).await
    }

    /// Like [`Http::download`]. Every server on the way sees `headers`.
    pub async fn download_with(&self, mut url: Url, headers: HeaderMap) -> Result<Response, Error> {
        for _ in 0..MAX_REDIRECTS {
            let request = self.client.get(url.clone()).headers(headers.clone());
            let head = tokio::time::timeout(DEADLINE, self.stream(request));
            let silent = |_| Error::transient(format!("{} did not answer in time", origin(&url)));
            let response = head.await.map_err(silent)??;
            let location = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
            match location.filter(|_| response.status().is_redirection()).map(|to| url.join(to)) {
                Some(Ok(next)) => url = next,
                _ => return Ok(response),
            }
        }
        Err(Error::invalid(format!("{} redirects too often: give the final URL", origin(&url))))
    }

    async fn execute(
        &self,
        request: RequestBuilder,
        deadline: Option<Duration>,
    ) -> Result<Response, Error> {
        let malformed = |error| Error::invalid(format!("cannot be sent: {}", root_cause(&error)));
        let mut request = request.build().map_err(malformed)?;
        *request.timeout_mut() = request.timeout().copied().or(deadline);
        self.guard.check_url(request.url()).map_err(|reserved| Error::invalid(reserved.0))?;
        let origin = origin(request.url());
        self.client.execute(request).await.map_err(|error| self.failed(&origin, &error))
    }

    fn failed(&self, origin: &str, error: &reqwest::Error) -> Error {
        match Failure::from(error) {
            Failure::Reserved(refusal) => Error::invalid(format!("{origin} is refused: {refusal}")),
            Failure::Timeout => Error::transient(format!("{origin} did not answer in time")),
            Failure::Certificate(cause) => {
                Error::invalid(format!("{origin} cannot be verified ({cause}): {}", self.remedy))
            }
            Failure::Other(cause) => Error::transient(format!("cannot reach {origin}: {cause}")),
        }
    }
}

impl Answer {
    /// Parses the body. One that does not match `T` gives [`Answer::unexpected`].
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
            return Error::new(Class::Throttled, format!("{origin} asks for fewer calls: waiting"));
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
