//! The HTTP client that `object_store` is given.
//!
//! A bucket with Object Lock wants a checksum of each write. Not every service takes the ones that
//! `object_store` can send, and all take `Content-MD5`. S3 wants that header signed, so requests
//! are signed here, with the library's signer, once it is added.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use aws_lc_rs::digest::{Context, SHA256};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::TryStreamExt;
use hangar_egress::{Egress, find_cause, origin};
use http::{HeaderValue, Method, Response};
use http_body_util::BodyExt;
use md5::{Digest, Md5};
use object_store::{
    ClientOptions, StaticCredentialProvider,
    aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider},
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
        HttpResponseBody, HttpService,
    },
};
use reqwest::Body;

use super::{
    Service,
    client::{StorageClient, body_error, body_stream, error_code, read_prefix, status_error},
};
use crate::Error;

#[derive(Clone)]
pub(super) struct Transport {
    client: StorageClient,
    service: Arc<Service>,
}

impl Transport {
    pub(super) fn new(service: &Service, egress: &Egress) -> Result<Self, Error> {
        let client = StorageClient::new(egress, service.ca_bundle.as_deref())?;
        Ok(Self { client, service: Arc::new(service.clone()) })
    }

    pub(super) fn credentials(&self) -> AwsCredentialProvider {
        Arc::new(StaticCredentialProvider::new(self.credential()))
    }

    fn credential(&self) -> AwsCredential {
        let Service { key_id, secret_key, session_token: token, .. } = &*self.service;
        AwsCredential {
            key_id: key_id.clone(),
            secret_key: secret_key.clone(),
            token: token.clone(),
        }
    }

    async fn signed(&self, mut request: HttpRequest) -> Option<reqwest::Request> {
        let mut md5 = Md5::new();
        let mut sha256 = Context::new(&SHA256);
        let mut body = request.body().clone().into_data_stream();
        while let Some(piece) = body.try_next().await.ok()? {
            md5.update(&piece);
            sha256.update(&piece);
            // Other tenants' transfers share this thread.
            tokio::task::coop::consume_budget().await;
        }
        if request.method() == Method::PUT {
            let checksum = HeaderValue::try_from(BASE64_STANDARD.encode(md5.finalize())).ok()?;
            request.headers_mut().insert("content-md5", checksum);
        }
        AwsAuthorizer::new(&self.credential(), "s3", &self.service.region)
            .try_authorize(&mut request, Some(sha256.finish().as_ref()))
            .ok()?;
        request.map(Body::wrap).try_into().ok()
    }

    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        let unusable =
            || Error::Invalid("the credentials cannot sign a call: copy them again".into());
        let request = self.signed(request).await.ok_or_else(unusable)?;
        let endpoint = origin(request.url());
        let is_download = request.method() == Method::GET;
        let response = self.client.send(request).await?;
        if is_download {
            let broken = move |error| to_http_error(body_error(&endpoint, &error));
            let response = Response::<Body>::from(response);
            return Ok(response.map(|body| HttpResponseBody::new(body.map_err(broken))));
        }
        // The library would hold any other answer whole, however long it is.
        let status = response.status();
        let headers = response.headers().clone();
        let body = read_prefix(body_stream(response)).await?;
        // S3 says 200 at once, and only then whether it could join an upload's parts.
        if let Some(code) = error_code(&body) {
            return Err(status_error(endpoint, status.as_u16(), code));
        }
        let mut buffered = HttpResponse::new(body.into());
        (*buffered.status_mut(), *buffered.headers_mut()) = (status, headers);
        Ok(buffered)
    }
}

/// Wraps an error for `object_store`, which decides by the kind whether to retry.
fn to_http_error(error: Error) -> HttpError {
    let kind = if error.is_transient() { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
    HttpError::new(kind, error)
}

/// The library's own messages are never passed on, since they quote what a server said.
impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        find_cause::<Self>(&error).cloned().unwrap_or(Self::InvalidResponse)
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.exchange(request).await.map_err(to_http_error)
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
}
