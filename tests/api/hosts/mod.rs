//! BareMetalHosts, behind a simulated BMC and with played agents.

mod conflicts;
mod failures;
mod lifecycle;
mod tenants;

use anyhow::Result;
use hangar_stand_ins::host_agent::task_name;
use hangar_tests::{Cluster, Object, rack::Rack};
use libtest_mimic::Trial;
use serde_json::{Value, json};

pub(crate) fn trials() -> Vec<Trial> {
    [lifecycle::trials, failures::trials, tenants::trials, conflicts::trials]
        .iter()
        .flat_map(|of| of())
        .collect()
}

fn installed() -> Value {
    json!({ "online": true, "image": { "url": "https://images.example/a.raw", "checksum": "00" } })
}

fn edit(hosts: &Cluster, name: &str, spec: Value) -> Result<()> {
    hosts.patch(&format!("bmh/{name}"), json!({ "spec": spec }))
}

/// Waits until the host is in `state`, with nothing left to write for the present spec.
fn until_settled(hosts: &Cluster, name: &str, state: &str) -> Result<Object> {
    let disks = if state == "available" { "free" } else { "in-use" };
    hosts.until(&format!("bmh/{name}"), state, |host| {
        host.text("/status/provisioning/state") == state
            && host.text("/metadata/annotations/hangar.dev~1disks") == disks
            && host.at("/status/poweredOn") == host.at("/spec/online")
            && host.is("Manageable")
            && !host.condition("Healthy").0.is_null()
    })
}

fn until_error(hosts: &Cluster, name: &str, kind: &str, words: &str) -> Result<Object> {
    hosts.until(&format!("bmh/{name}"), words, |host| {
        host.text("/status/errorType") == kind && host.text("/status/errorMessage").contains(words)
    })
}

/// What agents were told to do on the server.
fn tasks(rack: &Rack, system: usize) -> Vec<&'static str> {
    rack.agents.history(system).tasks.iter().map(task_name).collect()
}
