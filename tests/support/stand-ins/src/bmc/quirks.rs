//! How real firmware departs from the standard. Captures show no writes, so these follow what the
//! users of other Redfish clients have reported.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Dell,
    Hpe,
    Lenovo,
    Supermicro,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    NoSessions,
    NoSessionLeft,
    RefusesIdentityEncoding,
    /// A PATCH without `If-Match` gets 428.
    NeedsEtag,
    /// It gives weak ETags, and takes them back only without their prefix.
    RefusesWeakEtags,
    RefusesEveryEtag,
    /// Every second change of the override is refused with this message.
    OftenBusy(&'static str),
    /// The override is changed in the settings resource, and not in the System.
    BootInSettings,
    RefusesContinuous,
    RefusesUnchangedMode,
    RefusesModeWithTarget,
    NeedsEveryBootField,
    ResetsUnsentBootFields,
    /// The override `Cd` is accepted, and does nothing.
    IgnoresCdOverride,
    /// The virtual CD is `UsbCd`.
    CdIsOnUsb,
    /// The first power-on after a power-off gets 409.
    SlowToPowerOnAgain,
    IgnoresShutdown,
    SecureBootNeedsLicence,
    /// The first insertion after an ejection gets 500.
    SlowToInsertAgain,
    EjectedUrlLingers,
    RefusesInsertedFlag,
    NeedsTransferProtocol,
    /// The first drive that is tried answers 405.
    HasConsoleOnlyDrive,
    /// Insertions are tasks. One fails if its URL does not end in `.iso`.
    InsertsByTask,
}

impl Vendor {
    pub const ALL: [Self; 4] = [Self::Dell, Self::Hpe, Self::Lenovo, Self::Supermicro];

    pub(super) fn quirks(self) -> Vec<Quirk> {
        use Quirk::*;
        match self {
            Self::Dell => vec![
                OftenBusy("IDRAC.2.8.SYS518"),
                RefusesUnchangedMode,
                SlowToPowerOnAgain,
                SlowToInsertAgain,
                EjectedUrlLingers,
            ],
            Self::Hpe => vec![
                OftenBusy("iLO.2.14.UnableToModifyDuringSystemPOST"),
                RefusesIdentityEncoding,
                RefusesWeakEtags,
            ],
            Self::Lenovo => vec![NeedsEtag, RefusesContinuous],
            Self::Supermicro => vec![
                NeedsEtag,
                ResetsUnsentBootFields,
                CdIsOnUsb,
                SecureBootNeedsLicence,
                RefusesInsertedFlag,
            ],
        }
    }
}
