//! The errors of writing an image.

use std::io;

use crate::write::ChecksumError;

/// Why a task failed, in words for the host's status. None repeats a URL, which may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Reading or writing the disk failed.
    #[error("cannot write the disk: {0}")]
    Disk(#[from] io::Error),
    /// A download failed, and retrying did not or would not help.
    #[error("cannot fetch {what}: {why}")]
    Fetch {
        /// Which file it was: the image or the checksum file.
        what: &'static str,
        /// What went wrong in the last attempt.
        why: String,
    },
    /// The file at the URL was replaced between two attempts.
    #[error(
        "the image changed on its server while it was being fetched: publish it under a new URL"
    )]
    Changed,
    /// `image.checksum` gives no digest to compare with.
    #[error("image.checksum {0}")]
    Checksum(#[from] ChecksumError),
    /// The download has another digest than `image.checksum` gives.
    #[error("the image's {algorithm} checksum is {actual}, not {expected}: correct image.checksum")]
    Mismatch {
        /// The hash's name, such as `sha256`.
        algorithm: &'static str,
        /// The digest from `image.checksum`, in hex.
        expected: String,
        /// The digest of the download, in hex.
        actual: String,
    },
    /// The compression, qcow2 structure or partition table is corrupt.
    #[error("the image is damaged: {0}")]
    Damaged(String),
    /// The image is intact, and of a kind that cannot be installed.
    #[error("the image {0}")]
    Unusable(String),
    /// The image and the config drive do not fit on the disk.
    #[error(
        "the image needs at least {needed} bytes, and the disk has {size}: \
         choose a larger one with rootDeviceHints"
    )]
    TooLarge {
        /// A lower bound, in bytes.
        needed: u64,
        /// The disk's size, in bytes.
        size: u64,
    },
    /// [`Progress::stop`](crate::Progress::stop) was called.
    #[error("the hub ended the operation")]
    Stopped,
}

impl Error {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub(crate) fn unusable(why: impl Into<String>) -> Self {
        Self::Unusable(why.into())
    }
}
