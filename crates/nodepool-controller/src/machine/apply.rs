//! Acts on a machine that is not being deleted: its join, then its instance and its Node.

use hangar_cloud::{Instance, Presence, State};
use hangar_controller_kit::{Context, delete, guest::with_deadline};
use hangar_crds::{Machine, machine::MachinePhase};
use kube::{Resource, ResourceExt};

use super::{
    POLL_INTERVAL, Progress, RESYNC_INTERVAL, SETTLED_INTERVAL,
    approval::approve_requests,
    eviction::follow_eviction,
    join,
    node::sync_node,
    observe::Observed,
    status::{PendingOperation, during_restore, running, with_operation},
    upgrade::{follow_upgrade, lift_stale_cordon},
};
use crate::{Error, machine_api::MachineApi};

/// What the steps found beyond the Machine and its Node, for its status.
#[derive(Default)]
struct Findings {
    /// Why one of its certificate requests was not approved, or why its instance is gone.
    problem: Option<String>,
    operation: Option<PendingOperation>,
}

pub(super) async fn apply(
    context: &Context,
    machines: &MachineApi<'_>,
    machine: &mut Machine,
    observed: &Observed,
) -> Result<Progress, Error> {
    let account = &observed.account;
    let waiting_for = join::apply(context, machines, machine, observed).await?;
    // This follows the join, which may have made the instance.
    let presence = if account.has_listed() {
        account.instance_cache.presence(machine, observed.now).await?
    } else if account.poll_error().is_some() {
        Presence::Expected
    } else {
        // The first list enqueues every machine.
        return Ok(Progress::unchanged(machine, RESYNC_INTERVAL));
    };
    let mut findings = match &presence {
        Presence::Listed(instance) => {
            sync_instance(context, machines, machine, instance, observed).await?
        }
        Presence::Gone => {
            let problem = account.instance_cache.cloud().cause_of_loss(machine).await?;
            Findings { problem, operation: None }
        }
        Presence::Expected => Findings::default(),
    };
    findings.operation = findings.operation.or(waiting_for.map(PendingOperation::Launch));
    Ok(progress(machine, observed, &presence, findings))
}

async fn sync_instance(
    context: &Context,
    machines: &MachineApi<'_>,
    machine: &mut Machine,
    instance: &Instance,
    observed: &Observed,
) -> Result<Findings, Error> {
    let Observed { published, guest, is_paused, .. } = observed;
    let node = observed.node.as_deref();
    let pool = observed.pool.as_deref();
    let cloud = observed.account.instance_cache.cloud();
    if instance.state == State::Withdrawn && !is_paused {
        delete(&machines.api, &machine.name_any()).await?;
        let note = "its host is being deleted, so it is drained and replaced";
        context.event(&machine.object_ref(&()), "HostWithdrawn", note).await;
    }
    let problem =
        with_deadline(approve_requests(machines, machine, instance, published, guest)).await??;
    if let Some(node) = node {
        if let Some(pool) = pool {
            with_deadline(sync_node(machine, pool, *is_paused, instance, node, guest, cloud))
                .await??;
        }
        with_deadline(lift_stale_cordon(machine, node, guest)).await??;
    }
    let operation = match follow_eviction(machine, pool, instance, node, guest, cloud).await? {
        Some(step) => Some(PendingOperation::Eviction(step)),
        None => {
            let upgrade = follow_upgrade(context, machines, machine, pool, published, guest);
            with_deadline(upgrade).await??.map(PendingOperation::Upgrade)
        }
    };
    Ok(Findings { problem, operation })
}

fn progress(
    machine: &Machine,
    observed: &Observed,
    presence: &Presence,
    findings: Findings,
) -> Progress {
    let Findings { problem, operation } = findings;
    let mut status = running(machine, presence, observed.node.as_deref(), problem, observed.now);
    if observed.published.cluster.is_rejoining() {
        status = during_restore(machine, status);
    }
    let awaits_instance = *presence == Presence::Expected && !machine.spec.registered;
    let is_settled = status.phase == MachinePhase::Ready
        && matches!(presence, Presence::Listed(_))
        && !observed.is_paused;
    let requeue_after = if operation.is_some() || awaits_instance {
        POLL_INTERVAL
    } else if is_settled {
        SETTLED_INTERVAL
    } else {
        RESYNC_INTERVAL
    };
    Progress { status: with_operation(status, operation), requeue_after }
}
