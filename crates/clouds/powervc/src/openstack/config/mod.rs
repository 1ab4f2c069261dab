//! Where a cloud is and how to log in, from the keys of a Secret. No file path is ever followed.

mod error;
mod file;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt};

use serde_json::{Map, Value, json};
use url::Url;

pub use self::file::extract_cloud;
use self::{error::ConfigError, file::Entry};
use super::Service;

/// One entry of `clouds.yaml`. Its `Display` has no secret in it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Config {
    pub(super) auth_url: Url,
    pub(super) credentials: Credentials,
    pub(super) region: Option<String>,
    pub(super) interface: String,
    pub(super) overrides: BTreeMap<Service, Url>,
    pub(super) ca_bundle: Option<String>,
    /// A client certificate and its key.
    pub(super) identity: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Credentials {
    Password { user: Reference, password: String, project: Reference },
    Token { token: String, project: Reference },
    Application { id: String, secret: String },
    NamedApplication { name: String, user: Reference, secret: String },
}

/// A user or a project.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Reference {
    Id(String),
    Name(String, Domain),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Domain {
    Id(String),
    Name(String),
}

impl Config {
    /// Reads the entry `cloud`. An error names the cause and the remedy, and quotes no value.
    pub fn read(secret: &BTreeMap<String, String>, cloud: &str) -> Result<Self, String> {
        Self::parse(secret, cloud).map_err(|error| error.to_string())
    }

    fn parse(secret: &BTreeMap<String, String>, cloud: &str) -> Result<Self, ConfigError> {
        let entry = file::entry(secret, cloud)?;
        let insecure_setting = match (entry.verify, entry.insecure) {
            (Some(false), _) => Some("verify: false"),
            (_, Some(true)) => Some("insecure: true"),
            _ => None,
        };
        if let Some(setting) = insecure_setting {
            return Err(ConfigError::Insecure(setting));
        }
        let auth = Auth { entry: &entry };
        let auth_url = https("auth.auth_url", &auth.require("auth_url")?)?;
        if auth_url.path().trim_end_matches('/').ends_with("/v2.0") {
            return Err(ConfigError::IdentityV2);
        }
        let in_place_of = |key: &'static str, path: &Option<String>| match secret.get(key) {
            None if path.as_ref().is_some_and(|path| !path.is_empty()) => {
                Err(ConfigError::FilePath(key))
            }
            pem => Ok(pem.cloned()),
        };
        let with_key = |certificate| {
            format!("{certificate}\n{}", secret.get("key").map_or("", String::as_str))
        };
        Ok(Self {
            auth_url,
            credentials: auth.credentials()?,
            region: entry.region_name.clone().filter(|region| !region.is_empty()),
            interface: interface(&entry)?,
            overrides: overrides(&entry)?,
            ca_bundle: in_place_of("cacert", &entry.cacert)?,
            identity: in_place_of("cert", &entry.cert)?.map(with_key),
        })
    }
}

fn https(setting: &str, text: &str) -> Result<Url, ConfigError> {
    let is_sound = |url: &Url| {
        url.scheme() == "https" && url.username().is_empty() && url.password().is_none()
    };
    Url::parse(text).ok().filter(is_sound).ok_or_else(|| ConfigError::NotHttps(setting.into()))
}

fn interface(entry: &Entry) -> Result<String, ConfigError> {
    let given = entry.endpoint_type.as_deref().or(entry.interface.as_deref());
    match given.unwrap_or("public").trim_end_matches("URL") {
        known @ ("public" | "internal" | "admin") => Ok(known.into()),
        _ => Err(ConfigError::UnknownInterface),
    }
}

fn overrides(entry: &Entry) -> Result<BTreeMap<Service, Url>, ConfigError> {
    let given = [
        (Service::Nova, &entry.compute_endpoint_override),
        (Service::Neutron, &entry.network_endpoint_override),
        (Service::Glance, &entry.image_endpoint_override),
        (Service::Swift, &entry.object_store_endpoint_override),
    ];
    let parsed = given.into_iter().filter_map(|(service, url)| {
        let setting = format!("{}_endpoint_override", service.kind().replace('-', "_"));
        Some(https(&setting, url.as_ref()?).map(|url| (service, url)))
    });
    parsed.collect()
}

/// An entry's `auth`.
struct Auth<'a> {
    entry: &'a Entry,
}

impl Auth<'_> {
    fn get(&self, key: &str) -> Option<String> {
        self.entry.auth.get(key)?.clone().filter(|value| !value.is_empty())
    }

    fn require(&self, key: &'static str) -> Result<String, ConfigError> {
        self.get(key).ok_or(ConfigError::MissingAuth(key))
    }

    fn credentials(&self) -> Result<Credentials, ConfigError> {
        let implied = match ["application_credential_secret", "password", "token"]
            .map(|key| self.get(key).is_some())
        {
            [true, ..] => "applicationcredential",
            [_, false, true] => "token",
            _ => "password",
        };
        match self.entry.auth_type.as_deref().unwrap_or(implied).trim_start_matches("v3") {
            "password" => Ok(Credentials::Password {
                user: self.user()?,
                password: self.require("password")?,
                project: self.project()?,
            }),
            "token" => {
                Ok(Credentials::Token { token: self.require("token")?, project: self.project()? })
            }
            "applicationcredential" => {
                let secret = self.require("application_credential_secret")?;
                let name = self.get("application_credential_name");
                Ok(match (self.require("application_credential_id"), name) {
                    (Err(_), Some(name)) => {
                        Credentials::NamedApplication { name, user: self.user()?, secret }
                    }
                    (id, _) => Credentials::Application { id: id?, secret },
                })
            }
            "v2password" | "v2token" => Err(ConfigError::IdentityV2),
            _ => Err(ConfigError::UnknownAuthType),
        }
    }

    fn user(&self) -> Result<Reference, ConfigError> {
        match self.get("user_id") {
            Some(id) => Ok(Reference::Id(id)),
            None => Ok(Reference::Name(self.require("username")?, self.domain("user", "project"))),
        }
    }

    fn project(&self) -> Result<Reference, ConfigError> {
        if let Some(id) = self.get("project_id").or(self.get("tenant_id")) {
            return Ok(Reference::Id(id));
        }
        let name = self.require("project_name").or_else(|no| self.get("tenant_name").ok_or(no))?;
        Ok(Reference::Name(name, self.domain("project", "user")))
    }

    /// Failing all else, a user and its project are taken to share a domain.
    fn domain(&self, of: &str, other: &str) -> Domain {
        let named = |stem: &str| {
            let id = self.get(&format!("{stem}_id")).map(Domain::Id);
            id.or(self.get(&format!("{stem}_name")).map(Domain::Name))
        };
        (named(&format!("{of}_domain")).or(named("domain")))
            .or(self.get("default_domain").map(Domain::Id))
            .or(named(&format!("{other}_domain")))
            .unwrap_or(Domain::Id("default".into()))
    }
}

impl Reference {
    pub(super) fn to_json(&self) -> Map<String, Value> {
        let (name, domain) = match self {
            Self::Id(id) => return Map::from_iter([("id".into(), json!(id))]),
            Self::Name(name, Domain::Id(id)) => (name, json!({ "id": id })),
            Self::Name(name, Domain::Name(domain)) => (name, json!({ "name": domain })),
        };
        Map::from_iter([("name".into(), json!(name)), ("domain".into(), domain)])
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "#{id}"),
            Self::Name(name, Domain::Id(id)) => write!(f, "{name}@#{id}"),
            Self::Name(name, Domain::Name(domain)) => write!(f, "{name}@{domain}"),
        }
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.credentials {
            Credentials::Password { user, project, .. } => write!(f, "{user} in {project}"),
            Credentials::Token { project, .. } => write!(f, "a token in {project}"),
            Credentials::Application { id, .. } => write!(f, "the application #{id}"),
            Credentials::NamedApplication { name, user, .. } => {
                write!(f, "the application {name} of {user}")
            }
        }?;
        let region = self.region.as_deref().unwrap_or("any region");
        write!(f, " at {} ({region}, {})", self.auth_url, self.interface)
    }
}
