//! A host's conditions, which follow from the rest of its status.

use hangar_controller_kit::{ConditionUpdate, Conditions};
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{CLAIM_FINALIZER, ErrorType, Hardware, Operation, Stage, State, condition},
    conditions::{ALL_FIELDS_HONORED, Condition, ConditionStatus},
};

use super::{spec, status_builder::Draft};
use crate::host::inventory;

pub(super) fn of(
    host: &BareMetalHost,
    draft: &Draft,
    health: Option<ConditionUpdate>,
) -> Vec<Condition> {
    let previous = host.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::new(previous, host.metadata.generation, draft.moment.now);
    let state = draft.state();
    let manageable = manageable(draft);
    let error = draft.status.error_message.as_deref();
    let is_provisioned = matches!(state, State::Provisioned | State::ExternallyProvisioned);
    let available = match state {
        State::Available if !manageable.is_true() => {
            ConditionUpdate::new(false, "NotManageableReason", "")
        }
        State::Available if error.is_none() => ConditionUpdate::new(true, "Available", ""),
        _ => ConditionUpdate::new(false, "NotAvailable", ""),
    };
    let provisioned = match state {
        _ if is_provisioned => ConditionUpdate::new(true, "Provisioned", adoption(host, draft)),
        State::Provisioning => ConditionUpdate::new(false, "Provisioning", ""),
        _ => ConditionUpdate::new(false, "NotProvisioned", ""),
    };
    let ready = match error {
        Some(error) => ConditionUpdate::new(false, "Error", error),
        None if draft.is_detached => ConditionUpdate::new(false, "Detached", ""),
        None => provisioned.clone(),
    };
    conditions.set(condition::MANAGEABLE, manageable);
    conditions.set(condition::AVAILABLE_FOR_PROVISIONING, available);
    conditions.set(condition::PROVISIONED, provisioned);
    conditions.set(condition::READY, ready);
    conditions.set(condition::PROGRESSING, progressing(host, draft));
    match health {
        Some(health) => {
            conditions.set(condition::HEALTHY, health);
        }
        None if draft.is_detached || draft.has_login_error() && draft.status.retry.is_some() => {
            conditions.set(
                condition::HEALTHY,
                ConditionUpdate::new(ConditionStatus::Unknown, "Unknown", ""),
            );
        }
        None => conditions.keep(condition::HEALTHY),
    }
    if let Some(hardware) = &draft.status.hardware {
        conditions.set(condition::VIRTUAL_MACHINE, virtual_machine(hardware));
    }
    conditions.set(ALL_FIELDS_HONORED, ConditionUpdate::all_fields_honored(&spec::ignored(host)));
    conditions.finish()
}

fn manageable(draft: &Draft) -> ConditionUpdate {
    let status = &draft.status;
    let error = status.error_message.as_deref().unwrap_or_default();
    match draft.state() {
        _ if draft.is_detached => ConditionUpdate::new(false, "Detached", ""),
        _ if draft.has_login_error() => ConditionUpdate::new(false, "RegistrationFailed", error),
        _ if status.error_type == Some(ErrorType::PowerManagement) => {
            ConditionUpdate::new(false, "PowerFailure", error)
        }
        State::Unmanaged => ConditionUpdate::new(false, "NotManaged", "spec.bmc is not set"),
        _ if status.good_credentials.is_none() => ConditionUpdate::new(false, "Registering", ""),
        _ => ConditionUpdate::new(true, "Manageable", ""),
    }
}

fn adoption(host: &BareMetalHost, draft: &Draft) -> &'static str {
    let history = draft.status.operation_history.as_ref();
    match history.and_then(|history| history.provision.as_ref()) {
        None if draft.state() != State::Provisioned => "",
        None if spec::image(host).is_some() => "adopted as it is, without writing its image",
        None => "adopted as it is: it is wiped once spec.consumerRef is removed",
        Some(_) => "",
    }
}

fn progressing(host: &BareMetalHost, draft: &Draft) -> ConditionUpdate {
    let is_deleted = host.metadata.deletion_timestamp.is_some();
    if draft.is_detached {
        let delay = "deletion waits, as the deleteAction of the detached annotation asks";
        return ConditionUpdate::new(false, "Detached", if is_deleted { delay } else { "" });
    }
    if is_deleted && !spec::is_leaving(host) {
        let message = format!(
            "deletion waits for the host's pool to drain and release it; to go on without that, \
             remove the finalizer {CLAIM_FINALIZER}"
        );
        return ConditionUpdate::new(true, "Deleting", message);
    }
    let (reason, aim) = match draft.state() {
        State::Registering => ("Registering", "logging in to the BMC"),
        State::Inspecting => ("Inspecting", "listing the hardware"),
        State::Preparing => ("Preparing", "cleaning the disks"),
        State::Provisioning => ("Provisioning", "installing the image"),
        State::Deprovisioning => ("Deprovisioning", "removing the system"),
        State::PoweringOffBeforeDelete => ("PoweringOffBeforeDelete", "powering off"),
        State::Deleting => ("Deleting", "other finalizers"),
        _ => return ConditionUpdate::new(false, "NotProgressing", ""),
    };
    let detail = match (&draft.status.operation, &draft.status.error_message) {
        (Some(operation), _) => format!(": {}", stage(operation)),
        (None, Some(error)) => format!(": {error}"),
        (None, None) => String::new(),
    };
    let preface = if is_deleted { "deletion waits for " } else { "" };
    ConditionUpdate::new(true, reason, format!("{preface}{aim}{detail}"))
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
