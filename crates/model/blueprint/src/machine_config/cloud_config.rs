//! A fragment of cloud-config. Its files, keys and time servers work on any image.

use serde_json::Value;

use super::{Fields, MachineConfig, ignition::base64};

/// Modules that decide the Node's name, or how the rest is read.
const RESERVED_MODULES: [&str; 6] =
    ["fqdn", "hostname", "merge_how", "merge_type", "preserve_hostname", "updates"];

impl MachineConfig {
    pub(super) fn add_cloud_config(&mut self, document: &mut Fields) {
        document.each("write_files", |file| self.add_cloud_file(file));
        self.ssh_keys.extend(document.take::<Vec<_>>("ssh_authorized_keys").unwrap_or_default());
        document.object("ntp", |ntp| {
            ntp.skip_if("enabled", true);
            for list in ["servers", "pools"] {
                let sources = ntp.take::<Vec<String>>(list).unwrap_or_default();
                if !sources.iter().all(|source| is_host(source)) {
                    ntp.refuse(list, "must be host names or addresses");
                }
                self.ntp_sources.extend(sources);
            }
        });
        for (module, value) in document.rest() {
            match (self.cloud_init.get_mut(&module), value) {
                _ if RESERVED_MODULES.contains(&&*module) => {
                    document.refuse(&module, "is Hangar's to set: remove it");
                }
                (_, value) if module == "runcmd" && !value.is_array() => {
                    document.refuse(&module, "must be a list");
                }
                (Some(Value::Array(earlier)), Value::Array(more)) => earlier.extend(more),
                (_, value) => drop(self.cloud_init.insert(module, value)),
            }
        }
    }

    fn add_cloud_file(&mut self, file: &mut Fields) {
        file.skip_if("owner", "root:root");
        file.skip_if("owner", "root");
        let text = file.take::<String>("content").unwrap_or_default();
        let content = match file.take::<String>("encoding").as_deref() {
            None | Some("text/plain") => Ok(text.into()),
            Some("b64" | "base64") => base64(text.as_bytes()),
            Some("gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64") => {
                base64(text.as_bytes()).and_then(|bytes| self.gunzip(&bytes))
            }
            Some(_) => Err("has an encoding that cannot be used: use b64 or gz+b64"),
        };
        let content = content.map_err(|why| file.refuse("content", why)).unwrap_or_default();
        let mode = match file.take("permissions") {
            None => Some(0o644),
            Some(Value::String(octal)) => u32::from_str_radix(&octal, 8).ok(),
            Some(number) => serde_json::from_value(number).ok(),
        };
        let path = file.take("path");
        self.add_file(file, path, content, mode.unwrap_or(u32::MAX));
    }
}

fn is_host(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".:-".contains(c))
}
