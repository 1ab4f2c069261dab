//! A host's conditions, which follow from the rest of its status.

use hangar_controller_kit::{ConditionUpdate, Conditions};
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{CLAIM_FINALIZER, ErrorType, Hardware, Operation, Stage, State, condition},
    conditions::{ALL_FIELDS_HONORED, Condition, ConditionStatus},
};

use super::{spec, status_builder::StatusBuilder};
use crate::host::inventory;

pub(super) fn of(
    host: &BareMetalHost,
    builder: &StatusBuilder,
    health: Option<ConditionUpdate>,
) -> Vec<Condition> {
    let previous = host.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::new(previous, host.metadata.generation, builder.context.now);
    let state = builder.state();
    let manageable = manageable(builder);
    let error = builder.status.error_message.as_deref();
    let is_provisioned = matches!(state, State::Provisioned | State::ExternallyProvisioned);
    let available = match state {
        State::Available if !manageable.is_true() => {
            ConditionUpdate::new(false, "NotManageableReason", "")
        }
        State::Available if error.is_none() => ConditionUpdate::new(true, "Available", ""),
        _ => ConditionUpdate::new(false, "NotAvailable", ""),
    };
    let provisioned = match state {
        _ if is_provisioned => ConditionUpdate::new(true, "Provisioned", adoption(host, builder)),
        State::Provisioning => ConditionUpdate::new(false, "Provisioning", ""),
        _ => ConditionUpdate::new(false, "NotProvisioned", ""),
    };
    let ready = match error {
        Some(error) => ConditionUpdate::new(false, "Error", error),
        None if builder.is_detached => ConditionUpdate::new(false, "Detached", ""),
        None => provisioned.clone(),
    };
    conditions.set(condition::MANAGEABLE, manageable);
    conditions.set(condition::AVAILABLE_FOR_PROVISIONING, available);
    conditions.set(condition::PROVISIONED, provisioned);
    conditions.set(condition::READY, ready);
    conditions.set(condition::PROGRESSING, progressing(host, builder));
    match health {
        Some(health) => {
            conditions.set(condition::HEALTHY, health);
        }
        None if builder.is_detached
            || builder.has_login_error() && builder.status.retry.is_some() =>
        {
            conditions.set(
                condition::HEALTHY,
                ConditionUpdate::new(ConditionStatus::Unknown, "Unknown", ""),
            );
        }
        None => conditions.keep(condition::HEALTHY),
    }
    if let Some(hardware) = &builder.status.hardware {
        conditions.set(condition::VIRTUAL_MACHINE, virtual_machine(hardware));
    }
    conditions.set(ALL_FIELDS_HONORED, ConditionUpdate::all_fields_honored(&spec::ignored(host)));
    conditions.finish()
}

fn manageable(builder: &StatusBuilder) -> ConditionUpdate {
    let status = &builder.status;
    let error = status.error_message.as_deref().unwrap_or_default();
    match builder.state() {
        _ if builder.is_detached => ConditionUpdate::new(false, "Detached", ""),
        _ if builder.has_login_error() => ConditionUpdate::new(false, "RegistrationFailed", error),
        _ if status.error_type == Some(ErrorType::PowerManagement) => {
            ConditionUpdate::new(false, "PowerFailure", error)
        }
        State::Unmanaged => ConditionUpdate::new(false, "NotManaged", "spec.bmc is not set"),
        _ if status.good_credentials.is_none() => ConditionUpdate::new(false, "Registering", ""),
        _ => ConditionUpdate::new(true, "Manageable", ""),
    }
}

fn adoption(host: &BareMetalHost, builder: &StatusBuilder) -> &'static str {
    let history = builder.status.operation_history.as_ref();
    match history.and_then(|history| history.provision.as_ref()) {
        None if builder.state() != State::Provisioned => "",
        None if spec::image(host).is_some() => "adopted as it is, without writing its image",
        None => "adopted as it is: it is wiped once spec.consumerRef is removed",
        Some(_) => "",
    }
}

fn progressing(host: &BareMetalHost, builder: &StatusBuilder) -> ConditionUpdate {
    let is_deleted = host.metadata.deletion_timestamp.is_some();
    if builder.is_detached {
        let delay = "deletion waits, as the deleteAction of the detached annotation asks";
        return ConditionUpdate::new(false, "Detached", if is_deleted { delay } else { "" });
    }
    if is_deleted && !spec::is_ready_to_delete(host) {
        let message = format!(
            "deletion waits for the host's pool to drain and release it; to go on without that, \
             remove the finalizer {CLAIM_FINALIZER}"
        );
        return ConditionUpdate::new(true, "Deleting", message);
    }
    let (reason, goal) = match builder.state() {
        State::Registering => ("Registering", "logging in to the BMC"),
        State::Inspecting => ("Inspecting", "listing the hardware"),
        State::Preparing => ("Preparing", "cleaning the disks"),
        State::Provisioning => ("Provisioning", "installing the image"),
        State::Deprovisioning => ("Deprovisioning", "removing the system"),
        State::PoweringOffBeforeDelete => ("PoweringOffBeforeDelete", "powering off"),
        State::Deleting => ("Deleting", "other finalizers"),
        _ => return ConditionUpdate::new(false, "NotProgressing", ""),
    };
    let detail = match (&builder.status.operation, &builder.status.error_message) {
        (Some(operation), _) => format!(": {}", stage(operation)),
        (None, Some(error)) => format!(": {error}"),
        (None, None) => String::new(),
    };
    let preface = if is_deleted { "deletion waits for " } else { "" };
    ConditionUpdate::new(true, reason, format!("{preface}{goal}{detail}"))
}

fn stage(operation: &Operation) -> String {
    match (operation.stage, operation.fetched_bytes, operation.total_bytes) {
        (Stage::Booting, ..) => "booting the agent".into(),
        (Stage::Working, _, Some(total)) if let Some(erased) = operation.erased_bytes => {
            format!("erasing the disks first, {} of {} GiB done", erased >> 30, total >> 30)
        }
        (Stage::Working, None, _) => "waiting for the agent".into(),
        (Stage::Working, Some(fetched), None) => format!("{} MiB fetched", fetched >> 20),
        (Stage::Working, Some(fetched), Some(total)) => {
            format!("{} of {} MiB fetched", fetched >> 20, total >> 20)
        }
        (Stage::Succeeded | Stage::Abandoned, ..) => "ejecting the virtual CD".into(),
    }
}

fn virtual_machine(hardware: &Hardware) -> ConditionUpdate {
    match inventory::hypervisor(hardware) {
        Some(name) => ConditionUpdate::new(true, name, format!("inspection found a {name} guest")),
        None => ConditionUpdate::new(false, "NoHypervisorFound", ""),
    }
}
