//! Golden files of what is rendered, so that a change's effect on it shows in the diff.
//!
//! After an intended change, run these tests with `INSTA_UPDATE=always` and review `snapshots/`.
//! Secrets and files are shown decoded, and random values as `<placeholders>`.

use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_crds::release::UserDataFormat;
use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::{
    DIGEST, Manifest,
    access::Access,
    add_ons,
    control_plane::ControlPlane,
    machine::{machine, template},
    machine_config::MachineConfig,
    record::Record,
    samples::{pool, settled, validated},
    strategy::Names,
    user_data::{BootstrapToken, Joining},
    workload::CONFIG_DIGEST,
};

/// Fields whose values derive from random ones.
const DERIVED_FIELDS: [&str; 4] = [DIGEST, CONFIG_DIGEST, "password", "htpasswd"];

/// The random values in a record, each with its placeholder.
struct Placeholders(Vec<(String, String)>);

impl Placeholders {
    fn of(record: &Record) -> Self {
        let stored = json!(record);
        let mut placeholders = Self(vec![(record.mark.clone(), "<mark>".into())]);
        for field in ["authorities", "leaves", "tokenKeys", "keyring"] {
            placeholders.add(field, &stored[field]);
        }
        let key_names = record.keyring.keys().map(|key| (key.name(), "<key name>".into()));
        placeholders.0.extend(key_names);
        placeholders
    }

    /// Names each string by its path in the record, which shows where each key and CA is used.
    fn add(&mut self, path: &str, value: &Value) {
        match value {
            Value::String(text) => {
                self.0.push((text.clone(), format!("<{path}>")));
                self.0.push((BASE64_STANDARD.encode(text), format!("<{path} in base64>")));
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.add(&format!("{path}.{name}"), field);
                }
            }
            _ => {}
        }
    }

    fn apply(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                for (random, placeholder) in &self.0 {
                    *text = text.replace(random, placeholder);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply(item)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    if DERIVED_FIELDS.contains(&name.as_str()) {
                        *field = json!("<derived>");
                    } else {
                        self.apply(field);
                    }
                }
            }
            _ => {}
        }
    }
}

fn to_yaml(mut value: Value, record: &Record) -> String {
    Placeholders::of(record).apply(&mut value);
    serde_saphyr::to_string(&value).unwrap()
}

/// A file's content, from base64. JSON and kubeconfigs are parsed, so that each field gets a line.
fn decoded(name: &str, encoded: &str) -> Value {
    let text = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    if name.ends_with(".json") {
        serde_json::from_str(&text).unwrap()
    } else if name.ends_with("kubeconfig") {
        serde_saphyr::from_str(&text).unwrap()
    } else {
        text.into()
    }
}

fn documents(manifests: impl Iterator<Item = Manifest>, record: &Record) -> String {
    let document = |Manifest { mut body, .. }| {
        if body["kind"] == "Secret" {
            for (name, file) in body["data"].as_object_mut().unwrap() {
                *file = decoded(name, file.as_str().unwrap());
            }
        }
        to_yaml(body, record)
    };
    manifests.map(document).collect::<Vec<_>>().join("---\n")
}

/// Renders twice, with new keys, to catch a random value that has no placeholder.
fn stable(render: impl Fn() -> String) -> String {
    let text = render();
    let again = render();
    assert_eq!(text.lines().zip(again.lines()).find(|(one, other)| one != other), None);
    text
}

fn control_plane(policy: &str) -> String {
    let validated = validated(json!({ "controllerAvailabilityPolicy": policy }));
    let record = settled(&validated);
    let plane = ControlPlane::new(&validated, &record).unwrap();
    let workloads = plane.workloads.into_iter().map(|(_, workload)| workload);
    documents(plane.supporting.into_iter().chain(workloads), &record)
}

/// With a domain and a registry, so that the optional add-ons are rendered too.
fn all_add_ons() -> String {
    let mut validated = validated(json!({
        "dns": { "baseDomain": "example.com" },
        "imageRegistry": { "size": "10Gi" },
    }));
    validated.operator_config.registry_image = "hangar.test/registry:1".into();
    let names = Names {
        domain: "one.example.com".into(),
        api: Some("192.0.2.1".into()),
        apps: Some("192.0.2.2".into()),
    };
    let mut record = settled(&validated);
    record.names = Some(names);
    let access = Access::new(&record, &validated.inputs.node).unwrap();
    let required = add_ons::manifests(&validated, &access).unwrap();
    let optional = add_ons::optional(&validated, &record).map(|add_on| add_on.manifests);
    documents(required.into_iter().chain(optional.concat()), &record)
}

/// With a proxy, a mirror, a pull secret, an SSH key, a taint and a time server.
fn user_data(format: UserDataFormat) -> String {
    let mut validated = validated(json!({
        "configuration": { "proxy": { "httpsProxy": "http://proxy.test:3128" } },
        "imageContentSources": [{ "source": "registry.k8s.io", "mirrors": ["mirror.test/k8s"] }],
    }));
    validated.inputs.node.pull_secret = Some(r#"{"auths":{}}"#.into());
    validated.inputs.node.ssh_keys = vec!["ssh-ed25519 AAAAC3 ops".into()];
    let node = &validated.inputs.node;
    let pool = pool(json!({
        "taints": [{ "key": "gpu", "effect": "NoSchedule" }],
        "additionalNTPSources": ["time.test"],
    }));
    let config = MachineConfig::read(&pool, &[].into()).unwrap();
    let mut template = template(&pool, node, &config, &validated.release.spec).unwrap();
    template.user_data = format;
    let record = settled(&validated);
    let mut machine = machine(&pool, &record.mark, &template).unwrap();
    machine.metadata.name = Some("one-abcde".into());
    let access = Access::new(&record, node).unwrap();
    let joining = Joining {
        machine: &machine,
        config: &config,
        network: &validated.network,
        access: &access,
    };
    let token = BootstrapToken::from_text("abcdef.0123456789abcdef").unwrap();
    let text = joining.user_data(&token).unwrap();

    let (header, files, content) = match format {
        UserDataFormat::CloudInit => ("#cloud-config\n", "/write_files", "/content"),
        UserDataFormat::Ignition => ("", "/storage/files", "/contents/source"),
    };
    let mut document: Value = serde_json::from_str(text.strip_prefix(header).unwrap()).unwrap();
    for file in document.pointer_mut(files).unwrap().as_array_mut().unwrap() {
        let path = file["path"].as_str().unwrap().to_owned();
        let content = file.pointer_mut(content).unwrap();
        *content = decoded(&path, content.as_str().unwrap().trim_start_matches("data:;base64,"));
    }
    format!("{header}{}", to_yaml(document, &record))
}

#[test]
fn single_replica_control_plane() {
    assert_snapshot!(stable(|| control_plane("SingleReplica")));
}

#[test]
fn highly_available_control_plane() {
    assert_snapshot!(stable(|| control_plane("HighlyAvailable")));
}

#[test]
fn add_ons() {
    assert_snapshot!(stable(all_add_ons));
}

#[test]
fn cloud_init_user_data() {
    assert_snapshot!(stable(|| user_data(UserDataFormat::CloudInit)));
}

#[test]
fn ignition_user_data() {
    assert_snapshot!(stable(|| user_data(UserDataFormat::Ignition)));
}
