//! What the host controller and the host agent say to each other.
//!
//! ```text
//! BMC ── GET the ISO, whose slot holds a BootConfig ──▶ host controller
//! agent ── GET TASK_PATH, POST REPORT_PATH ───────────▶
//! ```
//!
//! The agent only dials out. It asks for a task, does it, reports, and asks again. Both calls carry
//! the boot configuration's token as a bearer token, and are safe to repeat.
//!
//! | Answer | Means |
//! |---|---|
//! | 200 | here is the task; or, the report is stored |
//! | 204 | no task just now: ask again in a second |
//! | 401 | the token's operation is over: stop work, and wait to be powered off |
//! | any other | try again later |

mod boot;
pub mod disks;
pub mod pin;
pub mod root_disk;

use hangar_crds::bare_metal_host::{Disk, DiskHints, Hardware, Image};
use serde::{Deserialize, Serialize};

pub use crate::boot::{BootConfig, SLOT_MARKER, SLOT_SIZE, SlotError};
use crate::disks::Sharing;

/// The name in the host controller's certificate that agents verify, whatever its address.
pub const SERVER_NAME: &str = "host-controller.hangar.internal";
pub const TASK_PATH: &str = "/agent/v1/task";
pub const REPORT_PATH: &str = "/agent/v1/report";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "task", rename_all = "camelCase")]
pub enum Task {
    /// List the hardware, and write nothing.
    Inspect,
    /// Wipe the partition tables and file system signatures of every disk.
    Clean(Cleaning),
    /// Leave nothing that was on any disk to be read.
    Erase(Cleaning),
    Write(Box<Installation>),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cleaning {
    /// The task fails if one of these is not found, or if no disk is.
    pub inspected: Vec<Disk>,
    pub sharing: Sharing,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    pub image: Image,
    /// Without hints, the root disk is the smallest of 4 GiB or more.
    pub hints: Option<DiskHints>,
    /// The other disks were not cleaned, so the task fails if more than one could be meant.
    #[serde(default)]
    pub keeps_data: bool,
    #[serde(default)]
    pub sharing: Sharing,
    pub config_drive: ConfigDrive,
}

/// The files of `openstack/latest/`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigDrive {
    pub meta_data: String,
    pub network_data: Option<String>,
    /// Bytes, since it may be compressed.
    pub user_data: Option<Vec<u8>>,
}

/// Each report names its task, so that a repeated one cannot be taken for the next task's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "report", rename_all = "camelCase")]
pub enum Report {
    Inspected(Box<Hardware>),
    Cleaned,
    /// Bytes of the disks erased so far, sent every few seconds.
    Erasing {
        erased: u64,
        total: u64,
    },
    Erased,
    /// Bytes of the image fetched so far, sent every few seconds.
    Writing {
        fetched: u64,
        total: Option<u64>,
    },
    Written {
        /// Hints that find the disk again, if it has a name that lasts.
        disk: Option<DiskHints>,
    },
    /// The message is for the host's status.
    Failed {
        message: String,
    },
}

impl Report {
    /// How far the task is, if this does not end it.
    pub fn progress(&self) -> Option<u64> {
        match self {
            Self::Erasing { erased: bytes, .. } | Self::Writing { fetched: bytes, .. } => {
                Some(*bytes)
            }
            _ => None,
        }
    }
}
