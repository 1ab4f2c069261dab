//! Whether two hosts are one server, and which of them keeps it.
//!
//! Within a namespace, what a host says of its server is believed. Between namespaces, only what a
//! login to the BMC has shown counts.

use std::fmt;

use hangar_crds::BareMetalHost;
use hangar_redfish::Peer;

use crate::host::state_machine::{self, spec};

/// The Redfish System behind a BMC's address. `status.system` stores it as the URL, with the UUID
/// as its fragment.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::host) struct System {
    pub url: String,
    pub uuid: Option<String>,
    /// The BMC's IP address and certificate. The status lacks them, so they are known only after a
    /// login.
    pub peer: Option<Peer>,
}

/// What a host's object says about its server, which no login has verified.
#[derive(Debug)]
pub(super) struct BmcIdentity {
    namespace: Option<String>,
    mac: Option<String>,
    /// The BMC's origin.
    bmc: Option<String>,
    /// The System's path. Without one, the BMC's only System is meant.
    path: Option<String>,
    is_in_use: bool,
    is_detached: bool,
}

/// A host that claims a server, with its System if that is known.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub identity: &'a BmcIdentity,
    pub system: Option<&'a System>,
}

impl System {
    pub(in crate::host) fn parse(text: &str) -> Self {
        let (url, uuid) = text.rsplit_once('#').unzip();
        Self { url: url.unwrap_or(text).into(), uuid: uuid.map(String::from), peer: None }
    }

    pub(in crate::host) fn path(&self) -> Option<&str> {
        self.url.splitn(4, '/').nth(3)
    }

    /// Whether the two would be stored alike in `status.system`.
    pub(super) fn is(&self, other: &Self) -> bool {
        (&self.url, &self.uuid) == (&other.url, &other.uuid)
    }

    /// Whether logins to one BMC showed both. A UUID alone is no proof, since any BMC can report
    /// any UUID. Some models all ship with the same certificate, so that counts only together with
    /// a UUID.
    pub(in crate::host) fn is_proven_same(&self, other: &Self, by_certificate: bool) -> bool {
        let is_same_bmc =
            self.peer.as_ref().zip(other.peer.as_ref()).is_some_and(|(ours, theirs)| {
                ours.address == theirs.address
                    || by_certificate
                        && self.uuid.is_some()
                        && same(&ours.certificate, &theirs.certificate)
            });
        self.url == other.url
            || is_same_bmc && (self.path(), &self.uuid) == (other.path(), &other.uuid)
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.uuid {
            Some(uuid) => write!(f, "{}#{uuid}", self.url),
            None => f.write_str(&self.url),
        }
    }
}

impl BmcIdentity {
    pub(super) fn of(host: &BareMetalHost) -> Self {
        let mac = host.spec.boot_mac_address.as_ref().filter(|mac| !mac.is_empty());
        let address = spec::address(host).ok();
        let (bmc, path) = address.as_ref().map(|it| (it.base_url(), it.system_path())).unzip();
        Self {
            namespace: host.metadata.namespace.clone(),
            mac: mac.map(|mac| mac.to_ascii_lowercase()),
            bmc: bmc.flatten().map(|origin| origin.to_ascii_lowercase()),
            path: path.flatten().map(|path| path.trim_end_matches('/').to_ascii_lowercase()),
            is_in_use: state_machine::is_in_use(host),
            is_detached: host.is_detached(),
        }
    }

    /// Whether no other host may wipe the server.
    pub(super) fn is_guarded(&self) -> bool {
        self.is_in_use || self.is_detached
    }
}

impl Claimant<'_> {
    /// Why `claimant` may not have its server, or keep it if that is the one that it `held`.
    ///
    /// The first to register wins, except that a guarded host wins over one that would wipe it.
    /// Taking a server from its holder needs a login to the BMC.
    pub(super) fn conflict_with(self, claimant: Claimant, held: Option<&System>) -> Option<String> {
        let is_neighbour = self.identity.namespace == claimant.identity.namespace;
        // A new peer may show for the first time that another namespace has the server.
        let is_held = (held.zip(claimant.system))
            .is_some_and(|(held, found)| if is_neighbour { held.is(found) } else { held == found });
        let outranks = self.identity.is_guarded() && !claimant.identity.is_guarded();
        let prevails = match self.system {
            _ if claimant.identity.is_guarded() && !self.identity.is_guarded() => false,
            Some(_) => outranks || !is_held,
            None => !is_held && (outranks || self.identity.is_detached),
        };
        if !prevails {
            return None;
        }
        if let Some(trusted_match) = self.trusted_match(claimant) {
            return Some(format!(
                "has the same {trusted_match}: correct this host, or delete one of the two"
            ));
        }
        // A detached host never logs in, and must not hold up a whole chassis.
        let is_urgent_at_startup =
            is_neighbour && self.system.is_none() && !self.identity.is_detached;
        (is_urgent_at_startup && same(&self.identity.bmc, &claimant.identity.bmc)).then(|| {
            "is in use on the same BMC, and may be the same server: this host waits until that one \
             has logged in"
                .into()
        })
    }

    /// Whether this host is in another namespace, and a login might show that it has `claimant`'s
    /// server.
    pub(super) fn is_competitor(self, claimant: Claimant) -> bool {
        let ours = self.identity;
        let theirs = claimant.identity;
        ours.namespace != theirs.namespace
            && self.system.map_or(ours.is_guarded(), |system| system.peer.is_none())
            && (self.claimed_match(claimant).is_some()
                || self.system.is_none() && same(&ours.bmc, &theirs.bmc))
    }

    /// The identifier which shows that the two hosts are one server, if there is one that can be
    /// trusted.
    pub(super) fn trusted_match(self, other: Claimant) -> Option<&'static str> {
        let ours = self.identity;
        let theirs = other.identity;
        let macs_differ = ours.mac.is_some() && theirs.mac.is_some() && ours.mac != theirs.mac;
        let systems = self.system.zip(other.system);
        let is_proven =
            systems.is_some_and(|(ours, theirs)| ours.is_proven_same(theirs, !macs_differ));
        let said = self.claimed_match(other).filter(|_| ours.namespace == theirs.namespace);
        said.or(is_proven.then_some("BMC System"))
    }

    /// The identifier that the two hosts or their BMCs have in common, whether or not it can be
    /// trusted.
    fn claimed_match(self, other: Claimant) -> Option<&'static str> {
        let ours = self.identity;
        let theirs = other.identity;
        if same(&ours.mac, &theirs.mac) {
            return Some("boot MAC address");
        }
        let is_same_bmc = same(&ours.bmc, &theirs.bmc);
        let systems = self.system.zip(other.system);
        let may_be_either = self.system.is_none() && (ours.path.is_none() || theirs.path.is_none());
        if is_same_bmc && (ours.path == theirs.path || may_be_either)
            || systems.is_some_and(|(ours, theirs)| ours.url == theirs.url)
        {
            return Some("BMC System");
        }
        // Cheap boards share UUIDs, so any sign that the servers differ outweighs one.
        let differ = is_same_bmc || ours.mac.is_some() && theirs.mac.is_some();
        let is_same_uuid = systems.is_some_and(|(ours, theirs)| same(&ours.uuid, &theirs.uuid));
        (is_same_uuid && !differ).then_some("System UUID")
    }
}

fn same(ours: &Option<String>, theirs: &Option<String>) -> bool {
    ours.is_some() && ours == theirs
}
