//! Reading and switching a server's power.

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::StatusCode;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Bmc, Error,
    boot::Device,
    resource::Resource,
    service::{MAX_ATTEMPTS, unless_refused},
    transport::Request,
};

const STATE: &str = "/PowerState";
const RESET: &str = "ComputerSystem.Reset";

/// A change of power that can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// Powers the server on.
    On,
    /// Cuts the power at once.
    Off,
    /// Asks the operating system to shut down, which it may never do.
    SoftOff,
}

/// Whether a server has power. One that is on its way to a state counts as in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerState {
    /// Redfish's `On`, `PoweringOn`, `Paused` or `Reset`.
    On,
    /// Redfish's `Off` or `PoweringOff`.
    Off,
}

/// The System's `Status.HealthRollup`, or else its `Status.Health`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Nothing is wrong.
    Ok,
    /// Something needs attention.
    Warning,
    /// Something needs attention at once.
    Critical,
}

/// What one read of the System says of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// Whether it is on.
    pub power: PowerState,
    /// None if the BMC reports no health that Redfish defines.
    pub health: Option<Health>,
}

impl Reading {
    pub(crate) fn of(system: &Resource) -> Result<Self, Error> {
        let power = match system.text(STATE) {
            Some("On" | "PoweringOn" | "Paused" | "Reset") => PowerState::On,
            Some("Off" | "PoweringOff") => PowerState::Off,
            _ => return Err(Error::Unsupported("power state just now: it may be starting")),
        };
        let health = match system.text("/Status/HealthRollup").or(system.text("/Status/Health")) {
            Some("OK") => Some(Health::Ok),
            Some("Warning") => Some(Health::Warning),
            Some("Critical") => Some(Health::Critical),
            _ => None,
        };
        Ok(Self { power, health })
    }
}

impl Bmc {
    pub(crate) async fn switch(&self, power: Power) -> Result<(), Error> {
        let (goal, kinds): (_, &[_]) = match power {
            Power::On => ("On", &["On", "ForceOn"]),
            Power::Off => ("Off", &["ForceOff"]),
            Power::SoftOff => ("Off", &["GracefulShutdown", "ForceOff"]),
        };
        let system = self.system().await?;
        if system.text(STATE) == Some(goal) {
            return Ok(());
        }
        if power == Power::On {
            self.renew_boot_device().await?;
        }
        for attempt in 1.. {
            let Err(error) = self.post_reset(&system, kinds).await else { break };
            let Error::Refused(refusal) = &error else { return Err(error) };
            if self.system().await?.text(STATE) == Some(goal) {
                return Ok(());
            }
            // An iDRAC is not ready to power on just after powering off.
            if refusal.status != StatusCode::CONFLICT || attempt == MAX_ATTEMPTS {
                return Err(error);
            }
            sleep(self.service.timeouts().pause).await;
        }
        drop(system);
        if power == Power::SoftOff { Ok(()) } else { self.await_power(goal).await }
    }

    pub(crate) async fn reset(&self, kinds: &[&str]) -> Result<(), Error> {
        let system = self.system().await?;
        if Reading::of(&system)?.power == PowerState::Off {
            return self.switch(Power::On).await;
        }
        self.renew_boot_device().await?;
        self.post_reset(&system, kinds).await
    }

    async fn renew_boot_device(&self) -> Result<(), Error> {
        let Some(mode) = *self.one_time_boot.lock() else { return Ok(()) };
        self.boot_from(Device::Cd, mode).await
    }

    /// Posts the first of `kinds` that the BMC allows, or the very first if it does not say.
    async fn post_reset(&self, system: &Resource, kinds: &[&str]) -> Result<(), Error> {
        let target = system.action(RESET).ok_or(Error::Unsupported("way to switch the power"))?;
        let allowed = self.allowed_resets(system).await?;
        let kind = kinds.iter().find(|&kind| allowed.iter().any(|allowed| allowed == kind));
        let body = json!({ "ResetType": kind.or(kinds.first()) });
        self.service.write(&Request::post(target, &body)).await
    }

    async fn allowed_resets(&self, system: &Resource) -> Result<Vec<String>, Error> {
        let owned = |texts: Vec<&str>| texts.into_iter().map(String::from).collect();
        let inline = system.texts(&format!("/Actions/#{RESET}/ResetType@Redfish.AllowableValues"));
        let info = system.text(&format!("/Actions/#{RESET}/@Redfish.ActionInfo"));
        let Some(info) = info.filter(|_| inline.is_empty()) else { return Ok(owned(inline)) };
        let info = unless_refused(self.service.get(info).await)?;
        let listed = info.as_ref().and_then(|info| {
            let is_type = |item: &serde_json::Value| item.get("Name") == Some(&json!("ResetType"));
            let index = info.items("/Parameters").position(is_type)?;
            Some(info.texts(&format!("/Parameters/{index}/AllowableValues")))
        });
        Ok(owned(listed.unwrap_or_default()))
    }

    /// Polls until the power state is `goal`. Only the call's timeout ends the wait.
    async fn await_power(&self, goal: &str) -> Result<(), Error> {
        let longest = self.service.timeouts().pause;
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(longest / 8)
            .with_factor(1.5)
            .with_max_delay(longest)
            .without_max_times()
            .build();
        while self.service.poll(&self.system).await?.text(STATE) != Some(goal) {
            sleep(pauses.next().unwrap_or(longest)).await;
        }
        Ok(())
    }
}
