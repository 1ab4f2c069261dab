//! The server behind a simulated BMC.

use std::collections::BTreeMap;

/// The power, boot and media state of a simulated server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// Whether its power is on.
    pub is_on: bool,
    /// The override's target, such as `Cd` or `Hdd`.
    pub boot_target: String,
    /// `Disabled`, `Once` or `Continuous`.
    pub boot_override: String,
    /// `UEFI` or `Legacy`.
    pub boot_mode: String,
    /// Whether UEFI Secure Boot is enabled.
    pub secure_boot: bool,
    /// How often it has booted.
    pub boots: usize,
    /// The URLs that are inserted, by the paths of their drives.
    pub(super) drives: BTreeMap<String, String>,
    pub(super) ejected: Option<String>,
    pub(super) console_only_drive: Option<String>,
    pub(super) has_just_ejected: bool,
    pub(super) has_just_powered_off: bool,
    pub(super) was_busy: bool,
    /// Set by Dell's own action, beside the override.
    pub(super) boots_cd_once: bool,
    /// Counts changes, for ETags.
    pub(super) version: usize,
}

/// A boot or a power-off of a simulated server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It was powered on or reset, and boots the ISO at this URL.
    BootsMedia(String),
    /// It starts from its disk.
    BootsDisk,
    /// Its power has gone off.
    PoweredOff,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            is_on: false,
            boot_target: "None".into(),
            boot_override: "Disabled".into(),
            boot_mode: "UEFI".into(),
            secure_boot: false,
            boots: 0,
            drives: BTreeMap::new(),
            ejected: None,
            console_only_drive: None,
            has_just_ejected: false,
            has_just_powered_off: false,
            was_busy: false,
            boots_cd_once: false,
            version: 0,
        }
    }
}

impl Server {
    /// The URL in the first drive that has one.
    pub fn media(&self) -> Option<&str> {
        self.drives.values().next().map(String::as_str)
    }

    /// `cd` is the firmware's name for the virtual drive.
    pub(super) fn boot(&mut self, cd: &str) -> Event {
        let is_overridden = self.boot_override != "Disabled" && self.boot_target == cd;
        let tries_cd = std::mem::take(&mut self.boots_cd_once) || is_overridden;
        if self.boot_override == "Once" {
            (self.boot_override, self.boot_target) = ("Disabled".into(), "None".into());
        }
        (self.is_on, self.boots, self.version) = (true, self.boots + 1, self.version + 1);
        self.media()
            .filter(|_| tries_cd)
            .map_or(Event::BootsDisk, |url| Event::BootsMedia(url.into()))
    }

    pub(super) fn power_off(&mut self) -> Event {
        (self.is_on, self.has_just_powered_off, self.version) = (false, true, self.version + 1);
        Event::PoweredOff
    }
}
