//! The login to an external infrastructure cluster, from a tenant's kubeconfig.

use hangar_blueprint::kubeconfig::{Kubeconfig, KubeconfigError, Purpose};
use url::Url;

/// The server and user of a kubeconfig's context.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub(crate) server: Url,
    /// The CA bundle that verifies the server, in PEM.
    pub(crate) ca_bundle: Option<String>,
    pub(crate) token: Option<String>,
    /// The client certificate followed by its key, in PEM.
    pub(crate) identity: Option<String>,
}

impl Login {
    /// An error quotes no value from the file, since any of them may be a secret.
    pub(crate) fn parse(kubeconfig: &str) -> Result<Self, String> {
        let message = |error: KubeconfigError| error.to_string();
        let kubeconfig = Kubeconfig::parse(kubeconfig, Purpose::ApiClient).map_err(message)?;
        let certificate = kubeconfig.client_certificate().map_err(message)?;
        let key = kubeconfig.client_key().map_err(message)?;
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some(format!("{certificate}\n{key}")),
            (None, None) => None,
            _ => return Err("give both client-certificate-data and client-key-data".into()),
        };
        let token = kubeconfig.token().map(String::from);
        if token.is_none() && identity.is_none() {
            return Err("its user has no credentials: give a token or a client certificate".into());
        }
        if token.iter().flat_map(|token| token.chars()).any(|c| !c.is_ascii_graphic()) {
            return Err("its token holds a space or a line break: copy it again".into());
        }
        let ca_bundle = kubeconfig.ca_bundle().map_err(message)?;
        let server = kubeconfig.server().and_then(plain_https_url);
        let server =
            server.ok_or("write its server as https://HOST:PORT, with a path if it needs one")?;
        Ok(Self { server, ca_bundle, token, identity })
    }
}

/// None unless `text` is an HTTPS URL with no credentials, query or fragment.
fn plain_https_url(text: &str) -> Option<Url> {
    let url: Url = text.parse().ok()?;
    let is_plain = url.scheme() == "https"
        && url.username().is_empty()
        && [url.password(), url.query(), url.fragment()] == [None; 3];
    is_plain.then_some(url)
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};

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
        let parts = [&login.ca_bundle, &login.token, &login.identity].map(Option::as_deref);
        assert_eq!(parts, [Some("CA"), Some("s3cret"), Some("C\nK")]);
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
            (kubeconfig(SERVER, "token: s3cret, exec: { command: sh }"), "exec is not supported"),
            (kubeconfig(SERVER, "tokenFile: /s3cret"), "tokenFile names a file"),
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
