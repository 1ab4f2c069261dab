//! A tenant's kubeconfig, read as data.
//!
//! A client would open any file and run any program that a kubeconfig names, with Hangar's rights
//! or the API server's. So only inline credentials are accepted. No error quotes a value, since any
//! of them may be a secret.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

const EMBED: &str = "names a file: embed it, with kubectl config view --minify --flatten";
const USE_A_TOKEN: &str = "is not supported: give a ServiceAccount's token or a client certificate";

const REFUSED_CLUSTER_FIELDS: [(&str, &str); 4] = [
    ("certificate-authority", EMBED),
    ("insecure-skip-tls-verify", "is refused: give certificate-authority-data instead"),
    ("proxy-url", "is not followed: remove it, and Hangar uses the proxy that its admin set"),
    ("tls-server-name", "is not supported: put a name that the certificate holds in server"),
];

const REFUSED_USER_FIELDS: [(&str, &str); 11] = [
    ("client-certificate", EMBED),
    ("client-key", EMBED),
    ("tokenFile", "names a file: give the token itself, as token"),
    ("exec", USE_A_TOKEN),
    ("auth-provider", USE_A_TOKEN),
    ("username", USE_A_TOKEN),
    ("password", USE_A_TOKEN),
    ("as", USE_A_TOKEN),
    ("as-uid", USE_A_TOKEN),
    ("as-groups", USE_A_TOKEN),
    ("as-user-extra", USE_A_TOKEN),
];

const WEBHOOK_CLUSTER_FIELDS: [&str; 4] =
    ["server", "certificate-authority-data", "tls-server-name", "insecure-skip-tls-verify"];
const WEBHOOK_USER_FIELDS: [&str; 5] =
    ["token", "username", "password", "client-certificate-data", "client-key-data"];

/// What a kubeconfig is for, which decides what it may hold beyond inline credentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Hangar itself calls a Kubernetes API with it. It must select a cluster and a user, and may
    /// not weaken TLS, use a password or impersonate. Unknown fields are ignored.
    ApiClient,
    /// It is handed to kube-apiserver, to call a webhook. It needs neither a context nor a user.
    /// Unknown fields are refused, since kube-apiserver might act on them.
    Webhook,
}

/// Why a kubeconfig is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KubeconfigError {
    /// It does not parse. Holds the line of the mistake, if that is known.
    #[error(
        "it is not one YAML document{}: correct it",
        .0.map(|line| format!(" at line {line}")).unwrap_or_default()
    )]
    NotYaml(Option<u64>),
    /// `contexts` is missing or empty.
    #[error("it has no contexts: give a whole kubeconfig, as text")]
    NoContexts,
    /// Nothing says which of its contexts to use.
    #[error("it has several contexts: set current-context")]
    SeveralContexts,
    /// It selects a `context`, `cluster` or `user` that it does not define.
    #[error("the {0} that it selects is not among its {0}s: add it")]
    Undefined(&'static str),
    /// A webhook's kubeconfig leads to no cluster.
    #[error("its current context names no cluster")]
    NoCluster,
    /// It sets a field that is refused. Holds the field and the remedy.
    #[error("{0} {1}")]
    Refused(&'static str, &'static str),
    /// A webhook's kubeconfig has an unknown field, or one of the wrong type. Holds that field and
    /// the allowed ones.
    #[error("{0:?} cannot be used: set only {allowed}", allowed = .1.join(", "))]
    NotAllowed(String, &'static [&'static str]),
    /// This `*-data` field does not decode to text.
    #[error("{0} is not PEM in base64: encode it")]
    NotPem(&'static str),
}

/// The cluster and the user that a kubeconfig selects. Neither names a file or a program.
pub struct Kubeconfig {
    pub(crate) cluster: Value,
    pub(crate) user: Value,
}

impl Kubeconfig {
    /// Reads and checks the selected cluster and user. All other entries are dropped unchecked.
    pub fn parse(text: &str, purpose: Purpose) -> Result<Self, KubeconfigError> {
        let file: Value = serde_saphyr::from_str(text)
            .map_err(|error| KubeconfigError::NotYaml(error.location().map(|at| at.line())))?;
        match purpose {
            Purpose::ApiClient => Self::for_api_client(&file),
            Purpose::Webhook => Self::for_webhook(&file),
        }
    }

    /// Uses the current context, or the only one.
    fn for_api_client(file: &Value) -> Result<Self, KubeconfigError> {
        let name = match (string(file, "current-context"), entries(file, "context")) {
            (_, []) => return Err(KubeconfigError::NoContexts),
            (None, [only]) => string(only, "name"),
            (None, _) => return Err(KubeconfigError::SeveralContexts),
            (current, _) => current,
        };
        let find = |kind: &'static str, name: Option<&str>| {
            let entry = entries(file, kind).iter().find(|entry| string(entry, "name") == name);
            entry.and_then(|entry| entry.get(kind)).ok_or(KubeconfigError::Undefined(kind))
        };
        let context = find("context", name)?;
        let cluster = find("cluster", string(context, "cluster"))?.clone();
        let user = find("user", string(context, "user"))?.clone();
        refuse(&cluster, &REFUSED_CLUSTER_FIELDS)?;
        refuse(&user, &REFUSED_USER_FIELDS)?;
        Ok(Self { cluster, user })
    }

    /// Uses the current context. Where no entry is named, it takes the first.
    fn for_webhook(file: &Value) -> Result<Self, KubeconfigError> {
        let find = |kind: &str, name: Option<&Value>| {
            let mut entries = entries(file, kind).iter();
            let entry = entries.find(|entry| name.is_none() || entry.get("name") == name)?;
            entry.get(kind).filter(|section| section.is_object())
        };
        let context = find("context", file.get("current-context"));
        let selected = |kind: &str| find(kind, context.and_then(|it| it.get(kind))).cloned();
        let cluster = selected("cluster").ok_or(KubeconfigError::NoCluster)?;
        let user = selected("user").unwrap_or(json!({}));
        allow_only(&cluster, &WEBHOOK_CLUSTER_FIELDS)?;
        allow_only(&user, &WEBHOOK_USER_FIELDS)?;
        Ok(Self { cluster, user })
    }

    /// The cluster's `server`, unchecked. None if it is missing or empty.
    pub fn server(&self) -> Option<&str> {
        string(&self.cluster, "server")
    }

    /// The user's bearer token, without the space around it.
    pub fn token(&self) -> Option<&str> {
        string(&self.user, "token").map(str::trim)
    }

    /// `certificate-authority-data`, decoded from base64.
    pub fn ca_bundle(&self) -> Result<Option<String>, KubeconfigError> {
        pem(&self.cluster, "certificate-authority-data")
    }

    /// `client-certificate-data`, decoded from base64.
    pub fn client_certificate(&self) -> Result<Option<String>, KubeconfigError> {
        pem(&self.user, "client-certificate-data")
    }

    /// `client-key-data`, decoded from base64.
    pub fn client_key(&self) -> Result<Option<String>, KubeconfigError> {
        pem(&self.user, "client-key-data")
    }
}

/// The list of `context`s, `cluster`s or `user`s.
fn entries<'a>(file: &'a Value, kind: &str) -> &'a [Value] {
    file.get(format!("{kind}s")).and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default()
}

fn string<'a>(section: &'a Value, field: &str) -> Option<&'a str> {
    section.get(field)?.as_str().filter(|text| !text.is_empty())
}

fn refuse(
    section: &Value,
    refused: &[(&'static str, &'static str)],
) -> Result<(), KubeconfigError> {
    let is_set = |value: &Value| !value.is_null() && value != false && value != "";
    match refused.iter().find(|(field, _)| section.get(field).is_some_and(is_set)) {
        Some(&(field, remedy)) => Err(KubeconfigError::Refused(field, remedy)),
        None => Ok(()),
    }
}

fn allow_only(section: &Value, allowed: &'static [&'static str]) -> Result<(), KubeconfigError> {
    for (field, value) in section.as_object().into_iter().flatten() {
        let is_flag = field == "insecure-skip-tls-verify";
        let has_right_type = if is_flag { value.is_boolean() } else { value.is_string() };
        if !allowed.contains(&field.as_str()) || !has_right_type {
            return Err(KubeconfigError::NotAllowed(field.clone(), allowed));
        }
    }
    Ok(())
}

fn pem(section: &Value, field: &'static str) -> Result<Option<String>, KubeconfigError> {
    let Some(encoded) = string(section, field) else { return Ok(None) };
    let bytes = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>()).ok();
    let pem = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    pem.map(Some).ok_or(KubeconfigError::NotPem(field))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(section: &str, field: &str, purpose: Purpose) -> Option<String> {
        let mut file = json!({
            "contexts": [{ "name": "a", "context": { "cluster": "a", "user": "a" } }],
            "clusters": [{ "name": "a", "cluster": { "server": "https://a.test" } }],
            "users": [{ "name": "a", "user": { "token": "s3cret" } }],
        });
        file[format!("{section}s")][0][section][field] =
            if field == "insecure-skip-tls-verify" { json!(true) } else { json!("s3cret") };
        Kubeconfig::parse(&file.to_string(), purpose).err().map(|error| error.to_string())
    }

    #[test]
    fn what_is_more_than_data_is_refused_by_name() {
        let only_for_webhooks =
            ["insecure-skip-tls-verify", "tls-server-name", "username", "password"];
        for (section, fields) in
            [("cluster", &REFUSED_CLUSTER_FIELDS[..]), ("user", &REFUSED_USER_FIELDS[..])]
        {
            for (field, _) in fields {
                let message = refusal(section, field, Purpose::ApiClient).unwrap();
                assert!(message.starts_with(field) && !message.contains("s3cret"), "{message}");
                let for_webhook = refusal(section, field, Purpose::Webhook);
                assert_eq!(for_webhook.is_none(), only_for_webhooks.contains(field), "{field}");
            }
        }
    }

    #[test]
    fn an_unknown_field_is_refused_only_if_the_api_server_would_see_it() {
        assert_eq!(refusal("user", "later", Purpose::ApiClient), None);
        assert!(refusal("user", "later", Purpose::Webhook).unwrap().contains("set only token, "));
    }

    #[test]
    fn a_webhook_needs_neither_a_context_nor_a_user() {
        let text = "clusters: [{ name: a, cluster: { server: 'http://a.test' } }]";
        assert_eq!(
            Kubeconfig::parse(text, Purpose::Webhook).unwrap().server(),
            Some("http://a.test")
        );
        assert_eq!(
            Kubeconfig::parse(text, Purpose::ApiClient).err(),
            Some(KubeconfigError::NoContexts)
        );
    }
}
