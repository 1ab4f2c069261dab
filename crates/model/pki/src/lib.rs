//! CAs, leaf certificates and kubeconfigs. Nothing here does I/O or reads the clock.

mod authority;
mod credential;
mod kubeconfig;
pub mod random;
mod renewal;
mod request;

pub use crate::{
    authority::{CertificateAuthority, Identity, LEAF_LIFETIME, Usage},
    credential::{Credential, PrivateKey, certificates_der, check_certificates, user_of},
    kubeconfig::{Login, Source, kubeconfig, kubeconfig_with_ca},
    renewal::{Renewal, is_issued_by},
    request::{Name, SigningRequest},
};

/// A failure to read or make a certificate, key or kubeconfig. No variant carries key material, so
/// all are safe to log and to show in a condition.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Generating a key or signing failed.
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    /// The text holds no certificate, or a block that is not one.
    #[error("not a PEM certificate")]
    Certificate,
    /// The key is unreadable, encrypted, or of a kind that Kubernetes does not read.
    #[error("not an unencrypted PEM private key, RSA (2048 bits or more) or ECDSA")]
    Key,
    /// The certificate is for another key.
    #[error("the key does not belong to the certificate")]
    KeyMismatch,
    /// The text is not exactly one certificate signing request.
    #[error("not a PEM certificate signing request")]
    Request,
    /// The system's random number generator failed.
    #[error("the system gave no random bytes")]
    Random,
    /// A validity date is out of range.
    #[error("the clock is outside the years that a certificate can name")]
    Clock,
    /// The text is not YAML with a list of `clusters`.
    #[error("not a kubeconfig")]
    NotAKubeconfig,
    /// A kubeconfig could not be serialized.
    #[error("cannot write a kubeconfig")]
    Kubeconfig,
}
