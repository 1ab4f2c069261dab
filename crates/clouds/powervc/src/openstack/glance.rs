//! Images.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::{
    Body, Method, RequestBuilder,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Client, Failure, Service::Glance, failure};

pub(crate) type Properties = Map<String, Value>;

#[derive(Deserialize)]
pub(crate) struct Image {
    pub id: String,
    pub status: String,
    /// Its project.
    pub owner: Option<String>,
    pub created_at: Timestamp,
    #[serde(flatten)]
    properties: Properties,
}

impl Image {
    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name)?.as_str()
    }

    pub(crate) fn is_active(&self) -> bool {
        self.status == "active"
    }
}

impl Client {
    /// The images that the project can see, in which `property` is `value`.
    pub(crate) async fn images(&self, property: &str, value: &str) -> Result<Vec<Image>, Failure> {
        let customize = |request: RequestBuilder| request.query(&[(property, value)]);
        let mut images: Vec<Image> = self.list(Glance, &["images"], "images", customize).await?;
        images.retain(|image| image.property(property) == Some(value));
        Ok(images)
    }

    /// Makes a record that has no data yet.
    pub(crate) async fn create_image(&self, properties: &Value) -> Result<Image, Failure> {
        let url = self.url(Glance, &["images"]).await?;
        Ok(self
            .call(Glance, Method::POST, url, |request| request.json(properties))
            .await?
            .json()?)
    }

    /// Sets all of `properties` at once.
    pub(crate) async fn update_image(
        &self,
        id: &str,
        properties: &[(&str, Value)],
    ) -> Result<Image, Failure> {
        let set = |(name, value): &(&str, Value)| json!({ "op": "add", "path": format!("/{name}"), "value": value });
        let patch = properties.iter().map(set).collect::<Value>().to_string();
        let customize = |request: RequestBuilder| {
            let kind = "application/openstack-images-v2.1-json-patch";
            request.header(CONTENT_TYPE, kind).body(patch.clone())
        };
        let url = self.url(Glance, &["images", id]).await?;
        Ok(self.call(Glance, Method::PATCH, url, customize).await?.json()?)
    }

    /// A stream cannot be sent again, so a refused token is an error here.
    pub(crate) async fn upload_image(
        &self,
        id: &str,
        size: u64,
        data: Body,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let url = self.url(Glance, &["images", id, "file"]).await?;
        let request = (self.http.request(Method::PUT, url))
            .header(CONTENT_TYPE, "application/octet-stream")
            .header(CONTENT_LENGTH, size)
            .timeout(timeout)
            .body(data);
        failure::check(Glance, self.send(request).await?).map(drop)
    }

    pub(crate) async fn delete_image(&self, id: &str) -> Result<(), Failure> {
        self.delete(Glance, &["images", id]).await
    }
}
