//! Sends one request to an API server, and checks that the response really is the server's.
//!
//! kube's own calls take any 404 for "not found", and log a body that they cannot parse. Behind a
//! tenant's proxy the first would abandon a VM, and the second could print user data.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hangar_cloud::{Egress, Error, ErrorClass, Http, RateLimit, Tls};
use hangar_controller_kit::explain;
use http::{Request, StatusCode};
use kube::{Client, client::Body, core::Status};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use crate::{host_ports::Balancers, kubeconfig::Login};

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CALLS_PER_SECOND: u32 = 50;
const BURST: usize = 100;

pub(crate) enum Server {
    Management(Client),
    External(Arc<Session>),
}

/// A connection that knows only the tenant's credentials.
pub(crate) struct Session {
    http: Http,
    limit: RateLimit,
    server: Url,
    token: Option<String>,
    pub(crate) balancers: Arc<Balancers>,
}

pub(crate) struct Reply {
    pub(crate) code: StatusCode,
    pub(crate) body: Bytes,
    /// The error to return if the body is not a Kubernetes `Status`.
    fallback_error: Error,
    from: &'static str,
}

impl Server {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Management(_) => "the management cluster",
            Self::External(_) => "the infrastructure cluster",
        }
    }

    pub(crate) async fn send(&self, request: Request<Vec<u8>>) -> Result<Reply, Error> {
        let from = self.name();
        match self {
            Self::External(session) => {
                let answer = session.send(request).await?;
                Ok(Reply {
                    code: answer.status,
                    fallback_error: answer.unexpected(),
                    body: answer.body,
                    from,
                })
            }
            Self::Management(client) => {
                let exchange = async {
                    let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
                    Ok((head.status, body.collect_bytes().await?))
                };
                let (code, body) = tokio::time::timeout(REQUEST_TIMEOUT, exchange)
                    .await
                    .map_err(|_| Error::transient(format!("{from} did not answer in time")))?
                    .map_err(|error| Error::transient(format!("{from}: {}", explain(&error))))?;
                let fallback_error =
                    Error::new(class_of(code, ""), format!("{from} answered {code}"));
                Ok(Reply { code, body, fallback_error, from })
            }
        }
    }
}

impl Session {
    pub(crate) fn new(login: &Login, egress: &Egress) -> Result<Self, Error> {
        let Login { server, ca_bundle, token, identity } = login;
        let tls = Tls { ca_bundle: ca_bundle.as_deref(), identity: identity.as_deref() };
        let http = Http::new(egress, tls)?;
        let limit = RateLimit::new(CALLS_PER_SECOND, BURST);
        Ok(Self {
            http,
            limit,
            server: server.clone(),
            token: token.clone(),
            balancers: Arc::default(),
        })
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<hangar_cloud::HttpResponse, Error> {
        let (head, body) = request.into_parts();
        let mut url = self.server.clone();
        url.set_path(&[self.server.path().trim_end_matches('/'), head.uri.path()].concat());
        url.set_query(head.uri.query());
        let mut request = self.http.request(head.method, url).headers(head.headers).body(body);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        self.limit.wait().await;
        self.http.send(request).await
    }
}

impl Reply {
    /// The body, if the call succeeded with an object of this `kind`.
    pub(crate) fn parse<T: DeserializeOwned>(&self, kind: &str) -> Result<T, Error> {
        self.read(kind).filter(|_| self.code.is_success()).ok_or_else(|| self.error())
    }

    /// Whether the API server itself says, for this `reason`, that it cannot act on `name`.
    pub(crate) fn has_reason(&self, reason: &str, name: &str) -> bool {
        self.read::<Status>("Status").is_some_and(|status| {
            status.reason == reason && status.details.is_some_and(|details| details.name == name)
        })
    }

    pub(crate) fn error(&self) -> Error {
        let Some(Status { message, .. }) = self.read("Status") else {
            return self.fallback_error.clone();
        };
        let class = class_of(self.code, &message);
        let from = self.from;
        let remedy = match class {
            ErrorClass::Auth if self.code == StatusCode::UNAUTHORIZED => {
                ": the credentials are wrong or have expired, so replace them"
            }
            ErrorClass::Auth => ": grant the rights that docs/kubevirt.md lists",
            ErrorClass::Capacity => ": raise the quota, or ask for less",
            _ => "",
        };
        Error::new(class, format!("{from} answered: {message}{remedy}"))
    }

    fn read<T: DeserializeOwned>(&self, kind: &str) -> Option<T> {
        #[derive(Deserialize)]
        struct Typed {
            kind: String,
        }
        serde_json::from_slice::<Typed>(&self.body).ok().filter(|typed| typed.kind == kind)?;
        serde_json::from_slice(&self.body).ok()
    }
}

fn class_of(code: StatusCode, message: &str) -> ErrorClass {
    match code.as_u16() {
        429 => ErrorClass::Throttled,
        403 if message.contains("exceeded quota") => ErrorClass::Capacity,
        403 if message.contains("denied the request") => ErrorClass::Invalid,
        401 | 403 => ErrorClass::Auth,
        400 | 413 | 422 => ErrorClass::Invalid,
        _ => ErrorClass::Transient,
    }
}
