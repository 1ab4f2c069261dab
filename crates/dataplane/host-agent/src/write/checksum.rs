//! An image's checksum, given as it is or in a list such as `sha256sum` writes.

use std::collections::BTreeSet;

use hangar_crds::bare_metal_host::{ChecksumType, Image};
use percent_encoding::percent_decode_str;
use sha2::digest::DynDigest;
use url::Url;

use super::http_url;
use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Checksum {
    algorithm: Algorithm,
    digest: Vec<u8>,
}

/// What is wrong with `image.checksum`. Each message continues a sentence about that field.
#[derive(Debug, thiserror::Error)]
pub enum ChecksumError {
    /// It does not parse as a digest of the named algorithms.
    #[error("is neither a URL nor an {0} digest")]
    Malformed(&'static str),
    /// The list has no digest of the named algorithms for the named file.
    #[error("names a file with no {0} digest for {1}: it needs a line `DIGEST  {1}`, in UTF-8")]
    NotListed(&'static str, String),
    /// The list has different digests that fit the named file equally well.
    #[error("names a file with several digests for {0}: give the digest itself")]
    Ambiguous(String),
    /// The list is larger than any real one.
    #[error("names a file too large to be a list")]
    TooLarge,
}

/// Ordered from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Algorithm {
    Md5,
    Sha256,
    Sha512,
}

impl Checksum {
    pub(super) fn of(
        image: &Image,
        url: &Url,
        fetch: impl FnOnce(&Url) -> Result<Vec<u8>, Error>,
    ) -> Result<Self, Error> {
        let declared = match image.checksum_type {
            Some(ChecksumType::Md5) => Some(Algorithm::Md5),
            Some(ChecksumType::Sha256) => Some(Algorithm::Sha256),
            Some(ChecksumType::Sha512) => Some(Algorithm::Sha512),
            Some(ChecksumType::Auto) | None => None,
        };
        let given = image.checksum.as_deref().unwrap_or_default().trim();
        let Some(list) = http_url(given) else {
            let malformed = ChecksumError::Malformed(algorithm_name(declared));
            return Ok(Self::parse(given, declared).ok_or(malformed)?);
        };
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        Ok(Self::listed(&fetch(&list)?, &path, declared)?)
    }

    fn parse(text: &str, declared: Option<Algorithm>) -> Option<Self> {
        let digest = hex::decode(text).ok()?;
        let algorithm = match digest.len() {
            16 => Algorithm::Md5,
            32 => Algorithm::Sha256,
            64 => Algorithm::Sha512,
            _ => return None,
        };
        declared.is_none_or(|declared| declared == algorithm).then_some(Self { algorithm, digest })
    }

    /// The strongest checksum in `list` for the image at `path`.
    fn listed(list: &[u8], path: &str, declared: Option<Algorithm>) -> Result<Self, ChecksumError> {
        let name = file_name(path);
        let (list, ..) = encoding_rs::UTF_8.decode(list);
        let lines = list.split(['\n', '\r']).filter_map(entry);
        let candidates: BTreeSet<_> = lines
            .filter(|(_, file)| ["", "-", name].contains(&file_name(file)))
            .filter_map(|(digest, file)| {
                let checksum = Self::parse(digest, declared)?;
                let is_whole_path = path.ends_with(&format!("/{}", file.trim_start_matches("./")));
                let closeness = (file_name(file) == name, is_whole_path, checksum.algorithm);
                Some((closeness, checksum))
            })
            .collect();
        let mut best = candidates.into_iter().rev();
        match (best.next(), best.next()) {
            (None, _) => Err(ChecksumError::NotListed(algorithm_name(declared), name.into())),
            (Some((first, _)), Some((second, _))) if first == second => {
                Err(ChecksumError::Ambiguous(name.into()))
            }
            (Some((_, checksum)), _) => Ok(checksum),
        }
    }

    pub(super) fn hasher(&self) -> Box<dyn DynDigest> {
        match self.algorithm {
            Algorithm::Md5 => Box::new(md5::Md5::default()),
            Algorithm::Sha256 => Box::new(sha2::Sha256::default()),
            Algorithm::Sha512 => Box::new(sha2::Sha512::default()),
        }
    }

    pub(super) fn verify(&self, actual: &[u8]) -> Result<(), Error> {
        if actual == self.digest {
            return Ok(());
        }
        let expected = hex::encode(&self.digest);
        let actual = hex::encode(actual);
        Err(Error::Mismatch { algorithm: algorithm_name(Some(self.algorithm)), expected, actual })
    }
}

/// The digest and the file of `SHA256 (FILE) = DIGEST`, `DIGEST *FILE` or `DIGEST`.
fn entry(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    if let Some((head, digest)) = line.rsplit_once('=')
        && let Some((tag, file)) = head.trim_end().strip_suffix(')').and_then(|h| h.split_once('('))
    {
        // Other algorithms have digests of the same lengths.
        let is_known = ["MD5", "SHA256", "SHA512", "SHA2-256", "SHA2-512"].contains(&tag.trim());
        return is_known.then_some((digest.trim(), file));
    }
    let (digest, file) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    Some((digest, file.trim_start().trim_start_matches('*')))
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn algorithm_name(algorithm: Option<Algorithm>) -> &'static str {
    match algorithm {
        Some(Algorithm::Md5) => "md5",
        Some(Algorithm::Sha256) => "sha256",
        Some(Algorithm::Sha512) => "sha512",
        None => "md5, sha256 or sha512",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(list: &str, declared: Option<Algorithm>) -> Result<String, String> {
        let list = [("A", "a", 64), ("B", "b", 64), ("M", "c", 32), ("L", "d", 128)]
            .into_iter()
            .fold(list.to_owned(), |list, (name, digit, length)| {
                list.replace(&format!("<{name}>"), &digit.repeat(length))
            });
        let found = Checksum::listed(list.as_bytes(), "/amd64/my os.img", declared)
            .map_err(|error| error.to_string())?;
        Ok(hex::encode(found.digest)[..1].into())
    }

    #[test]
    fn lists_are_read_in_the_forms_that_distributions_publish() {
        for list in [
            "<A>\n",
            "<A>  -\n",
            "<B>  other.img\n<A>  my os.img\n<B>  my os.img.gz\n",
            "\u{feff}<A> *my os.img\r\n",
            "<A>\t./my os.img",
            "<A>  /home/builder/out/my os.img",
            "<B>  arm64/my os.img\n<A>  amd64/my os.img\n",
            "Hash: SHA256\n\n# my os.img: 5 bytes\nSHA256 (my os.img) = <A>\n-----BEGIN PGP",
            "SHA2-256(my os.img)= <A>\nSHA3-512 (my os.img) = <L>",
            "<M>  my os.img\n<A>  my os.img\n<A>  my os.img\n",
        ] {
            assert_eq!(find(list, None).as_deref(), Ok("a"), "{list}");
        }
        let both = "<L>  my os.img\n<M>  my os.img";
        assert_eq!(find(both, Some(Algorithm::Md5)).as_deref(), Ok("c"));
    }

    #[test]
    fn a_list_may_be_in_utf_16() {
        let list = format!("\u{feff}{}  os.img\r\n", "a".repeat(64));
        let list: Vec<_> = list.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Checksum::listed(&list, "/os.img", None).unwrap().digest, [0xaa; 32]);
    }

    #[test]
    fn a_list_that_does_not_settle_it_is_an_error() {
        for (list, words) in [
            ("<A>  other.img", "no md5, sha256 or sha512 digest for my os.img"),
            ("<html>Not found</html>", "no md5"),
            ("<A>  my os.img\n<B>  my os.img", "several digests"),
            ("<A>\n<B>", "several digests"),
        ] {
            assert!(find(list, None).unwrap_err().contains(words), "{list}");
        }
    }
}
