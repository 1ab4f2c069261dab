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

#[derive(Clone)]
pub(crate) struct Judge {
    pub client: Client,
    pub hub_platform: Option<String>,
}

#[derive(Default)]
pub(crate) struct Ruling {
    pub refused: Problems,
    pub ignored: Problems,
}

impl Judge {
    /// `old` is null on creation. What cannot be judged is admitted, and left to the controllers.
    pub(crate) async fn rule(&self, new: &Value, old: &Value) -> Ruling {
        let ruling = self.try_to_rule(new, old).await;
        ruling.inspect_err(|error| tracing::warn!(%error, "admitted unchecked")).unwrap_or_default()
    }

    async fn try_to_rule(
        &self,
        new: &Value,
        old: &Value,
    ) -> Result<Ruling, Box<dyn std::error::Error + Send + Sync>> {
        let ruling = match new.get("kind").and_then(Value::as_str) {
            Some("BareMetalHost") => on_host(
                &BareMetalHost::deserialize(new)?,
                BareMetalHost::deserialize(old).ok().as_ref(),
            ),
            Some("Provisioning") => {
                let hub = hub_platform(&self.client, self.hub_platform.as_deref()).await?;
                let (new, old) =
                    (Provisioning::deserialize(new)?, Provisioning::deserialize(old).ok());
                let refused = added(&new, old.as_ref(), |it| validate_provisioning(it, &hub));
                Ruling { refused, ignored: ignored_in_provisioning(&new) }
            }
            _ => Ruling::default(),
        };
        if ruling.refused.is_empty() && ruling.ignored.is_empty() {
            return Ok(ruling);
        }
        // Where another operator serves these kinds, its rules hold.
        let foreign = first_foreign(&Api::all(self.client.clone()), &bare_metal_crds()).await?;
        Ok(if foreign.is_some() { Ruling::default() } else { ruling })
    }
}

fn on_host(new: &BareMetalHost, old: Option<&BareMetalHost>) -> Ruling {
    let mut refused = added(new, old, validate_host);
    refused.append(old.and_then(|old| validate_host_update(old, new).err()).unwrap_or_default());
    Ruling { refused, ignored: Problems::default() }
}

/// The problems that this write brings. One that got in while the webhook was down must not keep
/// its object from being detached, released or mended in steps.
fn added<K>(new: &K, old: Option<&K>, validate: impl Fn(&K) -> Result<(), Problems>) -> Problems {
    let problems = |object| validate(object).err().unwrap_or_default();
    problems(new).without(&old.map(problems).unwrap_or_default())
}
