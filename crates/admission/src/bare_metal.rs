//! What to refuse in a Provisioning or a BareMetalHost.

use hangar_controller_kit::{first_foreign, hub_platform};
use hangar_crds::{BareMetalHost, Provisioning, bare_metal_crds};
use hangar_validation::{
    Problems,
    bare_metal::{
        ignored_in_provisioning, validate_host, validate_host_update, validate_provisioning,
    },
};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;

/// Validates writes of Metal3's kinds.
#[derive(Clone)]
pub(crate) struct Validator {
    pub client: Client,
    /// From `--hub-platform`. None has it detected.
    pub hub_platform: Option<String>,
}

#[derive(Default)]
pub(crate) struct ValidationResult {
    /// Any of these denies the write.
    pub refused: Problems,
    /// Fields that have no effect. They become warnings.
    pub ignored: Problems,
}

impl Validator {
    /// `old` is null on creation. A write that cannot be checked is admitted, and left to the
    /// controllers.
    pub(crate) async fn validate(&self, new: &Value, old: &Value) -> ValidationResult {
        let result = self.try_validate(new, old).await;
        result.inspect_err(|error| tracing::warn!(%error, "admitted unchecked")).unwrap_or_default()
    }

    async fn try_validate(
        &self,
        new: &Value,
        old: &Value,
    ) -> Result<ValidationResult, Box<dyn std::error::Error + Send + Sync>> {
        let result = match new.get("kind").and_then(Value::as_str) {
            Some("BareMetalHost") => validate_host_write(
                &BareMetalHost::deserialize(new)?,
                BareMetalHost::deserialize(old).ok().as_ref(),
            ),
            Some("Provisioning") => {
                let hub = hub_platform(&self.client, self.hub_platform.as_deref()).await?;
                let new = Provisioning::deserialize(new)?;
                let old = Provisioning::deserialize(old).ok();
                let refused =
                    new_problems(&new, old.as_ref(), |it| validate_provisioning(it, &hub));
                ValidationResult { refused, ignored: ignored_in_provisioning(&new) }
            }
            _ => ValidationResult::default(),
        };
        if result.refused.is_empty() && result.ignored.is_empty() {
            return Ok(result);
        }
        // Where another operator serves these kinds, its rules hold.
        let foreign = first_foreign(&Api::all(self.client.clone()), &bare_metal_crds()).await?;
        Ok(if foreign.is_some() { ValidationResult::default() } else { result })
    }
}

fn validate_host_write(new: &BareMetalHost, old: Option<&BareMetalHost>) -> ValidationResult {
    let mut refused = new_problems(new, old, validate_host);
    refused.append(old.and_then(|old| validate_host_update(old, new).err()).unwrap_or_default());
    ValidationResult { refused, ignored: Problems::default() }
}

/// The problems that this write adds. One that was admitted while the webhook was down must not
/// keep its object from being detached, released or fixed in steps.
fn new_problems<K>(
    new: &K,
    old: Option<&K>,
    validate: impl Fn(&K) -> Result<(), Problems>,
) -> Problems {
    let problems = |object| validate(object).err().unwrap_or_default();
    problems(new).without(&old.map(problems).unwrap_or_default())
}
