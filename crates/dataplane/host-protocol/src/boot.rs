//! The one part of the agent's ISO that differs from host to host.
//!
//! The ISO holds a file of [`SLOT_SIZE`] bytes, uncompressed and in one piece, that starts with
//! [`SLOT_MARKER`]. The server replaces those bytes as it sends them, so it keeps no copy per host.

use serde::{Deserialize, Serialize};

/// The size in bytes of the file in the ISO that holds a [`BootConfig`].
pub const SLOT_SIZE: usize = 64 * 1024;
/// What that file starts with until it is filled in. The server finds the slot by it.
pub const SLOT_MARKER: &[u8] = b"<<< hangar boot configuration slot >>>";

/// What an agent needs to reach the host controller, stored as JSON in the ISO's slot.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BootConfig {
    /// Where the host controller may be reached, as `host:port`, in the order to try them.
    pub servers: Vec<String>,
    /// The only CA that the agent trusts for those servers, in PEM.
    pub authority: String,
    /// The bearer token, which is valid for one host and one operation.
    pub token: String,
    /// A MAC address that the server must have, so that a wrong BMC address cannot wipe another
    /// machine.
    pub boot_mac_address: Option<String>,
    /// OpenStack's `network_data.json`. Without it, the agent uses DHCP.
    pub network_data: Option<String>,
    /// When the operation began, in seconds since 1970. It is a lower bound on the time, since a
    /// server's clock may be far behind.
    pub not_before: i64,
}

/// Why a [`BootConfig`] cannot be written to a slot, or read from one.
#[derive(Debug, thiserror::Error)]
pub enum SlotError {
    /// The JSON has this many bytes, which is more than [`SLOT_SIZE`].
    #[error("the boot configuration is {0} bytes, and at most {SLOT_SIZE} fit")]
    TooLarge(usize),
    /// The slot still starts with [`SLOT_MARKER`].
    #[error("this ISO has no boot configuration: boot the one that the host controller serves")]
    Unfilled,
    /// The slot does not hold the JSON of a boot configuration.
    #[error("the boot configuration is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl BootConfig {
    /// The JSON, padded with spaces to exactly [`SLOT_SIZE`] bytes.
    pub fn to_slot(&self) -> Result<Vec<u8>, SlotError> {
        let mut slot = serde_json::to_vec(self)?;
        if slot.len() > SLOT_SIZE {
            return Err(SlotError::TooLarge(slot.len()));
        }
        slot.resize(SLOT_SIZE, b' ');
        Ok(slot)
    }

    /// Parses what [`BootConfig::to_slot`] wrote.
    pub fn from_slot(slot: &[u8]) -> Result<Self, SlotError> {
        if slot.starts_with(SLOT_MARKER) {
            Err(SlotError::Unfilled)
        } else {
            Ok(serde_json::from_slice(slot)?)
        }
    }
}
