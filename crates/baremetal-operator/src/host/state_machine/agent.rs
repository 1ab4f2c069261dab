//! What an agent is told to do, and what its reports change.

use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{BareMetalHostStatus, Disk, DiskHints, Image, Operation, Stage, State},
};
use hangar_host_protocol::{Report, disks, pin};

use super::{
    PlanContext,
    annotations::{self, Detachment},
    handover, spec,
    status_builder::StatusBuilder,
};
use crate::host::inventory;

/// What an agent is to do now.
#[derive(Debug, PartialEq)]
pub(in crate::host) enum AgentTask<'a> {
    Inspect,
    Clean,
    Erase,
    Write(&'a Image, Option<&'a DiskHints>),
}

/// The operation under way, unless the status was copied from another object.
pub(in crate::host) fn operation(host: &BareMetalHost) -> Option<&Operation> {
    let status = host.status.as_ref()?;
    let is_own = status.provisioning.as_ref().map(|it| &it.id) == host.metadata.uid.as_ref();
    status.operation.as_ref().filter(|_| is_own)
}

/// The agent's task, if it has one. This is the last check before a disk is written, so it follows
/// the current spec, which the status may not have caught up with.
pub(in crate::host) fn task(host: &BareMetalHost) -> Option<AgentTask<'_>> {
    let detachment = Detachment::of(host);
    let is_ready = operation(host)?.stage == Stage::Working
        && !host.is_paused()
        && !spec::is_external(host)
        && !detachment.as_ref().is_some_and(|detachment| detachment.force);
    let is_ready_to_delete = spec::is_ready_to_delete(host);
    let status = host.status.as_ref()?;
    let provisioned = status.provisioning.as_ref()?;
    match host.state() {
        _ if !is_ready => None,
        State::Inspecting => Some(AgentTask::Inspect),
        State::Preparing if is_ready_to_delete => None,
        state @ (State::Preparing | State::Deprovisioning) => {
            (detachment.is_none() && spec::is_cleaned(host, state)).then_some(AgentTask::Clean)
        }
        State::Provisioning if !is_ready_to_delete && is_as_asked(host, status) => {
            if !handover::is_done(host, status) {
                return handover::may_erase(host, status).then_some(AgentTask::Erase);
            }
            let image = provisioned.image.as_ref().filter(|image| !spec::is_live(image))?;
            Some(AgentTask::Write(image, provisioned.root_device_hints.as_ref()))
        }
        _ => None,
    }
}

/// Whether the spec still asks for the image and the disk that the attempt began with.
pub(super) fn is_as_asked(host: &BareMetalHost, status: &BareMetalHostStatus) -> bool {
    status.provisioning.as_ref().is_some_and(|attempt| {
        let image = attempt.image.as_ref();
        let has_same_disk =
            pin::hints(host, status).is_ok_and(|it| it == attempt.root_device_hints);
        image == spec::image(host) && (has_same_disk || image.is_some_and(spec::is_live))
    })
}

/// The disks that cleaning must find. A list that no new inspection could correct does not count.
pub(in crate::host) fn inspected_disks(host: &BareMetalHost) -> Vec<Disk> {
    let hardware = host.status.as_ref().and_then(|status| status.hardware.as_ref());
    let hardware = hardware.filter(|_| annotations::is_inspected(host));
    hardware.map(|it| disks::distinct(&it.storage)).unwrap_or_default()
}

/// The status with `report` applied. None for a report of another task than the current one, which
/// is a repeat.
pub(in crate::host) fn record(
    host: &BareMetalHost,
    report: Report,
    context: &PlanContext,
) -> Option<BareMetalHostStatus> {
    let mut builder = StatusBuilder::new(host, context);
    let count = |bytes: u64| i64::try_from(bytes).ok();
    let operation = builder.status.operation.as_mut().filter(|it| it.stage == Stage::Working)?;
    match (host.state(), report) {
        (State::Inspecting, Report::Inspected(hardware)) => {
            builder.status.hardware = Some(inventory::bounded(*hardware));
            builder.enter(State::Preparing);
        }
        (State::Provisioning, Report::Writing { fetched, total }) => {
            operation.fetched_bytes = count(fetched);
            operation.total_bytes = total.and_then(count);
        }
        (State::Provisioning, Report::Erasing { erased, total }) => {
            operation.erased_bytes = count(erased);
            operation.total_bytes = count(total);
        }
        // Erased disks suit any tenant, even if the tenant changed during the erasure.
        (State::Provisioning, Report::Erased) => {
            operation.erased_bytes = None;
            operation.total_bytes = None;
            builder.status.tenant = Some(handover::tenant(host).into());
            if !builder.has_login_error() {
                builder.clear_error();
            }
        }
        (State::Provisioning, Report::Written { disk }) => {
            operation.stage = Stage::Succeeded;
            if let Some(disk) = disk.filter(inventory::is_bounded) {
                builder.provisioned().root_device_hints = Some(disk);
            }
        }
        (State::Preparing | State::Deprovisioning, Report::Cleaned) => {
            operation.stage = Stage::Succeeded;
        }
        (_, Report::Failed { message }) => builder.abandon(message),
        _ => return None,
    }
    Some(builder.finish(None))
}
