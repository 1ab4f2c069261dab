//! The files and flags of a control plane of plain processes, for the lab and for API tests alike.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::network::{Network, SERVICE_RANGE};
use crate::pki::Authority;

pub(crate) struct ControlPlane {
    pub directory: PathBuf,
    pub api_port: u16,
    pub etcd_port: u16,
    pub etcd_peer_port: u16,
}

impl ControlPlane {
    /// Writes the keys and certificates, and returns the admin's kubeconfig.
    pub(crate) fn prepare(&self) -> Result<PathBuf> {
        fs::create_dir_all(&self.directory)?;
        let authority = Authority(&self.directory);
        authority.create()?;
        let names = format!(
            "subjectAltName=IP:127.0.0.1,IP:{},IP:10.96.0.1,DNS:localhost,DNS:kubernetes,\
             DNS:kubernetes.default,DNS:kubernetes.default.svc,\
             DNS:kubernetes.default.svc.cluster.local",
            Network::MANAGEMENT.gateway()
        );
        authority.issue(
            "serving",
            "/CN=kube-apiserver",
            &[&names, "extendedKeyUsage=serverAuth"],
        )?;
        authority.issue(
            "service-accounts",
            "/CN=service-accounts",
            &["keyUsage=digitalSignature"],
        )?;
        self.superuser("admin")
    }

    /// A kubeconfig that may do anything, and shows in the audit log as `name`.
    pub(crate) fn superuser(&self, name: &str) -> Result<PathBuf> {
        let server = format!("https://127.0.0.1:{}", self.api_port);
        Authority(&self.directory).kubeconfig(
            name,
            &format!("/O=system:masters/CN={name}"),
            &server,
        )
    }

    pub(crate) fn etcd_flags(&self) -> Vec<String> {
        vec![
            self.file_flag("data-dir", "etcd"),
            format!("--listen-client-urls={}", self.etcd_url()),
            format!("--advertise-client-urls={}", self.etcd_url()),
            format!("--listen-peer-urls=http://127.0.0.1:{}", self.etcd_peer_port),
            // The data never outlives the process.
            "--unsafe-no-fsync".into(),
            "--log-level=warn".into(),
        ]
    }

    pub(crate) fn api_server_flags(&self) -> Vec<String> {
        vec![
            format!("--etcd-servers={}", self.etcd_url()),
            format!("--secure-port={}", self.api_port),
            format!("--advertise-address={}", Network::MANAGEMENT.gateway()),
            format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            "--authorization-mode=Node,RBAC".into(),
            "--enable-admission-plugins=NodeRestriction".into(),
            "--allow-privileged".into(),
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local".into(),
            self.file_flag("service-account-key-file", "service-accounts.crt"),
            self.file_flag("service-account-signing-key-file", "service-accounts.key"),
            self.file_flag("client-ca-file", "ca.crt"),
            self.file_flag("tls-cert-file", "serving.crt"),
            self.file_flag("tls-private-key-file", "serving.key"),
        ]
    }

    /// A flag whose value is a file of this control plane.
    pub(crate) fn file_flag(&self, flag: &str, file: &str) -> String {
        format!("--{flag}={}", self.directory.join(file).display())
    }

    fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.etcd_port)
    }
}
