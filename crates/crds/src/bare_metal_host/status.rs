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
    /// Whether the host is well, whatever its state.
    pub operational_status: Option<OperationalStatus>,
    /// Where the host is in its life, and what was put on it.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OperationalStatus {
    #[serde(rename = "")]
    Unset,
    #[serde(rename = "OK")]
    Ok,
    Discovered,
    Error,
    Delayed,
    Detached,
    Servicing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ErrorType {
    #[serde(rename = "registration error")]
    Registration,
    #[serde(rename = "provisioned registration error")]
    ProvisionedRegistration,
    #[serde(rename = "inspection error")]
    Inspection,
    #[serde(rename = "preparation error")]
    Preparation,
    #[serde(rename = "provisioning error")]
    Provisioning,
    #[serde(rename = "power management error")]
    PowerManagement,
    #[serde(rename = "servicing error")]
    Servicing,
}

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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// Their Secret.
    pub credentials: Option<NamespacedRef>,
    /// That Secret's resource version.
    pub credentials_version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperationHistory {
    /// First contact with the BMC.
    pub register: Option<Interval>,
    /// Listing the hardware.
    pub inspect: Option<Interval>,
    /// Writing the image.
    pub provision: Option<Interval>,
    /// Wiping it.
    pub deprovision: Option<Interval>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    /// When it began.
    pub start: Option<Time>,
    /// When it ended.
    pub end: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    /// Tells it from the host's other operations. It is no secret.
    pub id: String,
    /// When it began.
    pub start: Time,
    /// How far it is.
    pub stage: Stage,
    /// How much of the image the agent has fetched.
    pub fetched_bytes: Option<i64>,
    /// How much of the disks the agent has erased, while it does that.
    pub erased_bytes: Option<i64>,
    /// The size of the disks that are being erased, or of the image if its server says.
    pub total_bytes: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    Booting,
    Working,
    Succeeded,
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retry {
    /// The time of the next try.
    pub at: Time,
    /// A digest of the spec and the versions of its Secrets. If they change, the wait is over.
    pub inputs: String,
}
