//! Servers, flavors and availability zones.

use std::collections::BTreeMap;

use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use super::{Client, Failure, Found, Service::Nova, parse_field};

/// In base64.
pub(crate) const MAX_USER_DATA: usize = 65_535;
/// The first microversion in which a server can be created with tags.
const TAGS_SINCE: u32 = 52;

#[derive(Debug, Deserialize)]
pub(crate) struct Server {
    pub id: String,
    pub name: Option<String>,
    pub status: String,
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
    #[serde(rename = "OS-EXT-STS:task_state")]
    pub task: Option<String>,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    pub zone: Option<String>,
    pub fault: Option<Fault>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Fault {
    pub message: String,
}

#[derive(Serialize)]
pub(crate) struct NewServer<'a> {
    pub name: &'a str,
    #[serde(rename = "imageRef")]
    pub image: &'a str,
    #[serde(rename = "flavorRef")]
    pub flavor: &'a str,
    pub networks: [Attachment<'a>; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub availability_zone: Option<&'a str>,
    /// In base64.
    pub user_data: &'a str,
    pub config_drive: bool,
    pub metadata: BTreeMap<&'a str, &'a str>,
    /// Left out for a Nova that has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Attachment<'a> {
    pub port: &'a str,
}

#[derive(Deserialize)]
pub(crate) struct Flavor {
    pub id: String,
    pub name: String,
    pub vcpus: u32,
    /// In MiB.
    pub ram: u64,
}

impl Server {
    pub(crate) fn is_deleted(&self) -> bool {
        matches!(&*self.status, "DELETED" | "SOFT_DELETED")
    }

    pub(crate) fn is_being_deleted(&self) -> bool {
        matches!(self.task.as_deref(), Some("deleting" | "soft-deleting"))
    }
}

impl Client {
    /// The project's servers with `tag`, and perhaps others: Nova ignores a filter that it lacks.
    pub(crate) async fn servers(&self, tag: &str) -> Result<Vec<Server>, Failure> {
        let has_tags = self.nova_has_tags().await?;
        let filter = [("tags", has_tags.then_some(tag))];
        let customize = |request| versioned(request, has_tags).query(&filter);
        self.list(Nova, &["servers", "detail"], "servers", customize).await
    }

    pub(crate) async fn server(&self, id: &str) -> Result<Option<Server>, Failure> {
        let url = self.url(Nova, &["servers", id]).await?;
        let answer = self.call(Nova, Method::GET, url, |request| request).await.found()?;
        answer.map(|answer| parse_field(&answer, "server")).transpose()
    }

    /// Creates a server and returns its ID. It is not idempotent: a second call makes a second
    /// server.
    pub(crate) async fn create_server(&self, mut server: NewServer<'_>) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Accepted {
            id: String,
        }
        let has_tags = self.nova_has_tags().await?;
        server.tags.retain(|_| has_tags);
        let url = self.url(Nova, &["servers"]).await?;
        let body = json!({ "server": server });
        let customize = |request| versioned(request, has_tags).json(&body);
        let answer = self.call(Nova, Method::POST, url, customize).await?;
        Ok(parse_field::<Accepted>(&answer, "server")?.id)
    }

    pub(crate) async fn delete_server(&self, id: &str) -> Result<(), Failure> {
        self.delete(Nova, &["servers", id]).await
    }

    pub(crate) async fn flavors(&self) -> Result<Vec<Flavor>, Failure> {
        self.list(Nova, &["flavors", "detail"], "flavors", |request| request).await
    }

    pub(crate) async fn availability_zones(&self) -> Result<Vec<String>, Failure> {
        #[derive(Deserialize)]
        struct Zone {
            #[serde(rename = "zoneName")]
            name: String,
        }
        let path = ["os-availability-zone"];
        let zones = self.list::<Zone>(Nova, &path, "availabilityZoneInfo", |request| request);
        Ok(zones.await?.into_iter().map(|zone| zone.name).collect())
    }

    async fn nova_has_tags(&self) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Version {
            #[serde(rename = "status")]
            _status: IgnoredAny,
            /// The newest microversion, if there are any.
            version: Option<String>,
        }
        let ask = || async {
            // The version document is above the project, where the endpoint ends in one.
            let mut url = self.endpoint(Nova).await?;
            let project = self.project().await?;
            let root = url.path().trim_end_matches('/').trim_end_matches(&project);
            url.set_path(&format!("{}/", root.trim_end_matches('/')));
            let answer = self.call(Nova, Method::GET, url, |request| request).await?;
            let newest = parse_field::<Version>(&answer, "version")?.version.unwrap_or_default();
            Ok(newest.strip_prefix("2.").and_then(|minor| minor.parse().ok()) >= Some(TAGS_SINCE))
        };
        self.nova_has_tags.get_or_try_init(ask).await.copied()
    }
}

fn versioned(request: RequestBuilder, has_tags: bool) -> RequestBuilder {
    let minor = if has_tags { TAGS_SINCE } else { 1 };
    request.header("openstack-api-version", format!("compute 2.{minor}"))
}
