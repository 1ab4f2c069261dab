//! Moves a rotation on, once everything has taken up its stage.
//!
//! ```text
//! control plane → pods' CAs → stored Secrets → nodes → next stage
//! ```
//!
//! What a stage means is in the record, and is applied like the rest of it. A step here ends in a
//! wait or in one write of the record, which brings the next reconcile.

mod decide;
mod nodes;
mod published;
mod secrets;

use hangar_blueprint::{
    access::Access,
    record::{Record, Rotation},
    validated::ValidatedCluster,
};
use hangar_controller_kit::guest::{Guest, with_deadline};
use hangar_controller_kit::{Applier, ConditionUpdate, Context};
use hangar_crds::{Machine, names::label};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt, api::ListParams};

use self::decide::NextAction;
pub(crate) use self::{
    nodes::is_ready,
    published::{EXTENSION_AUTHENTICATION, ROOT_CA, publishes},
    secrets::sign_tokens_again,
};
use crate::{
    Error, add_ons::GuestReport, apply::store_record, guests::GuestConnections, observe::Observed,
    plan::Plan,
};

#[derive(Default)]
pub(crate) struct Report {
    /// The RotationActive condition. None if no rotation was ever asked for.
    pub(crate) condition: Option<ConditionUpdate>,
    /// When to reconcile again: to renew a certificate, or to poll what is not watched.
    pub(crate) recheck_at: Option<Timestamp>,
}

enum Step {
    Wait(String),
    Record(Box<Record>),
}

/// A failure is only reported, since it holds up nothing but the rotation.
pub(crate) async fn rotate(
    context: &Context,
    guests: &GuestConnections,
    validated: &ValidatedCluster,
    observed: &Observed,
    plan: &Plan,
    guest: &GuestReport,
    now: Timestamp,
) -> Report {
    let operations = &validated.inputs.operations;
    let record = &plan.record;
    let renewal = record.leaves.next_renewal();
    let Some(next_action) = decide::next_action(operations, &record.rotations) else {
        let condition = decide::condition(operations, &record.rotations, None);
        return Report { condition, recheck_at: renewal };
    };
    let step = match decide::unsettled(validated, observed, plan, guest) {
        Some(wait) => Ok(Step::Wait(wait)),
        None => step(context, guests, validated, observed, next_action, record, now).await,
    };
    let condition = match step.unwrap_or_else(|error| Step::Wait(error.to_string())) {
        Step::Wait(wait) => decide::condition(operations, &record.rotations, Some(&wait)),
        Step::Record(next) => decide::condition(operations, &next.rotations, None),
    };
    let soon = decide::recheck_at(&record.rotations, now);
    Report { condition, recheck_at: renewal.into_iter().chain([soon]).min() }
}

/// For a control plane that runs exactly what `record` says.
async fn step(
    context: &Context,
    guests: &GuestConnections,
    validated: &ValidatedCluster,
    observed: &Observed,
    next_action: NextAction<'_>,
    record: &Record,
    now: Timestamp,
) -> Result<Step, Error> {
    // A rollout counts as complete while its last old pod may still be serving.
    let namespace = validated.id.control_plane_namespace();
    let components = ListParams::default().labels(label::COMPONENT);
    let pods = context.api::<Pod>(&namespace).list_metadata(&components).await?;
    if let Some(pod) = pods.iter().find(|pod| pod.metadata.deletion_timestamp.is_some()) {
        return Ok(Step::Wait(format!("waiting for the pod {} to stop", pod.name_any())));
    }
    let step = match (next_action, Access::new(record, &validated.inputs.node)) {
        (NextAction::Begin(request), _) => {
            Step::Record(record.rotating(request, validated, now)?.into())
        }
        (NextAction::Continue(_), None) => Step::Wait("waiting for the API's address".into()),
        (NextAction::Continue(rotation), Some(access)) => {
            // Before the Nodes are read, so that a machine which joins meanwhile is in one list.
            let own = ListParams::default().labels(&validated.id.selector());
            let machines = context.api::<Machine>(&namespace).list(&own).await?.items;
            let guest = guests.connect(&validated.id, validated.network.api_port, &access)?;
            let stage = GuestStage { validated, record, rotation, guest: &guest };
            let step = with_deadline(stage.unfinished(&machines)).await??;
            step.unwrap_or_else(|| Step::Record(record.in_next_stage(now).into()))
        }
    };
    if let Step::Record(next) = &step {
        record_step(context, validated, observed, record, next).await?;
    }
    Ok(step)
}

async fn record_step(
    context: &Context,
    validated: &ValidatedCluster,
    observed: &Observed,
    old: &Record,
    new: &Record,
) -> kube::Result<()> {
    store_record(context, &validated.id, observed, new).await?;
    let stage = |record: &Record| record.rotations.current.as_ref().map(|r| r.stage);
    if stage(old) != stage(new)
        && let Some(condition) =
            decide::condition(&validated.inputs.operations, &new.rotations, None)
    {
        let cluster = validated.cluster.object_ref(&());
        let reason = condition.reason;
        context.event(&cluster, &format!("Rotation{reason}"), &condition.message).await;
    }
    Ok(())
}

/// The part of a stage that happens inside the hosted cluster.
struct GuestStage<'a> {
    validated: &'a ValidatedCluster,
    record: &'a Record,
    rotation: &'a Rotation,
    guest: &'a Guest<Applier>,
}

impl GuestStage<'_> {
    /// Works on the first thing that is not done, if there is one.
    async fn unfinished(&self, machines: &[Machine]) -> Result<Option<Step>, Error> {
        if let Some(step) = self.publish_cas().await? {
            return Ok(Some(step));
        }
        if let Some(step) = self.pass_through_secrets().await? {
            return Ok(Some(step));
        }
        Ok(self.renew_nodes(machines).await?.map(Step::Wait))
    }
}
