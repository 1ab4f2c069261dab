//! The Ignition inside a MachineConfig: its files, units and SSH keys.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use percent_encoding::percent_decode_str;

use super::{Fields, MAX_BYTES, MachineConfig, UnitState};

const UNITS: &str = "/etc/systemd/system";

impl MachineConfig {
    pub(super) fn add_ignition(&mut self, config: &mut Fields) {
        config.object("ignition", |ignition| ignition.skip(&["version"]));
        config.object("storage", |storage| {
            storage.each("files", |file| self.add_ignition_file(file))
        });
        config.object("systemd", |systemd| systemd.each("units", |unit| self.add_unit(unit)));
        config.object("passwd", |passwd| {
            passwd.each("users", |user| {
                user.skip_if("name", "core");
                self.ssh_keys.extend(user.take::<Vec<_>>("sshAuthorizedKeys").unwrap_or_default());
            });
        });
    }

    fn add_ignition_file(&mut self, file: &mut Fields) {
        file.skip(&["overwrite"]);
        file.skip_if("filesystem", "root");
        for owner in ["user", "group"] {
            file.object(owner, |owner| {
                owner.skip_if("name", "root");
                owner.skip_if("id", 0);
            });
        }
        let mut content = Vec::new();
        file.object("contents", |contents| {
            let source = contents.take::<String>("source").unwrap_or("data:,".into());
            let decoded = match contents.take::<String>("compression").as_deref() {
                None | Some("") => data_url(&source),
                Some(_) => data_url(&source).and_then(|bytes| self.gunzip(&bytes)),
            };
            content = decoded.map_err(|why| contents.refuse("source", why)).unwrap_or_default();
        });
        let path = file.take("path");
        let mode = file.take("mode").unwrap_or(0o644);
        self.add_file(file, path, content, mode);
    }

    /// Stops just past what is left of the limit, which the caller then finds exceeded.
    pub(super) fn gunzip(&self, bytes: &[u8]) -> Result<Vec<u8>, &'static str> {
        let mut plain = Vec::new();
        let room = (MAX_BYTES + 1).saturating_sub(self.unpacked);
        let unpacked = GzDecoder::new(bytes).take(room as u64).read_to_end(&mut plain);
        unpacked.map(|_| plain).map_err(|_| "is not gzip")
    }

    fn add_unit(&mut self, unit: &mut Fields) {
        let Some(name) = unit_name(unit) else { return };
        if let Some(text) = unit.take::<String>("contents").filter(|text| !text.is_empty()) {
            self.add_file(unit, Some(format!("{UNITS}/{name}")), text.into(), 0o644);
        }
        unit.each("dropins", |drop_in| {
            let path = unit_name(drop_in).map(|file| format!("{UNITS}/{name}.d/{file}"));
            let text = drop_in.take::<String>("contents").unwrap_or_default();
            self.add_file(drop_in, path, text.into(), 0o644);
        });
        let state = match (unit.take("mask"), unit.take("enabled")) {
            (Some(true), _) => UnitState::Masked,
            (_, Some(true)) => UnitState::Enabled,
            (_, Some(false)) => UnitState::Disabled,
            (_, None) => return,
        };
        match (name.as_str(), state) {
            ("kubelet.service", UnitState::Enabled) => {}
            ("kubelet.service", _) => {
                unit.refuse("name", "the kubelet has to run: remove this unit")
            }
            _ => drop(self.units.insert(name, state)),
        }
    }
}

fn unit_name(entry: &mut Fields) -> Option<String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c);
    let is_name = |name: &String| name.contains('.') && !name.starts_with(['-', '.']);
    let name =
        entry.take::<String>("name").filter(|name| is_name(name) && name.chars().all(is_legal));
    if name.is_none() {
        entry.refuse("name", "must be a name such as example.service or 10-example.conf");
    }
    name
}

fn data_url(url: &str) -> Result<Vec<u8>, &'static str> {
    let inline = url.strip_prefix("data:").and_then(|rest| rest.split_once(','));
    let (kind, data) = inline.ok_or("must be a data: URL, since nothing is downloaded")?;
    let bytes: Vec<_> = percent_decode_str(data).collect();
    if kind.ends_with(";base64") { base64(&bytes) } else { Ok(bytes) }
}

pub(super) fn base64(text: &[u8]) -> Result<Vec<u8>, &'static str> {
    let unwrapped: Vec<_> = text.iter().copied().filter(|c| !c.is_ascii_whitespace()).collect();
    BASE64_STANDARD.decode(unwrapped).map_err(|_| "is not base64")
}
