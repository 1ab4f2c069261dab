//! The two forms of user data.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::File;

/// For images with no kubelet. The drop-in gives it everything else.
const KUBELET_UNIT: &str = "\
[Unit]
Description=Kubernetes node agent

[Install]
WantedBy=multi-user.target
";

pub(super) fn cloud_init(name: &str, files: &[File], ssh_keys: &[String]) -> String {
    let unit = File::public("/etc/systemd/system/kubelet.service", KUBELET_UNIT);
    let write_files = files.iter().chain([&unit]).map(|file| {
        json!({
            "path": file.path,
            "permissions": format!("{:04o}", file.mode),
            "encoding": "b64",
            "content": BASE64_STANDARD.encode(&file.text),
        })
    });
    let mut config = json!({
        "hostname": name,
        // A restarted VM can have another MAC address, which the first boot's settings would not match.
        "updates": { "network": { "when": ["boot"] } },
        "write_files": write_files.collect::<Value>(),
        "runcmd": [
            ["systemctl", "enable", "kubelet"],
            ["systemctl", "restart", "--no-block", "kubelet"],
        ],
    });
    if let (Value::Object(config), [_, ..]) = (&mut config, ssh_keys) {
        config.insert("ssh_authorized_keys".into(), json!(ssh_keys));
    }
    // JSON is YAML, with no way for a value to become structure.
    format!("#cloud-config\n{config}\n")
}

pub(super) fn ignition(name: &str, mut files: Vec<File>, ssh_keys: &[String]) -> String {
    files.push(File::public("/etc/hostname", format!("{name}\n")));
    let files = files.iter().map(|file| {
        json!({
            "path": file.path,
            "mode": file.mode,
            "overwrite": true,
            "contents": {
                "source": format!("data:;base64,{}", BASE64_STANDARD.encode(&file.text)),
            },
        })
    });
    let user = json!({ "name": "core", "sshAuthorizedKeys": ssh_keys });
    let users = Vec::from_iter((!ssh_keys.is_empty()).then_some(user));
    let kubelet = json!({ "name": "kubelet.service", "enabled": true, "contents": KUBELET_UNIT });
    json!({
        "ignition": { "version": "3.2.0" },
        "passwd": { "users": users },
        "storage": { "files": files.collect::<Value>() },
        "systemd": { "units": [kubelet] },
    })
    .to_string()
}
