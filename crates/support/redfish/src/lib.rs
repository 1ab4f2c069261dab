//! A client for the BMCs of servers, which speak Redfish.
//!
//! ```text
//! Connector ── one for the process ── connects a ──▶ Bmc ── one for each server
//! ```
//!
//! A [`Bmc`] keeps only a login and a path. Each call reads afresh what it needs, by following
//! links, and is safe to repeat. It has a deadline, and sends a rejected password only once.

mod boot;
mod connector;
mod error;
mod inventory;
mod key_check;
mod media;
mod power;
mod resource;
mod service;
mod session;
mod transport;
mod uuid;

use hangar_crds::bare_metal_host::{BootMode, Hardware};
use parking_lot::Mutex;
use reqwest::StatusCode;

use crate::{boot::Device, resource::Resource, service::Service};
pub use crate::{
    connector::{Connector, Options, Timeouts, Verification},
    error::{Error, Refusal},
    power::{Health, Power, PowerState, Reading},
    session::Credentials,
    transport::Peer,
};

const ROOT: &str = "/redfish/v1/";
const MAX_LISTED_SYSTEMS: usize = 8;

/// One server, as its BMC shows it. Dropping it closes its session in the background.
pub struct Bmc {
    service: Service,
    system: String,
    uuid: Option<String>,
    peer: Option<Peer>,
    /// Set while the server should boot from media, on a BMC that forgets the override after each
    /// boot.
    one_time_boot: Mutex<Option<BootMode>>,
}

/// The vendors whose BMCs need special treatment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Vendor {
    Dell,
    Lenovo,
    Supermicro,
    Other,
}

impl Bmc {
    /// Logs in and finds the System at `url`'s path, or the only one if it has no path.
    pub async fn connect(
        connector: &Connector,
        url: &str,
        credentials: Credentials,
        verification: Verification,
    ) -> Result<Self, Error> {
        let (service, root, path) = connector.open(url, credentials, verification).await?;
        match service.with_timeout(find_system(&service, &root, &path)).await {
            Ok(system) => Ok(Self {
                service,
                system: system.own_path(),
                uuid: uuid::of(&system),
                peer: system.peer,
                one_time_boot: Mutex::default(),
            }),
            Err(error) => {
                service.close().await;
                Err(error)
            }
        }
    }

    /// The System's own URL, however the address spelt it.
    pub fn system_url(&self) -> String {
        format!("{}{}", self.service.origin(), self.system)
    }

    /// The System's UUID in lower case, unless it has none or a known placeholder.
    pub fn uuid(&self) -> Option<&str> {
        self.uuid.as_deref()
    }

    /// The address and certificate of the server that returned the System.
    pub fn peer(&self) -> Option<&Peer> {
        self.peer.as_ref()
    }

    /// Reads the power state and health, in one request.
    pub async fn read(&self) -> Result<Reading, Error> {
        Reading::of(&self.service.with_timeout(self.system()).await?)
    }

    /// Reads whether the server is on or off.
    pub async fn power(&self) -> Result<PowerState, Error> {
        Ok(self.read().await?.power)
    }

    /// Waits until the server is on or off, except with [`Power::SoftOff`], which only asks.
    pub async fn set_power(&self, power: Power) -> Result<(), Error> {
        self.service.with_timeout(self.switch(power)).await
    }

    /// Resets the server without cutting its power. One that is off is powered on.
    pub async fn restart(&self) -> Result<(), Error> {
        self.service.with_timeout(self.reset(&["ForceRestart"])).await
    }

    /// Like [`Bmc::restart`], but asks the operating system, if the BMC can.
    pub async fn restart_softly(&self) -> Result<(), Error> {
        self.service.with_timeout(self.reset(&["GracefulRestart", "ForceRestart"])).await
    }

    /// Makes `url` the only virtual CD, and what the server boots from. Some BMCs keep that for
    /// one boot only: this `Bmc` then sets it again before each, but a newly connected one cannot.
    ///
    /// Secure boot is left as it is, whatever the `mode`. No error repeats the URL.
    pub async fn boot_from_media(&self, url: &str, mode: BootMode) -> Result<(), Error> {
        let steps = async {
            self.insert(url).await?;
            self.boot_from(Device::Cd, mode).await
        };
        self.service.with_timeout(steps).await.map_err(|error| error.redact_url(url))
    }

    /// Ejects every virtual CD, and makes the server boot from its disk.
    pub async fn boot_from_disk(&self, mode: BootMode) -> Result<(), Error> {
        self.eject().await?;
        self.service.with_timeout(self.boot_from(Device::Disk, mode)).await
    }

    /// Ejects every virtual CD.
    pub async fn eject(&self) -> Result<(), Error> {
        *self.one_time_boot.lock() = None;
        self.service.with_timeout(self.eject_all()).await.map(drop)
    }

    /// Takes effect at the next boot. Where the BMC has no such setting, it counts as off.
    pub async fn set_secure_boot(&self, is_on: bool) -> Result<(), Error> {
        self.service.with_timeout(self.change_secure_boot(is_on)).await
    }

    /// What the BMC knows of the hardware, which does not include Linux's names for it.
    pub async fn inventory(&self) -> Result<Hardware, Error> {
        let list = async { inventory::list(&self.service, &self.system().await?).await };
        self.service.with_timeout(list).await
    }

    /// Ends the session, since BMCs allow few. A later call would open another.
    pub async fn close(&self) {
        self.service.close().await;
    }

    async fn system(&self) -> Result<Resource, Error> {
        self.service.get(&self.system).await
    }
}

async fn find_system(service: &Service, root: &Resource, path: &str) -> Result<Resource, Error> {
    let is_root = ["", ROOT.trim_end_matches('/')].contains(&path.trim_end_matches('/'));
    if !is_root {
        match service.get(path).await {
            Ok(system) if system.is_system() => return Ok(system),
            Ok(_) => {}
            Err(Error::Refused(refusal)) if refusal.status == StatusCode::NOT_FOUND => {}
            Err(error) => return Err(error),
        }
    }
    let mut systems = service.members(root.link("/Systems")).await?;
    if is_root && let [only] = systems.as_slice() {
        return service.get(only).await;
    }
    systems.truncate(MAX_LISTED_SYSTEMS);
    Err(Error::NotASystem { path: path.into(), systems })
}

impl Vendor {
    fn of(system: &Resource) -> Self {
        let name = system.text("/Manufacturer").unwrap_or_default().to_ascii_lowercase();
        [("dell", Self::Dell), ("lenovo", Self::Lenovo), ("supermicro", Self::Supermicro)]
            .into_iter()
            .find_map(|(known, vendor)| name.starts_with(known).then_some(vendor))
            .unwrap_or(Self::Other)
    }
}
