//! Keys and certificates as users make them.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use hangar_lab::process::Run;
use tempfile::TempDir;

/// A folder of PEM files.
pub(crate) struct Keys(TempDir);

impl Keys {
    /// Starts with a CA, `ca.crt` and `ca.key`.
    pub(crate) fn new() -> Result<Self> {
        let keys = Self(tempfile::tempdir()?);
        keys.openssl(
            "req -x509 -newkey rsa:2048 -noenc -subj /CN=users-ca -keyout ca.key -out ca.crt",
        )?;
        Ok(keys)
    }

    /// Makes `<stem>.key`, and `<stem>.csr` for `subject` and optionally an alternative name.
    pub(crate) fn request(&self, stem: &str, subject: &str, name: Option<&str>) -> Result<()> {
        let extension =
            name.map(|name| format!("-addext subjectAltName={name}")).unwrap_or_default();
        let files = format!("-keyout {stem}.key -out {stem}.csr");
        self.openssl(&format!(
            "req -new -newkey rsa:2048 -noenc -subj {subject} {extension} {files}"
        ))
        .map(drop)
    }

    /// Also makes `<stem>.crt`, signed by the CA.
    pub(crate) fn issue(&self, stem: &str, subject: &str, name: Option<&str>) -> Result<()> {
        self.request(stem, subject, name)?;
        let files = format!("-in {stem}.csr -out {stem}.crt");
        self.openssl(&format!("x509 -req -CA ca.crt -CAkey ca.key -copy_extensions copy {files}"))
            .map(drop)
    }

    pub(crate) fn openssl(&self, arguments: &str) -> Result<String> {
        Command::new("openssl").current_dir(&self.0).args(arguments.split_whitespace()).read()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.path(name))?)
    }
}
