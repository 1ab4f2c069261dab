//! What a server boots from, and whether it boots securely.

use hangar_crds::bare_metal_host::BootMode;
use serde_json::{Map, Value, json};

use crate::{Bmc, Error, Vendor, resource::Resource, service::unless_refused, transport::Request};

const SECURE_BOOT: &str = "/SecureBootEnable";
const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
const MODE: &str = "BootSourceOverrideMode";
const DELL_CD_ONCE: &str = r#"<SystemConfiguration><Component FQDD="iDRAC.Embedded.1"><Attribute Name="ServerBoot.1#BootOnce">Enabled</Attribute><Attribute Name="ServerBoot.1#FirstBootDevice">VCD-DVD</Attribute></Component></SystemConfiguration>"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Device {
    Cd,
    Disk,
}

/// Properties of `Boot`, with their values.
type Fields = Vec<(&'static str, &'static str)>;

impl Bmc {
    pub(crate) async fn boot_from(&self, device: Device, mode: BootMode) -> Result<(), Error> {
        let is_persistent = self.set_boot_device(device, mode).await?;
        *self.one_time_boot.lock() = (device == Device::Cd && !is_persistent).then_some(mode);
        Ok(())
    }

    /// Sets the boot override, and returns whether it lasts beyond one boot.
    async fn set_boot_device(&self, device: Device, mode: BootMode) -> Result<bool, Error> {
        let system = self.system().await?;
        let vendor = Vendor::of(&system);
        let settings = self.boot_settings(&system).await?;
        let firmware = if mode == BootMode::Legacy { "Legacy" } else { "UEFI" };
        match (vendor, device) {
            (Vendor::Dell, Device::Cd) if settings.is_none() => {
                if let Some(import) = self.dell_import(&system).await? {
                    if current(&system, MODE).is_some_and(|now| now != firmware) {
                        self.patch_boot(&system.path, &[(MODE, firmware)]).await?;
                    }
                    let job = json!({ "ShareParameters": { "Target": "ALL" }, "ImportBuffer": DELL_CD_ONCE });
                    return self.service.write(&Request::post(&import, &job)).await.map(|()| false);
                }
            }
            // Lenovo's firmware stops at a prompt if it finds both a new NVRAM entry and an
            // override.
            (Vendor::Lenovo, Device::Disk) if mode != BootMode::Legacy => {
                if current(&system, ENABLED) != Some("Disabled") {
                    self.patch_boot(&system.path, &[(ENABLED, "Disabled")]).await?;
                }
                return Ok(true);
            }
            _ => {}
        }

        let holder = settings.as_ref().unwrap_or(&system);
        let target = target(&system, device);
        let listed = allowed(&system, ENABLED);
        if listed.is_empty() || listed.contains(&"Continuous") {
            let wanted = [(TARGET, target), (ENABLED, "Continuous"), (MODE, firmware)];
            if unless_refused(self.set_override(holder, vendor, wanted).await)?.is_some() {
                return Ok(true);
            }
        }
        let wanted = [(TARGET, target), (ENABLED, "Once"), (MODE, firmware)];
        // A refused attempt may have changed the mode all the same.
        let holder = self.service.get(&holder.path).await?;
        self.set_override(&holder, vendor, wanted).await.map(|()| false)
    }

    /// The resource that takes the override in the System's place, as on iDRAC10.
    async fn boot_settings(&self, system: &Resource) -> Result<Option<Resource>, Error> {
        let Some(link) = system.link("/@Redfish.Settings/SettingsObject") else { return Ok(None) };
        let settings = unless_refused(self.service.get(link).await)?;
        Ok(settings.filter(|settings| settings.has(&format!("/Boot/{TARGET}"))))
    }

    /// The URL of Dell's ImportSystemConfiguration action. None for iDRAC firmware 6 and 7, which
    /// honours the standard override.
    async fn dell_import(&self, system: &Resource) -> Result<Option<String>, Error> {
        let Some(manager) = system.link("/Links/ManagedBy/0") else { return Ok(None) };
        let manager = self.service.get(manager).await?;
        let major = manager.text("/FirmwareVersion").and_then(|version| version.split('.').next());
        let actions = manager.body.pointer("/Actions/Oem").and_then(Value::as_object);
        let import = (actions.into_iter().flatten())
            .find(|(name, _)| name.ends_with(".ImportSystemConfiguration"))
            .and_then(|(_, action)| action.get("target")?.as_str());
        Ok(import.filter(|_| !matches!(major, Some("6" | "7"))).map(Into::into))
    }

    async fn set_override(
        &self,
        holder: &Resource,
        vendor: Vendor,
        wanted: [(&'static str, &'static str); 3],
    ) -> Result<(), Error> {
        let mut first_refusal = None;
        for patches in attempts(holder, vendor, &wanted) {
            let attempt = async {
                for fields in &patches {
                    self.patch_boot(&holder.path, fields).await?;
                }
                Ok(())
            };
            match attempt.await {
                Err(error @ Error::Refused(_)) => first_refusal = first_refusal.or(Some(error)),
                outcome => return outcome,
            }
        }
        first_refusal.map_or(Ok(()), Err)
    }

    async fn patch_boot(&self, holder: &str, fields: &[(&str, &str)]) -> Result<(), Error> {
        let boot: Map<_, _> =
            fields.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        self.service.patch(&self.service.get(holder).await?, &json!({ "Boot": boot })).await
    }

    async fn secure_boot_setting(&self) -> Result<Option<Resource>, Error> {
        let system = self.system().await?;
        let Some(link) = system.link("/SecureBoot") else { return Ok(None) };
        match self.service.get(link).await {
            Err(Error::Refused(refusal))
                if refusal.mentions("OemLicenseNotPassed")
                    || matches!(refusal.status.as_u16(), 404 | 501) =>
            {
                Ok(None)
            }
            setting => setting.map(Some),
        }
    }

    pub(crate) async fn change_secure_boot(&self, is_on: bool) -> Result<(), Error> {
        match self.secure_boot_setting().await? {
            Some(setting) if setting.flag(SECURE_BOOT).unwrap_or_default() != is_on => {
                self.service.patch(&setting, &json!({ "SecureBootEnable": is_on })).await
            }
            None if is_on => Err(Error::Unsupported(
                "secure boot setting: check its licence, or choose the boot mode UEFI",
            )),
            _ => Ok(()),
        }
    }
}

fn current<'a>(holder: &'a Resource, field: &str) -> Option<&'a str> {
    holder.text(&format!("/Boot/{field}"))
}

fn allowed<'a>(system: &'a Resource, field: &str) -> Vec<&'a str> {
    system.texts(&format!("/Boot/{field}@Redfish.AllowableValues"))
}

fn target(system: &Resource, device: Device) -> &'static str {
    // On most Supermicro boards, `Cd` means a SATA drive, and the virtual CD is `UsbCd`.
    let is_on_usb = Vendor::of(system) == Vendor::Supermicro
        && allowed(system, TARGET).contains(&"UsbCd")
        && system.text("/Model") != Some("ARS-111GL-NHR");
    match device {
        Device::Cd if is_on_usb => "UsbCd",
        Device::Cd => "Cd",
        Device::Disk => "Hdd",
    }
}

/// The ways to ask for an override, each a series of patches. Some BMCs refuse a field that does
/// not change, some demand all three, and some take the mode only by itself.
fn attempts(
    holder: &Resource,
    vendor: Vendor,
    wanted: &[(&'static str, &'static str)],
) -> Vec<Vec<Fields>> {
    let has_mode = current(holder, MODE).is_some();
    let all: Fields =
        wanted.iter().copied().filter(|&(name, _)| name != MODE || has_mode).collect();
    // Supermicro resets any field that is left out.
    if vendor == Vendor::Supermicro {
        return vec![vec![all]];
    }
    let is_needed =
        |&(name, value): &(_, _)| name == TARGET || current(holder, name) != Some(value);
    let changed: Fields = all.iter().copied().filter(is_needed).collect();
    let (mode, rest): (Fields, Fields) = changed.iter().partition(|(name, _)| *name == MODE);
    let mut attempts = vec![vec![changed], vec![all]];
    attempts.dedup();
    attempts.extend((!mode.is_empty()).then(|| vec![mode, rest]));
    attempts
}
