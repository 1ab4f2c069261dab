//! What can be wrong with a `clouds.yaml`.

use super::file::MAX_SIZE;

/// Each message names the cause and the remedy, and quotes no value that could be a secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConfigError {
    #[error("{0} is over {limit} KiB: keep only this cloud in it", limit = MAX_SIZE >> 10)]
    TooLarge(&'static str),
    #[error(
        "{file} cannot be read{}: check its indentation, repeated keys and aliases, and put values \
         with punctuation in quotes",
        at_line(*.line)
    )]
    Unreadable { file: &'static str, line: Option<u64> },
    #[error("clouds.yaml has no entries: put one under clouds")]
    NoEntries,
    #[error("clouds.yaml has no entry {cloud}: add it, or choose one of {choices}")]
    UnknownEntry { cloud: String, choices: String },
    #[error(
        "clouds.yaml names the profile {0}: add a key clouds-public.yaml that defines it, or write \
         its settings into the entry"
    )]
    UnknownProfile(String),
    #[error("region_name in clouds.yaml is not one of its regions: correct either")]
    UnknownRegion,
    #[error(
        "clouds.yaml has {0}, but TLS is always verified: remove it, and put the CA's certificate \
         in the key cacert"
    )]
    Insecure(&'static str),
    #[error("clouds.yaml asks for Identity v2.0, which Keystone no longer has: use its /v3")]
    IdentityV2,
    #[error(
        "clouds.yaml names a file for {0}, and Hangar reads no files: put its content in the key {0}"
    )]
    FilePath(&'static str),
    #[error("{0} in clouds.yaml is not a plain https URL: write https://HOST:PORT")]
    NotHttps(String),
    #[error("the interface in clouds.yaml is unknown: use public, internal or admin")]
    UnknownInterface,
    #[error("clouds.yaml has no auth.{0}: add it")]
    MissingAuth(&'static str),
    #[error(
        "Hangar lacks the auth_type in clouds.yaml: use password, token or v3applicationcredential"
    )]
    UnknownAuthType,
}

fn at_line(line: Option<u64>) -> String {
    line.map(|line| format!(" at line {line}")).unwrap_or_default()
}
