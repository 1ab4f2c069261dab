//! Checks of a HostedCluster and a NodePool on bare metal that need no knowledge of the hosts.

use hangar_crds::{HostedCluster, NodePool};
use hangar_egress::guard_url;

use crate::{Problems, syntax};

const PATH: &str = "spec.platform.agent";

pub(crate) fn check_cluster(cluster: &HostedCluster, problems: &mut Problems) {
    let named = cluster.spec.platform.agent.as_ref().map(|agent| &agent.agent_namespace);
    if let Some(name) = named.filter(|name| !name.is_empty() && !syntax::is_dns_label(name)) {
        let remedy = format!("{name:?} cannot name a namespace: use a-z, 0-9 and -");
        problems.add(format!("{PATH}.agentNamespace"), remedy);
    }
}

pub(crate) fn check_pool(pool: &NodePool, problems: &mut Problems) {
    let Some(agent) = &pool.spec.platform.agent else { return };
    if let Some(selector) = &agent.agent_label_selector {
        problems.note(format!("{PATH}.agentLabelSelector"), selector.parse());
    }
    if let Some(image) = &agent.image {
        problems.note(format!("{PATH}.image.url"), check_url(&image.url));
        problems.note(format!("{PATH}.image.checksum"), check_checksum(&image.checksum));
    }
}

/// Why a host could not download or verify an image.
#[derive(Debug, PartialEq, thiserror::Error)]
enum ImageError {
    #[error("{0}")]
    Refused(String),
    #[error("hosts download over HTTP: give an http:// or https:// URL")]
    NotHttp,
    #[error("give the image's SHA-256, SHA-512 or MD5 in hex, or the URL of a file with it")]
    Checksum,
}

fn check_url(url: &str) -> Result<(), ImageError> {
    match url.split_once("://") {
        Some(("http" | "https", _)) => {
            guard_url(url).map_err(|error| ImageError::Refused(error.to_string()))
        }
        _ => Err(ImageError::NotHttp),
    }
}

fn check_checksum(checksum: &str) -> Result<(), ImageError> {
    let is_digest = checksum.bytes().all(|byte| byte.is_ascii_hexdigit());
    match checksum.len() {
        32 | 64 | 128 if is_digest => Ok(()),
        _ if checksum.contains("://") => check_url(checksum),
        _ => Err(ImageError::Checksum),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        fixtures::{cluster, pool},
        validate_cluster, validate_pool,
    };

    #[test]
    fn a_pool_names_a_usable_image_and_selector() {
        let validate = |agent: Value| {
            let platform = json!({ "type": "Agent", "agent": agent });
            validate_pool(&pool(json!({ "platform": platform, "replicas": 1 })), None, None)
        };
        let image = |url, checksum: &str| json!({ "image": { "url": url, "checksum": checksum } });
        let selector = |operator, values: &[&str]| {
            let requirement = json!({ "key": "rack", "operator": operator, "values": values });
            json!({ "agentLabelSelector": { "matchExpressions": [requirement] } })
        };
        let url = "https://images.test/node.raw";
        let digest = "ab".repeat(32);
        for sound in [image(url, &digest), image(url, url), selector("Exists", &[]), Value::Null] {
            assert_eq!(validate(sound), Ok(()));
        }
        for (agent, expected) in [
            (image("oci://images.test/node", &digest), "image.url: hosts download over HTTP"),
            (image("http://169.254.169.254/a", &digest), "image.url: 169.254.169.254 is"),
            (image(url, &format!("sha256:{digest}")), "image.checksum: give the image's"),
            (selector("Near", &["a"]), "use In or NotIn with values"),
            (selector("In", &[]), "use In or NotIn with values"),
        ] {
            validate(agent).unwrap_err().assert_only(expected);
        }
    }

    #[test]
    fn the_hosts_namespace_is_a_name() {
        let platform = json!({ "type": "Agent", "agent": { "agentNamespace": "../a" } });
        let problems = validate_cluster(&cluster(json!({ "platform": platform })), None);
        problems.unwrap_err().assert_only("agentNamespace: \"../a\" cannot name a namespace");
    }
}
