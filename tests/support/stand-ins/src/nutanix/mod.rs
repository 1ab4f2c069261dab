//! A simulator of Prism Central, as strict as its documentation allows.
//!
//! Nutanix's SDK checks its shapes. Its behaviour is our own reading of the API: changes are tasks
//! that take three reads to finish, a request id is answered with its first task for good, and a
//! change to a VM needs its current ETag.

mod api;
mod changes;
mod filter;
mod lab;
mod schema;
pub mod site;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::{Router, http::StatusCode};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use self::changes::Task;
pub use self::lab::serve;

/// A handle on one simulated Prism Central. Clones share its state.
#[derive(Clone)]
pub struct PrismCentral(Arc<Mutex<State>>);

/// Everything that it holds. Entities are kept as the API gives them.
#[derive(Default)]
pub struct State {
    /// The VMs of every Prism Element.
    pub vms: Vec<Vm>,
    /// The disk images that VMs can be created from.
    pub images: Vec<Value>,
    /// The categories that VMs can be given.
    pub categories: Vec<Value>,
    /// The subnets of every Prism Element.
    pub subnets: Vec<Value>,
    /// The password of each user.
    pub passwords: BTreeMap<String, String>,
    /// The API keys that it accepts.
    pub api_keys: Vec<String>,
    /// The sessions that are logged in.
    pub sessions: Vec<String>,
    /// How often a password or key has been accepted.
    pub logins: usize,
    /// The task that answers each request id.
    pub requests: HashMap<String, String>,
    /// The ways in which it misbehaves at present.
    pub quirks: Quirks,
    clusters: Vec<Value>,
    containers: Vec<Value>,
    tasks: Vec<Task>,
    serial: u64,
    addresses_assigned: u8,
}

/// The ways in which a Prism Central can be awkward.
#[derive(Clone, Copy, Default)]
pub struct Quirks {
    /// VMs made meanwhile are missing from every read.
    pub lags: bool,
    /// Calls are refused with 429.
    pub throttles: bool,
    /// Each page of a list has one entity.
    pub has_tiny_pages: bool,
    /// VMs report a power state that the API does not have.
    pub hides_power_states: bool,
    /// No VM can be powered on.
    pub is_full: bool,
    /// New VMs are refused, in words that quote their user data.
    pub echoes: bool,
    /// Tasks make no progress.
    pub is_stalled: bool,
    /// Like pc.2024.3.
    pub lacks_v4_1: bool,
    /// This many of the next tasks fail as they finish.
    pub doomed_tasks: usize,
}

/// A VM in the simulated Prism Central.
#[derive(Clone)]
pub struct Vm {
    /// What it was created from, and what Prism Central has added.
    pub document: Value,
    /// Its ETag changes with this.
    pub version: u32,
    is_recent: bool,
}

/// One of the API's error messages, and the status that it comes with.
#[derive(Clone)]
struct Refusal {
    status: StatusCode,
    code: &'static str,
    group: &'static str,
    message: String,
}

impl Refusal {
    fn new(status: u16, code: &'static str, group: &'static str, message: impl ToString) -> Self {
        let status = StatusCode::from_u16(status).unwrap_or_default();
        Self { status, code, group, message: message.to_string() }
    }
}

impl PrismCentral {
    /// The [`site`], as the Prism Central with this `number`.
    pub fn new(number: u64) -> Self {
        Self(Arc::new(Mutex::new(site::state(number))))
    }

    /// Its HTTP API, to be served behind a front.
    pub fn router(&self) -> Router {
        Router::new().fallback(api::answer).with_state(self.clone())
    }

    /// Locks its state, for a test to read or change.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    fn new_id(&mut self) -> String {
        self.serial += 1;
        format!("5e1f0000-0000-4000-8000-{:012x}", self.serial)
    }

    /// The categories that hold a cluster's mark.
    pub fn marks(&self) -> impl Iterator<Item = &Value> {
        self.categories.iter().filter(|category| text(category, "/key") == "HangarCluster")
    }
}

impl Vm {
    /// The string at a JSON pointer in its document, or empty.
    pub fn text(&self, pointer: &str) -> &str {
        text(&self.document, pointer)
    }

    /// As its config drive holds it.
    pub fn user_data(&self) -> String {
        let encoded = self.text("/guestCustomization/config/cloudInitScript/value");
        String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).into()
    }

    /// Whether it has the category with this `extId`.
    pub(crate) fn has_category(&self, id: &str) -> bool {
        items(&self.document, "/categories").iter().any(|category| text(category, "/extId") == id)
    }

    /// Changes a field, as an admin might.
    pub fn set(&mut self, field: &str, value: impl Into<Value>) {
        set(&mut self.document, field, value);
        self.version += 1;
    }

    fn etag(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.text("/extId"), self.version))
    }
}

/// Empty where there is none.
pub fn text<'a>(document: &'a Value, pointer: &str) -> &'a str {
    document.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn items<'a>(document: &'a Value, pointer: &str) -> &'a [Value] {
    document.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn number(document: &Value, pointer: &str) -> Option<u64> {
    document.pointer(pointer).and_then(Value::as_u64)
}

/// Null removes the field.
fn set(document: &mut Value, field: &str, value: impl Into<Value>) {
    match (document.as_object_mut(), value.into()) {
        (Some(fields), Value::Null) => drop(fields.remove(field)),
        (Some(fields), value) => drop(fields.insert(field.into(), value)),
        (None, _) => {}
    }
}

fn with_id<'a>(entities: &'a [Value], id: &str) -> Option<&'a Value> {
    entities.iter().find(|entity| text(entity, "/extId") == id)
}
