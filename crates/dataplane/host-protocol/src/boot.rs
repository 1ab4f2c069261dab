//! The one part of the agent's ISO that differs from host to host.
//!
//! The ISO holds a file of [`SLOT_SIZE`] bytes, uncompressed and in one piece, that starts with
//! [`SLOT_MARKER`]. The server replaces those bytes as it sends them, so it keeps no copy per host.

use serde::{Deserialize, Serialize};

pub const SLOT_SIZE: usize = 64 * 1024;
pub const SLOT_MARKER: &[u8] = b"<<< hangar boot configuration slot >>>";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BootConfig {
    /// Where the host controller may be reached, as `host:port`, in the order to try them.
    pub servers: Vec<String>,
    /// The only authority that the agent trusts for those, in PEM.
    pub authority: String,
    /// Good for one host and one operation.
    pub token: String,
    /// A MAC address that the server must have, lest a wrong BMC address wipe another machine.
    pub boot_mac_address: Option<String>,
    /// OpenStack's `network_data.json`. Without it, the agent uses DHCP.
    pub network_data: Option<String>,
    /// Seconds since 1970 when the operation began. A server's clock may be far behind.
    pub not_before: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum SlotError {
    #[error("the boot configuration is {0} bytes, and at most {SLOT_SIZE} fit")]
    TooLarge(usize),
    #[error("this ISO has no boot configuration: boot the one that the host controller serves")]
    Unfilled,
    #[error("the boot configuration is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl BootConfig {
    /// Exactly [`SLOT_SIZE`] bytes.
    pub fn to_slot(&self) -> Result<Vec<u8>, SlotError> {
        let mut slot = serde_json::to_vec(self)?;
        if slot.len() > SLOT_SIZE {
            return Err(SlotError::TooLarge(slot.len()));
        }
        slot.resize(SLOT_SIZE, b' ');
        Ok(slot)
    }

    pub fn from_slot(slot: &[u8]) -> Result<Self, SlotError> {
        if slot.starts_with(SLOT_MARKER) {
            Err(SlotError::Unfilled)
        } else {
            Ok(serde_json::from_slice(slot)?)
        }
    }
}
