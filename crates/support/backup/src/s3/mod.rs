//! Objects in S3, through `object_store`.
//!
//! ```text
//! Store ── object_store ── Transport (checksum, signature) ── StorageClient (guard, proxy) ── S3
//! ```

mod address;
mod client;
mod service;
mod transport;

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use hangar_egress::Egress;
use object_store::{
    BackoffConfig, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
    WriteMultipart,
    aws::{AmazonS3, AmazonS3Builder},
};

pub(crate) use self::client::StorageClient;
use self::transport::Transport;
pub use self::{address::Address, service::Service};
use crate::Error;

/// Parts of 5 MiB that an upload holds: one that it fills, and the rest on their way.
const MAX_BUFFERED_PARTS: usize = 3;
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(500),
        max_backoff: Duration::from_secs(2),
        base: 2.0,
    },
    max_retries: 3,
    retry_timeout: Duration::from_secs(150),
};

/// An object's bytes, as they come.
pub(crate) type ByteStream = BoxStream<'static, Result<Bytes, Error>>;

/// A client for the objects of one S3 service.
#[derive(Clone)]
pub struct Store {
    service: Service,
    transport: Transport,
}

/// A small object, with the ETag that it had when it was read.
#[derive(PartialEq)]
pub(crate) struct VersionedObject {
    pub(crate) bytes: Vec<u8>,
    e_tag: Option<String>,
}

impl Store {
    /// Makes the client, and connects to nothing yet.
    pub fn new(service: &Service, egress: &Egress) -> Result<Self, Error> {
        Ok(Self { transport: Transport::new(service, egress)?, service: service.clone() })
    }

    fn bucket(&self, address: &Address) -> Result<AmazonS3, Error> {
        let builder = AmazonS3Builder::new()
            .with_http_connector(self.transport.clone())
            .with_bucket_name(&address.bucket)
            // The URL holds the bucket already, in its host or in its path.
            .with_endpoint(self.service.url(address)?.as_str().trim_end_matches('/'))
            .with_virtual_hosted_style_request(true)
            // With no credentials, the builder would turn to the instance's metadata.
            .with_credentials(self.transport.credentials())
            .with_skip_signature(true)
            // Not every service has that call.
            .with_disable_bulk_delete(true)
            .with_retry(RETRIES);
        Ok(builder.build()?)
    }

    pub(crate) async fn get(&self, address: &Address) -> Result<ByteStream, Error> {
        let object = self.bucket(address)?.get(&address.key()?).await?;
        Ok(object.into_stream().err_into().boxed())
    }

    /// None if there is no such object.
    pub(crate) async fn get_small(
        &self,
        address: &Address,
    ) -> Result<Option<VersionedObject>, Error> {
        let found = self.bucket(address)?.get(&address.key()?).await;
        let Some(object) = unless_missing(found)? else { return Ok(None) };
        let e_tag = object.meta.e_tag.clone();
        Ok(Some(VersionedObject {
            bytes: client::read_prefix(object.into_stream().err_into()).await?,
            e_tag,
        }))
    }

    /// Writes a small object only if it is still as it was `seen`, and says whether it did.
    pub(crate) async fn replace(
        &self,
        address: &Address,
        seen: Option<VersionedObject>,
        bytes: Bytes,
    ) -> Result<bool, Error> {
        let bucket = self.bucket(address)?;
        let key = address.key()?;
        let mode = seen.as_ref().map_or(PutMode::Create, |seen| {
            PutMode::Update(UpdateVersion { e_tag: seen.e_tag.clone(), version: None })
        });
        let refusal = match bucket.put_opts(&key, bytes.clone().into(), mode.into()).await {
            Ok(_) => return Ok(true),
            Err(error) => Error::from(error),
        };
        if !matches!(refusal, Error::Refused { status: 400 | 404 | 409 | 412 | 501, .. }) {
            return Err(refusal);
        }
        if self.get_small(address).await? != seen {
            return Ok(false);
        }
        // The object is unchanged, so this service does not support conditional writes. That must
        // not prevent a restore.
        bucket.put(&key, bytes.into()).await?;
        Ok(true)
    }

    /// Stores `pieces` as one object unless one of them is an error. Returns the object's size,
    /// once the storage has shown it at that size.
    pub(crate) async fn upload(
        &self,
        address: &Address,
        pieces: impl Stream<Item = Result<Vec<u8>, Error>>,
    ) -> Result<u64, Error> {
        let bucket = self.bucket(address)?;
        let key = address.key()?;
        let mut pieces = Box::pin(pieces);
        let mut upload = WriteMultipart::new(bucket.put_multipart(&key).await?);
        let mut size = 0;
        let sending = async {
            while let Some(piece) = pieces.try_next().await? {
                size += piece.len() as u64;
                upload.write(&piece);
                upload.wait_for_capacity(MAX_BUFFERED_PARTS).await?;
            }
            Ok(upload.wait_for_capacity(0).await?)
        };
        if let Err(error) = sending.await {
            // If the abort fails too, only a lifecycle rule on the bucket removes the parts.
            upload.abort().await.ok();
            return Err(error);
        }
        upload.finish().await?;
        match unless_missing(bucket.head(&key).await)?.map_or(0, |object| object.size) {
            stored if stored == size => Ok(size),
            stored => Err(Error::Incomplete { address: address.clone(), stored, sent: size }),
        }
    }

    /// Succeeds also if there is no such object.
    pub async fn delete(&self, address: &Address) -> Result<(), Error> {
        unless_missing(self.bucket(address)?.delete(&address.key()?).await).map(drop)
    }
}

fn unless_missing<T>(outcome: object_store::Result<T>) -> Result<Option<T>, Error> {
    match outcome.map_err(Error::from) {
        Err(Error::Refused { status: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}
