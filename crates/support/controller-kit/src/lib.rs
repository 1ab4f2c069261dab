//! What Hangar's controllers share.
//!
//! A controller is a [`Reconciler`] that [`Queue::run`] calls once for each change. [`Cache`]s tell
//! it what exists and wake it, [`Applier`] makes objects match manifests, and [`Conditions`] report
//! the outcome. [`Process`] wraps it in leader election, health checks and metrics.

mod agenda;
mod answers;
mod backoff;
mod budget;
mod cache;
mod client;
mod conditions;
mod deadline;
mod decoded;
mod definitions;
mod events;
pub mod guest;
mod hub;
mod inputs;
mod key;
mod leader;
mod listen;
mod managed;
mod metadata;
mod metrics;
mod object;
mod paging;
mod process;
mod queue;
mod sharing;
mod source;
mod throttle;

pub use crate::{
    backoff::Trigger,
    budget::{Budget, Excess, OverBudget, Reservation},
    cache::{Cache, ChangeWatcher, Store},
    conditions::{ConditionUpdate, Conditions, PATIENCE},
    deadline::TimedOut,
    definitions::first_foreign,
    hub::{find_if_served, hub_platform, openshift_config},
    key::Key,
    listen::listen,
    managed::{Applier, ApplyError, contains},
    metadata::lean_metadata,
    metrics::ControllerMetrics,
    object::{
        add_finalizer, delete, explain, patch_status, remove_finalizer, write_condition,
        write_status,
    },
    paging::{Lister, paged},
    process::{Context, Error, Process},
    queue::{Action, Queue, QueueHandle, Reconciler, release_slot_if_slow},
    sharing::{Interner, fingerprint, owner_of},
    source::{ClientFactory, ListWatch},
};
