//! Virtual CD drives, which may be under the System or under its Managers.

use serde_json::{Map, Value, json};
use tokio::time::sleep;

use crate::{
    Bmc, Error, Refusal, Vendor, resource::Resource, service::MAX_ATTEMPTS, transport::Request,
};

const NO_DRIVE: &str = "virtual CD drive: check that its licence includes virtual media";

impl Bmc {
    /// Ejects everything, and inserts `url` in the first drive that takes it. It does so even if
    /// the image seems to be in already, because an iDRAC still shows one that was ejected.
    pub(crate) async fn insert(&self, url: &str) -> Result<(), Error> {
        let mut first_refusal = None;
        for drive in self.eject_all().await? {
            match self.load(&drive, url).await {
                // Some drives serve only the BMC's own console.
                Err(error @ Error::Refused(_)) => first_refusal = first_refusal.or(Some(error)),
                outcome => return outcome,
            }
        }
        Err(first_refusal.unwrap_or(Error::Unsupported(NO_DRIVE)))
    }

    /// Ejects what is in the drives, and returns the drives.
    pub(crate) async fn eject_all(&self) -> Result<Vec<Resource>, Error> {
        let system = self.system().await?;
        let vendor = Vendor::of(&system);
        let mut drives = self.drives(&system).await?;
        for drive in &mut drives {
            if is_loaded(drive, vendor) {
                let outcome = self.unload(drive).await;
                if !matches!(outcome, Ok(()) | Err(Error::Refused(_))) {
                    return outcome.map(|()| Vec::new());
                }
                let image = drive.text("/Image").unwrap_or_default().to_owned();
                // Its actions and its ETag have changed too.
                *drive = self.service.get(&drive.path).await?;
                if drive.flag("/Inserted") == Some(true) {
                    outcome.map_err(|error| error.redact_url(&image))?;
                }
            }
        }
        Ok(drives)
    }

    /// Lists the virtual drives, with those that take CDs before those that take only DVDs.
    async fn drives(&self, system: &Resource) -> Result<Vec<Resource>, Error> {
        let mut drives = self.drives_of(system).await?;
        if drives.is_empty() {
            for manager in system.links("/Links/ManagedBy").iter().take(4) {
                drives.extend(self.drives_of(&self.service.get(manager).await?).await?);
            }
        }
        drives.sort_by_key(|drive| !takes(drive, "CD"));
        Ok(drives)
    }

    async fn drives_of(&self, owner: &Resource) -> Result<Vec<Resource>, Error> {
        let slots = match self.service.members(owner.link("/VirtualMedia")).await {
            // Any other failure could hide a CD that is still in.
            Err(Error::Refused(refusal)) if matches!(refusal.status.as_u16(), 404 | 501) => {
                Vec::new()
            }
            slots => slots?,
        };
        let mut drives = Vec::new();
        for slot in slots.iter().take(16) {
            let slot = self.service.get(slot).await?;
            if takes(&slot, "CD") || takes(&slot, "DVD") {
                drives.push(slot);
            }
        }
        Ok(drives)
    }

    async fn unload(&self, drive: &Resource) -> Result<(), Error> {
        match drive.action("VirtualMedia.EjectMedia") {
            Some(target) => self.service.write(&Request::post(target, &json!({}))).await,
            None => self.service.patch(drive, &json!({ "Image": null, "Inserted": false })).await,
        }
    }

    /// Inserts `url` in one drive. It first sends the URL alone, since some BMCs refuse more, and
    /// then adds any parameter that the BMC asks for.
    async fn load(&self, drive: &Resource, url: &str) -> Result<(), Error> {
        let Some(target) = drive.action("VirtualMedia.InsertMedia") else {
            let loaded = json!({ "Image": url, "Inserted": true, "WriteProtected": true });
            return self.service.patch(drive, &loaded).await;
        };
        let timeouts = self.service.timeouts();
        let mut parameters = Map::from_iter([("Image".into(), url.into())]);
        let mut attempt = 1;
        loop {
            let body = Value::Object(parameters.clone());
            // Some download the whole image before they answer.
            let request = Request { timeout: Some(timeouts.call), ..Request::post(target, &body) };
            match self.service.write(&request).await {
                Err(Error::Refused(refusal)) if add_named(&mut parameters, &refusal, url) => {}
                // An iDRAC fails for some seconds after an ejection.
                Err(Error::Refused(refusal))
                    if refusal.status.is_server_error() && attempt < MAX_ATTEMPTS =>
                {
                    attempt += 1;
                    sleep(timeouts.pause).await;
                }
                outcome => return outcome,
            }
        }
    }
}

fn takes(slot: &Resource, kind: &str) -> bool {
    slot.texts("/MediaTypes").contains(&kind)
}

fn is_loaded(drive: &Resource, vendor: Vendor) -> bool {
    if vendor == Vendor::Supermicro && drive.text("/ConnectedVia") == Some("NotConnected") {
        return false;
    }
    drive.flag("/Inserted") == Some(true) || drive.text("/Image").is_some()
}

/// Adds the missing parameters that the refusal names, and returns whether there were any.
fn add_named(parameters: &mut Map<String, Value>, refusal: &Refusal, url: &str) -> bool {
    let protocol = url.split(':').next().unwrap_or_default().to_ascii_uppercase();
    let before = parameters.len();
    for (named, name, value) in [
        ("TransferProtocolType", "TransferProtocolType", json!(protocol)),
        ("TransferMethod", "TransferMethod", json!("Stream")),
        ("UserName", "UserName", json!("none")),
        ("UserName", "Password", json!("none")),
        ("Inserted", "Inserted", json!(true)),
        ("WriteProtected", "WriteProtected", json!(true)),
    ] {
        if refusal.mentions(named) {
            parameters.insert(name.into(), value);
        }
    }
    parameters.len() > before
}
