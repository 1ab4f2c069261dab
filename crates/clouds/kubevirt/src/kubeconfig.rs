//! A tenant's kubeconfig, read as data. Nothing in it names a file to open or a program to run.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use url::Url;

use crate::json::{items, text};

const EMBED: &str = "names a file: embed it, with kubectl config view --minify --flatten";
const USE_A_TOKEN: &str = "is not supported: give a ServiceAccount's token or a client certificate";

const REFUSED_OF_CLUSTER: [(&str, &str); 4] = [
    ("certificate-authority", EMBED),
    ("insecure-skip-tls-verify", "is refused: give certificate-authority-data instead"),
    ("proxy-url", "is not followed: remove it, and Hangar uses the proxy that its admin set"),
    ("tls-server-name", "is not supported: put a name that the certificate holds in server"),
];

const REFUSED_OF_USER: [(&str, &str); 11] = [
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

/// The server and user of a kubeconfig's context. Certificates and keys are PEM.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub(crate) server: Url,
    pub(crate) authorities: Option<String>,
    pub(crate) token: Option<String>,
    pub(crate) identity: Option<String>,
}

impl Login {
    /// An error quotes no value of the file's, since any of them may be a secret.
    pub(crate) fn parse(kubeconfig: &str) -> Result<Self, String> {
        let file: Value = serde_saphyr::from_str(kubeconfig).map_err(|error| {
            let line = error.location().map(|at| format!(" at line {}", at.line()));
            format!("it is not one YAML document{}: correct it", line.unwrap_or_default())
        })?;
        let context = current_context(&file)?;
        let cluster = entry(&file, "cluster", text(context, "/cluster"))?;
        let user = entry(&file, "user", text(context, "/user"))?;
        refuse(cluster, &REFUSED_OF_CLUSTER)?;
        refuse(user, &REFUSED_OF_USER)?;

        let identity = match (pem(user, "client-certificate-data")?, pem(user, "client-key-data")?)
        {
            (Some(certificate), Some(key)) => Some(format!("{certificate}\n{key}")),
            (None, None) => None,
            _ => return Err("give both client-certificate-data and client-key-data".into()),
        };
        let token = text(user, "/token").map(|token| token.trim().to_owned());
        if token.is_none() && identity.is_none() {
            return Err("its user has no credentials: give a token or a client certificate".into());
        }
        if token.iter().flat_map(|token| token.chars()).any(|c| !c.is_ascii_graphic()) {
            return Err("its token holds a space or a line break: copy it again".into());
        }
        let authorities = pem(cluster, "certificate-authority-data")?;
        Ok(Self { server: server(cluster)?, authorities, token, identity })
    }
}

fn current_context(file: &Value) -> Result<&Value, String> {
    let contexts: Vec<_> = items(file, "/contexts").collect();
    let name = match (text(file, "/current-context"), contexts.as_slice()) {
        (_, []) => return Err("it has no contexts: give a whole kubeconfig, as text".into()),
        (None, [only]) => text(only, "/name"),
        (None, _) => return Err("it has several contexts: set current-context".into()),
        (current, _) => current,
    };
    entry(file, "context", name)
}

/// The `cluster`, `user` or `context` of this name.
fn entry<'a>(file: &'a Value, noun: &str, name: Option<&str>) -> Result<&'a Value, String> {
    let named = items(file, &format!("/{noun}s")).find(|entry| text(entry, "/name") == name);
    let missing = || format!("the {noun} that it selects is not among its {noun}s: add it");
    named.and_then(|entry| entry.get(noun)).ok_or_else(missing)
}

fn refuse(entry: &Value, refused: &[(&str, &str)]) -> Result<(), String> {
    let is_set = |value: &Value| !value.is_null() && value != false && value != "";
    match refused.iter().find(|(key, _)| entry.get(key).is_some_and(is_set)) {
        Some((key, why)) => Err(format!("{key} {why}")),
        None => Ok(()),
    }
}

fn pem(entry: &Value, key: &str) -> Result<Option<String>, String> {
    let decode = |encoded: &str| {
        let bytes = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>()).ok();
        let pem = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        pem.ok_or_else(|| format!("{key} is not PEM in base64: encode it"))
    };
    text(entry, &format!("/{key}")).map(decode).transpose()
}

fn server(cluster: &Value) -> Result<Url, String> {
    let is_plain = |url: &Url| {
        url.scheme() == "https"
            && url.username().is_empty()
            && [url.password(), url.query(), url.fragment()] == [None; 3]
    };
    let url = text(cluster, "/server").and_then(|server| server.parse().ok()).filter(is_plain);
    url.ok_or_else(|| "write its server as https://HOST:PORT, with a path if it needs one".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "clusters:
- {{ name: other, cluster: {{ server: 'http://other.test', insecure-skip-tls-verify: true }} }}
- {{ name: infra, cluster: {{ {cluster} }} }}
users:
- {{ name: hangar, user: {{ {user} }} }}
contexts:
- {{ name: only, context: {{ cluster: infra, user: hangar }} }}
"
        )
    }

    const SERVER: &str = "server: 'https://infra.test:6443/k8s/c-1'";

    #[test]
    fn only_the_selected_context_is_read() {
        let cluster =
            format!("{SERVER}, insecure-skip-tls-verify: false, certificate-authority-data: Q0 E=");
        let user =
            "token: 's3cret ', client-certificate-data: Qw==, client-key-data: Sw==, exec: ~";
        let login = Login::parse(&kubeconfig(&cluster, user).replace('\n', "\r\n")).unwrap();
        assert_eq!(login.server.as_str(), "https://infra.test:6443/k8s/c-1");
        let parts = [&login.authorities, &login.token, &login.identity].map(Option::as_deref);
        assert_eq!(parts, [Some("CA"), Some("s3cret"), Some("C\nK")]);
    }

    #[test]
    fn what_is_more_than_data_is_refused_by_name() {
        for (key, _) in REFUSED_OF_CLUSTER {
            let file = kubeconfig(&format!("{SERVER}, {key}: true"), "token: s3cret");
            assert!(Login::parse(&file).err().unwrap().starts_with(key));
        }
        for (key, _) in REFUSED_OF_USER {
            let file = kubeconfig(SERVER, &format!("token: s3cret, {key}: {{ a: b }}"));
            assert!(Login::parse(&file).err().unwrap().starts_with(key));
        }
    }

    #[test]
    fn a_mistake_is_named_and_no_secret_is_quoted() {
        let good = kubeconfig(SERVER, "token: s3cret");
        for (file, expected) in [
            (good.replace("s3cret", "s3cret: ["), "not one YAML document at line"),
            (BASE64_STANDARD.encode(&good), "it has no contexts"),
            (format!("{good}- {{ name: second }}"), "set current-context"),
            (format!("{good}current-context: gone"), "not among its contexts"),
            (good.replace("name: hangar", "name: x"), "not among its users"),
            (good.replace("https://infra", "http://infra"), "https://HOST:PORT"),
            (good.replace("//infra", "//me:s3cret@infra"), "https://HOST:PORT"),
            (kubeconfig(SERVER, ""), "has no credentials"),
            (kubeconfig(SERVER, "token: s3cret x"), "holds a space"),
            (kubeconfig(SERVER, "client-key-data: Sw=="), "give both"),
            (kubeconfig(SERVER, "client-key-data: s3cret!"), "not PEM in base64"),
        ] {
            let error = Login::parse(&file).err().unwrap();
            assert!(error.contains(expected) && !error.contains("s3cret"), "{expected}: {error}");
        }
    }

    #[test]
    fn a_spoilt_kubeconfig_does_no_harm() {
        let sample = "contexts: [{ name: a, context: { cluster: a, user: a } }]\n\
        clusters:\n- name: a\n  cluster: { server: 'https://a:1', certificate-authority-data: YQ== }\n\
        users:\n- name: a\n  user:\n    token: t\n";
        hangar_generators::text(sample, 8 << 20, |text| Login::parse(text).is_ok());
    }
}
