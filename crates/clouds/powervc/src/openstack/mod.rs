//! A plain OpenStack client. It knows nothing of PowerVC, nor of Hangar's machines.

mod config;
mod failure;
pub(crate) mod glance;
mod keystone;
pub(crate) mod neutron;
pub(crate) mod nova;
pub(crate) mod swift;

use std::{fmt, sync::Arc};

use hangar_cloud::{Egress, Error, Http, HttpResponse, RateLimit, Tls};
use reqwest::{Method, RequestBuilder, StatusCode, header::ACCEPT};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use url::Url;

pub use self::config::{Config, extract_cloud};
pub(crate) use self::failure::{Failure, Found};
use self::keystone::Token;

const CALLS_PER_SECOND: u32 = 20;
const BURST: usize = 40;
/// An endless list ends here.
const MAX_LISTED: usize = 50_000;
const MAX_PAGES: usize = 1000;

/// One login's connections, token and rate limit.
pub(crate) struct Client {
    config: Config,
    http: Http,
    limit: RateLimit,
    token: Mutex<Option<Arc<Token>>>,
    nova_has_tags: OnceCell<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Service {
    Keystone,
    Nova,
    Neutron,
    Glance,
    Swift,
}

impl Service {
    /// Its type in the catalog.
    fn kind(self) -> &'static str {
        match self {
            Self::Keystone => "identity",
            Self::Nova => "compute",
            Self::Neutron => "network",
            Self::Glance => "image",
            Self::Swift => "object-store",
        }
    }

    /// The URL of `path` at `endpoint`, which may or may not end in the API's version.
    fn url(self, endpoint: &Url, path: &[&str]) -> Url {
        let version = match self {
            Self::Keystone => Some("v3"),
            Self::Neutron => Some("v2.0"),
            Self::Glance => Some("v2"),
            Self::Nova | Self::Swift => None,
        };
        let last = endpoint.path().trim_end_matches('/').rsplit('/').next();
        let mut url = endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(version.filter(|_| version != last)).extend(path);
        }
        url
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Client {
    pub(crate) fn new(config: Config, egress: &Egress) -> Result<Self, Error> {
        let ca_bundle = config.ca_bundle.as_deref();
        let identity = config.identity.as_deref();
        Ok(Self {
            http: Http::new(egress, Tls { ca_bundle, identity })?,
            limit: RateLimit::new(CALLS_PER_SECOND, BURST),
            token: Mutex::default(),
            nova_has_tags: OnceCell::new(),
            config,
        })
    }

    /// The PEM certificates that verify the cloud, unless the system's do.
    pub(crate) fn ca_bundle(&self) -> Option<&str> {
        self.config.ca_bundle.as_deref()
    }

    async fn url(&self, service: Service, path: &[&str]) -> Result<Url, Error> {
        Ok(service.url(&self.endpoint(service).await?, path))
    }

    /// Sends the request that `customize` completes, and accepts only a success. A rejected token
    /// is renewed once.
    async fn call(
        &self,
        service: Service,
        method: Method,
        url: Url,
        customize: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<HttpResponse, Failure> {
        let request = || customize(self.http.request(method.clone(), url.clone()));
        let mut answer = self.send(request()).await?;
        if answer.status == StatusCode::UNAUTHORIZED {
            answer = self.send(request()).await?;
        }
        failure::check(service, answer)
    }

    async fn send(&self, request: RequestBuilder) -> Result<HttpResponse, Error> {
        self.limit.wait().await;
        let token = self.token().await?;
        let request = request.header(ACCEPT, "application/json").header("x-auth-token", &token.id);
        let answer = self.http.send(request).await?;
        if answer.status == StatusCode::UNAUTHORIZED {
            self.token.lock().await.take_if(|current| Arc::ptr_eq(current, &token));
        }
        Ok(answer)
    }

    /// Deletes a resource. It also succeeds if the resource was not there.
    async fn delete(&self, service: Service, path: &[&str]) -> Result<(), Failure> {
        let url = self.url(service, path).await?;
        match self.call(service, Method::DELETE, url, |request| request).await.found()? {
            Some(answer) if answer.status != StatusCode::NO_CONTENT => {
                Err(answer.unexpected().into())
            }
            _ => Ok(()),
        }
    }

    /// Every page of the list in `field`. Only the marker is taken from a link to the next page:
    /// behind a proxy the rest is often wrong, and the token must go nowhere else.
    async fn list<T: DeserializeOwned>(
        &self,
        service: Service,
        path: &[&str],
        field: &str,
        customize: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Vec<T>, Failure> {
        let url = self.url(service, path).await?;
        let mut all = Vec::new();
        let mut marker = None;
        for _ in 0..MAX_PAGES {
            let page = |request| customize(request).query(&[("marker", &marker)]);
            let answer = self.call(service, Method::GET, url.clone(), page).await?;
            let body: Value = answer.json()?;
            let items = body.get(field).and_then(|items| Vec::<T>::deserialize(items).ok());
            all.extend(items.ok_or_else(|| answer.unexpected())?);
            let Some(link) = next_link(&body, field) else { return Ok(all) };
            let next = url.join(link).ok().and_then(|link| {
                link.query_pairs().find(|(name, _)| name == "marker").map(|(_, at)| at.into_owned())
            });
            if next.is_none() || next == marker || all.len() > MAX_LISTED {
                break;
            }
            marker = next;
        }
        Err(endless(service, field).into())
    }
}

fn endless(service: Service, what: &str) -> Error {
    Error::transient(format!("{service}'s list of {what} does not end: check any proxy before it"))
}

/// Glance has a field for it; Nova and Neutron have a list of links.
fn next_link<'a>(page: &'a Value, field: &str) -> Option<&'a str> {
    let in_links = || {
        let mut links = page.get(format!("{field}_links"))?.as_array()?.iter();
        links.find(|link| link.get("rel").is_some_and(|rel| rel == "next"))?.get("href")
    };
    page.get("next").or_else(in_links)?.as_str()
}

/// The object that an answer wraps in `field`.
fn parse_field<T: DeserializeOwned>(answer: &HttpResponse, field: &str) -> Result<T, Failure> {
    let body: Value = answer.json()?;
    let inner = body.get(field).and_then(|inner| T::deserialize(inner).ok());
    Ok(inner.ok_or_else(|| answer.unexpected())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_the_version_once_and_a_name_stays_one_segment() {
        let url = |endpoint: &str| Service::Keystone.url(&endpoint.parse().unwrap(), &["a/b?"]);
        for endpoint in ["https://h/id", "https://h/id/", "https://h/id/v3", "https://h/id/v3/"] {
            assert_eq!(url(endpoint).as_str(), "https://h/id/v3/a%2Fb%3F");
        }
        assert_eq!(url("https://h:5000").as_str(), "https://h:5000/v3/a%2Fb%3F");
    }
}
