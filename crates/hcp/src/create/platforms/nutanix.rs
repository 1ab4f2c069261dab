use std::{collections::BTreeMap, env, net::Ipv6Addr, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};

use super::Vips;
use crate::{cli::pair, create::draft::Draft, files};

const DEFAULT_PORT: u16 = 9440;

#[derive(Args)]
#[group(skip)]
pub(crate) struct Cluster {
    /// Prism Central's name or address, with a port unless that is 9440.
    #[arg(long, value_parser = endpoint, value_name = "ADDRESS")]
    prism_central: (String, u16),
    /// The user that Hangar logs in as.
    #[arg(long, env = "NUTANIX_USER", hide_env_values = true, value_name = "USER")]
    prism_user: Option<String>,
    /// That user's password. Without it, the variable NUTANIX_PASSWORD.
    #[arg(long, value_name = "FILE")]
    prism_password_file: Option<PathBuf>,
    /// A password that was typed at the prompt.
    #[arg(skip)]
    pub(crate) password: Option<String>,
    /// The CA certificates that verify Prism Central.
    #[arg(long, value_name = "FILE")]
    prism_ca_file: Option<PathBuf>,
    /// The Prism Element to run the VMs on, by name or UUID.
    #[arg(long, value_name = "NAME")]
    prism_element: String,
    /// A subnet for the VMs, likewise.
    #[arg(long, required = true, value_name = "NAME")]
    subnet: Vec<String>,
    /// The storage container for data disks, likewise.
    #[arg(long, value_name = "NAME")]
    storage_container: Option<String>,
    #[command(flatten)]
    vips: Vips,
    #[command(flatten)]
    pool: Pool,
}

#[derive(Args)]
#[group(skip)]
pub(crate) struct Pool {
    /// Each VM's processor sockets.
    #[arg(long, default_value = "2", value_name = "N")]
    sockets: u32,
    /// The cores in each [default: 1]
    #[arg(long, value_name = "N")]
    cores_per_socket: Option<u32>,
    /// Each VM's memory.
    #[arg(long, default_value = "8192", value_name = "MIB")]
    memory_mib: u32,
    /// Each VM's disk.
    #[arg(long, default_value = "120", value_name = "GIB")]
    root_volume_size: u32,
    /// Legacy, UEFI or SecureBoot [default: Legacy]
    #[arg(long, value_name = "TYPE")]
    boot_type: Option<String>,
    /// The project that the VMs belong to, by name or UUID.
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// A category for the VMs.
    #[arg(long, value_parser = pair, value_name = "KEY=VALUE")]
    category: Vec<(String, String)>,
    /// The cluster's failure domains to spread over. Without any, all of them.
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    failure_domains: Vec<String>,
}

impl Cluster {
    pub(super) fn describe(&self, draft: &mut Draft) -> Result<()> {
        let (address, port) = &self.prism_central;
        let central = json!({
            "address": address,
            "port": port,
            "credentialsSecret": draft.credentials(self.credentials())?,
            "trustBundle": draft.trust_bundle_in("cloud-ca", self.prism_ca_file.as_deref())?,
        });
        let domain = json!({
            "name": "default",
            "prismElement": identifier(&self.prism_element),
            "subnets": self.subnet.iter().map(|subnet| identifier(subnet)).collect::<Vec<_>>(),
            "storageContainer": self.storage_container.as_deref().map(identifier),
        });
        let nutanix = json!({ "prismCentral": central, "failureDomains": [domain] });
        draft.set_spec(json!({ "platform": { "nutanix": nutanix } }));
        self.vips.describe(draft);
        draft.add_pool(self.pool.block());
        Ok(())
    }

    fn credentials(&self) -> Result<BTreeMap<String, String>> {
        let user =
            self.prism_user.as_deref().context("Prism Central needs a user: give --prism-user")?;
        let password = match (&self.password, &self.prism_password_file) {
            (Some(typed), _) => Some(typed.clone()),
            (_, Some(path)) => Some(files::text(path)?.trim_end_matches('\n').into()),
            _ => env::var("NUTANIX_PASSWORD").ok(),
        };
        let remedy =
            "Prism Central needs a password: give --prism-password-file or NUTANIX_PASSWORD";
        Ok(credentials(user, &password.filter(|password| !password.is_empty()).context(remedy)?))
    }
}

impl Pool {
    pub(super) fn block(&self) -> Value {
        let categories =
            self.category.iter().map(|(key, value)| json!({ "key": key, "value": value }));
        json!({ "nutanix": {
            "sockets": self.sockets,
            "coresPerSocket": self.cores_per_socket,
            "memoryMiB": self.memory_mib,
            "osDisk": { "diskSizeGiB": self.root_volume_size },
            "bootType": self.boot_type,
            "project": self.project.as_deref().map(identifier),
            "categories": categories.collect::<Value>(),
            "failureDomains": self.failure_domains,
        } })
    }
}

/// The keys of the Secret, as Nutanix's own tools write them.
pub(crate) fn credentials(username: &str, password: &str) -> BTreeMap<String, String> {
    let data = json!({ "prismCentral": { "username": username, "password": password } });
    [("credentials".into(), json!([{ "type": "basic_auth", "data": data }]).to_string())].into()
}

pub(crate) fn identifier(text: &str) -> Value {
    json!({ if hangar_cloud_nutanix::is_uuid(text) { "uuid" } else { "name" }: text })
}

/// Parses Prism Central's host and port, also from a URL that was copied from a browser.
pub(crate) fn endpoint(text: &str) -> Result<(String, u16), &'static str> {
    let authority =
        text.trim().trim_start_matches("https://").split('/').next().unwrap_or_default();
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') && authority.parse::<Ipv6Addr>().is_err() => {
            (host, port.parse().ok())
        }
        _ => (authority, Some(DEFAULT_PORT)),
    };
    let found =
        port.filter(|_| !host.is_empty()).map(|port| (host.trim_matches(['[', ']']).into(), port));
    found.ok_or("write a name or an address, such as prism.example.com or 10.0.0.5:9440")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_may_have_a_scheme_a_port_and_either_family() {
        for (text, host, port) in [
            ("pc.example.com", "pc.example.com", 9440),
            ("https://pc.example.com:443/console/", "pc.example.com", 443),
            ("2001:db8::1", "2001:db8::1", 9440),
            ("[2001:db8::1]", "2001:db8::1", 9440),
            ("[2001:db8::1]:1", "2001:db8::1", 1),
        ] {
            assert_eq!(endpoint(text), Ok((host.into(), port)));
        }
        assert!(["", "pc:https", "http://pc"].iter().all(|text| endpoint(text).is_err()));
    }
}
