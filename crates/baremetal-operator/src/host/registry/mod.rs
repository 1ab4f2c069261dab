//! An in-memory index of every host, for the questions that span hosts: which host has a server,
//! which disks are shared, and which Secrets are in use.

mod duplicates;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use hangar_controller_kit::{Key, Trigger};
use hangar_crds::{BareMetalHost, bare_metal_host::State};
use hangar_host_protocol::{BootConfig, disks};
use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use tracing::Span;

pub(super) use self::duplicates::System;
use self::duplicates::{BmcIdentity, Claimant};
use crate::host::{
    data,
    reconciler::HostMemory,
    secrets::{self, SecretMetadata},
    state_machine::Heartbeat,
    watches::{CachedHost, QueueHandles},
};

/// The few fields of a BareMetalHost that are kept in memory.
#[derive(Debug)]
pub(super) struct HostSummary {
    pub key: Key,
    pub uid: String,
    state: State,
    /// The Secrets that get a finalizer, since they must outlast the host.
    held: Vec<String>,
    /// The Secrets with its user, network and meta data.
    data: Vec<String>,
    /// The identities of the disks that inspection found.
    disks: Vec<String>,
    identity: BmcIdentity,
    system: Option<System>,
}

/// The in-memory state of one host, for as long as its object exists.
pub(super) struct HostHandle {
    pub key: Key,
    pub uid: String,
    pub session: Mutex<AgentSession>,
    /// Locked for as long as a reconcile runs.
    pub memory: tokio::sync::Mutex<HostMemory>,
    /// Whether the host, or anything that it depends on, has changed since its last reconcile began.
    has_changed: AtomicBool,
}

/// What is known of the agent that was booted for the current operation.
pub(super) struct AgentSession {
    /// The operation's ID, or None between operations.
    pub operation: Option<String>,
    pub heartbeat: Heartbeat,
    pub bytes_done: u64,
    /// When progress was last written to the status.
    pub progress_recorded: Option<Timestamp>,
    /// Kept because a BMC reads an ISO in thousands of requests, which must all see the same bytes.
    pub boot: Option<Arc<BootConfig>>,
}

/// Another host has, or may have, the same server.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the host {}/{} {reason}", other.namespace, other.name)]
pub(super) struct DuplicateHost {
    other: Key,
    reason: String,
}

struct Entry {
    handle: Arc<HostHandle>,
    summary: Arc<HostSummary>,
    /// The System that is this host's, even if the cache does not show that yet.
    system: Option<System>,
    /// Whether its last claim failed because another host has the server.
    is_refused: bool,
    /// Whether its login has been tried on another host's behalf, since it or its Secret changed.
    was_login_tried: bool,
}

/// Every host in the watched namespaces.
pub(super) struct HostRegistry {
    /// Keyed by UID, so that a host that is created again inherits nothing.
    entries: Mutex<HashMap<String, Entry>>,
    hosts: QueueHandles<CachedHost>,
    secrets: QueueHandles<SecretMetadata>,
}

impl HostSummary {
    pub(super) fn of(host: &BareMetalHost) -> Self {
        let system = host.status.as_ref().and_then(|status| status.system.as_deref());
        let storage = host.status.as_ref().and_then(|it| Some(&it.hardware.as_ref()?.storage));
        Self {
            key: Key::of(host),
            uid: host.uid().unwrap_or_default(),
            state: host.state(),
            held: secrets::needed_for_deletion(host).map(String::from).collect(),
            data: data::names(host).map(String::from).collect(),
            disks: storage.into_iter().flatten().filter_map(disks::identity).collect(),
            identity: BmcIdentity::of(host),
            system: system.map(System::parse),
        }
    }

    /// Whether the host's deletion needs `secret`.
    fn holds(&self, secret: &Key) -> bool {
        self.held.contains(&secret.name) && self.key.namespace == secret.namespace
    }
}

impl HostHandle {
    /// Whether anything has changed since the last call.
    pub(super) fn take_changed(&self) -> bool {
        self.has_changed.swap(false, Ordering::SeqCst)
    }

    fn mark_changed(&self) {
        self.has_changed.store(true, Ordering::SeqCst);
    }

    pub(super) fn span(&self) -> Span {
        let Key { namespace, name } = &self.key;
        tracing::info_span!("reconcile", kind = "BareMetalHost", namespace, object = name)
    }
}

impl AgentSession {
    pub(super) fn new(operation: Option<String>) -> Self {
        let heartbeat = Heartbeat { quiet_since: Timestamp::now(), has_called: false };
        Self { operation, heartbeat, bytes_done: 0, progress_recorded: None, boot: None }
    }

    pub(super) fn is_of(&self, operation: &str) -> bool {
        self.operation.as_deref() == Some(operation)
    }

    pub(super) fn record_heartbeat(&mut self) {
        self.heartbeat = Heartbeat { quiet_since: Timestamp::now(), has_called: true };
    }
}

impl Entry {
    fn new(summary: &Arc<HostSummary>) -> Self {
        let handle = HostHandle {
            key: summary.key.clone(),
            uid: summary.uid.clone(),
            session: AgentSession::new(None).into(),
            memory: tokio::sync::Mutex::default(),
            has_changed: AtomicBool::new(false),
        };
        Self {
            handle: Arc::new(handle),
            summary: Arc::clone(summary),
            system: summary.system.clone(),
            is_refused: false,
            was_login_tried: false,
        }
    }

    fn as_claimant(&self) -> Claimant<'_> {
        Claimant { identity: &self.summary.identity, system: self.system.as_ref() }
    }
}

impl HostRegistry {
    pub(super) fn new(
        hosts: QueueHandles<CachedHost>,
        secrets: QueueHandles<SecretMetadata>,
    ) -> Self {
        Self { entries: Mutex::default(), hosts, secrets }
    }

    /// Stores a host that has appeared or changed. The caller enqueues it.
    pub(super) fn update(&self, summary: &Arc<HostSummary>) {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(&summary.uid) else {
            entries.insert(summary.uid.clone(), Entry::new(summary));
            return;
        };
        let old = std::mem::replace(&mut entry.summary, Arc::clone(summary));
        entry.was_login_tried = false;
        entry.handle.mark_changed();
        if old.held != summary.held {
            self.enqueue_secrets_of(&old);
        }
    }

    /// Asks for a full reconcile of a host, and not only a poll of its BMC.
    pub(super) fn enqueue(&self, handle: &HostHandle, trigger: Trigger) {
        handle.mark_changed();
        self.hosts.enqueue(&handle.key, trigger);
    }

    pub(super) fn remove(&self, handle: &HostHandle) {
        let mut entries = self.entries.lock();
        let Some(gone) = entries.remove(&handle.uid) else { return };
        self.enqueue_secrets_of(&gone.summary);
        let refused = entries.values().filter(|entry| entry.is_refused);
        refused.for_each(|entry| self.enqueue(&entry.handle, Trigger::Progress));
    }

    /// These Secrets may have lost their last host.
    fn enqueue_secrets_of(&self, summary: &HostSummary) {
        for name in &summary.held {
            self.secrets.enqueue(&Key::new(&summary.key.namespace, name), Trigger::Progress);
        }
    }

    pub(super) fn handle(&self, uid: &str) -> Option<Arc<HostHandle>> {
        self.entries.lock().get(uid).map(|entry| Arc::clone(&entry.handle))
    }

    /// Asks for a reconcile of each host that names `secret`.
    pub(super) fn enqueue_users_of(&self, secret: &Key) {
        for Entry { handle, summary, was_login_tried, .. } in self.entries.lock().values_mut() {
            let is_data =
                summary.data.contains(&secret.name) && handle.key.namespace == secret.namespace;
            if is_data || summary.holds(secret) {
                *was_login_tried = false;
                self.enqueue(handle, Trigger::Edit);
            }
        }
    }

    pub(super) fn holds(&self, secret: &Key) -> bool {
        self.entries.lock().values().any(|entry| entry.summary.holds(secret))
    }

    /// Maps each of the host's disks that another host has too, to that host's name. Only its own
    /// namespace counts, since anyone can make up an inventory.
    pub(super) fn shared_disks(&self, host: &HostSummary) -> BTreeMap<String, String> {
        let entries = self.entries.lock();
        let is_neighbour =
            |it: &&HostSummary| it.key.namespace == host.key.namespace && it.key != host.key;
        let neighbours = || entries.values().map(|entry| &*entry.summary).filter(is_neighbour);
        let other_host = |disk: &String| {
            let names = neighbours().filter(|it| it.disks.contains(disk)).map(|it| &it.key.name);
            Some((disk.clone(), names.min()?.clone()))
        };
        host.disks.iter().filter_map(other_host).collect()
    }

    /// Records that the System that was `found` is this host's, unless another host has precedence.
    pub(super) fn claim(
        &self,
        host: &HostSummary,
        found: Option<&System>,
    ) -> Result<(), DuplicateHost> {
        let mut entries = self.entries.lock();
        let held = entries.get(&host.uid).and_then(|entry| entry.system.clone());
        let claimant = Claimant { identity: &host.identity, system: found.or(held.as_ref()) };
        let is_held = held.is_some() && claimant.system == held.as_ref();
        let others = || entries.values().filter(|other| other.handle.key != host.key);
        let refusal = others().find_map(|other| {
            let reason = other.as_claimant().conflict_with(claimant, held.as_ref())?;
            Some(DuplicateHost { other: other.handle.key.clone(), reason })
        });
        if refusal.is_none() && found.is_some() && !is_held && host.identity.is_guarded() {
            // Enqueue the hosts that waited for this login, and any that has now lost the server.
            let is_concerned =
                |it: &&Entry| it.is_refused || it.as_claimant().trusted_match(claimant).is_some();
            others()
                .filter(is_concerned)
                .for_each(|other| self.enqueue(&other.handle, Trigger::Progress));
        }
        if let Some(entry) = entries.get_mut(&host.uid) {
            entry.is_refused = refusal.is_some();
            entry.system = match refusal {
                None => claimant.system.cloned(),
                Some(_) => held.filter(|_| host.identity.is_guarded()),
            };
        }
        refusal.map_or(Ok(()), Err)
    }

    /// The hosts in other namespaces that may have the System that was `found`, and whose login has
    /// not been tried. There are none once the System is this host's.
    pub(super) fn unverified_competitors(
        &self,
        handle: &HostHandle,
        found: &System,
    ) -> Vec<Arc<HostHandle>> {
        let entries = self.entries.lock();
        let claimant = entries.get(&handle.uid);
        let claimant = claimant.filter(|it| !it.system.as_ref().is_some_and(|it| it.is(found)));
        let Some(claimant) = claimant else { return Vec::new() };
        let claimant = Claimant { identity: &claimant.summary.identity, system: Some(found) };
        let competitors = entries
            .values()
            .filter(|it| !it.was_login_tried && it.as_claimant().is_competitor(claimant));
        competitors.map(|competitor| Arc::clone(&competitor.handle)).collect()
    }

    pub(super) fn mark_verified(&self, handle: &HostHandle) {
        self.entries
            .lock()
            .entry(handle.uid.clone())
            .and_modify(|entry| entry.was_login_tried = true);
    }

    pub(super) fn handles(&self) -> Vec<Arc<HostHandle>> {
        self.entries.lock().values().map(|entry| Arc::clone(&entry.handle)).collect()
    }

    pub(super) fn count(&self, state: State) -> usize {
        self.entries.lock().values().filter(|entry| entry.summary.state == state).count()
    }
}
