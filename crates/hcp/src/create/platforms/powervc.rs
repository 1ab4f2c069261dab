use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use hangar_cloud_powervc::{Config, extract_cloud};
use serde_json::{Value, json};

use super::Vips;
use crate::{create::draft::Draft, files, output};

pub(crate) const DEFAULT_CLOUD: &str = "powervc";
const CLOUDS: &str = "clouds.yaml";

#[derive(Args)]
#[group(skip)]
pub(crate) struct Cluster {
    /// The ID of the workers' subnet. Give its range in --machine-cidr.
    #[arg(long, value_name = "ID")]
    machines_subnet: String,
    /// The entry of clouds.yaml to use.
    #[arg(long, alias = "openstack-cloud", env = "OS_CLOUD", default_value = DEFAULT_CLOUD)]
    cloud: String,
    /// A clouds.yaml. Without one, it is found where OpenStack's tools look.
    #[arg(long, alias = "openstack-credentials-file", value_name = "FILE")]
    clouds_file: Option<PathBuf>,
    /// The CA certificates that verify PowerVC, in place of the entry's cacert.
    #[arg(long, alias = "openstack-ca-cert-file", value_name = "FILE")]
    ca_cert_file: Option<PathBuf>,
    #[command(flatten)]
    vips: Vips,
    #[command(flatten)]
    pool: Pool,
}

#[derive(Args)]
#[group(skip)]
pub(crate) struct Pool {
    /// The compute template that sizes each machine.
    #[arg(long, alias = "openstack-node-flavor", value_name = "NAME")]
    compute_template: String,
    /// The host groups to spread over.
    #[arg(
        long,
        alias = "openstack-node-availability-zone",
        value_delimiter = ',',
        value_name = "NAME"
    )]
    zones: Vec<String>,
}

impl Cluster {
    pub(super) fn describe(&self, draft: &mut Draft) -> Result<()> {
        let found =
            credentials(&self.cloud, self.clouds_file.clone(), self.ca_cert_file.as_deref());
        let powervc = json!({
            "credentialsSecret": draft.credentials(found)?,
            "cloud": self.cloud,
            "machinesSubnet": self.machines_subnet,
        });
        draft.set_spec(json!({ "platform": { "powervc": powervc } }));
        self.vips.describe(draft);
        draft.add_pool(self.pool.block());
        Ok(())
    }
}

impl Pool {
    pub(super) fn block(&self) -> Value {
        json!({ "powervc": { "computeTemplate": self.compute_template, "zones": self.zones } })
    }
}

/// The keys of the Secret: one entry of `clouds.yaml`, and the files that it names.
pub(crate) fn credentials(
    cloud: &str,
    file: Option<PathBuf>,
    ca: Option<&Path>,
) -> Result<BTreeMap<String, String>> {
    let path = file.or_else(|| find("clouds", Some("OS_CLIENT_CONFIG_FILE"))).context(
        "there is no clouds.yaml in this directory, ~/.config/openstack or /etc/openstack: put it \
         in one, or set OS_CLIENT_CONFIG_FILE",
    )?;
    let mut found = BTreeMap::from([(CLOUDS.to_owned(), files::text(&path)?)]);
    for (stem, variable) in [("secure", Some("OS_CLIENT_SECURE_FILE")), ("clouds-public", None)] {
        if let Some(other) = find(stem, variable) {
            found.insert(format!("{stem}.yaml"), files::text(&other)?);
        }
    }
    let unusable = |problem| anyhow!("{}: {problem}", path.display());
    let (entry, mut named) = extract_cloud(&found, cloud).map_err(unusable)?;
    named.extend(ca.map(|ca| ("cacert", ca.into())));
    let mut secret = BTreeMap::from([(CLOUDS.to_owned(), entry)]);
    for (key, file) in named {
        let text =
            files::text(&file).with_context(|| format!("for the {key} of {}", path.display()))?;
        secret.insert(key.into(), text);
    }
    output::progress(format!("PowerVC is {}", Config::read(&secret, cloud).map_err(unusable)?));
    Ok(secret)
}

/// Looks for a configuration file in the order that openstacksdk does, on every operating system.
fn find(stem: &str, variable: Option<&str>) -> Option<PathBuf> {
    let named = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let at_home = |path| env::home_dir().map(|home| home.join(path));
    let directories = [
        Some(".".into()),
        named("XDG_CONFIG_HOME").map(|config| config.join("openstack")),
        named("LOCALAPPDATA").map(|data| data.join("OpenStack/openstack")),
        at_home("Library/Application Support/openstack"),
        at_home(".config/openstack"),
        Some("/etc/xdg/openstack".into()),
        Some("/etc/openstack".into()),
    ];
    let mut files = directories.into_iter().flatten().flat_map(|directory: PathBuf| {
        ["yaml", "yml", "json"].map(|extension| directory.join(stem).with_extension(extension))
    });
    variable.and_then(named).or_else(|| files.find(|file| file.is_file()))
}
