//! Brings restored data up to date with the cluster around it, which has not gone back in time.
//!
//! ```text
//! Machines → Nodes → leader leases → CAs → tokens → pods → kubelets
//! ```
//!
//! Each pass takes every step again from what it reads, until none has anything to wait for.

mod credentials;
mod kubelets;
mod leaders;
mod machines;
mod nodes;
mod pods;

use hangar_blueprint::{
    access::Access,
    component::Component,
    maintenance::{Rejoin, Restored},
    record::Record,
    validated::ValidatedCluster,
};
use hangar_controller_kit::guest::{Guest, with_deadline};
use hangar_controller_kit::{Applier, ConditionUpdate, Context, Lister};
use hangar_crds::{
    Machine,
    backup::{RESTORE_FROM, RESTORE_REJOINING},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt};

use crate::{
    Error, add_ons::GuestReport, apply::store_record, guests::GuestConnections, observe::Observed,
    plan::Plan,
};

/// A worker that is still silent by then is left to its pool, like any other that is NotReady.
const WORKER_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
const MIN_RECHECK_INTERVAL: SignedDuration = SignedDuration::from_secs(1);
const MAX_RECHECK_INTERVAL: SignedDuration = SignedDuration::from_secs(30);

/// The state of a restore whose data is being served, and which is not yet complete.
pub(crate) struct Rejoining {
    pub(crate) condition: ConditionUpdate,
    /// When to make the next pass. Nothing that a pass waits for is watched.
    pub(crate) recheck_at: Timestamp,
}

/// What a step still waits for.
type Awaited = Option<String>;

/// None unless the API serves the data of a restore that is not complete.
pub(crate) async fn rejoin(
    context: &Context,
    guests: &GuestConnections,
    validated: &ValidatedCluster,
    observed: &Observed,
    plan: &Plan,
    guest: &GuestReport,
    now: Timestamp,
) -> Result<Option<Rejoining>, Error> {
    let Some(before) = &plan.record.maintenance.restored else { return Ok(None) };
    let mut restored = before.clone();
    let mut rejoining = None;
    let mut abandoned = None;
    restored.is_released |= !validated.cluster.annotations().contains_key(RESTORE_FROM);
    if let Some(rejoin) = &mut restored.rejoin
        && serves_restored_data(plan, guest)
    {
        let age = now.duration_since(*rejoin.serving_since.get_or_insert(now));
        // The Machines that the pass lists must include those that were adopted.
        let unadopted = machines::await_adoption(context, validated, before).await?;
        let waiting_since = match &unadopted {
            Some(_) => None,
            None if before.is_released => rejoin.serving_since,
            // Workers find another management cluster only once someone moves the API's address.
            None => rejoin.reached_since,
        };
        let is_overdue = waiting_since.is_some_and(|at| now.duration_since(at) >= WORKER_TIMEOUT);
        let outcome = async {
            let lost = match unadopted {
                None if !before.is_released => {
                    machines::remove_lost(context, &validated.id, rejoin).await?
                }
                _ => None,
            };
            let awaited =
                pass(context, guests, validated, &plan.record, before, rejoin, now).await?;
            Ok::<_, Error>(lost.or(awaited))
        };
        let outcome = outcome.await;
        if unadopted.is_some() {
            // A worker that is adopted late gets as much time as any other.
            rejoin.reached_since = None;
        }
        let detail = match outcome.map(|awaited| unadopted.or(awaited)) {
            Ok(None) if plan.rolling_out.is_none() && validated.maintenance.recovery.is_none() => {
                restored.rejoin = None;
                "finishing".into()
            }
            Ok(None) => "waiting for the control plane to restart".into(),
            Ok(Some(awaited)) if is_overdue => {
                restored.rejoin = None;
                abandoned.insert(format!("gave up after {WORKER_TIMEOUT:#}: {awaited}")).clone()
            }
            Ok(Some(awaited)) => awaited,
            // There is no giving up here, since a machine without a Node would be replaced.
            Err(error) => format!("cannot bring its Nodes up to date: {error}"),
        };
        if restored.rejoin.is_none() && !restored.is_released {
            restored.is_released = !machines::has_surplus(context, &validated.id).await?;
        }
        let message = format!("{}: {detail:.1000}", before.request);
        rejoining = Some(Rejoining {
            condition: ConditionUpdate::new(false, RESTORE_REJOINING, message),
            recheck_at: now + (age / 60).clamp(MIN_RECHECK_INTERVAL, MAX_RECHECK_INTERVAL),
        });
    }
    // If this reconcile has written the record already, the next one, which that write triggers,
    // stores the progress.
    if restored != *before && observed.record() == Some(&plan.record) {
        let mut record = plan.record.clone();
        record.maintenance.restored = Some(restored);
        store_record(context, &validated.id, observed, &record).await?;
        if let Some(note) = abandoned {
            let cluster = validated.cluster.object_ref(&());
            context.warning(&cluster, "RestoreIncomplete", &format!("{note:.1000}")).await;
        }
    }
    Ok(rejoining)
}

/// Fails only if the Nodes cannot be put right. Any other failure is something to wait for.
async fn pass(
    context: &Context,
    guests: &GuestConnections,
    validated: &ValidatedCluster,
    record: &Record,
    restored: &Restored,
    rejoin: &mut Rejoin,
    now: Timestamp,
) -> Result<Awaited, Error> {
    let access = Access::new(record, &validated.inputs.node);
    let access = access.ok_or_else(|| Error::Unfinished("the API has no address".into()))?;
    let guest = guests.connect(&validated.id, validated.network.api_port, &access)?;
    let namespace = validated.id.control_plane_namespace();
    let machines = machines::list(context, &validated.id).await?;
    let pass = Pass {
        validated,
        guest: &guest,
        machines: &machines,
        directory: &restored.directory,
        lister: Lister::new(guest.budget()),
    };

    let nodes = with_deadline(pass.match_nodes(rejoin)).await??;
    let control_plane = context.api::<Pod>(&namespace);
    let awaited = [
        attempt(pass.hand_over_leases(&control_plane)).await,
        attempt(pass.await_root_ca(record, rejoin, now)).await,
        attempt(pass.sign_tokens_again(rejoin)).await,
        attempt(pass.delete_pods(&nodes, rejoin)).await,
        attempt(pass.await_kubelets(&nodes, rejoin, now)).await,
    ];
    let awaited: Vec<_> = awaited.into_iter().rev().flatten().collect();
    Ok((!awaited.is_empty()).then(|| awaited.join("; ")))
}

/// One pass through a restored cluster.
struct Pass<'a> {
    validated: &'a ValidatedCluster,
    guest: &'a Guest<Applier>,
    machines: &'a [Machine],
    /// etcd's data directory, which tells this restore from every other.
    directory: &'a str,
    lister: Lister,
}

async fn attempt(step: impl Future<Output = Result<Awaited, Error>>) -> Awaited {
    let outcome = with_deadline(Box::pin(step)).await.unwrap_or_else(|late| Err(late.into()));
    outcome.unwrap_or_else(|error| Some(error.to_string()))
}

/// Until etcd's first member has restarted, the API still answers from the old data.
fn serves_restored_data(plan: &Plan, guest: &GuestReport) -> bool {
    let is_growing = plan.record.maintenance.recovery.is_some_and(|recovery| recovery.members > 1);
    matches!(guest, GuestReport::Reached { .. })
        && (plan.rolling_out != Some(Component::Etcd) || is_growing)
}
