//! The management cluster's certificates, made with `openssl`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::host;
use crate::process::Run;

/// A directory with a CA, and `NAME.crt` and `NAME.key` for all it issues.
pub(crate) struct Authority<'a>(pub &'a Path);

impl Authority<'_> {
    /// Creates `ca.crt` and `ca.key`.
    pub(crate) fn create(&self) -> Result<()> {
        host::require(&[("openssl", "openssl")])?;
        let extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"];
        self.request("ca", "/CN=hangar-lab", &extensions).read().map(drop)
    }

    pub(crate) fn issue(&self, name: &str, subject: &str, extensions: &[&str]) -> Result<()> {
        let mut request = self.request(name, subject, extensions);
        request.args(["-CA", "ca.crt", "-CAkey", "ca.key"]).read().map(drop)
    }

    /// Issues a client certificate, and writes `NAME.kubeconfig` with it for the API at `server`.
    pub(crate) fn kubeconfig(&self, name: &str, subject: &str, server: &str) -> Result<PathBuf> {
        self.issue(name, subject, &["extendedKeyUsage=clientAuth"])?;
        let embed = |file: &str| fs::read(self.0.join(file)).map(|pem| BASE64_STANDARD.encode(pem));
        let cluster = json!({ "server": server, "certificate-authority-data": embed("ca.crt")? });
        let user = json!({
            "client-certificate-data": embed(&format!("{name}.crt"))?,
            "client-key-data": embed(&format!("{name}.key"))?,
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "lab", "cluster": cluster }],
            "users": [{ "name": name, "user": user }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": name } }],
            "current-context": "lab",
        });
        let path = self.0.join(format!("{name}.kubeconfig"));
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(kubeconfig.to_string().as_bytes())?;
        Ok(path)
    }

    fn request(&self, name: &str, subject: &str, extensions: &[&str]) -> Command {
        let mut openssl = Command::new("openssl");
        openssl
            .current_dir(self.0)
            .args(["req", "-x509", "-config", "/dev/null", "-days", "365", "-subj", subject])
            .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"])
            .args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")])
            .args(extensions.iter().flat_map(|extension| ["-addext", extension]));
        openssl
    }
}
