//! Backups in storage, under one key.

use std::{collections::BTreeMap, io::Write};

use futures::{
    StreamExt, TryStreamExt,
    stream::{iter, try_unfold},
};
use hangar_blueprint::inputs::{Contents, Reference};
use hangar_crds::{backup::BackupStorage, common::LocalRef, hosted_cluster::SourceKind};
use hangar_egress::Egress;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Address, Error, Head, Key, Reader, Service, Store, Writer,
    s3::{ByteStream, VersionedObject},
};

/// An S3 service, and the key that backups in it are encrypted with.
pub struct Repository {
    /// The S3 client, for calls that need no key.
    pub store: Store,
    pub(crate) service: Service,
    pub(crate) key: Key,
}

/// Who last restored a cluster. It is stored beside the backup, the one place that both management
/// clusters can reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// It rises with each restore, and the highest one owns the cluster.
    pub epoch: u32,
    /// The UID of the HostedCluster.
    pub holder: String,
}

fn secret(name: &LocalRef) -> Reference {
    Reference { kind: SourceKind::Secret, name: name.name.clone() }
}

impl Repository {
    /// Makes the S3 client, and connects to nothing yet.
    pub fn new(service: Service, key: Key, egress: &Egress) -> Result<Self, Error> {
        Ok(Self { store: Store::new(&service, egress)?, service, key })
    }

    /// The Secrets that the caller must read for [`Repository::open`].
    pub fn secrets(storage: &BackupStorage) -> [Reference; 2] {
        [secret(&storage.credentials_secret), secret(&storage.key_secret)]
    }

    /// Makes a repository from the Secrets in `found`. A missing Secret is a transient error,
    /// because GitOps may be about to create it.
    pub fn open(storage: &BackupStorage, found: &Contents, egress: &Egress) -> Result<Self, Error> {
        let keys = |name: &LocalRef| -> Result<&BTreeMap<_, _>, Error> {
            let missing =
                || Error::Unavailable(format!("the {} is missing: create it", secret(name)));
            found.get(&secret(name)).ok_or_else(missing)
        };
        let BackupStorage { credentials_secret, key_secret, .. } = storage;
        let service = Service::from_secret(&credentials_secret.name, keys(credentials_secret)?)?;
        let Some(key) = keys(key_secret)?.get("key").and_then(|bytes| Key::new(bytes)) else {
            let name = &key_secret.name;
            let remedy = format!("the Secret {name} needs a `key` of at least 32 random bytes");
            return Err(Error::Invalid(remedy));
        };
        Self::new(service, key, egress)
    }

    /// Encrypts and uploads a backup, which is kept only if the snapshot's checksum matches.
    /// Returns the size that the storage reports.
    pub async fn save(
        &self,
        address: &Address,
        head: Head,
        snapshot: ByteStream,
    ) -> Result<u64, Error> {
        let mut start = Vec::new();
        let writer = Writer::new(&self.key, &head, &mut start)?;
        drop(head);
        let rest = try_unfold(Some((writer, snapshot)), seal_next);
        self.store.upload(address, iter([Ok(start)]).chain(rest)).await
    }

    /// Reads only as far as the end of the head, and so does not check the snapshot.
    pub async fn head(&self, address: &Address) -> Result<Head, Error> {
        let mut pieces = self.store.get(address).await?;
        let mut reader = Reader::new(&self.key);
        while let Some(piece) = pieces.try_next().await? {
            reader.push(&piece)?;
            if let Some(head) = reader.head() {
                return Ok(head.clone());
            }
        }
        reader.finish().map(|(head, _)| head)
    }

    /// Checks a whole backup while it writes the snapshot, and returns its head and size. After an
    /// error, what was written must not be used.
    pub async fn load(
        &self,
        address: &Address,
        mut snapshot: impl Write,
    ) -> Result<(Head, u64), Error> {
        let mut pieces = self.store.get(address).await?;
        let mut reader = Reader::new(&self.key);
        let mut size = 0;
        while let Some(piece) = pieces.try_next().await? {
            size += piece.len() as u64;
            snapshot.write_all(&reader.push(&piece)?)?;
        }
        let (head, rest) = reader.finish()?;
        snapshot.write_all(&rest)?;
        Ok((head, size))
    }

    /// Reads the owner of the cluster with this mark, from the object beside `backup`. None if no
    /// restore has written one.
    pub async fn owner(&self, backup: &Address, mark: &str) -> Result<Option<Owner>, Error> {
        let address = owner_address(backup, mark);
        self.store.get_small(&address).await?.map(|seen| parse_owner(&seen, &address)).transpose()
    }

    /// Writes the owner, but only over one of an earlier epoch, so that two restores cannot both
    /// win the same epoch.
    pub async fn set_owner(
        &self,
        backup: &Address,
        mark: &str,
        owner: &Owner,
    ) -> Result<(), Error> {
        let address = owner_address(backup, mark);
        let seen = self.store.get_small(&address).await?;
        let last = seen.as_ref().map(|seen| parse_owner(seen, &address)).transpose()?;
        let text = json!(owner).to_string().into();
        let is_written = match last {
            Some(last) if last.epoch >= owner.epoch => last == *owner,
            _ => self.store.replace(&address, seen, text).await?,
        };
        let lost = || Error::Unavailable(format!("another restore has just written {address}"));
        is_written.then_some(()).ok_or_else(lost)
    }
}

/// A backup that is being written, until its last chunk has been given out.
type Unfinished = Option<(Writer, ByteStream)>;

async fn seal_next(state: Unfinished) -> Result<Option<(Vec<u8>, Unfinished)>, Error> {
    let Some((mut writer, mut snapshot)) = state else { return Ok(None) };
    let mut sealed = Vec::new();
    let Some(piece) = snapshot.try_next().await? else {
        return writer.finish(&mut sealed).map(|()| Some((sealed, None)));
    };
    writer.push(&piece, &mut sealed)?;
    Ok(Some((sealed, Some((writer, snapshot)))))
}

fn parse_owner(object: &VersionedObject, address: &Address) -> Result<Owner, Error> {
    let malformed = |_| Error::Invalid(format!("{address} is not Hangar's: delete it"));
    serde_json::from_slice(&object.bytes).map_err(malformed)
}

fn owner_address(backup: &Address, mark: &str) -> Address {
    backup.parent().child(&format!("{mark}.owner"))
}
