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
/// Where an agent GETs its next [`Task`].
pub const TASK_PATH: &str = "/agent/v1/task";
/// Where an agent POSTs each [`Report`].
pub const REPORT_PATH: &str = "/agent/v1/report";

/// The work that the host controller gives an agent.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "task", rename_all = "camelCase")]
pub enum Task {
    /// List the hardware, and write nothing.
    Inspect,
    /// Wipe the partition tables and file system signatures of every disk.
    Clean(Cleaning),
    /// Erase every disk completely, so that none of its data can be read again.
    Erase(Cleaning),
    /// Write an image and a config drive to the root disk.
    Write(Box<Installation>),
}

/// The parameters of [`Task::Clean`] and [`Task::Erase`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cleaning {
    /// The disks that inspection found. The task fails if one of these is missing, or if the server
    /// has no disk.
    pub inspected: Vec<Disk>,
    /// Which disks other servers use, and so must be left alone.
    pub sharing: Sharing,
}

/// The parameters of [`Task::Write`].
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    /// Where to fetch the image, with its checksum and format.
    pub image: Image,
    /// Selects the root disk. Without hints, it is the smallest of 4 GiB or more.
    pub hints: Option<DiskHints>,
    /// Whether the other disks may hold data. If so, the task fails when more than one disk could
    /// be the root disk.
    #[serde(default)]
    pub keeps_data: bool,
    /// Which disks other servers use, and so cannot be the root disk.
    #[serde(default)]
    pub sharing: Sharing,
    /// What cloud-init or Ignition reads at the first boot.
    pub config_drive: ConfigDrive,
}

/// The files in `openstack/latest/` on an OpenStack config drive.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigDrive {
    /// The JSON text of `meta_data.json`.
    pub meta_data: String,
    /// The JSON text of `network_data.json`, if the host has network data.
    pub network_data: Option<String>,
    /// The file `user_data`, if the host has any. It is bytes, since it may be compressed.
    pub user_data: Option<Vec<u8>>,
}

/// An agent's progress or result. Each report names its task, so that a repeated one cannot be
/// taken for the next task's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "report", rename_all = "camelCase")]
pub enum Report {
    /// [`Task::Inspect`] found this hardware.
    Inspected(Box<Hardware>),
    /// [`Task::Clean`] succeeded.
    Cleaned,
    /// The progress of [`Task::Erase`], sent every few seconds.
    Erasing {
        /// Bytes erased so far, on all disks together.
        erased: u64,
        /// Bytes to erase, on all disks together.
        total: u64,
    },
    /// [`Task::Erase`] succeeded.
    Erased,
    /// The progress of [`Task::Write`], sent every few seconds.
    Writing {
        /// Bytes of the image downloaded so far.
        fetched: u64,
        /// The size of the download in bytes, if it is known.
        total: Option<u64>,
    },
    /// [`Task::Write`] succeeded.
    Written {
        /// Hints that find the written disk again, if it has a name that is stable across boots.
        disk: Option<DiskHints>,
    },
    /// The current task failed.
    Failed {
        /// The cause, for the host's `status.errorMessage`.
        message: String,
    },
}

impl Report {
    /// The bytes done so far, or None if this report ends its task.
    pub fn progress(&self) -> Option<u64> {
        match self {
            Self::Erasing { erased: bytes, .. } | Self::Writing { fetched: bytes, .. } => {
                Some(*bytes)
            }
            _ => None,
        }
    }
}
