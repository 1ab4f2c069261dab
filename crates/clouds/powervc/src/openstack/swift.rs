//! Containers, objects and temporary URLs.

use aws_lc_rs::hmac;
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder, header::CONTENT_LENGTH};
use serde::Deserialize;
use url::Url;

use super::{Client, Failure, Found, MAX_LISTED, MAX_PAGES, Service::Swift, endless};

/// An object that anyone can read for a while, given its URL.
pub(crate) struct TemporaryObject<'a> {
    pub container: &'a str,
    pub object: &'a str,
    /// The key that signs the URL. It is set as the container's temporary URL key.
    pub key: &'a str,
    /// When the URL stops working and Swift drops the object.
    pub expires: Timestamp,
}

impl Client {
    pub(crate) async fn temporary_url(
        &self,
        temporary: &TemporaryObject<'_>,
    ) -> Result<Url, Failure> {
        let url = self.url(Swift, &[temporary.container, temporary.object]).await?;
        Ok(signed(url, temporary.key, temporary.expires))
    }

    pub(crate) async fn put_temporary(
        &self,
        temporary: &TemporaryObject<'_>,
        text: &str,
    ) -> Result<(), Failure> {
        let TemporaryObject { container, object, key, expires } = *temporary;
        let keyed = |request: RequestBuilder| {
            request.header("x-container-meta-temp-url-key", key).header(CONTENT_LENGTH, 0)
        };
        self.call(Swift, Method::PUT, self.url(Swift, &[container]).await?, keyed).await?;
        let filled = |request: RequestBuilder| {
            request.header("x-delete-at", expires.as_second()).body(text.to_owned())
        };
        self.call(Swift, Method::PUT, self.url(Swift, &[container, object]).await?, filled).await?;
        Ok(())
    }

    /// Removes an object and the container that holds nothing else.
    pub(crate) async fn delete_with_container(
        &self,
        container: &str,
        object: &str,
    ) -> Result<(), Failure> {
        self.delete(Swift, &[container, object]).await?;
        self.delete(Swift, &[container]).await
    }

    pub(crate) async fn containers(&self, prefix: &str) -> Result<Vec<String>, Failure> {
        #[derive(Deserialize)]
        struct Container {
            name: String,
        }
        let url = self.url(Swift, &[]).await?;
        let mut names = Vec::<String>::new();
        for _ in 0..MAX_PAGES {
            let marker = names.last().map_or("", String::as_str);
            let query = [("format", "json"), ("prefix", prefix), ("marker", marker)];
            let page = self.call(Swift, Method::GET, url.clone(), |request| request.query(&query));
            let page = page.await.found()?.filter(|answer| !answer.body.is_empty());
            let page = page.map(|answer| answer.json::<Vec<Container>>()).transpose()?;
            let Some(page) = page.filter(|page| !page.is_empty()) else {
                names.retain(|name| name.starts_with(prefix));
                return Ok(names);
            };
            names.extend(page.into_iter().map(|container| container.name));
            if names.len() > MAX_LISTED {
                break;
            }
        }
        Err(endless(Swift, "containers").into())
    }
}

fn signed(mut url: Url, key: &str, expires: Timestamp) -> Url {
    // Swift does not see the prefix under which a proxy publishes it.
    let path = url.path().rfind("/v1/").and_then(|at| url.path().get(at..)).unwrap_or(url.path());
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
    let expires = expires.as_second();
    let signature = hex::encode(hmac::sign(&key, format!("GET\n{expires}\n{path}").as_bytes()));
    url.set_query(Some(&format!("temp_url_sig={signature}&temp_url_expires={expires}")));
    url
}
