//! What each of a cluster's conditions says.

use hangar_blueprint::component::Component;
use hangar_controller_kit::{ConditionUpdate, Conditions};
use hangar_crds::{
    HostedCluster,
    conditions::{
        ALL_FIELDS_HONORED, ConditionStatus, UPDATE_PENDING, VALID_RELEASE_IMAGE, cluster::*,
        reason,
    },
    hosted_cluster::NetworkType,
};
use hangar_validation::ignored_in_cluster;

use super::Outcome;
use crate::{add_ons::GuestReport, health, validate::Blocked, workloads::Workloads};

pub(super) fn succeeded(outcome: &Outcome) -> ConditionUpdate {
    match (outcome.blocked(), outcome) {
        (Some(blocked), _) => ConditionUpdate::new(false, blocked.reason(), blocked),
        (None, Outcome::Failed(cause)) => {
            ConditionUpdate::new(false, reason::RECONCILE_ERROR, cause)
        }
        (None, _) => ConditionUpdate::as_expected(true, ""),
    }
}

/// A cluster becomes available only once its API has answered, but does not stop being so because
/// Hangar cannot reach it, or cannot act on its latest spec.
pub(super) fn available(
    cluster: &HostedCluster,
    outcome: &Outcome,
    workloads: &Workloads,
    was_available: bool,
) -> ConditionUpdate {
    let published = match outcome {
        Outcome::Applied(applied) if !was_available && applied.endpoints.api.is_err() => {
            Some(health::infrastructure(&applied.endpoints))
        }
        _ => None,
    };
    let needed = Component::ALL.into_iter().filter(|component| component.is_upstream());
    let parts = needed.map(|component| health::component(cluster, workloads, component));
    let fault = published.into_iter().chain(parts).find(|part| !part.is_true());
    let waiting =
        |message: &str| ConditionUpdate::new(false, reason::WAITING_FOR_AVAILABLE, message);
    let available = ConditionUpdate::as_expected(true, "The hosted control plane is available");
    // Nothing calls the API of a paused or blocked cluster, so once it has served, its pods'
    // readiness is enough.
    let is_left_alone = matches!(outcome, Outcome::Paused(_) | Outcome::Blocked(_));
    let needs_no_proof = was_available || is_left_alone && cluster.completed_version().is_some();
    let condition = match (outcome, fault) {
        (_, None) if needs_no_proof => available,
        (Outcome::Blocked(_) | Outcome::Failed(_), _) => return succeeded(outcome),
        (Outcome::Paused(_), _) => {
            ConditionUpdate::new(false, reason::RECONCILIATION_PAUSED, "paused by spec.pausedUntil")
        }
        (Outcome::Applied(_), Some(fault)) => fault,
        (Outcome::Applied(applied), None) => match &applied.guest {
            GuestReport::Down => waiting("waiting for kube-apiserver to start"),
            GuestReport::Unreachable(cause) => {
                waiting(&format!("waiting for the API to answer: {cause}"))
            }
            GuestReport::Reached { add_ons: Err(cause), .. }
                if cluster.completed_version().is_none() =>
            {
                waiting(&cause.to_string())
            }
            GuestReport::Reached { .. } => available,
        },
    };
    let Some(blocked) = outcome.blocked() else { return condition };
    let link = if condition.is_true() { ", but" } else { "; and" };
    let message = format!("{}{link} its spec is not applied: {blocked}", condition.message);
    ConditionUpdate::new(condition.status, condition.reason, message)
}

pub(super) fn progressing(
    cluster: &HostedCluster,
    outcome: &Outcome,
    workloads: &Workloads,
    available: &ConditionUpdate,
) -> ConditionUpdate {
    let of =
        |blocked: &Blocked| ConditionUpdate::new(blocked.is_transient(), blocked.reason(), blocked);
    match outcome {
        Outcome::Blocked(blocked) => of(blocked),
        Outcome::Failed(_) => succeeded(outcome).with_status(true),
        Outcome::Paused(_) => ConditionUpdate::new(false, reason::RECONCILIATION_PAUSED, ""),
        Outcome::Applied(_) if !available.is_true() => available.with_status(true),
        Outcome::Applied(applied) => match applied.rolling_out {
            Some(component) => ConditionUpdate::new(
                true,
                "RollingOut",
                health::obstacle(cluster, workloads, component),
            ),
            None if applied.endpoints.tunnel.is_err() => {
                health::infrastructure(&applied.endpoints).with_status(true)
            }
            None => match outcome.blocked() {
                Some(blocked) => of(blocked),
                None => super::restore::progressing(outcome).unwrap_or_else(|| {
                    ConditionUpdate::as_expected(false, "every component is up to date")
                }),
            },
        },
    }
}

/// The conditions that are about the manifest.
pub(super) fn describe_spec(
    conditions: &mut Conditions,
    cluster: &HostedCluster,
    outcome: &Outcome,
) {
    let valid = ConditionUpdate::as_expected(true, "");
    let unchecked = ConditionUpdate::unknown("not checked yet");
    let updates = match outcome.blocked() {
        None if matches!(outcome, Outcome::Applied(_)) => Some([valid.clone(), valid]),
        Some(Blocked::Release(_)) => Some([valid, succeeded(outcome)]),
        Some(Blocked::Invalid(_) | Blocked::ForeignNamespace(_)) => {
            Some([succeeded(outcome), unchecked])
        }
        Some(Blocked::MissingInput(_)) => {
            Some([succeeded(outcome).with_status(ConditionStatus::Unknown), valid])
        }
        _ => None,
    };
    match updates {
        Some([configuration, release]) => {
            conditions.set(VALID_CONFIGURATION, configuration);
            conditions.set(VALID_RELEASE_IMAGE, release);
        }
        None => {
            [VALID_CONFIGURATION, VALID_RELEASE_IMAGE].iter().for_each(|kind| conditions.keep(kind))
        }
    }

    conditions
        .set(ALL_FIELDS_HONORED, ConditionUpdate::all_fields_honored(&ignored_in_cluster(cluster)));
    conditions.set(DEFAULT_POD_NETWORK, pod_network(outcome.in_force(cluster)));
}

fn pod_network(cluster: &HostedCluster) -> ConditionUpdate {
    match cluster.spec.networking.network_type {
        NetworkType::Other => ConditionUpdate::new(
            false,
            "NetworkTypeOther",
            "Nodes become Ready once you install a pod network",
        ),
        _ => ConditionUpdate::new(
            true,
            "NetworkPolicyNotEnforced",
            "The pod network is Hangar's own VXLAN network. It is not OVN and does not enforce \
             NetworkPolicy. For one that does, create the cluster with networkType: Other and \
             list that network's manifests in spec.customManifests",
        ),
    }
}

/// The conditions that are about what runs.
pub(super) fn describe_parts(
    conditions: &mut Conditions,
    cluster: &HostedCluster,
    outcome: &Outcome,
    workloads: &Workloads,
) {
    conditions.set(ETCD_AVAILABLE, health::component(cluster, workloads, Component::Etcd));
    conditions.set(
        KUBE_API_SERVER_AVAILABLE,
        health::component(cluster, workloads, Component::ApiServer),
    );
    conditions.set(TUNNEL_AVAILABLE, health::component(cluster, workloads, Component::Tunnel));
    if let Some(spread) = health::spread(cluster, workloads) {
        conditions.set(CONTROL_PLANE_SPREAD, spread);
    }

    let Outcome::Applied(applied) = outcome else {
        return [
            INFRASTRUCTURE_READY,
            NAMES_PUBLISHED,
            ADD_ONS_APPLIED,
            CUSTOM_MANIFESTS_APPLIED,
            UPDATE_PENDING,
        ]
        .iter()
        .for_each(|kind| conditions.keep(kind));
    };
    conditions.set(UPDATE_PENDING, applied.update_pending.clone());
    conditions.set(INFRASTRUCTURE_READY, health::infrastructure(&applied.endpoints));
    if let Some(names) = applied.names.clone() {
        conditions.set(NAMES_PUBLISHED, names);
    }
    let applied_unless = |faults: &[String]| match faults {
        [] => ConditionUpdate::as_expected(true, ""),
        _ => ConditionUpdate::new(false, "ApplyFailed", faults.join("; ")),
    };
    let [add_ons, custom] = match &applied.guest {
        GuestReport::Down => [(); 2].map(|()| ConditionUpdate::unknown("no API server is ready")),
        GuestReport::Unreachable(cause) => [(); 2].map(|()| ConditionUpdate::unknown(cause)),
        GuestReport::Reached { add_ons, custom_manifests, .. } => [
            applied_unless(add_ons.as_ref().err().map(ToString::to_string).as_slice()),
            applied_unless(&custom_manifests.messages),
        ],
    };
    conditions.set(ADD_ONS_APPLIED, add_ons);
    if !cluster.spec.custom_manifests.is_empty() || custom.reason == "ApplyFailed" {
        conditions.set(CUSTOM_MANIFESTS_APPLIED, custom);
    }
}
