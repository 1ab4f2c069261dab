//! User data: all that a machine needs to become a Node.
//!
//! Both forms write the same files and start the kubelet, whose unit runs `join.sh` first. Users'
//! text only ever goes into encoded files and JSON strings, never into a command.

mod formats;
mod runtime;
#[cfg(test)]
mod tests;
mod token;

use hangar_crds::{
    Machine,
    node_pool::Taint,
    release::{UserDataFormat, Version},
};
use hangar_pki::{Login, Source, kubeconfig};
use hangar_platforms::Network;
use kube::ResourceExt;
use serde_json::json;

pub use self::token::BootstrapToken;
use crate::{Error, access::Access};

const DIR: &str = "/etc/kubernetes/hangar";

/// A machine, and what it is to join.
pub struct Joining<'a> {
    pub machine: &'a Machine,
    pub taints: &'a [Taint],

    pub network: &'a Network,
    pub access: &'a Access,
    pub token: &'a BootstrapToken,
}

struct File {
    path: String,
    text: String,
    mode: u32,
}

impl File {
    fn public(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { path: path.into(), text: text.into(), mode: 0o644 }
    }

    fn private(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { mode: 0o600, ..Self::public(path, text) }
    }
}

impl Joining<'_> {
    /// The user data, in the form that the machine's image reads.
    pub fn user_data(&self) -> Result<String, Error> {
        let (files, ssh_keys) = (self.files()?, &self.access.node.ssh_keys);
        let name = self.machine.name_any();
        Ok(match self.machine.spec.template.user_data {
            UserDataFormat::CloudInit => formats::cloud_init(&name, &files, ssh_keys),
            UserDataFormat::Ignition => formats::ignition(&name, files, ssh_keys),
        })
    }

    fn files(&self) -> Result<Vec<File>, Error> {
        let access = self.access;
        let (ca, token) = (Source::Inline(&access.serving_ca), self.token.to_text());
        let bootstrap = kubeconfig("bootstrap", &access.endpoint.url(), ca, Login::Token(&token))?;
        let runtime_files = runtime::files(self);
        let mut files = vec![
            File::public(format!("{DIR}/node.env"), self.environment(!runtime_files.is_empty())),
            File::public(format!("{DIR}/join.sh"), include_str!("join.sh")),
            File::public(format!("{DIR}/kubelet.json"), self.kubelet_configuration()),
            File::public(format!("{DIR}/client-ca.crt"), &access.client_ca),
            File::private(format!("{DIR}/bootstrap.kubeconfig"), bootstrap),
            File::public(
                "/etc/systemd/system/kubelet.service.d/90-hangar.conf",
                include_str!("kubelet.conf"),
            ),
        ];
        files.extend(runtime_files);
        let pull_secret = access.node.pull_secret.as_ref();
        files.extend(
            pull_secret.map(|config| File::private("/var/lib/kubelet/config.json", config)),
        );
        Ok(files)
    }

    /// What `join.sh` and the kubelet's unit need to know.
    fn environment(&self, restart_runtime: bool) -> String {
        let template = &self.machine.spec.template;
        let Version { major, minor, .. } = template.version;
        let download = template.kubelet.as_ref();
        let has_ipv6 = self.network.pods.iter().any(|range| range.cidr.addr().is_ipv6());
        environment_file([
            ("NODE_NAME", &*self.machine.name_any()),
            ("KUBELET_MINOR", &format!("{major}.{minor}")),
            ("KUBELET_URL", download.map_or("", |download| &download.url)),
            ("KUBELET_SHA256", download.map_or("", |download| &download.sha256)),
            ("FORWARD_IPV6", &has_ipv6.to_string()),
            ("RESTART_RUNTIME", &restart_runtime.to_string()),
        ])
    }

    /// `join.sh` fills in the `@…@` values, which only the machine can know.
    fn kubelet_configuration(&self) -> String {
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": "@CGROUP_DRIVER@",
            "containerRuntimeEndpoint": "@RUNTIME@",
            "resolvConf": "@RESOLVER@",
            "authentication": { "x509": { "clientCAFile": format!("{DIR}/client-ca.crt") } },
            "clusterDNS": [self.network.dns_service],
            "clusterDomain": "cluster.local",
            "rotateCertificates": true,
            "serverTLSBootstrap": true,
            "serializeImagePulls": false,
            "registerWithTaints": self.taints,
            // The default is under /usr, which some systems keep read-only.
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        })
        .to_string()
    }
}

/// Assignments that the shell and systemd both read, and in which neither expands anything.
fn environment_file<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let assignment = |(name, value): (&str, &str)| {
        let escaped = value.chars().filter(|c| !c.is_control()).flat_map(|c| {
            matches!(c, '"' | '\\' | '$' | '`').then_some('\\').into_iter().chain([c])
        });
        format!("{name}=\"{}\"\n", String::from_iter(escaped))
    };
    variables.into_iter().map(assignment).collect()
}
