//! What Hangar's controllers share.
//!
//! A controller is a [`Reconciler`] that [`Queue::run`] calls once for each change. [`Cache`]s tell
//! it what exists and wake it, [`Applier`] makes objects match manifests, and [`Conditions`] report
//! the outcome. [`Process`] wraps it in leader election, health checks and metrics.

mod accept;
mod answers;
mod applier;
mod backoff;
mod budget;
mod cache;
mod client;
mod conditions;
mod deadline;
mod decoded;
mod definitions;
mod events;
mod gate;
pub mod guest;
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
    conditions::{ConditionUpdate, Conditions, PATIENCE},
    deadline::TimedOut,
    definitions::first_foreign,
    gate::release_slot_if_slow,
    hub::{find_if_served, hub_platform, openshift_config},
    key::Key,
    list_watch::{ClientFactory, ListWatch},
    listen::listen,
    metadata::lean_metadata,
    metrics::ControllerMetrics,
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
