//! The few calls of S3 that backups need.

mod address;
mod service;
mod upload;

use std::time::Duration;

use bytes::Bytes;
use hangar_egress::{Failure, Guard, origin};
use reqwest::{Certificate, Client, Method, Response};
use serde::Deserialize;
use url::Url;

pub(crate) use self::upload::Upload;
pub use self::{address::Address, service::Service};
use crate::Error;

/// The longest silence of a transfer.
const STALL: Duration = Duration::from_secs(60);
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];
const MAX_ANSWER: usize = 64 << 10;

/// An HTTP client for endpoints that a tenant names.
#[derive(Clone)]
pub(crate) struct Wire {
    client: Client,
    guard: Guard,
}

#[derive(Clone)]
pub struct Store {
    wire: Wire,
    service: Service,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fault {
    code: String,
}

impl Wire {
    pub(crate) fn new(guard: &Guard, authorities: Option<&str>) -> Result<Self, Error> {
        let unusable = |_| Error::Invalid("the storage's CA bundle is not PEM: correct it".into());
        let mut builder = guard.client().read_timeout(STALL);
        if let Some(pem) = authorities {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes()).map_err(unusable)?;
            builder = builder.tls_certs_merge(certificates);
        }
        Ok(Self { client: builder.build().map_err(unusable)?, guard: guard.clone() })
    }

    /// Gives only an answer of success, and tries again where that may help.
    pub(crate) async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: &[[String; 2]],
        body: Bytes,
    ) -> Result<Response, Error> {
        self.guard.check_url(url).map_err(|reserved| Error::Invalid(reserved.0))?;
        let mut pauses = PAUSES.into_iter();
        loop {
            let mut request = self.client.request(method.clone(), url.clone());
            if method == Method::PUT || method == Method::POST {
                request = request.header("content-length", body.len()).body(body.clone());
            }
            for [name, value] in headers {
                request = request.header(name, value);
            }
            let error = match request.send().await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let status = response.status().as_u16();
                    refusal(origin(url), status, &start_of(response).await.unwrap_or_default())
                }
                Err(error) => unanswered(url, &error),
            };
            match pauses.next() {
                Some(pause) if error.is_transient() => tokio::time::sleep(pause).await,
                _ => return Err(error),
            }
        }
    }
}

impl Store {
    pub fn new(service: &Service, guard: &Guard) -> Result<Self, Error> {
        let wire = Wire::new(guard, service.authorities.as_deref())?;
        Ok(Self { wire, service: service.clone() })
    }

    pub(crate) async fn get(&self, address: &Address) -> Result<Response, Error> {
        self.call(Method::GET, address, None, Bytes::new()).await
    }

    /// The start of an object, if there is one.
    pub(crate) async fn get_small(&self, address: &Address) -> Result<Option<Vec<u8>>, Error> {
        match self.get(address).await {
            Err(Error::Refused { status: 404, .. }) => Ok(None),
            found => start_of(found?).await.map(Some),
        }
    }

    pub async fn put(&self, address: &Address, body: Vec<u8>) -> Result<(), Error> {
        self.call(Method::PUT, address, None, body.into()).await.map(drop)
    }

    /// Succeeds also if there is no such object.
    pub async fn delete(&self, address: &Address) -> Result<(), Error> {
        match self.call(Method::DELETE, address, None, Bytes::new()).await {
            Err(Error::Refused { status: 404, .. }) => Ok(()),
            result => result.map(drop),
        }
    }

    async fn call(
        &self,
        method: Method,
        address: &Address,
        query: Option<&str>,
        body: Bytes,
    ) -> Result<Response, Error> {
        let mut url = self.service.url(address)?;
        url.set_query(query);
        let unusable =
            || Error::Invalid("the credentials cannot sign a call: copy them again".into());
        let headers = self.service.sign(method.as_str(), &url, &body).ok_or_else(unusable)?;
        self.wire.send(method, &url, &headers, body).await
    }
}

pub(crate) async fn next_piece(response: &mut Response) -> Result<Option<Bytes>, Error> {
    let piece = response.chunk().await;
    piece.map_err(|error| unanswered(response.url(), &error))
}

async fn start_of(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_ANSWER
        && let Some(piece) = next_piece(&mut response).await?
    {
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}

fn parse<T: serde::de::DeserializeOwned>(xml: &[u8]) -> Option<T> {
    quick_xml::de::from_str(str::from_utf8(xml).ok()?).ok()
}

/// Only the code is repeated, so that a tenant cannot read other servers' pages in a status.
fn refusal(place: String, status: u16, body: &[u8]) -> Error {
    let code = parse::<Fault>(body).map(|fault| fault.code).unwrap_or_default();
    let code: String = code.chars().filter(char::is_ascii_alphanumeric).take(40).collect();
    let remedy = match (status, &*code) {
        (408 | 429 | 500.., _) | (_, "RequestTimeout") => {
            return Error::Unavailable(format!("{place} answered {status} {code}"));
        }
        (_, "NoSuchBucket") => "create the bucket, or correct the URL",
        (404, _) => "there is no such object: check the URL",
        (401 | 403, _) => "check the credentials, and their rights to the bucket",
        _ => "check AWS_REGION and AWS_ENDPOINT_URL",
    };
    Error::Refused { place, status, code, remedy }
}

fn unanswered(url: &Url, error: &reqwest::Error) -> Error {
    let place = origin(url);
    match Failure::from(error) {
        Failure::Reserved(reserved) => Error::Invalid(reserved.0),
        Failure::Certificate(cause) => {
            Error::Invalid(format!("cannot verify {place} ({cause}): supply its authority"))
        }
        Failure::Timeout => Error::Unavailable(format!("{place} did not answer in time")),
        Failure::Other(cause) => Error::Unavailable(format!("cannot reach {place}: {cause}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spoilt_refusal_does_no_harm_and_is_not_quoted() {
        let sample = b"<Error><Code>NoSuchBucket</Code><Message>a private page</Message></Error>";
        hangar_fuzz::bytes(sample, 4 << 20, |body| {
            let said = refusal("https://s3.test".into(), 404, body).to_string();
            assert!(said.len() < 200 && !said.contains("private page"), "{said}");
            said.contains("create the bucket")
        });
    }
}
