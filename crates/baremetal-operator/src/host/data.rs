//! The Secrets that a host's spec names for its first boot, and for its agent's network.
//!
//! No message here quotes what a Secret holds.

use std::collections::BTreeMap;

use hangar_controller_kit::{Context, explain};
use hangar_crds::{BareMetalHost, bare_metal_host::NamespacedRef};
use hangar_host_protocol::ConfigDrive;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use crate::host::secrets;

const PREPROVISIONING: &str = "spec.preprovisioningNetworkDataName";

/// What is wrong with a Secret that a host names. `path` is the field of the spec that names it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum DataError {
    #[error("{path} is in another namespace: put the Secret beside the host")]
    OtherNamespace { path: &'static str },
    #[error("the Secret {name} in {path} does not exist: create it")]
    NotFound { name: String, path: &'static str },
    #[error("cannot read the Secret {name}: {cause}")]
    Unreadable { name: String, cause: String },
    #[error("the Secret in {path} has no key {key} or value: add one")]
    MissingKey { path: &'static str, key: &'static str },
    #[error(
        "the Secret in {path} holds nmstate, which is not read: give OpenStack's \
         network_data.json under the key networkData"
    )]
    Nmstate { path: &'static str },
    #[error("the Secret in {path} is not a mapping in JSON or YAML: fix it")]
    NotAMapping { path: &'static str },
}

type Keys = BTreeMap<String, ByteString>;

pub(super) fn names(host: &BareMetalHost) -> impl Iterator<Item = &str> {
    let spec = &host.spec;
    let references = [&spec.user_data, &spec.network_data, &spec.meta_data].into_iter().flatten();
    let names = references.map(|it| &it.name).chain([&spec.preprovisioning_network_data_name]);
    names.flatten().map(String::as_str)
}

pub(super) async fn agent_network(
    context: &Context,
    host: &BareMetalHost,
) -> Result<Option<String>, DataError> {
    let name = host.spec.preprovisioning_network_data_name.clone();
    let reference = name.map(|name| NamespacedRef { name: Some(name), namespace: None });
    let keys = read(context, host, PREPROVISIONING, &reference).await?;
    keys.map_or(Ok(None), |keys| network_data(PREPROVISIONING, keys))
}

pub(super) async fn config_drive(
    context: &Context,
    host: &BareMetalHost,
) -> Result<ConfigDrive, DataError> {
    let required = async |path: &'static str, key: &'static str, reference| {
        let keys = read(context, host, path, reference).await?;
        keys.map(|keys| value(keys, key).ok_or(DataError::MissingKey { path, key })).transpose()
    };
    let user_data = required("spec.userData", "userData", &host.spec.user_data).await?;
    let own_meta_data = required("spec.metaData", "metaData", &host.spec.meta_data).await?;
    let network_data =
        match read(context, host, "spec.networkData", &host.spec.network_data).await? {
            Some(keys) => network_data("spec.networkData", keys)?,
            None => agent_network(context, host).await?,
        };
    Ok(ConfigDrive { meta_data: meta_data(host, own_meta_data)?, network_data, user_data })
}

async fn read(
    context: &Context,
    host: &BareMetalHost,
    path: &'static str,
    reference: &Option<NamespacedRef>,
) -> Result<Option<Keys>, DataError> {
    let Some(NamespacedRef { name: Some(name), namespace }) = reference else { return Ok(None) };
    let own = host.namespace().unwrap_or_default();
    if name.is_empty() {
        return Ok(None);
    }
    if namespace.as_ref().is_some_and(|named| !named.is_empty() && *named != own) {
        return Err(DataError::OtherNamespace { path });
    }
    match secrets::read(context, &own, name).await {
        Ok(Some(Secret { data, .. })) => Ok(Some(data.unwrap_or_default())),
        Ok(None) => Err(DataError::NotFound { name: name.clone(), path }),
        Err(error) => Err(DataError::Unreadable { name: name.clone(), cause: explain(&error) }),
    }
}

fn value(mut keys: Keys, key: &str) -> Option<Vec<u8>> {
    keys.remove(key).or_else(|| keys.remove("value")).map(|bytes| bytes.0)
}

fn network_data(path: &'static str, keys: Keys) -> Result<Option<String>, DataError> {
    let has_nmstate = keys.contains_key("nmstate");
    match value(keys, "networkData") {
        Some(bytes) => {
            let fields = mapping(path, &bytes)?;
            Ok((!fields.is_empty()).then(|| Value::Object(fields).to_string()))
        }
        None if has_nmstate => Err(DataError::Nmstate { path }),
        None => Ok(None),
    }
}

fn meta_data(host: &BareMetalHost, own: Option<Vec<u8>>) -> Result<String, DataError> {
    let names = ["name", "metal3-name", "local-hostname", "local_hostname"];
    let mut fields: Map<_, _> =
        names.into_iter().map(|key| (key.into(), json!(host.name_any()))).collect();
    fields.insert("uuid".into(), json!(host.uid()));
    fields.insert("metal3-namespace".into(), json!(host.namespace()));
    fields.extend(mapping("spec.metaData", &own.unwrap_or_default())?);
    Ok(Value::Object(fields).to_string())
}

fn mapping(path: &'static str, bytes: &[u8]) -> Result<Map<String, Value>, DataError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(DataError::NotAMapping { path });
    }
    if text.trim_ascii().is_empty() {
        return Ok(Map::new());
    }
    let from_yaml = || serde_saphyr::from_str(&text).ok();
    let fields = serde_json::from_str(&text).ok().or_else(from_yaml);
    fields.ok_or(DataError::NotAMapping { path })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(key: &str, text: &str) -> Keys {
        Keys::from([(key.into(), ByteString(text.into()))])
    }

    #[test]
    fn the_users_metadata_wins_over_the_defaults() {
        let metadata = json!({ "name": "one", "namespace": "rack", "uid": "u" });
        let host = json!({ "metadata": metadata, "spec": { "online": true } });
        let host = serde_json::from_value(host).unwrap();
        let text = meta_data(&host, Some("local-hostname: mine\nrow: 7".into())).unwrap();
        let expected = json!({
            "name": "one", "metal3-name": "one", "metal3-namespace": "rack", "uuid": "u",
            "local_hostname": "one", "local-hostname": "mine", "row": 7,
        });
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), expected);
    }

    #[test]
    fn network_data_is_json_whatever_it_was_written_in() {
        let links = Ok(Some(r#"{"links":[]}"#.to_owned()));
        for text in ["links: []", "\u{feff}links: []\r\n", "{\n\t\"links\": []\n}"] {
            assert_eq!(network_data("x", keys("networkData", text)), links, "{text:?}");
        }
        assert_eq!(network_data("x", keys("value", "links: []")), links);
        assert_eq!(network_data("x", keys("other", "links: []")), Ok(None));
        assert_eq!(network_data("x", keys("networkData", "\n")), Ok(None));
        assert!(
            network_data("x", keys("nmstate", "a: b")).unwrap_err().to_string().contains("nmstate")
        );
        assert!(
            !network_data("x", keys("value", "[hunter2"))
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
    }
}
