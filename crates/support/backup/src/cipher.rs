//! A header, then chunks of AES-256-GCM. Each nonce holds its chunk's number and whether it is the
//! last, so none can be moved, dropped or added.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
};
use hangar_pki::random;
use serde::{Deserialize, Serialize};

use crate::Error;

const MAGIC: &[u8] = b"HANGARBK";
const FORMAT: u8 = 1;
const SALT_LEN: usize = 32;
const KEY_LEN: usize = 32;
/// The magic, the format, the salt and the key's check.
pub(crate) const HEADER_LEN: usize = MAGIC.len() + 1 + SALT_LEN + KEY_LEN;
pub(crate) const CHUNK_LEN: usize = 64 << 10;
pub(crate) const SEALED_CHUNK_LEN: usize = CHUNK_LEN + 16;

/// The user's key. It has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Key(Vec<u8>);

impl Key {
    /// Takes the `key` of the user's Secret. None if it is shorter than 32 bytes.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        (bytes.len() >= KEY_LEN).then(|| Self(bytes.into()))
    }

    fn derive(&self, salt: &[u8], purpose: &str) -> Result<[u8; KEY_LEN], Error> {
        let secret = Salt::new(HKDF_SHA256, salt).extract(&self.0);
        let info = [purpose.as_bytes()];
        let mut derived = [0; KEY_LEN];
        let filled = secret.expand(&info, HKDF_SHA256).and_then(|okm| okm.fill(&mut derived));
        filled.map(|()| derived).map_err(|_| Error::Cipher)
    }
}

struct Cipher {
    key: LessSafeKey,
    header: Vec<u8>,
    chunks: u64,
}

impl Cipher {
    fn new(key: &Key, salt: &[u8]) -> Result<Self, Error> {
        let check = key.derive(salt, "hangar backup 1 check")?;
        let data = UnboundKey::new(&AES_256_GCM, &key.derive(salt, "hangar backup 1 data")?);
        Ok(Self {
            key: LessSafeKey::new(data.map_err(|_| Error::Cipher)?),
            header: [MAGIC, &[FORMAT], salt, &check].concat(),
            chunks: 0,
        })
    }

    fn from_header(key: &Key, header: &[u8]) -> Result<Self, Error> {
        match header.strip_prefix(MAGIC).ok_or(Error::NotABackup)? {
            [FORMAT, rest @ ..] if header.len() == HEADER_LEN => {
                let cipher = Self::new(key, rest.get(..SALT_LEN).unwrap_or_default())?;
                if cipher.header == header { Ok(cipher) } else { Err(Error::WrongKey) }
            }
            [] | [FORMAT, ..] => Err(Error::Damaged),
            [other, ..] => Err(Error::Format(*other)),
        }
    }

    fn next_nonce(&mut self, is_last: bool) -> Nonce {
        let [_, _, _, _, nonce @ ..] =
            ((u128::from(self.chunks) << 8) | u128::from(is_last)).to_be_bytes();
        self.chunks += 1;
        Nonce::assume_unique_for_key(nonce)
    }
}

/// Moves as much of `bytes` to `buffer` as brings it to `size`, and returns the rest.
fn fill<'a>(buffer: &mut Vec<u8>, size: usize, bytes: &'a [u8]) -> &'a [u8] {
    let (taken, rest) = bytes.split_at(size.saturating_sub(buffer.len()).min(bytes.len()));
    buffer.extend_from_slice(taken);
    rest
}

pub(crate) struct Sealer {
    cipher: Cipher,
    chunk: Vec<u8>,
}

impl Sealer {
    pub(crate) fn new(key: &Key, sealed: &mut Vec<u8>) -> Result<Self, Error> {
        let cipher = Cipher::new(key, &random::bytes::<SALT_LEN>().map_err(|_| Error::Cipher)?)?;
        sealed.extend_from_slice(&cipher.header);
        Ok(Self { cipher, chunk: Vec::with_capacity(SEALED_CHUNK_LEN) })
    }

    /// Encrypts `plain` into `sealed`. A full chunk is held back until the next byte shows that it
    /// is not the last.
    pub(crate) fn push(&mut self, mut plain: &[u8], sealed: &mut Vec<u8>) -> Result<(), Error> {
        loop {
            plain = fill(&mut self.chunk, CHUNK_LEN, plain);
            if plain.is_empty() {
                return Ok(());
            }
            self.seal(false, sealed)?;
        }
    }

    pub(crate) fn finish(mut self, sealed: &mut Vec<u8>) -> Result<(), Error> {
        self.seal(true, sealed)
    }

    fn seal(&mut self, is_last: bool, sealed: &mut Vec<u8>) -> Result<(), Error> {
        let nonce = self.cipher.next_nonce(is_last);
        let Cipher { key, header, .. } = &self.cipher;
        key.seal_in_place_append_tag(nonce, Aad::from(header), &mut self.chunk)
            .map_err(|_| Error::Cipher)?;
        sealed.append(&mut self.chunk);
        Ok(())
    }
}

pub(crate) struct Opener {
    key: Key,
    /// None until the header has been read.
    cipher: Option<Cipher>,
    pub(crate) pending: Vec<u8>,
}

impl Opener {
    pub(crate) fn new(key: &Key) -> Self {
        Self { key: key.clone(), cipher: None, pending: Vec::with_capacity(SEALED_CHUNK_LEN) }
    }

    /// Adds only what has been authenticated to `plain`.
    pub(crate) fn push(&mut self, mut sealed: &[u8], plain: &mut Vec<u8>) -> Result<(), Error> {
        loop {
            let size = if self.cipher.is_some() { SEALED_CHUNK_LEN } else { HEADER_LEN };
            sealed = fill(&mut self.pending, size, sealed);
            if sealed.is_empty() {
                return Ok(());
            }
            self.open(false, plain)?;
        }
    }

    pub(crate) fn finish(&mut self, plain: &mut Vec<u8>) -> Result<(), Error> {
        if self.cipher.is_none() {
            self.open(false, plain)?;
        }
        self.open(true, plain)
    }

    fn open(&mut self, is_last: bool, plain: &mut Vec<u8>) -> Result<(), Error> {
        match &mut self.cipher {
            None => self.cipher = Some(Cipher::from_header(&self.key, &self.pending)?),
            Some(cipher) => {
                let nonce = cipher.next_nonce(is_last);
                let opened =
                    cipher.key.open_in_place(nonce, Aad::from(&cipher.header), &mut self.pending);
                plain.extend_from_slice(opened.map_err(|_| Error::Damaged)?);
            }
        }
        self.pending.clear();
        Ok(())
    }
}
