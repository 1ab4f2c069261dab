//! Where an S3 service is, and the tenant's keys to it.

use std::collections::BTreeMap;

use hangar_blueprint::yaml::text;
use hangar_validation::aws::{Keys, Partition, setting};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Address;
use crate::Error;

/// An S3 endpoint and its credentials. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// None for Amazon's own.
    endpoint: Option<String>,
    pub(super) region: String,
    pub(super) key_id: String,
    pub(super) secret_key: String,
    pub(super) session_token: Option<String>,
    #[serde(rename = "authorities")]
    pub(super) ca_bundle: Option<String>,
}

impl Service {
    /// From the keys of the Secret `name`, and from nowhere else.
    pub fn from_secret(name: &str, data: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        let data = data.iter().map(|(key, value)| (key.clone(), text(value))).collect();
        let invalid = |problem: &str| Error::Invalid(format!("in the Secret {name}, {problem}"));
        let region = setting(&data, "AWS_REGION").unwrap_or("us-east-1");
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(invalid("AWS_REGION is no region: write one such as eu-west-1"));
        }
        let is_plain = |url: Url| {
            ["http", "https"].contains(&url.scheme())
                && !url.authority().contains('@')
                && url.query().or(url.fragment()).is_none()
        };
        let endpoint = setting(&data, "AWS_ENDPOINT_URL");
        if endpoint.is_some_and(|url| !Url::parse(url).is_ok_and(is_plain)) {
            return Err(invalid("AWS_ENDPOINT_URL is malformed: write https://HOST[:PORT]"));
        }
        let keys = Keys::from_secret(name, &data).map_err(Error::Invalid)?;
        Ok(Self {
            endpoint: endpoint.map(String::from),
            region: region.into(),
            key_id: keys.id,
            secret_key: keys.secret,
            session_token: keys.session_token,
            ca_bundle: setting(&data, "ca.crt").map(String::from),
        })
    }

    /// The URL of the bucket that `address` is in.
    pub fn url(&self, address: &Address) -> Result<Url, Error> {
        let bucket = &address.bucket;
        let region = &self.region;
        let host = format!("s3.{region}.{}", Partition::of(region).domain);
        let url = match &self.endpoint {
            Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
            // Amazon's certificate covers one label of a bucket's name.
            None if bucket.contains('.') => format!("https://{host}/{bucket}"),
            None => format!("https://{bucket}.{host}"),
        };
        Url::parse(&url).map_err(|_| Error::Invalid(format!("{address} makes no URL: correct it")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn url(key: &str, value: &str, address: &str) -> Result<String, String> {
        let keys = [("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b"), (key, value)];
        let keys = keys.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let url = Service::from_secret("s3", &keys).and_then(|s| s.url(&address.parse()?));
        url.map(String::from).map_err(|error| error.to_string())
    }

    #[test]
    fn a_secret_leads_to_one_url_or_is_refused_by_its_key() {
        let region = "AWS_REGION";
        let endpoint = "AWS_ENDPOINT_URL";
        for (key, value, address, expected) in [
            (region, "eu-west-1\n", "s3://b/c", "https://b.s3.eu-west-1.amazonaws.com/"),
            (region, "", "s3://a.b/c", "https://s3.us-east-1.amazonaws.com/a.b"),
            (region, "cn-north-1", "s3://b", "https://b.s3.cn-north-1.amazonaws.com.cn/"),
            (region, "eusc-de-east-1", "s3://b", "https://b.s3.eusc-de-east-1.amazonaws.eu/"),
            (region, "us-iso-east-1", "s3://a.b", "https://s3.us-iso-east-1.c2s.ic.gov/a.b"),
            (endpoint, "http://s3.test:9/", "s3://b/c", "http://s3.test:9/b"),
        ] {
            assert_eq!(url(key, value, address).as_deref(), Ok(expected));
        }
        for (key, value) in [
            (region, "a.test/"),
            (endpoint, "s3.test"),
            (endpoint, "https://user:word@s3.test"),
            ("AWS_SECRET_ACCESS_KEY", " "),
        ] {
            assert!(url(key, value, "s3://b").unwrap_err().to_uppercase().contains(key), "{value}");
        }
    }

    #[test]
    fn a_secret_reads_the_same_however_its_values_were_saved() {
        let read = |save: fn(&str) -> Vec<u8>| {
            let settings = [
                ("AWS_ACCESS_KEY_ID", "id"),
                ("AWS_SECRET_ACCESS_KEY", "two words"),
                ("AWS_SESSION_TOKEN", "token=="),
                ("AWS_REGION", "eu-west-1"),
                ("AWS_ENDPOINT_URL", "https://s3.test"),
            ];
            let data = settings.map(|(key, value)| (key.into(), save(value))).into();
            json!(Service::from_secret("s3", &data).map_err(|error| error.to_string()).unwrap())
        };
        let plain = read(|value| value.into());
        assert_eq!(plain["secretKey"], "two words");
        assert_eq!(read(|value| format!("\u{feff}{value}\r\n").into()), plain);
        assert_eq!(read(|value| format!("\"{value}\" ").into()), plain);
        let utf16 = |value: &str| {
            format!("\u{feff}{value}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect()
        };
        assert_eq!(read(utf16), plain);
    }
}
