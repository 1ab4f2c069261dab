//! HTTP to storage that a tenant names, and what its failures mean.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use hangar_egress::{BuildError, Client, Egress, origin};
use reqwest::{Method, Request, Response};
use serde::Deserialize;
use url::Url;

use super::ByteStream;
use crate::Error;

/// The longest that a transfer may go without a byte.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// The guarded HTTP client, with S3's errors turned into this crate's.
#[derive(Clone)]
pub(crate) struct StorageClient {
    client: Client,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorResponse {
    code: String,
}

impl StorageClient {
    pub(crate) fn new(egress: &Egress, ca_bundle: Option<&str>) -> Result<Self, Error> {
        let unusable =
            |_: BuildError| Error::Invalid("the storage's CA bundle is not PEM: correct it".into());
        let mut builder = egress.client().map_err(|error| Error::Invalid(error.to_string()))?;
        if let Some(pem) = ca_bundle {
            builder = builder.trust_also(pem).map_err(unusable)?;
        }
        let builder = builder.configure(|inner| inner.read_timeout(READ_TIMEOUT));
        Ok(Self { client: builder.build().map_err(unusable)? })
    }

    /// Downloads `url`, with no credentials but those in it.
    pub(crate) async fn get(&self, url: Url) -> Result<ByteStream, Error> {
        self.send(Request::new(Method::GET, url)).await.map(body_stream)
    }

    /// Sends a request. Any status but a success is an error.
    pub(super) async fn send(&self, request: Request) -> Result<Response, Error> {
        let endpoint = origin(request.url());
        let response = self.client.execute(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = read_prefix(body_stream(response)).await.unwrap_or_default();
        Err(status_error(endpoint, status.as_u16(), error_code(&body).unwrap_or_default()))
    }
}

pub(super) fn body_stream(response: Response) -> ByteStream {
    let endpoint = origin(response.url());
    response.bytes_stream().map_err(move |error| body_error(&endpoint, &error)).boxed()
}

/// Reads about the first [`MAX_RESPONSE_BYTES`] of a body, and ignores the rest.
pub(super) async fn read_prefix(
    mut stream: impl Stream<Item = Result<Bytes, Error>> + Unpin,
) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_RESPONSE_BYTES
        && let Some(piece) = stream.try_next().await?
    {
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}

/// Only an error's code is repeated, so that a tenant cannot read other servers' pages in a status.
pub(super) fn error_code(body: &[u8]) -> Option<String> {
    let ErrorResponse { code } = quick_xml::de::from_str(str::from_utf8(body).ok()?).ok()?;
    Some(code.chars().filter(char::is_ascii_alphanumeric).take(40).collect())
}

pub(super) fn status_error(endpoint: String, status: u16, code: String) -> Error {
    let remedy = match (status, &*code) {
        (501, _) | (_, "NotImplemented") => "the storage lacks a call that backups need",
        (408 | 429 | 500.., _)
        | (
            _,
            "InternalError" | "RequestTimeout" | "ServiceUnavailable" | "SlowDown" | "BadDigest",
        ) => {
            return Error::Unavailable(format!("{endpoint} answered {status} {code}"));
        }
        (_, "NoSuchBucket") => "create the bucket, or correct the URL",
        (_, "NoSuchUpload") => "the upload was ended early: check the bucket's lifecycle rules",
        (_, "ExpiredToken" | "InvalidToken" | "TokenRefreshRequired") => {
            "renew AWS_SESSION_TOKEN and its keys, or give keys that do not expire"
        }
        (_, "RequestTimeTooSkewed") => "correct the clock of the storage or of Hangar's node",
        (_, "InvalidObjectState") => "the object is archived: bring it back in the storage first",
        (404, _) => "there is no such object: check the URL",
        (401 | 403, _) => "check the credentials, and their rights to the bucket",
        (407, _) => "check the password in the URL of Hangar's proxy",
        (300..400, _) | (400, "") | (_, "AuthorizationHeaderMalformed") => {
            "check AWS_REGION and AWS_ENDPOINT_URL"
        }
        _ => "look the code up in the storage's manual",
    };
    Error::Refused { endpoint, status, code, remedy }
}

/// The error for a body that broke off.
pub(super) fn body_error(endpoint: &str, error: &reqwest::Error) -> Error {
    hangar_egress::Error::from_reqwest(endpoint, error).into()
}

impl From<hangar_egress::Error> for Error {
    fn from(error: hangar_egress::Error) -> Self {
        match error {
            hangar_egress::Error::ReservedAddress { reason, .. } => {
                Self::Invalid(reason.to_string())
            }
            hangar_egress::Error::Certificate { origin, cause } => {
                Self::Invalid(format!("cannot verify {origin} ({cause}): supply its CA"))
            }
            _ if error.is_transient() => Self::Unavailable(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(status: u16, body: &[u8]) -> Error {
        status_error("https://s3.test".into(), status, error_code(body).unwrap_or_default())
    }

    #[test]
    fn a_corrupt_refusal_does_no_harm_and_is_not_quoted() {
        let sample = b"<Error><Code>NoSuchBucket</Code><Message>a private page</Message></Error>";
        hangar_generators::bytes(sample, 4 << 20, |body| {
            let said = refused(404, body).to_string();
            assert!(said.len() < 200 && !said.contains("private page"), "{said}");
            said.contains("create the bucket")
        });
    }

    #[test]
    fn the_remedy_follows_the_code() {
        for (status, code, is_transient, words) in [
            (400, "ExpiredToken", false, "renew AWS_SESSION_TOKEN"),
            (400, "AuthorizationHeaderMalformed", false, "AWS_REGION"),
            (301, "PermanentRedirect", false, "AWS_REGION"),
            (400, "EntityTooSmall", false, "the storage's manual"),
            (403, "RequestTimeTooSkewed", false, "clock"),
            (200, "InternalError", true, "200 InternalError"),
            (503, "SlowDown", true, "503 SlowDown"),
        ] {
            let error = refused(status, format!("<Error><Code>{code}</Code></Error>").as_bytes());
            assert_eq!(error.is_transient(), is_transient, "{error}");
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
