//! The keys that encrypt Secrets in etcd.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_pki::random;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Error, digest};

/// An AES key, in base64. It never shows in `Debug` output.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncryptionKey(String);

impl EncryptionKey {
    /// A random 256-bit key.
    pub fn generate() -> Result<Self, Error> {
        Ok(Self(BASE64_STANDARD.encode(random::bytes::<32>()?)))
    }

    /// None unless `bytes` has an AES key's length: 16, 24 or 32.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        matches!(bytes.len(), 16 | 24 | 32).then(|| Self(BASE64_STANDARD.encode(bytes)))
    }

    /// The key's name, from its digest. etcd stores it before each value that the key encrypts.
    pub fn name(&self) -> String {
        format!("key-{}", digest(&self.0))
    }
}

impl fmt::Debug for EncryptionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())
    }
}

/// Every key that a stored Secret may be encrypted with. Only a rotation drops one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    writer: EncryptionKey,
    readers: Vec<EncryptionKey>,
}

impl Keyring {
    pub(crate) fn new(writer: EncryptionKey) -> Self {
        Self { writer, readers: Vec::new() }
    }

    /// Lets `key` decrypt.
    pub(crate) fn admit(&mut self, key: &EncryptionKey) {
        if !self.keys().any(|known| known == key) {
            self.readers.push(key.clone());
        }
    }

    /// Makes `key` the one that encrypts, once it is among the keys that every API server has
    /// `loaded`. Any sooner, one server could write what another cannot read.
    pub(crate) fn activate(&mut self, key: &EncryptionKey, loaded: &[String]) {
        self.admit(key);
        if let Some(reader) = self.readers.iter_mut().find(|reader| *reader == key)
            && loaded.contains(&key.name())
        {
            std::mem::swap(reader, &mut self.writer);
        }
    }

    /// Drops all keys but the writer. Call it only once every Secret has been rewritten.
    pub(crate) fn drop_readers(&mut self) {
        self.readers.clear();
    }

    /// The key that encrypts, then those that only decrypt.
    pub fn keys(&self) -> impl Iterator<Item = &EncryptionKey> {
        std::iter::once(&self.writer).chain(&self.readers)
    }

    /// The API server's `--encryption-provider-config`.
    pub(crate) fn configuration(&self) -> String {
        let keys: Vec<_> =
            self.keys().map(|k| json!({ "name": k.name(), "secret": k.0 })).collect();
        let providers = json!([{ "aescbc": { "keys": keys } }, { "identity": {} }]);
        json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{ "resources": ["secrets"], "providers": providers }],
        })
        .to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_key_reads_everywhere_before_it_writes_and_the_old_one_stays() {
        let [old, new] = [1, 2].map(|byte| EncryptionKey::from_bytes(&[byte; 32]).unwrap());
        let mut keyring = Keyring::new(old.clone());
        keyring.activate(&new, &[old.name()]);
        assert!(keyring.keys().eq([&old, &new]));
        keyring.activate(&new, &[old.name(), new.name()]);
        assert!(keyring.keys().eq([&new, &old]));
        keyring.activate(&new, &[old.name(), new.name()]);
        assert!(keyring.keys().eq([&new, &old]));
    }
}
