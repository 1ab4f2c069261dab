use std::{collections::BTreeMap, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::{
    machine::{machine, template},
    samples::{pool, settled, validated},
};

fn user_data(format: UserDataFormat, spec: Value, pull_secret: Option<&str>) -> String {
    let mut validated = validated(spec);
    validated.inputs.node.pull_secret = pull_secret.map(Into::into);
    let node = &validated.inputs.node;
    let pool = pool(json!({ "taints": [{ "key": "gpu", "effect": "NoSchedule" }] }));
    let config = MachineConfig::default();
    let mut template = template(&pool, node, &config, &validated.release.spec).unwrap();
    template.user_data = format;
    let machine = machine(&pool, "mark", &template).unwrap();
    let joining = Joining {
        machine: &machine,
        config: &config,
        network: &validated.network,
        access: &Access::new(&settled(&validated), node).unwrap(),
    };
    joining.user_data(&BootstrapToken::generate(&machine).unwrap()).unwrap()
}

/// Each file's mode and text, by path.
fn files_in(cloud_config: &str) -> BTreeMap<String, (String, String)> {
    let config: Value = serde_saphyr::from_str(cloud_config).unwrap();
    let file = |file: &Value| {
        let field = |name: &str| file[name].as_str().unwrap().to_owned();
        let text = String::from_utf8(BASE64_STANDARD.decode(field("content")).unwrap()).unwrap();
        (field("path"), (field("permissions"), text))
    };
    config["write_files"].as_array().unwrap().iter().map(file).collect()
}

#[test]
fn credentials_are_for_root_alone_and_no_private_key_leaves() {
    let files = files_in(&user_data(UserDataFormat::CloudInit, json!({}), Some("{}")));
    assert_eq!(files["/var/lib/kubelet/config.json"], ("0600".into(), "{}".into()));
    assert_eq!(files["/etc/kubernetes/hangar/bootstrap.kubeconfig"].0, "0600");
    assert!(files["/etc/kubernetes/hangar/kubelet.json"].1.contains(r#""key":"gpu""#));
    assert!(
        files.values().all(|(_, text)| !text.contains("PRIVATE KEY") && !text.contains("key-data"))
    );
}

#[test]
fn plain_user_data_fits_the_smallest_clouds_limit() {
    for format in [UserDataFormat::CloudInit, UserDataFormat::Ignition] {
        let size = user_data(format, json!({}), None).len();
        assert!(size < 16 * 1024, "{format:?} takes {size} bytes");
    }
}

#[test]
fn the_clusters_own_addresses_bypass_the_proxy() {
    let proxy = json!({ "httpsProxy": "http://proxy.test:3128", "noProxy": "a.test, .b.test" });
    let spec = json!({ "configuration": { "proxy": proxy } });
    let files = files_in(&user_data(UserDataFormat::CloudInit, spec, None));
    let expected = "http_proxy=\"\"\nhttps_proxy=\"http://proxy.test:3128\"\nno_proxy=\"localhost,\
        127.0.0.1,.svc,.cluster.local,192.0.2.1,172.20.0.1,10.132.0.0/14,172.31.0.0/16,a.test,.b.test\"\n";
    assert_eq!(files["/etc/kubernetes/hangar/proxy.env"].1, expected);
    assert!(files["/etc/kubernetes/hangar/node.env"].1.contains("RESTART_RUNTIME=\"true\""));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn the_shell_reads_a_value_as_it_was_written(value in r#"[x-z "'`$\\(){};#!*é]{0,24}"#) {
        let script = format!("{}printf %s \"$VALUE\"", environment_file([("VALUE", &*value)]));
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), value);
    }

    #[test]
    fn an_ssh_key_stays_one_string(key in r#"[a-z "':#{}\[\]\n-]{1,24}"#) {
        let inventory = Inventory { ssh_keys: vec![key], ..Inventory::default() };
        let text = formats::cloud_init("node", Vec::new(), &inventory, Default::default());
        let config: Value = serde_saphyr::from_str(&text).unwrap();
        prop_assert_eq!(&config["ssh_authorized_keys"], &json!(inventory.ssh_keys));
    }
}
