//! The rules for Metal3's kinds, which both the webhooks and the controllers apply.

mod bmc;
mod host;
mod provisioning;
#[cfg(test)]
mod tests;

pub use hangar_crds::hub_platform::HubPlatform;

pub use self::{
    bmc::BmcAddress,
    host::{validate_host, validate_host_update},
    provisioning::{ignored_in_provisioning, validate_provisioning},
};

/// Go's clients write an empty string for a field that is not set.
fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}
