//! An in-memory index of every host, for the questions that span hosts: which host has a server,
//! which disks are shared, and which Secrets are in use.

mod duplicates;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use hangar_controller_kit::Key;
use hangar_crds::{BareMetalHost, bare_metal_host::State};
use hangar_host_protocol::{BootConfig, disks};
use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tracing::Span;

pub(crate) use self::duplicates::System;
use self::duplicates::{Party, Stake};
use crate::host::{data, secrets, state_machine::Heard};

/// The few fields of a BareMetalHost that are kept in memory.
#[derive(PartialEq)]
pub(crate) struct Summary {
    pub key: Key,
    pub uid: String,
    /// Makes every change of the host a change of its summary.
    version: Option<String>,
    state: State,
    /// The Secrets that get a finalizer, since they must outlast the host.
    held: Vec<String>,
    /// The Secrets with its user, network and meta data.
    data: Vec<String>,
    /// The identities of the disks that inspection found.
    disks: Vec<String>,
    stake: Stake,
    system: Option<System>,
}

/// The in-memory state of one host, for as long as its object exists.
pub(crate) struct Seat {
    pub key: Key,
    pub uid: String,
    pub enqueue: Notify,
    pub visit: Mutex<Visit>,
}

/// What is known of the agent that was booted for the current operation.
pub(crate) struct Visit {
    /// The operation's ID, or None between operations.
    pub operation: Option<String>,
    pub heard: Heard,
    pub bytes_done: u64,
    /// When progress was last written to the status.
    pub progress_recorded: Option<Timestamp>,
    /// Kept because a BMC reads an ISO in thousands of requests, which must all see the same bytes.
    pub boot: Option<Arc<BootConfig>>,
}

/// Another host has, or may have, the same server.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the host {}/{} {reason}", other.namespace, other.name)]
pub(crate) struct DuplicateHost {
    other: Key,
    reason: String,
}

struct Member {
    seat: Arc<Seat>,
    summary: Arc<Summary>,
    /// The System that is this host's, even if the cache does not show that yet.
    system: Option<System>,
    /// Whether its last claim failed because another host has the server.
    is_refused: bool,
    /// Whether its login has been tried on another host's behalf, since it or its Secret changed.
    was_tried: bool,
}

/// Every host in the watched namespaces.
pub(crate) struct Fleet {
    /// Keyed by UID, so that a host that is created again inherits nothing.
    members: Mutex<HashMap<String, Member>>,
    arrivals: mpsc::UnboundedSender<Arc<Seat>>,
    /// Held Secrets that may have lost their last host.
    pub loose_secrets: mpsc::UnboundedSender<Key>,
}

impl Summary {
    pub(crate) fn of(host: &BareMetalHost) -> Self {
        let system = host.status.as_ref().and_then(|status| status.system.as_deref());
        let storage = host.status.as_ref().and_then(|it| Some(&it.hardware.as_ref()?.storage));
        Self {
            key: Key::of(host),
            uid: host.uid().unwrap_or_default(),
            version: host.resource_version(),
            state: host.state(),
            held: secrets::to_hold(host).map(String::from).collect(),
            data: data::names(host).map(String::from).collect(),
            disks: storage.into_iter().flatten().filter_map(disks::identity).collect(),
            stake: Stake::of(host),
            system: system.map(System::parse),
        }
    }

    /// Whether the host's deletion needs `secret`.
    fn holds(&self, secret: &Key) -> bool {
        self.held.contains(&secret.name) && self.key.namespace == secret.namespace
    }
}

impl Seat {
    pub(crate) fn span(&self) -> Span {
        let Key { namespace, name } = &self.key;
        tracing::info_span!("reconcile", kind = "BareMetalHost", namespace, object = name)
    }
}

impl Visit {
    pub(crate) fn new(operation: Option<String>) -> Self {
        let heard = Heard { quiet_since: Timestamp::now(), has_called: false };
        Self { operation, heard, bytes_done: 0, progress_recorded: None, boot: None }
    }

    pub(crate) fn is_of(&self, operation: &str) -> bool {
        self.operation.as_deref() == Some(operation)
    }

    pub(crate) fn hear(&mut self) {
        self.heard = Heard { quiet_since: Timestamp::now(), has_called: true };
    }
}

impl Member {
    fn party(&self) -> Party<'_> {
        Party { stake: &self.summary.stake, system: self.system.as_ref() }
    }
}

impl Fleet {
    pub(crate) fn new(
        arrivals: mpsc::UnboundedSender<Arc<Seat>>,
        loose_secrets: mpsc::UnboundedSender<Key>,
    ) -> Self {
        Self { members: Mutex::default(), arrivals, loose_secrets }
    }

    /// A host has appeared, changed or gone.
    pub(crate) fn notice(&self, summary: &Arc<Summary>) {
        let mut members = self.members.lock();
        let Some(member) = members.get_mut(&summary.uid) else {
            return self.add(&mut members, summary);
        };
        let old = std::mem::replace(&mut member.summary, Arc::clone(summary));
        member.was_tried = false;
        member.seat.enqueue.notify_one();
        if old.held != summary.held {
            self.loosen(&old);
        }
    }

    /// Like `notice`, for a summary that may be older than the one that is known.
    pub(crate) fn admit(&self, summary: &Arc<Summary>) {
        let mut members = self.members.lock();
        if !members.contains_key(&summary.uid) {
            self.add(&mut members, summary);
        }
    }

    fn add(&self, members: &mut HashMap<String, Member>, summary: &Arc<Summary>) {
        let namesakes = members.values().filter(|member| member.seat.key == summary.key);
        namesakes.for_each(|member| member.seat.enqueue.notify_one());
        let key = summary.key.clone();
        let uid = summary.uid.clone();
        let seat =
            Arc::new(Seat { key, uid, enqueue: Notify::new(), visit: Visit::new(None).into() });
        self.arrivals.send(Arc::clone(&seat)).ok();
        let system = summary.system.clone();
        let member = Member {
            seat,
            summary: Arc::clone(summary),
            system,
            is_refused: false,
            was_tried: false,
        };
        members.insert(summary.uid.clone(), member);
    }

    pub(crate) fn remove(&self, seat: &Seat) {
        let mut members = self.members.lock();
        let Some(gone) = members.remove(&seat.uid) else { return };
        self.loosen(&gone.summary);
        let refused = members.values().filter(|member| member.is_refused);
        refused.for_each(|member| member.seat.enqueue.notify_one());
    }

    fn loosen(&self, summary: &Summary) {
        for name in &summary.held {
            self.loose_secrets.send(Key::new(&summary.key.namespace, name)).ok();
        }
    }

    pub(crate) fn seat(&self, uid: &str) -> Option<Arc<Seat>> {
        self.members.lock().get(uid).map(|member| Arc::clone(&member.seat))
    }

    /// Asks for a reconcile of each host that names `secret`.
    pub(crate) fn wake_users_of(&self, secret: &Key) {
        for Member { seat, summary, was_tried, .. } in self.members.lock().values_mut() {
            let is_data =
                summary.data.contains(&secret.name) && seat.key.namespace == secret.namespace;
            if is_data || summary.holds(secret) {
                *was_tried = false;
                seat.enqueue.notify_one();
            }
        }
    }

    pub(crate) fn holds(&self, secret: &Key) -> bool {
        self.members.lock().values().any(|member| member.summary.holds(secret))
    }

    /// Maps each of the host's disks that another host has too, to that host's name. Only its own
    /// namespace counts, since anyone can make up an inventory.
    pub(crate) fn sharers(&self, host: &Summary) -> BTreeMap<String, String> {
        let members = self.members.lock();
        let is_neighbour =
            |it: &&Summary| it.key.namespace == host.key.namespace && it.key != host.key;
        let neighbours = || members.values().map(|member| &*member.summary).filter(is_neighbour);
        let sharer = |disk: &String| {
            let names = neighbours().filter(|it| it.disks.contains(disk)).map(|it| &it.key.name);
            Some((disk.clone(), names.min()?.clone()))
        };
        host.disks.iter().filter_map(sharer).collect()
    }

    /// Records that the System that was `found` is this host's, unless another host has precedence.
    pub(crate) fn claim(
        &self,
        host: &Summary,
        found: Option<&System>,
    ) -> Result<(), DuplicateHost> {
        let mut members = self.members.lock();
        let held = members.get(&host.uid).and_then(|member| member.system.clone());
        let claimant = Party { stake: &host.stake, system: found.or(held.as_ref()) };
        let is_held = held.is_some() && claimant.system == held.as_ref();
        let others = || members.values().filter(|other| other.seat.key != host.key);
        let refusal = others().find_map(|other| {
            let objection = other.party().objection(claimant, held.as_ref())?;
            Some(DuplicateHost { other: other.seat.key.clone(), reason: objection })
        });
        if refusal.is_none() && found.is_some() && !is_held && host.stake.is_guarded() {
            // Enqueue the hosts that waited for this login, and any that has now lost the server.
            let is_concerned =
                |it: &&Member| it.is_refused || it.party().likeness(claimant).is_some();
            others().filter(is_concerned).for_each(|other| other.seat.enqueue.notify_one());
        }
        if let Some(member) = members.get_mut(&host.uid) {
            member.is_refused = refusal.is_some();
            member.system = match refusal {
                None => claimant.system.cloned(),
                Some(_) => held.filter(|_| host.stake.is_guarded()),
            };
        }
        refusal.map_or(Ok(()), Err)
    }

    /// The hosts in other namespaces that may have the System that was `found`, and whose login has
    /// not been tried. There are none once the System is this host's.
    pub(crate) fn untried_rivals(&self, seat: &Seat, found: &System) -> Vec<Arc<Seat>> {
        let members = self.members.lock();
        let claimant = members.get(&seat.uid);
        let claimant = claimant.filter(|it| !it.system.as_ref().is_some_and(|it| it.is(found)));
        let Some(claimant) = claimant else { return Vec::new() };
        let claimant = Party { stake: &claimant.summary.stake, system: Some(found) };
        let rivals = members.values().filter(|it| !it.was_tried && it.party().is_rival(claimant));
        rivals.map(|rival| Arc::clone(&rival.seat)).collect()
    }

    pub(crate) fn note_trial(&self, seat: &Seat) {
        self.members.lock().entry(seat.uid.clone()).and_modify(|member| member.was_tried = true);
    }

    pub(crate) fn size(&self) -> usize {
        self.members.lock().len()
    }

    pub(crate) fn count(&self, state: State) -> usize {
        self.members.lock().values().filter(|member| member.summary.state == state).count()
    }
}
