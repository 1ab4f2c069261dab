//! The backup format, its encryption and its storage. `docs/backups.md` specifies the format.
//!
//! ```text
//! summary, record, objects, snapshot ── format ── cipher ── s3
//! ```
//!
//! [`Writer`] and [`Reader`] do no I/O, and hold no more of a snapshot than one chunk.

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

/// No variant holds a credential, a key or any of a backup's content.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the stored object is not a backup of Hangar's: check its URL")]
    NotABackup,
    #[error("the backup is of format {0}, which this Hangar does not read: upgrade Hangar")]
    Format(u8),
    #[error("the key is not the one that the backup was made with: check the key's Secret")]
    WrongKey,
    #[error("the backup is truncated or altered: use another")]
    Damaged,
    #[error("the snapshot is not a whole one of etcd's: it does not end in its own SHA-256")]
    BadSnapshot,
    #[error("{0} is larger than a backup allows")]
    TooLarge(&'static str),
    /// Settings that the user must correct, with the remedy.
    #[error("{0}")]
    Invalid(String),
    #[error("{endpoint} answered {status} {code}: {remedy}")]
    Refused { endpoint: String, status: u16, code: String, remedy: &'static str },
    #[error("the storage's answer is blank or not S3's: check AWS_ENDPOINT_URL, and any proxy")]
    Garbled,
    #[error(
        "the storage accepted {sent} bytes, but shows {stored} at {address}: check the storage"
    )]
    Incomplete { address: Address, sent: u64, stored: u64 },
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("cannot write the snapshot: {0}")]
    Io(Arc<io::Error>),
    #[error("the cipher failed")]
    Cipher,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error.into())
    }
}

impl Error {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}
