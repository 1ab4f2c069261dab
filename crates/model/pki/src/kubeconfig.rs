//! Writing kubeconfigs.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use crate::Error;

/// Where a kubeconfig's reader finds a certificate or key.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// PEM text, which is embedded in a `*-data` field.
    Inline(&'a str),
    /// A path. Go clients read a file again when it changes, so renewal needs no restart.
    File(&'a str),
}

/// How a kubeconfig's user authenticates.
#[derive(Clone, Copy)]
pub enum Login<'a> {
    /// With a client certificate.
    Certificate {
        /// Becomes `client-certificate` or `client-certificate-data`.
        certificate: Source<'a>,
        /// Becomes `client-key` or `client-key-data`.
        key: Source<'a>,
    },
    /// With this bearer token.
    Token(&'a str),
    /// With the bearer token in the file at this path.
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

/// Sets the CA bundle of every cluster in `kubeconfig`. None if they all have it already.
pub fn kubeconfig_with_ca(kubeconfig: &str, ca_bundle: &str) -> Result<Option<String>, Error> {
    let before: Value = serde_saphyr::from_str(kubeconfig).map_err(|_| Error::NotAKubeconfig)?;
    let mut after = before.clone();
    let entries = after.get_mut("clusters").and_then(Value::as_array_mut);
    for entry in entries.ok_or(Error::NotAKubeconfig)? {
        let cluster = entry.get_mut("cluster").and_then(Value::as_object_mut);
        let cluster = cluster.ok_or(Error::NotAKubeconfig)?;
        cluster.remove("certificate-authority");
        cluster.extend([Source::Inline(ca_bundle).entry("certificate-authority")]);
    }
    (after != before)
        .then(|| serde_saphyr::to_string(&after))
        .transpose()
        .map_err(|_| Error::Kubeconfig)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kubeconfigs_trust_is_replaced_and_only_if_it_differs() {
        let with = |ca| kubeconfig("one", "https://api.test", ca, Login::Token("a.b")).unwrap();
        let parsed = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
        for old in [Source::Inline("old"), Source::File("/old")] {
            let new = kubeconfig_with_ca(&with(old), "new").unwrap().unwrap();
            assert_eq!(parsed(&new), parsed(&with(Source::Inline("new"))));
            assert_eq!(kubeconfig_with_ca(&new, "new").unwrap(), None);
        }
        assert!(kubeconfig_with_ca("clusters: [1]", "new").is_err());
    }
}
