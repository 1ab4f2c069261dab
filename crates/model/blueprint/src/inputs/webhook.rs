//! A tenant's kubeconfig for the audit webhook.

use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_egress::guard_url;
use hangar_pki::{Credential, check_certificates};
use serde_json::{Value, json};
use url::Url;

use crate::kubeconfig::{Kubeconfig, KubeconfigError, Purpose};

/// Asks the tunnel to dial the webhook itself, so that auditing needs no worker. No other client
/// inside the API server can use this proxy.
const DIRECT_PROXY: &str = "socks5://direct.hangar.invalid:1080";

#[derive(Clone)]
pub(crate) struct AuditWebhook {
    /// What the API server reads. It names no file and no program.
    pub(crate) kubeconfig: String,
    /// The webhook's `HOST:PORT`.
    pub(crate) authority: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum WebhookError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("its cluster has no server")]
    NoServer,
    #[error("{0}")]
    RefusedServer(String),
    #[error("its server is not an http or https URL")]
    NotHttp,
    #[error("its inline TLS data: {0}")]
    Tls(#[from] hangar_pki::Error),
}

/// Rewrites a tenant's kubeconfig to hold only its current context, reached through the tunnel.
pub(super) fn confine(text: &str) -> Result<AuditWebhook, WebhookError> {
    let kubeconfig = Kubeconfig::parse(text, Purpose::Webhook)?;
    let server = kubeconfig.server().ok_or(WebhookError::NoServer)?;
    guard_url(server).map_err(WebhookError::RefusedServer)?;
    let authority = authority(server).ok_or(WebhookError::NotHttp)?;
    let Kubeconfig { cluster, user } = kubeconfig;
    check_credentials(&cluster, &user)?;

    let mut cluster = cluster.as_object().cloned().unwrap_or_default();
    cluster.insert("proxy-url".into(), DIRECT_PROXY.into());
    let confined = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "webhook", "cluster": cluster }],
        "users": [{ "name": "webhook", "user": user }],
        "contexts": [{ "name": "webhook", "context": { "cluster": "webhook", "user": "webhook" } }],
        "current-context": "webhook",
    });
    Ok(AuditWebhook { kubeconfig: confined.to_string(), authority })
}

fn authority(server: &str) -> Option<String> {
    let url = Url::parse(server).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let port = url.port_or_known_default().filter(|&port| port != 0)?;
    let host = url.host_str().filter(|host| host.len() < 254)?;
    Some(format!("{host}:{port}"))
}

/// The API server gets these fields as they were written, so their base64 may not hold the spaces
/// that [`Kubeconfig::ca_bundle`] skips.
fn check_credentials(cluster: &Value, user: &Value) -> Result<(), hangar_pki::Error> {
    let pem = |section: &Value, field| {
        let bytes = BASE64_STANDARD.decode(section.get(field)?.as_str()?).unwrap_or_default();
        Some(String::from_utf8(bytes).unwrap_or_default())
    };
    pem(cluster, "certificate-authority-data").map_or(Ok(()), |ca| check_certificates(&ca))?;
    if let Some(certificate) = pem(user, "client-certificate-data") {
        Credential::parse(&certificate, &pem(user, "client-key-data").unwrap_or_default())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "current-context: b
contexts: [{{name: b, context: {{cluster: b, user: b}}}}]
clusters: [{{name: a, cluster: {{server: 'https://a.test'}}}}, {{name: b, cluster: {{{cluster}}}}}]
users: [{{name: a, user: {{exec: {{command: sh}}}}}}, {{name: b, user: {{{user}}}}}]"
        )
    }

    #[test]
    fn only_the_current_context_is_kept() {
        let confined =
            confine(&kubeconfig("server: 'https://b.test'", "token: t")).unwrap().kubeconfig;
        assert!(confined.contains("b.test") && confined.contains(r#""token":"t""#));
        assert!(!confined.contains("a.test") && !confined.contains("exec"));
    }

    #[test]
    fn the_tunnel_is_told_the_host_and_port_and_no_more() {
        for (server, expected) in [
            ("https://me:secret@B.test/path?key=secret", "b.test:443"),
            ("http://[fd00::1]", "[fd00::1]:80"),
            ("https://192.0.2.1:8443", "192.0.2.1:8443"),
        ] {
            let webhook = confine(&kubeconfig(&format!("server: '{server}'"), "")).unwrap();
            assert_eq!(webhook.authority, expected);
        }
    }

    #[test]
    fn files_programs_and_link_local_servers_are_refused() {
        let server = "server: 'https://b.test'";
        for (cluster, user) in [
            (server, "exec: {command: sh}"),
            (server, "tokenFile: /etc/kubernetes/service-account.key"),
            (server, "client-certificate-data: AAAA"),
            ("server: 'https://b.test', certificate-authority: /etc/ca", ""),
            ("server: 'http://169.254.169.254'", ""),
            ("server: 'https://b.test', proxy-url: 'http://c.test'", ""),
            ("server: 'ftp://b.test'", ""),
            ("server: 'https://b.test:0'", ""),
            ("", ""),
        ] {
            assert!(confine(&kubeconfig(cluster, user)).is_err(), "{cluster} {user}");
        }
    }
}
