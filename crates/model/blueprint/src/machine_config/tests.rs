use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::samples::pool;

const DOCUMENTS: &str = r#"
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata: { name: one, labels: { machineconfiguration.openshift.io/role: worker } }
spec:
  fips: false
  kernelArguments: null
  config:
    ignition: { version: 3.2.0, security: { tls: {} } }
    storage:
      files:
        - { path: /etc/motd, mode: 0600, overwrite: true, contents: { source: "data:,hello%20you" } }
    systemd:
      units:
        - { name: one.service, enabled: true, contents: "[Service]" }
        - { name: kubelet.service, dropins: [{ name: 10-more.conf, contents: "[Unit]" }] }
---
kind: KubeletConfig
spec: { machineConfigPoolSelector: { matchLabels: { a: b } }, kubeletConfig: { maxPods: 50 } }
---
#cloud-config
write_files: [{ path: /etc/issue, encoding: b64, content: aGk=, permissions: "0640" }]
ntp: { enabled: true, servers: [time.example] }
runcmd: [date]
"#;

fn read(bytes: impl Into<Vec<u8>>) -> Result<MachineConfig, InputError> {
    let pool = pool(json!({ "config": [{ "name": "tuned" }] }));
    let keys = BTreeMap::from([("config".to_owned(), bytes.into())]);
    MachineConfig::read(&pool, &references(&pool).map(|source| (source, keys.clone())).collect())
}

fn machine_config(spec: Value) -> String {
    json!({ "kind": "MachineConfig", "spec": spec }).to_string()
}

fn file(file: Value) -> String {
    machine_config(json!({ "config": { "storage": { "files": [file] } } }))
}

fn gzipped(bytes: &[u8]) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    let source = format!("data:;base64,{}", BASE64_STANDARD.encode(encoder.finish().unwrap()));
    file(json!({ "path": "/a", "contents": { "compression": "gzip", "source": source } }))
}

#[test]
fn each_kind_of_document_is_read() {
    let config = read(DOCUMENTS).unwrap();
    let files = config
        .files
        .values()
        .map(|f| format!("{} {:o} {}", f.path, f.mode, yaml::text(&f.content.0)));
    let expected = [
        "/etc/issue 640 hi",
        "/etc/motd 600 hello you",
        "/etc/systemd/system/kubelet.service.d/10-more.conf 644 [Unit]",
        "/etc/systemd/system/one.service 644 [Service]",
    ];
    assert_eq!(files.collect::<Vec<_>>(), expected);
    let rest = json!([config.units, config.kubelet, config.ntp_sources, config.cloud_init]);
    let expected = json!([{ "one.service": "Enabled" }, { "maxPods": 50 }, ["time.example"], { "runcmd": ["date"] }]);
    assert_eq!(rest, expected);
    assert_eq!(read(gzipped(b"\xff\0")).unwrap().files["/a"].content.0, b"\xff\0");
}

/// If this fails, upgrading Hangar would roll every pool that has a configuration.
#[test]
fn the_digest_is_pinned_and_ignores_how_the_file_was_saved() {
    let utf16 = [0xfeff].into_iter().chain(DOCUMENTS.encode_utf16()).flat_map(u16::to_le_bytes);
    let windows = format!("\u{feff}# a note\n{DOCUMENTS}---\n").replace('\n', "\r\n");
    for saved in [DOCUMENTS.into(), windows.into(), Vec::from_iter(utf16)] {
        assert_eq!(read(saved).unwrap().digest().unwrap(), "a5cee10bfa9cd2dd");
    }
}

#[test]
fn what_cannot_be_used_is_named_with_its_place() {
    for (text, expected) in [
        (
            machine_config(json!({ "kernelArguments": ["quiet"] })),
            "config, line 1, spec.kernelArguments: cannot",
        ),
        (
            machine_config(json!({ "config": { "storage": { "disks": [{}] } } })),
            "storage.disks: cannot",
        ),
        (
            file(json!({ "path": "/a", "contents": { "source": "https://a.example" } })),
            "must be a data: URL",
        ),
        (file(json!({ "path": "/a", "user": { "name": "me" } })), "files[0].user.name: cannot"),
        (file(json!({ "path": "/a", "mode": "rw" })), "files[0].mode: has the wrong type"),
        (file(json!({ "path": "/a", "mode": 644 })), "in octal"),
        (file(json!({ "path": "/etc/../a" })), "plain absolute path"),
        (file(json!({ "path": "/etc/kubernetes/hangar/join.sh" })), "Hangar's to write"),
        (gzipped(&vec![0; 4 * MAX_BYTES]), "exceed 512 KiB"),
        (
            "kind: KubeletConfig\nspec: { kubeletConfig: { authentication: {} } }".into(),
            "Hangar's to set",
        ),
        ("kind: ContainerRuntimeConfig".into(), "ContainerRuntimeConfig cannot be used"),
        ("hostname: other".into(), "hostname: is Hangar's to set"),
        ("ntp: { servers: ['a;b'] }".into(), "host names or addresses"),
        ("---\n---\nsecret: [".into(), "line 2: the document is not valid YAML"),
        ("just words".into(), "must be a mapping"),
    ] {
        let Err(InputError::Invalid(problems)) = read(&*text) else { panic!("{text} is accepted") };
        assert!(problems.to_string().contains(expected), "{problems}");
    }
}

#[test]
fn a_missing_config_map_is_awaited_and_first_boot_modules_need_a_first_boot() {
    let in_place =
        pool(json!({ "config": [{ "name": "a" }], "management": { "upgradeType": "InPlace" } }));
    assert!(matches!(
        MachineConfig::read(&in_place, &Contents::new()),
        Err(InputError::Missing(_))
    ));
    let config = read(DOCUMENTS).unwrap();
    let replacing = pool(json!({}));
    assert_eq!(config.check_for(&replacing, UserDataFormat::CloudInit), Ok(()));
    assert!(config.check_for(&replacing, UserDataFormat::Ignition).is_err());
    assert!(config.check_for(&in_place, UserDataFormat::CloudInit).is_err());
}

proptest! {
    #[test]
    fn a_damaged_document_causes_no_panic(at in 0..DOCUMENTS.len(), cut in 0..40usize, junk in ".{0,4}") {
        let end = (at + cut).min(DOCUMENTS.len());
        if let Err(refusal) = read([&DOCUMENTS[..at], &junk, &DOCUMENTS[end..]].concat()) {
            prop_assert!(refusal.to_string().contains("ConfigMap tuned"), "{refusal}");
        }
    }
}
