//! A simulated BMC. It reads like a capture of a real one, or like a small tree of its own with
//! any number of systems, and treats writes as each vendor's firmware is reported to.

mod api;
mod quirks;
mod server;
mod tree;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{Method, StatusCode},
    response::IntoResponse,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use self::tree::Tree;
pub use self::{
    quirks::{Quirk, Vendor},
    server::{Event, Server},
    tree::mac,
};
use crate::front::{Front, Handling};

/// The user name that the BMC accepts.
pub const USERNAME: &str = "admin";
/// The password that the BMC starts with.
pub const PASSWORD: &str = "bmc-password";
/// After so many wrong passwords in a row, the right one is refused too.
pub(crate) const LOCK_OUT: usize = 3;
const LOOPBACK: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// Serves HTTPS until it is dropped. Its servers start powered off.
pub struct Simulator {
    /// Its certificate, its log of calls, and faults beyond [`Fault`].
    pub front: Front,
    state: Arc<Mutex<State>>,
}

/// A way in which the BMC fails to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No answer ever comes.
    Hang,
    /// The connection breaks before the answer is whole.
    Disconnect,
    /// The answer is an HTTP server error.
    ServerError,
    /// A web page.
    Garbage,
    /// More JSON than any BMC has.
    Flood,
}

struct State {
    tree: Tree,
    quirks: Vec<Quirk>,
    servers: Vec<Server>,
    password: String,
    bad_logins: usize,
    bad_logins_in_a_row: usize,
    logins: usize,
    sessions: BTreeSet<usize>,
    /// For each task, the polls until it ends, and why it then fails.
    tasks: BTreeMap<usize, (usize, Option<String>)>,
    listeners: Vec<UnboundedSender<(usize, Event)>>,
}

impl Simulator {
    /// One BMC with `systems` servers, numbered from 0, and no quirks.
    pub async fn generic(systems: usize) -> Result<Self> {
        Self::generic_at(LOOPBACK, systems).await
    }

    /// Serves the generic Redfish tree at `address`, with this many `systems`.
    pub async fn generic_at(address: SocketAddr, systems: usize) -> Result<Self> {
        let tree = Tree::Generic { systems, serial: fastrand::u32(..) };
        Self::serve(address, tree, Vec::new(), systems).await
    }

    /// `vendor`'s capture from the folder of conformance files. Its one server has the number 0.
    pub async fn captured(vendor: Vendor, conformance: &Path) -> Result<Self> {
        let file = conformance.join(format!("bmc-captures/{vendor:?}.json").to_lowercase());
        let text = fs::read_to_string(&file).with_context(|| file.display().to_string())?;
        Self::serve(LOOPBACK, Tree::Captured(serde_json::from_str(&text)?), vendor.quirks(), 1)
            .await
    }

    async fn serve(
        address: SocketAddr,
        tree: Tree,
        quirks: Vec<Quirk>,
        systems: usize,
    ) -> Result<Self> {
        let state = Arc::new(Mutex::new(State {
            tree,
            quirks,
            servers: vec![Server::default(); systems],
            password: PASSWORD.into(),
            bad_logins: 0,
            bad_logins_in_a_row: 0,
            logins: 0,
            sessions: BTreeSet::new(),
            tasks: BTreeMap::new(),
            listeners: Vec::new(),
        }));
        let api = Router::new().fallback(api::answer).with_state(Arc::clone(&state));
        let front = Front::serve(address, api).await?;
        Ok(Self { front, state })
    }

    /// The HTTPS URL of the Redfish System with this index.
    pub fn url(&self, system: usize) -> String {
        self.front.url() + &self.state.lock().tree.system_path(system)
    }

    /// The same, as a BareMetalHost names it.
    pub fn bmc_address(&self, system: usize) -> String {
        format!("redfish-virtualmedia+{}", self.url(system))
    }

    /// A copy of the current state of the server with this index.
    pub fn server(&self, system: usize) -> Server {
        self.state.lock().servers.get(system).cloned().unwrap_or_default()
    }

    /// Switches a server as a person in front of it would.
    pub fn press_power(&self, system: usize, is_on: bool) {
        self.state.lock().switch(system, is_on);
    }

    /// What happens to any server from now on, with its number.
    pub fn events(&self) -> UnboundedReceiver<(usize, Event)> {
        let (sender, receiver) = unbounded_channel();
        self.state.lock().listeners.push(sender);
        receiver
    }

    /// Makes the BMC show `quirk` from now on.
    pub fn add_quirk(&self, quirk: Quirk) {
        self.state.lock().quirks.push(quirk);
    }

    /// Changes a document of a capture, as another firmware version would.
    pub fn edit(&self, path: &str, change: impl FnOnce(&mut Value)) {
        if let Tree::Captured(documents) = &mut self.state.lock().tree {
            change(documents.entry(path.into()).or_default());
        }
    }

    /// Until [`Simulator::behave`], for the calls about one system or for all calls.
    pub fn misbehave(&self, fault: Fault, only: Option<usize>) {
        let scope = only.map_or(String::new(), |only| self.state.lock().tree.system_path(only));
        self.front.decide(move |call| {
            let rest = call.uri.path().strip_prefix(&scope);
            if !rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) {
                return Handling::Pass;
            }
            fault.handling()
        });
    }

    /// Until [`Simulator::behave`], the reads that follow each action meet `faults`, one each.
    pub fn fail_after_actions(&self, faults: Vec<Fault>) {
        let mut ahead = Vec::new().into_iter();
        self.front.decide(move |call| {
            if call.method == Method::GET {
                return ahead.next().map_or(Handling::Pass, Fault::handling);
            }
            if call.uri.path().contains("/Actions/") {
                ahead = faults.clone().into_iter();
            }
            Handling::Pass
        });
    }

    /// Ends any fault, so that calls are answered normally.
    pub fn behave(&self) {
        self.front.decide(|_| Handling::Pass);
    }

    /// Ends every Redfish session, as a time-out would.
    pub fn expire_sessions(&self) {
        self.state.lock().sessions.clear();
    }

    /// Also ends every session.
    pub fn change_password(&self, password: &str) {
        self.state.lock().password = password.into();
        self.expire_sessions();
    }

    /// How many Redfish sessions are open now.
    pub fn open_sessions(&self) -> usize {
        self.state.lock().sessions.len()
    }

    /// How many sessions were ever opened.
    pub fn logins(&self) -> usize {
        self.state.lock().logins
    }

    /// How often a wrong password was ever sent.
    pub fn bad_logins(&self) -> usize {
        self.state.lock().bad_logins
    }
}

impl Fault {
    fn handling(self) -> Handling {
        Handling::Answer(match self {
            Self::Hang => return Handling::StallBefore,
            Self::Disconnect => return Handling::LoseAnswer,
            Self::ServerError => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            Self::Garbage => "<html>Welcome, visitor</html>".into_response(),
            Self::Flood => format!("[{}0]", "0,".repeat(1 << 20)).into_response(),
        })
    }
}

impl State {
    fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    fn switch(&mut self, system: usize, is_on: bool) {
        let cd = if self.has(Quirk::CdIsOnUsb) { "UsbCd" } else { "Cd" };
        let Some(server) = self.servers.get_mut(system) else { return };
        let event = if is_on { server.boot(cd) } else { server.power_off() };
        self.listeners.retain(|listener| listener.send((system, event.clone())).is_ok());
    }
}
