//! Writing kubeconfigs.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use crate::Error;

/// Where a kubeconfig's reader finds a certificate or key.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Inline(&'a str),
    /// Go clients read a file again when it changes, so renewal needs no restart.
    File(&'a str),
}

/// How a kubeconfig's reader proves who it is.
#[derive(Clone, Copy)]
pub enum Login<'a> {
    Certificate { certificate: Source<'a>, key: Source<'a> },
    Token(&'a str),
    TokenFile(&'a str),
}

impl Source<'_> {
    fn entry(self, field: &str) -> (String, Value) {
        match self {
            Self::Inline(pem) => (format!("{field}-data"), BASE64_STANDARD.encode(pem).into()),
            Self::File(path) => (field.into(), path.into()),
        }
    }
}

/// A kubeconfig whose cluster, user and context are all called `name`, so that several merge.
pub fn kubeconfig(name: &str, server: &str, ca: Source, login: Login) -> Result<String, Error> {
    let cluster =
        Map::from_iter([("server".into(), server.into()), ca.entry("certificate-authority")]);
    let user = match login {
        Login::Certificate { certificate, key } => {
            Map::from_iter([certificate.entry("client-certificate"), key.entry("client-key")])
                .into()
        }
        Login::Token(token) => json!({ "token": token }),
        Login::TokenFile(path) => json!({ "tokenFile": path }),
    };
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": name, "cluster": cluster }],
        "users": [{ "name": name, "user": user }],
        "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
        "current-context": name,
    });
    serde_saphyr::to_string(&config).map_err(|_| Error::Kubeconfig)
}
