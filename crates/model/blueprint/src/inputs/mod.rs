//! The Secrets and ConfigMaps that a spec names, read and checked.
//!
//! Whatever would crash a component is caught here, while the cluster still runs on what it had.

mod operations;
mod reader;
mod requests;
mod rotation;
mod snapshot;
mod tls;
mod webhook;

use std::collections::BTreeSet;

pub use hangar_crds::references::{Contents, Reference};
use hangar_crds::{
    HostedCluster,
    common::LocalRef,
    hosted_cluster::{
        AuthenticationType, HostedClusterSpec, ImageContentSource, OidcProvider, Proxy,
    },
};
use hangar_pki::{Credential, Name, PrivateKey};
use hangar_validation::Problems;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::webhook::AuditWebhook;
pub use self::{
    operations::OperationAnnotations,
    requests::Requests,
    rotation::{Request, Subject},
    snapshot::Snapshot,
};
use self::{reader::Reader, tls::TlsSettings};
use crate::{accepted::Accepted, custom_manifests, keyring::EncryptionKey};

/// A spec and what it names are stored in the record, which is a Secret and so holds 1 MiB.
const MAX_RECORDED_KIB: usize = 800;

/// Why the objects that a spec names cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InputError {
    /// Something is not there yet, as is usual while a repository is being applied.
    #[error("{0}")]
    Missing(Problems),
    /// Something is there but wrong, and needs an edit.
    #[error("{0}")]
    Invalid(Problems),
}

/// The parsed contents of a cluster's Secrets, ConfigMaps and annotations.
#[derive(Clone, Default)]
pub struct Inputs {
    /// The settings for workers.
    pub node: NodeInputs,
    /// The spec's `activeKey` for encrypting Secrets. Without one, Hangar generates a key.
    pub encryption_key: Option<EncryptionKey>,
    /// The spec's `backupKey`, which only decrypts.
    pub(crate) backup_encryption_key: Option<EncryptionKey>,
    pub(crate) service_account_key: Option<PrivateKey>,
    pub(crate) unmanaged_etcd: Option<UnmanagedEtcd>,
    pub(crate) audit_webhook: Option<AuditWebhook>,
    pub(crate) named_certificates: Vec<NamedCertificate>,
    pub(crate) client_ca: Option<String>,
    /// Each OIDC provider, with the CA bundle that verifies it.
    pub(crate) oidc: Vec<(OidcProvider, Option<String>)>,
    pub(crate) tls: TlsSettings,
    pub(crate) requests: Requests,
    /// The operations that annotations ask for.
    pub operations: OperationAnnotations,
    pub(crate) snapshot: Snapshot,
}

/// The cluster-wide settings for workers. They reach workers together, and only from a valid spec.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeInputs {
    /// The registry credentials, as Docker's `config.json`.
    pub pull_secret: Option<String>,
    /// OpenSSH public keys, from `spec.sshKey`.
    pub ssh_keys: Vec<String>,
    /// PEM bundles, from `spec.additionalTrustBundle` and the proxy's `trustedCA`.
    pub trust_bundles: Vec<String>,
    /// From `spec.imageContentSources`.
    pub mirrors: Vec<ImageContentSource>,
    /// From `spec.configuration.proxy`.
    pub proxy: Option<Proxy>,
}

#[derive(Clone)]
pub(crate) struct UnmanagedEtcd {
    pub(crate) endpoint: String,
    pub(crate) ca: String,
    pub(crate) client: Credential,
}

#[derive(Clone)]
pub(crate) struct NamedCertificate {
    pub(crate) names: Vec<String>,
    pub(crate) credential: Credential,
}

impl NamedCertificate {
    /// Whether the API server would serve it to a client that asks for `host`.
    pub(crate) fn covers(&self, host: &str) -> bool {
        let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
        let mut selectors = [Some(host), wildcard.as_deref()].into_iter().flatten();
        selectors.any(|wanted| self.names.iter().any(|n| n.eq_ignore_ascii_case(wanted)))
    }
}

/// Every object that the spec names, custom manifests included.
pub fn references(cluster: &HostedCluster) -> BTreeSet<Reference> {
    let nothing = Contents::new();
    let mut reader = Reader::new(&nothing);
    read(cluster, &mut reader);
    let all = reader.into_references().into_iter().chain(custom_manifests::references(cluster));
    all.filter(Reference::is_well_formed).collect()
}

impl Inputs {
    /// Parses what `cluster` names out of `contents`. Reports all that is invalid, or else all that
    /// is missing.
    pub fn read(cluster: &HostedCluster, contents: &Contents) -> Result<Self, InputError> {
        let mut reader = Reader::new(contents);
        let inputs = read(cluster, &mut reader);
        let size = json!((Accepted::of(cluster), &inputs.snapshot)).to_string().len() / 1024;
        if size > MAX_RECORDED_KIB {
            let message = format!(
                "it takes {size} KiB with the Secrets and ConfigMaps that it names, and at most \
                 {MAX_RECORDED_KIB} KiB can be recorded: shorten its bundles of certificates"
            );
            reader.refuse("spec", message);
        }
        reader.finish(inputs)
    }
}

fn read(cluster: &HostedCluster, reader: &mut Reader) -> Inputs {
    let spec = &cluster.spec;
    let aescbc = spec.secret_encryption.as_ref().and_then(|e| e.aescbc.as_ref());
    let api_server = spec.configuration.as_ref().and_then(|c| c.api_server.as_ref());
    let mut aes_key = |field: &str, reference: Option<&LocalRef>| {
        let source = reader.secret(&format!("spec.secretEncryption.aescbc.{field}"), reference)?;
        reader.bytes(&source, "key", |bytes| {
            let size = bytes.len();
            EncryptionKey::from_bytes(bytes)
                .ok_or(format!("{size} bytes, but an AES key has 16, 24 or 32, with no newline"))
        })
    };
    Inputs {
        encryption_key: aes_key("activeKey", aescbc.map(|keys| &keys.active_key)),
        backup_encryption_key: aes_key("backupKey", aescbc.and_then(|k| k.backup_key.as_ref())),
        node: node_inputs(spec, reader),
        service_account_key: reader
            .secret("spec.serviceAccountSigningKey", spec.service_account_signing_key.as_ref())
            .and_then(|source| reader.text(&source, "key", PrivateKey::parse)),
        unmanaged_etcd: unmanaged_etcd(spec, reader),
        audit_webhook: reader
            .secret("spec.auditWebhook", spec.audit_webhook.as_ref())
            .and_then(|source| reader.text(&source, "webhook-kubeconfig", webhook::confine)),
        named_certificates: named_certificates(spec, reader),
        client_ca: reader.ca_bundle(
            "spec.configuration.apiServer.clientCA",
            api_server.and_then(|api| api.client_ca.as_ref()),
        ),
        oidc: oidc_providers(spec, reader),
        tls: reader
            .checked(TlsSettings::of(api_server.and_then(|a| a.tls_security_profile.as_ref()))),
        requests: reader.checked(Requests::of(cluster)),
        operations: reader.checked(OperationAnnotations::of(cluster)),
        snapshot: reader.take_snapshot(),
    }
}

fn node_inputs(spec: &HostedClusterSpec, reader: &mut Reader) -> NodeInputs {
    let proxy = spec.configuration.as_ref().and_then(|c| c.proxy.as_ref());
    let trust_bundles = [
        reader.ca_bundle("spec.additionalTrustBundle", spec.additional_trust_bundle.as_ref()),
        reader.ca_bundle(
            "spec.configuration.proxy.trustedCA",
            proxy.and_then(|proxy| proxy.trusted_ca.as_ref()),
        ),
    ];
    NodeInputs {
        pull_secret: reader
            .secret("spec.pullSecret", spec.pull_secret.as_ref())
            .and_then(|source| reader.text(&source, ".dockerconfigjson", pull_secret)),
        ssh_keys: reader
            .secret("spec.sshKey", spec.ssh_key.as_ref())
            .and_then(|source| reader.text(&source, "id_rsa.pub", ssh_keys))
            .unwrap_or_default(),
        trust_bundles: trust_bundles.into_iter().flatten().collect(),
        mirrors: spec.image_content_sources.clone(),
        proxy: proxy.cloned(),
    }
}

fn pull_secret(text: &str) -> Result<String, &'static str> {
    let config = serde_json::from_str(text).ok().filter(Value::is_object);
    config.map(|config| config.to_string()).ok_or("not a JSON object like Docker's config.json")
}

fn ssh_keys(text: &str) -> Result<Vec<String>, &'static str> {
    let lines = text.lines().map(str::trim).filter(|l| !l.is_empty() && !l.starts_with('#'));
    let keys: Vec<_> = lines.map(String::from).collect();
    let is_public_key =
        |line: &String| line.split_whitespace().skip(1).any(|w| w.starts_with("AAAA"));
    if keys.is_empty() || !keys.iter().all(is_public_key) {
        return Err("not OpenSSH public keys, one a line, as in a .pub file");
    }
    Ok(keys)
}

fn unmanaged_etcd(spec: &HostedClusterSpec, reader: &mut Reader) -> Option<UnmanagedEtcd> {
    const PATH: &str = "spec.etcd.unmanaged.tls.clientSecret";
    let etcd = spec.etcd.unmanaged.as_ref()?;
    if etcd.tls.client_secret.name.is_empty() {
        reader.refuse(PATH, "name the Secret with the client certificate for etcd");
    }
    let source = reader.secret(PATH, Some(&etcd.tls.client_secret))?;
    let ca = reader.certificates(&source, "etcd-client-ca.crt");
    let client = reader.credential(&source, "etcd-client")?;
    Some(UnmanagedEtcd { endpoint: etcd.endpoint.clone(), ca: ca?, client })
}

fn named_certificates(spec: &HostedClusterSpec, reader: &mut Reader) -> Vec<NamedCertificate> {
    let api_server = spec.configuration.iter().flat_map(|c| &c.api_server);
    let entries = api_server.flat_map(|a| &a.serving_certs).flat_map(|s| &s.named_certificates);
    let read = entries.enumerate().filter_map(|(index, entry)| {
        let path = format!("spec.configuration.apiServer.servingCerts.namedCertificates[{index}]");
        let source = reader.secret(&path, entry.serving_certificate.as_ref())?;
        let credential = reader.credential(&source, "tls")?;
        let own_names = credential
            .names()
            .unwrap_or_default()
            .into_iter()
            .filter_map(|name| if let Name::Dns(name) = name { Some(name) } else { None });
        let names: Vec<_> =
            if entry.names.is_empty() { own_names.collect() } else { entry.names.clone() };
        if names.is_empty() {
            reader.refuse(&path, "the certificate has no DNS name: list some in names");
        }
        Some(NamedCertificate { names, credential })
    });
    read.collect()
}

fn oidc_providers(
    spec: &HostedClusterSpec,
    reader: &mut Reader,
) -> Vec<(OidcProvider, Option<String>)> {
    let authentication = spec.configuration.iter().flat_map(|c| &c.authentication);
    let providers = authentication
        .filter(|authentication| authentication.kind == Some(AuthenticationType::OIDC))
        .flat_map(|authentication| &authentication.oidc_providers);
    let read = providers.enumerate().map(|(index, provider)| {
        let path = format!(
            "spec.configuration.authentication.oidcProviders[{index}].issuer.issuerCertificateAuthority"
        );
        let ca = reader.ca_bundle(&path, provider.issuer.issuer_certificate_authority.as_ref());
        (provider.clone(), ca)
    });
    read.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{cluster, secrets};

    fn spec() -> HostedCluster {
        cluster(json!({
            "pullSecret": { "name": "pull" },
            "sshKey": { "name": "ssh" },
            "auditWebhook": { "name": "" },
            "secretEncryption": { "type": "aescbc", "aescbc": { "activeKey": { "name": "aes" } } },
        }))
    }

    #[test]
    fn a_reference_with_no_name_is_no_reference() {
        let names: Vec<_> = references(&spec()).into_iter().map(|r| r.name).collect();
        assert_eq!(names, ["aes", "pull", "ssh"]);
    }

    #[test]
    fn every_missing_secret_is_named_at_once() {
        let Err(InputError::Missing(problems)) = Inputs::read(&spec(), &Contents::new()) else {
            panic!("the Secrets are missing");
        };
        let paths: Vec<_> = problems.iter().map(|problem| &*problem.path).collect();
        assert_eq!(
            paths,
            ["spec.secretEncryption.aescbc.activeKey", "spec.pullSecret", "spec.sshKey"]
        );
    }

    #[test]
    fn bad_contents_are_described_but_never_quoted() {
        let contents = secrets([
            ("aes", "key", "hunter2"),
            ("pull", ".dockerconfigjson", "hunter2"),
            ("ssh", "id_rsa.pub", "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2"),
        ]);
        let Err(InputError::Invalid(problems)) = Inputs::read(&spec(), &contents) else {
            panic!("the contents are invalid");
        };
        assert_eq!(problems.iter().count(), 3);
        assert!(!problems.to_string().contains("hunter2"), "{problems}");
    }

    #[test]
    fn a_stored_snapshot_gives_back_the_keys_that_were_read_and_no_others() {
        let mut read = secrets([
            ("aes", "key", ""),
            ("pull", ".dockerconfigjson", "{}"),
            ("ssh", "id_rsa.pub", "ssh-ed25519 AAAAC3"),
        ]);
        read.first_entry().unwrap().get_mut().insert("key".into(), vec![0xff; 16]);
        let mut all = read.clone();
        all.last_entry().unwrap().get_mut().insert("id_rsa".into(), "private".into());
        let stored = json!(Inputs::read(&spec(), &all).unwrap().snapshot);
        assert_eq!(serde_json::from_value::<Snapshot>(stored).unwrap().contents(), read);
    }

    #[test]
    fn inputs_that_would_not_fit_in_the_record_are_refused() {
        let cluster = cluster(json!({ "pullSecret": { "name": "pull" } }));
        let large = json!({ "auths": "a".repeat(900 << 10) }).to_string();
        let refusal = Inputs::read(&cluster, &secrets([("pull", ".dockerconfigjson", &large)]));
        assert!(refusal.err().unwrap().to_string().contains("at most 800 KiB"));
    }

    #[test]
    fn a_file_with_no_ssh_key_is_refused() {
        assert!(ssh_keys("# ops\n\n").is_err());
    }

    #[test]
    fn a_key_gets_the_line_endings_that_go_reads() {
        let key = PrivateKey::generate().unwrap();
        let cluster = cluster(json!({ "serviceAccountSigningKey": { "name": "tokens" } }));
        let contents = secrets([("tokens", "key", &key.pem().replace('\n', "\r"))]);
        assert_eq!(Inputs::read(&cluster, &contents).unwrap().service_account_key, Some(key));
    }

    #[test]
    fn files_saved_on_windows_are_read() {
        let contents = secrets([
            ("aes", "key", "0123456789abcdef"),
            ("pull", ".dockerconfigjson", "\u{feff}{\r\n\"auths\": {}}\r\n"),
            ("ssh", "id_rsa.pub", "\u{feff}# ops\r\nssh-ed25519 AAAAC3 ops\r\n\r\n"),
        ]);
        let node = Inputs::read(&spec(), &contents).unwrap().node;
        assert_eq!(node.pull_secret.unwrap(), r#"{"auths":{}}"#);
        assert_eq!(node.ssh_keys, ["ssh-ed25519 AAAAC3 ops"]);
    }
}
