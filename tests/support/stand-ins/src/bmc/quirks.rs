//! How real firmware departs from the standard. Captures show no writes, so these follow what the
//! users of other Redfish clients have reported.

/// A vendor whose BMC has been captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// Dell's iDRAC.
    Dell,
    /// HPE's iLO.
    Hpe,
    /// Lenovo's XClarity Controller.
    Lenovo,
    /// Supermicro's BMC.
    Supermicro,
}

/// One departure from the Redfish standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// Creating a session gets 404.
    NoSessions,
    /// Creating a session gets 503, since the limit has been reached.
    NoSessionLeft,
    /// A request with `Accept-Encoding: identity` gets 406.
    RefusesIdentityEncoding,
    /// A PATCH without `If-Match` gets 428.
    NeedsEtag,
    /// It gives weak ETags, and takes them back only without their prefix.
    RefusesWeakEtags,
    /// Any `If-Match` gets 412, even the current ETag.
    RefusesEveryEtag,
    /// Every second change of the override is refused with this message.
    OftenBusy(&'static str),
    /// The override is changed in the settings resource, and not in the System.
    BootInSettings,
    /// A boot override cannot be `Continuous`.
    RefusesContinuous,
    /// Setting the boot mode to its current value is refused.
    RefusesUnchangedMode,
    /// The boot mode and the boot target cannot be set in one request.
    RefusesModeWithTarget,
    /// A boot override must give the target, the mode and whether it is enabled.
    NeedsEveryBootField,
    /// Boot fields that a request leaves out go back to `Disabled` and `Legacy`.
    ResetsUnsentBootFields,
    /// The override `Cd` is accepted, and does nothing.
    IgnoresCdOverride,
    /// The virtual CD is `UsbCd`.
    CdIsOnUsb,
    /// The first power-on after a power-off gets 409.
    SlowToPowerOnAgain,
    /// A graceful shutdown is accepted, and does nothing.
    IgnoresShutdown,
    /// The SecureBoot resource gets 403, for want of a licence.
    SecureBootNeedsLicence,
    /// The first insertion after an ejection gets 500.
    SlowToInsertAgain,
    /// An empty drive still shows the URL of the image that was ejected.
    EjectedUrlLingers,
    /// An insertion with `Inserted` or `WriteProtected` gets 400.
    RefusesInsertedFlag,
    /// An insertion without `TransferProtocolType` gets 400.
    NeedsTransferProtocol,
    /// The first drive that is tried answers 405.
    HasConsoleOnlyDrive,
    /// Insertions are tasks. One fails if its URL does not end in `.iso`.
    InsertsByTask,
}

impl Vendor {
    /// Every vendor that has a capture.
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
