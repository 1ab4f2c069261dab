use std::io;

/// Why a task failed, in words for the host's status. None repeats a URL, which may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write the disk: {0}")]
    Disk(#[from] io::Error),
    #[error("cannot fetch {what}: {why}")]
    Fetch { what: &'static str, why: String },
    #[error(
        "the image changed on its server while it was being fetched: publish it under a new URL"
    )]
    Changed,
    #[error("image.checksum {0}")]
    Checksum(String),
    #[error("the image's {algorithm} checksum is {actual}, not {expected}: correct image.checksum")]
    Mismatch { algorithm: &'static str, expected: String, actual: String },
    #[error("the image is damaged: {0}")]
    Damaged(String),
    #[error("the image {0}")]
    Unusable(String),
    #[error(
        "the image needs at least {needed} bytes, and the disk has {size}: \
         choose a larger one with rootDeviceHints"
    )]
    TooLarge { needed: u64, size: u64 },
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
