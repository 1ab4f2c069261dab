//! A tenant's kubeconfig for the audit webhook.

use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_egress::guard_url;
use hangar_pki::{Credential, check_certificates};
use serde_json::{Value, json};
use url::Url;

const CLUSTER_FIELDS: [&str; 4] =
    ["server", "certificate-authority-data", "tls-server-name", "insecure-skip-tls-verify"];
const USER_FIELDS: [&str; 5] =
    ["token", "username", "password", "client-certificate-data", "client-key-data"];

/// The tunnel's one way out that needs no worker. No other client of the API server's can use it.
const DIRECT_PROXY: &str = "socks5://direct.hangar.invalid:1080";

#[derive(Clone)]
pub(crate) struct AuditWebhook {
    /// It names no file and no program.
    pub(crate) kubeconfig: String,
    /// `HOST:PORT`
    pub(crate) authority: String,
}

/// The kubeconfig's current context, alone. The API server would read any file and run any program
/// that a kubeconfig names, so only inline credentials pass.
pub(super) fn confine(text: &str) -> Result<AuditWebhook, String> {
    let config: Value = serde_saphyr::from_str(text).map_err(|_| "not a kubeconfig in YAML")?;
    let context = entry(&config, "context", config.get("current-context"));
    let chosen = |kind| entry(&config, kind, context.and_then(|context| context.get(kind)));
    let cluster = chosen("cluster").ok_or("its current context names no cluster")?;
    let user = chosen("user").cloned().unwrap_or(json!({}));

    for (section, allowed) in [(cluster, &CLUSTER_FIELDS[..]), (&user, &USER_FIELDS[..])] {
        for (field, value) in section.as_object().into_iter().flatten() {
            let is_flag = field == "insecure-skip-tls-verify";
            if !allowed.contains(&&**field)
                || !(if is_flag { value.is_boolean() } else { value.is_string() })
            {
                return Err(format!("{field:?} cannot be used: set only {}", allowed.join(", ")));
            }
        }
    }
    let server =
        cluster.get("server").and_then(Value::as_str).ok_or("its cluster has no server")?;
    guard_url(server)?;
    let authority = authority(server).ok_or("its server is not an http or https URL")?;
    check_credentials(cluster, &user).map_err(|cause| format!("its inline TLS data: {cause}"))?;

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

/// The entry of this kind called `name`, or with no name given, the first.
fn entry<'a>(config: &'a Value, kind: &str, name: Option<&Value>) -> Option<&'a Value> {
    let mut entries = config.get(format!("{kind}s"))?.as_array()?.iter();
    let entry = entries.find(|entry| name.is_none() || entry.get("name") == name)?;
    entry.get(kind).filter(|section| section.is_object())
}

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
