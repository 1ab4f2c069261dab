//! The plaintext of a backup: length-prefixed entries, then a length of zero, then the snapshot.

use hangar_crds::{names::ClusterId, release::Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Error,
    cipher::{Key, Opener, Sealer},
    snapshot::SnapshotCheck,
};

/// More than an API server stores.
pub(crate) const MAX_ENTRY_BYTES: usize = 2 << 20;
pub(crate) const MAX_HEAD_BYTES: usize = 16 << 20;
/// What an entry counts for beyond its bytes, so that tiny ones are bounded too.
const ENTRY_OVERHEAD: usize = 64;

/// What a backup is of. It is the first entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The namespace and name of the HostedCluster.
    pub cluster: ClusterId,
    /// The cluster's mark, which stays the same across restores.
    pub mark: String,
    /// When the backup was taken.
    pub taken_at: Timestamp,
    /// The cluster's Kubernetes version at that time.
    pub version: Version,
    /// etcd's revision just before the snapshot.
    pub revision: i64,
}

/// Everything but the snapshot. It holds keys, and so has no `Debug`.
///
/// The JSON stays text, which takes a fraction of the memory that it would once parsed.
#[derive(Clone, PartialEq)]
pub struct Head {
    /// Which cluster the backup is of, and when it was taken.
    pub summary: Summary,
    /// The Secret that holds the cluster's record, of which this crate knows nothing.
    pub record: Vec<u8>,
    /// The cluster's Kubernetes objects, each as JSON.
    pub objects: Vec<Vec<u8>>,
}

/// Adds up the size of a head's entries, so that writing and reading enforce the same limits.
#[derive(Clone, Default)]
struct HeadSize {
    bytes: usize,
}

impl HeadSize {
    fn add(&mut self, length: usize) -> Result<(), Error> {
        self.bytes = self.bytes.saturating_add(length).saturating_add(ENTRY_OVERHEAD);
        if length > MAX_ENTRY_BYTES || self.bytes > MAX_HEAD_BYTES {
            return Err(Error::TooLarge("the list of the cluster's objects"));
        }
        Ok(())
    }
}

/// Encodes and encrypts a backup. Each method appends the backup's next bytes to `sealed`.
pub(crate) struct Writer {
    sealer: Sealer,
    check: SnapshotCheck,
}

impl Writer {
    pub(crate) fn new(key: &Key, head: &Head, sealed: &mut Vec<u8>) -> Result<Self, Error> {
        let mut sealer = Sealer::new(key, sealed)?;
        let mut head_size = HeadSize::default();
        let summary = json!(head.summary).to_string().into_bytes();
        for entry in [&summary, &head.record].into_iter().chain(&head.objects) {
            head_size.add(entry.len())?;
            let length = u32::try_from(entry.len()).ok().filter(|&length| length > 0);
            let length = length.ok_or_else(|| Error::Invalid("an object is empty".into()))?;
            sealer.push(&length.to_be_bytes(), sealed)?;
            sealer.push(entry, sealed)?;
        }
        sealer.push(&[0; 4], sealed)?;
        Ok(Self { sealer, check: SnapshotCheck::new() })
    }

    pub(crate) fn push(&mut self, snapshot: &[u8], sealed: &mut Vec<u8>) -> Result<(), Error> {
        self.check.push(snapshot)?;
        self.sealer.push(snapshot, sealed)
    }

    /// A snapshot that is not whole gets no last chunk, so its backup can never be read.
    pub(crate) fn finish(self, sealed: &mut Vec<u8>) -> Result<(), Error> {
        self.check.finish()?;
        self.sealer.finish(sealed)
    }
}

/// Decrypts and decodes a backup as its bytes arrive.
pub(crate) struct Reader {
    opener: Opener,
    /// Decrypted, and not yet a whole entry.
    unread: Vec<u8>,
    head_size: HeadSize,
    entries: Vec<Vec<u8>>,
    head: Option<Head>,
    check: SnapshotCheck,
}

impl Reader {
    pub(crate) fn new(key: &Key) -> Self {
        Self {
            opener: Opener::new(key),
            unread: Vec::new(),
            head_size: HeadSize::default(),
            entries: Vec::new(),
            head: None,
            check: SnapshotCheck::new(),
        }
    }

    /// Returns the next bytes of the snapshot. Only [`Reader::finish`] says that they were all.
    pub(crate) fn push(&mut self, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        self.opener.push(sealed, &mut self.unread)?;
        self.parse_entries()
    }

    /// The head, once all of it has been read. It has been authenticated by then.
    pub(crate) fn head(&self) -> Option<&Head> {
        self.head.as_ref()
    }

    /// Returns the head, and the last bytes of the snapshot.
    pub(crate) fn finish(mut self) -> Result<(Head, Vec<u8>), Error> {
        self.opener.finish(&mut self.unread)?;
        let rest = self.parse_entries()?;
        let head = self.head.ok_or(Error::Damaged)?;
        self.check.finish().map(|()| (head, rest))
    }

    fn parse_entries(&mut self) -> Result<Vec<u8>, Error> {
        let mut left = self.unread.as_slice();
        while self.head.is_none()
            && let Some((length, rest)) = left.split_first_chunk::<4>()
        {
            let length = u32::from_be_bytes(*length) as usize;
            let Some((entry, rest)) = rest.split_at_checked(length) else {
                // Fail now if the entry will be too large, instead of buffering it first.
                self.head_size.clone().add(length)?;
                break;
            };
            left = rest;
            if entry.is_empty() {
                self.head = Some(head_of(std::mem::take(&mut self.entries))?);
            } else {
                self.head_size.add(length)?;
                self.entries.push(entry.into());
            }
        }
        let used = self.unread.len() - left.len();
        self.unread.drain(..used);
        if self.head.is_none() {
            return Ok(Vec::new());
        }
        self.check.push(&self.unread)?;
        Ok(std::mem::take(&mut self.unread))
    }

    #[cfg(test)]
    pub(crate) fn bytes_held(&self) -> usize {
        let buffers = [&self.opener.pending, &self.unread, &self.check.tail];
        let head = self.head.iter().flat_map(|head| head.objects.iter().chain([&head.record]));
        let all = buffers.into_iter().chain(&self.entries).chain(head);
        all.map(|bytes| size_of::<Vec<u8>>() + bytes.capacity()).sum()
    }
}

fn head_of(entries: Vec<Vec<u8>>) -> Result<Head, Error> {
    let mut entries = entries.into_iter();
    let summary = entries.next().and_then(|entry| serde_json::from_slice(&entry).ok());
    let (summary, record) = summary.zip(entries.next()).ok_or(Error::Damaged)?;
    Ok(Head { summary, record, objects: entries.collect() })
}
