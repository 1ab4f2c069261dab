use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    BootMode, CustomDeploy, DiskHints, FirmwareSettings, Hardware, Image, NamespacedRef, Raid,
};
use crate::{conditions::Condition, schema::keyed_by};

/// What was last seen of the server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BareMetalHostStatus {
    /// Whether the host is healthy, whatever its provisioning state.
    pub operational_status: Option<OperationalStatus>,
    /// The host's provisioning state, and what was installed on it.
    pub provisioning: Option<Provisioned>,
    /// Whether the BMC reports the power on.
    pub powered_on: bool,
    /// The step that failed.
    pub error_type: Option<ErrorType>,
    /// Why it failed.
    pub error_message: Option<String>,
    /// Failures since the last success.
    pub error_count: i64,
    /// Failures to write `lastAttemptedImage`.
    pub provisioning_fail_count: i64,
    /// The image that was last tried.
    pub last_attempted_image: Option<Image>,
    /// The credentials that the BMC last accepted.
    pub good_credentials: Option<Credentials>,
    /// The credentials that were last sent to it.
    pub tried_credentials: Option<Credentials>,
    /// What inspection found.
    pub hardware: Option<Hardware>,
    /// The profile that was applied.
    pub hardware_profile: Option<String>,
    /// When each step last ran.
    pub operation_history: Option<OperationHistory>,
    /// The Redfish System that the BMC's address led to. No other host may have it.
    pub system: Option<String>,
    /// The namespace whose data may be on the disks. Without one, that is not known.
    pub tenant: Option<String>,
    /// The boot of the host agent that is under way.
    pub operation: Option<Operation>,
    /// When the step that failed is tried again.
    pub retry: Option<Retry>,
    /// When this last changed.
    pub last_updated: Option<Time>,
    /// Aspects of the host's state.
    #[schemars(transform = keyed_by("type"))]
    pub conditions: Vec<Condition>,
}

/// A summary of a host's health, independent of its provisioning state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(transform = crate::schema::plain_enum)]
pub enum OperationalStatus {
    /// No status has been reported yet.
    #[serde(rename = "")]
    Unset,
    /// Nothing is wrong.
    #[serde(rename = "OK")]
    Ok,
    /// The host is known, but has no BMC to manage it through.
    Discovered,
    /// A step has failed: see `errorType` and `errorMessage`.
    Error,
    /// Metal3's value for a host that waits for a free slot. Hangar does not set it.
    Delayed,
    /// The host has the detached annotation, and is left alone.
    Detached,
    /// Metal3's value for a firmware update of a provisioned host. Hangar does not set it.
    Servicing,
}

/// The step of a host's lifecycle that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum ErrorType {
    /// The BMC cannot be reached or logged in to.
    #[serde(rename = "registration error")]
    Registration,
    /// The BMC of a host that is already provisioned cannot be reached or logged in to.
    #[serde(rename = "provisioned registration error")]
    ProvisionedRegistration,
    /// The hardware could not be listed.
    #[serde(rename = "inspection error")]
    Inspection,
    /// The host could not be made ready for use.
    #[serde(rename = "preparation error")]
    Preparation,
    /// The image could not be written or removed.
    #[serde(rename = "provisioning error")]
    Provisioning,
    /// The server could not be powered on or off.
    #[serde(rename = "power management error")]
    PowerManagement,
    /// Metal3's value for a failed firmware update of a provisioned host.
    #[serde(rename = "servicing error")]
    Servicing,
}

/// A host's provisioning state, and what was installed on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Provisioned {
    /// A state such as `inspecting`, `available` or `provisioned`.
    pub state: String,
    /// The provisioner's own name for the host.
    #[serde(rename = "ID")]
    pub id: String,
    /// The image that was written.
    pub image: Option<Image>,
    /// The hints that chose its disk.
    pub root_device_hints: Option<DiskHints>,
    /// The way of booting that it was written for.
    pub boot_mode: Option<BootMode>,
    /// The installer that was used in place of an image.
    pub custom_deploy: Option<CustomDeploy>,
    /// The firmware settings that were made.
    pub firmware: Option<FirmwareSettings>,
    /// The RAID volumes that were built.
    pub raid: Option<Raid>,
}

/// One version of the Secret with a BMC's credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// Their Secret.
    pub credentials: Option<NamespacedRef>,
    /// That Secret's resource version.
    pub credentials_version: Option<String>,
}

/// The start and end of the latest run of each step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperationHistory {
    /// First contact with the BMC.
    pub register: Option<Interval>,
    /// Listing the hardware.
    pub inspect: Option<Interval>,
    /// Writing the image.
    pub provision: Option<Interval>,
    /// Wiping the image.
    pub deprovision: Option<Interval>,
}

/// When a step ran. It has no end while the step is under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    /// When it began.
    pub start: Option<Time>,
    /// When it ended.
    pub end: Option<Time>,
}

/// One boot of the host agent, to inspect, wipe or write a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    /// Distinguishes it from the host's other operations. It is not a secret.
    pub id: String,
    /// When it began.
    pub start: Time,
    /// How far the operation has got.
    pub stage: Stage,
    /// How much of the image the agent has fetched.
    pub fetched_bytes: Option<i64>,
    /// How much of the disks the agent has erased, while it does that.
    pub erased_bytes: Option<i64>,
    /// The size of the disks that are being erased, or of the image if its server says.
    pub total_bytes: Option<i64>,
}

/// How far one boot of the host agent has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    /// The server is starting, and the agent has not called yet.
    Booting,
    /// The host agent is carrying out its task.
    Working,
    /// The task is done, and the virtual CD is being ejected.
    Succeeded,
    /// The task failed or was cancelled, and the virtual CD is being ejected.
    Abandoned,
}

/// The back-off after a failed step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retry {
    /// The time of the next try.
    pub at: Time,
    /// A digest of the spec and the versions of its Secrets. If they change, the wait is over.
    pub inputs: String,
}
