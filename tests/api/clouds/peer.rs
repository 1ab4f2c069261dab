//! What the contract suite needs of a backend's peer.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hangar_cloud::{Account, Egress, Provider};
use hangar_crds::machine::MachineTemplate;
use hangar_stand_ins::front::{Call, Front};

/// A cloud for one test. Servers may be shared among tests, but troubles and logins are its own.
#[async_trait]
pub(crate) trait Peer: Send + Sync {
    /// Every call of the backend's goes through it.
    fn front(&self) -> &Front;

    /// The backend, as a new process would have it.
    fn provider(&self, egress: &Egress) -> Result<Box<dyn Provider>>;

    /// The suite replaces its mark.
    async fn account(&self, login: Login) -> Result<Account>;

    /// A pool's settings, with more than one failure domain if the platform has any.
    fn template(&self) -> Result<MachineTemplate>;

    /// What the cloud really holds for a cluster, read behind the front. Instances that are due to
    /// run are started first, where nothing else would start them.
    async fn inventory(&self, mark: &str) -> Result<Inventory>;

    /// Replaces the current trouble.
    async fn inject(&self, trouble: Option<Trouble>) -> Result<()>;

    /// Ends every token and session that has been handed out. The credentials stay good.
    async fn expire_sessions(&self) -> Result<()>;

    /// Makes the credentials of [`Login::First`] useless, and their sessions too.
    async fn revoke_first_login(&self) -> Result<()>;

    /// Which of the calls through the front are the backend's.
    fn call_filter(&self) -> fn(&Call) -> bool {
        |_| true
    }

    /// What tells one kind of call from another, and is the same when a call is repeated.
    fn call_namer(&self) -> fn(&Call) -> String {
        |call| format!("{} {}", call.method, call.uri.path())
    }
}

pub(crate) type SharedPeer = Arc<dyn Peer>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Login {
    First,
    /// Other credentials for the same account.
    Rotated,
    /// Good credentials for another account.
    Elsewhere,
    /// The first, with a CA bundle that did not sign the front's certificate.
    Distrustful,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    /// Instances made from now on are missing from every read that can lag on the real cloud.
    Lag,
    /// Every call is refused as the cloud refuses too many.
    Throttling,
    /// Lists come an item at a time, after an empty page where the API allows one.
    TinyPages,
    /// Instances are reported in a state that the API does not document.
    UnknownState,
    /// New instances fail as they do on a full cloud.
    NoCapacity,
    /// New instances are refused as malformed, in words that quote the user data that was sent.
    Echo,
}

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    pub(crate) instances: Vec<Held>,
    /// Ports, disks, stored user data: whatever else is some machine's.
    pub(crate) attachments: Vec<String>,
    /// What is the whole cluster's, such as its security group.
    pub(crate) shared: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Held {
    pub(crate) key: String,
    /// As the machine would read it, once decoded.
    pub(crate) user_data: String,
}
