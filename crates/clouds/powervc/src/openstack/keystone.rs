//! Tokens, and the catalog that comes with them.

use std::sync::Arc;

use hangar_cloud::Error;
use jiff::{SignedDuration, Timestamp};
use reqwest::{Method, header::HeaderValue};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Client, Service, config::Credentials, failure, parse_field};

/// A service may go on using a token after its call has been answered.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct Token {
    pub(super) id: HeaderValue,
    renew_at: Timestamp,
    project: String,
    catalog: Vec<Entry>,
}

#[derive(Deserialize)]
struct Issued {
    issued_at: Timestamp,
    expires_at: Timestamp,
    project: Project,
    catalog: Vec<Entry>,
}

#[derive(Deserialize)]
struct Project {
    id: String,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    url: String,
}

impl Client {
    /// The id of the project that the credentials lead to.
    pub(crate) async fn project(&self) -> Result<String, Error> {
        Ok(self.token().await?.project.clone())
    }

    /// The region of the servers.
    pub(crate) async fn region(&self) -> Result<Option<String>, Error> {
        let token = self.token().await?;
        let in_catalog = || self.listed(&token, Service::Nova)?.region.clone();
        Ok(self.config.region.clone().or_else(in_catalog))
    }

    pub(crate) async fn offers(&self, service: Service) -> Result<bool, Error> {
        let token = self.token().await?;
        Ok(self.config.overrides.contains_key(&service) || self.listed(&token, service).is_some())
    }

    pub(super) async fn endpoint(&self, service: Service) -> Result<Url, Error> {
        if let Some(url) = self.config.overrides.get(&service) {
            return Ok(url.clone());
        }
        let token = self.token().await?;
        let kind = service.kind();
        let Some(endpoint) = self.listed(&token, service) else {
            let interface = &self.config.interface;
            let region = self.config.region.as_deref().unwrap_or("any region");
            return Err(Error::invalid(format!(
                "Keystone lists no {interface} {kind} endpoint ({service}) in {region}: check \
                 region_name and interface in clouds.yaml"
            )));
        };
        Url::parse(&endpoint.url).ok().filter(|url| url.scheme() == "https").ok_or_else(|| {
            Error::invalid(format!(
                "Keystone's {kind} endpoint is not an https URL: choose another interface in \
                 clouds.yaml"
            ))
        })
    }

    fn listed<'a>(&self, token: &'a Token, service: Service) -> Option<&'a Endpoint> {
        let entries = token.catalog.iter().filter(|entry| entry.kind == service.kind());
        entries.flat_map(|entry| &entry.endpoints).find(|endpoint| {
            endpoint.interface == self.config.interface
                && (self.config.region.is_none() || endpoint.region == self.config.region)
        })
    }

    /// Returns the token, and logs in if it is missing or due for renewal. Concurrent callers share
    /// one login.
    pub(super) async fn token(&self) -> Result<Arc<Token>, Error> {
        let mut current = self.token.lock().await;
        match &*current {
            Some(token) if Timestamp::now() < token.renew_at => Ok(Arc::clone(token)),
            _ => Ok(Arc::clone(current.insert(self.log_in().await?.into()))),
        }
    }

    async fn log_in(&self) -> Result<Token, Error> {
        let url = Service::Keystone.url(&self.config.auth_url, &["auth", "tokens"]);
        let request = self.http.request(Method::POST, url).json(&login(&self.config.credentials));
        self.limit.wait().await;
        let answer = failure::check(Service::Keystone, self.http.send(request).await?)?;
        let Issued { issued_at, expires_at, project, catalog } = parse_field(&answer, "token")?;
        let id = answer.headers.get("x-subject-token").cloned();
        let mut id = id.ok_or_else(|| answer.unexpected())?;
        id.set_sensitive(true);
        // Counted on our own clock, which need not agree with Keystone's.
        let life = expires_at.duration_since(issued_at);
        let now = Timestamp::now();
        let renew_at = now.checked_add((life - RENEW_BEFORE).max(life / 2)).unwrap_or(now);
        Ok(Token { id, renew_at, project: project.id, catalog })
    }
}

fn login(credentials: &Credentials) -> Value {
    let (method, auth, project) = match credentials {
        Credentials::Password { user, password, project } => {
            let mut user = user.to_json();
            user.insert("password".into(), json!(password));
            ("password", json!({ "user": user }), Some(project))
        }
        Credentials::Token { token, project } => ("token", json!({ "id": token }), Some(project)),
        Credentials::Application { id, secret } => {
            ("application_credential", json!({ "id": id, "secret": secret }), None)
        }
        Credentials::NamedApplication { name, user, secret } => {
            let auth = json!({ "name": name, "user": user.to_json(), "secret": secret });
            ("application_credential", auth, None)
        }
    };
    let identity = json!({ "methods": [method], method: auth });
    // An application credential has its project in it, and is refused with a scope.
    json!({ "auth": match project {
        Some(project) => json!({ "identity": identity, "scope": { "project": project.to_json() } }),
        None => json!({ "identity": identity }),
    } })
}
