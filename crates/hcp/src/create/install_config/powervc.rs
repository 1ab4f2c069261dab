//! `platform.powervc`

use std::env;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::fields::Fields;
use crate::create::{
    draft::Draft,
    platforms::powervc::{DEFAULT_CLOUD, credentials},
};

const BLOCK: &str = "platform.powervc";

/// Reads the cluster's settings, and returns the installer's defaults for a worker, which are
/// empty.
pub(super) fn cluster(file: &mut Fields, draft: &mut Draft) -> Result<Value> {
    let from_environment = env::var("OS_CLOUD").ok().filter(|cloud| !cloud.is_empty());
    let cloud = file.text(&format!("{BLOCK}.cloud"))?.or(from_environment);
    let cloud = cloud.as_deref().unwrap_or(DEFAULT_CLOUD);
    for field in ["externalNetwork", "apiFloatingIP", "ingressFloatingIP"] {
        file.leave_out(&format!("{BLOCK}.{field}"), "PowerVC has no floating addresses");
    }
    file.leave_out(&format!("{BLOCK}.externalDNS"), "the site's DHCP server names the resolvers");
    let powervc = json!({
        "cloud": cloud,
        "machinesSubnet": subnet(file)?,
        "credentialsSecret": draft.credentials(credentials(cloud, None, None))?,
    });
    draft.set_spec(json!({ "platform": { "powervc": powervc } }));
    Ok(json!({}))
}

fn subnet(file: &mut Fields) -> Result<String> {
    let old = format!("{BLOCK}.machinesSubnet");
    let port = format!("{BLOCK}.controlPlanePort.fixedIPs[0].subnet");
    let is_named = file.text(&format!("{port}.name"))?.is_some();
    match (file.text(&old)?, file.text(&format!("{port}.id"))?) {
        (Some(one), Some(other)) if one != other => {
            bail!(file.error_at(&old, "differs from the subnet in controlPlanePort: keep one"))
        }
        (Some(id), _) | (_, Some(id)) => Ok(id),
        _ if is_named => bail!(file.error_at(&port, "Hangar finds a subnet by its id: give that")),
        _ => Err(file.missing(&old)),
    }
}

pub(super) fn pool(file: &mut Fields, path: &str) -> Result<Value> {
    Ok(json!({
        "computeTemplate": file.text(&format!("{path}.type"))?,
        "zones": file.texts(&format!("{path}.zones"))?,
    }))
}
