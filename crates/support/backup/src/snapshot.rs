//! Checks a snapshot as it passes: etcd ends one with the SHA-256 of what came before.

use aws_lc_rs::digest::{Context, SHA256};

use crate::Error;

const HASH_LEN: usize = 32;
/// Twice the largest quota. A stream that never ends must not fill a disk or a bucket.
const MAX_SIZE: u64 = 16 << 30;

pub(crate) struct SnapshotCheck {
    digest: Context,
    /// The last bytes so far, which may turn out to be the hash.
    pub(crate) tail: Vec<u8>,
    size: u64,
}

impl SnapshotCheck {
    pub(crate) fn new() -> Self {
        Self { digest: Context::new(&SHA256), tail: Vec::new(), size: 0 }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.size += bytes.len() as u64;
        if self.size > MAX_SIZE {
            return Err(Error::TooLarge("the snapshot"));
        }
        self.tail.extend_from_slice(bytes);
        let settled = self.tail.len().saturating_sub(HASH_LEN);
        self.digest.update(self.tail.drain(..settled).as_slice());
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<(), Error> {
        let is_whole = self.size > HASH_LEN as u64 && self.digest.finish().as_ref() == self.tail;
        if is_whole { Ok(()) } else { Err(Error::BadSnapshot) }
    }
}
