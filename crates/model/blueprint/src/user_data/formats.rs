//! The two forms of user data.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::Inventory;
use crate::{
    machine_config::UnitState,
    node_files::{File, HOSTNAME, KUBELET_UNIT},
};

/// For images with no kubelet. The drop-in gives it everything else.
const BARE_KUBELET: &str = "\
[Unit]
Description=Kubernetes node agent

[Install]
WantedBy=multi-user.target
";

/// `modules` are the user's own. Their commands run before the kubelet starts.
pub(super) fn cloud_init(
    name: &str,
    mut files: Vec<File>,
    inventory: &Inventory,
    mut modules: Map<String, Value>,
) -> String {
    files.push(File::public(KUBELET_UNIT, BARE_KUBELET));
    let write_files = files.iter().map(|file| {
        json!({
            "path": file.path,
            "permissions": format!("{:04o}", file.mode),
            "encoding": "b64",
            "content": BASE64_STANDARD.encode(&file.content.0),
        })
    });
    let mut commands = match modules.remove("runcmd") {
        Some(Value::Array(commands)) => commands,
        _ => Vec::new(),
    };
    let units = inventory.units.iter();
    commands.extend(
        units.map(|(unit, state)| json!(["systemctl", state.verb(), "--now", "--no-block", unit])),
    );
    commands.push(json!(["systemctl", "enable", "kubelet"]));
    commands.push(json!(["systemctl", "restart", "--no-block", "kubelet"]));
    let own = [
        ("hostname", json!(name)),
        // A restarted VM can have another MAC address, which the first boot's settings would not match.
        ("updates", json!({ "network": { "when": ["boot"] } })),
        ("write_files", write_files.collect()),
        ("runcmd", commands.into()),
    ];
    let keys = (!inventory.ssh_keys.is_empty())
        .then(|| ("ssh_authorized_keys", json!(inventory.ssh_keys)));
    modules.extend(own.into_iter().chain(keys).map(|(module, value)| (module.into(), value)));
    let config = Value::Object(modules);
    // JSON is YAML, with no way for a value to become structure.
    format!("#cloud-config\n{config}\n")
}

pub(super) fn ignition(name: &str, mut files: Vec<File>, inventory: &Inventory) -> String {
    let ssh_keys = &inventory.ssh_keys;
    files.push(File::public(HOSTNAME, format!("{name}\n")));
    let files = files.iter().map(|file| {
        json!({
            "path": file.path,
            "mode": file.mode,
            "overwrite": true,
            "contents": {
                "source": format!("data:;base64,{}", BASE64_STANDARD.encode(&file.content.0)),
            },
        })
    });
    let user = json!({ "name": "core", "sshAuthorizedKeys": ssh_keys });
    let users = if ssh_keys.is_empty() { Vec::new() } else { vec![user] };
    let kubelet = json!({ "name": "kubelet.service", "enabled": true, "contents": BARE_KUBELET });
    let units = inventory.units.iter().map(|(name, state)| match state {
        UnitState::Masked => json!({ "name": name, "mask": true }),
        _ => json!({ "name": name, "enabled": *state == UnitState::Enabled }),
    });
    json!({
        "ignition": { "version": "3.2.0" },
        "passwd": { "users": users },
        "storage": { "files": files.collect::<Value>() },
        "systemd": { "units": units.chain([kubelet]).collect::<Value>() },
    })
    .to_string()
}
