//! User data: all that a machine needs to become a Node.
//!
//! Both forms write the same files and start the kubelet, whose unit runs `join.sh` first. Users'
//! text only ever goes into encoded files and JSON strings, never into a command.

mod formats;
mod runtime;
#[cfg(test)]
mod tests;
mod token;
mod upgrade;

use std::net::IpAddr;

use hangar_crds::{
    Machine,
    release::{UserDataFormat, Version},
};
use hangar_pki::{Login, Source, kubeconfig};
use hangar_validation::Network;
use serde_json::{Value, json};

pub use self::{
    token::BootstrapToken,
    upgrade::{INVENTORY, Inventory, UPGRADED, Upgrade},
};
use crate::{
    Error,
    access::Access,
    machine_config::MachineConfig,
    node_files::{DIR, File, KUBELET_DROP_IN, PULL_SECRET},
    strategy::Names,
};

/// A machine, and what it is to join.
pub struct Joining<'a> {
    /// The Machine, whose template decides the kubelet and the format.
    pub machine: &'a Machine,
    /// Its pool's files, units and settings.
    pub config: &'a MachineConfig,
    /// The cluster's address ranges.
    pub network: &'a Network,
    /// The cluster's endpoint, CAs and settings for workers.
    pub access: &'a Access,
}

impl Joining<'_> {
    /// The user data, in the form that the machine's image reads.
    pub fn user_data(&self, token: &BootstrapToken) -> Result<String, Error> {
        let access = self.access;
        let name = self.machine.node_name();
        let ca = Source::Inline(&access.serving_ca);
        let token = token.to_text();
        let bootstrap = kubeconfig("bootstrap", &access.endpoint.url(), ca, Login::Token(&token))?;
        let (mut files, inventory) = self.managed_files();
        files.push(File::private(format!("{DIR}/bootstrap.kubeconfig"), bootstrap));
        Ok(match self.machine.spec.template.user_data {
            UserDataFormat::CloudInit => {
                formats::cloud_init(&name, files, &inventory, self.config.cloud_init.clone())
            }
            UserDataFormat::Ignition => formats::ignition(&name, files, &inventory),
        })
    }

    /// The files that an upgrade in place keeps current. The inventory is one of them.
    fn managed_files(&self) -> (Vec<File>, Inventory) {
        let access = self.access;
        let config = self.config;
        let mut settings = runtime::files(self);
        if !config.ntp_sources.is_empty() {
            let text = format!("[Time]\nNTP={}\n", config.ntp_sources.join(" "));
            settings.push(File::public("/etc/systemd/timesyncd.conf.d/90-hangar.conf", text));
        }
        settings.retain(|file| !config.files.contains_key(&file.path));
        settings.extend(config.files.values().cloned());
        let mut files = vec![
            File::public(format!("{DIR}/node.env"), self.environment(!settings.is_empty())),
            File::public(format!("{DIR}/join.sh"), include_str!("join.sh")),
            File::public(format!("{DIR}/kubelet.json"), self.kubelet_configuration()),
            File::public(format!("{DIR}/client-ca.crt"), &access.client_ca),
            File::public(KUBELET_DROP_IN, include_str!("kubelet.conf")),
        ];
        files.extend(settings);
        files.extend(access.node.pull_secret.iter().map(|text| File::private(PULL_SECRET, text)));

        let inventory = Inventory {
            files: files.iter().map(|file| file.path.clone()).collect(),
            units: config.units.clone(),
            ssh_keys: [&access.node.ssh_keys[..], &config.ssh_keys].concat(),
        };
        files.push(File::public(INVENTORY, json!(inventory).to_string()));
        (files, inventory)
    }

    /// What `join.sh` and the kubelet's unit need to know.
    fn environment(&self, restart_runtime: bool) -> String {
        let template = &self.machine.spec.template;
        let Version { major, minor, .. } = template.version;
        let download = template.kubelet.as_ref();
        let has_ipv6 = self.network.pods.iter().any(|range| range.cidr.addr().is_ipv6());
        let names = self.access.names.as_ref();
        let api_host = names.and_then(|names| {
            let address: IpAddr = names.api.as_ref()?.parse().ok()?;
            Some(format!("{address} {}", names.api_name()))
        });
        let apps_domain = names.filter(|names| names.apps.is_some()).map(Names::apps_domain);
        environment_file([
            ("NODE_NAME", &*self.machine.node_name()),
            ("KUBELET_MINOR", &format!("{major}.{minor}")),
            ("KUBELET_URL", download.map_or("", |download| &download.url)),
            ("KUBELET_SHA256", download.map_or("", |download| &download.sha256)),
            ("FORWARD_IPV6", &has_ipv6.to_string()),
            ("NTP_SOURCES", &self.config.ntp_sources.join(" ")),
            ("RESTART_RUNTIME", &restart_runtime.to_string()),
            ("API_HOST", &api_host.unwrap_or_default()),
            ("APPS_DOMAIN", &apps_domain.unwrap_or_default()),
            ("CLUSTER_DNS", &self.network.dns_service.to_string()),
        ])
    }

    /// `join.sh` fills in the `@…@` values, which only the machine can know.
    fn kubelet_configuration(&self) -> String {
        let mut settings = json!({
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
            "registerWithTaints": self.machine.spec.taints,
            // The default is under /usr, which some systems keep read-only.
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        });
        if let Value::Object(settings) = &mut settings {
            settings.extend(self.config.kubelet.clone());
        }
        settings.to_string()
    }
}

/// Assignments that the shell and systemd both read, and in which neither expands anything.
fn environment_file<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let assignment = |(name, value): (&str, &str)| {
        let escaped = value.chars().filter(|c| !c.is_control()).flat_map(|c| {
            matches!(c, '"' | '\\' | '$' | '`').then_some('\\').into_iter().chain([c])
        });
        format!("{name}=\"{}\"\n", escaped.collect::<String>())
    };
    variables.into_iter().map(assignment).collect()
}
