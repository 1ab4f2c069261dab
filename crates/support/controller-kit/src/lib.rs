//! What kube-runtime lacks, for all of Hangar's controllers.
//!
//! ```text
//! Process: leader election, health, metrics
//!   └ Queue: a kube-runtime Controller ──▶ Reconciler ──▶ Applier, Conditions, Events
//!       ▲ QueueHandle
//!       └ Reflected, Cache, ChangeWatcher ◀── watches on the management cluster or on a guest
//! ```
//!
//! A [`Queue`] runs a [`Reconciler`], whose documentation states the contract. It adds back-off for
//! each object, priority, a timeout, and metrics with a `controller` label. Watches on the management
//! cluster run on kube-runtime's `watcher`. Those on a hosted cluster, and its client, are in
//! [`guest`], and keep to that cluster's [`Budget`].
//!
//! This crate knows nothing of what a spec becomes, and imports nothing from `model/`.

mod accept;
mod applier;
mod backoff;
mod budget;
mod cache;
mod client;
mod conditions;
mod crds;
mod deadline;
mod decoded;
mod events;
mod gate;
pub mod guest;
mod guest_client;
mod guest_watch;
mod hub;
mod inputs;
mod key;
mod leader;
mod list_watch;
mod listen;
mod management_watch;
mod metadata;
mod metrics;
mod object;
mod paging;
mod process;
mod queue;
mod reconciler;
mod reflected;
mod schedule;
mod sharing;
mod throttle;

pub use crate::{
    accept::{accept, serve_connections},
    applier::{Applier, ApplyError, contains},
    backoff::Trigger,
    budget::{Budget, Excess, OverBudget, Reservation},
    cache::{Cache, ChangeWatcher, Store},
    conditions::{ConditionUpdate, Conditions, DEGRADED_AFTER},
    crds::first_foreign,
    deadline::TimedOut,
    gate::release_slot_if_slow,
    hub::{find_if_served, hub_platform, openshift_config},
    key::Key,
    list_watch::{ClientFactory, ListWatch},
    listen::listen,
    metadata::lean_metadata,
    object::{
        add_finalizer, delete, explain, patch_status, remove_finalizer, write_condition,
        write_status,
    },
    paging::{Lister, paged},
    process::{Context, Error, Process},
    queue::{Queue, QueueHandle},
    reconciler::{Action, Reconciler},
    reflected::Reflected,
    sharing::{Interner, fingerprint, owner_of},
};
