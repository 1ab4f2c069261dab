//! Certificate authorities, leaves and kubeconfigs. Nothing here does I/O or reads the clock.

mod authority;
mod credential;
mod kubeconfig;
pub mod random;
mod renewal;
mod request;

pub use crate::{
    authority::{CertificateAuthority, Identity, LEAF_LIFE, Usage},
    credential::{Credential, PrivateKey, certificates_der, check_certificates, user_of},
    kubeconfig::{Login, Source, kubeconfig, kubeconfig_trusting},
    renewal::{Renewal, is_issued_by},
    request::{Name, SigningRequest},
};

/// No variant carries key material, so all are safe to log and to show in a condition.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("not a PEM certificate")]
    Certificate,
    #[error("not an unencrypted PEM private key, RSA (2048 bits or more) or ECDSA")]
    Key,
    #[error("the key does not belong to the certificate")]
    KeyMismatch,
    #[error("not a PEM certificate signing request")]
    Request,
    #[error("the system gave no random bytes")]
    Random,
    #[error("the clock is outside the years that a certificate can name")]
    Clock,
    #[error("not a kubeconfig")]
    NotAKubeconfig,
    #[error("cannot write a kubeconfig")]
    Kubeconfig,
}
