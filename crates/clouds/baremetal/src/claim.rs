//! What a machine writes on its host, and what it reads from it.
//!
//! ```text
//! free ── claim ──▶ claimed ── install ──▶ in use ── vacate ──▶ being wiped ── unclaim ──▶ free
//! ```

use hangar_cloud::{Addresses, Instance, State, Topology, marks};
use hangar_crds::{
    BareMetalHost, Machine,
    bare_metal_host::{self, CLAIM_FINALIZER, annotation::CLAIMED_FOR},
    names::label,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

/// The name of the Machine that has claimed the host. A consumer of any other kind gives None, so
/// its host is left alone.
pub(crate) fn holder(host: &BareMetalHost) -> Option<&str> {
    let consumer = host.spec.consumer_ref.as_ref()?;
    let is_ours = consumer.api_version.as_deref() == Some(&Machine::api_version(&()))
        && consumer.kind.as_deref() == Some(&Machine::kind(&()));
    consumer.name.as_deref().filter(|_| is_ours)
}

pub(crate) fn claim(host: &BareMetalHost, machine: &Machine) -> Value {
    let finalizers = [&other_finalizers(host)[..], &[CLAIM_FINALIZER]].concat();
    let tenant = json!({ CLAIMED_FOR: machine.spec.cluster.namespace });
    let consumer = json!({
        "apiVersion": Machine::api_version(&()),
        "kind": Machine::kind(&()),
        "namespace": machine.namespace(),
        "name": machine.name_any(),
    });
    json!({
        "metadata": { "labels": marks(machine), "annotations": tenant, "finalizers": finalizers },
        "spec": { "consumerRef": consumer },
    })
}

pub(crate) fn install(machine: &Machine) -> Value {
    let template = &machine.spec.template;
    let named = template.platform.agent.as_ref().and_then(|pool| pool.image.as_ref());
    let beside = || format!("{}.sha256sum", template.image);
    let image = json!({
        "url": template.image,
        "checksum": named.map_or_else(beside, |image| image.checksum.clone()),
        "checksumType": "auto",
        "format": named.and_then(|image| image.format),
    });
    in_spec(json!({ "image": image, "userData": { "name": secret_name(machine) }, "online": true }))
}

pub(crate) fn forget_user_data() -> Value {
    in_spec(json!({ "userData": null }))
}

pub(crate) fn vacate(host: &BareMetalHost) -> Value {
    let stays_on = host.spec.disable_power_off == Some(true);
    in_spec(json!({ "image": null, "userData": null, "online": stays_on }))
}

pub(crate) fn unclaim(host: &BareMetalHost) -> Value {
    let labels = json!({ label::MARK: null, label::MACHINE_KEY: null });
    let spec = if holder(host).is_some() { json!({ "consumerRef": null }) } else { json!({}) };
    let annotations = json!({ CLAIMED_FOR: null });
    let finalizers = other_finalizers(host);
    let metadata =
        json!({ "labels": labels, "annotations": annotations, "finalizers": finalizers });
    json!({ "metadata": metadata, "spec": spec })
}

/// Whether a vacated host is still to be wiped while its claim stands. One that is detached is never
/// wiped. One that is deleted, or whose image went with its status, is wiped once the claim has gone.
pub(crate) fn awaits_wiping(host: &BareMetalHost) -> bool {
    use bare_metal_host::State::{Available, ExternallyProvisioned, Provisioned};

    let written =
        host.status.as_ref().and_then(|status| status.provisioning.as_ref()?.image.as_ref());
    match host.state() {
        _ if host.metadata.deletion_timestamp.is_some() || host.is_detached() => false,
        Available | ExternallyProvisioned => false,
        Provisioned => written.is_some(),
        _ => true,
    }
}

pub(crate) fn user_data_secret(machine: &Machine, user_data: &str) -> Secret {
    let metadata = ObjectMeta {
        name: Some(secret_name(machine)),
        labels: Some(marks(machine)),
        ..ObjectMeta::default()
    };
    let data = [("userData".into(), user_data.into())];
    Secret { metadata, string_data: Some(data.into()), ..Secret::default() }
}

pub(crate) fn instance(host: &BareMetalHost) -> Option<Instance> {
    let label = |key| host.labels().get(key).cloned();
    let namespace = host.namespace()?;
    let name = host.name_any();
    Some(Instance {
        key: label(label::MACHINE_KEY)?,
        // The host names the Node, and the Machine has another name.
        machine_name: None,
        provider_id: format!("metal3://{namespace}/{name}/{}", holder(host)?),
        state: state(host),
        // The addresses that inspection found may be on another network, or from an expired lease.
        addresses: Addresses::Unknown,
        topology: Topology {
            region: label(label::REGION),
            zone: label(label::ZONE),
            instance_type: None,
        },
    })
}

/// The host's name and state, and its error if it has one.
pub(crate) fn describe(host: &BareMetalHost) -> String {
    let error = error(host).map(|error| format!(": {error:.300}")).unwrap_or_default();
    format!("the host {} ({}{error})", host.name_any(), host.state())
}

pub(crate) fn error(host: &BareMetalHost) -> Option<&str> {
    host.status.as_ref()?.error_message.as_deref().filter(|message| !message.is_empty())
}

fn state(host: &BareMetalHost) -> State {
    let is_on = host.status.as_ref().is_some_and(|status| status.powered_on);
    match host.state() {
        _ if host.metadata.deletion_timestamp.is_some() => State::Withdrawn,
        // A BMC that cannot be reached says nothing about the system that runs.
        bare_metal_host::State::Provisioned if is_on => State::Running,
        bare_metal_host::State::Provisioning if is_erasing(host) => State::Erasing(describe(host)),
        _ if error(host).is_some() => State::Stuck(describe(host)),
        _ => State::Changing(describe(host)),
    }
}

/// Whether the disks are being erased, counting from the boot of the agent. After a failed attempt
/// this is false until the agent makes progress again.
fn is_erasing(host: &BareMetalHost) -> bool {
    let Some(status) = &host.status else { return false };
    let has_progress = status.operation.as_ref().is_some_and(|it| it.erased_bytes.is_some());
    let claimed_for = host.annotations().get(CLAIMED_FOR);
    let is_due = claimed_for.is_some_and(|tenant| status.tenant.as_ref() != Some(tenant));
    has_progress || is_due && error(host).is_none()
}

fn secret_name(machine: &Machine) -> String {
    format!("user-data-{}", machine.spec.key)
}

fn in_spec(spec: Value) -> Value {
    json!({ "metadata": {}, "spec": spec })
}

fn other_finalizers(host: &BareMetalHost) -> Vec<&str> {
    host.finalizers().iter().map(String::as_str).filter(|&name| name != CLAIM_FINALIZER).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_counts_as_being_erased_until_it_is_the_tenants_or_has_failed() {
        let start = "2030-01-01T00:00:00Z";
        let working = json!({ "id": "1", "start": start, "stage": "Working", "erasedBytes": 1 });
        for (tenant, error, operation, expected) in [
            (None, "", None, "Erasing"),
            (Some("theirs"), "", None, "Erasing"),
            (Some("theirs"), "it failed", None, "Stuck"),
            (Some("theirs"), "it failed", Some(&working), "Erasing"),
            (Some("ours"), "", None, "Changing"),
        ] {
            let host = json!({
                "metadata": { "annotations": { CLAIMED_FOR: "ours" } },
                "spec": { "online": true },
                "status": {
                    "provisioning": { "state": "provisioning", "ID": "" },
                    "tenant": tenant, "errorMessage": error, "operation": operation,
                },
            });
            let state = format!("{:?}", state(&serde_json::from_value(host).unwrap()));
            assert!(state.starts_with(expected), "{state} for {tenant:?} and {error:?}");
        }
    }
}
