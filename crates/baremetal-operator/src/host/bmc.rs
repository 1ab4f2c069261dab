//! One host's connection to its BMC, and the Redfish calls behind each action.

use hangar_controller_kit::ConditionUpdate;
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{BootMode, Hardware, State},
    conditions::ConditionStatus,
};
use hangar_redfish::{Bmc, Credentials, Error, Health, Power, PowerState, Verification};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::host::{
    HostController, data,
    registry::System,
    server::Ticket,
    state_machine::{BmcAction, Contact, Failure, LoginError, PowerChange, agent, spec},
};

/// Where and how to log in. A change to any of it needs a new connection.
#[derive(Clone, PartialEq)]
pub(super) struct BmcTarget {
    pub url: String,
    pub verification: Verification,
    pub credentials: Credentials,
}

/// A Redfish session that is opened on first use. Dropping it closes the session in the background.
pub(super) struct BmcConnection {
    pub target: BmcTarget,
    bmc: Option<Bmc>,
    /// The BMC's last answer, or None while there is no session.
    pub contact: Option<Contact>,
}

/// The username and password in a BMC's Secret.
pub(super) fn credentials(secret: &Secret) -> Result<Credentials, LoginError> {
    let text = |key: &'static str| {
        let bytes = secret.data.as_ref().and_then(|data| data.get(key));
        let missing = || LoginError::MissingKey { secret: secret.name_any(), key };
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes.ok_or_else(missing)?.0);
        let text = text.trim();
        if is_malformed || text.is_empty() { Err(missing()) } else { Ok(text.to_owned()) }
    };
    Ok(Credentials { username: text("username")?, password: text("password")? })
}

impl BmcTarget {
    pub(super) fn of(host: &BareMetalHost, credentials: Credentials) -> Result<Self, LoginError> {
        let url = spec::address(host)?.url().unwrap_or_default();
        let verification = match spec::bmc(host).and_then(|it| it.disable_certificate_verification)
        {
            Some(true) => Verification::Disabled,
            _ => Verification::Required,
        };
        Ok(Self { url, verification, credentials })
    }
}

impl BmcConnection {
    pub(super) fn new(target: BmcTarget) -> Self {
        Self { target, bmc: None, contact: None }
    }

    /// Logs in if need be, and reads the power.
    pub(super) async fn contact(&mut self, controller: &HostController) -> Result<(), Failure> {
        let reading = async {
            let BmcTarget { url, verification, credentials } = &self.target;
            let bmc = match self.bmc.take() {
                Some(bmc) => bmc,
                None => {
                    let credentials = credentials.clone();
                    Bmc::connect(&controller.connector, url, credentials, *verification).await?
                }
            };
            let bmc = self.bmc.insert(bmc);
            let uuid = bmc.uuid().map(String::from);
            let peer = bmc.peer().cloned();
            let system = System { url: bmc.system_url(), uuid, peer };
            Ok::<_, Error>((system, bmc.read().await?))
        };
        let (system, reading) =
            reading.await.map_err(|error| self.disconnect(error.to_string()))?;
        let is_on = reading.power == PowerState::On;
        let health = health(reading.health);
        self.contact = Some(Contact { system, is_on, health, is_fresh: true });
        Ok(())
    }

    /// Carries out one action, and returns the inventory if it read one. Without a session, it only
    /// logs in.
    pub(super) async fn perform(
        &mut self,
        controller: &HostController,
        host: &BareMetalHost,
        action: &BmcAction,
    ) -> Result<Option<Box<Hardware>>, Failure> {
        let Some(bmc) = self.bmc.as_ref().filter(|_| *action != BmcAction::Contact) else {
            return self.contact(controller).await.map(|()| None);
        };
        let ticket = agent::operation(host).map(|operation| Ticket::of(host, operation));
        let mode = spec::boot_mode(host);
        let mut hardware = None;
        let done = match action {
            BmcAction::ReadInventory => {
                bmc.inventory().await.map(|found| hardware = Some(found.into()))
            }
            BmcAction::BootAgent => boot(bmc, host, &media(controller, host).await?, false).await,
            BmcAction::BootLive(url) => boot(bmc, host, url, true).await,
            BmcAction::EjectMedia(then) => eject_media(bmc, mode, *then).await,
            BmcAction::Power(to) => change_power(bmc, *to).await,
            BmcAction::Contact => Ok(()),
        };
        if let Some(contact) = &mut self.contact {
            match (action, &done) {
                (
                    BmcAction::EjectMedia(Some(PowerChange::Off))
                    | BmcAction::Power(PowerChange::Off),
                    Ok(()),
                ) => {
                    contact.is_on = false;
                }
                (
                    BmcAction::BootAgent
                    | BmcAction::BootLive(_)
                    | BmcAction::Power(PowerChange::On),
                    Ok(()),
                ) => {
                    contact.is_on = true;
                }
                _ => contact.is_fresh = false,
            }
        }
        done.map(|()| hardware).map_err(|error| match (error, ticket) {
            (error @ Error::Credentials, _) => {
                self.disconnect(format!("{error}, or let that user control the server"))
            }
            (error, Some(ticket)) => {
                Failure::Bmc(controller.server.scrub(ticket, error.to_string()))
            }
            (error, None) => Failure::Bmc(error.to_string()),
        })
    }

    fn disconnect(&mut self, why: String) -> Failure {
        self.bmc = None;
        self.contact = None;
        Failure::Login(why)
    }

    pub(super) async fn close(self) {
        if let Some(bmc) = self.bmc {
            bmc.close().await;
        }
    }
}

/// The URL of the agent's ISO. Fails unless everything that the agent will ask for exists.
async fn media(controller: &HostController, host: &BareMetalHost) -> Result<String, Failure> {
    let operation = agent::operation(host);
    let operation = operation.ok_or_else(|| Failure::Data("no operation is on record".into()))?;
    controller
        .boot_config(host, operation)
        .await
        .map_err(|error| Failure::Data(error.to_string()))?;
    if host.state() == State::Provisioning {
        data::config_drive(&controller.context, host)
            .await
            .map_err(|error| Failure::Data(error.to_string()))?;
    }
    Ok(controller.server.media_url(Ticket::of(host, operation)))
}

/// The power goes off first: a server that is on would not boot, and some refuse changes in POST.
async fn boot(bmc: &Bmc, host: &BareMetalHost, url: &str, is_signed: bool) -> Result<(), Error> {
    let mode = spec::boot_mode(host);
    let stays_on = spec::stays_on(host);
    if !stays_on {
        bmc.set_power(Power::Off).await?;
    }
    let is_secure = mode == BootMode::UEFISecureBoot;
    match bmc.set_secure_boot(is_secure && is_signed).await {
        // It may well be off, behind a BMC that will not say.
        Err(error @ (Error::Refused(_) | Error::InvalidResponse(_))) if !is_secure => {
            tracing::warn!(%error, "cannot make sure that secure boot is off");
        }
        outcome => outcome?,
    }
    bmc.boot_from_media(url, mode).await?;
    change_power(bmc, if stays_on { PowerChange::Restart } else { PowerChange::On }).await
}

async fn eject_media(bmc: &Bmc, mode: BootMode, then: Option<PowerChange>) -> Result<(), Error> {
    if then == Some(PowerChange::Off) {
        bmc.set_power(Power::Off).await?;
    }
    bmc.boot_from_disk(mode).await?;
    if mode == BootMode::UEFISecureBoot {
        bmc.set_secure_boot(true).await?;
    }
    if then == Some(PowerChange::Restart) { bmc.restart().await } else { Ok(()) }
}

async fn change_power(bmc: &Bmc, to: PowerChange) -> Result<(), Error> {
    match to {
        PowerChange::On => bmc.set_power(Power::On).await,
        PowerChange::ShutDown => bmc.set_power(Power::SoftOff).await,
        PowerChange::Off => bmc.set_power(Power::Off).await,
        PowerChange::Restart => bmc.restart().await,
        PowerChange::RestartSoftly => bmc.restart_softly().await,
    }
}

fn health(health: Option<Health>) -> ConditionUpdate {
    match health {
        Some(Health::Ok) => ConditionUpdate::new(true, "Healthy", ""),
        Some(Health::Warning) => ConditionUpdate::new(false, "Warning", "see the BMC's event log"),
        Some(Health::Critical) => {
            ConditionUpdate::new(false, "CriticalError", "see the BMC's event log")
        }
        None => ConditionUpdate::new(ConditionStatus::Unknown, "Unknown", "the BMC does not say"),
    }
}
