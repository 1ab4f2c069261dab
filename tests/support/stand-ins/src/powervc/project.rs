//! A project of its own for a test or the lab, managed and inspected behind the front.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_pki::random;
use reqwest::{Client, Method, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    REGION,
    site::{Facts, Site, direct_client},
};

/// A Keystone project, with tokens to inspect it.
pub struct Project {
    /// Its id in Keystone.
    pub id: String,
    /// Its random name.
    pub name: String,
    /// A member's, since Swift gives an admin nothing in another's account.
    token: String,
    facts: Arc<Facts>,
    client: Client,
}

/// A member of a project, with no other role.
#[derive(Clone)]
pub struct User {
    /// The user's id in Keystone.
    pub id: String,
    /// The user's random name.
    pub name: String,
    /// The user's random password.
    pub password: String,
    project: String,
}

/// A server, as Nova lists it.
#[derive(Debug, Deserialize)]
pub struct Server {
    /// Its UUID in Nova.
    pub id: String,
    /// The name that it was created with.
    pub name: String,
    /// Nova's status, such as `ACTIVE` or `ERROR`.
    pub status: String,
    /// The metadata that it was given.
    pub metadata: BTreeMap<String, String>,
    /// The Nova tags that it was given.
    pub tags: Vec<String>,
    /// The image that it was created from.
    pub image: Image,
    /// The flavor, which PowerVC calls a compute template.
    pub flavor: Flavor,
    /// `True` if it has a config drive, and otherwise empty.
    pub config_drive: String,
    /// Its availability zone, which is a host group.
    #[serde(rename = "OS-EXT-AZ:availability_zone", default)]
    pub zone: String,
    #[serde(rename = "OS-EXT-SRV-ATTR:user_data")]
    user_data: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Image {
    pub id: String,
}

#[derive(Debug, Deserialize)]
pub struct Flavor {
    pub original_name: String,
}

impl Project {
    /// Creates a project with a random name on `site`.
    pub async fn create(site: &Site) -> Result<Self> {
        let mut project = Self {
            id: String::new(),
            name: random::text::<12>()?,
            token: String::new(),
            facts: Arc::clone(&site.facts),
            client: direct_client()?,
        };
        project.id = project.register("project", json!({ "name": project.name })).await?;
        project.admit(&site.facts.admin).await?;
        let identity = json!({ "methods": ["token"], "token": { "id": site.facts.token } });
        let auth = json!({ "identity": identity, "scope": { "project": { "id": project.id } } });
        let body = json!({ "auth": auth });
        let answer = project.send("", Method::POST, "/keystone/v3/auth/tokens", body).await?;
        project.token =
            answer.headers().get("x-subject-token").context("no token")?.to_str()?.into();
        Ok(project)
    }

    /// Creates a user who is a member of the project.
    pub async fn add_user(&self) -> Result<User> {
        let (name, password) = (random::text::<12>()?, random::text::<12>()?);
        let id = self.register("user", json!({ "name": name, "password": password })).await?;
        self.admit(&id).await?;
        Ok(User { id, name, password, project: self.id.clone() })
    }

    /// The id of the user whose [`Project::token`] it is.
    pub fn owner(&self) -> &str {
        &self.facts.admin
    }

    /// A token for the project.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Calls a `path` such as `/nova/v2.1/flavors`. A null `body` is none.
    pub async fn as_admin(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        json_of(self.send(&self.facts.token, method, path, body).await?).await
    }

    /// Calls an OpenStack API as a member of the project, and returns the JSON response.
    pub async fn as_member(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        json_of(self.send(&self.token, method, path, body).await?).await
    }

    /// Gets the bytes at `path`, as a member of the project.
    pub async fn download(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.send(&self.token, Method::GET, path, Value::Null).await?.bytes().await?.into())
    }

    /// Lists the project's servers.
    pub async fn servers(&self) -> Result<Vec<Server>> {
        let path = format!("/nova/v2.1/servers/detail?all_tenants=1&project_id={}", self.id);
        let answer = self.as_admin(Method::GET, &path, Value::Null).await?;
        Ok(Vec::deserialize(answer.get("servers").context("no servers")?)?)
    }

    /// The project's own images.
    pub async fn images(&self) -> Result<Vec<Value>> {
        self.list(&format!("/glance/v2/images?owner={}", self.id), "/images").await
    }

    /// `port NAME ADDRESS` and `container NAME`, for each that there is.
    pub async fn attachments(&self) -> Result<Vec<String>> {
        let (ports, containers) = (
            format!("/neutron/v2.0/ports?project_id={}", self.id),
            format!("/swift/v1/AUTH_{}?format=json", self.id),
        );
        let (ports, containers) =
            futures::try_join!(self.list(&ports, "/ports"), self.list(&containers, ""))?;
        let describe = |kind: &str, item: &Value| {
            let parts = ["/name", "/fixed_ips/0/ip_address"].map(|at| item.pointer(at)?.as_str());
            Vec::from_iter([kind].into_iter().chain(parts.into_iter().flatten())).join(" ")
        };
        let ports = ports.iter().map(|port| describe("port", port));
        Ok(ports.chain(containers.iter().map(|item| describe("container", item))).collect())
    }

    async fn list(&self, path: &str, pointer: &str) -> Result<Vec<Value>> {
        let answer = self.as_member(Method::GET, path, Value::Null).await?;
        answer.pointer(pointer).and_then(Value::as_array).cloned().context("not a list")
    }

    async fn register(&self, kind: &str, fields: Value) -> Result<String> {
        let path = format!("/keystone/v3/{kind}s");
        let made = self.as_admin(Method::POST, &path, json!({ kind: fields })).await?;
        Ok(made.pointer(&format!("/{kind}/id")).and_then(Value::as_str).context("no id")?.into())
    }

    async fn admit(&self, user: &str) -> Result<()> {
        let (project, role) = (&self.id, &self.facts.member);
        let path = format!("/keystone/v3/projects/{project}/users/{user}/roles/{role}");
        self.as_admin(Method::PUT, &path, Value::Null).await.map(drop)
    }

    async fn send(&self, token: &str, method: Method, path: &str, body: Value) -> Result<Response> {
        let (origin, rest) = self.facts.locate(path)?;
        let request = (self.client.request(method, format!("{origin}{rest}")))
            .header("x-auth-token", token)
            .header("openstack-api-version", "compute 2.53");
        let answer = if body.is_null() { request } else { request.json(&body) }.send().await?;
        let status = answer.status();
        ensure!(status.is_success(), "{path} answered {status}: {}", answer.text().await?);
        Ok(answer)
    }
}

async fn json_of(answer: Response) -> Result<Value> {
    Ok(serde_json::from_slice(&answer.bytes().await?).unwrap_or_default())
}

impl User {
    /// In the form that IBM's documentation gives, for the front at `url`.
    pub fn clouds_yaml(&self, url: &str) -> String {
        let Self { name, password, project, .. } = self;
        format!(
            "\
clouds:
  powervc:
    auth:
      auth_url: {url}/keystone
      username: {name}
      password: {password}
      project_id: {project}
      user_domain_name: Default
    cacert: /home/someone/powervc-ca.pem
    region_name: {REGION}
"
        )
    }
}

impl Server {
    /// Its user data, decoded from base64.
    pub fn user_data(&self) -> Result<String> {
        let encoded = self.user_data.as_deref().unwrap_or_default();
        Ok(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)
    }
}
