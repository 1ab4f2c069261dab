//! The names and the port on which the operator and the host controller that it deploys must agree.

/// The CA that agents trust. This and the next three are files in the `--credentials` directory.
pub(crate) const CA: &str = "ca.crt";
pub(crate) const CERTIFICATE: &str = "tls.crt";
pub(crate) const KEY: &str = "tls.key";
/// Signs the tokens of agents and of media URLs.
pub(crate) const TOKEN_KEY: &str = "token.key";

pub(crate) const TLS_PORT: u16 = 6183;
