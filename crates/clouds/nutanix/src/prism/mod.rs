//! A session with Prism Central: its login, its rate limits, and the envelopes of its answers.

pub(crate) mod error;
pub(crate) mod operation;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use hangar_cloud::{Egress, Error, Http, HttpResponse, RateLimit, Tls};
use parking_lot::Mutex;
use reqwest::{
    RequestBuilder, StatusCode,
    header::{ACCEPT, COOKIE, ETAG, IF_MATCH, SET_COOKIE},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use self::operation::Operation;
use crate::credentials::Credentials;

/// The most that the API allows.
const PAGE_SIZE: usize = 100;
const MAX_ITEMS: usize = 10_000;
const MAX_COOKIES: usize = 16;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub(crate) origin: Url,
    pub(crate) credentials: Credentials,
    pub(crate) trust_bundle: Option<String>,
}

pub(crate) struct Prism {
    http: Http,
    login: Login,
    /// A session spares the site's directory a password check for each call.
    cookies: Mutex<BTreeMap<String, String>>,
    limits: Mutex<HashMap<Operation, Arc<RateLimit>>>,
}

pub(crate) struct Call<'a> {
    pub(crate) operation: Operation,
    /// The entity in the operation's path.
    pub(crate) id: &'a str,
    pub(crate) query: Vec<(&'static str, String)>,
    pub(crate) body: Option<Value>,
    pub(crate) etag: Option<&'a str>,
    pub(crate) request_id: Option<String>,
}

/// An entity, with the ETag that a change to it must send.
pub(crate) struct Versioned<T> {
    pub(crate) entity: T,
    pub(crate) etag: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reference {
    pub(crate) ext_id: String,
}

#[derive(Deserialize)]
struct Single<T> {
    data: T,
}

/// An empty page has no `data`, so it is `metadata` that tells it from any other JSON.
#[derive(Deserialize)]
struct Page<T> {
    data: Option<Vec<T>>,
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    total_available_results: Option<usize>,
}

impl Operation {
    pub(crate) fn call(self) -> Call<'static> {
        self.on("")
    }

    pub(crate) fn on(self, id: &str) -> Call<'_> {
        Call { operation: self, id, query: Vec::new(), body: None, etag: None, request_id: None }
    }

    pub(crate) fn with(self, body: Value) -> Call<'static> {
        Call { body: Some(body), ..self.call() }
    }

    pub(crate) fn filtered(self, filter: String) -> Call<'static> {
        Call { query: vec![("$filter", filter)], ..self.call() }
    }
}

impl Prism {
    pub(crate) fn connect(login: &Login, egress: &Egress) -> Result<Self, Error> {
        let tls = Tls { ca_bundle: login.trust_bundle.as_deref(), identity: None };
        let http = Http::new(egress, tls)?;

        Ok(Self { http, login: login.clone(), cookies: Mutex::default(), limits: Mutex::default() })
    }

    /// Reads every page of a list.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        mut call: Call<'_>,
    ) -> Result<Vec<T>, Error> {
        let query = call.query.clone();
        let mut items = Vec::new();
        for number in 0_usize.. {
            let paging = [("$page", number.to_string()), ("$limit", PAGE_SIZE.to_string())];
            call.query = query.iter().cloned().chain(paging).collect();
            let Page { data, metadata } = self.call(&call).await?.json()?;
            let page: Vec<T> = data.unwrap_or_default();
            let count = page.len();
            items.extend(page);
            let total = metadata.total_available_results;
            if count == 0 || total.map_or(count < PAGE_SIZE, |total| items.len() >= total) {
                break;
            }
            if items.len() >= MAX_ITEMS {
                return Err(Error::transient(format!(
                    "Prism Central lists over {MAX_ITEMS} items"
                )));
            }
        }
        Ok(items)
    }

    /// Reads one entity. None only if the API itself says that it does not exist.
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
    ) -> Result<Option<Versioned<T>>, Error> {
        let Some(answer) = self.call_if_found(&call).await? else { return Ok(None) };
        let etag = answer.header(ETAG.as_str()).or(answer.header("x-ntnx-etag")).map(Into::into);
        Ok(Some(Versioned { entity: answer.json::<Single<T>>()?.data, etag }))
    }

    /// Returns the id of what the call made: a task, unless the operation is synchronous.
    pub(crate) async fn create(&self, call: Call<'_>) -> Result<String, Error> {
        Ok(self.call(&call).await?.json::<Single<Reference>>()?.data.ext_id)
    }

    /// Sends a call. Any status but a success is an error.
    pub(crate) async fn call(&self, call: &Call<'_>) -> Result<HttpResponse, Error> {
        successful(call, self.send(call).await?)
    }

    pub(crate) async fn call_if_found(
        &self,
        call: &Call<'_>,
    ) -> Result<Option<HttpResponse>, Error> {
        let answer = self.send(call).await?;
        if error::is_not_found(&answer) { Ok(None) } else { successful(call, answer).map(Some) }
    }

    /// Uses the session while it lasts, and then the credentials.
    pub(crate) async fn send(&self, call: &Call<'_>) -> Result<HttpResponse, Error> {
        let cookies = self.cookies.lock().values().cloned().collect::<Vec<_>>().join("; ");
        if !cookies.is_empty() {
            let answer = self.exchange(self.request(call).await.header(COOKIE, cookies)).await?;
            if answer.status != StatusCode::UNAUTHORIZED {
                return Ok(answer);
            }
            self.cookies.lock().clear();
        }
        self.exchange(self.login.credentials.sign(self.request(call).await)).await
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<HttpResponse, Error> {
        let answer = self.http.send(request).await?;
        if answer.status.is_success() {
            let mut cookies = self.cookies.lock();
            let set = answer.headers.get_all(SET_COOKIE).into_iter();
            for pair in set.filter_map(|line| line.to_str().ok()?.split(';').next()) {
                let name = pair.split_once('=').map_or(pair, |(name, _)| name);
                if cookies.len() < MAX_COOKIES || cookies.contains_key(name) {
                    cookies.insert(name.into(), pair.into());
                }
            }
        }
        Ok(answer)
    }

    /// Waits for the operation's rate limit, and builds the request.
    async fn request(&self, call: &Call<'_>) -> RequestBuilder {
        let operation = &call.operation;
        let limit = || Arc::new(RateLimit::new(operation.per_second, 1));
        let limit = Arc::clone(self.limits.lock().entry(operation.clone()).or_insert_with(limit));
        limit.wait().await;

        let mut url = self.login.origin.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(operation.path.split('/').map(|s| if s == "{}" { call.id } else { s }));
        }
        let mut request = self.http.request(operation.method.clone(), url).query(&call.query);
        if let Some(body) = &call.body {
            request = request.json(body);
        }
        if let Some(etag) = call.etag {
            request = request.header(IF_MATCH, etag);
        }
        if let Some(id) = &call.request_id {
            request = request.header("NTNX-Request-Id", id);
        }
        request.header(ACCEPT, "application/json")
    }
}

fn successful(call: &Call, answer: HttpResponse) -> Result<HttpResponse, Error> {
    if answer.status.is_success() {
        Ok(answer)
    } else {
        Err(error::refused(&call.operation, &answer))
    }
}

pub(crate) fn origin(address: &str, port: i32) -> Result<Url, Error> {
    let host = if address.contains(':') { format!("[{address}]") } else { address.into() };
    format!("https://{host}:{port}/api").parse().map_err(|_| {
        Error::invalid(format!(
            "spec.platform.nutanix.prismCentral.address: {address:?} is not a name or an address: \
             give it without a port, which has a field of its own"
        ))
    })
}

/// `text` as a literal in a filter.
pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_name_or_of_either_family_and_holds_no_port() {
        let url = |address| origin(address, 9440).map(String::from);
        assert_eq!(url("pc.example.com").unwrap(), "https://pc.example.com:9440/api");
        assert_eq!(url("2001:db8::1").unwrap(), "https://[2001:db8::1]:9440/api");
        assert!(url("pc.example.com:9440").unwrap_err().to_string().contains("without a port"));
    }
}
