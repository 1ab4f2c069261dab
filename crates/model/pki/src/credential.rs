//! Certificates and keys in PEM.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ED25519};
use serde::{Deserialize, Serialize};
use x509_parser::{certificate::X509Certificate, pem::Pem, prelude::FromDer};

use crate::{
    Error,
    authority::CLOCK_SKEW,
    request::{Name, Subject},
};

/// A changed Secret takes up to two minutes to reach a pod, and Go clients look for a new
/// certificate every five.
const MIN_RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(7);

/// A private key. It never shows in `Debug` output.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrivateKey(String);

impl PrivateKey {
    /// A new ECDSA P-256 key.
    pub fn generate() -> Result<Self, Error> {
        Ok(Self::from(&new_pair()?))
    }

    /// Reads a user's key, and refuses a kind that Kubernetes does not read.
    pub fn parse(pem: &str) -> Result<Self, Error> {
        // OpenSSL writes the curve's parameters first, as a block of their own.
        let start = pem.rfind("-----BEGIN").unwrap_or_default();
        let key = Self(pem.get(start..).unwrap_or(pem).into());
        if key.pair()?.algorithm() == &PKCS_ED25519 { Err(Error::Key) } else { Ok(key) }
    }

    /// The private key itself, in PEM.
    pub fn pem(&self) -> &str {
        &self.0
    }

    /// The public half of the key, in PEM.
    pub fn public_pem(&self) -> Result<String, Error> {
        Ok(self.pair()?.public_key_pem())
    }

    pub(crate) fn pair(&self) -> Result<KeyPair, Error> {
        KeyPair::from_pem(&self.0).map_err(|_| Error::Key)
    }
}

/// Uses P-256, since an API server checks a client's certificate on every call and only this curve
/// is fast in Go.
pub(crate) fn new_pair() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

impl From<&KeyPair> for PrivateKey {
    fn from(pair: &KeyPair) -> Self {
        Self(pair.serialize_pem())
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateKey(..)")
    }
}

/// A certificate, with any chain after it, and its key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    /// In PEM, with the leaf first.
    pub certificate: String,
    /// The private key of the first certificate.
    pub key: PrivateKey,
}

impl Credential {
    /// Reads a user's certificate and key, and checks that they belong together.
    pub fn parse(certificate: &str, key: &str) -> Result<Self, Error> {
        check_certificates(certificate)?;
        let key = PrivateKey::parse(key)?;
        let pair = key.pair()?;
        let is_pair = inspect(certificate, |leaf| {
            leaf.public_key().subject_public_key.as_ref() == pair.public_key_raw()
        })?;
        is_pair.then(|| Self { certificate: certificate.into(), key }).ok_or(Error::KeyMismatch)
    }

    /// When two thirds of the certificate's life have passed, or sooner if that leaves little time.
    pub fn renew_at(&self) -> Result<Timestamp, Error> {
        let margin = (self.life()? / 3).max(MIN_RENEWAL_MARGIN);
        self.expires_at()?.checked_sub(margin).map_err(|_| Error::Clock)
    }

    /// The time from issue to expiry, without the backdating.
    pub(crate) fn life(&self) -> Result<SignedDuration, Error> {
        inspect(&self.certificate, |leaf| {
            let start = leaf.validity().not_before;
            let end = leaf.validity().not_after;
            SignedDuration::from_secs(end.timestamp() - start.timestamp()) - CLOCK_SKEW
        })
    }

    /// The `notAfter` of the first certificate.
    pub fn expires_at(&self) -> Result<Timestamp, Error> {
        let second = inspect(&self.certificate, |leaf| leaf.validity().not_after.timestamp())?;
        Timestamp::from_second(second).map_err(|_| Error::Clock)
    }

    /// The names that the certificate is valid for.
    pub fn names(&self) -> Result<Vec<Name>, Error> {
        inspect(&self.certificate, names_in)
    }
}

pub(crate) fn names_in(leaf: &X509Certificate) -> Vec<Name> {
    let extension = leaf.subject_alternative_name().ok().flatten();
    extension.iter().flat_map(|e| &e.value.general_names).map(Name::from).collect()
}

/// Succeeds if `bundle` holds at least one certificate, and nothing that is not one.
pub fn check_certificates(bundle: &str) -> Result<(), Error> {
    let mut blocks = Pem::iter_from_buffer(bundle.as_bytes()).peekable();
    let is_valid = blocks.peek().is_some()
        && blocks.all(|block| block.is_ok_and(|block| block.parse_x509().is_ok()));
    if is_valid { Ok(()) } else { Err(Error::Certificate) }
}

/// The DER form of each certificate in `bundle`.
pub fn certificates_der(bundle: &str) -> Vec<Vec<u8>> {
    let blocks = Pem::iter_from_buffer(bundle.as_bytes()).map_while(Result::ok);
    blocks.map(|block| block.contents).collect()
}

/// The common name of a DER certificate, if its organizations are exactly `group` (or none).
pub fn user_of(certificate: &[u8], group: Option<&str>) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    Subject::from(certificate.subject()).user_in(group).map(String::from)
}

/// Reads something from the first certificate in `pem`.
pub(crate) fn inspect<T>(pem: &str, read: impl FnOnce(&X509Certificate) -> T) -> Result<T, Error> {
    let block = Pem::iter_from_buffer(pem.as_bytes()).next().and_then(Result::ok);
    let block = block.ok_or(Error::Certificate)?;
    Ok(read(&block.parse_x509().map_err(|_| Error::Certificate)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CertificateAuthority;

    #[test]
    fn a_key_must_belong_to_its_certificate() {
        let ours = CertificateAuthority::generate("ours", Timestamp::UNIX_EPOCH).unwrap();
        let other = PrivateKey::generate().unwrap();
        assert!(Credential::parse(ours.certificate(), ours.key().pem()).is_ok());
        let mismatch = Credential::parse(ours.certificate(), other.pem());
        assert!(matches!(mismatch, Err(Error::KeyMismatch)));
        assert!(matches!(Credential::parse(ours.certificate(), "text"), Err(Error::Key)));
    }

    #[test]
    fn a_bundle_holds_certificates_and_nothing_else() {
        let ca = CertificateAuthority::generate("ours", Timestamp::UNIX_EPOCH).unwrap();
        let certificate = ca.certificate();
        let commented = format!("# ours\n{certificate}\n{certificate}");
        assert!(check_certificates(&commented).is_ok());
        assert!(check_certificates(&commented.replace('\n', "\r\n")).is_ok());
        assert!(check_certificates("").is_err());
        assert!(check_certificates(&format!("{certificate}{}", ca.key().pem())).is_err());
    }

    #[test]
    fn keys_stay_out_of_debug_output() {
        let ca = CertificateAuthority::generate("ours", Timestamp::UNIX_EPOCH).unwrap();
        assert!(!format!("{ca:?}").contains("PRIVATE"));
    }
}
