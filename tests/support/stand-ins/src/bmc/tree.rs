//! The documents that a simulated BMC serves, before its servers' state is written into them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub(super) const ROOT: &str = "/redfish/v1";
pub(super) const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
const SYSTEMS: &str = "/redfish/v1/Systems";

pub(super) enum Tree {
    Captured(BTreeMap<String, Value>),
    /// Made up as it is read. Below a System its paths are unusual, so that none can be guessed.
    Generic {
        systems: usize,
        /// Makes its Systems' UUIDs differ from another BMC's.
        serial: u32,
    },
}

/// The MAC address of a generic system's interface.
pub fn mac(system: usize) -> String {
    let [.., a, b, c] = system.to_be_bytes();
    format!("52:54:00:{a:02x}:{b:02x}:{c:02x}")
}

impl Tree {
    pub(super) fn system_path(&self, system: usize) -> String {
        let first =
            || self.document(SYSTEMS)?.pointer("/Members/0/@odata.id")?.as_str().map(Into::into);
        match self {
            Self::Captured(_) => first().unwrap_or_default(),
            Self::Generic { .. } => format!("{SYSTEMS}/{system}"),
        }
    }

    /// The number of the server that `path` is about.
    pub(super) fn system_of(&self, path: &str) -> usize {
        match self {
            Self::Captured(_) => 0,
            Self::Generic { .. } => split(path).map_or(0, |(system, _)| system),
        }
    }

    pub(super) fn document(&self, path: &str) -> Option<Value> {
        let (systems, serial) = match self {
            Self::Captured(documents) => return documents.get(path).cloned(),
            Self::Generic { systems, serial } => (*systems, serial),
        };
        let mut document = match path {
            ROOT => json!({ "Systems": link(SYSTEMS), "Links": { "Sessions": link(SESSIONS) } }),
            SYSTEMS => collection((0..systems).map(|system| self.system_path(system))),
            _ => split(path).filter(|&(system, _)| system < systems).and_then(below_system)?,
        };
        if let Some((system, "")) = split(path) {
            let uuid = format!("{serial:08x}-0000-4000-8000-{system:012x}");
            document.as_object_mut()?.insert("UUID".into(), uuid.into());
        }
        document.as_object_mut()?.insert("@odata.id".into(), path.into());
        Some(document)
    }
}

fn split(path: &str) -> Option<(usize, &str)> {
    let rest = path.strip_prefix(SYSTEMS)?.strip_prefix('/')?;
    let (system, part) = rest.split_once('/').unwrap_or((rest, ""));
    Some((system.parse().ok()?, part))
}

fn below_system((system, part): (usize, &str)) -> Option<Value> {
    let at = |part: &str| format!("{SYSTEMS}/{system}/{part}");
    let action = |part: &str| json!({ "target": at(part) });
    Some(match part {
        "" => json!({
            "@odata.type": "#ComputerSystem.v1_13_0.ComputerSystem",
            "Manufacturer": "Hangar",
            "Model": "Simulated server",
            "SerialNumber": format!("SIM{system:05}"),
            "BiosVersion": "1.0",
            "Status": { "Health": "OK" },
            "MemorySummary": { "TotalSystemMemoryGiB": 64 },
            "Boot": {},
            "@Redfish.Settings": { "SettingsObject": link(&at("next")) },
            "Processors": link(&at("cpus")),
            "EthernetInterfaces": link(&at("nics")),
            "SimpleStorage": link(&at("disks")),
            "VirtualMedia": link(&at("drives")),
            "SecureBoot": link(&at("keys")),
            "Actions": { "#ComputerSystem.Reset": action("Actions/ComputerSystem.Reset") },
        }),
        "cpus" | "nics" | "disks" => collection([at(&format!("{part}/0"))]),
        "drives" => collection([at("drives/0"), at("drives/1")]),
        "cpus/0" => json!({ "InstructionSet": "x86-64", "Model": "Simulated", "TotalThreads": 16 }),
        "nics/0" => json!({ "Id": "0", "MACAddress": mac(system), "SpeedMbps": 25000 }),
        "disks/0" => {
            json!({ "Devices": [{ "Name": "Disk 0", "CapacityBytes": 480_000_000_000_u64 }] })
        }
        "drives/0" | "drives/1" => json!({
            "MediaTypes": [if part == "drives/0" { "CD" } else { "DVD" }],
            "Actions": {
                "#VirtualMedia.InsertMedia": action(&format!("{part}/Actions/VirtualMedia.InsertMedia")),
                "#VirtualMedia.EjectMedia": action(&format!("{part}/Actions/VirtualMedia.EjectMedia")),
            },
        }),
        "keys" => json!({ "SecureBootEnable": false }),
        "next" => json!({ "Boot": {} }),
        _ => return None,
    })
}

fn link(path: &str) -> Value {
    json!({ "@odata.id": path })
}

fn collection(paths: impl IntoIterator<Item = String>) -> Value {
    json!({ "Members": paths.into_iter().map(|path| link(&path)).collect::<Vec<_>>() })
}
