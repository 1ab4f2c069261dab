//! The backup format, its encryption and its storage. `docs/backups.md` specifies the format.
//!
//! ```text
//! summary, record, objects, snapshot ── format ── cipher ── s3
//! ```
//!
//! The format's `Writer` and `Reader` do no I/O, and hold no more of a snapshot than one chunk.

mod cipher;
pub mod fetch;
mod format;
mod in_force;
pub mod objects;
mod repository;
mod s3;
mod snapshot;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc};

use crate::format::{Reader, Writer};
pub use crate::{
    cipher::Key,
    format::{Head, Summary},
    repository::{Owner, Repository},
    s3::{Address, Service, Store},
};

/// Why a backup could not be written or read. No variant holds a credential, a key or any of a
/// backup's content.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The object does not start with the format's magic bytes.
    #[error("the stored object is not a backup of Hangar's: check its URL")]
    NotABackup,
    /// The header has this format number, which is unknown here.
    #[error("the backup is of format {0}, which this Hangar does not read: upgrade Hangar")]
    Format(u8),
    /// The header's check value does not match the key.
    #[error("the key is not the one that the backup was made with: check the key's Secret")]
    WrongKey,
    /// A chunk failed authentication, or is missing.
    #[error("the backup is truncated or altered: use another")]
    Damaged,
    /// The etcd snapshot does not end in its own checksum.
    #[error("the snapshot is not a whole one of etcd's: it does not end in its own SHA-256")]
    BadSnapshot,
    /// The named part exceeds its size limit.
    #[error("{0} is larger than a backup allows")]
    TooLarge(&'static str),
    /// Settings that the user must correct, with the remedy.
    #[error("{0}")]
    Invalid(String),
    /// The storage answered with an error that a retry will not fix.
    #[error("{endpoint} answered {status} {code}: {remedy}")]
    Refused {
        /// The storage's scheme, host and port.
        endpoint: String,
        /// The HTTP status.
        status: u16,
        /// S3's error code, such as `NoSuchBucket`. Empty if the body has none.
        code: String,
        /// What the user can do about it.
        remedy: &'static str,
    },
    /// The storage's response could not be parsed.
    #[error("the storage's answer is blank or not S3's: check AWS_ENDPOINT_URL, and any proxy")]
    InvalidResponse,
    #[error(
        "the storage accepted {sent} bytes, but shows {stored} at {address}: check the storage"
    )]
    /// After an upload, the object does not have the size that was sent.
    Incomplete {
        /// Where the backup was uploaded.
        address: Address,
        /// The bytes that were uploaded.
        sent: u64,
        /// The size that the storage reports, or 0 if it has no such object.
        stored: u64,
    },
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// The local file for the snapshot could not be written.
    #[error("cannot write the snapshot: {0}")]
    Io(Arc<io::Error>),
    /// The crypto library or the random number generator failed.
    #[error("the cipher failed")]
    Cipher,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error.into())
    }
}

impl Error {
    /// Whether trying again may help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}
